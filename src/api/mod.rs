//! The JSON API under `/_weir/v1`: finds the endpoint, checks the key, and calls it.
//!
//! Each module below declares its `ENDPOINTS`. Routing, access, the check of query parameters and
//! the OpenAPI document all come from those declarations.

mod caches;
mod call;
mod counters;
mod endpoint;
mod event_stream;
mod keyless;
mod limits;
mod locks;
pub mod openapi;
mod operations;
mod query;
mod queues;
pub(crate) mod snapshots;
mod topics;

use weir_platform::Context;
use weir_platform::http::{Request, Response};
pub use weir_platform::secrets::Access;

use self::call::{Call, OneOrMany};
pub use self::endpoint::Endpoint;
use self::endpoint::endpoint;
use self::query::{Param, Query};
use crate::app::App;
use crate::gateway::cors;
use crate::problem::Problem;

pub type Answer = Result<Response, Problem>;

#[derive(Clone, Copy, PartialEq)]
pub enum Caller {
    Http,
    InProcess,
}

pub fn endpoints() -> impl Iterator<Item = &'static Endpoint> {
    const ALL: &[&[Endpoint]] = &[
        limits::ENDPOINTS,
        counters::ENDPOINTS,
        caches::ENDPOINTS,
        snapshots::ENDPOINTS,
        locks::ENDPOINTS,
        queues::ENDPOINTS,
        topics::ENDPOINTS,
        operations::ENDPOINTS,
    ];
    ALL.iter().copied().flatten()
}

pub async fn handle(
    app: &'static App,
    cx: &Context,
    request: &Request,
    caller: Caller,
) -> Response {
    let response = dispatch(app, cx, request, caller).await.unwrap_or_else(Response::from);
    if response.headers.contains_key("cache-control") {
        response
    } else {
        response.with("cache-control", "no-store")
    }
}

async fn dispatch(app: &'static App, cx: &Context, request: &Request, caller: Caller) -> Answer {
    let path = request.path().strip_prefix("/_weir/v1").unwrap_or_default().trim_end_matches('/');
    let method = if request.method() == "HEAD" { "GET" } else { request.method() };
    let mut other_methods = Vec::new();
    for endpoint in endpoints() {
        let Some(name) = endpoint.name_in(path) else { continue };
        if endpoint.method != method {
            other_methods.push(endpoint.method);
            continue;
        }
        let mut call = Call::new(app, cx, request, caller, name);
        call.require(endpoint.access)?;
        call.query = match Query::parse(request.query(), endpoint.query) {
            Ok(query) => query,
            // A page on any site may make a keyless call, and must be able to read its mistake.
            Err(invalid) if endpoint.access == Access::Open => {
                return Ok(for_any_site(Problem::from(invalid).into()));
            }
            Err(invalid) => return Err(invalid.into()),
        };
        if keyless::is_costly(endpoint, &call) {
            return Ok(Box::pin(keyless::answer(endpoint, call)).await);
        }
        return (endpoint.handler)(call).await;
    }
    if other_methods.is_empty() {
        return Err(Problem::new(404, "no such call; /_weir/v1/openapi.json lists them"));
    }
    let allowed = other_methods.join(", ");
    let problem = Problem::new(405, format!("this path takes {allowed}, not {method}"));
    Ok(Response::from(problem).with("allow", allowed))
}

fn for_any_site(mut response: Response) -> Response {
    cors::expose_limit_headers(&mut response);
    response.with("access-control-allow-origin", "*")
}

/// 200, or 202 for what one store has accepted and cron will take to the other.
fn accepted(reply: &impl serde::Serialize, is_degraded: bool) -> Answer {
    Ok(Response::json(if is_degraded { 202 } else { 200 }, reply).degraded_if(is_degraded))
}

fn ok(reply: &impl serde::Serialize) -> Answer {
    Ok(Response::json(200, reply))
}
