//! Calls the origin, and stores what may be stored.

use std::rc::Rc;

use futures_util::future::{Either, select};

use super::fill::{Client, Outcome, Role};
use super::stored::{self, Page};
use super::terms::{self, Refusal};
use super::traffic::PASS_FOR;
use super::visit::{View, Visit, Who};
use super::{PageError, respond};
use crate::memory::{Held, Moment};
use crate::store::{self, Entry, Lease, Release, Written};
use weir_platform::host::FetchError;
use weir_platform::http::{
    Body, BodyError, Forward, HeaderEdits, HeaderMap, HeadersExt, Response, Upstream,
};
use weir_platform::origin::{self, is_failure};
use weir_platform::time::Millis;

/// A body that takes longer is streamed to its client while the cache goes on reading it.
const BUFFER_FOR: Millis = 250;

/// Frameworks build links, or choose the page, from headers that start so. None is in the key.
const FORWARDING_HEADERS: [&str; 12] = [
    "forwarded",
    "front-end-https",
    "x-forwarded",
    "x-host",
    "x-http-host",
    "x-http-method",
    "x-method-override",
    "x-original-",
    "x-real-ip",
    "x-rewrite-",
    "x-scheme",
    "x-url-scheme",
];

struct Fetch<'a> {
    visit: &'a Visit,
    view: &'a View,
    client: &'a Client,
    role: Role,
    /// Redis knows of it only if the role is `Leader`.
    lease: Lease,
    began: Moment,
    /// The copy that the origin is asked to confirm.
    validated: Option<&'a Page>,
}

pub async fn run(visit: &Visit, view: &View, role: Role, client: &Client) -> Outcome {
    if !visit.is_offline.get() {
        return Fetch::new(visit, view, role, client).run().await;
    }
    let Some(_turn) = visit.take_turn().await else {
        return Outcome::Failed(PageError::OriginBusy, None);
    };
    Fetch::new(visit, view, role, client).run().await
}

impl<'a> Fetch<'a> {
    fn new(visit: &'a Visit, view: &'a View, role: Role, client: &'a Client) -> Self {
        let since = visit.memory().known(visit.cache).stamp;
        let lease = match role {
            Role::Leader(lease) => lease,
            _ => Lease { id: store::new_id(&visit.cx), since, replaces: None },
        };
        // A 304 must not revive a purged body, so the copy has to be as recent as the lease.
        let is_current = |held: &&Held| view.is_trusted && held.stamp == lease.since;
        let validated = view.held.as_ref().filter(is_current).map(|held| &*held.page);
        let validated = validated.filter(|page| page.status == 200 && visit.can_fill());
        Self {
            visit,
            view,
            client,
            role,
            lease,
            began: visit.memory().moment(&visit.cx),
            validated,
        }
    }

    async fn run(&self) -> Outcome {
        let visit = self.visit;
        let (sent, timeout) = (visit.request.source().headers(), visit.cache.origin_timeout.0);
        let (target, edits) = (visit.target(), self.edits(&sent));
        let how = Forward { edits, timeout: Some(timeout), skips_cdn_cache: true };
        let forwarded = visit.cache.shared.origin.forward(&visit.cx, &visit.request, &target, how);
        let upstream = match forwarded.await {
            Ok(upstream) => upstream,
            Err(error) => return self.fail(error.into(), None).await,
        };
        let (origin_status, headers) = (upstream.status(), upstream.headers());
        if is_failure(origin_status) && visit.spare(self.view).is_some() {
            return self.fail(PageError::Status(502), Some(origin_status)).await;
        }
        let renewed = self.validated.filter(|_| origin_status == 304);
        let (status, headers) = match renewed {
            Some(page) => (page.status, page.headers_after(headers)),
            None => (origin_status, headers),
        };
        let terms = match self.check_request(&sent, &headers) {
            Ok(()) => terms::of(visit, status, &headers, self.began.at),
            Err(refusal) => Err(refusal),
        };
        let (terms, body) = match (terms, renewed) {
            (Ok(terms), Some(page)) => (terms, page.body.clone()),
            (Ok(terms), None) => match self.read_body(upstream).await {
                Ok(body) => (terms, body),
                Err(outcome) => return outcome,
            },
            (Err(refusal), Some(page)) => {
                let response = Response { status, headers, body: Body::Bytes(page.body.clone()) };
                return self.refuse(response, origin_status, refusal).await;
            }
            (Err(refusal), None) => {
                return self.refuse(Response::relay(upstream), status, refusal).await;
            }
        };
        let own =
            HeaderMap::from_lines(headers.lines().filter(|(name, _)| stored::is_per_client(name)));
        let family = self.view.held.as_ref().map_or(self.lease.id, |held| held.page.family);
        let page = Rc::new(Page::new(visit, status, headers, terms, family, body));
        let (outcome, detail) = self.keep(&page, renewed.is_some()).await;
        let mut response = respond::from_page(visit, &page, visit.cx.now());
        response.headers.extend(own);
        self.answer(response, origin_status, detail);
        outcome
    }

    fn edits(&self, sent: &HeaderMap) -> HeaderEdits {
        let visit = self.visit;
        let mut wanted = Vec::new();
        for (name, _) in sent.lines() {
            // CGI and its heirs read the two alike.
            let plain = name.replace('_', "-");
            if FORWARDING_HEADERS.iter().any(|start| plain.starts_with(start)) {
                let truth = match name {
                    "x-forwarded-for" | "x-real-ip" => sent.text("cf-connecting-ip"),
                    _ => None,
                };
                wanted.push((name, truth));
            }
        }
        // What the key ignores, the origin must not see.
        if visit.who == Who::Anonymous {
            wanted.push(("cookie", None));
        }
        // The client's own conditions could bring a 304, which would fill nothing.
        if self.validated.is_some() || !matches!(self.role, Role::Alone) {
            let stored = |name| self.validated.and_then(|page| page.headers.text(name));
            wanted.push(("if-none-match", stored("etag")));
            wanted.push(("if-modified-since", stored("last-modified")));
        }
        let changed = wanted.into_iter().filter(|(name, value)| sent.text(name) != *value);
        let mut edits = HeaderEdits::default();
        changed.for_each(|(name, value)| edits.set(name, value));
        edits
    }

    fn check_request(&self, sent: &HeaderMap, received: &HeaderMap) -> Result<(), Refusal> {
        let length = received.text("content-length").and_then(|text| text.parse::<u64>().ok());
        // The origin did not see the headers that `Connection` names, but `Vary` would.
        let hides_headers = origin::named_by_connection(sent.text("connection")).next().is_some();
        if self.visit.request.method() != "GET" || hides_headers {
            Err("request")
        } else if length.is_some_and(|length| length > self.visit.cache.max_bytes.into()) {
            Err("too-large")
        } else {
            Ok(())
        }
    }

    async fn read_body(&self, upstream: Box<dyn Upstream>) -> Result<Rc<[u8]>, Outcome> {
        let (cx, cache, status) = (&self.visit.cx, self.visit.cache, upstream.status());
        let time_left = (self.began.at + cache.origin_timeout.0).saturating_sub(cx.now());
        let read = cx.within(time_left, upstream.read(cache.max_bytes as usize));
        // With a stale copy to fall back on, nothing is sent until the body is known to be whole.
        let has_spare = self.visit.spare(self.view).is_some();
        let (read, upstream) = match select(Box::pin(read), cx.sleep(BUFFER_FOR)).await {
            Either::Left((read, _)) => (read, Some(upstream)),
            Either::Right((_, read)) if has_spare => (read.await, Some(upstream)),
            Either::Right((_, read)) => {
                self.answer(Response::relay(upstream), status, "detail=streamed");
                (read.await, None)
            }
        };
        Err(match (read, upstream) {
            (Some(Ok(body)), _) => return Ok(body.into()),
            (Some(Err(BodyError::Broken)), _) => self.fail(PageError::BrokenBody, None).await,
            (None, _) if has_spare => {
                self.fail(PageError::Origin(FetchError::TimedOut.into()), None).await
            }
            (read, Some(upstream)) => {
                let refusal = if read.is_some() { "too-large" } else { "too-slow" };
                self.refuse(Response::relay(upstream), status, refusal).await
            }
            (_, None) => self.pass(self.visit.who == Who::Anonymous).await,
        })
    }

    /// Returns the outcome, and what `Cache-Status` says of it.
    async fn keep(&self, page: &Rc<Page>, is_renewed: bool) -> (Outcome, &'static str) {
        let (visit, memory, key) = (self.visit, self.visit.memory(), &*self.view.key);
        let (cx, terms) = (&visit.cx, &page.terms);
        // One that must be revalidated for every request saves those requests no waiting.
        let is_reusable = cx.now() < terms.fresh_until + terms.while_revalidating;
        if !is_reusable && is_renewed {
            return (self.pass(false).await, "detail=revalidated");
        }
        memory.traffic.set_passed(visit, key, !is_reusable);
        let hold = |stamp, checked, is_local| {
            let (page, id, fresh_until) = (page.clone(), self.lease.id, terms.fresh_until);
            memory.set(
                key,
                Some(Held { page, id, fresh_until, stamp, checked, is_local }),
                checked,
            );
        };
        let since = self.lease.since;
        if visit.is_offline.get() {
            if memory.known(visit.cache).stamp == since {
                // Redis may be down for this isolate alone, and have taken a purge since.
                hold(since, self.began, true);
            }
            return (Outcome::Offline, "detail=redis-down");
        }
        let _permit = store::wait_for_memory(cx, page.body.len()).await;
        let entry = Entry {
            slot: visit.slot(key),
            lease: Some(self.lease),
            fresh_until: terms.fresh_until,
            ends_at: terms.ends_at,
            selectors: page.selectors.clone(),
            payload: page.encode(),
        };
        match store::write(cx, visit.cache, vec![entry]).await {
            Ok(written) if written.results == [Written::Stored] => {
                hold(written.stamp, written.asked, false);
                (Outcome::Again, "stored")
            }
            Ok(_) => (Outcome::Again, "detail=overtaken"),
            Err(_) => {
                visit.is_offline.set(true);
                hold(since, self.began, true);
                (Outcome::Offline, "detail=redis-down")
            }
        }
    }

    /// Gives the client a response that cannot be stored.
    async fn refuse(&self, response: Response, status: u16, refusal: Refusal) -> Outcome {
        self.answer(response, status, &format!("detail={refusal}"));
        match (status, refusal) {
            // These say nothing about the next answer, so one of those waiting tries for all.
            (206 | 304 | 412 | 416 | 429 | 500.., _) | (_, "request") => {
                self.release(Release::default()).await;
                if is_failure(status) { Outcome::Erred(status) } else { Outcome::Again }
            }
            _ => self.pass(self.visit.who == Who::Anonymous).await,
        }
    }

    /// Remembers that requests like this one gain nothing by waiting for each other.
    async fn pass(&self, drops_entry: bool) -> Outcome {
        let (visit, memory) = (self.visit, self.visit.memory());
        memory.traffic.set_passed(visit, &self.view.key, true);
        if drops_entry {
            memory.set(&self.view.key, None, self.began);
        }
        self.release(Release { pass: visit.who.pass(), pass_for: PASS_FOR, drops_entry }).await;
        Outcome::Alone
    }

    async fn fail(&self, error: PageError, status: Option<u16>) -> Outcome {
        self.release(Release::default()).await;
        Outcome::Failed(error, status)
    }

    async fn release(&self, leaves: Release) {
        if let Role::Leader(lease) = self.role {
            let (visit, slot) = (self.visit, self.visit.slot(&self.view.key));
            store::release(&visit.cx, visit.cache, &slot, lease.id, leaves).await;
        }
    }

    fn answer(&self, response: Response, origin_status: u16, detail: &str) {
        let report =
            format!("fwd={}; fwd-status={origin_status}; {detail}", self.view.why_forwarded());
        self.client.answer(|| respond::report(self.visit, response, "cache_miss", &report));
    }
}
