//! Limits at the gateway: the checks that a request must pass, and the answer if it does not.

use std::net::IpAddr;

use weir_limit::config::{LimitRule, Listed};
use weir_limit::{Check, MAX_CHECKS};
use weir_platform::config::Named;
use weir_platform::http::{HeaderMap, Request, Response};
use weir_platform::{Context, address};

use super::caller::Caller;
use super::keyless::Purpose;
use super::limit_headers;
use super::refusal::{refuse, too_many};
use super::route::Matches;
use crate::app::App;
use crate::problem::Problem;

/// The checks of every route that the request meets.
pub async fn checks_for(
    app: &'static App,
    cx: &Context,
    request: &Request,
    routes: &Matches<'static>,
) -> Result<Vec<Check>, Problem> {
    let mut checks: Vec<Check> = Vec::new();
    if routes.limits().next().is_none() {
        return Ok(checks);
    }
    let caller = Caller::of(app, cx, request, routes).await;
    for (matched, listed) in routes.limits() {
        let limit = app.limits.find(&listed.name)?;
        if !applies_to(cx, limit, caller.address)? {
            continue;
        }
        for key in caller.keys(matched, &listed.by, &limit)? {
            let mut check = app.limits.new_check(limit, &key, listed.cost.unwrap_or(1));
            check.plan = caller.plan(listed, limit.rule);
            // Two entries meet when one falls back to the address. The request pays once.
            match checks.iter_mut().find(|earlier| earlier.id == check.id) {
                Some(earlier) => earlier.cost = earlier.cost.max(check.cost),
                None => checks.push(check),
            }
        }
    }
    if checks.len() > MAX_CHECKS {
        return Err(Problem::new(400, "The request falls under too many limits at once."));
    }
    Ok(checks)
}

/// The headers to add to the response, or the refusal to send instead.
pub async fn admit(
    app: &'static App,
    cx: &Context,
    request: &Request,
    checks: &[Check],
) -> Result<HeaderMap, Response> {
    if checks.is_empty() {
        return Ok(HeaderMap::default());
    }
    let decisions =
        app.limits.check(cx, checks).await.map_err(|error| refuse(request, error.into()))?;
    let headers = limit_headers::describe(cx, checks, &decisions);
    if decisions.iter().all(|decision| decision.allowed) {
        return Ok(headers);
    }
    let is_degraded = decisions.iter().any(|decision| decision.degraded);
    let mut response = too_many(request, limit_headers::retry_after(&decisions), is_degraded);
    response.headers.extend(headers);
    Err(response)
}

/// [`admit`] for one limit, by the client's address.
pub async fn admit_by_address(
    app: &'static App,
    cx: &Context,
    request: &Request,
    limit: Named<LimitRule>,
) -> Result<HeaderMap, Response> {
    let address = address::of(request);
    let applies = applies_to(cx, limit, address).map_err(|problem| refuse(request, problem))?;
    let check = || app.limits.new_check(limit, &address::network(address, limit.ipv6_prefix()), 1);
    admit(app, cx, request, applies.then(check).as_slice()).await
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
    let (address, mut checks) = (address::of(request), Vec::<Check>::new());
    for (_, listed) in routes.iter().flat_map(Matches::limits).take(MAX_CHECKS) {
        let limit = app.limits.find(&listed.name).map_err(|error| refuse(request, error.into()))?;
        if !applies_to(cx, limit, address).map_err(|problem| refuse(request, problem))? {
            continue;
        }
        let key = format!("preflight:{}", address::network(address, limit.ipv6_prefix()));
        let mut check = app.limits.new_check(limit, &key, listed.cost.unwrap_or(1));
        // A preflight has no credential to tell its plan by.
        check.plan =
            limit.rule.plans.named().filter(|plan| plan.0 > limit.limit).max_by_key(|plan| plan.0);
        if checks.iter().all(|earlier| earlier.id != check.id) {
            checks.push(check);
        }
    }
    if checks.is_empty()
        || app.allowance.spend(app, cx, request, Purpose::Preflight, 1).await.is_ok()
    {
        return Ok(());
    }
    admit(app, cx, request, &checks).await.map(drop)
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
            Err(Problem::new(403, "Requests from this address are not accepted."))
        }
    }
}
