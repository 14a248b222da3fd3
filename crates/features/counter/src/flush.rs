//! Moves the buffer to D1 in batches: seal one in Redis, apply it in D1, settle it in Redis.
//!
//! D1 records each batch's id with its rows and ignores an id that it has, and only a recorded
//! batch is settled. So any step may fail, repeat, or meet another run doing the same.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use weir_platform::Context;
use weir_platform::backoff::Backoff;
use weir_platform::config::WorkersPlan;
use weir_platform::sql::SqlError;
use weir_platform::time::{Millis, SECOND};
use weir_redis::{Key, Op, RedisError, Script, StoreError, args, script};

use crate::batch::{Batch, ERASE, Sealed};
use crate::{Counter, Counters, buffer};

static FLUSH: Script = script!("hashes", "counter/buffer", "counter/flush");

/// Ends a run before the next one starts.
const RUN_FOR: Millis = 50 * SECOND;
/// About what a pending key takes in a batch.
const BYTES_PER_KEY: usize = 64;
/// How long a change waits for its turn among other changes and flushes.
const CHANGE_PATIENCE: Millis = 2 * SECOND;

#[derive(Debug, thiserror::Error)]
pub enum ChangeError {
    #[error("other changes or a long flush kept going first; send it again")]
    Contended,
    #[error(transparent)]
    Store(#[from] StoreError),
}

args! {
    struct Request<'a> {
        buffer: Key,
        order: Key,
        applied: String,
        large: String,
        life: String,
        max_rows: u32,
        seals: bool,
        change: Option<Change<'a>>,
    }

    #[derive(Clone, Copy)]
    struct Change<'a> {
        text: &'a str,
        fields: &'a [String],
    }
}

/// What one run of the flush did.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Flushed {
    pub keys: u64,
    pub batches: u64,
    /// What D1 bills for it.
    pub rows_written: u64,
    /// The keys left for the next run.
    pub backlog: u64,
    /// Values in Redis that Weir did not write, which were thrown away.
    pub damaged: u64,
}

enum Next<'a> {
    None,
    Pending,
    Change(Change<'a>),
}

/// Small batches keep Redis and D1 free for others, but the free plan allows few of them a run.
fn batch_keys(plan: WorkersPlan) -> u32 {
    if plan == WorkersPlan::Free { 4000 } else { 2000 }
}

/// One run's place in the cycle.
struct Run<'a> {
    cx: &'a Context,
    counters: &'a Counters,
    reply_bytes: usize,
    /// The batch that D1 has and Redis has not settled, and D1's large counters after it.
    applied: (String, String),
    done: Flushed,
}

impl<'a> Run<'a> {
    fn new(counters: &'a Counters, cx: &'a Context, pending_keys: u64) -> Self {
        let reply_bytes = pending_keys.min(batch_keys(cx.plan()).into()) as usize * BYTES_PER_KEY;
        Self { cx, counters, reply_bytes, applied: Default::default(), done: Flushed::default() }
    }

    async fn step(&mut self, next: Next<'_>) -> Result<Option<Batch>, RedisError> {
        let (cx, (applied, large)) = (self.cx, std::mem::take(&mut self.applied));
        let request = Request {
            buffer: self.counters.buffer_key(),
            order: self.counters.order_key(),
            applied,
            large,
            life: buffer::new_life(cx),
            max_rows: batch_keys(cx.plan()),
            seals: !matches!(next, Next::None),
            change: if let Next::Change(change) = next { Some(change) } else { None },
        };
        let op = Op::script(&FLUSH, request).repeatable().alone(self.reply_bytes);
        let (sealed, id, rows, change, settled, pending_keys) =
            self.counters.redis.run(cx, op).await?;
        self.done.backlog = pending_keys;
        Ok((sealed != Sealed::None).then_some(Batch { sealed, id, rows, change, settled }))
    }

    async fn apply(&mut self, batch: &Batch) -> Result<(), SqlError> {
        let (statements, keys, damaged) = batch.to_statements();
        let mut results = self.cx.sql_batch(statements).await?;
        self.applied = (batch.id.clone(), buffer::list_large(&results.pop().unwrap_or_default()));
        if results.last().is_some_and(|record| record.changes > 0) {
            self.done.keys += keys;
            self.done.damaged += damaged;
            self.done.batches += 1;
            self.done.rows_written += results.iter().map(|rows| rows.rows_written).sum::<u64>();
        }
        Ok(())
    }
}

impl Counters {
    /// Flushes what is pending, or as much as the context's budget allows.
    pub async fn flush(&'static self, cx: &Context) -> Result<Flushed, StoreError> {
        self.send_views_now(cx, None).await;
        let backlog = self.backlog(cx).await?;
        if backlog.keys == 0 && !backlog.has_batch {
            return Ok(Flushed::default());
        }
        let (mut run, deadline) = (Run::new(self, cx, backlog.keys), cx.now() + RUN_FOR);
        let mut next = Next::Pending;
        loop {
            let is_ending = matches!(next, Next::None);
            let batch = run.step(next).await?;
            let Some(batch) = batch.filter(|_| !is_ending) else { return Ok(run.done) };
            run.apply(&batch).await?;
            let goes_on = cx.can_afford(2) && cx.now() < deadline;
            next = if goes_on && batch.sealed != Sealed::Last { Next::Pending } else { Next::None };
        }
    }

    /// A change travels as a batch, which puts it after every earlier add and before every later one.
    async fn make_change(
        &'static self,
        cx: &Context,
        fields: &[String],
        change: &str,
    ) -> Result<bool, ChangeError> {
        if fields.is_empty() {
            return Ok(false);
        }
        let mut run = Run::new(self, cx, fields.len() as u64);
        let (budgeted, mut backoff) = (cx.leaving(4), Backoff::new(cx, CHANGE_PATIENCE, 1..=500));
        while let Some(batch) = run
            .step(Next::Change(Change { text: change, fields }))
            .await
            .map_err(StoreError::from)?
        {
            let applied = run.apply(&batch).await;
            if batch.sealed == Sealed::New {
                return Ok(applied.is_err() || run.step(Next::None).await.is_err());
            }
            applied.map_err(StoreError::from)?;
            if !backoff.again(&budgeted).await {
                break;
            }
        }
        Err(ChangeError::Contended)
    }
}

impl Counter {
    /// Replaces totals. Their series stay as they are. Of two totals for one key, the last holds.
    /// True, here and in [`Self::erase`], if the change is sealed and left for the next flush to finish.
    pub async fn set_totals(
        self,
        cx: &Context,
        totals: &[(&str, i64)],
    ) -> Result<bool, ChangeError> {
        let mut by_field = BTreeMap::new();
        for (key, total) in totals {
            by_field.insert(buffer::field(self.name, key), *total);
        }
        let totals: Vec<String> = by_field.values().map(i64::to_string).collect();
        let fields: Vec<String> = by_field.into_keys().collect();
        self.shared.send_views_now(cx, Some(self)).await;
        self.shared.make_change(cx, &fields, &totals.join(" ")).await
    }

    /// Removes a key's total, series and uniques.
    pub async fn erase(self, cx: &Context, key: &str) -> Result<bool, ChangeError> {
        self.shared.send_views_now(cx, Some(self)).await;
        // First, since no flush would finish this part.
        self.erase_uniques(cx, key).await.map_err(StoreError::from)?;
        self.shared.make_change(cx, &[buffer::field(self.name, key)], ERASE).await
    }
}
