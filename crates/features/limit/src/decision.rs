//! What a limit answers.

use schemars::JsonSchema;
use serde::Serialize;
use weir_platform::time::Millis;

use crate::store::Standing;
use crate::{Check, Reservation};

/// The answer to all the checks of one request.
#[derive(Default)]
pub struct Verdict {
    /// The address is banned. Nothing was charged, and there are no decisions.
    pub is_banned: bool,
    /// In the order of the checks.
    pub decisions: Vec<Decision>,
    /// Set if the request is admitted and one of its checks reserves.
    pub reservation: Option<Reservation>,
}

impl Verdict {
    pub(crate) fn banned() -> Self {
        Self { is_banned: true, ..Self::default() }
    }
}

impl From<Vec<Decision>> for Verdict {
    fn from(decisions: Vec<Decision>) -> Self {
        Self { decisions, ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// The cost fits after `retry_after_ms`.
    Exhausted,
    /// The key was refused, and its lockout lasts until `retry_after_ms` at most.
    LockedOut,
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
    /// Never overstated, unless the limit has `exact = false`. Null when it is not known.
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
    /// The cost fits, and nothing more is known.
    pub(crate) fn fits(limit: u64) -> Self {
        let (remaining, reset_ms, degraded, reason) = Default::default();
        Self {
            allowed: true,
            limit,
            remaining,
            reset_ms,
            retry_after_ms: Some(0),
            degraded,
            reason,
        }
    }

    pub(crate) fn new(check: &Check, standing: Standing) -> Self {
        let reason = match standing.result {
            Some(0) => None,
            Some(_) if standing.is_locked_out => Some(Reason::LockedOut),
            Some(_) => Some(Reason::Exhausted),
            None if standing.limit == 0 => Some(Reason::Blocked),
            None => Some(Reason::CostExceedsLimit),
        };
        Self {
            allowed: reason.is_none() || check.limit.shadow,
            limit: standing.limit,
            remaining: Some(standing.remaining),
            reset_ms: Some(standing.reset_ms),
            retry_after_ms: standing.result,
            degraded: standing.is_degraded,
            reason,
        }
    }

    pub(crate) fn of_each(checks: &[Check], standings: &[Standing]) -> Vec<Self> {
        checks.iter().zip(standings).map(|(check, standing)| Self::new(check, *standing)).collect()
    }
}

pub(crate) fn all_allow(decisions: &[Decision]) -> bool {
    decisions.iter().all(|decision| decision.allowed)
}
