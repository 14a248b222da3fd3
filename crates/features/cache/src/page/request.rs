//! A request as the cache sees it, and what memory has for it.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

use weir_platform::Context;
use weir_platform::http::{self, Request};
use weir_platform::secrets::digest_parts;
use weir_platform::time::Millis;

use super::state::Cached;
use super::url::without_ignored_params;
use crate::memory::{CachedPage, Memory, Moment, Source};
use crate::sharing::{Caller, Identifiers, Kind};
use crate::store::{self, Lease, Release};
use crate::{Cache, names};

const MAX_URL_BYTES: usize = 4096;
/// A URL's first variant is under its own key. Each other one has a choice of two among 64 more
/// keys, each named by one character of the variant's digest.
const CHOICES_OF_KEY: usize = 2;

/// Belongs to its request: only a [`View`] or other plain data may go to another.
pub struct PageRequest {
    pub cx: Context,
    pub request: Request,
    pub cache: Cache,
    pub caller: Caller,
    /// Its route has limits, so each request on it calls Redis anyway.
    pub is_limited: bool,
    pub arrived: Cell<Moment>,
    /// Set once Redis has failed it, or a request that it waited on.
    pub is_offline: Cell<bool>,
    /// A lease that it has been given and has not yet used, with the key that it is for.
    pub lease: RefCell<Option<(String, Lease)>>,

    key: String,
}

/// Where a request's page belongs, and what is there.
#[derive(Clone)]
pub struct View {
    /// `<cache> <URL>` and, for any variant but the first, which of the other keys it has.
    pub key: String,
    pub cached: Option<CachedPage>,
    /// No purge that the request must respect can have touched `cached`.
    pub is_vouched_for: bool,
    /// Other variants have both of this one's keys, so it can only replace one of them.
    pub is_taken: bool,
}

impl View {
    /// As `Cache-Status` puts it.
    pub fn why_forwarded(&self) -> &'static str {
        match &self.cached {
            Some(_) => "stale",
            None if self.key.split(' ').count() > 2 => "vary-miss",
            None => "uri-miss",
        }
    }
}

/// Reading a header crosses into JavaScript, so only those that are there are read.
fn header(request: &Request, name: &str) -> Option<String> {
    request
        .header_names()
        .split(',')
        .any(|present| present == name)
        .then(|| request.header(name))?
}

impl PageRequest {
    /// The error is why the cache is bypassed, as `Cache-Status` puts it.
    pub fn new(
        cx: &Context,
        request: &Request,
        cache: Cache,
        route: Identifiers,
        is_limited: bool,
    ) -> Result<Rc<Self>, &'static str> {
        if !matches!(request.method(), "GET" | "HEAD") {
            return Err("method");
        } else if request.url().len() > MAX_URL_BYTES {
            return Err("bypass; detail=long-url");
        }

        if header(request, "upgrade").is_some() {
            return Err("bypass; detail=upgrade");
        }
        let cookie = header(request, "cookie").unwrap_or_default();
        Ok(Rc::new(Self {
            key: key_of(cache, request, request.path_and_query()),
            caller: Caller::new(&cache, route, request.header_names(), &cookie),
            arrived: cache.shared.memory.moment(cx).into(),
            cx: cx.clone(),
            request: request.clone(),
            cache,
            is_limited,
            is_offline: Cell::new(false),
            lease: RefCell::new(None),
        }))
    }

    pub fn header(&self, name: &str) -> Option<String> {
        header(&self.request, name)
    }

    pub fn memory(&self) -> &Memory {
        &self.cache.shared.memory
    }

    pub fn target(&self) -> Cow<'_, str> {
        without_ignored_params(&self.cache, self.request.path_and_query())
    }

    pub fn selectors(&self, tags: &mut dyn Iterator<Item = &str>) -> String {
        let target = self.target();
        names::list(&[names::of_target(&target), names::of_path(&target)], tags)
    }

    /// Whether the origin's answer to this request could serve others.
    pub fn can_fill(&self) -> bool {
        let is_absent = |name| self.header(name).is_none();
        self.request.method() == "GET"
            && self.caller.may_give_any(&self.cache).is_ok()
            && ["range", "if-match", "if-unmodified-since"].into_iter().all(is_absent)
    }

    /// A digest of what the request says in the headers that a page varies by.
    pub fn variant(&self, vary: &[String]) -> String {
        if vary.is_empty() {
            return String::new();
        }
        let describe = |name: &String| {
            let value = match &**name {
                "cookie" => self.caller.cookies().map(String::from),
                _ => self.header(name),
            };
            match value {
                None => format!("{name}\n"),
                Some(value) if name == "accept-language" || name == "accept-encoding" => {
                    let members: Vec<_> = http::list(&value).collect();
                    format!("{name}:{}\n", members.join(",").to_ascii_lowercase())
                }
                Some(value) => format!("{name}:{value}\n"),
            }
        };
        self.cache.shared.secrets.hash(&[&vary.iter().map(describe).collect::<String>()])
    }

    /// Looks under the URL's key, whose page's `Vary` may lead on to another.
    pub fn view(&self, now: Millis) -> View {
        let look = |key: String| {
            let cached = self.memory().get(&key).filter(|cached| now < cached.page.policy.ends_at);
            let is_own =
                |cached: &CachedPage| self.variant(&cached.page.vary) == cached.page.variant;
            let is_taken = cached.as_ref().is_some_and(|cached| !is_own(cached));
            let is_vouched_for = cached.as_ref().is_some_and(|cached| self.is_vouched_for(cached));
            View { key, cached, is_vouched_for, is_taken }
        };
        let mut view = look(self.key.clone());
        let Some(first) = view.cached.take_if(|_| view.is_taken) else { return view };
        let (variant, family) = (self.variant(&first.page.vary), first.page.family);
        for choice in 0..CHOICES_OF_KEY {
            // Version 0.1 gave every variant a key of its own.
            let name = variant.get(choice..=choice).filter(|_| first.page.audience.is_some());
            view = look(format!("{} {}{family}", self.key, name.unwrap_or(&variant)));
            if !view.is_taken {
                return view;
            }
        }
        View { cached: None, is_vouched_for: false, ..view }
    }

    fn is_vouched_for(&self, cached: &CachedPage) -> bool {
        let (known, arrived) = (self.memory().known(self.cache), self.arrived.get());
        let is_recent = match cached.source {
            Source::Redis => known.checked.covers(arrived, self.cache),
            Source::Unchecked(since) => {
                known.checked.order > since.order && known.checked.covers(arrived, self.cache)
            }
            Source::Outage => cached.checked.covers(arrived, self.cache),
        };
        cached.checked.order > arrived.order || (cached.stamp == known.stamp && is_recent)
    }

    /// What the page in `view` is good for.
    pub fn appraise(&self, view: &View, now: Millis) -> Cached {
        let Some(CachedPage { page, fresh_until, .. }) = &view.cached else {
            return Cached::Missing;
        };
        if self.caller.may_take(page.audience(), &page.vary).is_err() {
            Cached::NotForCaller
        } else if !view.is_vouched_for {
            Cached::Unvouched
        } else if now < *fresh_until {
            Cached::Fresh
        } else if now < fresh_until + page.policy.while_revalidating {
            Cached::Stale
        } else {
            Cached::Expired
        }
    }

    /// The page, if it is fit to stand in for an origin that cannot be asked. With Redis down
    /// too, nothing can vouch for it: it needs `stale-if-error`, and no purge heard of since.
    pub fn stale_fallback(&self, view: &View) -> Option<CachedPage> {
        let stamp = self.memory().known(self.cache).stamp;
        view.cached.clone().filter(|CachedPage { page, fresh_until, stamp: its_stamp, .. }| {
            let policy = &page.policy;
            let is_allowed = self.is_offline.get() && policy.if_error > 0 && *its_stamp == stamp;
            (view.is_vouched_for || is_allowed)
                && self.caller.may_take(page.audience(), &page.vary).is_ok()
                && self.cx.now() < fresh_until + policy.if_error.max(policy.while_revalidating)
        })
    }

    /// The name of a key's record in Redis.
    pub fn slot(&self, key: &str) -> String {
        names::page_slot(&self.cache, key)
    }

    /// Hit-for-pass marker: the last response to a request of this kind could not be cached.
    pub fn pass_marker(&self) -> &'static str {
        match self.caller.kind() {
            Kind::Ordinary => "pass",
            Kind::OtherHeaders => "pass-headers",
            Kind::Credential => "pass-credential",
            Kind::Authorization => "pass-authorized",
        }
    }

    /// Requests share work only with those of their kind, and only for one key.
    pub fn group(&self, key: &str) -> String {
        digest_parts(&[self.pass_marker().as_bytes(), key.as_bytes()])
    }

    /// Frees a lease that this request will not use, so that nobody waits for it to run out.
    pub fn give_lease_back(&self) {
        if let Some((key, lease)) = self.lease.take() {
            let (cx, cache, slot) = (self.cx.clone(), self.cache, self.slot(&key));
            self.cx.spawn(async move {
                store::release(&cx, cache, &slot, lease.id, Release::default()).await;
            });
        }
    }
}

/// The key of `target` on the request's site.
pub fn key_of(cache: Cache, request: &Request, target: &str) -> String {
    // On loopback, each isolate of one site has a port of its own.
    let site = if request.is_on_loopback() { "loopback" } else { request.site() };
    [cache.name, " ", site, &without_ignored_params(&cache, target)].concat()
}
