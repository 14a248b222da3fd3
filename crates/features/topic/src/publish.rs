//! Appends events to a topic, and gives them to its queues as jobs.

use futures_util::future::{join, join_all};
use futures_util::{StreamExt, stream};
use weir_platform::Context;
use weir_platform::idempotency::RequestId;
use weir_platform::time::{MINUTE, Millis};
use weir_queue::{NewJob, Queue, QueueError, copies_at_once};

use crate::Topic;

/// Long enough for cron to find that an append which seemed to fail did not.
const RECOGNISE_FOR: Millis = 10 * MINUTE;

/// Awaits two writes of the events: together, so that they share a trip, or in turn if the events
/// are large, since each write has its own copy of them in memory.
async fn both<A: Future, B: Future>(events: &[NewJob], one: A, other: B) -> (A::Output, B::Output) {
    if copies_at_once(events) > 1 { join(one, other).await } else { (one.await, other.await) }
}

impl Topic {
    /// The events' ids; or `None` if Redis is down, and their jobs and they are safe in D1.
    pub async fn publish(
        self,
        cx: &Context,
        events: &[NewJob],
        id: Option<RequestId>,
    ) -> Result<Option<Vec<String>>, QueueError> {
        if events.is_empty() {
            return Ok(Some(Vec::new()));
        }
        let mut id = id.unwrap_or_else(|| RequestId::nonce(cx, self.shared.redis.timeout()));
        let (all, durable, redis_only) =
            (self.shared.queues, self.queues(true), self.queues(false));
        // Before anything is written, so that a full queue refuses the whole publish.
        for check in join_all(redis_only.iter().map(|queue| queue.check_room(cx, events))).await {
            check.or_else(|error| if error.is_outage() { Ok(()) } else { Err(error) })?;
        }
        let ids = if durable.is_empty() {
            self.append(cx, events, &id).await?
        } else {
            let written = all.record(cx, &durable, events, &id).await?;
            id.remember_for = id.remember_for.max(RECOGNISE_FOR);
            let copy = all.copy_recorded(cx, &durable, events, &written);
            match both(events, self.append(cx, events, &id), copy).await.0 {
                Err(error) if error.is_outage() => {
                    self.add_to_backlog(cx, events, &id).await?;
                    return Ok(None);
                }
                appended => appended?,
            }
        };
        all.start_pushing(cx, &[durable, redis_only].concat());
        Ok(Some(ids))
    }

    pub(crate) fn queues(self, is_durable: bool) -> Vec<Queue> {
        let is_listed = |queue: &Queue| self.rule.queues.iter().any(|name| name == queue.name);
        self.shared
            .queues
            .all()
            .filter(|queue| queue.durable == is_durable)
            .filter(is_listed)
            .collect()
    }

    /// The part of a publish that lives in Redis alone: the stream, and queues that are not durable.
    pub(crate) async fn append(
        self,
        cx: &Context,
        events: &[NewJob],
        id: &RequestId,
    ) -> Result<Vec<String>, QueueError> {
        // Room in the queues was checked before anything was written.
        let admitting = stream::iter(self.queues(false))
            .map(|queue| queue.admit(cx, events, id, None))
            .buffered(copies_at_once(events));
        let (appended, admitted) =
            both(events, self.append_to_stream(cx, events, id), admitting.collect::<Vec<_>>())
                .await;
        let ids = appended?;
        admitted.into_iter().try_for_each(|placed| placed.map(drop))?;
        Ok(ids)
    }
}
