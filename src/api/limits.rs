//! `/limits`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_limit::config::{LimitRule, MAX_UNITS};
use weir_limit::{AssignError, Assignment, Check, Decision, MAX_CHECKS};
use weir_platform::Invalid;
use weir_platform::config::Named;
use weir_platform::http::Response;
use weir_platform::input::{Key, Whole};

use super::{Answer, Call, Endpoint, Param, endpoint, ok};
use crate::gateway::limit_headers;
use crate::problem::Problem;

pub const ENDPOINTS: &[Endpoint] = &[
    endpoint!(POST "/limits/{name}", Api, "checkLimit", check).describe(|op| {
        op.body::<CheckRequest>()
            .reply::<Decision>(200, "Allowed and charged")
            .reply::<Decision>(429, "Refused")
    }),
    endpoint!(POST "/limits", Api, "checkLimits", check_all).describe(|op| {
        op.body::<ChecksRequest>()
            .reply::<ChecksReply>(200, "All charged")
            .reply::<ChecksReply>(429, "None charged")
    }),
    endpoint!(GET "/limits/{name}", Api, "peekLimit", peek)
        .query(&[Param::KEY, Param::number("cost", 1, MAX_UNITS), PLAN])
        .describe(|op| op.reply::<Decision>(200, "What a check would answer")),
    endpoint!(DELETE "/limits/{name}", Api, "resetLimit", reset)
        .query(&[Param::KEY, PLAN])
        .describe(|op| op.reply::<Decision>(200, "Reset")),
    endpoint!(POST "/limits/{name}/refund", Api, "refundLimit", refund)
        .describe(|op| op.body::<CheckRequest>().reply::<Decision>(200, "Refunded")),
    endpoint!(PUT "/limits/{name}/plan", Api, "assignPlan", assign_plan)
        .describe(|op| op.body::<PlanAssignment>().reply::<PlanAssignment>(200, "Assigned")),
    endpoint!(GET "/limits/{name}/plan", Api, "getPlan", read_plan)
        .query(&[Param::KEY])
        .describe(|op| op.reply::<PlanAssignment>(200, "The key's plan")),
    endpoint!(DELETE "/limits/{name}/plan", Api, "removePlan", remove_plan)
        .query(&[Param::KEY])
        .describe(|op| op.reply::<PlanAssignment>(200, "Removed")),
];

const PLAN: Param = Param::text("plan");

type Cost = Whole<1, { MAX_UNITS as i64 }>;

impl From<AssignError> for Problem {
    fn from(error: AssignError) -> Self {
        match error {
            AssignError::NotRecorded(error) => error.into(),
            AssignError::NotInForce(_) => Self::outage(error),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckRequest {
    pub key: Key,
    /// Default: 1.
    pub cost: Option<Cost>,
    /// One of the limit's `plans`.
    pub plan: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChecksRequest {
    #[schemars(length(min = 1, max = MAX_CHECKS))]
    pub checks: Vec<NamedCheck>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NamedCheck {
    /// The limit.
    pub name: String,
    pub key: Key,
    /// Default: 1.
    pub cost: Option<Cost>,
    pub plan: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct ChecksReply {
    /// True if all were charged, false if none was.
    pub allowed: bool,
    /// In the order of the checks.
    pub results: Vec<Decision>,
    pub degraded: bool,
}

/// A key, with a plan or its own limit.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PlanAssignment {
    pub key: Key,
    pub plan: Option<String>,
    /// 0 blocks the key.
    #[schemars(range(max = MAX_UNITS))]
    pub limit: Option<u64>,
}

fn to_check(call: &Call, request: &CheckRequest) -> Result<Check, Problem> {
    Ok(request.to_check(call, call.app.limits.find(&call.name)?)?)
}

impl CheckRequest {
    fn to_check(&self, call: &Call, limit: Named<LimitRule>) -> Result<Check, Invalid> {
        let cost = self.cost.map_or(1, Whole::get);
        let plan = self.plan.as_deref().map(|plan| limit.rule.plans.find(plan)).transpose();
        let plan = plan.map_err(|error| error.at("plan"))?;
        let mut check = call.app.limits.new_check(limit, &self.key, cost);
        check.plan = plan;
        Ok(check)
    }
}

fn verdict(decisions: &[Decision], body: &impl Serialize) -> Response {
    if decisions.iter().all(|decision| decision.allowed) {
        return Response::json(200, body);
    }
    let response = Response::json(429, body);
    match limit_headers::retry_after(decisions) {
        Some(seconds) => response.with("retry-after", seconds.to_string()),
        None => response,
    }
}

async fn check(call: Call) -> Answer {
    let check = to_check(&call, &call.json().await?)?;
    let decisions = call.app.limits.check(&call.cx, &[check]).await?;
    Ok(verdict(&decisions, &decisions.first()))
}

async fn check_all(call: Call) -> Answer {
    let ChecksRequest { checks: listed } = call.json().await?;
    if !(1..=MAX_CHECKS).contains(&listed.len()) {
        return Err(Problem::invalid("checks", format!("must list 1 to {MAX_CHECKS} checks")));
    }
    // Checks of one limit and key are one charge, of their costs together.
    let (mut checks, mut places) = (Vec::<Check>::new(), Vec::new());
    for (index, NamedCheck { name, key, cost, plan }) in listed.into_iter().enumerate() {
        let within = |fault: Invalid| Problem::from(fault.within(&format!("checks[{index}]")));
        let limit = call.app.limits.find(&name);
        let limit = limit.map_err(|error| within(error.at("name")))?;
        let check = CheckRequest { key, cost, plan }.to_check(&call, limit).map_err(within)?;
        let place = checks.iter().position(|held| held.id == check.id).unwrap_or(checks.len());
        places.push(place);
        match checks.get_mut(place) {
            None => checks.push(check),
            Some(held) if held.plan_name() == check.plan_name() => held.cost += check.cost,
            Some(_) => {
                return Err(within(Invalid::new("plan", "differs from this key's other check")));
            }
        }
    }
    let decisions = call.app.limits.check(&call.cx, &checks).await?;
    let reply = ChecksReply {
        allowed: decisions.iter().all(|decision| decision.allowed),
        degraded: decisions.iter().any(|decision| decision.degraded),
        results: places.into_iter().filter_map(|place| decisions.get(place).copied()).collect(),
    };
    Ok(verdict(&decisions, &reply))
}

/// Reads the query or, if there is none, the body.
async fn read_request(call: &Call) -> Result<CheckRequest, Problem> {
    if call.request.query().is_empty() && call.request.method() == "DELETE" {
        return call.json().await;
    }
    let cost = call.query.get::<serde_json::Number>("cost").and_then(|cost| cost.try_into().ok());
    Ok(CheckRequest { key: call.query.key()?, cost, plan: call.query.get("plan") })
}

async fn peek(call: Call) -> Answer {
    let request = read_request(&call).await?;
    let check = to_check(&call, &request)?;
    ok(&call.app.limits.peek(&call.cx, &check).await?)
}

async fn reset(call: Call) -> Answer {
    let check = to_check(&call, &read_request(&call).await?)?;
    ok(&call.app.limits.reset(&call.cx, &check).await?)
}

async fn refund(call: Call) -> Answer {
    let check = to_check(&call, &call.json().await?)?;
    ok(&call.app.limits.refund(&call.cx, &check).await?)
}

async fn assign_plan(call: Call) -> Answer {
    let PlanAssignment { key, plan, limit } = call.json().await?;
    let request = CheckRequest { key, cost: None, plan };
    let check = to_check(&call, &request)?;
    let assignment = match (request.plan, limit) {
        (Some(plan), None) => Assignment::Plan(plan),
        (None, Some(limit)) => {
            Invalid::check_range("limit", limit, 0..=MAX_UNITS)?;
            Assignment::Limit(limit)
        }
        _ => return Err(Problem::invalid("plan", "give either a plan or a limit")),
    };
    call.app.limits.assign(&call.cx, &check, &assignment).await?;
    Ok(describe_plan(request.key, assignment))
}

async fn read_plan(call: Call) -> Answer {
    let request = read_request(&call).await?;
    let assignment = call.app.limits.assignment(&call.cx, &to_check(&call, &request)?).await?;
    Ok(describe_plan(request.key, assignment))
}

async fn remove_plan(call: Call) -> Answer {
    let request = read_request(&call).await?;
    call.app.limits.assign(&call.cx, &to_check(&call, &request)?, &Assignment::None).await?;
    Ok(describe_plan(request.key, Assignment::None))
}

fn describe_plan(key: Key, assignment: Assignment) -> Response {
    let (plan, limit) = match assignment {
        Assignment::None => (None, None),
        Assignment::Plan(plan) => (Some(plan), None),
        Assignment::Limit(limit) => (None, Some(limit)),
    };
    Response::json(200, &PlanAssignment { key, plan, limit })
}
