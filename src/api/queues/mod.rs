//! `/queues`.

mod messages;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use weir_platform::idempotency::RequestId;
use weir_platform::input::Whole;
use weir_platform::secrets::digest;
use weir_platform::{Invalid, json};
use weir_queue::{
    Claimed, DeadLetters, Depths, Disposal, MAX_BATCH, MAX_PAYLOAD_BYTES, NewJob, Outcome, Queue,
    QueueError, Receipt, Verdict,
};

use self::messages::*;
use super::openapi::Operation;
use super::{Answer, Call, Endpoint, OneOrMany, Param, accepted, endpoint, ok};
use crate::problem::Problem;

pub const ENDPOINTS: &[Endpoint] = &[
    endpoint!(POST "/queues/{name}/jobs", Api, "enqueue", enqueue).describe(|op| {
        op.idempotent()
            .one_or_many::<EnqueueRequest>(MAX_BATCH)
            .reply_either::<EnqueueReply, EnqueueManyReply>(200, "Accepted")
            .reply_either::<EnqueueReply, EnqueueManyReply>(202, "Accepted without Redis")
    }),
    endpoint!(POST "/queues/{name}/claim", Api, "claimJobs", claim)
        .describe(|op| op.optional_body::<ClaimRequest>().reply::<ClaimReply>(200, "Leased jobs")),
    endpoint!(POST "/queues/{name}/ack", Api, "ackJobs", ack).describe(settles::<AckRequest>),
    endpoint!(POST "/queues/{name}/retry", Api, "retryJobs", retry)
        .describe(settles::<RetryRequest>),
    endpoint!(POST "/queues/{name}/extend", Api, "extendJobs", extend)
        .describe(settles::<ExtendRequest>),
    endpoint!(GET "/queues/{name}", Api, "getDepths", depths)
        .describe(|op| op.reply::<Depths>(200, "Depths")),
    endpoint!(GET "/queues/{name}/dead", Api, "listDeadLetters", list_dead)
        .query(&[Param::text("after"), LIMIT])
        .describe(|op| op.reply::<DeadLetters>(200, "A page")),
    endpoint!(DELETE "/queues/{name}/dead", Admin, "deleteDeadLetters", delete_dead)
        .query(&[
            Param::text("id").up_to(MAX_BATCH),
            Param::flag("all").meaning("True, in place of id"),
        ])
        .describe(|op| op.reply::<DeleteDeadReply>(200, "Deleted")),
    endpoint!(POST "/queues/{name}/redrive", Admin, "redrive", redrive).describe(|op| {
        op.optional_body::<RedriveRequest>().reply::<RedriveReply>(200, "Queued again")
    }),
];

pub const LIMIT: Param = Param::number("limit", 1, MAX_BATCH as u64).meaning("Default: 100");

/// Escaped for Redis it can double, and Upstash takes 10 MB.
const MAX_ENQUEUE_BYTES: usize = 4 << 20;

fn settles<T: schemars::JsonSchema>(op: Operation) -> Operation {
    op.one_or_many::<T>(MAX_BATCH)
        .reply_either::<SettleReply, SettleManyReply>(200, "Done; 409 if superseded")
}

impl From<QueueError> for Problem {
    fn from(error: QueueError) -> Self {
        match error {
            QueueError::Full(_) => Self::new(429, error),
            QueueError::KeyReused(error) => error.into(),
            QueueError::WriteTimedOut => Self::outage(error),
            QueueError::Busy => Self::new(503, error),
            QueueError::CannotSign(_) => Self::new(500, error),
            QueueError::Store(error) => error.into(),
        }
    }
}

/// `kind` keeps a queue's idempotency keys apart from those of a topic with the same name.
pub fn request_id(
    call: &Call,
    kind: &str,
    body: &impl Serialize,
) -> Result<Option<RequestId>, Invalid> {
    Ok(call.idempotency_key()?.map(|key| {
        RequestId::from_caller(
            &key,
            digest(&format!("{kind}:{}:{}", call.name, &*key)),
            digest(&json::to_string(body)),
        )
    }))
}

/// Makes jobs of a body's items, each of which gives its payload and the rest of its job.
pub fn to_jobs<T>(
    body: OneOrMany<T>,
    split: impl Fn(T) -> (Box<RawValue>, NewJob),
) -> Result<Vec<NewJob>, Problem> {
    let jobs = body.try_map(|item| {
        let (payload, job) = split(item);
        let payload = String::from(Box::<str>::from(payload));
        match payload.len() {
            ..=MAX_PAYLOAD_BYTES => Ok(NewJob { payload, ..job }),
            bytes => Err(Invalid::new(
                "payload",
                format!("is {bytes} bytes long; the limit is {MAX_PAYLOAD_BYTES}"),
            )),
        }
    });
    jobs.map_err(|invalid| Problem::new(413, &invalid).about(&invalid.path))
}

fn find(call: &Call) -> Result<Queue, Problem> {
    Ok(call.app.queues.find(&call.name)?)
}

async fn enqueue(call: Call) -> Answer {
    let queue = find(&call)?;
    let body: OneOrMany<EnqueueRequest> = call.one_or_many(MAX_BATCH, MAX_ENQUEUE_BYTES).await?;
    let (id, is_array, now) =
        (request_id(&call, "queue", &body.items)?, body.is_array, call.cx.now());
    let jobs = to_jobs(body, |item| {
        let due_at =
            item.delay_ms.map(Whole::get).filter(|delay| *delay > 0).map_or(0, |delay| now + delay);
        let [unique, group] = [item.unique, item.group].map(|key| key.as_deref().map(digest));
        (item.payload, NewJob { due_at, unique, group, ..NewJob::default() })
    })?;
    let enqueued = queue.enqueue(&call.cx, jobs, id).await?;
    let (placed, degraded) = (enqueued.jobs.iter(), enqueued.is_degraded);
    let mut ids: Vec<_> = placed.clone().map(|job| queue.public_id(job.id)).collect();
    let duplicates: Vec<_> =
        placed.enumerate().filter(|(_, job)| job.is_duplicate).map(|(index, _)| index).collect();
    if is_array {
        return accepted(&EnqueueManyReply { ids, duplicates, degraded }, degraded);
    }
    let (id, duplicate) = (ids.pop().unwrap_or_default(), !duplicates.is_empty());
    accepted(&EnqueueReply { id, duplicate, degraded }, degraded)
}

async fn claim(call: Call) -> Answer {
    let (cx, queue) = (&call.cx, find(&call)?);
    let ClaimRequest { max, wait_ms, lease_ms } = call.json().await?;
    let (max, lease) =
        (max.map_or(1, Whole::get), lease_ms.map_or(queue.lease.millis(), Whole::get));
    let claim = queue.claim(cx, max as usize, lease, wait_ms.map_or(0, Whole::get)).await?;
    let show = |Claimed { receipt, payload, .. }| Job {
        id: queue.public_id(receipt.id),
        receipt: receipt.to_string(),
        attempt: receipt.attempt,
        payload,
    };
    ok(&ClaimReply { jobs: claim.jobs.into_iter().map(show).collect() })
}

fn parse_receipt(text: &str) -> Result<Receipt, Invalid> {
    Receipt::parse(text).ok_or_else(|| Invalid::new("receipt", "is not a receipt from a claim"))
}

/// Applies what one ack, retry or extend call says of its jobs.
async fn settle<T: DeserializeOwned>(
    call: &Call,
    read: impl Fn(Queue, T) -> Result<(Receipt, Verdict), Invalid>,
) -> Answer {
    let queue = find(call)?;
    let body: OneOrMany<T> = call.one_or_many(MAX_BATCH, Call::MAX_JSON_BYTES).await?;
    let is_array = body.is_array;
    let outcomes = queue.settle(&call.cx, &body.try_map(|item| read(queue, item))?).await?;
    match outcomes.first() {
        _ if is_array => ok(&SettleManyReply { outcomes }),
        Some(Outcome::Superseded) | None => Err(Problem::new(
            409,
            "the receipt is superseded: the job was claimed again, or has ended",
        )),
        Some(&outcome) => ok(&SettleReply { outcome }),
    }
}

async fn ack(call: Call) -> Answer {
    settle(&call, |_, AckRequest { receipt }| Ok((parse_receipt(&receipt)?, Verdict::Ack))).await
}

async fn retry(call: Call) -> Answer {
    let read = |queue: Queue, RetryRequest { receipt, delay_ms, error, dead }| {
        let receipt = parse_receipt(&receipt)?;
        let delay = delay_ms
            .map_or_else(|| queue.backoff_after(receipt.attempt, call.cx.random()), Whole::get);
        Ok((
            receipt,
            if dead == Some(true) {
                Verdict::Bury { error }
            } else {
                Verdict::Retry { delay, error }
            },
        ))
    };
    settle(&call, read).await
}

async fn extend(call: Call) -> Answer {
    let read = |queue: Queue, ExtendRequest { receipt, lease_ms }| {
        Ok((
            parse_receipt(&receipt)?,
            Verdict::Extend { lease: lease_ms.map_or(queue.lease.millis(), Whole::get) },
        ))
    };
    settle(&call, read).await
}

async fn depths(call: Call) -> Answer {
    ok(&find(&call)?.depths(&call.cx).await?)
}

fn parse_ids<'a>(
    queue: Queue,
    field: &str,
    ids: impl Iterator<Item = &'a str>,
) -> Result<Vec<u64>, Invalid> {
    let ids: Option<Vec<_>> = ids.map(|id| queue.parse_id(id)).collect();
    let ids = ids.ok_or_else(|| Invalid::new(field, "is not the id of a job of this queue"))?;
    Invalid::check_count(field, ids.len(), MAX_BATCH).map(|()| ids)
}

async fn list_dead(call: Call) -> Answer {
    let queue = find(&call)?;
    let after = parse_ids(queue, "after", call.query.all("after"))?.pop().unwrap_or(0);
    ok(&queue.list_dead(&call.cx, after, call.query.get("limit").unwrap_or(100)).await?)
}

async fn delete_dead(call: Call) -> Answer {
    let queue = find(&call)?;
    let ids = parse_ids(queue, "id", call.query.all("id"))?;
    let ids = match (call.query.get("all"), ids.is_empty()) {
        (Some(true), true) => None,
        (None, false) => Some(&*ids),
        _ => return Err(Problem::invalid("id", "give one or more of these, or else all=true")),
    };
    let disposed = queue.dispose_of_dead(&call.cx, Disposal::Delete, ids).await?;
    ok(&DeleteDeadReply { deleted: disposed.count, remaining: disposed.remaining })
}

async fn redrive(call: Call) -> Answer {
    let (queue, RedriveRequest { ids }) = (find(&call)?, call.json().await?);
    let ids = ids.map(|ids| parse_ids(queue, "ids", ids.iter().map(String::as_str))).transpose()?;
    let disposed = queue.dispose_of_dead(&call.cx, Disposal::Redrive, ids.as_deref()).await?;
    ok(&RedriveReply { redriven: disposed.count, remaining: disposed.remaining })
}
