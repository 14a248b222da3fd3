//! Lets the requests of an isolate share reads and fills, and take turns at the origin.

use std::cell::RefCell;
use std::num::NonZeroUsize;

use lru::LruCache;
use weir_platform::semaphore::Permit;
use weir_platform::single_flight::SingleFlight;
use weir_platform::time::{MINUTE, Millis};

use super::fill::Outcome;
use super::request::PageRequest;
use crate::store::{Stamp, State};

/// How long a page is remembered as one that cannot be shared.
pub const PASS_FOR: Millis = MINUTE;
const MAX_GROUPS: NonZeroUsize = NonZeroUsize::MIN.saturating_add(4095);

/// Each map is by [`PageRequest::group`].
pub struct Traffic {
    /// Each notes until when it may be joined. Its result is `None` if Redis is down.
    pub(super) reads: SingleFlight<Option<State>, Millis>,
    /// Each notes the cache's stamp when it began.
    pub(super) fills: SingleFlight<Outcome, Stamp>,
    passes: RefCell<LruCache<String, Millis>>,
}

impl Default for Traffic {
    fn default() -> Self {
        let (reads, fills) = Default::default();
        Self { reads, fills, passes: LruCache::sparse(MAX_GROUPS).into() }
    }
}

impl Traffic {
    pub(super) fn is_passed(&self, group: &str, now: Millis) -> bool {
        self.passes.borrow_mut().get(group).is_some_and(|until| now < *until)
    }
}

impl PageRequest {
    pub(super) fn set_passed(&self, key: &str, is_passed: bool) {
        let (mut passes, group) = (self.memory().traffic.passes.borrow_mut(), self.group(key));
        match is_passed {
            true => passes.put(group, self.cx.now() + PASS_FOR),
            false => passes.pop(&group),
        };
    }

    pub(super) fn has_free_turn(&self) -> bool {
        let turns = self.cache.shared.outage_fills.get(self.cache.name);
        turns.is_some_and(|turns| turns.has_room(self.cx.now(), 1))
    }

    /// Waits to call the origin while Redis is down, for as long as the origin itself may take.
    pub(super) async fn take_turn(&self) -> Option<Permit> {
        let (turns, timeout) =
            (self.cache.shared.outage_fills.get(self.cache.name)?, self.cache.origin_timeout.0);
        turns.acquire(&self.cx, 1, timeout + 1, timeout).await
    }
}
