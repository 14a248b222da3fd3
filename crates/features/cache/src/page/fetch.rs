//! Calls the origin, and reads a response that may be stored. `keep` ends the fill.

use std::rc::Rc;

use futures_util::StreamExt;
use futures_util::future::{Either, select};
use weir_platform::Context;
use weir_platform::host::FetchError;
use weir_platform::http::{
    Body, Chunks, Forward, HeaderEdits, HeaderMap, HeadersExt, Response, Upstream,
};
use weir_platform::origin::{self, is_failure};
use weir_platform::semaphore::Permit;
use weir_platform::time::{Millis, SECOND};

use super::directives::Directives;
use super::fill::{Client, Outcome};
use super::policy::{self, Policy};
use super::request::{PageRequest, View};
use super::state::Role;
use super::stored::{self, Page};
use super::{PageError, respond, url};
use crate::memory::{CachedPage, Moment};
use crate::sharing::{self, Audience};
use crate::store::{self, Lease};

/// A body that takes longer is streamed to its client while the cache goes on reading it.
const BUFFER_FOR: Millis = 250;
/// This much of a body takes no share of the isolate's memory.
const FREE_BYTES: usize = 64 << 10;
/// How long a body keeps its share after the origin's time is up, while it is written to Redis.
const TIME_TO_STORE: Millis = 10 * SECOND;

pub struct Fetch<'a> {
    pub request: &'a PageRequest,
    pub view: &'a View,
    pub client: &'a Client,
    pub role: Role,
    /// Redis knows of it only if the role is `Leader`.
    pub lease: Lease,
    pub began: Moment,
    /// The copy that the origin is asked to confirm.
    validated: Option<&'a Page>,
}

/// A body, and its share of the isolate's memory.
type Buffered = (Rc<[u8]>, Vec<Permit>);

enum Unread {
    Broken,
    /// With the reason, as `Cache-Status` puts it.
    Refused(&'static str),
}

pub async fn run(
    request: &PageRequest,
    view: &View,
    role: Role,
    lease: Option<Lease>,
    client: &Client,
) -> Outcome {
    // Turns protect the origin from the requests that the cache would have answered. The others
    // reach it whether or not Redis is up.
    let is_passed =
        || request.memory().traffic.is_passed(&request.group(&view.key), request.cx.now());
    let needs_turn = request.is_offline.get() && !request.caller.has_credential() && !is_passed();
    let turn = if needs_turn { request.take_turn().await } else { None };
    if needs_turn && turn.is_none() {
        return Outcome::Failed(PageError::OriginBusy, None);
    }
    let since = request.memory().known(request.cache).stamp;
    let lease =
        lease.unwrap_or_else(|| Lease { id: store::new_id(&request.cx), since, replaces: None });
    // A 304 must not revive a purged body, so the copy has to be as recent as the lease.
    let is_current = |cached: &&CachedPage| view.is_vouched_for && cached.stamp == lease.since;
    let validated = view.cached.as_ref().filter(is_current).map(|cached| &*cached.page);
    let validated = validated.filter(|page| {
        let may_take = request.caller.may_take(page.audience(), &page.vary).is_ok();
        page.status == 200 && may_take && request.can_fill()
    });
    let began = request.memory().moment(&request.cx);
    Fetch { request, view, client, role, lease, began, validated }.run().await
}

impl Fetch<'_> {
    async fn run(&self) -> Outcome {
        let (request, cx) = (self.request, &self.request.cx);
        let (target, timeout) = (request.target(), Some(request.cache.origin_timeout.0));
        let how = Forward { edits: self.edits(), timeout, skips_cdn_cache: true };
        let upstream =
            match request.cache.shared.origin.forward(cx, &request.request, &target, how).await {
                Ok(upstream) => upstream,
                Err(error) => return self.fail(error.into(), None).await,
            };
        let (origin_status, headers) = (upstream.status(), upstream.headers());
        if is_failure(origin_status) && request.stale_fallback(self.view).is_some() {
            return self.fail(PageError::Status(502), Some(origin_status)).await;
        }
        let renewed = self.validated.filter(|_| origin_status == 304);
        let (status, headers) = match renewed {
            Some(page) => (page.status, page.headers_after(headers)),
            None => (origin_status, headers),
        };
        let (policy, (body, _permits)) = match (self.judge(status, &headers), renewed) {
            (Ok(policy), Some(page)) => {
                let permit = store::take_memory(cx, page.body.len()).await.ok().flatten();
                (policy, (page.body.clone(), Vec::from_iter(permit)))
            }
            (Ok(policy), None) => match self.read_body(upstream).await {
                Ok(buffered) => (policy, buffered),
                Err(outcome) => return outcome,
            },
            (Err(refusal), Some(page)) => {
                let response = Response { status, headers, body: Body::Bytes(page.body.clone()) };
                return self.refuse(Some(response), origin_status, &refusal).await;
            }
            (Err(refusal), None) => {
                return self.refuse(Some(Response::relay(upstream)), status, &refusal).await;
            }
        };
        let own =
            HeaderMap::from_lines(headers.lines().filter(|(name, _)| stored::is_per_client(name)));
        let family = self.view.cached.as_ref().map_or(self.lease.id, |cached| cached.page.family);
        let page = Rc::new(Page::new(request, status, headers, policy, family, body));
        let (outcome, detail) = self.keep(&page, renewed.is_some()).await;
        let mut response = respond::from_page(request, &page, cx.now());
        response.headers.extend(own);
        self.answer(response, origin_status, detail);
        outcome
    }

    /// Keeps from the origin whatever is not in the page's key, so that it cannot shape the page.
    fn edits(&self) -> HeaderEdits {
        let request = self.request;
        let forwarding = request
            .request
            .header_names()
            .split(',')
            .filter(|name| sharing::is_forwarding_header(name));
        let true_value = |name| match name {
            "x-forwarded-for" | "x-real-ip" => (name, request.header("cf-connecting-ip")),
            _ => (name, None),
        };
        let mut wanted: Vec<_> = forwarding.map(true_value).collect();
        wanted.push(("cookie", request.caller.cookies().map(String::from)));
        // The client's own conditions could bring a 304, which would fill nothing.
        if self.validated.is_some() || self.role != Role::Uncached {
            let stored = |name| Some(self.validated?.headers.text(name)?.to_owned());
            wanted.push(("if-none-match", stored("etag")));
            wanted.push(("if-modified-since", stored("last-modified")));
        }
        let mut edits = HeaderEdits::default();
        for (name, value) in wanted.iter().filter(|(name, value)| request.header(name) != *value) {
            edits.set(name, value.as_deref());
        }
        edits
    }

    /// For how long and for whom a response may be stored, or why it may not.
    fn judge(&self, status: u16, headers: &HeaderMap) -> Result<(Policy, Audience), String> {
        let (PageRequest { cx, request, cache, caller, .. }, began) = (self.request, self.began.at);
        let length = headers.text("content-length").and_then(|text| text.parse::<u64>().ok());
        // The origin did not see the headers that `Connection` names, but `Vary` would.
        let connection = self.request.header("connection");
        let hides_headers = origin::named_by_connection(connection.as_deref()).next().is_some();
        let location = headers.text("location").filter(|_| (300..400).contains(&status));
        if request.method() != "GET" || hides_headers {
            return Err("request".into());
        } else if length.is_some_and(|length| length > cache.max_bytes.into()) {
            return Err("too-large".into());
        } else if location.is_some_and(|location| url::is_same_page(cache, request, location)) {
            return Err("redirect-loop".into());
        }
        let jitter = |lifetime| cache.jittered(cx, lifetime);
        let policy = policy::of(cache, status, headers, [began, cx.now()], jitter)?;
        let audience = Directives::of(headers).audience(headers);
        let shared = caller.may_give(cache, audience, &stored::key_headers(cache, headers));
        shared.map(|()| (policy, audience)).map_err(|obstacle| obstacle.detail())
    }

    async fn read_body(&self, upstream: Box<dyn Upstream>) -> Result<Buffered, Outcome> {
        let (cx, cache, status) = (&self.request.cx, self.request.cache, upstream.status());
        let time_left = (self.began.at + cache.origin_timeout.0).saturating_sub(cx.now());
        let length = upstream.header("content-length").and_then(|text| text.parse().ok());
        let sizes = [length.unwrap_or(0), cache.max_bytes as usize];
        let read = cx
            .within(time_left, buffer(cx, upstream.copy_body(), sizes, time_left + TIME_TO_STORE));
        // With a stale copy to fall back on, nothing is sent until the body is known to be whole.
        let has_fallback = self.request.stale_fallback(self.view).is_some();
        let (read, response) = match select(Box::pin(read), cx.sleep(BUFFER_FOR)).await {
            Either::Left((read, _)) => (read, Some(Response::relay(upstream))),
            Either::Right((_, read)) if has_fallback => {
                (read.await, Some(Response::relay(upstream)))
            }
            Either::Right((_, read)) => {
                self.answer(Response::relay(upstream), status, "detail=streamed");
                (read.await, None)
            }
        };
        Err(match read {
            Some(Ok(buffered)) => return Ok(buffered),
            Some(Err(Unread::Broken)) => self.fail(PageError::BrokenBody, None).await,
            Some(Err(Unread::Refused(refusal))) => self.refuse(response, status, refusal).await,
            None if has_fallback => {
                self.fail(PageError::Origin(FetchError::TimedOut.into()), None).await
            }
            None => self.refuse(response, status, "too-slow").await,
        })
    }
}

/// Reads a body, taking its share of memory first: for the stated length, or else as it grows.
async fn buffer(
    cx: &Context,
    mut chunks: Chunks,
    [stated_bytes, max_bytes]: [usize; 2],
    hold_for: Millis,
) -> Result<Buffered, Unread> {
    let (mut bytes, mut permits, mut allowed) = (Vec::new(), Vec::new(), FREE_BYTES);
    let mut chunk = Vec::new();
    loop {
        let needed = stated_bytes.max(bytes.len() + chunk.len());
        if needed > max_bytes {
            return Err(Unread::Refused("too-large"));
        } else if needed > allowed {
            let more = (needed - allowed).max(FREE_BYTES);
            // Bodies that each have a share and wait for more would block each other.
            let wait = if permits.is_empty() { BUFFER_FOR / 2 } else { 0 };
            let permit = cx.bodies().acquire(cx, more, hold_for, wait).await;
            permits.push(permit.ok_or(Unread::Refused("no-memory"))?);
            allowed += more;
        }
        bytes.append(&mut chunk);
        match chunks.next().await {
            Some(next) => chunk = next.map_err(|_| Unread::Broken)?,
            None => return Ok((bytes.into(), permits)),
        }
    }
}
