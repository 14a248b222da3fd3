//! The gateway: limits, caches and counts a site's requests by route.

// Which route a request meets.
mod conditions;
pub mod config;
pub mod explain;
pub mod pattern;
pub mod route;

// Who is calling, and whether they may.
mod body_field;
mod caller;
pub mod jwt;
pub mod keyless;
pub(crate) mod limit_headers;
pub(crate) mod limits;
pub mod route_limit;

// What a request really cost.
mod cost_scanner;
mod settle;

// Weir's own answers.
pub(crate) mod cors;
pub(crate) mod refusal;

// Pages and their views.
pub(crate) mod invalidate;
mod pages;
pub(crate) mod views;

use std::pin::pin;

use futures_util::future::{join, maybe_done, poll_immediate};
use weir_counter::Audience;
use weir_platform::Context;
use weir_platform::http::{Forward, HeadersExt, Request, Response};
use weir_platform::time::{Millis, SECOND};

use self::config::Route;
use self::limits::Admission;
use self::refusal::refuse;
use self::route::Matches;
use self::settle::Settlement;
use crate::api::{Answer, snapshots};
use crate::app::App;
use crate::problem::Problem;

/// How long a ranking or snapshot route is served without reading Redis again.
const SNAPSHOT_MEMORY: Millis = SECOND;

pub async fn handle(app: &'static App, cx: &Context, request: &Request) -> Response {
    let routes = routes_for(app, request.method(), request);
    let answer = match cors::preflight_method(request) {
        Some(method) => {
            let routes = [routes, routes_for(app, &method, request)];
            Box::pin(serve_preflight(app, cx, request, &routes)).await
        }
        None if routes.is_empty() => pass(app, cx, request, Forward::default()).await,
        None => Box::pin(serve(app, cx, request, &routes)).await,
    };
    let mut response = answer.unwrap_or_else(|problem| refuse(request, problem));
    cors::let_pages_read(request, &mut response);
    invalidate::after(app, cx, request, response).await
}

/// Whether [`handle`] would only pass the request on, and do nothing about the response.
pub fn ignores(app: &'static App, request: &Request) -> bool {
    let may_change_pages =
        !matches!(request.method(), "GET" | "HEAD") && !app.config.caches.is_empty();
    !may_change_pages
        && request.method() != "OPTIONS"
        && routes_for(app, request.method(), request).is_empty()
}

fn routes_for(app: &'static App, method: &str, request: &Request) -> Matches<'static> {
    route::find(app.config, method, request.host_name(), request.path_and_query())
}

/// `routes` are those of the preflight itself, and of the request that it asks about.
async fn serve_preflight(
    app: &'static App,
    cx: &Context,
    request: &Request,
    routes: &[Matches<'static>],
) -> Answer {
    match limits::admit_preflight(app, cx, request, routes).await {
        Ok(()) => pass(app, cx, request, Forward::default()).await,
        Err(refusal) => Ok(refusal),
    }
}

/// Streams the request to the origin and the response back.
async fn pass(app: &App, cx: &Context, request: &Request, how: Forward) -> Answer {
    Ok(Response::relay(app.origin.forward(cx, request, request.path_and_query(), how).await?))
}

async fn serve(
    app: &'static App,
    cx: &Context,
    request: &Request,
    routes: &Matches<'static>,
) -> Answer {
    let charges = limits::charges_for(app, cx, request, routes).await?;
    let settlement = Settlement::begin(app, cx, request, &charges);
    let route = routes.served.as_ref().map(|matched| matched.route);
    let mut lookup = pages::begin(app, cx, request, route).await;
    let mut admission = pin!(maybe_done(limits::admit(app, cx, request, &charges)));
    // A request that memory can refuse reads no page. Otherwise the check and the read share a trip.
    poll_immediate(admission.as_mut()).await;
    let is_refused = matches!(admission.as_mut().output_mut(), Some(Err(_)));
    join(admission.as_mut(), pages::read(lookup.as_mut().filter(|_| !is_refused))).await;

    let Admission { headers: limit_headers, reservation } = match admission.take_output() {
        Some(Err(refusal)) => {
            lookup.into_iter().for_each(pages::abandon);
            return Ok(refusal);
        }
        Some(Ok(admission)) => admission,
        None => Default::default(),
    };
    let settlement = settlement.and_then(|settlement| settlement.admitted(reservation));
    let mut how = Forward::default();
    // A client could otherwise hide the cost, by asking for a coding that Workers cannot read.
    if settlement.as_ref().is_some_and(Settlement::reads_body) {
        how.edits.set("accept-encoding", Some("identity"));
    }
    let mut response = match lookup {
        Some(lookup) => pages::serve(cx, request, lookup).await,
        None => serve_uncached(app, cx, request, route, how)
            .await
            .unwrap_or_else(|problem| refuse(request, problem)),
    };
    if let Some(matched) = &routes.served {
        views::count(app, cx, request, matched, &response);
    }
    for (name, value) in limit_headers.lines() {
        if name != "weir-degraded" || !response.headers.contains_key(name) {
            response.headers.add(name, value);
        }
    }
    if let Some(settlement) = settlement {
        Box::pin(settlement.answered(app, cx, &mut response)).await;
    }
    Ok(response)
}

async fn serve_uncached(
    app: &'static App,
    cx: &Context,
    request: &Request,
    route: Option<&Route>,
    how: Forward,
) -> Answer {
    match route.map_or((&None, &None), |route| (&route.snapshot, &route.ranking)) {
        (None, None) => pass(app, cx, request, how).await,
        _ if !matches!(request.method(), "GET" | "HEAD") => {
            let problem = Problem::new(405, "this path takes only GET and HEAD");
            Ok(Response::from(problem).with("allow", "GET, HEAD"))
        }
        (Some(name), _) => {
            let read = async || snapshots::snapshot(app, cx, name).await;
            serve_built(app, cx, request, &["snapshot:", name].concat(), read).await
        }
        (_, Some(name)) => {
            let read = async || snapshots::ranking(app, cx, name, Audience::Anyone).await;
            serve_built(app, cx, request, &["ranking:", name].concat(), read).await
        }
    }
}

/// Serves what cron has built. All visitors share one read of it, so no address needs a limit.
async fn serve_built(
    app: &'static App,
    cx: &Context,
    request: &Request,
    key: &str,
    read: impl AsyncFnOnce() -> Answer,
) -> Answer {
    let make = async || Ok(read().await?);
    let response = app.replies.get_or_make(cx, key, SNAPSHOT_MEMORY, make).await;
    match response.status {
        503 => Err(Problem::outage("nothing has been built")),
        _ if !response.headers.contains_key("etag") => {
            Ok(response.with("cache-control", "no-store"))
        }
        _ => Ok(snapshots::unless_modified(request, response).with("cache-control", "no-cache")),
    }
}
