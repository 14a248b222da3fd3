//! Keeps the [`App`] from one request to the next.

use std::cell::RefCell;

use js_sys::{JsString, Reflect};
use wasm_bindgen::JsValue;

use crate::app::{App, BINDINGS};

struct Loaded {
    env: JsValue,
    bindings: Vec<Option<String>>,
    app: Result<&'static App, String>,
}

thread_local! {
    static LOADED: RefCell<Option<Loaded>> = const { RefCell::new(None) };
}

/// Cloudflare may keep an isolate when only bindings change, and a rotated key must stop working.
pub fn app(env: &JsValue, config: &JsString, has_origin: bool) -> Result<&'static App, String> {
    LOADED.with_borrow_mut(|slot| {
        if let Some(loaded) = slot.as_ref().filter(|loaded| loaded.env == *env) {
            return loaded.app.clone();
        }
        let read = |name: &str| Reflect::get(env, &name.into()).ok()?.as_string();
        let bindings: Vec<_> = BINDINGS.into_iter().map(read).collect();
        let app = match slot.take() {
            Some(loaded) if loaded.bindings == bindings => loaded.app,
            _ => App::new(&String::from(config), &read, has_origin).inspect_err(|cause| {
                let line = serde_json::json!({ "event": "not_set_up", "detail": cause });
                web_sys::console::error_1(&line.to_string().into());
            }),
        };
        *slot = Some(Loaded { env: env.clone(), bindings, app: app.clone() });
        app
    })
}
