//! Locks with leases and fences.

mod store;

use weir_platform::Context;
use weir_platform::time::Millis;
use weir_redis::{Redis, RedisError, Wake};

use self::store::{Action, Outcome};

pub struct Locks {
    redis: &'static Redis,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    pub owner: String,
    /// Higher than that of every earlier holder, and below 2^53.
    pub fence: u64,
    pub expires_at: Millis,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Acquired {
    Held(Lease),
    /// By someone else.
    Busy(Lease),
}

impl Locks {
    pub fn new(redis: &'static Redis) -> Self {
        Self { redis }
    }

    /// An owner that already holds the lock keeps its fence.
    pub async fn acquire(
        &self,
        cx: &Context,
        key: &str,
        owner: &str,
        ttl_ms: Millis,
    ) -> Result<Acquired, RedisError> {
        self.acquire_within(cx, key, owner, ttl_ms, 0).await
    }

    /// Like [`Self::acquire`], but sleeps for up to `wait` while another owner has the lock.
    pub async fn acquire_within(
        &self,
        cx: &Context,
        key: &str,
        owner: &str,
        ttl_ms: Millis,
        wait: Millis,
    ) -> Result<Acquired, RedisError> {
        let (mut waiter, mut will_wait) = (None, false);
        loop {
            let action = Action::Acquire { ttl_ms, will_wait };
            let (outcome, lease) = self.run(cx, key, owner, action).await?;
            if outcome == Outcome::Held {
                return Ok(Acquired::Held(lease));
            }
            let waiter = waiter.get_or_insert_with(|| self.waiter(cx, key, wait));
            match Box::pin(waiter.sleep(cx, Some(lease.expires_at))).await {
                Some(wake) => will_wait = wake == Wake::Subscribed,
                None => return Ok(Acquired::Busy(lease)),
            }
        }
    }

    /// `None` unless `owner` still holds the lock. Without `ttl_ms`, the last one is used again.
    pub async fn renew(
        &self,
        cx: &Context,
        key: &str,
        owner: &str,
        ttl_ms: Option<Millis>,
    ) -> Result<Option<Lease>, RedisError> {
        let (outcome, lease) = self.run(cx, key, owner, Action::Renew { ttl_ms }).await?;
        Ok((outcome == Outcome::Held).then_some(lease))
    }

    /// False unless `owner` still held the lock.
    pub async fn release(&self, cx: &Context, key: &str, owner: &str) -> Result<bool, RedisError> {
        Ok(self.run(cx, key, owner, Action::Release).await?.0 == Outcome::Released)
    }

    pub async fn inspect(&self, cx: &Context, key: &str) -> Result<Option<Lease>, RedisError> {
        let (outcome, lease) = self.run(cx, key, "", Action::Inspect).await?;
        Ok((outcome == Outcome::Busy).then_some(lease))
    }
}
