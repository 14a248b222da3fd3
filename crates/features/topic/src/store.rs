//! A topic's calls to Redis and D1.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use weir_platform::idempotency::{KeyReused, RequestId};
use weir_platform::sql::{SqlError, Statement};
use weir_platform::time::Millis;
use weir_platform::{Context, json};
use weir_queue::{MAX_SHARED_REPLY_BYTES, NewJob, QueueError, Repeat, repeat_keys};
use weir_redis::{Key, Op, RedisError, Script, Waiter, args, flag, script};

use crate::{Topic, Topics};

static PUBLISH: Script = script!("journal", "repeats", "topic/stream", "topic/publish");
static READ: Script = script!("topic/stream", "topic/read");

const KEEP: &str = "INSERT INTO topic_backlog (topic, key, fingerprint, bytes, payloads)
    VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO NOTHING";

/// The oldest publishes to the topic `?1`: few and small enough for one trip, but at least one.
const OLDEST: &str = "
    SELECT position, key, fingerprint, payloads FROM topic_backlog WHERE position IN (
      SELECT position FROM (
        SELECT position, row_number() OVER earlier AS rank, sum(bytes + 1000) OVER earlier AS total
        FROM (SELECT position, bytes FROM topic_backlog WHERE topic = ?1 ORDER BY position LIMIT 100)
        WINDOW earlier AS (ORDER BY position))
      WHERE rank = 1 OR total < 120000 / ?2)
    ORDER BY position";

const DROP: &str = "DELETE FROM topic_backlog WHERE position IN (SELECT value FROM json_each(?1))";

// It steps from each topic to the next, where DISTINCT would read every row.
const BACKLOGGED_TOPICS: &str = "
    WITH RECURSIVE names (name) AS (
      VALUES ('')
      UNION ALL
      SELECT (SELECT min(topic) FROM topic_backlog WHERE topic > name) FROM names WHERE name IS NOT NULL
    )
    SELECT name AS topic FROM names WHERE name != ''";

args! {
    struct PublishRequest<'a> {
        stream: Key,
        state: Key,
        repeat_keys: Vec<Key>,
        keep: u64,
        max_bytes: u64,
        id: Repeat<'a>,
        payloads: Vec<&'a str>,
    }

    struct ReadRequest<'a> {
        topic: Key,
        after: &'a str,
        limit: usize,
        max_bytes: usize,
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Published {
    Accepted,
    KeyReused,
}

#[derive(Deserialize)]
pub(crate) struct Page {
    pub next: String,
    #[serde(deserialize_with = "flag")]
    pub has_missed: bool,
    #[serde(deserialize_with = "flag")]
    pub has_more: bool,
    pub events: Vec<StoredEvent>,
}

#[derive(Deserialize)]
pub(crate) struct StoredEvent {
    pub id: String,
    pub at: Millis,
    pub payload: String,
}

/// One publish that waits in D1.
#[derive(Deserialize)]
pub(crate) struct Backlogged {
    pub position: u64,
    pub key: String,
    pub fingerprint: String,
    pub payloads: String,
}

fn payloads(events: &[NewJob]) -> Vec<&str> {
    events.iter().map(|event| &*event.payload).collect()
}

impl Topic {
    fn key(self) -> Key {
        self.shared.redis.key(&["topic", self.name])
    }

    async fn run<T: DeserializeOwned>(self, cx: &Context, op: Op) -> Result<T, RedisError> {
        self.shared
            .redis
            .run(cx, op.repeatable())
            .await
            .inspect_err(|_| cx.record("degraded", "topic", 1))
    }

    pub(crate) fn waiter(self, cx: &Context, wait: Millis) -> Waiter {
        Waiter::new(self.shared.redis, cx, self.key(), wait)
    }

    /// With `own_bytes` it has a trip of its own, for a reply of that size.
    pub(crate) async fn read_page(
        self,
        cx: &Context,
        after: &str,
        limit: usize,
        own_bytes: Option<usize>,
    ) -> Result<Page, RedisError> {
        let max_bytes = own_bytes.unwrap_or(MAX_SHARED_REPLY_BYTES);
        let op = Op::script(&READ, ReadRequest { topic: self.key(), after, limit, max_bytes });
        self.run(cx, if own_bytes.is_some() { op.alone(max_bytes) } else { op.bulk() }).await
    }

    /// Gives the events' ids.
    pub(crate) async fn append_to_stream(
        self,
        cx: &Context,
        events: &[NewJob],
        id: &RequestId,
    ) -> Result<Vec<String>, QueueError> {
        let (redis, owner) = (self.shared.redis, ["topic", self.name]);
        let request = PublishRequest {
            stream: self.key(),
            state: redis.key(&["topic", self.name, "state"]),
            repeat_keys: repeat_keys(redis, owner),
            keep: self.rule.keep,
            max_bytes: self.byte_limit(),
            id: Repeat::new(redis, owner, id),
            payloads: payloads(events),
        };
        match self.run(cx, Op::script(&PUBLISH, request).weighing(events.len())).await? {
            (Published::Accepted, ids) => Ok(ids),
            (Published::KeyReused, _) => Err(KeyReused.into()),
        }
    }

    pub(crate) async fn add_to_backlog(
        self,
        cx: &Context,
        events: &[NewJob],
        id: &RequestId,
    ) -> Result<(), SqlError> {
        let payloads = format!("[{}]", payloads(events).join(","));
        let keep = Statement::new(KEEP).bind(self.name).bind(&*id.key).bind(&*id.fingerprint);
        cx.sql(keep.bind(payloads.len()).bind(payloads)).await.map(drop)
    }

    /// `copies` is how many times each event will be sent to Redis.
    pub(crate) async fn oldest_backlogged(
        self,
        cx: &Context,
        copies: u32,
    ) -> Result<Vec<Backlogged>, SqlError> {
        cx.sql(Statement::new(OLDEST).bind(self.name).bind(copies)).await?.decode()
    }
}

impl Topics {
    /// The names of the topics that have events waiting in D1.
    pub async fn backlogged(&self, cx: &Context) -> Result<Vec<String>, SqlError> {
        #[derive(Deserialize)]
        struct Row {
            topic: String,
        }
        let rows: Vec<Row> = cx.sql(Statement::new(BACKLOGGED_TOPICS)).await?.decode()?;
        Ok(rows.into_iter().map(|row| row.topic).collect())
    }
}

pub(crate) async fn drop_backlogged(cx: &Context, positions: &[u64]) -> Result<(), SqlError> {
    cx.sql(Statement::new(DROP).bind(json::to_string(positions))).await.map(drop)
}
