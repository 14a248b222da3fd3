//! Looking at one key, and giving its units back.

use std::net::IpAddr;
use std::slice;

use futures_util::future::join;
use schemars::JsonSchema;
use serde::Serialize;
use weir_platform::Context;
use weir_redis::RedisError;

use crate::config::Listed;
use crate::store::Action;
use crate::store::redis::Request;
use crate::{Check, Decision, Limits};

/// What matters most about a key. The first that is true is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum KeyState {
    /// The address is banned, so the gateway answers it with 403.
    Banned,
    /// The address is on the limit's `allow` list, so the gateway does not limit it.
    Exempt,
    /// The address is on the limit's `deny` list, so the gateway answers it with 403.
    Denied,
    /// The key's limit is 0.
    Blocked,
    LockedOut,
    /// No unit is free.
    Exhausted,
    InUse,
    /// All its units are free.
    Unused,
}

pub struct KeyStatus {
    pub decision: Decision,
    pub state: KeyState,
    /// Whether the key had used anything, or been locked out, before the call.
    pub was_recorded: bool,
}

impl Limits {
    /// What a check would answer, without charging it. `address` is the one that the key names.
    pub async fn peek(
        &'static self,
        cx: &Context,
        check: &Check,
        address: Option<IpAddr>,
    ) -> Result<KeyStatus, RedisError> {
        self.inspect(cx, &Action::Peek, check, address).await
    }

    /// Gives back up to `check.cost` of the units in use, the latest first.
    pub async fn refund(
        &'static self,
        cx: &Context,
        check: &Check,
    ) -> Result<Decision, RedisError> {
        Ok(self.inspect(cx, &Action::Refund, check, None).await?.decision)
    }

    /// Forgets what the key has used, and its lockouts. Its plan stays.
    pub async fn reset(
        &'static self,
        cx: &Context,
        check: &Check,
        address: Option<IpAddr>,
    ) -> Result<KeyStatus, RedisError> {
        // Also when Redis answers: it may be full, or go down again, and D1's count then applies.
        join(self.inspect(cx, &Action::Reset, check, address), self.reset_in_outage(cx, check))
            .await
            .0
    }

    /// Acts on Redis's own figure, after returning this isolate's prepaid units in the same trip.
    async fn inspect(
        &'static self,
        cx: &Context,
        action: &Action,
        check: &Check,
        address: Option<IpAddr>,
    ) -> Result<KeyStatus, RedisError> {
        let request = Request { address, ..Request::new(action, slice::from_ref(check)) };
        let ((), outcome) = join(self.return_prepaid(cx, check), self.apply(cx, request)).await;
        self.forget_answers(check);
        let outcome = outcome?;
        let standing = *outcome.standings.first().ok_or_else(|| RedisError::unreadable(cx))?;
        let state = match address.and_then(|address| check.limit.listed(address)) {
            _ if outcome.is_banned => KeyState::Banned,
            Some(Listed::Allowed) => KeyState::Exempt,
            Some(Listed::Denied) => KeyState::Denied,
            None if standing.limit == 0 => KeyState::Blocked,
            None if standing.is_locked_out => KeyState::LockedOut,
            None if standing.remaining == 0 => KeyState::Exhausted,
            None if standing.remaining < check.limit.capacity(standing.limit) => KeyState::InUse,
            None => KeyState::Unused,
        };
        let decision = Decision::new(check, standing);
        Ok(KeyStatus { decision, state, was_recorded: standing.is_found })
    }
}
