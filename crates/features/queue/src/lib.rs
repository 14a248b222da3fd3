//! Queues of jobs, each delivered at least once.
//!
//! Redis decides who holds which job. For a durable queue D1 is the record: a job is written there
//! first, and deleted when it is acknowledged. [`Queue::enqueue`], in `write_batch`, adds jobs
//! through `enqueue`. `claim` hands them out, `settle` ends them and `push` posts them. `restore`
//! copies them from D1 to Redis, and `maintain` is what cron runs.

mod claim;
pub mod config;
mod dead;
mod enqueue;
mod maintain;
mod push;
mod reply_memory;
mod restore;
mod settle;
mod signature;
mod store;
mod write_batch;

use std::collections::BTreeMap;
use std::ops::Deref;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_platform::Context;
use weir_platform::config::{Named, NotDefined, Section};
use weir_platform::idempotency::KeyReused;
use weir_platform::origin::Origin;
use weir_platform::sql::SqlError;
use weir_platform::time::Millis;
use weir_redis::{Redis, RedisError, StoreError};

pub use self::claim::{Claim, Claimed};
use self::config::QueueRule;
pub use self::dead::{DeadLetter, DeadLetters, Disposal, Disposed};
pub use self::enqueue::{Accepted, NewJob, Placed, copies_at_once};
pub use self::maintain::Maintained;
pub use self::reply_memory::{MAX_REPLY_BYTES, MAX_SHARED_REPLY_BYTES, memory_for_reply};
pub use self::settle::{Outcome, Receipt, Verdict};
use self::signature::Signer;
pub use self::store::{Repeat, repeat_keys};

pub const MAX_PAYLOAD_BYTES: usize = 128 << 10;
/// Of jobs, receipts, dead letters or events in one call.
pub const MAX_BATCH: usize = 1000;
/// With their records, the queues then take about a quarter of a 256 MB Redis.
const DEFAULT_TOTAL_BYTES: u64 = 48 << 20;

pub struct Queues {
    rules: &'static Section<QueueRule>,
    redis: &'static Redis,
    origin: &'static Origin,
    /// Or what is wrong with `WEIR_WEBHOOK_SECRET`.
    signer: Result<Signer, &'static str>,
    writes: BTreeMap<&'static str, write_batch::Writes>,
    default_max_bytes: u64,
}

/// One queue of the config.
#[derive(Clone, Copy)]
pub struct Queue {
    pub name: &'static str,
    pub rule: &'static QueueRule,
    shared: &'static Queues,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum QueueError {
    #[error("the queue {0} is full, counting dead letters; nothing was added")]
    Full(String),
    #[error(transparent)]
    KeyReused(#[from] KeyReused),
    #[error("D1 did not answer in time; the jobs may have been accepted")]
    WriteTimedOut,
    #[error("too many large calls are under way; nothing was done, so send it again")]
    Busy,
    #[error("{0}")]
    CannotSign(&'static str),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// How many jobs a queue holds, by stage.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Depths {
    /// Could be claimed now, or are kept in D1 until Redis has room for them.
    pub ready: u64,
    /// Not due yet, because of a delay or a back-off.
    pub delayed: u64,
    /// Claimed, and not answered yet.
    pub leased: u64,
    /// Behind another job of their group.
    pub blocked: u64,
    pub dead: u64,
    /// How long the first job in line has been due; 0 if none is ready.
    pub oldest_age_ms: Millis,
}

impl Queues {
    pub fn new(
        rules: &'static Section<QueueRule>,
        redis: &'static Redis,
        origin: &'static Origin,
        webhook_secret: Option<&str>,
    ) -> Self {
        let writes = rules.named().map(|queue| (queue.name, write_batch::new_writes())).collect();
        let settings = rules.values().map(|rule| rule.max_bytes);
        let default_max_bytes = config::equal_share(DEFAULT_TOTAL_BYTES, settings);
        Self {
            rules,
            redis,
            origin,
            signer: Signer::new(webhook_secret),
            writes,
            default_max_bytes,
        }
    }

    pub fn find(&'static self, name: &str) -> Result<Queue, NotDefined> {
        self.rules.find(name).map(|Named { name, rule }| Queue { name, rule, shared: self })
    }

    pub fn all(&'static self) -> impl Iterator<Item = Queue> {
        self.rules.named().map(move |Named { name, rule }| Queue { name, rule, shared: self })
    }

    /// Why no job can be pushed, if that is so.
    pub fn signing_error(&self) -> Option<&'static str> {
        self.signer.as_ref().err().copied()
    }
}

impl Queue {
    fn byte_limit(self) -> u64 {
        self.max_bytes.unwrap_or(self.shared.default_max_bytes)
    }

    /// Calls that are awaited together share one trip.
    pub async fn depths(self, cx: &Context) -> Result<Depths, RedisError> {
        let (mut depths, has_excess) = self.run_depths(cx).await?;
        if has_excess && let Ok(size) = store::d1::size(cx, self).await {
            let Depths { delayed, leased, blocked, dead, ready, .. } = depths;
            depths.ready = size.saturating_sub(delayed + leased + blocked + dead).max(ready);
        }
        Ok(depths)
    }

    /// A job's id as callers see it. With the queue's name, it is unique in the deployment.
    pub fn public_id(self, id: u64) -> String {
        format!("{}_{id}", self.name)
    }

    pub fn parse_id(self, text: &str) -> Option<u64> {
        text.strip_prefix(self.name)?.strip_prefix('_')?.parse().ok()
    }
}

impl Deref for Queue {
    type Target = QueueRule;

    fn deref(&self) -> &QueueRule {
        self.rule
    }
}

impl QueueError {
    /// Whether the same call could work later, when Redis or D1 is back.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Store(_) | Self::WriteTimedOut)
    }
}

impl From<RedisError> for QueueError {
    fn from(error: RedisError) -> Self {
        Self::Store(error.into())
    }
}

impl From<SqlError> for QueueError {
    fn from(error: SqlError) -> Self {
        Self::Store(error.into())
    }
}
