//! Rate limits.
//!
//! Redis decides, through `store`. An isolate answers from `memory` only what Redis has already
//! settled: a recent refusal, or units of a hot key that it has prepaid (`prepaid`). When Redis cannot
//! answer, `outage` does.

pub mod config;
mod memory;
mod outage;
mod plan;
mod prepaid;
mod store;
mod usage;

use schemars::JsonSchema;
use serde::Serialize;
use weir_platform::Context;
use weir_platform::config::{Named, NotDefined, Section};
use weir_platform::edge_cache::EdgeCache;
use weir_platform::secrets::Secrets;
use weir_platform::time::Millis;
use weir_redis::{Redis, RedisError};

use self::config::{LimitRule, Plan};
use self::memory::Memory;
pub use self::plan::{AssignError, Assignment};
use self::store::{Action, Standing};
pub use self::usage::window;

pub struct Limits {
    redis: &'static Redis,
    secrets: &'static Secrets,
    rules: &'static Section<LimitRule>,
    pub edge: &'static EdgeCache,
    memory: Memory,
}

/// The most limits that one call can check.
pub const MAX_CHECKS: usize = 32;

/// A request for units of one limit.
#[derive(Clone)]
pub struct Check {
    pub limit: Named<LimitRule>,
    /// `<limit's name>:<keyed hash of the subject>`.
    pub id: String,
    pub cost: u64,
    pub plan: Option<Named<Plan>>,
}

impl Check {
    pub fn plan_name(&self) -> &'static str {
        self.plan.map_or("", |plan| plan.name)
    }

    /// The limit, as far as it can be known without Redis.
    fn configured_limit(&self) -> u64 {
        self.plan.map_or(self.limit.limit, |plan| plan.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// The cost fits after `retry_after_ms`.
    Exhausted,
    /// Waiting will not help: the cost is larger than the limit or burst.
    CostExceedsLimit,
    /// Waiting will not help: the key's limit is 0.
    Blocked,
}

/// One limit's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Decision {
    /// Whether this limit lets the request through. Always true in shadow mode.
    pub allowed: bool,
    pub limit: u64,
    /// Never overstated. Null when it is not known.
    pub remaining: Option<u64>,
    /// Until `remaining` next rises; 0 if nothing is used. Null when it is not known.
    pub reset_ms: Option<Millis>,
    /// Until the cost fits: 0 if it does now, null if it never will.
    pub retry_after_ms: Option<Millis>,
    /// True when Redis did not back this answer.
    pub degraded: bool,
    /// Why the request is refused or, in shadow mode, would have been.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
}

impl Decision {
    fn new(check: &Check, limit: u64, retry_after_ms: Option<Millis>) -> Self {
        let reason = match retry_after_ms {
            Some(0) => None,
            Some(_) => Some(Reason::Exhausted),
            None if limit == 0 => Some(Reason::Blocked),
            None => Some(Reason::CostExceedsLimit),
        };
        let allowed = reason.is_none() || check.limit.shadow;
        let (remaining, reset_ms) = (None, None);
        Self { allowed, limit, remaining, reset_ms, retry_after_ms, degraded: false, reason }
    }

    fn from_standing((check, standing): (&Check, Standing)) -> Self {
        let decision = Self::new(check, standing.limit, standing.result());
        Self {
            degraded: standing.is_guess,
            ..decision.with_room(standing.remaining, standing.reset_ms)
        }
    }

    fn with_room(self, remaining: u64, reset_ms: Millis) -> Self {
        Self { remaining: Some(remaining), reset_ms: Some(reset_ms), ..self }
    }
}

impl Limits {
    pub fn new(
        rules: &'static Section<LimitRule>,
        redis: &'static Redis,
        secrets: &'static Secrets,
        edge: &'static EdgeCache,
    ) -> Self {
        Self { redis, secrets, rules, edge, memory: Memory::default() }
    }

    pub fn find(&self, name: &str) -> Result<Named<LimitRule>, NotDefined> {
        self.rules.find(name)
    }

    pub fn new_check(&self, limit: Named<LimitRule>, subject: &str, cost: u64) -> Check {
        let hash = self.secrets.hash(&["limit", limit.name, subject]);
        Check { limit, id: [limit.name, ":", &hash].concat(), cost, plan: None }
    }

    /// Charges every check or none, and answers each in order. No two may be for the same limit and
    /// subject. It fails only under `on_outage = "deny"`.
    pub async fn check(
        &'static self,
        cx: &Context,
        checks: &[Check],
    ) -> Result<Vec<Decision>, RedisError> {
        let decisions = match self.decide_from_memory(cx, checks) {
            Some(decisions) => decisions,
            // Boxed, so that a request answered from memory does not pay for this future's size.
            None => Box::pin(self.ask_redis(cx, checks)).await?,
        };
        record(cx, checks, &decisions);
        Ok(decisions)
    }

    async fn ask_redis(
        &'static self,
        cx: &Context,
        checks: &[Check],
    ) -> Result<Vec<Decision>, RedisError> {
        let asked_at = cx.now();
        match self.apply(cx, &Action::Check, checks).await {
            Ok(standings) => {
                let decisions: Vec<_> =
                    checks.iter().zip(standings).map(Decision::from_standing).collect();
                self.learn(cx, checks, &decisions, asked_at);
                Ok(decisions)
            }
            Err(error) => {
                cx.record("degraded", "limit", 1);
                self.decide_in_outage(cx, checks).ok_or(error)
            }
        }
    }

    /// What a check would answer, without charging it.
    pub async fn peek(&'static self, cx: &Context, check: &Check) -> Result<Decision, RedisError> {
        self.act_in_redis(cx, &Action::Peek, check).await
    }

    /// Gives back up to `check.cost` of the units in use, the latest first.
    pub async fn refund(
        &'static self,
        cx: &Context,
        check: &Check,
    ) -> Result<Decision, RedisError> {
        self.act_in_redis(cx, &Action::Refund, check).await
    }

    /// Forgets what the subject has used. Its plan stays.
    pub async fn reset(&'static self, cx: &Context, check: &Check) -> Result<Decision, RedisError> {
        self.act_in_redis(cx, &Action::Reset, check).await
    }

    /// Acts on Redis's own figure, after handing back, in the same trip, what this isolate has prepaid.
    async fn act_in_redis(
        &'static self,
        cx: &Context,
        action: &Action,
        check: &Check,
    ) -> Result<Decision, RedisError> {
        let apply = self.apply_one(cx, action, check);
        let ((), standing) =
            futures_util::future::join(self.return_prepaid(cx, check), apply).await;
        self.forget_answer(check);
        Ok(Decision::from_standing((check, standing?)))
    }
}

fn record(cx: &Context, checks: &[Check], decisions: &[Decision]) {
    let is_admitted = decisions.iter().all(|decision| decision.allowed);
    for (check, decision) in checks.iter().zip(decisions) {
        let metric = match decision.reason {
            None if is_admitted => "limit_allowed",
            None => continue,
            Some(_) if check.limit.shadow => {
                cx.warn("limit_shadow_refused", &check.limit.name);
                "limit_shadow_refused"
            }
            Some(_) => "limit_refused",
        };
        cx.record(metric, check.limit.name, 1);
    }
}
