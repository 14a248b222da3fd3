//! Adding jobs: to D1 and then Redis, or to Redis alone. The way in, [`Queue::enqueue`], is in
//! `write_batch`.

use futures_util::{StreamExt, stream};
use weir_platform::Context;
use weir_platform::idempotency::{KeyReused, RequestId};
use weir_platform::time::Millis;
use weir_redis::args;

use crate::store::d1::{self, Written};
use crate::store::{Admission, RecordedJob};
use crate::{Queue, QueueError, Queues};

args! {
    #[derive(Clone, Default)]
    pub struct NewJob {
        /// JSON text.
        pub payload: String,
        /// 0 for a job with no delay.
        pub due_at: Millis,
        /// Digests of the caller's text.
        pub unique: Option<String>,
        pub group: Option<String>,
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Placed {
    pub id: u64,
    /// The id is that of an earlier job with the same `unique`.
    pub is_duplicate: bool,
}

#[derive(Default)]
pub struct Accepted {
    pub jobs: Vec<Placed>,
    /// The jobs are in D1, and will reach Redis later.
    pub is_degraded: bool,
}

fn full(queues: &[Queue]) -> QueueError {
    let describe = |queue: &Queue| {
        let bytes = (!queue.durable).then(|| format!(", max_bytes = {}", queue.byte_limit()));
        format!("{:?} (max_jobs = {}{})", queue.name, queue.max_jobs, bytes.unwrap_or_default())
    };
    QueueError::Full(queues.iter().map(describe).collect::<Vec<_>>().join(" or "))
}

/// How many queues may be sent these jobs at once. Each has its own copy in memory meanwhile.
pub fn copies_at_once(jobs: &[NewJob]) -> usize {
    let bytes: usize = jobs.iter().map(|job| job.payload.len()).sum();
    ((256 << 10) / bytes.max(1)).max(1)
}

impl Queue {
    /// Adds jobs with a write of their own.
    pub(crate) async fn add_jobs(
        self,
        cx: &Context,
        jobs: &[NewJob],
        id: &RequestId,
    ) -> Result<Accepted, QueueError> {
        if jobs.is_empty() {
            return Ok(Accepted::default());
        }
        if !self.durable {
            return Ok(Accepted {
                jobs: self.admit(cx, jobs, id, Some(self.max_jobs)).await?,
                is_degraded: false,
            });
        }
        let written = self.shared.record(cx, &[self], jobs, id).await?;
        let placed = written.placed.clone();
        let is_copied = match written.heads.is_empty() {
            true => Box::pin(self.copy_again(cx, &placed)).await,
            false => self.shared.copy_recorded(cx, &[self], jobs, &written).await,
        };
        Ok(Accepted { jobs: placed, is_degraded: !is_copied })
    }

    /// Refuses jobs for a queue that is not durable and has no room for them.
    pub async fn check_room(self, cx: &Context, jobs: &[NewJob]) -> Result<(), QueueError> {
        let (size, bytes) = self.read_usage_with(cx, jobs).await?;
        let has_room = size <= self.max_jobs && bytes <= self.byte_limit();
        if has_room { Ok(()) } else { Err(full(&[self])) }
    }

    /// Adds jobs to a queue that is not durable. Without `max_jobs` it does not check for room.
    pub async fn admit(
        self,
        cx: &Context,
        jobs: &[NewJob],
        id: &RequestId,
        max_jobs: Option<u64>,
    ) -> Result<Vec<Placed>, QueueError> {
        match self.run_admit(cx, jobs, id, max_jobs).await? {
            (Admission::Accepted, placed) => Ok(placed),
            (Admission::Full, _) => Err(full(&[self])),
            (Admission::KeyReused, _) => Err(KeyReused.into()),
        }
    }
}

impl Queues {
    /// Records jobs in durable queues. Once this succeeds they are accepted.
    pub async fn record(
        &self,
        cx: &Context,
        queues: &[Queue],
        jobs: &[NewJob],
        id: &RequestId,
    ) -> Result<Written, QueueError> {
        let written = d1::write(cx, queues, jobs, id).await?;
        match &written.fingerprint {
            Some(earlier) if *earlier != id.fingerprint => Err(KeyReused.into()),
            _ if written.placed.is_empty() => Err(full(queues)),
            _ => Ok(written),
        }
    }

    /// Gives Redis the jobs that were just recorded. False if any are left in D1.
    pub async fn copy_recorded(
        &self,
        cx: &Context,
        queues: &[Queue],
        jobs: &[NewJob],
        written: &Written,
    ) -> bool {
        let copy = async |queue: &Queue| {
            let Some(head) = written.heads.iter().find(|head| head.name == queue.name) else {
                return true;
            };
            let mut predecessors = written.predecessors.iter().map(|row| row.predecessor);
            let numbered = jobs.iter().zip(head.ids(jobs.len())).zip(&written.placed);
            let new = numbered.filter(|(_, placed)| !placed.is_duplicate).map(|((job, id), _)| {
                let after = predecessors.next().flatten().unwrap_or(0);
                RecordedJob { job, id, after, attempt: 0, error: "null" }
            });
            queue.copy_new(cx, &new.collect::<Vec<_>>()).await
        };
        let copies = stream::iter(queues).map(copy).buffered(copies_at_once(jobs));
        !copies.collect::<Vec<bool>>().await.contains(&false)
    }
}
