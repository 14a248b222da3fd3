//! The gateway: limits, caches and counts a site's requests by route.

pub mod config;
pub mod explain;
mod invalidate;
pub(crate) mod limit_headers;
pub(crate) mod limits;
mod pages;
pub mod pattern;
pub mod route;
pub(crate) mod views;

use std::pin::pin;

use futures_util::future::{join, maybe_done, poll_immediate};
use weir_platform::Context;
use weir_platform::http::{Forward, HeadersExt, Request, Response};
use weir_platform::time::{Millis, SECOND};

use self::config::Route;
use self::route::Matches;
use crate::api::{Answer, snapshots};
use crate::app::App;
use crate::problem::Problem;

/// How long a ranking or snapshot route is served from the isolate's memory.
const SNAPSHOT_MEMORY: Millis = SECOND;

pub async fn handle(app: &'static App, cx: &Context, request: &Request) -> Response {
    let routes = route::find(app.config, request.method(), request.path());
    let answer = match routes.is_empty() {
        true => pass(app, cx, request).await,
        false => Box::pin(serve(app, cx, request, &routes)).await,
    };
    invalidate::after(app, cx, request, answer.unwrap_or_else(Response::from)).await
}

/// Streams the request to the origin and the response back.
async fn pass(app: &App, cx: &Context, request: &Request) -> Answer {
    Ok(Response::relay(
        app.origin.forward(cx, request, request.path_and_query(), Forward::default()).await?,
    ))
}

async fn serve(
    app: &'static App,
    cx: &Context,
    request: &Request,
    routes: &Matches<'static>,
) -> Answer {
    let mut admission = pin!(maybe_done(limits::admit(app, cx, request, routes)));
    // A refusal from memory must cost no cache lookup. Any other shares a trip with it.
    poll_immediate(admission.as_mut()).await;
    let is_refused = matches!(admission.as_mut().output_mut(), Some(Err(_)));
    let route = routes.served.as_ref().map(|matched| matched.route);
    let lookup = pages::look_up(app, cx, request, route.filter(|_| !is_refused));
    let ((), lookup) = join(admission.as_mut(), lookup).await;

    let limit_headers = match admission.take_output() {
        Some(Err(refusal)) => {
            lookup.into_iter().for_each(pages::abandon);
            return Ok(refusal);
        }
        Some(Ok(headers)) => headers,
        None => Default::default(),
    };
    let mut response = match lookup {
        Some(lookup) => pages::serve(cx, request, lookup).await,
        None => serve_uncached(app, cx, request, route).await.unwrap_or_else(Response::from),
    };
    if let Some(matched) = &routes.served {
        views::count(app, cx, request, matched, &response);
    }
    for (name, value) in limit_headers.lines() {
        if name != "weir-degraded" || !response.headers.contains_key(name) {
            response.headers.add(name, value);
        }
    }
    Ok(response)
}

async fn serve_uncached(
    app: &'static App,
    cx: &Context,
    request: &Request,
    route: Option<&Route>,
) -> Answer {
    let response = match route.map_or((&None, &None), |route| (&route.snapshot, &route.ranking)) {
        (None, None) => return pass(app, cx, request).await,
        _ if !matches!(request.method(), "GET" | "HEAD") => {
            let problem = Problem::new(405, "this path takes only GET and HEAD");
            return Ok(Response::from(problem).with("allow", "GET, HEAD"));
        }
        (Some(name), _) => snapshots::snapshot(app, cx, request, name, SNAPSHOT_MEMORY).await?,
        (_, Some(name)) => snapshots::ranking(app, cx, request, name, SNAPSHOT_MEMORY).await?,
    };
    let is_built = response.headers.contains_key("etag");
    Ok(response.with("cache-control", if is_built { "no-cache" } else { "no-store" }))
}
