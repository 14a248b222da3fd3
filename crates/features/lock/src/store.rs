//! The call of `lua/lock/lease.lua`.

use serde::Deserialize;
use weir_platform::Context;
use weir_platform::time::Millis;
use weir_redis::{Key, Op, RedisError, Script, Waiter, args, script};

use crate::{Lease, Locks};

static LEASE: Script = script!("lock/lease");

pub(crate) enum Action {
    Acquire { ttl_ms: Millis, will_wait: bool },
    Renew { ttl_ms: Option<Millis> },
    Release,
    Inspect,
}

args! {
    struct Request<'a> {
        key: Key,
        action: &'a str,
        owner: &'a str,
        ttl_ms: Option<Millis>,
        /// Lets a release that is sent again see that its first try worked.
        nonce: Option<u64>,
        /// Exists while someone waits for the lock, so that only then a release wakes anyone.
        waiters: Option<Key>,
    }
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    Held,
    Busy,
    Free,
    Released,
    NotHolder,
}

#[derive(Deserialize)]
struct Reply {
    outcome: Outcome,
    fence: u64,
    expires_at: Millis,
    owner: String,
}

impl Locks {
    fn key(&self, key: &str) -> Key {
        self.redis.key(&["lock", key])
    }

    pub(crate) fn waiter(&self, cx: &Context, key: &str, wait: Millis) -> Waiter {
        Waiter::new(self.redis, cx, self.key(key), wait)
    }

    pub(crate) async fn run(
        &self,
        cx: &Context,
        key: &str,
        owner: &str,
        action: Action,
    ) -> Result<(Outcome, Lease), RedisError> {
        let is_told = matches!(action, Action::Release | Action::Acquire { will_wait: true, .. });
        let waiters = is_told.then(|| self.redis.key(&["lock-waiters", key]));
        let (action, ttl_ms, nonce) = match action {
            Action::Acquire { ttl_ms, .. } => ("acquire", Some(ttl_ms), None),
            Action::Renew { ttl_ms } => ("renew", ttl_ms, None),
            Action::Release => ("release", None, Some(cx.random())),
            Action::Inspect => ("inspect", None, None),
        };
        let request = Request { key: self.key(key), action, owner, ttl_ms, nonce, waiters };
        let op = Op::script(&LEASE, request).repeatable();
        let reply = self.redis.run(cx, op).await.inspect_err(|_| cx.record("degraded", "lock", 1));
        let Reply { outcome, fence, expires_at, owner } = reply?;
        Ok((outcome, Lease { owner, fence, expires_at }))
    }
}
