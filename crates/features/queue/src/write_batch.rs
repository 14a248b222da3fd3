//! Lets concurrent enqueues to a durable queue share one write, since D1 runs one query at a time.

use std::rc::Rc;

use weir_platform::Context;
use weir_platform::batcher::{self, Batcher, Linger};
use weir_platform::idempotency::RequestId;
use weir_platform::time::{Millis, SECOND};

use crate::{Accepted, NewJob, Queue, QueueError};

/// About what a write takes, so that few are under way at once.
const LINGER: Linger = Linger { at_most: 4, until_items: batcher::MAX_ITEMS };
/// The leader's background work ends 30 s after its client leaves.
const TIMEOUT: Millis = 25 * SECOND;
/// Counted on top of each payload, which keeps a shared write under the most jobs in one call.
const BYTES_PER_JOB: usize = 512;

type Jobs = Rc<Vec<NewJob>>;
/// `None` if the queue lacked room for all, though it may have room for some.
type Outcome = Option<Result<Accepted, QueueError>>;
pub(crate) type Writes = Rc<Batcher<Jobs, Outcome>>;

pub(crate) fn new_writes() -> Writes {
    Batcher::new(LINGER)
}

impl Queue {
    /// Adds all of the jobs or none, and starts to push them if the queue does that.
    pub async fn enqueue(
        self,
        cx: &Context,
        jobs: Vec<NewJob>,
        id: Option<RequestId>,
    ) -> Result<Accepted, QueueError> {
        let is_any_due = jobs.iter().any(|job| job.due_at == 0);
        let accepted = self.write(cx, Rc::new(jobs), id).await?;
        if is_any_due && !accepted.is_degraded {
            self.shared.start_pushing(cx, &[self]);
        }
        Ok(accepted)
    }

    async fn write(
        self,
        cx: &Context,
        jobs: Jobs,
        id: Option<RequestId>,
    ) -> Result<Accepted, QueueError> {
        let bytes = jobs.iter().map(|job| job.payload.len() + BYTES_PER_JOB).sum();
        // An idempotency key is recorded with the outcome of a whole write.
        let can_share = self.durable && id.is_none() && bytes < batcher::MAX_BYTES / 4;
        if let Some(writes) = self.shared.writes.get(self.name).filter(|_| can_share) {
            let work = move |cx, all| Box::pin(self.write_for_all(cx, all)) as _;
            let shared = writes.join(cx, (jobs.clone(), bytes), TIMEOUT, work);
            if let Some(outcome) = shared.await.ok_or(QueueError::WriteTimedOut)? {
                return outcome;
            }
        }
        self.add_jobs(
            cx,
            &jobs,
            &id.unwrap_or_else(|| RequestId::nonce(cx, self.shared.redis.timeout())),
        )
        .await
    }

    async fn write_for_all(self, cx: Context, all: Vec<Jobs>) -> Vec<Outcome> {
        let jobs: Vec<NewJob> = all.iter().flat_map(|jobs| jobs.iter().cloned()).collect();
        let mut written =
            self.add_jobs(&cx, &jobs, &RequestId::nonce(&cx, self.shared.redis.timeout())).await;
        let share = |jobs: &Jobs| match &mut written {
            Ok(Accepted { jobs: placed, is_degraded }) => {
                let own = placed.drain(..jobs.len().min(placed.len())).collect();
                Some(Ok(Accepted { jobs: own, is_degraded: *is_degraded }))
            }
            Err(QueueError::Full(_)) if all.len() > 1 => None,
            Err(error) => Some(Err(error.clone())),
        };
        all.iter().map(share).collect()
    }
}
