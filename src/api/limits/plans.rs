//! Plans and own limits assigned to keys.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_limit::config::MAX_UNITS;
use weir_limit::{AssignedPlan, Assignment};
use weir_platform::Invalid;
use weir_platform::input::Key;

use super::DEFAULT_PAGE_SIZE;
use super::keys::KeyRequest;
use crate::api::{Answer, Call, ok};
use crate::problem::Problem;

/// A key, with a plan or its own limit.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PlanAssignment {
    /// The key, or its handle.
    #[serde(alias = "handle")]
    key: Key,
    plan: Option<String>,
    /// 0 blocks the key.
    #[schemars(range(max = MAX_UNITS))]
    limit: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
pub struct PlansReply {
    /// The limit of each plan in weir.toml.
    plans: BTreeMap<&'static str, u64>,
    assignments: Vec<AssignedPlan>,
    /// Pass it as `after` to get the next page. Null on the last page.
    next: Option<String>,
}

fn describe(key: Key, assignment: Assignment) -> Answer {
    let (plan, limit) = assignment.into_plan_and_limit();
    ok(&PlanAssignment { key, plan, limit })
}

pub async fn assign(call: Call) -> Answer {
    let PlanAssignment { key, plan, limit } = call.json().await?;
    let request = KeyRequest { key, cost: None, plan, rule: None };
    let check = request.to_check(&call)?;
    let assignment = match (request.plan, limit) {
        (Some(plan), None) => Assignment::Plan(plan),
        (None, Some(limit)) => {
            Invalid::check_range("limit", limit, 0..=check.limit.largest_limit())?;
            Assignment::Limit(limit)
        }
        _ => return Err(Problem::invalid("plan", "give either a plan or a limit")),
    };
    call.app.limits.assign(&call.cx, &check, &assignment).await?;
    describe(request.key, assignment)
}

pub async fn read(call: Call) -> Answer {
    let request = KeyRequest::read(&call).await?;
    let assignment = call.app.limits.assignment(&call.cx, &request.to_check(&call)?).await?;
    describe(request.key, assignment)
}

pub async fn remove(call: Call) -> Answer {
    let request = KeyRequest::read(&call).await?;
    call.app.limits.assign(&call.cx, &request.to_check(&call)?, &Assignment::None).await?;
    describe(request.key, Assignment::None)
}

pub async fn list(call: Call) -> Answer {
    let (limits, after) = (&call.app.limits, call.query.text("after"));
    let count = call.query.get("limit").unwrap_or(DEFAULT_PAGE_SIZE);
    let limit = limits.find(&call.name)?;
    let found = limits.assignments(&call.cx, limit.name, after, count + 1).await;
    let mut assignments =
        found.ok_or_else(|| Invalid::new("after", "is not the `next` of a page"))??;
    let has_more = assignments.len() > count;
    assignments.truncate(count);
    let next = assignments.last().filter(|_| has_more).map(|last| last.handle.clone());
    let plans = limit.rule.plans.named().map(|plan| (plan.name, plan.0)).collect();
    ok(&PlansReply { plans, assignments, next })
}
