//! One request does a piece of work, and the others rely on it.
//!
//! The runtime can end a request without running any of its clean-up. So work counts as under way
//! only until a deadline, after which another request may start it again.

use std::cell::{Cell, RefCell};
use std::num::NonZeroUsize;
use std::rc::Rc;

use lru::LruCache;

use crate::Context;
use crate::oneshot::{self, Sender};
use crate::time::Millis;

const MAX_FLIGHTS: NonZeroUsize = NonZeroUsize::MIN.saturating_add(4095);

/// Marks background work whose result nobody waits for.
#[derive(Default)]
pub struct InFlight(Cell<Millis>);

impl InFlight {
    pub fn is_under_way(&self, now: Millis) -> bool {
        now < self.0.get()
    }

    /// True if the caller is to do the work, which may take up to `span`.
    pub fn start(&self, now: Millis, span: Millis) -> bool {
        let is_free = !self.is_under_way(now);
        if is_free {
            self.0.set(now + span);
        }
        is_free
    }

    pub fn end(&self) {
        self.0.set(0);
    }
}

/// Work by key, whose result `T` other requests wait for. `T` must be plain data. `Note` tells
/// them whether the work is worth waiting for.
pub struct SingleFlight<T, Note = ()>(RefCell<LruCache<String, Rc<Flight<T, Note>>>>);

pub struct Flight<T, Note = ()> {
    key: String,
    pub note: Note,
    deadline: Millis,
    waiters: RefCell<Vec<Sender<T>>>,
}

impl<T, Note> Default for SingleFlight<T, Note> {
    fn default() -> Self {
        Self(LruCache::sparse(MAX_FLIGHTS).into())
    }
}

impl<T: Clone, Note> SingleFlight<T, Note> {
    pub fn find(&self, key: &str, now: Millis) -> Option<Rc<Flight<T, Note>>> {
        self.0.borrow().peek(key).filter(|flight| now < flight.deadline).cloned()
    }

    /// Newcomers join this flight from now on. An earlier one keeps the waiters that it has.
    pub fn start(&self, key: String, note: Note, deadline: Millis) -> Rc<Flight<T, Note>> {
        let flight = Rc::new(Flight { key, note, deadline, waiters: RefCell::default() });
        self.0.borrow_mut().put(flight.key.clone(), flight.clone());
        flight
    }

    pub fn end(&self, flight: &Rc<Flight<T, Note>>, result: &T) {
        let mut flights = self.0.borrow_mut();
        if flights.peek(&flight.key).is_some_and(|latest| Rc::ptr_eq(latest, flight)) {
            flights.pop(&flight.key);
        }
        drop(flights);
        flight.waiters.take().into_iter().for_each(|waiter| waiter.send(result.clone()));
    }
}

impl<T, Note> Flight<T, Note> {
    /// The result, or `None` at the deadline.
    pub fn join(&self, cx: &Context) -> impl Future<Output = Option<T>> + use<T, Note> {
        let (sender, result) = oneshot::channel(cx, self.deadline.saturating_sub(cx.now()));
        self.waiters.borrow_mut().push(sender);
        result
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::testing::World;

    #[test]
    fn waiters_share_the_result() {
        let (cx, flights) = (World::new().context(), SingleFlight::default());
        let flight = flights.start("k".into(), (), 100);
        let waiters = [0, 1].map(|_| flights.find("k", 0).unwrap().join(&cx));
        flights.end(&flight, &7);
        assert_eq!(waiters.map(FutureExt::now_or_never), [Some(Some(7)); 2]);
        assert!(flights.find("k", 0).is_none());
    }

    #[test]
    fn work_whose_request_died_ends_at_its_deadline() {
        let (world, flights) = (World::new(), SingleFlight::<u8>::default());
        let waiter = flights.start("k".into(), (), 100).join(&world.context());
        world.advance(100);
        assert_eq!(waiter.now_or_never(), Some(None));
        assert!(flights.find("k", 100).is_none());

        let mark = InFlight::default();
        assert_eq!([0, 99, 100].map(|now| mark.start(now, 100)), [true, false, true]);
    }
}
