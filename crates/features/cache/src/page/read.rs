//! Brings a page into memory, from the data centre's cache or from Redis.

use std::rc::Rc;

use futures_util::future::{join, poll_immediate};
use weir_platform::time::Millis;

use super::request::{PageRequest, View};
use super::stored::Page;
use crate::edge;
use crate::memory::{CachedPage, Source};
use crate::store::{self, Lease, LoadError, NO_ID, Reader, State, Wanted};

/// Covers the delay between Redis's deadline and the news of it.
const GRACE: Millis = 100;
/// Covers the second trip that a large page takes, and its wait for memory.
const TIME_TO_LOAD: Millis = 20_000;
/// Hits that make it worth asking for the stamp before a request has to.
const HITS_TO_CONFIRM_AHEAD: u32 = 8;

/// What a read learnt, besides what it put in memory.
#[derive(Clone)]
pub struct Found {
    pub key: String,
    /// `None` if Redis is down.
    pub state: Option<State>,
}

/// Fetches whatever memory lacks of the page and the stamp. Returns whether it found a page.
pub async fn from_edge(request: &PageRequest) -> bool {
    let (cx, cache, known) = (&request.cx, request.cache, request.memory().known(request.cache));
    let stamp = async {
        let is_lacking =
            edge::shares_stamp(cache) && !known.checked.covers(request.arrived.get(), cache);
        if is_lacking && cx.now() >= known.skips_edge_until {
            edge::fetch_stamp(cx, cache).await;
        }
    };
    join(stamp, page_from_edge(request)).await.1
}

/// A page may lead on to a variant under another key, so this can take up to three look-ups.
async fn page_from_edge(request: &PageRequest) -> bool {
    let (cx, memory) = (&request.cx, request.memory());
    let mut last_key = None;
    for _ in 0..3 {
        let (now, view) = (cx.now(), request.view(cx.now()));
        let group = request.group(&view.key);
        let is_needless = view.cached.is_some()
            || view.is_taken
            || last_key.as_ref() == Some(&view.key)
            || now < memory.known(request.cache).skips_edge_until
            || memory.traffic.is_passed(&group, now)
            || memory.traffic.fills.find(&group, now).is_some();
        if is_needless || edge::fetch_page(cx, request.cache, &view.key).await.is_none() {
            break;
        }
        last_key = Some(view.key);
    }
    last_key.is_some()
}

/// One read for all the requests that want this page meanwhile. A lease goes to the request that
/// sent the read, and the others wait for its fill.
pub async fn shared(request: &Rc<PageRequest>, view: &View, wants_lease: bool) -> Found {
    let (cx, reads) = (&request.cx, &request.memory().traffic.reads);
    let timeout = request.cache.shared.redis.timeout() + GRACE;
    let group = request.group(&view.key) + if wants_lease { "+" } else { "" };
    let state = match reads.find(&group, cx.now()).filter(|flight| cx.now() < flight.note) {
        Some(flight) => flight.join(cx),
        None => {
            let joinable_until = cx.now() + 2 * timeout;
            let flight = reads.start(group, joinable_until, joinable_until + TIME_TO_LOAD);
            let (state, request, view) = (flight.join(cx), request.clone(), view.clone());
            let mut work = Box::pin(async move {
                let state = once(&request, &view, wants_lease).await;
                request.memory().traffic.reads.end(&flight, &state);
                // If the client has left, nothing else will end its lease.
                if request.lease.borrow().is_some() {
                    request.cx.sleep(timeout).await;
                    request.give_lease_back();
                }
            });
            // Started here and now, so that it catches the trip of the route's limits.
            if poll_immediate(&mut work).await.is_none() {
                cx.spawn(work);
            }
            state
        }
    };
    let state = state.await.flatten();
    if state.is_none() {
        request.is_offline.set(true);
    }
    Found { key: view.key.clone(), state }
}

/// Puts what Redis has into memory, and any lease into `request`. `None` if Redis is down.
pub async fn once(request: &PageRequest, view: &View, wants_lease: bool) -> Option<State> {
    let (cx, cache, slot) = (&request.cx, request.cache, &*request.slot(&view.key));
    let selectors = &request.selectors(&mut std::iter::empty());
    let cached_id = view.cached.as_ref().map_or(NO_ID, |cached| cached.id);
    let reader = Reader { id: store::new_id(cx), wants_lease, pass_marker: request.pass_marker() };
    let mut answered =
        store::read(cx, cache, &reader, &[Wanted { slot, cached_id, selectors }]).await.ok()?;
    let (mut read, stamp, checked) = (answered.result.pop()?, answered.stamp, answered.asked);

    if let Some(length) = read.length_elsewhere() {
        read.payload = match store::load(cx, cache, &[slot], length)
            .await
            .map(|mut all| all.pop().flatten())
        {
            Ok(Some((id, payload))) if id == read.id => Some(payload),
            // It has just been replaced, so the next read will find the new one.
            Ok(Some(_)) if read.state == State::Fresh => return Some(State::Fresh),
            Err(LoadError::NoMemory) if read.state == State::Fresh => return Some(State::Pass),
            Err(LoadError::Redis(_)) if read.state == State::Fresh => return None,
            _ => Some(String::new()),
        };
    }
    let page = match &read.payload {
        Some(payload) => Page::decode(payload).map(Rc::new),
        None => view.cached.as_ref().filter(|_| read.id != NO_ID).map(|cached| cached.page.clone()),
    };
    // Redis takes a damaged page for a fresh one, and leases it to nobody.
    let state = match (read.state, &page) {
        (State::Fresh, None) if wants_lease => State::Leased,
        (State::Fresh, None) => State::Open,
        (state, _) => state,
    };
    let (id, fresh_until) = (read.id, read.fresh_until);
    let cached = page.map(|page| CachedPage {
        page,
        id,
        fresh_until,
        stamp,
        checked,
        source: Source::Redis,
    });
    let has_new_stamp = view.cached.as_ref().is_some_and(|old| old.stamp != stamp);
    if let Some(cached) = &cached
        && (id != cached_id || (has_new_stamp && edge::shares_stamp(cache)))
    {
        edge::share_page(cx, cache, &view.key, cached.clone());
    }
    request.memory().set(&view.key, cached, checked);
    match state {
        State::Pass => request.set_passed(&view.key, true),
        State::Leased => {
            let lease = Lease { id: reader.id, since: stamp, replaces: None };
            request.lease.replace(Some((view.key.clone(), lease)));
        }
        _ => {}
    }
    Some(state)
}

/// Renews a busy cache's stamp shortly before it runs out, so that no request waits for that.
/// Where isolates share the stamp, one hit is enough to show that the cache is in use.
pub fn confirm_ahead(request: &PageRequest, now: Millis) {
    let (cache, memory) = (request.cache, request.cache.memory.millis());
    let is_due = request.memory().update_known(cache, |known| {
        let is_due = (known.hits >= HITS_TO_CONFIRM_AHEAD || edge::shares_stamp(cache))
            && known.hits != u32::MAX
            && memory > 0
            && now >= known.checked.at + memory / 4 * 3;
        // The count stays at its ceiling until the reply comes, so that only one request asks.
        known.hits = if is_due { u32::MAX } else { known.hits.saturating_add(1) };
        is_due
    });
    if is_due {
        let cx = request.cx.clone();
        request.cx.spawn(async move { drop(store::peek(&cx, cache, &[]).await) });
    }
}
