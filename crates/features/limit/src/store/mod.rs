//! Every Redis operation and SQL statement of the limits.

pub(crate) mod redis;
pub(crate) mod sql;

use serde::Deserialize;
use weir_platform::time::Millis;

use crate::reservation::ReservationId;

/// What to do to the subjects of some checks. `lua/limit/actions.lua` has a function for each.
#[derive(Clone)]
pub(crate) enum Action {
    /// Charges all or none. The checks that reserve do so under this id.
    Check(Option<ReservationId>),
    /// Charges a request that has been admitted already.
    Charge,
    /// Replaces each check's cost with its real one.
    Settle(ReservationId, Vec<u64>),
    Peek,
    Refund,
    Reset,
    /// Tops a grant up to the check's cost.
    Prepay(redis::GrantChange),
}

/// Where one subject stands after an action.
#[derive(Clone, Copy, Deserialize)]
pub(crate) struct Standing {
    pub limit: u64,
    pub remaining: u64,
    pub reset_ms: Millis,
    /// The wait until the cost fits, `None` if it never can. After a prepay, the grant's new size.
    #[serde(deserialize_with = "unless_negative")]
    pub result: Option<u64>,
    #[serde(deserialize_with = "weir_redis::flag")]
    pub is_locked_out: bool,
    /// Whether anything was recorded before the action. After a settle, whether it was still open.
    #[serde(deserialize_with = "weir_redis::flag")]
    pub is_found: bool,
    #[serde(skip)]
    pub is_degraded: bool,
}

fn unless_negative<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Option<u64>, D::Error> {
    Ok(i64::deserialize(input)?.try_into().ok())
}
