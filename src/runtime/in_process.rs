//! API calls from the user's own code in this Worker. They make no `Request` or `Response`, which
//! would cost more than most calls do.

use std::cell::Cell;
use std::future::ready;

use js_sys::{Object, Reflect, Uint8Array};
use wasm_bindgen::{JsCast, JsValue};
use weir_platform::host::{FetchError, Fetched, Task};
use weir_platform::http::{BodyError, Forward, HeaderMap, HeadersExt, Incoming, Request, Response};

use super::{js, response};

struct Arguments {
    headers: HeaderMap,
    /// Text or bytes. It enters Wasm only once the call has its share of memory.
    body: Cell<JsValue>,
    length: u32,
}

/// `target` is below `/_weir/v1`, and `headers` is an object or undefined.
pub fn request(method: String, target: &str, headers: &JsValue, body: JsValue) -> Request {
    let lines = headers.dyn_ref::<Object>().map(|headers| js::to_json(&Object::entries(headers)));
    let lines: Vec<(String, String)> =
        lines.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
    let length = match body.dyn_ref::<js_sys::JsString>() {
        Some(text) => text.length(),
        None => body.dyn_ref().map_or(0, Uint8Array::length),
    };
    let arguments = Arguments { headers: HeaderMap::from_lines(lines), body: body.into(), length };
    Request::new(method, ["https://weir.invalid/_weir/v1", target].concat(), Box::new(arguments))
}

/// `{ status, headers, body }`.
pub fn reply(Response { status, headers, body }: Response) -> Result<JsValue, JsValue> {
    let reply = Object::new();
    for (name, value) in [
        ("status", status.into()),
        ("headers", js::object_of(headers.lines())?),
        ("body", response::body_to_js(body)?),
    ] {
        js::with_constant(name, |name| Reflect::set(&reply, name, &value))?;
    }
    Ok(reply.into())
}

impl Incoming for Arguments {
    fn header(&self, name: &str) -> Option<String> {
        match name {
            "content-length" => Some(self.length.to_string()),
            _ => self.headers.text(name).map(String::from),
        }
    }

    fn headers(&self) -> HeaderMap {
        self.headers.clone()
    }

    fn read(&self, max_bytes: usize) -> Task<Result<Vec<u8>, BodyError>> {
        let copy = || {
            let body = self.body.take();
            body.as_string()
                .map(String::into_bytes)
                .or_else(|| body.dyn_ref().map(Uint8Array::to_vec))
                .unwrap_or_default()
        };
        // The length of text is in UTF-16 units, so its bytes may be more.
        let bytes =
            (self.length as usize <= max_bytes).then(copy).filter(|bytes| bytes.len() <= max_bytes);
        Box::pin(ready(bytes.ok_or(BodyError::TooLarge)))
    }

    // Only the gateway asks for the rest, and these calls never reach it.

    fn peek(&self, _: usize) -> Task<Result<Vec<u8>, BodyError>> {
        Box::pin(ready(Err(BodyError::Broken)))
    }

    fn forward(&self, _: &str, _: Forward) -> Task<Fetched> {
        Box::pin(ready(Err(FetchError::Unreachable)))
    }

    fn departure(&self) -> Task {
        Box::pin(std::future::pending())
    }

    fn country(&self) -> Option<String> {
        None
    }

    fn is_verified_bot(&self) -> bool {
        false
    }
}
