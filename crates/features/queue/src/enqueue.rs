//! Adding jobs: to D1 and then Redis, or to Redis alone.

use futures_util::future::join_all;
use serde::Deserialize;
use weir_platform::Context;
use weir_platform::idempotency::{KeyReused, RequestId};
use weir_platform::time::Millis;
use weir_redis::{RedisError, StoreError, args, flag};

use crate::store::d1::{self, Row, Written};
use crate::store::{Admission, Copied, CopyRequest, RecordedJob};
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

#[derive(Deserialize)]
pub struct Placed {
    pub id: u64,
    /// The id is that of an earlier job with the same `unique`.
    #[serde(deserialize_with = "flag")]
    pub is_duplicate: bool,
}

#[derive(Default)]
pub struct Accepted {
    pub jobs: Vec<Placed>,
    /// The jobs are in D1, and cron will take them to Redis.
    pub is_degraded: bool,
}

fn full(queues: &[Queue]) -> QueueError {
    let describe = |queue: &Queue| format!("{:?} (max_jobs = {})", queue.name, queue.max_jobs);
    QueueError::Full(queues.iter().map(describe).collect::<Vec<_>>().join(" or "))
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
                jobs: self.admit(cx, jobs, id, self.max_jobs).await?,
                is_degraded: false,
            });
        }
        let written = self.shared.record(cx, &[self], jobs, id).await?;
        let placed = written.outcome.placed().unwrap_or_default();
        let is_copied = match written.heads.is_empty() {
            true => self.copy_again(cx, &placed).await.is_ok(),
            false => self.shared.copy_recorded(cx, &[self], jobs, &written).await,
        };
        Ok(Accepted { jobs: placed, is_degraded: !is_copied })
    }

    /// Refuses `count` more jobs for a queue that is not durable and has no room for them.
    pub async fn check_room(self, cx: &Context, count: usize) -> Result<(), QueueError> {
        let [size] = self.counters(cx, ["size"]).await?;
        let has_room = size.unwrap_or(0).saturating_add(count as u64) <= self.max_jobs;
        if has_room { Ok(()) } else { Err(full(&[self])) }
    }

    /// Adds jobs to a queue that is not durable.
    pub async fn admit(
        self,
        cx: &Context,
        jobs: &[NewJob],
        id: &RequestId,
        max_jobs: u64,
    ) -> Result<Vec<Placed>, QueueError> {
        match self.run_admit(cx, jobs, id, max_jobs).await? {
            (Admission::Accepted, placed) => Ok(placed),
            (Admission::Full, _) => Err(full(&[self])),
            (Admission::KeyReused, _) => Err(KeyReused.into()),
        }
    }

    /// Gives Redis the jobs of a repeated request. They come from D1, which lacks those that are done.
    async fn copy_again(self, cx: &Context, placed: &[Placed]) -> Result<(), StoreError> {
        let own: Vec<_> = placed.iter().filter(|job| !job.is_duplicate).collect();
        let (Some(first), Some(last)) = (own.first(), own.last()) else { return Ok(()) };
        let mut after = first.id.saturating_sub(1);
        while after < last.id {
            let page = d1::page_after(cx, self, after, own.len()).await?;
            let Some(through) = page.last().map(|row| row.id) else { break };
            self.copy_page(cx, after, page).await?;
            after = through;
        }
        Ok(())
    }

    /// Gives Redis the recorded jobs that follow `cursor`.
    pub(crate) async fn copy_page(
        self,
        cx: &Context,
        cursor: u64,
        mut page: Vec<Row>,
    ) -> Result<Copied, RedisError> {
        let take_job = |row: &mut Row| NewJob {
            payload: std::mem::take(&mut row.payload),
            due_at: row.at,
            unique: row.unique_key.take(),
            group: row.group_key.take(),
        };
        let jobs: Vec<_> = page.iter_mut().map(take_job).collect();
        let jobs = jobs.iter().zip(&page).map(|(job, row)| RecordedJob {
            job,
            id: row.id,
            after: row.predecessor.unwrap_or(0),
            attempt: row.attempts.unwrap_or(0),
            error: row.error.as_deref().unwrap_or("null"),
        });
        let through = page.last().map_or(0, |row| row.id);
        self.run_copy(cx, CopyRequest { from: cursor, through, jobs: jobs.collect() }).await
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
        match &written.outcome.fingerprint {
            Some(earlier) if *earlier != id.fingerprint => Err(KeyReused.into()),
            _ if written.outcome.placed().is_none() => Err(full(queues)),
            _ => Ok(written),
        }
    }

    /// Gives Redis the jobs that were just recorded. False if that is left to cron.
    pub async fn copy_recorded(
        &self,
        cx: &Context,
        queues: &[Queue],
        jobs: &[NewJob],
        written: &Written,
    ) -> bool {
        let placed = written.outcome.placed().unwrap_or_default();
        let copies = queues.iter().filter_map(|&queue| {
            let head = written.heads.iter().find(|head| head.name == queue.name)?;
            let ids = (head.last_id + 1).saturating_sub(jobs.len() as u64)..;
            let mut predecessors = written.predecessors.iter().map(|row| row.predecessor);
            let new = jobs.iter().zip(ids).zip(&placed).filter(|(_, at)| !at.is_duplicate);
            let jobs = new.map(|((job, id), _)| {
                let after = predecessors.next().flatten().unwrap_or(0);
                RecordedJob { job, id, after, attempt: 0, error: "null" }
            });
            Some(queue.run_copy(cx, CopyRequest { from: 0, through: 0, jobs: jobs.collect() }))
        });
        join_all(copies).await.iter().all(Result::is_ok)
    }
}
