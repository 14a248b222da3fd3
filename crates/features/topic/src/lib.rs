//! Topics: capped streams of events, which readers follow and queues copy.

mod backlog;
pub mod config;
mod publish;
mod store;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::RawValue;
use weir_platform::config::{Named, NotDefined, Section};
use weir_platform::time::to_rfc3339;
use weir_platform::{Context, json};
use weir_queue::{NewJob, QueueError, Queues};
use weir_redis::{Redis, RedisError};

use self::config::TopicRule;
use self::store::StoredEvent;

/// The built-in topic of cache purges. A config may give it settings like any other.
pub const PURGES: &str = "purges";

pub struct Topics {
    rules: &'static Section<TopicRule>,
    redis: &'static Redis,
    queues: &'static Queues,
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
    /// Events that followed `after` are gone: they fell past the cap, or Redis was wiped.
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
        Self { rules, redis, queues }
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
    /// `after` is an event's id, "oldest" or "latest".
    pub async fn read(self, cx: &Context, after: &str, limit: u64) -> Result<Events, RedisError> {
        let page = self.read_page(cx, after, limit).await?;
        let count = page.events.len();
        let show = |StoredEvent { id, at, payload }| {
            let payload = RawValue::from_string(payload).ok()?;
            Some(Event { id, published_at: to_rfc3339(at), payload })
        };
        let events: Vec<_> = page.events.into_iter().filter_map(show).collect();
        // An event that is corrupt is one that the reader misses.
        Ok(Events {
            missed: page.has_missed || events.len() < count,
            more: page.has_more,
            events,
            next: page.next,
        })
    }
}
