//! Limits at the gateway: the checks that a request must pass, and the answer if it does not.

use std::net::IpAddr;

use weir_limit::config::{LimitRule, Listed};
use weir_limit::{Check, MAX_CHECKS, Reservation, Secrecy, Verdict};
use weir_platform::config::Named;
use weir_platform::http::{HeaderMap, Request, Response};
use weir_platform::{Context, address};

use super::caller::Caller;
use super::keyless::Purpose;
use super::limit_headers;
use super::refusal::{refuse, too_many};
use super::route::Matches;
use super::route_limit::RouteLimit;
use crate::app::App;
use crate::problem::Problem;

/// What a request is to be charged.
#[derive(Default)]
pub struct Charges {
    pub checks: Vec<Check>,
    /// Each entry of the routes' `limits` that applies, with the index of its check.
    pub entries: Vec<(usize, &'static RouteLimit)>,
    /// For bans. `None` on a route without limits.
    address: Option<IpAddr>,
}

#[derive(Default)]
pub struct Admission {
    /// To be added to the response.
    pub headers: HeaderMap,
    pub reservation: Option<Reservation>,
}

/// The charges of every route that the request meets.
pub async fn charges_for(
    app: &'static App,
    cx: &Context,
    request: &Request,
    routes: &Matches<'static>,
) -> Result<Charges, Problem> {
    if routes.limits().next().is_none() {
        return Ok(Charges::default());
    }
    let caller = Caller::of(app, cx, request, routes).await;
    let mut charges = Charges { address: caller.address, ..Charges::default() };
    for (matched, entry) in routes.limits() {
        let limit = app.limits.find(&entry.name)?;
        if !applies_to(cx, limit, caller.address)? {
            continue;
        }
        for key in caller.keys(matched, &entry.by, &limit)? {
            let mut check = app.limits.new_check(limit, &key, entry.cost());
            check.plan = caller.plan(entry, limit.rule);
            check.reserve = entry.reserves();
            check.route = Some(&matched.route.path.text);
            check.secrecy = entry.by.secrecy();
            let index = charges.add(check);
            charges.entries.push((index, entry));
        }
    }
    if charges.checks.len() > MAX_CHECKS {
        return Err(Problem::new(400, "The request falls under too many limits at once."));
    }
    Ok(charges)
}

impl Charges {
    /// Gives the check's index. Two entries meet when one falls back to the address, and then the
    /// request pays once.
    fn add(&mut self, check: Check) -> usize {
        let same = self.checks.iter_mut().enumerate().find(|(_, earlier)| earlier.id == check.id);
        let Some((index, earlier)) = same else {
            self.checks.push(check);
            return self.checks.len() - 1;
        };
        earlier.cost = earlier.cost.max(check.cost);
        earlier.reserve |= check.reserve;
        index
    }
}

/// The error is the refusal to send.
pub async fn admit(
    app: &'static App,
    cx: &Context,
    request: &Request,
    Charges { checks, address, .. }: &Charges,
) -> Result<Admission, Response> {
    if checks.is_empty() {
        let is_banned = address.is_some() && app.limits.is_banned(cx, *address).await;
        return if is_banned {
            Err(refuse(request, forbidden()))
        } else {
            Ok(Admission::default())
        };
    }
    let verdict = app.limits.admit(cx, checks, *address).await;
    let Verdict { is_banned, decisions, reservation } =
        verdict.map_err(|error| refuse(request, error.into()))?;
    if is_banned {
        return Err(refuse(request, forbidden()));
    }
    let headers = limit_headers::describe(cx, checks, &decisions);
    if decisions.iter().all(|decision| decision.allowed) {
        return Ok(Admission { headers, reservation });
    }
    let is_degraded = decisions.iter().any(|decision| decision.degraded);
    let mut response = too_many(request, limit_headers::retry_after(&decisions), is_degraded);
    response.headers.extend(headers);
    Err(response)
}

/// [`admit`] for one limit, by the client's address. Gives the headers to add to the response.
pub async fn admit_by_address(
    app: &'static App,
    cx: &Context,
    request: &Request,
    limit: Named<LimitRule>,
) -> Result<HeaderMap, Response> {
    let address = address::of(request);
    let applies = applies_to(cx, limit, address).map_err(|problem| refuse(request, problem))?;
    let check = || app.limits.new_check(limit, &address::network(address, limit.ipv6_prefix()), 1);
    let charges =
        Charges { checks: Vec::from_iter(applies.then(check)), entries: Vec::new(), address };
    Ok(admit(app, cx, request, &charges).await?.headers)
}

/// A preflight uses none of the client's limits. It uses its address's allowance of preflights,
/// and after that a second set of the route's limits, so that each call that a client may make
/// can have one.
pub async fn admit_preflight(
    app: &'static App,
    cx: &Context,
    request: &Request,
    routes: &[Matches<'static>],
) -> Result<(), Response> {
    let address = address::of(request);
    let (mut charges, mut is_limited) = (Charges { address, ..Charges::default() }, false);
    for (matched, entry) in routes.iter().flat_map(Matches::limits).take(MAX_CHECKS) {
        let limit = app.limits.find(&entry.name).map_err(|error| refuse(request, error.into()))?;
        let applies = applies_to(cx, limit, address).map_err(|problem| refuse(request, problem))?;
        is_limited |= applies && !limit.shadow;
        if applies && !limit.is_concurrency() {
            let key = format!("preflight:{}", address::network(address, limit.ipv6_prefix()));
            let mut check = app.limits.new_check(limit, &key, entry.cost());
            // A preflight has no credential to tell its plan by.
            let larger_plans = limit.rule.plans.named().filter(|plan| plan.0 > limit.limit);
            check.plan = larger_plans.max_by_key(|plan| plan.0);
            (check.route, check.secrecy) = (Some(&*matched.route.path.text), Secrecy::Public);
            charges.add(check);
        }
    }
    if !is_limited {
        return Ok(());
    }
    match app.allowance.spend(app, cx, request, Purpose::Preflight, 1).await {
        // Bans would cost a query here. The request that follows gets the 403, which a page can read.
        Ok(()) => Ok(()),
        Err(seconds) if charges.checks.is_empty() => Err(too_many(request, Some(seconds), false)),
        Err(_) => admit(app, cx, request, &charges).await.map(drop),
    }
}

fn forbidden() -> Problem {
    Problem::new(403, "Requests from this address are not accepted.")
}

/// False for an address on the allow list; a 403 for one on the deny list.
fn applies_to(
    cx: &Context,
    limit: Named<LimitRule>,
    address: Option<IpAddr>,
) -> Result<bool, Problem> {
    match address.and_then(|address| limit.listed(address)) {
        None => Ok(true),
        Some(Listed::Allowed) => Ok(false),
        Some(Listed::Denied) if limit.shadow => {
            cx.record("limit_shadow_refused", limit.name, 1);
            Ok(false)
        }
        Some(Listed::Denied) => {
            cx.record("limit_refused", limit.name, 1);
            Err(forbidden())
        }
    }
}
