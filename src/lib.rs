//! The Worker: it wires Weir's features to HTTP and to cron.
//!
//! A request enters through `runtime`, the only module that knows Workers, and reaches [`handle`].
//! That passes it to the [`api`] or the [`gateway`], which call the same features. Those are the
//! crates in `crates/features/`. docs/architecture.md has the whole map.

// A panic fails every request in the isolate.
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::unreachable, clippy::todo)]
#![deny(clippy::indexing_slicing, clippy::string_slice)]

// The ways in.
pub mod api;
pub mod cron;
pub mod gateway;

// Wiring.
pub mod app;
pub mod config;
pub mod problem;

// Seeing what Weir does.
mod dashboard;
pub mod metrics;
pub mod status;

#[cfg(target_arch = "wasm32")]
mod runtime;

use weir_platform::Context;
use weir_platform::http::{Request, Response};

use self::app::App;

/// Answers one HTTP request.
pub async fn handle(app: &'static App, cx: Context, request: Request) -> Response {
    let response = match own_path(request.path()) {
        Some(rest) if rest.starts_with("/v1/") => {
            api::handle(app, &cx, &request, api::Caller::Http).await
        }
        Some(_) => dashboard::serve(&request),
        None => gateway::handle(app, &cx, &request).await,
    };
    app.metrics.after_request(&cx);
    response
}

/// Whether a wrapped handler can be given this request as it is, with no part for Weir.
pub fn ignores(app: &'static App, request: &Request) -> bool {
    own_path(request.path()).is_none()
        && gateway::ignores(app, request)
        && app.origin.needs_no_copy(request)
}

/// Answers an API call from the user's own code in this Worker, which needs no key.
pub async fn call(app: &'static App, cx: Context, request: Request) -> Response {
    let response = api::handle(app, &cx, &request, api::Caller::InProcess).await;
    app.metrics.after_request(&cx);
    response
}

/// What follows `/_weir`, for a path that Weir answers itself.
fn own_path(path: &str) -> Option<&str> {
    path.strip_prefix("/_weir").filter(|rest| rest.is_empty() || rest.starts_with('/'))
}
