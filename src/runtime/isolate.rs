//! Keeps the [`App`] from one request to the next.

use std::cell::RefCell;

use js_sys::{JsString, Reflect};
use wasm_bindgen::{JsCast, JsValue};

use super::js::Fetcher;
use crate::app::{App, BINDINGS};

struct Loaded {
    env: JsValue,
    bindings: Vec<Option<String>>,
    origin: Option<Fetcher>,
    app: Result<&'static App, String>,
}

thread_local! {
    static LOADED: RefCell<Option<Loaded>> = const { RefCell::new(None) };
}

/// The app and the `ORIGIN` service binding. Cloudflare may keep an isolate when only bindings
/// change, and a rotated key must stop working.
pub fn load(
    env: &JsValue,
    config: &JsString,
    is_wrapped: bool,
) -> Result<(&'static App, Option<Fetcher>), String> {
    LOADED.with_borrow_mut(|slot| {
        if let Some(loaded) = slot.as_ref().filter(|loaded| loaded.env == *env) {
            return Ok((loaded.app.clone()?, loaded.origin.clone()));
        }
        let get = |name: &str| Reflect::get(env, &name.into()).ok();
        let origin = get("ORIGIN").filter(JsValue::is_object).map(Fetcher::unchecked_from_js);
        let read = |name: &str| get(name)?.as_string();
        let bindings: Vec<_> = BINDINGS.into_iter().map(read).collect();
        let app = match slot.take() {
            Some(loaded)
                if loaded.bindings == bindings && loaded.origin.is_some() == origin.is_some() =>
            {
                loaded.app
            }
            _ => App::new(&String::from(config), &read, is_wrapped || origin.is_some())
                .inspect_err(|cause| {
                    let line = serde_json::json!({ "event": "not_set_up", "detail": cause });
                    web_sys::console::error_1(&line.to_string().into());
                }),
        };
        *slot =
            Some(Loaded { env: env.clone(), bindings, origin: origin.clone(), app: app.clone() });
        Ok((app?, origin))
    })
}
