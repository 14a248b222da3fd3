//! Moves the buffer to D1, a batch at a time: scan it in Redis, apply it in D1, settle it in Redis.
//!
//! A row in D1 knows how much it has of its value in the buffer, and ignores an older version. So
//! any step may fail, repeat, or meet another run doing the same.

use schemars::JsonSchema;
use serde::Serialize;
use weir_platform::Context;
use weir_platform::config::WorkersPlan;
use weir_platform::time::{Millis, SECOND};
use weir_redis::StoreError;

use crate::pending::Pending;
use crate::store::apply::{self, Transaction};
use crate::store::buffer::{Scan, Settle, Step, Stepped};
use crate::store::log::Page;
use crate::{Counter, Counters};

/// Ends a cron run before the next one starts.
const CRON_RUNS_FOR: Millis = 50 * SECOND;
const READ_WAITS_FOR: Millis = 5 * SECOND;
/// Settling costs commands, so fewer fields than this stay in the buffer after their flush.
pub(crate) const MAX_LEFT_FIELDS: usize = 64;
/// A longer value has collected hours or visitors that each flush would send again.
const MAX_LEFT_VALUE_BYTES: usize = 160;
/// The first look at the log. It is small, since the size of a batch is not yet known.
const FIRST_ENTRIES: usize = 50;
/// Folding a page takes two calls, and a batch one call and one query. The last also settles.
const CALLS_PER_BATCH: u32 = 3;

/// What one run of the flush did.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Flushed {
    pub keys: u64,
    pub batches: u64,
    /// What D1 bills for it.
    pub rows_written: u64,
    /// About how many keys are left for the next run. It is 0 only if none is.
    pub backlog: u64,
    /// Values in Redis that Weir did not write, which were thrown away.
    pub damaged: u64,
}

/// How much one run takes on.
struct Pace {
    batch_keys: usize,
    batches: u64,
    deadline: Millis,
}

impl Pace {
    /// The free plan ends a run after 10 ms of CPU, so each run that was cut short halves the next.
    fn new(cx: &Context, halvings: u32) -> Self {
        let batch_keys = if cx.plan() == WorkersPlan::Free { 500 } else { 900 };
        Self {
            batch_keys: batch_keys >> halvings,
            batches: if halvings == 0 { u64::MAX } else { 4 },
            deadline: cx.now() + if cx.is_patient() { CRON_RUNS_FOR } else { READ_WAITS_FOR },
        }
    }

    fn allows_more(&self, cx: &Context, batches: u64) -> bool {
        batches < self.batches && cx.can_afford(CALLS_PER_BATCH + 2) && cx.now() < self.deadline
    }
}

impl Counters {
    /// Flushes what is pending, or as much as the context's budget allows. With nothing pending
    /// it costs one command.
    pub async fn flush(&'static self, cx: &Context) -> Result<Flushed, StoreError> {
        self.send_views_now(cx).await;
        let page = self.read_log(cx, None, FIRST_ENTRIES).await?;
        if page.is_idle() {
            return Ok(Flushed::default());
        }
        let pace = Pace::new(cx, apply::start_flush(cx).await?);
        let flushed = self.flush_from(&cx.leaving(1), page, &pace).await;
        // Each run that ends makes up for one that did not.
        let ended = apply::end_flush(cx, 1).await;
        flushed.and_then(|flushed| Ok(ended.map(|()| flushed)?))
    }

    async fn flush_from(
        &'static self,
        cx: &Context,
        mut page: Page,
        pace: &Pace,
    ) -> Result<Flushed, StoreError> {
        let (mut done, flushed_version) =
            (Flushed::default(), page.flushed_version.take().unwrap_or_default());
        // A long log leaves half of the run for the buffer.
        let (folding, mut pages) = (cx.leaving(cx.calls_left() / 2), 0);
        while !page.is_last && pace.allows_more(&folding, pages) {
            if !self.step(cx, Step { log: Some(&page), ..Step::default() }).await?.is_saved {
                break;
            }
            (page, pages) = (self.read_log(cx, page.last, pace.batch_keys / 4).await?, pages + 1);
        }

        let first = Scan::first(pace.batch_keys, &flushed_version);
        let mut batch =
            self.step(cx, Step { log: Some(&page), scan: Some(first), ..Step::default() }).await?;
        self.finish_released_change(cx, &batch).await?;
        let scanned_version = batch.life().qualify(&batch.version);
        let (mut is_whole, mut is_first) = (page.is_last && batch.is_saved, true);
        loop {
            // False if a key was erased meanwhile, which this batch could have brought back.
            let is_applied = self.apply(cx, &batch, &flushed_version, &mut done).await?;
            let goes_on = is_applied && batch.cursor != "0" && pace.allows_more(cx, done.batches);
            let is_small = is_first && batch.is_saved && batch.cursor == "0" && done.damaged == 0;
            let may_stay = is_small
                && batch.rows().count() < MAX_LEFT_FIELDS
                && batch.rows().all(|(_, value)| value.len() <= MAX_LEFT_VALUE_BYTES);
            is_whole &= is_applied && (goes_on || batch.cursor == "0");
            if is_applied && !may_stay {
                let settle = Some(Settle { scan: &batch.version, rows: batch.rows().collect() });
                let scan = goes_on.then(|| Scan::next(pace.batch_keys, &batch.cursor));
                batch = self.step(cx, Step { settle, scan, ..Step::default() }).await?;
            }
            is_first = false;
            if !goes_on {
                break;
            }
        }
        match is_whole {
            true => self.note_flushed(cx, page.last, &scanned_version).await?,
            false => done.backlog = batch.keys.max(1),
        }
        Ok(done)
    }

    async fn apply(
        &self,
        cx: &Context,
        batch: &Stepped,
        flushed_version: &str,
        done: &mut Flushed,
    ) -> Result<bool, StoreError> {
        let (life, mut rows) = (batch.life(), Vec::new());
        for (field, value) in batch.rows() {
            let is_named = field.contains(':') && !field.contains('\0');
            match Pending::parse(value, &life).filter(|_| is_named) {
                Some(pending) if *pending.version <= *flushed_version => {}
                Some(pending) => rows.push((field, pending)),
                None => done.damaged += 1,
            }
        }
        if rows.is_empty() {
            return Ok(true);
        }
        let applied =
            Transaction::apply(&rows, &life.qualify(&batch.version), cx.now()).run(cx).await?;
        done.keys += applied.keys;
        done.batches += 1;
        done.rows_written += applied.rows_written;
        Ok(!applied.is_outdated)
    }
}

impl Counter {
    /// Flushes, for a read of many keys that asks only D1. False if some adds are still missing there.
    pub async fn catch_up(self, cx: &Context) -> bool {
        self.shared.flush(&cx.leaving(2)).await.is_ok_and(|flushed| flushed.backlog == 0)
    }
}
