//! The gateway's shared HTTP cache (RFC 9111).
//!
//! Every answer comes from isolate memory or straight from the origin. When memory will not do,
//! `read` brings the page from Redis, or `fill` and `fetch` from the origin, and the request
//! looks again. `terms` says what may be stored, and `respond` shapes the answer.

mod directives;
mod fetch;
mod fill;
mod read;
mod respond;
mod stored;
mod terms;
mod traffic;
mod visit;

use std::rc::Rc;

pub(crate) use stored::Page;
pub(crate) use traffic::Traffic;
pub(crate) use visit::without_ignored_params;

use self::fill::{Client, Outcome, Role};
use self::read::Found;
use self::visit::{View, Visit, Who};
use crate::Cache;
use crate::config::OnOutage;
use crate::memory::Held;
use crate::store::{self, NO_ID, Reader, State, Wanted};
use weir_platform::Context;
use weir_platform::http::{Body, Forward, HeaderMap, HeadersExt, Request, Response};
use weir_platform::origin::OriginError;
use weir_platform::time::Millis;

/// Reads and fills that a request waits for before it calls the origin by itself.
const MAX_READS: u32 = 5;
const MAX_FILLS: u32 = 3;

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum PageError {
    #[error(transparent)]
    Origin(#[from] OriginError),
    /// With the status that the client is to get.
    #[error("the origin failed")]
    Status(u16),
    #[error("the origin's response broke off")]
    BrokenBody,
    #[error("Redis is down, and the origin is busy")]
    OriginBusy,
    #[error("Redis is down, and this cache spares its origin")]
    OriginSpared,
}

/// Why there is no page, and the headers that the error's response is to have.
pub struct Unserved {
    pub error: PageError,
    pub headers: HeaderMap,
}

pub type Served = Result<Response, Unserved>;

pub struct Lookup(Looked);

enum Looked {
    Bypass(Cache, &'static str),
    Fresh(Rc<Visit>, Held),
    Other(Rc<Visit>, Option<Rc<Found>>),
}

/// What a request does next, given what memory holds.
enum Step {
    Fresh(Held),
    /// Serve it, and refresh it in the background.
    Stale(Held),
    /// The page is not for a request as personal as this.
    Bypass,
    Alone,
    Read,
    Fill,
}

/// Runs beside the route's limits, sharing their trip, so it must not call the origin.
pub async fn look_up(cx: &Context, request: &Request, cache: Cache) -> Lookup {
    let visit = match Visit::new(cx, request, cache) {
        Ok(visit) => visit,
        Err(why) => return Lookup(Looked::Bypass(cache, why)),
    };
    let now = visit.arrived.get().at;
    let view = visit.view(now);
    Lookup(match next_step(&visit, &view, now) {
        Step::Fresh(held) => Looked::Fresh(visit, held),
        Step::Read => {
            let found = Box::pin(read_for(&visit, &view)).await;
            Looked::Other(visit, Some(found))
        }
        _ => Looked::Other(visit, None),
    })
}

/// The limits admitted the request.
pub async fn serve(cx: &Context, request: &Request, lookup: Lookup) -> Served {
    match lookup.0 {
        Looked::Fresh(visit, held) => {
            let now = visit.arrived.get().at;
            read::confirm_ahead(&visit, now);
            Ok(respond::from_held(&visit, &held, now, "hit; detail=memory"))
        }
        Looked::Bypass(cache, why) => Box::pin(bypass(cx, request, cache, why)).await,
        Looked::Other(visit, found) => Box::pin(resolve(&visit, found)).await,
    }
}

/// The limits refused the request.
pub fn abandon(lookup: Lookup) {
    if let Looked::Other(visit, Some(found)) = lookup.0 {
        give_back(&visit, found);
    }
}

fn give_back(visit: &Rc<Visit>, found: Rc<Found>) {
    // The read itself holds one reference. Any more are requests that may yet want the lease.
    if found.lease.get().is_some() && Rc::strong_count(&found) <= 2 {
        let holder = visit.clone();
        visit.cx.spawn(async move { found.give_back(&holder).await });
    }
}

async fn bypass(cx: &Context, request: &Request, cache: Cache, why: &str) -> Served {
    cx.record("cache_bypass", cache.name, 1);
    let timeout = matches!(request.method(), "GET" | "HEAD").then_some(cache.origin_timeout.0);
    let target = request.path_and_query();
    let forwarded =
        cache.shared.origin.forward(cx, request, target, Forward { timeout, ..Forward::default() });
    let headers = HeaderMap::from_lines([("cache-status", format!("weir; fwd={why}"))]);
    match forwarded.await {
        Ok(upstream) => Ok(Response { headers, ..Response::relay(upstream) }),
        Err(error) => Err(Unserved { error: error.into(), headers }),
    }
}

fn next_step(visit: &Visit, view: &View, now: Millis) -> Step {
    match &view.held {
        Some(held) if visit.who as u8 > held.page.terms.audience => {
            // Whether the origin is to be spared depends on whether Redis is still down.
            let must_ask = visit.cache.on_outage == OnOutage::Degrade
                && !visit.is_offline.get()
                && visit.cache.shared.redis.is_down(&visit.cx);
            return if must_ask { Step::Read } else { Step::Bypass };
        }
        Some(held) if view.is_trusted && now < held.fresh_until => {
            return Step::Fresh(held.clone());
        }
        Some(held)
            if view.is_trusted && now < held.fresh_until + held.page.terms.while_revalidating =>
        {
            return Step::Stale(held.clone());
        }
        _ => {}
    }
    let (memory, group) = (visit.memory(), visit.group(&view.key));
    let is_passed = memory.traffic.is_passed(&group, now);
    if visit.is_offline.get() {
        return if is_passed || !visit.can_fill() { Step::Alone } else { Step::Fill };
    }
    if (view.held.is_some() && !view.is_trusted) || visit.cache.shared.redis.is_down(&visit.cx) {
        return Step::Read;
    }
    // A fill that a purge may have voided is not worth waiting for.
    let known = memory.known(visit.cache);
    let is_filling = memory.traffic.fills.find(&group, now).is_some_and(|fill| {
        fill.note == known.stamp && known.checked.covers(visit.arrived.get(), visit.cache)
    });
    match (is_passed, is_filling && visit.can_fill()) {
        (true, _) => Step::Alone,
        (_, true) => Step::Fill,
        _ => Step::Read,
    }
}

async fn read_for(visit: &Rc<Visit>, view: &View) -> Rc<Found> {
    let is_passed = visit.memory().traffic.is_passed(&visit.group(&view.key), visit.cx.now());
    read::shared(visit, view, visit.can_fill() && !is_passed).await
}

async fn resolve(visit: &Rc<Visit>, mut found: Option<Rc<Found>>) -> Served {
    let (cx, traffic) = (&visit.cx, &visit.memory().traffic);
    let (mut reads, mut fills) = (u32::from(found.is_some()), 0);
    let mut waited_because = None;
    loop {
        let now = cx.now();
        let view = visit.view(now);
        let step = next_step(visit, &view, now);
        // What the last read says should be done about a page that cannot be served as it is.
        let needs_fill = matches!(step, Step::Stale(_) | Step::Read | Step::Fill);
        let mut role = None;
        if let Some(found) = found.take() {
            if needs_fill && found.key == view.key {
                role = role_after(&found, &view);
            }
            give_back(visit, found);
        }
        let role = match step {
            Step::Fresh(held) => {
                let status = match waited_because {
                    Some(why) => format!("fwd={why}; collapsed"),
                    None => format!("hit; detail={}", if reads > 0 { "redis" } else { "memory" }),
                };
                return Ok(respond::from_held(visit, &held, now, &status));
            }
            Step::Stale(held) => {
                refresh(visit, view, role);
                return Ok(respond::from_held(
                    visit,
                    &held,
                    now,
                    "hit; detail=stale-while-revalidate",
                ));
            }
            _ if let Some(response) = answer_in_outage(visit, &view) => return response,
            Step::Bypass => {
                let detail = if visit.who == Who::Cookies { "cookie" } else { "authorization" };
                let why = format!("bypass; detail={detail}");
                return bypass(cx, &visit.request, visit.cache, &why).await;
            }
            _ if let Some(role) = role => role,
            Step::Read if reads < MAX_READS => {
                reads += 1;
                found = Some(read_for(visit, &view).await);
                continue;
            }
            Step::Fill if visit.is_offline.get() => Role::Deputy,
            Step::Fill => Role::Seeker { is_busy: false },
            Step::Read | Step::Alone => Role::Alone,
        };
        let role =
            if fills < MAX_FILLS || matches!(role, Role::Leader(_)) { role } else { Role::Alone };
        fills += 1;
        waited_because = Some(view.why_forwarded());
        let under_way = traffic.fills.find(&visit.group(&view.key), now);
        let outcome = match (role, under_way) {
            (Role::Seeker { .. } | Role::Deputy, Some(fill)) => fill.join(cx).await,
            _ => match fill::run(visit, view, role).await {
                Ok(response) => return Ok(response),
                Err(outcome) => Some(outcome),
            },
        };
        match outcome {
            Some(Outcome::Failed(error, status)) => {
                return after_failure(visit, error, status).await;
            }
            // Only the status is shared: the error's body and headers may be personal.
            Some(Outcome::Erred(status)) if fills >= MAX_FILLS => {
                return after_failure(visit, PageError::Status(status), Some(status)).await;
            }
            Some(Outcome::Offline) => visit.is_offline.set(true),
            _ => {}
        }
    }
}

fn role_after(found: &Found, view: &View) -> Option<Role> {
    if let Some(lease) = found.lease.take() {
        return Some(Role::Leader(lease));
    }
    // The read may have been sent before this request came, and so not vouch for the copy.
    if view.held.is_some() && !view.is_trusted {
        return None;
    }
    match found.state? {
        State::Leased | State::Busy => Some(Role::Seeker { is_busy: true }),
        State::Pass | State::Open => Some(Role::Alone),
        State::Fresh | State::Later => None,
    }
}

fn refresh(visit: &Rc<Visit>, view: View, role: Option<Role>) {
    let (traffic, group, now) = (&visit.memory().traffic, visit.group(&view.key), visit.cx.now());
    let is_needless = || {
        !visit.can_fill()
            || traffic.fills.find(&group, now).is_some()
            || traffic.is_passed(&group, now)
    };
    let role = match role {
        Some(leader @ Role::Leader(_)) => leader,
        _ if is_needless() => return,
        _ if !visit.is_offline.get() => Role::Seeker { is_busy: role.is_some() },
        _ if visit.cache.on_outage == OnOutage::Origin => Role::Deputy,
        _ => return,
    };
    fill::spawn(visit, view, role, Client::default());
}

/// With Redis down, whatever spares the origin: always if the cache degrades, else when it is busy.
fn answer_in_outage(visit: &Visit, view: &View) -> Option<Served> {
    if !visit.is_offline.get() {
        return None;
    }
    let now = visit.cx.now();
    let degrades = visit.cache.on_outage == OnOutage::Degrade;
    let is_busy = !visit.has_free_turn();
    match visit.spare(view) {
        Some(held) if degrades || is_busy => {
            Some(Ok(respond::from_held(visit, &held, now, "hit; detail=redis-down")))
        }
        None if degrades => Some(match visit.cache.fallback_response() {
            Some(fallback) => Ok(respond::report(visit, fallback, "cache_miss", "detail=fallback")),
            None => Err(unserved(visit, PageError::OriginSpared, "detail=fallback")),
        }),
        _ => None,
    }
}

async fn after_failure(visit: &Rc<Visit>, error: PageError, origin_status: Option<u16>) -> Served {
    // The origin may have taken a while to fail, and a purge may have come meanwhile.
    visit.arrived.set(visit.memory().moment(&visit.cx));
    let mut view = visit.view(visit.cx.now());
    for _ in 0..2 {
        if view.held.is_some() && !view.is_trusted && !visit.is_offline.get() {
            read::shared(visit, &view, false).await;
            view = visit.view(visit.cx.now());
        }
    }
    let origin_status = origin_status.map(|status| format!("; fwd-status={status}"));
    let status = format!("fwd={}{}", view.why_forwarded(), origin_status.unwrap_or_default());
    match visit.spare(&view) {
        Some(held) => Ok(respond::from_held(
            visit,
            &held,
            visit.cx.now(),
            &(status + "; detail=stale-if-error"),
        )),
        None => Err(unserved(visit, error, &(status + "; detail=failed"))),
    }
}

fn unserved(visit: &Visit, error: PageError, status: &str) -> Unserved {
    let reported = respond::report(visit, Response::new(502, Body::Empty), "cache_miss", status);
    Unserved { error, headers: reported.headers }
}

impl Cache {
    /// False only if it is sure that no page is stored for `target` on the request's site.
    pub async fn may_hold_page(self, cx: &Context, request: &Request, target: &str) -> bool {
        let (key, memory) = (visit::key_of(self, request, target), &self.shared.memory);
        // Redis may have evicted a page that is still served from memory.
        if memory.get(&key).is_some_and(|held| held.stamp == memory.known(self).stamp) {
            return true;
        }
        let reader = Reader { id: NO_ID, wants_lease: false, pass: "", is_alone: false };
        let wanted = [Wanted { slot: &visit::slot_of(self, &key), held: NO_ID, selectors: "" }];
        !store::read(cx, self, &reader, &wanted).await.is_ok_and(|answered| {
            answered.results.iter().all(|read| read.state == State::Open && read.id == NO_ID)
        })
    }
}
