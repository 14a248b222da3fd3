//! What tells one write from another, so that a repeat changes nothing.
//!
//! `lua/idempotency.lua` is the other half.

use crate::Context;
use crate::time::{DAY, Millis, SECOND};

/// How long a caller's `Idempotency-Key` is remembered.
pub const KEY_LIFE: Millis = DAY;

#[derive(Clone)]
pub struct RequestId {
    /// A digest of the caller's `Idempotency-Key`, or a nonce.
    pub key: String,
    /// A digest of what was asked.
    pub fingerprint: String,
    pub remember_for: Millis,
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("this Idempotency-Key was used for a different body in the last 24 hours")]
pub struct KeyReused;

impl RequestId {
    pub fn from_caller(key: String, fingerprint: String) -> Self {
        Self { key, fingerprint, remember_for: KEY_LIFE }
    }

    /// For a write without an `Idempotency-Key`. It covers only Weir's own resends, which end
    /// with the Redis `timeout`.
    pub fn nonce(cx: &Context, timeout: Millis) -> Self {
        Self { key: cx.unique_id(), fingerprint: "-".into(), remember_for: timeout + 10 * SECOND }
    }

    pub fn is_from_caller(&self) -> bool {
        self.remember_for == KEY_LIFE
    }
}
