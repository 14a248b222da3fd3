//! What an isolate keeps between requests.
//!
//! A page in memory is as good as Redis's while the cache's stamp has not moved, so one reply
//! from Redis vouches for every page of that cache at once.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use weir_platform::byte_lru::ByteLru;

use crate::Cache;
use crate::page::{Page, Traffic};
use crate::store::{Id, Stamp};
use weir_platform::Context;
use weir_platform::time::Millis;

const MAX_BYTES: usize = 16 << 20;

/// A time, with an order among events that the clock is too coarse to tell apart.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    pub at: Millis,
    pub order: u64,
}

impl Moment {
    /// Whether what was true at this moment will do for a request that came at `arrived`.
    pub fn covers(self, arrived: Self, cache: Cache) -> bool {
        self.order > arrived.order || arrived.at < self.at + cache.memory.millis()
    }
}

/// A page in memory.
#[derive(Clone)]
pub struct Held {
    pub page: Rc<Page>,
    pub id: Id,
    pub fresh_until: Millis,
    /// The cache's stamp when the page was last seen to be good, and when that was.
    pub stamp: Stamp,
    pub checked: Moment,
    /// Fetched during an outage, so Redis cannot vouch for it.
    pub is_local: bool,
}

/// The latest that this isolate has heard of a cache.
#[derive(Clone, Copy, Default)]
pub struct Known {
    pub stamp: Stamp,
    pub checked: Moment,
    /// Pages served from memory since then.
    pub hits: u32,
}

pub struct Memory {
    events: Cell<u64>,
    pages: RefCell<ByteLru<Held>>,
    known: RefCell<Vec<(&'static str, Known)>>,
    pub(crate) traffic: Traffic,
}

impl Default for Memory {
    fn default() -> Self {
        let (events, known, traffic) = Default::default();
        Self { events, pages: ByteLru::new(MAX_BYTES).into(), known, traffic }
    }
}

impl Memory {
    /// What the pages in memory take.
    pub fn bytes(&self) -> usize {
        self.pages.borrow().bytes()
    }

    pub(crate) fn moment(&self, cx: &Context) -> Moment {
        self.events.update(|count| count + 1);
        Moment { at: cx.now(), order: self.events.get() }
    }

    pub(crate) fn known(&self, cache: Cache) -> Known {
        let known = self.known.borrow();
        known.iter().find(|(name, _)| *name == cache.name).map(|pair| pair.1).unwrap_or_default()
    }

    pub(crate) fn set_known(&self, cache: Cache, latest: Known) {
        let mut known = self.known.borrow_mut();
        match known.iter_mut().find(|(name, _)| *name == cache.name) {
            Some((_, held)) => *held = latest,
            None => known.push((cache.name, latest)),
        }
    }

    /// Replies can overtake each other, so an older stamp is ignored.
    pub(crate) fn learn(&self, cache: Cache, stamp: Stamp, checked: Moment) {
        let known = self.known(cache);
        let is_newer = match stamp.epoch == known.stamp.epoch && stamp != known.stamp {
            true => stamp.sequence > known.stamp.sequence,
            false => checked.order > known.checked.order,
        };
        if is_newer {
            self.set_known(cache, Known { stamp, checked, hits: 0 });
        }
    }

    pub(crate) fn get(&self, key: &str) -> Option<Held> {
        self.pages.borrow_mut().get(key).cloned()
    }

    /// Sets what `key` held at `checked`, unless something later is known.
    pub(crate) fn set(&self, key: &str, held: Option<Held>, checked: Moment) {
        let mut pages = self.pages.borrow_mut();
        if pages.get(key).is_some_and(|old| old.checked.order > checked.order) {
            return;
        }
        match held.map(|held| (held.page.bytes(), held)) {
            Some((bytes, held)) => pages.insert(key, held, bytes),
            None => drop(pages.remove(key)),
        }
    }

    /// Drops the pages that a purge names, for when Redis could not be told.
    pub(crate) fn forget(&self, cx: &Context, cache: Cache, sorted_selectors: &[String]) {
        let is_named = |selector: &str| {
            sorted_selectors.binary_search_by(|listed| listed.as_str().cmp(selector)).is_ok()
        };
        let keys: Vec<String> = (self.pages.borrow().iter())
            .filter(|(key, _)| key.split(' ').next() == Some(cache.name))
            .filter(|(_, held)| held.page.selectors.split(' ').any(is_named))
            .map(|(key, _)| key.into())
            .collect();
        let now = self.moment(cx);
        keys.iter().for_each(|key| self.set(key, None, now));
    }
}
