//! Turns a [`Response`] into the runtime's.

use std::cell::RefCell;

use futures_util::StreamExt;
use futures_util::stream::LocalBoxStream;
use js_sys::Uint8Array;
use wasm_bindgen::JsValue;

use super::executor;
use super::fetch::{self, JsUpstream};
use super::js::{self, JsResponse};
use weir_platform::http::{Body, HeaderMap, HeadersExt, Response, Upstream};

thread_local! {
    /// The last status and headers, as JavaScript. A busy API sends the same ones over and over.
    static LAST_INIT: RefCell<(u16, HeaderMap, JsValue)> = RefCell::default();
}

pub fn to_js(Response { status, headers, body }: Response) -> Result<JsValue, JsValue> {
    let body: JsValue = match body {
        Body::Relayed(upstream) => return relay(upstream, &headers),
        _ if matches!(status, 204 | 205 | 304) => JsValue::NULL,
        body => body_to_js(body)?,
    };
    LAST_INIT.with_borrow_mut(|last| {
        if (last.0, &last.1) != (status, &headers) {
            let init = web_sys::ResponseInit::new();
            init.set_status(status);
            init.set_headers(&js::headers_init(&headers)?);
            *last = (status, headers, init.into());
        }
        JsResponse::new(&body, &last.2).map(JsValue::from)
    })
}

pub fn body_to_js(body: Body) -> Result<JsValue, JsValue> {
    Ok(match body {
        Body::Empty | Body::Relayed(_) => JsValue::NULL,
        Body::Text(text) => text.into(),
        Body::Bytes(bytes) => Uint8Array::from(&*bytes).into(),
        Body::Stream(texts) => stream(texts)?,
    })
}

fn stream(mut texts: LocalBoxStream<'static, String>) -> Result<JsValue, JsValue> {
    let pipe = web_sys::TransformStream::new()?;
    let writer = pipe.writable().get_writer()?;
    let _ = executor::spawn(Box::pin(async move {
        while let Some(text) = texts.next().await {
            let chunk = Uint8Array::from(text.as_bytes());
            if executor::settled(writer.write_with_chunk(&chunk)).await.is_err() {
                return;
            }
        }
        let _ = executor::settled(writer.close()).await;
    }));
    Ok(pipe.readable().into())
}

fn relay(upstream: Box<dyn Upstream>, added: &HeaderMap) -> Result<JsValue, JsValue> {
    let fetched =
        upstream.into_any().downcast::<JsUpstream>().map_err(|_| "not a fetched response")?;
    let response = fetched.relay();
    let copy = if added.is_empty() { None } else { fetch::editable(&response) };
    let Some(copy) = copy else { return Ok(response.into()) };
    let headers = copy.headers();
    added.lines().for_each(|(name, value)| headers.add(name, value));
    Ok(copy.into())
}
