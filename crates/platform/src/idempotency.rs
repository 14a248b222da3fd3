//! What tells one write from another, so that a repeat changes nothing.
//!
//! `lua/repeats.lua` and `lua/counter/calls.lua` are the other half.

use crate::Context;
use crate::time::{DAY, MINUTE, Millis, SECOND};

/// How long a caller's `Idempotency-Key` is remembered.
const KEY_LIFE: Millis = DAY;
/// Weir's client makes up such a key for every write, and needs it only while it retries.
const CLIENT_KEY_PREFIX: &str = "weir-retry-";
const CLIENT_KEY_LIFE: Millis = 15 * MINUTE;

#[derive(Clone)]
pub struct RequestId {
    /// A digest of the caller's `Idempotency-Key`, or a nonce.
    pub key: String,
    /// A digest of what was asked.
    pub fingerprint: String,
    pub remember_for: Millis,
    /// False for a nonce.
    pub is_from_caller: bool,
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("this Idempotency-Key was used for a different body in the last 24 hours")]
pub struct KeyReused;

impl RequestId {
    /// `key` is the digest of `sent`, the caller's `Idempotency-Key`.
    pub fn from_caller(sent: &str, key: String, fingerprint: String) -> Self {
        let life = if sent.starts_with(CLIENT_KEY_PREFIX) { CLIENT_KEY_LIFE } else { KEY_LIFE };
        Self { key, fingerprint, remember_for: life, is_from_caller: true }
    }

    /// For a write that waited in D1.
    pub fn recorded(key: String, fingerprint: String) -> Self {
        Self { key, fingerprint, remember_for: KEY_LIFE, is_from_caller: true }
    }

    /// For a write without an `Idempotency-Key`. It covers only Weir's own resends, which end
    /// with the Redis `timeout`.
    pub fn nonce(cx: &Context, timeout: Millis) -> Self {
        let remember_for = timeout + 10 * SECOND;
        Self { key: cx.unique_id(), fingerprint: "-".into(), remember_for, is_from_caller: false }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_keys_that_the_client_makes_up_are_forgotten_early() {
        let id = |sent| RequestId::from_caller(sent, "key".into(), "body".into());
        assert_eq!(id("retry-7").remember_for, DAY);
        assert_eq!(id("weir-retry-7").remember_for, 15 * MINUTE);
    }
}
