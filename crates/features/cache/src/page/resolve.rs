//! Takes the steps that `state` decides, until the request has its answer.

use std::rc::Rc;

use weir_platform::Context;
use weir_platform::http::{Body, Forward, HeaderMap, HeadersExt, Request, Response};
use weir_platform::time::Millis;

use super::fill::{self, Client, Outcome};
use super::read::{self, Found};
use super::request::{PageRequest, View};
use super::state::{self, Facts, MAX_FILLS, Redis, Role, Step};
use super::{PageError, Served, Unserved, respond};
use crate::Cache;
use crate::config::OnOutage;
use crate::sharing::Obstacle;

/// What a request has done so far.
#[derive(Default)]
pub struct Progress {
    pub is_from_edge: bool,
    pub reads: u32,
    pub fills: u32,
    pub last_read: Option<Found>,
    /// Why it waited for a fill, as `Cache-Status` puts it.
    pub waited_because: Option<&'static str>,
}

fn facts(request: &PageRequest, view: &View, progress: &Progress, now: Millis) -> Facts {
    let (cache, memory, group) = (request.cache, request.memory(), request.group(&view.key));
    let known = memory.known(cache);
    let redis = match (request.is_offline.get(), cache.shared.redis.is_down(&request.cx)) {
        (true, _) => Redis::Down,
        (_, true) => Redis::CircuitOpen,
        _ => Redis::Up,
    };
    // A fill that a purge may have voided is not worth waiting for.
    let is_being_filled = memory.traffic.fills.find(&group, now).is_some_and(|fill| {
        fill.note == known.stamp && known.checked.covers(request.arrived.get(), cache)
    });
    let last_read = progress.last_read.as_ref().filter(|found| found.key == view.key);
    Facts {
        cached: request.appraise(view, now),
        redis,
        last_read: last_read.and_then(|found| found.state),
        has_lease: request.lease.borrow().as_ref().is_some_and(|(key, _)| *key == view.key),
        can_fill: request.can_fill(),
        is_passed: view.is_taken || memory.traffic.is_passed(&group, now),
        is_being_filled,
        has_stale_fallback: request.stale_fallback(view).is_some(),
        degrades: cache.on_outage == OnOutage::Degrade,
        is_origin_busy: redis == Redis::Down && !request.has_free_turn(),
        reads: progress.reads,
        fills: progress.fills,
    }
}

pub async fn read_if_next(request: &Rc<PageRequest>, progress: &mut Progress) {
    let now = request.cx.now();
    let view = request.view(now);
    let facts = facts(request, &view, progress, now);
    if state::decide(facts) == Step::Read {
        read_once(request, &view, facts, progress).await;
    }
}

async fn read_once(request: &Rc<PageRequest>, view: &View, facts: Facts, progress: &mut Progress) {
    progress.reads += 1;
    progress.last_read =
        Some(read::shared(request, view, facts.can_fill && !facts.is_passed).await);
}

pub async fn run(request: &Rc<PageRequest>, mut progress: Progress) -> Served {
    loop {
        let now = request.cx.now();
        let view = request.view(now);
        let facts = facts(request, &view, &progress, now);
        let step = state::decide(facts);
        progress.last_read = None;
        if !matches!(step, Step::Fill(Role::Leader) | Step::HitStale(Some(Role::Leader))) {
            request.give_lease_back();
        }
        let status = match step {
            Step::Hit => match progress {
                Progress { waited_because: Some(why), .. } => format!("fwd={why}; collapsed"),
                Progress { reads: 1.., .. } => "hit; detail=redis".into(),
                Progress { is_from_edge, .. } => {
                    read::confirm_ahead(request, now);
                    format!("hit; detail={}", if is_from_edge { "edge" } else { "memory" })
                }
            },
            Step::HitStale(refresher) => {
                if let Some(role) = refresher {
                    fill::spawn(request, view.clone(), role, Client::default());
                }
                "hit; detail=stale-while-revalidate".into()
            }
            Step::StaleFallback => "hit; detail=redis-down".into(),
            Step::Degrade => return degrade(request),
            Step::Bypass => return bypass_for_caller(request, &view).await,
            Step::Read => {
                read_once(request, &view, facts, &mut progress).await;
                continue;
            }
            Step::Fill(role) => match wait_for_fill(request, view, role, &mut progress).await {
                Some(served) => return served,
                None => continue,
            },
        };
        // Each step that comes this far was decided because the view has a page.
        let cached =
            view.cached.ok_or_else(|| unserved(request, PageError::Status(500), &status))?;
        return Ok(respond::from_cached(request, &cached, now, &status));
    }
}

/// `None` if the request is to look again.
async fn wait_for_fill(
    request: &Rc<PageRequest>,
    view: View,
    role: Role,
    progress: &mut Progress,
) -> Option<Served> {
    progress.fills += 1;
    progress.waited_because = Some(view.why_forwarded());
    let under_way =
        request.memory().traffic.fills.find(&request.group(&view.key), request.cx.now());
    let outcome = match (role, under_way) {
        (Role::Waiter { .. } | Role::WithoutLease, Some(fill)) => fill.join(&request.cx).await?,
        _ => match fill::run(request, view, role).await {
            Ok(response) => return Some(Ok(response)),
            Err(outcome) => outcome,
        },
    };
    match outcome {
        Outcome::Failed(error, status) => Some(after_failure(request, error, status).await),
        // Only the status is shared: the error's body and headers may be personal.
        Outcome::Erred(status) if progress.fills >= MAX_FILLS => {
            Some(after_failure(request, PageError::Status(status), Some(status)).await)
        }
        Outcome::Offline => {
            request.is_offline.set(true);
            None
        }
        Outcome::Again | Outcome::Erred(_) => None,
    }
}

async fn bypass_for_caller(request: &PageRequest, view: &View) -> Served {
    let page = view.cached.as_ref().map(|cached| &cached.page);
    let obstacle = page.and_then(|page| request.caller.may_take(page.audience(), &page.vary).err());
    let obstacle = obstacle.unwrap_or(Obstacle::Authorization);
    let why = format!("bypass; detail={}", obstacle.detail());
    bypass(&request.cx, &request.request, request.cache, &why, obstacle.metric()).await
}

pub async fn bypass(
    cx: &Context,
    request: &Request,
    cache: Cache,
    why: &str,
    metric: &'static str,
) -> Served {
    cx.record("cache_bypass", cache.name, 1);
    cx.record(metric, cache.name, 1);
    let timeout = matches!(request.method(), "GET" | "HEAD").then_some(cache.origin_timeout.0);
    let how = Forward { timeout, ..Forward::default() };
    let headers = HeaderMap::from_lines([("cache-status", format!("weir; fwd={why}"))]);
    match cache.shared.origin.forward(cx, request, request.path_and_query(), how).await {
        Ok(upstream) => Ok(Response { headers, ..Response::relay(upstream) }),
        Err(error) => Err(Unserved { error: error.into(), headers }),
    }
}

fn degrade(request: &PageRequest) -> Served {
    match request.cache.fallback_response() {
        Some(fallback) => Ok(respond::report(request, fallback, "cache_miss", "detail=fallback")),
        None => Err(unserved(request, PageError::OriginSpared, "detail=fallback")),
    }
}

/// Serves the stale fallback, if there is one.
async fn after_failure(request: &Rc<PageRequest>, error: PageError, status: Option<u16>) -> Served {
    // The origin may have taken a while to fail, and a purge may have come meanwhile.
    let cx = &request.cx;
    request.arrived.set(request.memory().moment(cx));
    let mut view = request.view(cx.now());
    // The first read may be one that another request sent before this moment.
    for _ in 0..2 {
        if view.cached.is_some() && !view.is_vouched_for && !request.is_offline.get() {
            read::shared(request, &view, false).await;
            view = request.view(cx.now());
        }
    }
    let status = status.map(|status| format!("; fwd-status={status}")).unwrap_or_default();
    let report = |detail| format!("fwd={}{status}; detail={detail}", view.why_forwarded());
    match request.stale_fallback(&view) {
        Some(cached) => {
            Ok(respond::from_cached(request, &cached, cx.now(), &report("stale-if-error")))
        }
        None => Err(unserved(request, error, &report("failed"))),
    }
}

fn unserved(request: &PageRequest, error: PageError, status: &str) -> Unserved {
    let reported = respond::report(request, Response::new(502, Body::Empty), "cache_miss", status);
    Unserved { error, headers: reported.headers }
}
