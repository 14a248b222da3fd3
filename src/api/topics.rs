//! `/topics`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use weir_queue::{MAX_BATCH, NewJob};
use weir_topic::{Events, PURGES};

use super::locks::MAX_WAIT;
use super::queues::{LIMIT, request_id, to_jobs};
use super::{Answer, Call, Endpoint, OneOrMany, Param, accepted, endpoint, event_stream, ok};
use crate::problem::Problem;

pub const ENDPOINTS: &[Endpoint] = &[
    endpoint!(POST "/topics/{name}", Api, "publish", publish).describe(|op| {
        op.idempotent()
            .one_or_many::<PublishRequest>(MAX_BATCH)
            .reply_either::<PublishReply, PublishManyReply>(200, "Published")
            .reply_either::<PublishReply, PublishManyReply>(202, "Accepted without Redis")
    }),
    endpoint!(GET "/topics/{name}", Api, "readEvents", read)
        .query(&[
            Param::text("after").meaning("An id, oldest or latest"),
            LIMIT,
            Param::number("wait_ms", 0, MAX_WAIT),
        ])
        .describe(|op| {
            op.header("Last-Event-ID", "In place of after")
                .reply::<Events>(200, "Events")
                .raw_reply("Events", "text/event-stream")
        }),
];

/// In an outage one publish becomes one row, and D1's rows end at 2 MB.
const MAX_PUBLISH_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PublishRequest {
    /// Any JSON value of up to 128 KB. It comes back byte for byte.
    pub payload: Box<RawValue>,
}

#[derive(Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PublishReply {
    /// Null when `degraded`.
    pub id: Option<String>,
    /// The event and its jobs are safe in D1, and cron will take them to Redis.
    pub degraded: bool,
}

#[derive(Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PublishManyReply {
    /// In the order of the request. Null when `degraded`.
    pub ids: Option<Vec<String>>,
    /// The events and their jobs are safe in D1, and cron will take them to Redis.
    pub degraded: bool,
}

async fn publish(call: Call) -> Answer {
    let topic = call.app.topics.find(&call.name)?;
    if topic.name == PURGES {
        return Err(Problem::new(403, "only a cache purge publishes to this topic"));
    }
    let body: OneOrMany<PublishRequest> = call.one_or_many(MAX_BATCH, MAX_PUBLISH_BYTES).await?;
    let (id, is_array) = (request_id(&call, "topic", &body.items)?, body.is_array);
    let events = to_jobs(body, |item| (item.payload, NewJob::default()))?;
    let ids = topic.publish(&call.cx, &events, id).await?;
    let degraded = ids.is_none();
    if is_array {
        return accepted(&PublishManyReply { ids, degraded }, degraded);
    }
    accepted(&PublishReply { id: ids.and_then(|mut ids| ids.pop()), degraded }, degraded)
}

async fn read(call: Call) -> Answer {
    let (cx, topic) = (&call.cx, call.app.topics.find(&call.name)?);
    let limit = call.query.get("limit").unwrap_or(100);
    // A client that connects again repeats its URL, so the header is the newer of the two.
    let last_seen = call.request.header("last-event-id").filter(|id| !id.is_empty());
    let after = match &last_seen {
        Some(id) => position("Last-Event-ID", id),
        None => position("after", call.query.text("after").unwrap_or_default()),
    }?;
    let accept = call.request.header("accept").unwrap_or_default().to_ascii_lowercase();
    if accept.contains("text/event-stream") {
        return Ok(match topic.read(cx, &after, limit, 0).await {
            Err(_) if last_seen.is_some() => event_stream::come_back_later(),
            first => event_stream::respond(cx, topic, first?, limit),
        });
    }
    ok(&topic.read(cx, &after, limit, call.query.get("wait_ms").unwrap_or(0)).await?)
}

/// Where to read from, as the script takes it.
fn position(field: &str, text: &str) -> Result<String, Problem> {
    // Lua counts exactly up to here.
    let number = |text: &str| text.parse::<u64>().ok().filter(|number| *number < 1 << 52);
    let id = text.split_once('-').and_then(|(epoch, n)| Some((number(epoch)?, number(n)?)));
    match (text, id) {
        (_, Some((epoch, n))) => Ok(format!("{epoch}-{n}")),
        ("" | "oldest", _) => Ok("oldest".into()),
        ("latest", _) => Ok(text.into()),
        ("0", _) => Ok("0-0".into()),
        _ => Err(Problem::invalid(field, "must be an event's id, \"oldest\" or \"latest\"")),
    }
}
