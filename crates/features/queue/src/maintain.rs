//! Cron's part: restoring from D1, pushing and pruning. Runs may overlap, so it takes no lease.

use futures_util::future::join_all;
use serde::Serialize;
use weir_platform::Context;
use weir_platform::time::{MINUTE, Millis, SECOND};
use weir_redis::StoreError;

use crate::push::push_all;
use crate::store::{IdRange, d1};
use crate::{MAX_BATCH, Queue, QueueError, Queues};

/// No restore starts later than this, which leaves time for the slowest push.
const WORK_FOR: Millis = 30 * SECOND;
/// By when the last push has its answer.
const PUSH_FOR: Millis = MINUTE;
/// Checked in one trip. Each may need a query.
const CHECKS_AT_ONCE: usize = 8;

/// What one run did.
#[derive(Default, Serialize)]
pub struct Maintained {
    restored: u64,
    pub(crate) pushed: u64,
    pub(crate) push_failures: u64,
    #[serde(skip)]
    pub errors: Vec<String>,
}

impl Maintained {
    pub(crate) fn fail(&mut self, what: &str, error: &dyn std::fmt::Display) {
        self.errors.push(format!("{what}: {error}"));
    }
}

/// What is left to do for one queue.
struct Chores {
    queue: Queue,
    /// Of D1's newest job. Restoring is over when the cursor reaches it.
    last_id: u64,
    cursor: u64,
    /// Jobs that waited in D1 for room in Redis.
    to_fetch: Option<IdRange>,
    /// Ended jobs that D1 is known to have copied.
    to_forget: Vec<u64>,
    may_push: bool,
}

impl Queues {
    /// With no jobs in D1 this is one query, and one command for each pushed queue that is not durable.
    /// `is_forced` has quiet queues checked too.
    pub async fn maintain(&'static self, cx: &Context, is_forced: bool) -> Maintained {
        let (start, mut totals) = (cx.now(), Maintained::default());
        // Pushing frees the room that a restore may lack, so it keeps some of the calls.
        let is_any_pushed = self.all().any(|queue| queue.push.is_some());
        let budget = cx.leaving(if is_any_pushed { cx.calls_left() / 2 } else { 0 });
        let mut busy = self.find_chores(&budget, is_forced, &mut totals).await;
        let (restoring_ends, mut to_push) = (start + WORK_FOR, Vec::new());
        // One step for each queue in turn, so that a long backlog starves no other.
        while !busy.is_empty() {
            let mut chores = busy.remove(0);
            if chores.has_steps() && cx.now() < restoring_ends && budget.can_afford(1) {
                match chores.step(&budget, &mut totals).await {
                    Ok(()) => {
                        busy.push(chores);
                        continue;
                    }
                    Err(error) => totals.fail(chores.queue.name, &error),
                }
            }
            to_push.extend(chores.may_push.then_some(chores.queue));
        }
        push_all(cx, to_push, start + PUSH_FOR, &mut totals).await;
        totals
    }

    async fn find_chores(
        &'static self,
        cx: &Context,
        is_forced: bool,
        totals: &mut Maintained,
    ) -> Vec<Chores> {
        let queues = || self.all();
        let mut heads = Vec::new();
        if queues().any(|queue| queue.durable) && cx.can_afford(1) {
            match d1::survey(cx).await {
                Ok(found) => heads = found,
                Err(error) => totals.fail("durable queues", &error),
            }
        }
        let mut candidates = Vec::new();
        for queue in queues() {
            let head = heads.iter().find(|head| queue.durable && head.name == queue.name);
            if head.is_some() || (queue.push.is_some() && !queue.durable) {
                let last_id = head.map_or(0, |head| head.last_id);
                let to_forget = Vec::new();
                candidates.push(Chores {
                    queue,
                    last_id,
                    cursor: 0,
                    to_fetch: None,
                    to_forget,
                    may_push: false,
                });
            }
        }
        // A run that cannot afford every queue starts with another one each minute.
        let first = (cx.now() / MINUTE).checked_rem(candidates.len() as u64).unwrap_or(0);
        candidates.rotate_left(first as usize);

        let mut busy = Vec::new();
        while !candidates.is_empty() && cx.can_afford(4) {
            let mut some: Vec<_> =
                candidates.drain(..candidates.len().min(CHECKS_AT_ONCE)).collect();
            let checks = join_all(some.iter_mut().map(|chores| chores.check(cx, is_forced))).await;
            for (chores, check) in some.into_iter().zip(checks) {
                match check {
                    Ok(()) => busy.push(chores),
                    Err(error) => totals.fail(chores.queue.name, &error),
                }
            }
        }
        busy
    }
}

impl Chores {
    fn has_steps(&self) -> bool {
        self.cursor < self.last_id || self.to_fetch.is_some() || !self.to_forget.is_empty()
    }

    /// One command says whether the queue needs an inspection.
    async fn check(&mut self, cx: &Context, is_forced: bool) -> Result<(), StoreError> {
        let (cursor, quiet_until) = self.queue.read_cron_state(cx).await?;
        self.cursor = cursor;
        if is_forced || cursor < self.last_id || quiet_until.is_some_and(|time| time <= cx.now()) {
            self.inspect(cx, is_forced).await?;
        }
        Ok(())
    }

    async fn inspect(&mut self, cx: &Context, is_forced: bool) -> Result<(), StoreError> {
        let found =
            self.queue.run_maintain(cx, is_forced, &std::mem::take(&mut self.to_forget)).await?;
        (self.cursor, self.to_forget) = (found.cursor, found.to_forget);
        self.may_push |= found.is_ready;
        if let Some(restore_until) = found.restore_until {
            (self.last_id, self.to_fetch) = (self.last_id.min(restore_until), found.to_fetch);
        }
        Ok(())
    }

    async fn step(&mut self, cx: &Context, totals: &mut Maintained) -> Result<(), QueueError> {
        if let Some(range) = self.to_fetch.take() {
            self.may_push = self.queue.push.is_some();
            totals.restored += self.queue.fetch_excess(cx, range).await?;
        } else if self.cursor < self.last_id {
            self.may_push = self.queue.push.is_some();
            let range = IdRange { after: self.cursor, last: self.last_id, is_due_only: false };
            let (copied, _) = self.queue.copy_page(cx, range, MAX_BATCH).await?;
            totals.restored += copied.added;
            self.cursor = copied.cursor;
            if copied.has_left_any {
                self.last_id = 0;
            }
        }
        if !self.to_forget.is_empty() && cx.can_afford(1) {
            self.inspect(cx, false).await?;
        }
        Ok(())
    }
}
