//! `/limits`, `/reservations` and `/bans`.

mod bans;
mod checks;
mod keys;
mod plans;

use schemars::JsonSchema;
use serde::Serialize;
use weir_limit::config::{MAX_UNITS, RuleInCode};
use weir_limit::{ChangeError, Check, Decision, Limit};
use weir_platform::input::Whole;
use weir_platform::time::Millis;

use super::{Call, Endpoint, Param, endpoint};
use crate::problem::Problem;

pub const ENDPOINTS: &[Endpoint] = &[
    endpoint!(POST "/limits/{name}", Api, "checkLimit", checks::check).describe(|op| {
        op.body::<checks::CheckRequest>()
            .reply::<DecisionReply>(200, "Allowed and charged")
            .reply::<DecisionReply>(429, "Refused")
    }),
    endpoint!(POST "/limits", Api, "checkLimits", checks::check_all).describe(|op| {
        op.body::<checks::ChecksRequest>()
            .reply::<checks::ChecksReply>(200, "All charged")
            .reply::<checks::ChecksReply>(429, "None charged")
    }),
    endpoint!(POST "/reservations/settle", Api, "settleReservation", checks::settle).describe(
        |op| op.body::<checks::SettleRequest>().reply::<checks::ReservationReply>(200, "Settled"),
    ),
    endpoint!(GET "/limits/{name}", Api, "peekLimit", keys::peek)
        .query(&[KEY, HANDLE, Param::number("cost", 1, MAX_UNITS), PLAN, RULE])
        .describe(|op| op.reply::<keys::KeyReply>(200, "What a check would answer")),
    endpoint!(DELETE "/limits/{name}", Api, "resetLimit", keys::reset)
        .query(&[KEY, HANDLE, PLAN, RULE])
        .describe(|op| op.reply::<keys::KeyReply>(200, "Reset")),
    endpoint!(POST "/limits/{name}/refund", Api, "refundLimit", keys::refund)
        .describe(|op| op.body::<keys::KeyRequest>().reply::<DecisionReply>(200, "Refunded")),
    endpoint!(GET "/limits/{name}/refused", Admin, "listRefused", keys::list_refused)
        .query(&[PAGE_SIZE])
        .describe(|op| op.reply::<keys::RefusedReply>(200, "The keys refused in the last day")),
    endpoint!(PUT "/limits/{name}/plan", Api, "assignPlan", plans::assign).describe(|op| {
        op.body::<plans::PlanAssignment>().reply::<plans::PlanAssignment>(200, "Assigned")
    }),
    endpoint!(GET "/limits/{name}/plan", Api, "getPlan", plans::read)
        .query(&[KEY, HANDLE])
        .describe(|op| op.reply::<plans::PlanAssignment>(200, "The key's plan")),
    endpoint!(DELETE "/limits/{name}/plan", Api, "removePlan", plans::remove)
        .query(&[KEY, HANDLE])
        .describe(|op| op.reply::<plans::PlanAssignment>(200, "Removed")),
    endpoint!(GET "/limits/{name}/plans", Admin, "listPlans", plans::list)
        .query(&[PAGE_SIZE, Param::text("after").meaning("The `next` of the page before.")])
        .describe(|op| op.reply::<plans::PlansReply>(200, "A page of the assigned plans")),
    endpoint!(PUT "/bans", Admin, "addBan", bans::add)
        .describe(|op| op.body::<bans::BanRequest>().reply::<bans::BanReply>(200, "Banned")),
    endpoint!(GET "/bans", Admin, "listBans", bans::list)
        .describe(|op| op.reply::<bans::BansReply>(200, "The bans in force")),
    endpoint!(DELETE "/bans", Admin, "removeBan", bans::remove)
        .query(&[Param::text("address").required()])
        .describe(|op| op.reply::<bans::RemovedBan>(200, "No longer banned")),
];

const KEY: Param = Param::KEY.meaning("The key, or its handle.");
const HANDLE: Param = Param::key("handle").meaning("Another name for `key`.");
const PLAN: Param = Param::text("plan");
const RULE: Param = Param::text("rule").meaning("A rule in code, as JSON.");
const PAGE_SIZE: Param = Param::number("limit", 1, 1000).meaning("How many to list. Default: 100.");
const DEFAULT_PAGE_SIZE: usize = 100;

type Cost = Whole<1, { MAX_UNITS as i64 }>;

impl From<ChangeError> for Problem {
    fn from(error: ChangeError) -> Self {
        match error {
            ChangeError::NotRecorded(error) => error.into(),
            ChangeError::NotInForce(_) => Self::outage(error),
            ChangeError::TooManyBans => Self::new(409, error),
        }
    }
}

/// One limit's answer.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Decision")]
struct DecisionReply<'a> {
    /// The limit.
    name: &'a str,
    #[serde(flatten)]
    decision: Decision,
    /// The length of `per`. Null for a concurrency limit.
    window_ms: Option<Millis>,
    /// What to settle, if the check reserved or took a slot.
    #[serde(skip_serializing_if = "Option::is_none")]
    reservation: Option<String>,
}

impl<'a> DecisionReply<'a> {
    fn new(call: &Call, check: &'a Check, decision: Decision) -> Self {
        let window_ms = check.limit.window_ms(|| call.cx.now());
        Self { name: check.limit.name(), decision, window_ms, reservation: None }
    }
}

/// The limit that the path names, or that the call brings.
fn find_limit(call: &Call, rule: Option<RuleInCode>) -> Result<Limit, Problem> {
    Ok(match rule {
        Some(rule) => call.app.limits.in_code(&call.name, rule)?,
        None => call.app.limits.find(&call.name)?.into(),
    })
}
