//! The only code that knows Workers: entry points, fetch, D1 and timers.
//!
//! A call between Wasm and JavaScript costs more than most of Weir's logic, and one that carries
//! text costs most, so this uses the runtime's own objects and builds constants once.

mod body;
mod crypto;
mod d1;
mod edge_cache;
mod executor;
mod fetch;
mod host;
mod in_process;
mod isolate;
mod js;
mod request;
mod response;
mod wait;
mod watch;

use std::rc::Rc;

use js_sys::JsString;
use wasm_bindgen::prelude::*;

use self::js::Fetcher;

use crate::app::App;
use crate::config::Config;
use crate::problem::Problem;
use crate::{cron, gateway};
use weir_platform::Context;
use weir_platform::http::Response;

#[wasm_bindgen(start)]
fn start() {
    std::panic::set_hook(Box::new(|panic| {
        console_error_panic_hook::hook(panic);
        // The requests in flight are lost, but the next one gets a new instance.
        wasm_bindgen::handler::schedule_reinit();
    }));
}

/// Also gives the origin: the handler that Weir wraps, or else the `ORIGIN` service binding, if any.
fn begin(
    env: JsValue,
    ctx: js::Context,
    config: &JsString,
    wrapped: Option<Fetcher>,
) -> Result<(&'static App, Context, Option<Fetcher>), String> {
    let (app, binding) = isolate::load(&env, config, wrapped.is_some())?;
    let origin = wrapped.or(binding);
    Ok((app, app.context(Box::new(host::Workers { env, ctx, origin: origin.clone() })), origin))
}

fn not_set_up(cause: &str) -> Response {
    Problem::new(500, format!("Weir is not set up: {cause}")).into()
}

#[wasm_bindgen]
pub fn on_fetch(
    request: web_sys::Request,
    env: JsValue,
    ctx: js::Context,
    config: &JsString,
    origin: Option<Fetcher>,
) -> Result<JsValue, JsValue> {
    let is_wrapped = origin.is_some();
    let begun = begin(env, ctx, config, origin);
    let origin = begun.as_ref().ok().and_then(|(.., origin)| origin.clone());
    let client = Rc::new(Clone::clone(&request));
    let request = request::from_js(request, origin);
    // Most of an application's requests are none of Weir's business, and need no task or copy.
    if is_wrapped
        && let Ok((app, _, Some(handler))) = &begun
        && crate::ignores(app, &request)
    {
        return handler.fetch(&client, &JsValue::UNDEFINED).map(JsValue::from);
    }
    let work = async move {
        response::to_js(match begun {
            Ok((app, cx, _)) => crate::handle(app, cx, request).await,
            Err(cause) => not_set_up(&cause),
        })
    };
    executor::enter(Some(client), Box::pin(work))
}

#[wasm_bindgen]
#[expect(clippy::too_many_arguments, reason = "an object of them would cost a crossing for each")]
pub fn on_call(
    method: String,
    target: &str,
    headers: &JsValue,
    body: JsValue,
    env: JsValue,
    ctx: js::Context,
    config: &JsString,
    origin: Option<Fetcher>,
) -> Result<JsValue, JsValue> {
    let (begun, request) =
        (begin(env, ctx, config, origin), in_process::request(method, target, headers, body));
    let work = async move {
        in_process::reply(match begun {
            Ok((app, cx, _)) => crate::call(app, cx, request).await,
            Err(cause) => not_set_up(&cause),
        })
    };
    executor::enter(None, Box::pin(work))
}

/// Rejects if a job failed, which is what marks the run as failed.
#[wasm_bindgen]
pub fn on_scheduled(
    env: JsValue,
    ctx: js::Context,
    config: &JsString,
    origin: Option<Fetcher>,
) -> Result<JsValue, JsValue> {
    let begun = begin(env, ctx, config, origin);
    let work = async move {
        let (app, cx, _) = begun.map_err(|cause| JsError::new(&cause))?;
        cron::tick(app, &cx).await.map_err(|cause| JsError::new(&cause))?;
        Ok(JsValue::TRUE)
    };
    executor::enter(None, Box::pin(work))
}

/// Every mistake in a config, one a line. Builds call this from Node.
#[wasm_bindgen]
pub fn check_config(text: &str, has_origin: Option<bool>) -> Option<String> {
    Config::parse_for(text, has_origin == Some(true)).err()
}

#[wasm_bindgen]
pub fn explain(config_text: &str, method: &str, url: &str, has_origin: Option<bool>) -> String {
    let config = Config::parse_for(config_text, has_origin == Some(true));
    config.map_or_else(|error| error, |config| gateway::explain::explain(&config, method, url))
}
