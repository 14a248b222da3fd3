//! Batches the work of concurrent requests, so that one call to Redis or D1 serves them all.
//!
//! The request that opens a batch leads it: it does that one batch in its background work, so
//! the others are answered even if its client leaves.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use crate::Context;
use crate::host::{Signal, Task};
use crate::oneshot::{self, Sender};
use crate::time::Millis;

/// Keeps one call short, since the store does little else meanwhile.
pub const MAX_ITEMS: usize = 128;
/// Well under what Upstash and D1 take in one request.
pub const MAX_BYTES: usize = 256 << 10;
/// How long an isolate counts as busy after a shared batch.
const STAY_BUSY: Millis = 5;
/// A batch not sent by this age has lost its leader, or is held up by a long task.
const ABANDONED_AFTER: Millis = 100;
/// Lets the work's own deadline, which knows the cause, be the one that fires.
const GRACE: Millis = 25;

/// Items and outcomes cross between requests, so they must be plain data.
pub struct Batcher<Item, Outcome> {
    open: RefCell<Weak<RefCell<Batch<Item, Outcome>>>>,
    busy_until: Cell<Millis>,
    linger: Linger,
}

/// How long a leader waits for more items on a busy isolate. On a quiet one it does not wait.
pub struct Linger {
    pub at_most: Millis,
    pub until_items: usize,
}

struct Batch<Item, Outcome> {
    opened_at: Millis,
    items: Vec<Item>,
    senders: Vec<Sender<Outcome>>,
    bytes: usize,
    /// Ends the leader's wait for more items.
    go: Option<Signal>,
}

impl<Item: 'static, Outcome: 'static> Batcher<Item, Outcome> {
    pub fn new(linger: Linger) -> Rc<Self> {
        Rc::new(Self { open: RefCell::default(), busy_until: Cell::new(0), linger })
    }

    /// Adds `item` to the open batch, or leads a new one, whose items `work` turns into one
    /// outcome each. `None` if no outcome comes within `timeout`.
    pub fn join<Work: FnOnce(Context, Vec<Item>) -> Task<Vec<Outcome>> + 'static>(
        self: &Rc<Self>,
        cx: &Context,
        (item, bytes): (Item, usize),
        timeout: Millis,
        work: Work,
    ) -> impl Future<Output = Option<Outcome>> + use<Item, Outcome, Work> {
        let now = cx.now();
        let (sender, outcome) = oneshot::channel(cx, timeout + GRACE);
        let has_room = |batch: &Rc<RefCell<Batch<Item, Outcome>>>| {
            let batch = batch.borrow();
            batch.items.len() < MAX_ITEMS
                && batch.bytes + bytes <= MAX_BYTES
                && now < batch.opened_at + ABANDONED_AFTER
        };
        let open = self.open.borrow().upgrade().filter(has_room);
        let batch = open.unwrap_or_else(|| self.lead(cx, now, timeout, work));
        let mut batch = batch.borrow_mut();
        batch.bytes += bytes;
        batch.items.push(item);
        batch.senders.push(sender);
        let is_enough = batch.items.len() >= self.linger.until_items;
        batch.go.take_if(|_| is_enough).into_iter().for_each(|go| go());
        outcome
    }

    fn lead(
        self: &Rc<Self>,
        cx: &Context,
        now: Millis,
        timeout: Millis,
        work: impl FnOnce(Context, Vec<Item>) -> Task<Vec<Outcome>> + 'static,
    ) -> Rc<RefCell<Batch<Item, Outcome>>> {
        let batch =
            Batch { opened_at: now, items: Vec::new(), senders: Vec::new(), bytes: 0, go: None };
        let batch = Rc::new(RefCell::new(batch));
        self.open.replace(Rc::downgrade(&batch));
        let (leader, batcher, led) = (cx.clone(), self.clone(), batch.clone());
        cx.spawn(async move {
            let busy_until = &batcher.busy_until;
            if now < busy_until.get() {
                let (go, lingered) = leader.host().wait(batcher.linger.at_most);
                led.borrow_mut().go = Some(go);
                lingered.await;
            }
            // The last strong reference: from here on, newcomers open another batch.
            let Some(led) = Rc::into_inner(led) else { return };
            let Batch { items, senders, .. } = led.into_inner();
            busy_until.set(now + timeout);
            let outcomes = work(leader.clone(), items).await;
            // Two items do not show a busy isolate: one request can bring a check and a page read.
            busy_until.set(if senders.len() > 2 { leader.now() + STAY_BUSY } else { 0 });
            for (sender, outcome) in senders.into_iter().zip(outcomes) {
                sender.send(outcome);
            }
        });
        batch
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::testing::World;

    #[test]
    fn items_share_a_batch_while_they_fit() {
        let (world, batcher) = (World::new(), Batcher::new(Linger { at_most: 1, until_items: 9 }));
        let with_size = |_, items: Vec<u8>| {
            async move { items.iter().map(|item| (*item, items.len())).collect() }.boxed_local()
        };
        let outcomes = [(1, 10), (2, 10), (3, MAX_BYTES)]
            .map(|item| batcher.join(&world.context(), item, 100, with_size));
        world.advance(0);
        let outcomes = outcomes.map(|outcome| outcome.now_or_never().flatten());
        assert_eq!(outcomes, [Some((1, 2)), Some((2, 2)), Some((3, 1))]);
    }
}
