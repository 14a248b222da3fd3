//! Copying a durable queue's jobs from D1 to Redis.

use weir_platform::Context;
use weir_redis::{Op, Outage, RedisError, StoreError};

use crate::store::d1::{self, Row};
use crate::store::{Copied, CopyRequest, IdRange, RecordedJob};
use crate::{MAX_BATCH, NewJob, Placed, Queue, QueueError, memory_for_reply};

impl Queue {
    /// Gives Redis jobs that were just recorded. False if any are left in D1.
    pub(crate) async fn copy_new(self, cx: &Context, jobs: &[RecordedJob<'_>]) -> bool {
        let (Some(first), Some(last)) = (jobs.first(), jobs.last()) else { return true };
        let range = IdRange { after: first.id - 1, last: last.id, is_due_only: false };
        match self.copy(cx, range, 0, jobs).await {
            Ok(copied) => !copied.has_left_any,
            Err(error) => {
                // With this note, a claim fetches them as soon as there is room.
                if error.outage() == Some(Outage::Full) {
                    let note = CopyRequest { is_refused: true, ..CopyRequest::new(range, 0, &[]) };
                    self.run_copy(cx, vec![note]).await.ok();
                }
                false
            }
        }
    }

    /// Gives Redis the jobs of a repeated request. They come from D1, which lacks those that are done.
    pub(crate) async fn copy_again(self, cx: &Context, placed: &[Placed]) -> bool {
        let own: Vec<_> = placed.iter().filter(|job| !job.is_duplicate).collect();
        let (Some(first), Some(last)) = (own.first(), own.last()) else { return true };
        let mut range = IdRange { after: first.id - 1, last: last.id, is_due_only: false };
        while range.after < range.last {
            match self.copy_page(cx, range, own.len()).await {
                Ok((copied, through)) if !copied.has_left_any => range.after = through,
                _ => return false,
            }
        }
        true
    }

    /// Fetches some of the jobs that Redis had no room for. Returns how many were added.
    pub(crate) async fn fetch_excess(
        self,
        cx: &Context,
        range: IdRange,
    ) -> Result<u64, QueueError> {
        let _memory = memory_for_reply(cx, d1::PAGE_BYTES).await.ok_or(QueueError::Busy)?;
        Ok(self.copy_page(cx, range, MAX_BATCH).await?.0.added)
    }

    /// Copies the first `max` jobs of the range. Also returns the id that the page reached.
    pub(crate) async fn copy_page(
        self,
        cx: &Context,
        range: IdRange,
        mut max: usize,
    ) -> Result<(Copied, u64), StoreError> {
        loop {
            match self.try_copy_page(cx, range, max).await {
                // A Redis that is nearly full may still have room for fewer.
                Err(StoreError::Redis(error))
                    if error.outage() == Some(Outage::Full) && max > 1 =>
                {
                    max = max.div_ceil(32);
                }
                copied => return copied,
            }
        }
    }

    async fn try_copy_page(
        self,
        cx: &Context,
        range: IdRange,
        max: usize,
    ) -> Result<(Copied, u64), StoreError> {
        let mut page = d1::page(cx, self, range, max).await?;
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
        let through = page.last().map_or(range.last, |row| row.id);
        Ok((self.copy(cx, range, through, &jobs.collect::<Vec<_>>()).await?, through))
    }

    /// `jobs` are all that the range has up to the id `through`, which is 0 if that is not known.
    async fn copy(
        self,
        cx: &Context,
        mut range: IdRange,
        through: u64,
        jobs: &[RecordedJob<'_>],
    ) -> Result<Copied, RedisError> {
        range.last = range.last.max(through);
        let mut parts = Vec::new();
        for part in jobs.chunks(Op::MAX_WEIGHT) {
            let last_id = part.last().map_or(0, |job| job.id);
            parts.push(CopyRequest::new(range, through.min(last_id), part));
            range.after = last_id;
        }
        if parts.is_empty() {
            parts.push(CopyRequest::new(range, through, &[]));
        }
        self.run_copy(cx, parts).await
    }
}
