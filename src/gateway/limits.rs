//! Limits at the gateway: who is limited, and what a refusal looks like.

use std::net::IpAddr;

use weir_limit::Check;
use weir_limit::config::{LimitRule, Listed};
use weir_platform::config::Named;
use weir_platform::http::{self, Body, HeaderMap, HeadersExt, Request, Response};
use weir_platform::{Context, address};

use super::config::By;
use super::limit_headers;
use super::route::{Matched, Matches};
use crate::app::App;
use crate::problem::Problem;

/// The headers to add to the response, or the refusal to send instead.
pub async fn admit(
    app: &'static App,
    cx: &Context,
    request: &Request,
    routes: &Matches<'static>,
) -> Result<HeaderMap, Response> {
    enforce(app, cx, request, checks_for(app, cx, request, routes)).await
}

/// [`admit`] for one limit, by the client's address.
pub async fn admit_by_address(
    app: &'static App,
    cx: &Context,
    request: &Request,
    limit: Named<LimitRule>,
) -> Result<HeaderMap, Response> {
    let address = address::of(request);
    let check = || app.limits.new_check(limit, &address::network(address, limit.ipv6_prefix()), 1);
    let checks = applies_to(cx, limit, address).map(|applies| Vec::from_iter(applies.then(check)));
    enforce(app, cx, request, checks).await
}

async fn enforce(
    app: &'static App,
    cx: &Context,
    request: &Request,
    checks: Result<Vec<Check>, Problem>,
) -> Result<HeaderMap, Response> {
    let checks = checks.map_err(|problem| refuse(request, problem))?;
    if checks.is_empty() {
        return Ok(HeaderMap::default());
    }
    let decisions =
        app.limits.check(cx, &checks).await.map_err(|error| refuse(request, error.into()))?;
    let headers = limit_headers::describe(cx, &checks, &decisions);
    if decisions.iter().all(|decision| decision.allowed) {
        return Ok(headers);
    }
    let retry_after = limit_headers::retry_after(&decisions);
    let detail = match retry_after {
        Some(1) => "Try again in 1 second.".into(),
        Some(seconds) => format!("Try again in {seconds} seconds."),
        None => "This request is over the limit, and waiting will not help.".into(),
    };
    let degraded = decisions.iter().any(|decision| decision.degraded);
    let mut response = refuse(request, Problem::new(429, detail).degraded_if(degraded));
    response.headers.extend(headers);
    if let Some(seconds) = retry_after {
        response.headers.set("retry-after", seconds.to_string());
    }
    Err(response)
}

fn checks_for(
    app: &'static App,
    cx: &Context,
    request: &Request,
    routes: &Matches<'static>,
) -> Result<Vec<Check>, Problem> {
    let mut checks: Vec<Check> = Vec::new();
    let mut known_address = None;
    for matched in routes.iter() {
        for listed in &matched.route.limits {
            let limit = app.limits.find(&listed.name)?;
            let address = *known_address.get_or_insert_with(|| address::of(request));
            if !applies_to(cx, limit, address)? {
                continue;
            }
            let subject = subject(request, matched, &listed.by, limit, address);
            let check = app.limits.new_check(limit, &subject, listed.cost.unwrap_or(1));
            // Two entries meet when one falls back to the address. The request pays once.
            match checks.iter_mut().find(|held| held.id == check.id) {
                Some(held) => held.cost = held.cost.max(check.cost),
                None => checks.push(check),
            }
        }
    }
    Ok(checks)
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

/// The key under which the API finds this client, to assign it a plan or reset it.
fn subject(
    request: &Request,
    matched: &Matched,
    by: &By,
    limit: Named<LimitRule>,
    address: Option<IpAddr>,
) -> String {
    let sent = match by {
        By::Ip => None,
        By::Route => return format!("route:{}", matched.route.path.text),
        By::Header(name) => request.header(name),
        By::Cookie(name) => request.header("cookie").and_then(|header| {
            http::cookies(&header).find(|(held, _)| held == name).map(|(_, value)| value.into())
        }),
        // Another letter case must not be a fresh allowance.
        By::Param(name) => matched.param(name).map(crate::gateway::pattern::to_lower_case),
    };
    match sent.filter(|text| !text.is_empty()) {
        Some(text) if imitates_another_subject(&text) => format!("sent:{text}"),
        Some(text) => text,
        None => address::network(address, limit.ipv6_prefix()),
    }
}

/// A client that could send someone's address as its own key could use up their allowance.
fn imitates_another_subject(text: &str) -> bool {
    let address = text.split('/').next().unwrap_or_default();
    address.parse::<IpAddr>().is_ok() || text.starts_with("route:") || text.starts_with("sent:")
}

/// A problem document, or a small page for a browser. Neither holds anything that a client sent.
fn refuse(request: &Request, problem: Problem) -> Response {
    let is_browser = request.header("accept").is_some_and(|accept| accept.contains("text/html"));
    let page = is_browser.then(|| {
        let (title, detail) = (problem.title, &problem.detail);
        format!(include_str!("refusal.html"), title = title, detail = detail)
    });
    let mut response = Response::from(problem);
    if let Some(page) = page {
        response.body = Body::Text(page);
        response.headers.set("content-type", "text/html; charset=utf-8");
    }
    response
}
