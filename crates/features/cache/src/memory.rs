//! What an isolate keeps between requests.
//!
//! A page in memory is as good as Redis's while the cache's stamp has not moved, so one reply
//! from Redis vouches for every page of that cache at once.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use weir_platform::Context;
use weir_platform::byte_lru::ByteLru;
use weir_platform::time::{MINUTE, Millis};

use crate::Cache;
use crate::page::{Page, Traffic};
use crate::store::{Id, Stamp};

const MAX_BYTES: usize = 16 << 20;

/// A time, with an order among this isolate's events, which the clock is too coarse to tell apart.
/// An event in another isolate has the order zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    pub at: Millis,
    pub order: u64,
}

impl Moment {
    /// Whether what Redis said at this moment is recent enough for a request that came at `arrived`.
    pub fn covers(self, arrived: Self, cache: Cache) -> bool {
        self.order > arrived.order || arrived.at < self.at + cache.memory.millis()
    }
}

#[derive(Clone)]
pub struct CachedPage {
    pub page: Rc<Page>,
    pub id: Id,
    pub fresh_until: Millis,
    /// The cache's stamp when the page was last seen to be good, and when that was.
    pub stamp: Stamp,
    pub checked: Moment,
    pub source: Source,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// Redis has judged it to be good at its stamp.
    Redis,
    /// Nobody has checked for a purge during its fill. A reply from Redis after this moment does.
    Unchecked(Moment),
    /// Fetched during an outage, so Redis cannot vouch for it.
    Outage,
}

/// The latest that this isolate has heard of a cache.
#[derive(Clone, Copy, Default)]
pub struct Known {
    pub stamp: Stamp,
    pub checked: Moment,
    pub head_expires_at: Millis,
    /// Pages served from memory since then.
    pub hits: u32,
    /// The stamp that the data centre's cache is known to have, and when Redis gave it.
    pub at_edge: (Stamp, Millis),
    /// Set after a purge that Redis missed, whose pages the data centre's cache still has.
    pub skips_edge_until: Millis,
}

pub struct Memory {
    events: Cell<u64>,
    pages: RefCell<ByteLru<CachedPage>>,
    known: RefCell<BTreeMap<&'static str, Known>>,
    pub traffic: Traffic,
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

    pub fn moment(&self, cx: &Context) -> Moment {
        self.events.update(|count| count + 1);
        Moment { at: cx.now(), order: self.events.get() }
    }

    pub fn known(&self, cache: Cache) -> Known {
        self.update_known(cache, |known| *known)
    }

    pub fn update_known<T>(&self, cache: Cache, update: impl FnOnce(&mut Known) -> T) -> T {
        update(self.known.borrow_mut().entry(cache.name).or_default())
    }

    /// Replies can overtake each other, so an older stamp is ignored.
    pub fn learn(&self, cache: Cache, stamp: Stamp, checked: Moment, head_expires_at: Millis) {
        self.update_known(cache, |known| {
            let is_newer = match stamp.epoch == known.stamp.epoch && stamp != known.stamp {
                true => stamp > known.stamp,
                false => checked > known.checked,
            };
            if is_newer {
                *known = Known { stamp, checked, head_expires_at, hits: 0, ..*known };
            }
        });
    }

    pub fn get(&self, key: &str) -> Option<CachedPage> {
        self.pages.borrow_mut().get(key).cloned()
    }

    /// Sets what `key` had at `checked`, unless something later is known.
    pub fn set(&self, key: &str, cached: Option<CachedPage>, checked: Moment) {
        let mut pages = self.pages.borrow_mut();
        if pages.get(key).is_some_and(|old| old.checked.order > checked.order) {
            return;
        }
        match cached.map(|cached| (cached.page.bytes(), cached)) {
            Some((bytes, cached)) => pages.insert(key, cached, bytes),
            None => drop(pages.remove(key)),
        }
    }

    /// Drops the pages that a purge names, for when Redis could not be told.
    pub fn forget(&self, cx: &Context, cache: Cache, sorted_selectors: &[String]) {
        let is_named = |selector: &str| {
            sorted_selectors.binary_search_by(|listed| listed.as_str().cmp(selector)).is_ok()
        };
        let keys: Vec<String> = (self.pages.borrow().iter())
            .filter(|(key, _)| key.split(' ').next() == Some(cache.name))
            .filter(|(_, cached)| cached.page.selectors.split(' ').any(is_named))
            .map(|(key, _)| key.into())
            .collect();
        let now = self.moment(cx);
        keys.iter().for_each(|key| self.set(key, None, now));
        self.update_known(cache, |known| known.skips_edge_until = now.at + MINUTE);
    }
}
