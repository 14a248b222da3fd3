//! Cron's part: restoring from D1, pushing and pruning. Runs may overlap, so it takes no lease.

use futures_util::future::join_all;
use serde::Serialize;
use weir_platform::Context;
use weir_platform::time::{MINUTE, Millis, SECOND};
use weir_redis::StoreError;

use crate::store::d1;
use crate::{MAX_BATCH, Queue, QueueError, Queues};

/// No step starts later than this, so that a run is usually over before the next.
const WORK_FOR: Millis = 45 * SECOND;
/// Visited in one trip. Each may need a query.
const VISITS_AT_ONCE: usize = 8;

/// What one run did.
#[derive(Default, Serialize)]
pub struct Maintained {
    restored: u64,
    pushed: u64,
    push_failures: u64,
    #[serde(skip)]
    pub errors: Vec<String>,
}

impl Maintained {
    fn fail(&mut self, what: &str, error: &dyn std::fmt::Display) {
        self.errors.push(format!("{what}: {error}"));
    }
}

/// What is left to do for one queue.
struct Chores {
    queue: Queue,
    /// Of D1's newest job. Restoring is over when the cursor reaches it.
    last_id: u64,
    cursor: u64,
    /// Ended jobs that D1 is known to have copied.
    to_forget: Vec<u64>,
    may_push: bool,
}

impl Queues {
    /// With no jobs in D1 this is one query, and one command for each pushed queue that is not durable.
    /// `is_forced` has quiet queues checked too.
    pub async fn maintain(&'static self, cx: &Context, is_forced: bool) -> Maintained {
        let (deadline, mut totals) = (cx.now() + WORK_FOR, Maintained::default());
        let mut busy = self.find_chores(cx, is_forced, &mut totals).await;
        // One step for each queue in turn, so that a long backlog starves no other.
        while !busy.is_empty() && cx.now() < deadline && cx.can_afford(1) {
            let mut chores = busy.remove(0);
            match chores.step(cx, &mut totals).await {
                Ok(()) if chores.is_done() => {}
                Ok(()) => busy.push(chores),
                Err(error) => totals.fail(chores.queue.name, &error),
            }
        }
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
                candidates.push(Chores { queue, last_id, cursor: 0, to_forget, may_push: false });
            }
        }
        // A run that cannot afford every queue starts with another one each minute.
        let first = (cx.now() / MINUTE).checked_rem(candidates.len() as u64).unwrap_or(0);
        candidates.rotate_left(first as usize);

        let mut busy = Vec::new();
        while !candidates.is_empty() && cx.can_afford(4) {
            let mut some: Vec<_> =
                candidates.drain(..candidates.len().min(VISITS_AT_ONCE)).collect();
            let visits = join_all(some.iter_mut().map(|chores| chores.visit(cx, is_forced))).await;
            for (chores, visit) in some.into_iter().zip(visits) {
                match visit {
                    Ok(()) if chores.is_done() => {}
                    Ok(()) => busy.push(chores),
                    Err(error) => totals.fail(chores.queue.name, &error),
                }
            }
        }
        busy
    }
}

impl Chores {
    fn is_done(&self) -> bool {
        self.cursor >= self.last_id && self.to_forget.is_empty() && !self.may_push
    }

    /// One command says whether the queue needs the dozen of a real visit.
    async fn visit(&mut self, cx: &Context, is_forced: bool) -> Result<(), StoreError> {
        let [cursor, quiet_until] = self.queue.counters(cx, ["cursor", "quiet_until"]).await?;
        self.cursor = cursor.unwrap_or(0);
        if is_forced
            || self.cursor < self.last_id
            || quiet_until.is_some_and(|time| time <= cx.now())
        {
            self.inspect(cx).await?;
        }
        Ok(())
    }

    async fn inspect(&mut self, cx: &Context) -> Result<(), StoreError> {
        let found = self.queue.run_maintain(cx, &std::mem::take(&mut self.to_forget)).await?;
        (self.cursor, self.may_push, self.to_forget) =
            (found.cursor, found.is_ready, found.to_forget);
        Ok(())
    }

    async fn restore(&mut self, cx: &Context, totals: &mut Maintained) -> Result<(), StoreError> {
        let page = d1::page_after(cx, self.queue, self.cursor, MAX_BATCH).await?;
        if page.is_empty() {
            self.last_id = 0;
        } else {
            let copied = self.queue.copy_page(cx, self.cursor, page).await?;
            totals.restored += copied.added;
            self.cursor = copied.cursor;
        }
        Ok(())
    }

    async fn step(&mut self, cx: &Context, totals: &mut Maintained) -> Result<(), QueueError> {
        if self.cursor < self.last_id {
            self.may_push = self.queue.push.is_some();
            // Pushing goes on, since it frees the room that a restore may lack.
            if let Err(error) = self.restore(cx, totals).await {
                totals.fail(self.queue.name, &error);
                self.last_id = 0;
            }
        }
        if !self.to_forget.is_empty() && cx.can_afford(1) {
            self.inspect(cx).await?;
        }
        if self.may_push {
            let round = self.queue.push_round(cx).await?;
            totals.pushed += round.delivered;
            totals.push_failures += round.failed;
            self.may_push = round.may_have_more;
        }
        Ok(())
    }
}
