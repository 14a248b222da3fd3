//! Checks, and settling what they reserved.

use std::slice;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_limit::config::{MAX_UNITS, RuleInCode};
use weir_limit::{Check, Decision, Limit, MAX_CHECKS, Verdict};
use weir_platform::Invalid;
use weir_platform::http::Response;
use weir_platform::input::{Key, Whole};

use super::{Cost, DecisionReply, find_limit};
use crate::api::{Answer, Call, ok};
use crate::gateway::limit_headers;
use crate::problem::Problem;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckRequest {
    key: Key,
    /// Default: 1.
    cost: Option<Cost>,
    /// One of the limit's `plans`.
    plan: Option<String>,
    /// Makes `cost` an estimate, and returns a `reservation` to settle.
    reserve: Option<bool>,
    rule: Option<RuleInCode>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChecksRequest {
    #[schemars(length(min = 1, max = MAX_CHECKS))]
    checks: Vec<NamedCheck>,
    /// The default for each check's `reserve`.
    reserve: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NamedCheck {
    /// The limit.
    name: String,
    key: Key,
    /// Default: 1.
    cost: Option<Cost>,
    plan: Option<String>,
    /// Whether the settle's cost replaces this one.
    reserve: Option<bool>,
    rule: Option<RuleInCode>,
}

#[derive(Serialize, JsonSchema)]
pub struct ChecksReply<'a> {
    /// True if all were charged, false if none was.
    allowed: bool,
    /// In the order of the checks.
    results: Vec<DecisionReply<'a>>,
    degraded: bool,
    /// What to settle, if a check reserved or took a slot.
    #[serde(skip_serializing_if = "Option::is_none")]
    reservation: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SettleRequest {
    reservation: String,
    /// The real cost. Default: what was reserved.
    cost: Option<Whole<0, { MAX_UNITS as i64 }>>,
}

#[derive(Serialize, JsonSchema)]
pub struct ReservationReply<'a> {
    /// False if the call changed nothing, because the reservation was settled before or is too old.
    applied: bool,
    /// What a check of 1 unit would now get from each limit that reserved.
    results: Vec<DecisionReply<'a>>,
    degraded: bool,
}

impl CheckRequest {
    fn to_check(&self, call: &Call, limit: Limit) -> Result<Check, Invalid> {
        let plan = self.plan.as_deref().map(|plan| limit.plan(plan)).transpose()?;
        let mut check =
            call.app.limits.check_of_key(limit, &self.key, self.cost.map_or(1, Whole::get));
        (check.plan, check.reserve) = (plan, self.reserve == Some(true));
        Ok(check)
    }
}

fn respond(decisions: &[Decision], body: &impl Serialize) -> Response {
    if decisions.iter().all(|decision| decision.allowed) {
        return Response::json(200, body);
    }
    let response = Response::json(429, body);
    match limit_headers::retry_after(decisions) {
        Some(seconds) => response.with("retry-after", seconds.to_string()),
        None => response,
    }
}

fn reservation_of(call: &Call, verdict: &Verdict) -> Option<String> {
    Some(call.app.limits.encode_reservation(&call.cx, verdict.reservation.as_ref()?))
}

pub async fn check(call: Call) -> Answer {
    let request: CheckRequest = call.json().await?;
    let check = request.to_check(&call, find_limit(&call, request.rule)?)?;
    let verdict = call.app.limits.admit(&call.cx, slice::from_ref(&check), None).await?;
    let reply = verdict.decisions.first().map(|decision| DecisionReply {
        reservation: reservation_of(&call, &verdict),
        ..DecisionReply::new(&call, &check, *decision)
    });
    Ok(respond(&verdict.decisions, &reply))
}

/// Adds a check to `checks`, and returns its place. Checks of one limit and key become one.
fn add_check(call: &Call, checks: &mut Vec<Check>, named: NamedCheck) -> Result<usize, Invalid> {
    let NamedCheck { name, key, cost, plan, reserve, rule } = named;
    let limit = match rule {
        Some(rule) => call.app.limits.in_code(&name, rule)?,
        None => call.app.limits.find(&name).map_err(|error| error.at("name"))?.into(),
    };
    let check = CheckRequest { key, cost, plan, reserve, rule }.to_check(call, limit)?;
    let Some((place, earlier)) = checks.iter_mut().enumerate().find(|(_, it)| it.id == check.id)
    else {
        checks.push(check);
        return Ok(checks.len() - 1);
    };
    const DIFFERS: &str = "differs from this key's other check";
    Invalid::unless(earlier.plan_name() == check.plan_name(), "plan", DIFFERS)?;
    Invalid::unless(earlier.policy() == check.policy(), "rule", DIFFERS)?;
    Invalid::unless(earlier.reserve == check.reserve, "reserve", DIFFERS)?;
    earlier.cost += check.cost;
    Ok(place)
}

pub async fn check_all(call: Call) -> Answer {
    let ChecksRequest { checks: listed, reserve } = call.json().await?;
    if !(1..=MAX_CHECKS).contains(&listed.len()) {
        return Err(Problem::invalid("checks", format!("must list 1 to {MAX_CHECKS} checks")));
    }
    let (mut checks, mut places) = (Vec::new(), Vec::new());
    for (index, named) in listed.into_iter().enumerate() {
        let named = NamedCheck { reserve: named.reserve.or(reserve), ..named };
        let place = add_check(&call, &mut checks, named);
        places.push(place.map_err(|error| error.within(&format!("checks[{index}]")))?);
    }
    let verdict = call.app.limits.admit(&call.cx, &checks, None).await?;
    let decisions = &verdict.decisions;
    let result = |at| Some(DecisionReply::new(&call, checks.get(at)?, *decisions.get(at)?));
    let reply = ChecksReply {
        allowed: decisions.iter().all(|decision| decision.allowed),
        results: places.into_iter().filter_map(result).collect(),
        degraded: decisions.iter().any(|decision| decision.degraded),
        reservation: reservation_of(&call, &verdict),
    };
    Ok(respond(decisions, &reply))
}

pub async fn settle(call: Call) -> Answer {
    let SettleRequest { reservation, cost } = call.json_up_to(64 << 10).await?;
    let reservation = call.app.limits.decode_reservation(&reservation).ok_or_else(|| {
        Invalid::new("reservation", "was not made by this Weir, or has been altered")
    })?;
    let settled = call.app.limits.settle(&call.cx, &reservation, |_| cost.map(Whole::get)).await?;
    let results = reservation.checks().iter().zip(&settled.decisions);
    ok(&ReservationReply {
        applied: settled.was_open,
        results: results
            .map(|(check, decision)| DecisionReply::new(&call, check, *decision))
            .collect(),
        degraded: settled.decisions.iter().any(|decision| decision.degraded),
    })
}
