//! Brings a page from Redis into memory.

use std::cell::Cell;
use std::rc::Rc;

use futures_util::future::poll_immediate;

use super::stored::Page;
use super::visit::{View, Visit};
use crate::memory::{Held, Known};
use crate::store::{self, Lease, NO_ID, Reader, Release, State, Wanted};
use weir_platform::time::Millis;

/// Covers the delay between Redis's deadline and the news of it.
const GRACE: Millis = 100;
/// Hits that make it worth asking for the stamp before a request has to.
const HITS_TO_CONFIRM_AHEAD: u32 = 8;

/// What a read learnt, besides what it put in memory.
pub struct Found {
    pub key: String,
    /// `None` if Redis is down.
    pub state: Option<State>,
    /// For the first of the waiting requests that its limits admit.
    pub lease: Cell<Option<Lease>>,
}

impl Found {
    /// Frees the lease if nobody has taken it.
    pub async fn give_back(&self, visit: &Visit) {
        if let Some(lease) = self.lease.take() {
            let slot = visit.slot(&self.key);
            store::release(&visit.cx, visit.cache, &slot, lease.id, Release::default()).await;
        }
    }
}

/// One read for all the requests that want this page meanwhile.
pub async fn shared(visit: &Rc<Visit>, view: &View, wants_lease: bool) -> Rc<Found> {
    let (cx, reads) = (&visit.cx, &visit.memory().traffic.reads);
    let timeout = visit.cache.shared.redis.timeout() + GRACE;
    let group = visit.group(&view.key) + if wants_lease { "+" } else { "" };
    let found = match reads.find(&group, cx.now()) {
        Some(flight) => flight.join(cx),
        None => {
            let flight = reads.start(group, (), cx.now() + 2 * timeout);
            let (found, visit, view) = (flight.join(cx), visit.clone(), view.clone());
            let mut work = Box::pin(async move {
                let found = Rc::new(once(&visit, &view, wants_lease).await);
                visit.memory().traffic.reads.end(&flight, &found);
                // Every client that waited may have left.
                if found.lease.get().is_some() {
                    visit.cx.sleep(timeout).await;
                    found.give_back(&visit).await;
                }
            });
            // Started here and now, so that it catches the trip of the route's limits.
            if poll_immediate(&mut work).await.is_none() {
                cx.spawn(work);
            }
            found
        }
    };
    let lost = || Rc::new(Found { key: view.key.clone(), state: None, lease: Cell::new(None) });
    let found = found.await.unwrap_or_else(lost);
    if found.state.is_none() {
        visit.is_offline.set(true);
    }
    found
}

pub async fn once(visit: &Visit, view: &View, wants_lease: bool) -> Found {
    let (state, lease) = ask(visit, view, wants_lease).await.unzip();
    Found { key: view.key.clone(), state, lease: Cell::new(lease.flatten()) }
}

async fn ask(visit: &Visit, view: &View, wants_lease: bool) -> Option<(State, Option<Lease>)> {
    let (cx, slot) = (&visit.cx, visit.slot(&view.key));
    let selectors = visit.selectors(&mut std::iter::empty());
    let held = view.held.as_ref().map_or(NO_ID, |held| held.id);
    let (id, wanted) = (store::new_id(cx), [Wanted { slot: &slot, held, selectors: &selectors }]);
    for is_alone in [false, true] {
        let reader = Reader { id, wants_lease, pass: visit.who.pass(), is_alone };
        let mut answered = store::read(cx, visit.cache, &reader, &wanted).await.ok()?;
        let (read, stamp, checked) = (answered.results.pop()?, answered.stamp, answered.asked);
        if read.state == State::Later {
            continue;
        }
        let page = match &read.payload {
            Some(payload) => Page::decode(payload).map(Rc::new),
            None => view.held.as_ref().filter(|_| read.id != NO_ID).map(|held| held.page.clone()),
        };
        // Redis takes a corrupt page for a fresh one, and leases it to nobody.
        let state = match (read.state, &page) {
            (State::Fresh, None) if wants_lease => State::Leased,
            (State::Fresh, None) => State::Open,
            (state, _) => state,
        };
        let fresh_until = read.fresh_until;
        let hold = |page| Held { page, id: read.id, fresh_until, stamp, checked, is_local: false };
        visit.memory().set(&view.key, page.map(hold), checked);
        if state == State::Pass {
            visit.memory().traffic.set_passed(visit, &view.key, true);
        }
        let lease = Lease { id, since: stamp, replaces: None };
        return Some((state, (state == State::Leased).then_some(lease)));
    }
    None
}

/// Renews a busy cache's stamp shortly before it runs out, so that no request waits for that.
pub fn confirm_ahead(visit: &Visit, now: Millis) {
    let (cache, memory) = (visit.cache, visit.memory());
    let known = memory.known(cache);
    let is_due = known.hits >= HITS_TO_CONFIRM_AHEAD
        && known.hits != u32::MAX
        && cache.memory.millis() > 0
        && now >= known.checked.at + cache.memory.millis() / 4 * 3;
    // The count stays at its ceiling until the reply comes, so that only one request asks.
    let hits = if is_due { u32::MAX } else { known.hits.saturating_add(1) };
    memory.set_known(cache, Known { hits, ..known });
    if is_due {
        let cx = visit.cx.clone();
        visit.cx.spawn(async move {
            let reader = Reader { id: NO_ID, wants_lease: false, pass: "", is_alone: false };
            let _ = store::read(&cx, cache, &reader, &[]).await;
        });
    }
}
