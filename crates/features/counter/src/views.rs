//! Adds that wait in the isolate's memory, so that many share one call and none delays a page.
//!
//! They are packed into parcels. A parcel keeps its receipt and stays here until Redis has
//! answered for it, so any request may send it, any number of times.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::num::NonZeroUsize;
use std::rc::Rc;

use futures_util::future::join_all;
use lru::LruCache;
use weir_platform::Context;
use weir_platform::single_flight::InFlight;
use weir_platform::time::{DAY, HOUR, Millis, SECOND};

use crate::add::{Add, Outcomes, RESEND_HELD_FOR, Receipt};
use crate::config::INTERNAL;
use crate::{Counter, Counters};

/// The least time between two sends, which is how long a busy isolate gathers views.
const SEND_EVERY: Millis = 30;
const RETRY_EVERY: Millis = SECOND;
/// The runtime ends background work 30 s after the response.
const RETRY_FOR: Millis = 22 * SECOND;
const MAX_PARCEL_ADDS: usize = 500;
const MAX_PARCELS_AT_ONCE: usize = 4;
/// Each parcel can take two calls.
const CALLS_PER_PARCEL: u32 = 2;
const MAX_HELD_BYTES: usize = 8 << 20;
const BYTES_PER_ADD: usize = 128;
const MAX_REMEMBERED_VISITS: NonZeroUsize = NonZeroUsize::MIN.saturating_add(8191);

/// What an isolate keeps between requests.
pub struct Memory {
    open: RefCell<Vec<Open>>,
    parcels: RefCell<VecDeque<Rc<Parcel>>>,
    bytes: Cell<usize>,
    sender: InFlight,
    next_send: Cell<Millis>,
    /// When Redis counted a visit. Its repeats need not be sent.
    counted: RefCell<LruCache<String, Millis>>,
}

/// A parcel that is still being filled.
struct Open {
    counter: Counter,
    adds: Vec<Add>,
    /// Where each key's latest add without a visitor is.
    places: BTreeMap<String, usize>,
}

struct Parcel {
    counter: Counter,
    adds: Vec<Add>,
    receipt: Receipt,
    packed_at: Millis,
    sending: InFlight,
}

impl Default for Memory {
    fn default() -> Self {
        let (open, parcels, bytes, sender, next_send) = Default::default();
        let counted = RefCell::new(LruCache::sparse(MAX_REMEMBERED_VISITS));
        Self { open, parcels, bytes, sender, next_send, counted }
    }
}

fn weight(add: &Add) -> usize {
    BYTES_PER_ADD + add.key.len()
}

fn visit_name(counter: Counter, add: &Add) -> Option<String> {
    counter.dedupe?;
    Some([counter.name, " ", add.visitor.as_deref()?, " ", &add.key].concat())
}

impl Memory {
    fn is_repeat(&self, counter: Counter, add: &Add) -> bool {
        let name = visit_name(counter, add);
        let counted_at = name.and_then(|name| self.counted.borrow_mut().get(&name).copied());
        counted_at.zip(counter.dedupe).is_some_and(|(at, dedupe)| {
            add.at < at + dedupe.millis() && (!counter.uniques || add.at / DAY == at / DAY)
        })
    }

    /// False if there is no room.
    fn hold(&self, cx: &Context, counter: Counter, add: Add) -> bool {
        let mut all = self.open.borrow_mut();
        if !all.iter().any(|open| open.counter.name == counter.name) {
            all.push(Open { counter, adds: Vec::new(), places: BTreeMap::new() });
        }
        let Some(open) = all.iter_mut().find(|open| open.counter.name == counter.name) else {
            return false;
        };
        let same = open.places.get(&add.key).filter(|_| add.visitor.is_none());
        let same = same.and_then(|place| open.adds.get_mut(*place));
        if let Some(same) = same.filter(|same| same.at / HOUR == add.at / HOUR) {
            same.by = same.by.saturating_add(add.by);
            return true;
        }
        if self.bytes.get() + weight(&add) > MAX_HELD_BYTES {
            return false;
        }
        self.bytes.update(|bytes| bytes + weight(&add));
        if add.visitor.is_none() {
            open.places.insert(add.key.clone(), open.adds.len());
        }
        open.adds.push(add);
        if open.adds.len() >= MAX_PARCEL_ADDS {
            self.pack(cx, open);
        }
        true
    }

    fn pack(&self, cx: &Context, open: &mut Open) {
        open.places.clear();
        let (counter, adds) = (open.counter, std::mem::take(&mut open.adds));
        if !adds.is_empty() {
            let (receipt, packed_at) = (Receipt::held(cx), cx.now());
            let parcel = Parcel { counter, adds, receipt, packed_at, sending: InFlight::default() };
            self.parcels.borrow_mut().push_back(Rc::new(parcel));
        }
    }

    /// False if another request has finished with it.
    fn take_out(&self, parcel: &Rc<Parcel>) -> bool {
        let mut parcels = self.parcels.borrow_mut();
        let place = parcels.iter().position(|held| Rc::ptr_eq(held, parcel));
        place.and_then(|place| parcels.remove(place)).is_some()
    }

    /// Lets go of a parcel. Without `outcomes`, all of it is dropped.
    fn finish(&self, cx: &Context, parcel: &Rc<Parcel>, outcomes: Option<Outcomes>) {
        if !self.take_out(parcel) {
            return;
        }
        self.bytes.update(|bytes| bytes.saturating_sub(parcel.adds.iter().map(weight).sum()));
        let Some(outcomes) = outcomes else {
            let views = parcel.adds.iter().map(|add| add.by.unsigned_abs()).sum();
            return parcel.counter.note_dropped(cx, views, "Redis stayed away for an hour");
        };
        let mut refused = 0;
        let results = outcomes.counted().zip(outcomes.refused());
        for (add, (is_counted, is_refused)) in parcel.adds.iter().zip(results) {
            refused += if is_refused { add.by.unsigned_abs() } else { 0 };
            if let Some(name) = is_counted.then(|| visit_name(parcel.counter, add)).flatten() {
                self.counted.borrow_mut().put(name, add.at);
            }
        }
        parcel.counter.note_dropped(cx, refused, "the buffer is full or a total is at its limit");
    }
}

impl Counter {
    pub fn note_dropped(self, cx: &Context, views: u64, cause: &str) {
        // Weir's own figures are no views, and counting their loss would add to it.
        if views > 0 && self.name != INTERNAL.name {
            cx.record("views_dropped", self.name, views);
            cx.warn("views_dropped", format_args!("{}: {cause}", self.name));
        }
    }

    /// Adds to keys in the current hour. Nothing waits for it, and an outage can lose it.
    pub fn add_in_background(self, cx: &Context, pairs: Vec<(String, i64)>) {
        let at = cx.now();
        for (key, by) in pairs {
            self.add_view(cx, Add { key, by, visitor: None, at });
        }
    }

    /// Counts a view off the response path. `add.at` is the time now.
    pub fn add_view(self, cx: &Context, add: Add) {
        let (memory, now, views) = (&self.shared.memory, add.at, add.by.unsigned_abs());
        if memory.is_repeat(self, &add) {
            if memory.bytes.get() == 0 {
                return;
            }
        } else if !memory.hold(cx, self, add) {
            self.note_dropped(cx, views, "too many are waiting for Redis");
        }
        let delay = memory.next_send.get().saturating_sub(now).min(SEND_EVERY);
        if memory.sender.start(now, delay + SECOND) {
            let sender = cx.afresh();
            cx.spawn(async move { self.shared.send_soon(&sender, delay).await });
        }
    }
}

impl Counters {
    /// Sends what is held, and goes on trying while Redis is away and the runtime allows.
    async fn send_soon(&'static self, cx: &Context, delay: Millis) {
        let memory = &self.memory;
        if delay > 0 {
            cx.sleep(delay).await;
        }
        let deadline = cx.now() + RETRY_FOR;
        loop {
            // Views that come while this is on its way get a sender of their own.
            memory.sender.end();
            memory.next_send.set(cx.now() + SEND_EVERY);
            let cx = cx.afresh();
            let is_free = |parcel: &Parcel| !parcel.sending.is_under_way(cx.now());
            let is_sent = self.send_parcels(&cx, &is_free).await;
            let is_needed = memory.parcels.borrow().iter().any(|parcel| is_free(parcel))
                && !memory.sender.is_under_way(cx.now());
            if !is_needed || cx.now() > deadline || !cx.can_afford(CALLS_PER_PARCEL) {
                return;
            }
            if !is_sent {
                memory.sender.start(cx.now(), 2 * RETRY_EVERY);
                cx.sleep(RETRY_EVERY).await;
            }
        }
    }

    /// Sends what is held for one counter or for all, so that a read or a flush that follows sees it.
    pub async fn send_views_now(&'static self, cx: &Context, only: Option<Counter>) {
        let is_wanted = |parcel: &Parcel| only.is_none_or(|only| only.name == parcel.counter.name);
        if self.memory.bytes.get() > 0 {
            self.send_parcels(cx, &is_wanted).await;
        }
    }

    /// Sends the first few of the wanted parcels. False if Redis did not take them all.
    async fn send_parcels(
        &'static self,
        cx: &Context,
        is_wanted: &dyn Fn(&Parcel) -> bool,
    ) -> bool {
        let memory = &self.memory;
        // During an outage, views of one page go on sharing one add.
        if !self.redis.is_down(cx) || memory.parcels.borrow().is_empty() {
            memory.open.borrow_mut().iter_mut().for_each(|open| memory.pack(cx, open));
        }
        let room = MAX_PARCELS_AT_ONCE.min((cx.calls_left() / CALLS_PER_PARCEL) as usize);
        let parcels: Vec<_> = memory
            .parcels
            .borrow()
            .iter()
            .filter(|parcel| is_wanted(parcel))
            .take(room)
            .cloned()
            .collect();
        let send_one = async |parcel: &Rc<Parcel>| {
            // Its receipt may be gone, and then a parcel that did arrive would count twice.
            if cx.now() > parcel.packed_at + RESEND_HELD_FOR {
                memory.finish(cx, parcel, None);
                return true;
            }
            parcel.sending.start(cx.now(), 2 * self.redis.timeout());
            let outcomes = parcel.counter.add(cx, &parcel.adds, &parcel.receipt).await;
            parcel.sending.end();
            let is_sent = outcomes.is_ok();
            match outcomes {
                Ok(outcomes) => memory.finish(cx, parcel, Some(outcomes)),
                // To the back, so that a fault of its own holds up no other.
                Err(_) if memory.take_out(parcel) => {
                    memory.parcels.borrow_mut().push_back(parcel.clone())
                }
                Err(_) => {}
            }
            is_sent
        };
        join_all(parcels.iter().map(send_one)).await.into_iter().all(|is_sent| is_sent)
    }
}
