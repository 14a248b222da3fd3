//! Topics: capped streams of events, which readers follow and queues copy.

mod backlog;
pub mod config;
mod follow;
mod publish;
mod store;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::RawValue;
use weir_platform::config::{Named, NotDefined, Section};
use weir_platform::time::{Millis, to_rfc3339};
use weir_platform::{Context, json};
use weir_queue::config::equal_share;
use weir_queue::{MAX_REPLY_BYTES, NewJob, QueueError, Queues, memory_for_reply};
use weir_redis::Redis;

use self::config::TopicRule;
pub use self::follow::Follower;
use self::store::{Page, StoredEvent};

/// The built-in topic of cache purges. A config may give it settings like any other.
pub const PURGES: &str = "purges";
const PURGES_BYTES: u64 = 4 << 20;
const DEFAULT_TOTAL_BYTES: u64 = 24 << 20;

pub struct Topics {
    rules: &'static Section<TopicRule>,
    redis: &'static Redis,
    queues: &'static Queues,
    default_max_bytes: u64,
}

/// One topic of the config.
#[derive(Clone, Copy)]
pub struct Topic {
    pub name: &'static str,
    rule: &'static TopicRule,
    shared: &'static Topics,
}

#[derive(Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Event {
    pub id: String,
    pub published_at: String,
    pub payload: Box<RawValue>,
}

#[derive(Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Events {
    pub events: Vec<Event>,
    /// The `after` of the next read.
    pub next: String,
    /// Events that followed `after` are gone: they fell past the topic's limits, or Redis was wiped.
    pub missed: bool,
    /// More events can be read at once.
    pub more: bool,
}

impl Topics {
    pub fn new(
        rules: &'static Section<TopicRule>,
        redis: &'static Redis,
        queues: &'static Queues,
    ) -> Self {
        let own = rules.iter().filter(|(name, _)| *name != PURGES).map(|(_, rule)| rule.max_bytes);
        Self { rules, redis, queues, default_max_bytes: equal_share(DEFAULT_TOTAL_BYTES, own) }
    }

    pub fn find(&'static self, name: &str) -> Result<Topic, NotDefined> {
        if name == PURGES {
            return Ok(self.purges());
        }
        self.rules.find(name).map(|Named { name, rule }| Topic { name, rule, shared: self })
    }

    fn purges(&'static self) -> Topic {
        static BUILT_IN: TopicRule = TopicRule::DEFAULT;
        Topic { name: PURGES, rule: self.rules.get(PURGES).unwrap_or(&BUILT_IN), shared: self }
    }

    /// Publishes to `purges`. Call it once the purge holds, since subscribers refill at once.
    pub async fn announce_purge(
        &'static self,
        cx: &Context,
        purge: &impl Serialize,
    ) -> Result<(), QueueError> {
        let event = NewJob { payload: json::to_string(purge), ..NewJob::default() };
        self.purges().publish(cx, &[event], None).await.map(drop)
    }
}

impl Topic {
    fn byte_limit(self) -> u64 {
        let default =
            if self.name == PURGES { PURGES_BYTES } else { self.shared.default_max_bytes };
        self.rule.max_bytes.unwrap_or(default)
    }

    /// `after` is an event's id, "oldest" or "latest". If no event follows it, this sleeps for up to
    /// `wait` until one does.
    pub async fn read(
        self,
        cx: &Context,
        after: &str,
        limit: usize,
        wait: Millis,
    ) -> Result<Events, QueueError> {
        let mut waiter = self.waiter(cx, wait);
        let mut page = self.read_now(cx, after, limit).await?;
        while page.is_empty() && Box::pin(waiter.sleep(cx, None)).await.is_some() {
            page = self.read_now(cx, &page.next, limit).await?;
        }
        Ok(page)
    }

    async fn read_now(self, cx: &Context, after: &str, limit: usize) -> Result<Events, QueueError> {
        let page = self.read_page(cx, after, limit, None).await?;
        if !page.has_more || page.events.len() == limit || !cx.can_afford(1) {
            return Ok(page.into());
        }
        // The events are too large for a shared trip, so they are read again with memory set aside.
        drop(page);
        let _memory = memory_for_reply(cx, MAX_REPLY_BYTES).await.ok_or(QueueError::Busy)?;
        Ok(self.read_page(cx, after, limit, Some(MAX_REPLY_BYTES)).await?.into())
    }
}

impl Events {
    /// Whether there is nothing to tell the reader.
    pub fn is_empty(&self) -> bool {
        self.events.is_empty() && !self.missed
    }
}

impl From<Page> for Events {
    fn from(page: Page) -> Self {
        let count = page.events.len();
        let show = |StoredEvent { id, at, payload }| {
            let payload = RawValue::from_string(payload).ok()?;
            Some(Event { id, published_at: to_rfc3339(at), payload })
        };
        let events: Vec<_> = page.events.into_iter().filter_map(show).collect();
        // An event that is corrupt is one that the reader misses.
        let missed = page.has_missed || events.len() < count;
        Self { missed, more: page.has_more, events, next: page.next }
    }
}
