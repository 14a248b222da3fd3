//! The calls of `lua/limit/apply.lua` and `lua/limit/copy.lua`.

use std::net::IpAddr;

use serde::Deserialize;
use weir_platform::Context;
use weir_platform::time::Millis;
use weir_redis::{Arg, Key, Op, RedisError, Script, Words, args, script};

use super::sql::{AssignmentRow, BanListRow};
use super::{Action, Standing};
use crate::config::{Algorithm, LimitRule, Per};
use crate::{Check, Limits};

/// It runs before the page cache's read, with which it shares a call.
static APPLY: Script = script!(
    "limit/hex",
    "limit/sliding_window",
    "limit/token_bucket",
    "limit/fixed_window",
    "limit/usage",
    "limit/reservations",
    "limit/lockout",
    "limit/rule",
    "limit/bans",
    "limit/standing",
    "limit/actions",
    "limit/apply"
)
.shared(0);
static COPY: Script = script!("limit/copy");

/// Every check reads the ban list, and a mark that says Redis still has the plans. Upstash locks
/// each key that a script declares, so these two are kept many times over, and a call reads one
/// replica. Two calls then wait for each other only if they happen on the same.
const REPLICAS: [&str; 16] =
    ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9", "10", "11", "12", "13", "14", "15"];

/// One request to the script.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub action: &'a Action,
    pub checks: &'a [Check],
    /// An address to look for in the ban list.
    pub address: Option<IpAddr>,
    /// Asks for the ban list, which an isolate needs before it admits requests by itself.
    pub wants_bans: bool,
}

impl<'a> Request<'a> {
    pub fn new(action: &'a Action, checks: &'a [Check]) -> Self {
        Self { action, checks, address: None, wants_bans: false }
    }
}

args! {
    struct ApplyRequest<'a> {
        caller: u64,
        mark_key: Key,
        bans: Option<BanQuery>,
        subjects: Vec<Subject<'a>>,
        action: &'a Action,
    }

    struct BanQuery {
        key: Key,
        masked_address: String,
        known_version: Option<u64>,
    }

    struct Subject<'a> {
        key: Key,
        assignment_keys: Vec<Key>,
        rule: ScriptRule<'a>,
        amount: u64,
        reserve_for_ms: Option<Millis>,
        plan: &'a str,
        assignment_in_d1: Option<&'a String>,
    }

    struct ScriptRule<'a> {
        algorithm: &'static str,
        per_ms: Millis,
        limit: u64,
        burst: Option<u64>,
        is_shadow: bool,
        lockout_ms: Option<Millis>,
        plans: Vec<ScriptPlan<'a>>,
    }

    struct ScriptPlan<'a> {
        name: &'a str,
        limit: u64,
    }

    #[derive(Clone)]
    pub(crate) struct GrantChange {
        pub id: u32,
        pub spent: u64,
        pub keep: u64,
        pub span_ms: Millis,
    }

    struct CopyRequest<'a> {
        page: Option<RestorePage<'a>>,
        copies: Vec<Copied<'a>>,
    }

    struct RestorePage<'a> {
        cursor_key: Key,
        mark_keys: Vec<Key>,
        from: &'a str,
        to: &'a str,
    }

    struct Copied<'a> {
        keys: Vec<Key>,
        version: u64,
        text: &'a str,
    }
}

impl Arg for Action {
    fn write(&self, out: &mut Words) {
        match self {
            Self::Check(reservation) => {
                "check".write(out);
                reservation.map(|id| id.to_string()).write(out);
            }
            Self::Settle(reservation, real_costs) => {
                "settle".write(out);
                reservation.to_string().write(out);
                real_costs.write(out);
            }
            Self::Prepay(change) => {
                "prepay".write(out);
                change.write(out);
            }
            Self::Charge => "charge".write(out),
            Self::Peek => "peek".write(out),
            Self::Refund => "refund".write(out),
            Self::Reset => "reset".write(out),
        }
    }
}

#[derive(Deserialize)]
pub(crate) struct Reply {
    pub copy: CopyStatus,
    #[serde(deserialize_with = "weir_redis::flag")]
    pub is_banned: bool,
    pub standings: Vec<Standing>,
    pub ban_list: Option<String>,
}

/// The state of Redis's copy of the plans and bans.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CopyStatus {
    Ok,
    /// It is due to be renewed.
    Due,
    /// It is lost, and the script used the plans in the request.
    FromCaller,
    /// It is lost, and the script did nothing.
    Lost,
}

fn script_rule(rule: &LimitRule) -> ScriptRule<'_> {
    ScriptRule {
        algorithm: match rule.algorithm {
            Algorithm::SlidingWindow | Algorithm::Concurrency => "s",
            Algorithm::FixedWindow => "f",
            Algorithm::TokenBucket => "t",
        },
        per_ms: if let Per::Span(span) = rule.period() { span } else { 0 },
        limit: rule.limit,
        burst: rule.burst,
        is_shadow: rule.shadow,
        lockout_ms: rule.lockout.map(|span| span.millis()),
        plans: rule.plans.iter().map(|(name, plan)| ScriptPlan { name, limit: plan.0 }).collect(),
    }
}

impl Limits {
    /// `assignments` is what D1 holds for each check, or empty if it was not asked. A check is not
    /// sent again after a lost reply, so nothing can be charged twice.
    pub(crate) fn run_apply(
        &self,
        cx: &Context,
        request: Request,
        assignments: &[String],
    ) -> impl Future<Output = Result<Reply, RedisError>> {
        let Request { action, checks, address, wants_bans } = request;
        let subjects = checks.iter().enumerate().map(|(index, check)| Subject {
            key: self.redis.key(&["limit", &check.id]),
            assignment_keys: check.ids().map(|id| self.redis.key(&["plan", id])).collect(),
            rule: script_rule(&check.limit),
            amount: check.cost,
            reserve_for_ms: check.reserves().then(|| check.limit.reservation_life()),
            plan: check.plan_name(),
            assignment_in_d1: assignments.get(index),
        });
        let replica = self.replica(cx);
        let bans = (address.is_some() || wants_bans).then(|| BanQuery {
            key: self.redis.key(&["bans", replica]),
            masked_address: address.map(|address| self.cipher().mask(address)).unwrap_or_default(),
            known_version: wants_bans.then(|| self.bans.version()),
        });
        let (mark_key, subjects) = (self.redis.key(&["plans", replica]), subjects.collect());
        let op =
            Op::script(&APPLY, ApplyRequest { caller: cx.id(), mark_key, bans, subjects, action });
        let is_repeatable = matches!(action, Action::Peek | Action::Settle(..));
        let (redis, cx) = (self.redis, cx.clone());
        async move { redis.run(&cx, if is_repeatable { op.repeatable() } else { op }).await }
    }

    /// Requests that follow each other in one isolate share a call, so they share a replica too.
    fn replica(&self, cx: &Context) -> &'static str {
        const REQUESTS_IN_A_ROW: u64 = 64;
        let turn =
            cx.id() / REQUESTS_IN_A_ROW + self.first_replica.get_or_init(|| cx.random() >> 8);
        REPLICAS.get((turn % REPLICAS.len() as u64) as usize).unwrap_or(&"0")
    }

    /// Copies from D1 to Redis. `page` gives the cursors that a page of a restore goes from and
    /// to, and the reply is then the cursor to go on from.
    pub(crate) async fn copy_to_redis(
        &self,
        cx: &Context,
        assignments: &[AssignmentRow],
        bans: Option<&BanListRow>,
        page: Option<(&str, &str)>,
    ) -> Result<Option<String>, RedisError> {
        let replicas = |kind| REPLICAS.map(|replica| self.redis.key(&[kind, replica])).into();
        let page = page.map(|(from, to)| RestorePage {
            cursor_key: self.redis.key(&["plans", "cursor"]),
            mark_keys: replicas("plans"),
            from,
            to,
        });
        let assignments = assignments.iter().map(|row| Copied {
            keys: vec![self.redis.key(&["plan", &row.id])],
            version: row.version,
            text: &row.assignment,
        });
        let bans = bans.map(|list| Copied {
            keys: replicas("bans"),
            version: list.version,
            text: &list.entries,
        });
        let request = CopyRequest { page, copies: assignments.chain(bans).collect() };
        self.redis.run(cx, Op::script(&COPY, request).repeatable()).await
    }
}
