//! A weighted semaphore for the requests of one isolate, served in order of arrival.
//!
//! The runtime can end a request without dropping its permit, so every permit also expires.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use crate::Context;
use crate::oneshot::{self, Sender};
use crate::time::Millis;

const MAX_CLAIMS: usize = 2000;

pub struct Semaphore(Rc<State>);

struct State {
    capacity: usize,
    /// Those that are granted come first.
    claims: RefCell<Vec<Claim>>,
    last_id: Cell<u64>,
}

struct Claim {
    id: u64,
    amount: usize,
    expires_at: Millis,
    /// `None` once it is granted.
    waiter: Option<Sender<()>>,
}

/// Gives its amount back when it is dropped.
pub struct Permit {
    state: Rc<State>,
    id: u64,
}

impl Semaphore {
    pub fn new(capacity: usize) -> Self {
        Self(Rc::new(State { capacity, claims: RefCell::default(), last_id: Cell::new(0) }))
    }

    /// Whether `amount` would be granted at once. More than the capacity counts as all of it.
    pub fn has_room(&self, now: Millis, amount: usize) -> bool {
        self.0.release(|claim| claim.expires_at <= now);
        let claimed: usize = self.0.claims.borrow().iter().map(|claim| claim.amount).sum();
        claimed + amount.min(self.0.capacity) <= self.0.capacity
    }

    /// A permit that lasts up to `hold_for`, if there is room now.
    pub fn try_acquire(&self, cx: &Context, amount: usize, hold_for: Millis) -> Option<Permit> {
        let now = cx.now();
        self.has_room(now, amount).then(|| self.claim(amount, now + hold_for, None))
    }

    /// Like [`Self::try_acquire`], but waits up to `wait` for room.
    pub async fn acquire(
        &self,
        cx: &Context,
        amount: usize,
        hold_for: Millis,
        wait: Millis,
    ) -> Option<Permit> {
        let at_once = self.try_acquire(cx, amount, hold_for);
        if at_once.is_some() || self.0.claims.borrow().len() >= MAX_CLAIMS {
            return at_once;
        }
        let (waiter, granted) = oneshot::channel(cx, wait);
        // It expires soon after the wait ends, in case this request dies while it waits.
        let permit = self.claim(amount, cx.now() + wait + 1, Some(waiter));
        granted.await?;
        let mut claims = self.0.claims.borrow_mut();
        if let Some(claim) = claims.iter_mut().find(|claim| claim.id == permit.id) {
            claim.expires_at = cx.now() + hold_for;
        }
        drop(claims);
        Some(permit)
    }

    fn claim(&self, amount: usize, expires_at: Millis, waiter: Option<Sender<()>>) -> Permit {
        self.0.last_id.update(|id| id + 1);
        let (id, amount) = (self.0.last_id.get(), amount.min(self.0.capacity));
        self.0.claims.borrow_mut().push(Claim { id, amount, expires_at, waiter });
        Permit { state: self.0.clone(), id }
    }
}

impl State {
    /// Removes some claims, and grants those that then fit.
    fn release(&self, is_over: impl Fn(&Claim) -> bool) {
        let (mut claims, mut claimed) = (self.claims.borrow_mut(), 0);
        claims.retain(|claim| !is_over(claim));
        let fitting = claims.iter_mut().take_while(|claim| {
            claimed += claim.amount;
            claimed <= self.capacity
        });
        let granted: Vec<_> = fitting.filter_map(|claim| claim.waiter.take()).collect();
        drop(claims);
        granted.into_iter().for_each(|waiter| waiter.send(()));
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.state.release(|claim| claim.id == self.id);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::testing::World;

    #[test]
    fn waiters_are_served_in_order_or_give_up() {
        let (world, semaphore) = (World::new(), Semaphore::new(10));
        let cx = world.context();
        let first = semaphore.try_acquire(&cx, 8, 1000);
        let [mut large, mut small] =
            [9, 2].map(|n| semaphore.acquire(&cx, n, 1000, 50).boxed_local());
        assert!((&mut large).now_or_never().is_none());
        assert!((&mut small).now_or_never().is_none(), "it fits, but came later");
        drop(first);
        let large = large.now_or_never().unwrap();
        world.advance(50);
        assert!(large.is_some() && small.now_or_never().unwrap().is_none());
    }

    #[test]
    fn a_permit_that_is_never_dropped_expires() {
        let (cx, semaphore) = (World::new().context(), Semaphore::new(10));
        std::mem::forget(semaphore.try_acquire(&cx, 99, 100));
        assert_eq!([99, 100].map(|now| semaphore.has_room(now, 1)), [false, true]);
    }
}
