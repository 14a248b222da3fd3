//! Requests to Redis, the origin and webhooks.

use std::any::Any;
use std::cell::Cell;
use std::rc::Rc;

use futures_util::StreamExt;
use futures_util::future::{Either, select};
use js_sys::Uint8Array;
use wasm_bindgen::{JsCast, JsValue};
use web_sys::{AbortController, AbortSignal, RequestInit, RequestRedirect};
use weir_platform::host::{FetchError, Fetched, RestCall, RestReply};
use weir_platform::http::{Chunks, HeaderEdits, HeaderMap, HeadersExt, Outgoing, Upstream, Watch};
use weir_platform::time::Millis;

use super::js::{self, Fetcher, JsHeaders, JsRequest, JsResponse, Message};
use super::{body, executor, wait, watch};

const SYNC_TOKEN: &str = "upstash-sync-token";

pub fn failure(_: JsValue) -> FetchError {
    FetchError::Unreachable
}

fn prepare(method: &str, headers: &JsValue, body: Option<&[u8]>) -> Result<RequestInit, JsValue> {
    let init = RequestInit::new();
    init.set_method(method);
    init.set_headers(headers);
    init.set_redirect(RequestRedirect::Manual);
    if let Some(body) = body {
        init.set_body(&Uint8Array::from(body));
    }
    Ok(init)
}

pub async fn post_redis(call: RestCall) -> Result<RestReply, FetchError> {
    let deadline = AbortSignal::timeout_with_f64(call.timeout as f64);
    let exchange = async {
        let always = [("authorization", call.authorization), ("content-type", "application/json")];
        let sync_token = call.sync_token.as_deref().map(|token| (SYNC_TOKEN, token));
        let headers = js::object_of(always.into_iter().chain(sync_token))?;
        let init = prepare("POST", &headers, Some(&call.body))?;
        init.set_signal(Some(&deadline));
        let sent = js::with_constant(call.url, |url| js::fetch(url, &init))?;
        let response: Message = executor::settled(sent).await?.unchecked_into();
        Ok(RestReply {
            status: response.unchecked_ref::<web_sys::Response>().status(),
            sync_token: response.headers().one(SYNC_TOKEN),
            body: body::read_whole(&response).await?,
        })
    };
    let reply = exchange.await;
    reply.map_err(|error| if deadline.aborted() { FetchError::TimedOut } else { failure(error) })
}

pub async fn send(origin: Option<Fetcher>, request: Outgoing) -> Fetched {
    let headers = js::object_of(request.headers.lines()).map_err(failure)?;
    let init = prepare(request.method, &headers, request.body.as_deref()).map_err(failure)?;
    let resource = JsRequest::new(&request.url, &init).map_err(failure)?;
    let origin = origin.filter(|_| request.is_to_origin);
    until_headers(origin.as_ref(), &resource, None, Some(request.timeout)).await
}

/// Fetches, and aborts if the headers take longer than `timeout`. The body may take any time.
pub async fn until_headers(
    origin: Option<&Fetcher>,
    resource: &JsValue,
    init: Option<RequestInit>,
    timeout: Option<Millis>,
) -> Fetched {
    // Any options, even empty ones, make the runtime copy the request and its headers again.
    let start = |init: Option<RequestInit>| {
        let init = &init.map_or(JsValue::UNDEFINED, JsValue::from);
        let sent =
            origin.map_or_else(|| js::fetch(resource, init), |origin| origin.fetch(resource, init));
        sent.map(executor::settled).map_err(failure)
    };
    let response = match timeout {
        None => start(init)?.await,
        Some(timeout) => {
            let controller = AbortController::new().map_err(failure)?;
            let init = init.unwrap_or_default();
            init.set_signal(Some(&controller.signal()));
            let Either::Left((response, _)) =
                select(start(Some(init))?, wait::wait(timeout).1).await
            else {
                controller.abort();
                return Err(FetchError::TimedOut);
            };
            response
        }
    };
    let response: Message = response.map_err(failure)?.unchecked_into();
    let (status, headers) =
        (response.unchecked_ref::<web_sys::Response>().status(), response.headers());
    Ok(Box::new(JsUpstream {
        response,
        status,
        headers,
        is_relayed: Cell::new(false),
        reads: Rc::default(),
    }))
}

/// A fetched response's headers are read-only. The copy keeps its stream and any WebSocket.
/// `None` for a status above 599, which the runtime relays but will not build.
pub fn editable(response: &Message) -> Option<Message> {
    let body = response.body().map_or(JsValue::NULL, JsValue::from);
    JsResponse::new(&body, response).ok().map(JsCast::unchecked_into)
}

pub struct JsUpstream {
    response: Message,
    /// Kept, since each look at the response would be a call into JavaScript.
    status: u16,
    headers: JsHeaders,
    is_relayed: Cell<bool>,
    /// Shared with each read that is under way.
    reads: Rc<()>,
}

impl JsUpstream {
    fn set_response(&mut self, response: Message) {
        (self.headers, self.response) = (response.headers(), response);
    }

    pub fn relay(&self) -> Message {
        self.is_relayed.set(true);
        let is_being_read = Rc::strong_count(&self.reads) > 1;
        let body = is_being_read.then(|| self.response.body()).flatten();
        // Left to itself, the runtime holds back what has come so far until the next chunk does.
        let piped =
            body.and_then(|body| JsResponse::new(&body::piped(&body).ok()?, &self.response).ok());
        piped.map_or_else(|| self.response.clone(), JsCast::unchecked_into)
    }
}

impl Upstream for JsUpstream {
    fn status(&self) -> u16 {
        self.status
    }

    fn header(&self, name: &str) -> Option<String> {
        self.headers.one(name)
    }

    fn headers(&self) -> HeaderMap {
        self.headers.all()
    }

    fn edit_headers(&mut self, edits: HeaderEdits) {
        if let Some(copy) = editable(&self.response) {
            self.set_response(copy);
            self.headers.edit(edits);
        }
    }

    fn copy_body(&self) -> Chunks {
        let copy = web_sys::Response::clone(self.response.unchecked_ref());
        let under_way = self.reads.clone();
        body::chunks(copy.map(JsCast::unchecked_into))
            .inspect(move |_| _ = &under_way)
            .boxed_local()
    }

    fn watch_body(&mut self, how: Watch) -> Chunks {
        let watched =
            self.response.body().and_then(|body| watch::watch(&self.response, body, how).ok());
        let Some((response, chunks)) = watched else {
            return futures_util::stream::empty().boxed_local();
        };
        self.set_response(response);
        chunks
    }

    fn into_body(self: Box<Self>) -> Chunks {
        self.is_relayed.set(true);
        body::chunks(Ok(self.response.clone()))
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}

// An unread body holds its connection open.
impl Drop for JsUpstream {
    fn drop(&mut self) {
        if !self.is_relayed.get()
            && executor::owns_io()
            && let Some(body) = self.response.body()
        {
            drop(executor::settled(body.cancel()));
        }
    }
}
