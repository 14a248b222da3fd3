//! Views that wait in the isolate's memory, so that many share one call and none delays a page.
//!
//! They are packed into parcels. A parcel keeps its receipt and stays here until Redis has
//! answered for it, so any request may send it, any number of times. If Redis stays away, parcels
//! move to the outbox in D1, since the isolate may end at any time.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::num::NonZeroUsize;
use std::rc::Rc;

use futures_util::future::join_all;
use lru::LruCache;
use weir_platform::Context;
use weir_platform::single_flight::InFlight;
use weir_platform::time::{DAY, HOUR, MINUTE, Millis, SECOND};

use crate::add::Add;
use crate::call::{self, Call};
use crate::config::INTERNAL;
use crate::store::outbox;
use crate::{Counter, Counters};

/// The least time between two sends, which is how long a busy isolate buffers views.
const SEND_EVERY: Millis = 30;
const RETRY_EVERY: Millis = SECOND;
/// A short outage then costs no rows in D1, and in a long one a busy isolate's views share a row.
const SAVE_AFTER: Millis = 5 * SECOND;
/// The runtime ends background work 30 s after the response.
const RETRY_FOR: Millis = 22 * SECOND;
/// An older parcel is dropped, since Redis may have forgotten its receipt.
const RESEND_FOR: Millis = HOUR;
const MAX_PARCEL_ADDS: usize = 500;
const MAX_PARCELS_AT_ONCE: usize = 4;
/// A send, and its resend.
const CALLS_PER_PARCEL: u32 = 2;
const MAX_BUFFERED_BYTES: usize = 8 << 20;
const BYTES_PER_ADD: usize = 128;
const MAX_REMEMBERED_VISITS: NonZeroUsize = NonZeroUsize::MIN.saturating_add(8191);

pub const NO_ROOM: &str = "too many counts are waiting for a flush";

pub struct Buffered {
    /// Not yet in a parcel.
    adds: RefCell<Vec<(Counter, Add)>>,
    /// Where in `adds` each key's latest add without a visitor is.
    places: RefCell<BTreeMap<(&'static str, String), usize>>,
    parcels: RefCell<VecDeque<Rc<Parcel>>>,
    bytes: Cell<usize>,
    sender: InFlight,
    next_send: Cell<Millis>,
    /// Under way for a while after the outbox was found to be full, since each try reads rows.
    outbox_is_full: InFlight,
    /// When Redis counted a visit, so that its repeats need not be sent.
    counted: RefCell<LruCache<String, Millis>>,
}

struct Parcel {
    adds: Vec<(Counter, Add)>,
    receipt: String,
    packed_at: Millis,
    sending: InFlight,
}

impl Default for Buffered {
    fn default() -> Self {
        let (adds, places, parcels, bytes, sender, next_send, outbox_is_full) = Default::default();
        let counted = RefCell::new(LruCache::sparse(MAX_REMEMBERED_VISITS));
        Self { adds, places, parcels, bytes, sender, next_send, outbox_is_full, counted }
    }
}

impl Parcel {
    fn to_call(&self, now: Millis, may_be_late: bool) -> Call {
        Call {
            receipt: self.receipt.clone(),
            receipt_life: RESEND_FOR + MINUTE,
            is_anonymous: true,
            sent_at: now,
            items: self
                .adds
                .iter()
                .map(|(counter, add)| counter.to_item(add, now, may_be_late))
                .collect(),
        }
    }
}

fn weight(add: &Add) -> usize {
    BYTES_PER_ADD + add.key.len()
}

fn visit_name(counter: Counter, add: &Add) -> Option<String> {
    counter.dedupe?;
    // A repeat without credentials must still reach Redis, to make its key public.
    let kind = if add.is_private { " private " } else { " public " };
    Some([counter.name, kind, add.visitor.as_deref()?, " ", &add.key].concat())
}

impl Buffered {
    fn is_repeat(&self, counter: Counter, add: &Add) -> bool {
        let name = visit_name(counter, add);
        let counted_at = name.and_then(|name| self.counted.borrow_mut().get(&name).copied());
        counted_at.zip(counter.dedupe).is_some_and(|(at, dedupe)| {
            add.at < at + dedupe.millis() && (!counter.uniques || add.at / DAY == at / DAY)
        })
    }

    fn push(&self, cx: &Context, counter: Counter, add: Add) {
        let (mut adds, mut places) = (self.adds.borrow_mut(), self.places.borrow_mut());
        let name = add.visitor.is_none().then(|| (counter.name, add.key.clone()));
        let same = name.as_ref().and_then(|name| adds.get_mut(*places.get(name)?));
        if let Some((_, same)) = same.filter(|(_, same)| same.at / HOUR == add.at / HOUR) {
            same.by = same.by.saturating_add(add.by);
            same.is_private &= add.is_private;
            return;
        }
        if self.bytes.get() + weight(&add) > MAX_BUFFERED_BYTES {
            return counter.note_dropped(
                cx,
                add.by.unsigned_abs(),
                "too many are waiting for Redis",
            );
        }
        self.bytes.update(|bytes| bytes + weight(&add));
        places.extend(name.map(|name| (name, adds.len())));
        adds.push((counter, add));
        if adds.len() >= MAX_PARCEL_ADDS {
            drop((adds, places));
            self.pack(cx);
        }
    }

    fn pack(&self, cx: &Context) {
        let (adds, _) = (self.adds.take(), self.places.take());
        if !adds.is_empty() {
            let (receipt, packed_at) = (call::new_receipt(cx), cx.now());
            let parcel = Parcel { adds, receipt, packed_at, sending: InFlight::default() };
            self.parcels.borrow_mut().push_back(Rc::new(parcel));
        }
    }

    fn has_waited(&self, now: Millis) -> bool {
        self.parcels.borrow().iter().any(|parcel| now >= parcel.packed_at + SAVE_AFTER)
    }

    /// What D1 does not take stays here.
    async fn move_to_outbox(&self, cx: &Context) {
        let now = cx.now();
        if self.outbox_is_full.is_under_way(now) {
            return;
        }
        self.pack(cx);
        loop {
            let is_wanted = |parcel: &&Rc<Parcel>| {
                now <= parcel.packed_at + RESEND_FOR && parcel.sending.start(now, SAVE_AFTER)
            };
            let parcels: Vec<_> = self
                .parcels
                .borrow()
                .iter()
                .filter(is_wanted)
                .take(MAX_PARCELS_AT_ONCE)
                .cloned()
                .collect();
            if parcels.is_empty() {
                return;
            }
            let calls: Vec<_> = parcels.iter().map(|parcel| parcel.to_call(now, true)).collect();
            let saved = outbox::save(cx, &calls).await.unwrap_or_default();
            parcels.iter().for_each(|parcel| parcel.sending.end());
            if saved.contains(&false) {
                self.outbox_is_full.start(now, MINUTE);
            }
            let saved: Vec<_> =
                parcels.iter().zip(saved).filter(|(_, is_saved)| *is_saved).collect();
            saved.iter().for_each(|(parcel, _)| self.finish(cx, parcel, "", NO_ROOM));
            if saved.len() < MAX_PARCELS_AT_ONCE {
                return;
            }
        }
    }

    /// False if another request has finished with it.
    fn take_out(&self, parcel: &Rc<Parcel>) -> bool {
        let mut parcels = self.parcels.borrow_mut();
        let place = parcels.iter().position(|other| Rc::ptr_eq(other, parcel));
        place.and_then(|place| parcels.remove(place)).is_some()
    }

    /// Forgets a parcel. `outcomes` are those of `lua/counter/calls.lua`, as far as they are known.
    fn finish(&self, cx: &Context, parcel: &Rc<Parcel>, outcomes: &str, cause_of_drops: &str) {
        if !self.take_out(parcel) {
            return;
        }
        self.bytes.update(|bytes| {
            bytes.saturating_sub(parcel.adds.iter().map(|(_, add)| weight(add)).sum())
        });
        for ((counter, add), outcome) in parcel.adds.iter().zip(outcomes.bytes()) {
            if outcome == b'x' {
                counter.note_dropped(cx, add.by.unsigned_abs(), cause_of_drops);
            } else if let Some(name) = visit_name(*counter, add).filter(|_| outcome == b'1') {
                self.counted.borrow_mut().put(name, add.at);
            }
        }
    }
}

impl Counter {
    pub fn note_dropped(self, cx: &Context, views: u64, cause: &str) {
        // Weir's own figures are no views, and counting their loss would add to it.
        if self.name != INTERNAL.name {
            cx.record("views_dropped", self.name, views);
            cx.warn("views_dropped", format_args!("{}: {cause}", self.name));
        }
    }

    /// Adds to keys in the current hour. Nothing waits for it, and an outage can lose it.
    pub fn add_in_background(self, cx: &Context, pairs: impl IntoIterator<Item = (String, i64)>) {
        let at = cx.now();
        for (key, by) in pairs {
            self.add_view(cx, Add { key, by, visitor: None, at, is_private: false });
        }
    }

    /// Counts a view off the response path. `add.at` is the time now. True if it starts a new
    /// send, which takes along whatever else is added now.
    pub fn add_view(self, cx: &Context, add: Add) -> bool {
        let (views, now) = (&self.shared.views, add.at);
        if !views.is_repeat(self, &add) {
            views.push(cx, self, add);
        }
        self.shared.start_sender(cx, now)
    }
}

impl Counters {
    /// False if nothing is buffered, or a sender is already waiting to take it.
    fn start_sender(&'static self, cx: &Context, now: Millis) -> bool {
        let views = &self.views;
        let delay = views.next_send.get().saturating_sub(now).min(SEND_EVERY);
        let starts = views.bytes.get() > 0 && views.sender.start(now, delay + SECOND);
        if starts {
            let sender = cx.afresh();
            cx.spawn(async move { self.send_soon(&sender, delay).await });
        }
        starts
    }

    /// Sends what is buffered. While Redis is away it goes on trying, and then turns to the outbox.
    async fn send_soon(&'static self, cx: &Context, delay: Millis) {
        let views = &self.views;
        if delay > 0 {
            cx.sleep(delay).await;
        }
        let deadline = cx.now() + RETRY_FOR;
        loop {
            // Views that come while this is on its way get a sender of their own.
            views.sender.end();
            views.next_send.set(cx.now() + SEND_EVERY);
            let cx = cx.afresh();
            let is_free = |parcel: &Parcel| !parcel.sending.is_under_way(cx.now());
            let is_sent = self.send_parcels(&cx, &is_free).await;
            let is_last_try = cx.now() > deadline || !cx.can_afford(CALLS_PER_PARCEL);
            if is_last_try || (!is_sent && views.has_waited(cx.now())) {
                Box::pin(views.move_to_outbox(&cx)).await;
            }
            let has_more = !views.adds.borrow().is_empty()
                || views.parcels.borrow().iter().any(|parcel| is_free(parcel));
            if is_last_try || !has_more || views.sender.is_under_way(cx.now()) {
                return;
            }
            if !is_sent || self.redis.is_down(&cx) {
                views.sender.start(cx.now(), 2 * RETRY_EVERY);
                cx.sleep(RETRY_EVERY).await;
            }
        }
    }

    /// Sends what is buffered, so that a read or a flush that follows sees it.
    pub(crate) async fn send_views_now(&'static self, cx: &Context) {
        if self.views.bytes.get() > 0 && !self.send_parcels(cx, &|_| true).await {
            // Their own sender may have ended, having found them on their way.
            self.start_sender(cx, cx.now());
        }
    }

    /// Sends the first few of the wanted parcels. False if Redis did not take them all.
    async fn send_parcels(
        &'static self,
        cx: &Context,
        is_wanted: &dyn Fn(&Parcel) -> bool,
    ) -> bool {
        let views = &self.views;
        // During an outage, views of one page go on sharing one add.
        if !self.redis.is_down(cx) || views.parcels.borrow().is_empty() {
            views.pack(cx);
        }
        let most = MAX_PARCELS_AT_ONCE.min((cx.calls_left() / CALLS_PER_PARCEL) as usize);
        let parcels: Vec<_> = views
            .parcels
            .borrow()
            .iter()
            .filter(|parcel| is_wanted(parcel))
            .take(most)
            .cloned()
            .collect();
        let sent = join_all(parcels.iter().map(|parcel| self.send_parcel(cx, parcel))).await;
        sent.into_iter().all(|is_sent| is_sent)
    }

    async fn send_parcel(&'static self, cx: &Context, parcel: &Rc<Parcel>) -> bool {
        let (views, now) = (&self.views, cx.now());
        if now > parcel.packed_at + RESEND_FOR {
            views.finish(
                cx,
                parcel,
                &"x".repeat(parcel.adds.len()),
                "Redis stayed away for an hour",
            );
            return true;
        }
        let call = parcel.to_call(now, false);
        parcel.sending.start(now, 2 * self.redis.timeout());
        let added = self.send(cx, &call).await;
        parcel.sending.end();
        match &added {
            Ok(added) => views.finish(cx, parcel, &added.outcomes, NO_ROOM),
            // To the back, so that a fault of its own holds up no other.
            Err(_) if views.take_out(parcel) => {
                views.parcels.borrow_mut().push_back(parcel.clone())
            }
            Err(_) => {}
        }
        added.is_ok()
    }
}
