//! A client's request, read on demand.

use std::cell::OnceCell;

use wasm_bindgen::{JsCast, JsValue};
use web_sys::RequestInit;
use weir_platform::host::{Fetched, Task};
use weir_platform::http::{BodyError, Forward, HeaderMap, Incoming, Request, read_all};
use worker::worker_sys::ext::RequestExt;

use super::js::{Fetcher, JsHeaders, JsRequest, Message};
use super::{body, fetch, watch};

struct Client {
    request: Message,
    headers: OnceCell<JsHeaders>,
    origin: Option<Fetcher>,
}

pub fn from_js(request: web_sys::Request, origin: Option<Fetcher>) -> Request {
    let (method, url) = (request.method(), request.url());
    let client = Client { request: request.unchecked_into(), headers: OnceCell::new(), origin };
    Request::new(method, url, Box::new(client))
}

impl Client {
    fn js_headers(&self) -> &JsHeaders {
        self.headers.get_or_init(|| self.request.headers())
    }

    fn js_request(&self) -> &web_sys::Request {
        self.request.unchecked_ref()
    }
}

impl Incoming for Client {
    fn header(&self, name: &str) -> Option<String> {
        self.js_headers().one(name)
    }

    fn headers(&self) -> HeaderMap {
        self.js_headers().all()
    }

    fn header_names(&self) -> String {
        self.js_headers().names()
    }

    fn read(&self, max_bytes: usize) -> Task<Result<Vec<u8>, BodyError>> {
        let length = self.header("content-length").and_then(|text| text.parse::<u64>().ok());
        let request = self.request.clone();
        Box::pin(async move {
            let bytes = match length {
                Some(length) if length > max_bytes as u64 => return Err(BodyError::TooLarge),
                Some(_) => body::read_whole(&request).await.map_err(|_| BodyError::Broken)?,
                None => read_all(body::chunks(Ok(request)), max_bytes).await?,
            };
            // A caller on a service binding can state any length.
            if bytes.len() > max_bytes { Err(BodyError::TooLarge) } else { Ok(bytes) }
        })
    }

    fn peek(&self, max_bytes: usize) -> Task<Result<Vec<u8>, BodyError>> {
        let copy = web_sys::Request::clone(self.js_request()).map(JsCast::unchecked_into);
        Box::pin(read_all(body::chunks(copy), max_bytes))
    }

    fn forward(&self, url: &str, how: Forward) -> Task<Fetched> {
        // The copy keeps the method, the body's stream, and the refusal to follow redirects.
        let (copy, origin) = (JsRequest::new(url, &self.request), self.origin.clone());
        Box::pin(async move {
            let copy = copy.map_err(fetch::failure)?;
            copy.unchecked_ref::<Message>().headers().edit(how.edits);
            let init = (how.skips_cdn_cache && origin.is_none()).then(RequestInit::new);
            if let Some(init) = &init {
                js_sys::Reflect::set(init, &"cache".into(), &"no-store".into())
                    .map_err(fetch::failure)?;
            }
            fetch::until_headers(origin.as_ref(), &JsValue::from(copy), init, how.timeout).await
        })
    }

    fn departure(&self) -> Task {
        watch::departure(&self.request)
    }

    fn country(&self) -> Option<String> {
        self.js_request().cf()?.country().ok()?
    }

    fn is_verified_bot(&self) -> bool {
        let category = self.js_request().cf().and_then(|cf| cf.verified_bot_category());
        category.is_some_and(|category| !category.is_empty())
    }
}
