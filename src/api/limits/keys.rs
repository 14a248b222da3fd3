//! Looking a key up, resetting or refunding it, and listing the refused ones.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_limit::config::RuleInCode;
use weir_limit::{Check, KeyState, KeyStatus, RefusedKey, address_in};
use weir_platform::input::{Key, Whole};
use weir_platform::json;

use super::{Cost, DEFAULT_PAGE_SIZE, DecisionReply, find_limit};
use crate::api::{Answer, Call, ok};
use crate::problem::Problem;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KeyRequest {
    /// The key, or its handle.
    #[serde(alias = "handle")]
    pub key: Key,
    /// Default: 1.
    pub cost: Option<Cost>,
    /// One of the limit's `plans`.
    pub plan: Option<String>,
    pub rule: Option<RuleInCode>,
}

/// What a check of the key would answer, and more about it.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "KeyStatus")]
pub struct KeyReply<'a> {
    #[serde(flatten)]
    decision: DecisionReply<'a>,
    /// The key that was used, which for an address is its client. Null if a handle was given.
    key: Option<&'a str>,
    state: KeyState,
    /// False if nothing was recorded for the key before this call, as when it is mistyped.
    recorded: bool,
    /// A token bucket's capacity, which `remaining` counts down from. Null if it has no `burst`.
    burst: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
pub struct RefusedReply {
    /// The most refused first.
    keys: Vec<RefusedKey>,
}

impl KeyRequest {
    /// Reads the query or, for a DELETE without one, the body.
    pub async fn read(call: &Call) -> Result<Self, Problem> {
        if call.request.query().is_empty() && call.request.method() == "DELETE" {
            return call.json().await;
        }
        let query = &call.query;
        let rule = query.text("rule").map(|text| json::parse(text.as_bytes())).transpose();
        Ok(Self {
            key: query.key().or_else(|missing| query.keys("handle").pop().ok_or(missing))?,
            cost: query.get::<serde_json::Number>("cost").and_then(|cost| cost.try_into().ok()),
            plan: query.get("plan"),
            rule: rule.map_err(|error| error.within("rule"))?,
        })
    }

    pub fn to_check(&self, call: &Call) -> Result<Check, Problem> {
        let limit = find_limit(call, self.rule)?;
        let plan = self.plan.as_deref().map(|plan| limit.plan(plan)).transpose()?;
        let cost = self.cost.map_or(1, Whole::get);
        let mut check = call.app.limits.check_of_key_or_handle(limit, &self.key, cost);
        check.plan = plan;
        Ok(check)
    }
}

fn describe(call: &Call, check: &Check, status: KeyStatus) -> Answer {
    ok(&KeyReply {
        decision: DecisionReply::new(call, check, status.decision),
        key: Some(&*check.key).filter(|key| !key.is_empty()),
        state: status.state,
        recorded: status.was_recorded,
        burst: check.limit.burst.filter(|_| status.decision.limit > 0),
    })
}

pub async fn peek(call: Call) -> Answer {
    let request = KeyRequest::read(&call).await?;
    let check = request.to_check(&call)?;
    let address = address_in(&request.key, &check.limit);
    describe(&call, &check, call.app.limits.peek(&call.cx, &check, address).await?)
}

pub async fn reset(call: Call) -> Answer {
    let request = KeyRequest::read(&call).await?;
    let check = request.to_check(&call)?;
    let address = address_in(&request.key, &check.limit);
    describe(&call, &check, call.app.limits.reset(&call.cx, &check, address).await?)
}

pub async fn refund(call: Call) -> Answer {
    let check = call.json::<KeyRequest>().await?.to_check(&call)?;
    if check.limit.is_concurrency() {
        return Err(Problem::new(400, "a slot is not refunded; settle its reservation to free it"));
    }
    ok(&DecisionReply::new(&call, &check, call.app.limits.refund(&call.cx, &check).await?))
}

pub async fn list_refused(call: Call) -> Answer {
    let count = call.query.get("limit").unwrap_or(DEFAULT_PAGE_SIZE);
    let keys = call.app.limits.refused_keys(&call.cx, &call.name, count).await?;
    // A rule in code is known only by its refusals.
    if keys.is_empty() {
        call.app.limits.find(&call.name)?;
    }
    ok(&RefusedReply { keys })
}
