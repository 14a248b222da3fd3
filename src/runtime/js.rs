//! Bindings that `web_sys` lacks, or offers only with a copy of their text on each call.

use std::cell::RefCell;
use std::collections::HashMap;

use js_sys::{Function, Promise, Reflect};
use wasm_bindgen::prelude::*;

use weir_platform::http::{HeaderEdits, HeaderMap, HeadersExt};
use weir_platform::json;
use weir_platform::time::Millis;

#[wasm_bindgen]
extern "C" {
    pub type Context;
    #[wasm_bindgen(method, catch, js_name = waitUntil)]
    pub fn wait_until(this: &Context, work: &Promise) -> Result<(), JsValue>;

    #[wasm_bindgen(js_name = HeaderMap)]
    pub type JsHeaders;
    #[wasm_bindgen(method, catch)]
    fn get(this: &JsHeaders, name: &JsValue) -> Result<Option<String>, JsValue>;
    #[wasm_bindgen(method, catch)]
    fn append(this: &JsHeaders, name: &JsValue, value: &str) -> Result<(), JsValue>;
    #[wasm_bindgen(method, catch)]
    fn delete(this: &JsHeaders, name: &JsValue) -> Result<(), JsValue>;

    #[wasm_bindgen(method)]
    fn keys(this: &JsHeaders) -> JsValue;

    #[wasm_bindgen(js_name = Array)]
    type Texts;
    #[wasm_bindgen(static_method_of = Texts, js_class = Array)]
    fn from(items: &JsValue) -> Texts;
    #[wasm_bindgen(method)]
    fn join(this: &Texts) -> String;

    /// A request or a response.
    #[derive(Clone)]
    pub type Message;
    #[wasm_bindgen(method, getter)]
    pub fn headers(this: &Message) -> JsHeaders;
    #[wasm_bindgen(method, getter)]
    pub fn body(this: &Message) -> Option<web_sys::ReadableStream>;
    #[wasm_bindgen(method, catch, js_name = arrayBuffer)]
    pub fn array_buffer(this: &Message) -> Result<Promise, JsValue>;

    #[wasm_bindgen(js_name = Response)]
    pub type JsResponse;
    #[wasm_bindgen(constructor, catch, js_class = Response)]
    pub fn new(body: &JsValue, init: &JsValue) -> Result<JsResponse, JsValue>;

    #[wasm_bindgen(js_name = Request)]
    pub type JsRequest;
    #[wasm_bindgen(constructor, catch, js_class = Request)]
    pub fn new(url: &str, init: &JsValue) -> Result<JsRequest, JsValue>;

    #[wasm_bindgen(catch)]
    pub fn fetch(resource: &JsValue, init: &JsValue) -> Result<Promise, JsValue>;

    /// A service binding, or the handler that Weir wraps.
    #[derive(Clone)]
    pub type Fetcher;
    #[wasm_bindgen(method, catch)]
    pub fn fetch(this: &Fetcher, resource: &JsValue, init: &JsValue) -> Result<Promise, JsValue>;

    #[wasm_bindgen(js_name = Promise)]
    pub type Resolvers;
    #[wasm_bindgen(static_method_of = Resolvers, js_class = Promise, js_name = withResolvers)]
    pub fn new() -> Resolvers;
    #[wasm_bindgen(method, getter)]
    pub fn promise(this: &Resolvers) -> Promise;
    #[wasm_bindgen(method, getter, js_name = resolve)]
    pub fn resolver(this: &Resolvers) -> Function;
    #[wasm_bindgen(method)]
    pub fn resolve(this: &Resolvers, value: &JsValue);
    #[wasm_bindgen(method)]
    pub fn reject(this: &Resolvers, error: &JsValue);

    pub type Thenable;
    #[wasm_bindgen(method)]
    pub fn then(this: &Thenable, fulfil: &Callback, reject: &Callback);

    pub type Callback;
    #[wasm_bindgen(method)]
    pub fn bind(this: &Callback, receiver: &JsValue, first_argument: f64) -> Callback;

    /// The id is a number or, with Node compatibility, an object.
    #[wasm_bindgen(catch, js_name = setTimeout)]
    pub fn set_timeout(callback: &Function, millis: f64) -> Result<JsValue, JsValue>;
    #[wasm_bindgen(js_name = clearTimeout)]
    pub fn clear_timeout(id: &JsValue);
}

pub fn has_left(client: &web_sys::Request) -> bool {
    let signal = Reflect::get(client, &"signal".into());
    let aborted = signal.and_then(|signal| Reflect::get(&signal, &"aborted".into()));
    aborted.ok().is_none_or(|aborted| aborted.is_truthy())
}

pub fn now() -> Millis {
    js_sys::Date::now() as Millis
}

/// Header names come from the code and the config, so there are few.
const MAX_CONSTANTS: usize = 256;

thread_local! {
    static CONSTANTS: RefCell<HashMap<String, JsValue>> = RefCell::default();
}

/// Lends `text` as a JavaScript string that is made only once.
pub fn with_constant<T>(text: &str, use_it: impl FnOnce(&JsValue) -> T) -> T {
    CONSTANTS.with_borrow_mut(|constants| {
        if let Some(constant) = constants.get(text) {
            return use_it(constant);
        }
        if constants.len() >= MAX_CONSTANTS {
            constants.clear();
        }
        use_it(constants.entry(text.into()).or_insert(text.into()))
    })
}

impl JsHeaders {
    pub fn one(&self, name: &str) -> Option<String> {
        with_constant(name, |name| self.get(name)).ok().flatten()
    }

    /// As JSON, so that all of them cross at once.
    pub fn all(&self) -> HeaderMap {
        let text = to_json(&js_sys::Array::from(self));
        HeaderMap::from_lines(
            serde_json::from_str::<Vec<(String, String)>>(&text).unwrap_or_default(),
        )
    }

    pub fn names(&self) -> String {
        Texts::from(&self.keys()).join()
    }

    pub fn add(&self, name: &str, value: &str) {
        // The runtime refuses only what HTTP could not carry.
        let _ = with_constant(name, |name| self.append(name, value));
    }

    pub fn edit(&self, edits: HeaderEdits) {
        // What is not a header's name is not among the headers either.
        edits.removed.iter().for_each(|name| _ = with_constant(name, |name| self.delete(name)));
        edits.added.iter().for_each(|(name, value)| self.add(name, value));
    }
}

/// Headers for a request or response to be made with. They cross at once, as JSON, and as an
/// object where that can hold them: the runtime reads one three times as fast as a list of pairs.
pub fn headers_init(headers: &HeaderMap) -> Result<JsValue, JsValue> {
    if headers.len() == headers.keys_len() {
        return object_of(headers.lines());
    }
    js_sys::JSON::parse(&json::to_string(&headers.lines().collect::<Vec<_>>()))
}

pub fn object_of<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Result<JsValue, JsValue> {
    let mut json = serde_json::Serializer::new(Vec::with_capacity(256));
    // Writing text to memory cannot fail.
    let _ = serde::Serializer::collect_map(&mut json, pairs);
    js_sys::JSON::parse(str::from_utf8(&json.into_inner()).unwrap_or_default())
}

pub fn to_json(value: &JsValue) -> String {
    js_sys::JSON::stringify(value).ok().and_then(|text| text.as_string()).unwrap_or_default()
}

pub fn error_text(error: &JsValue) -> String {
    let message = error.dyn_ref::<js_sys::Error>().and_then(|error| error.message().as_string());
    message.or_else(|| error.as_string()).unwrap_or_else(|| "unknown error".into())
}
