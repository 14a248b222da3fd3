//! A request as the cache sees it, and what memory holds for it.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use crate::config::is_listed;
use crate::memory::{Held, Memory, Moment};
use crate::{Cache, names};
use weir_platform::Context;
use weir_platform::http::{self, Request};
use weir_platform::secrets::digest_parts;
use weir_platform::time::Millis;

const MAX_URL_BYTES: usize = 4096;
/// A variant leads to another only while an origin is changing its `Vary`.
const MAX_VARIANT_DEPTH: usize = 3;

/// How personal a request is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Who {
    Anonymous,
    Cookies,
    Authorized,
}

impl Who {
    /// Marks a page whose answers to such requests cannot be shared.
    pub fn pass(self) -> &'static str {
        match self {
            Self::Anonymous => "pass",
            Self::Cookies => "pass-cookies",
            Self::Authorized => "pass-authorized",
        }
    }
}

/// Belongs to its request: only a [`View`] or other plain data may go to another.
pub struct Visit {
    pub cx: Context,
    pub request: Request,
    pub cache: Cache,
    pub who: Who,
    pub arrived: Cell<Moment>,
    /// Set once Redis has failed it, or a request that it waited on.
    pub is_offline: Cell<bool>,
    key: String,
    can_fill: OnceCell<bool>,
}

/// Where a request's page belongs, and what is there.
#[derive(Clone)]
pub struct View {
    /// `<cache> <URL>`, then a digest for each variant that led here.
    pub key: String,
    pub held: Option<Held>,
    /// No purge that the request must respect can have touched `held`.
    pub is_trusted: bool,
}

impl View {
    /// As `Cache-Status` puts it.
    pub fn why_forwarded(&self) -> &'static str {
        match &self.held {
            Some(_) => "stale",
            None if self.key.split(' ').count() > 2 => "vary-miss",
            None => "uri-miss",
        }
    }
}

impl Visit {
    /// The error is why the cache is bypassed.
    pub fn new(cx: &Context, request: &Request, cache: Cache) -> Result<Rc<Self>, &'static str> {
        if !matches!(request.method(), "GET" | "HEAD") {
            return Err("method");
        } else if request.url().len() > MAX_URL_BYTES {
            return Err("bypass; detail=long-url");
        } else if request.header("upgrade").is_some() {
            return Err("bypass; detail=upgrade");
        }
        let is_personal = |header: String| {
            http::cookies(&header).any(|(name, _)| !is_listed(&cache.ignore_cookies, name))
        };
        let who = if request.header("authorization").is_some() {
            Who::Authorized
        } else if request.header("cookie").is_some_and(is_personal) {
            Who::Cookies
        } else {
            Who::Anonymous
        };
        Ok(Rc::new(Self {
            key: key_of(cache, request, request.path_and_query()),
            arrived: cache.shared.memory.moment(cx).into(),
            cx: cx.clone(),
            request: request.clone(),
            cache,
            who,
            is_offline: Cell::new(false),
            can_fill: OnceCell::new(),
        }))
    }

    pub fn memory(&self) -> &Memory {
        &self.cache.shared.memory
    }

    pub fn target(&self) -> Cow<'_, str> {
        without_ignored_params(self.cache, self.request.path_and_query())
    }

    pub fn selectors(&self, tags: &mut dyn Iterator<Item = &str>) -> String {
        let target = self.target();
        names::list(&[names::of_target(&target), names::of_path(&target)], tags)
    }

    /// Whether the origin's answer to this request could serve others.
    pub fn can_fill(&self) -> bool {
        *self.can_fill.get_or_init(|| {
            let is_absent = |name| self.request.header(name).is_none();
            self.request.method() == "GET"
                && (self.who != Who::Authorized || self.cache.share_authorized)
                && ["range", "if-match", "if-unmodified-since"].into_iter().all(is_absent)
        })
    }

    /// A digest of what the request says in the headers that a page varies by.
    pub fn variant(&self, vary: &[String]) -> String {
        if vary.is_empty() {
            return String::new();
        }
        let describe = |name: &String| {
            let is_dropped = name == "cookie" && self.who == Who::Anonymous;
            match self.request.header(name).filter(|_| !is_dropped) {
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

    /// A URL's key holds the variant that came first, whose `Vary` leads to the others.
    pub fn view(&self, now: Millis) -> View {
        let mut key = self.key.clone();
        for _ in 0..MAX_VARIANT_DEPTH {
            let held = self.memory().get(&key);
            let Some(held) = held.filter(|held| now < held.page.terms.ends_at) else { break };
            let variant = self.variant(&held.page.vary);
            if variant == held.page.variant {
                return View { key, is_trusted: self.trusts(&held), held: Some(held) };
            }
            key = format!("{key} {variant}{}", held.page.family);
        }
        View { key, held: None, is_trusted: false }
    }

    fn trusts(&self, held: &Held) -> bool {
        let (known, arrived) = (self.memory().known(self.cache), self.arrived.get());
        let checked = if held.is_local { held.checked } else { known.checked };
        held.checked.order > arrived.order
            || (held.stamp == known.stamp && checked.covers(arrived, self.cache))
    }

    /// The page, if it is fit to stand in for an origin that cannot be asked. With Redis down
    /// too, nothing can vouch for it: it needs `stale-if-error`, and no purge heard of since.
    pub fn spare(&self, view: &View) -> Option<Held> {
        let stamp = self.memory().known(self.cache).stamp;
        view.held.clone().filter(|held| {
            let terms = &held.page.terms;
            (view.is_trusted
                || (self.is_offline.get() && terms.if_error > 0 && held.stamp == stamp))
                && self.who as u8 <= terms.audience
                && self.cx.now() < held.fresh_until + terms.if_error.max(terms.while_revalidating)
        })
    }

    /// The name of a key's entry in Redis.
    pub fn slot(&self, key: &str) -> String {
        slot_of(self.cache, key)
    }

    /// Requests share work only with those as personal as they are, and only for one key.
    pub fn group(&self, key: &str) -> String {
        digest_parts(&[self.who.pass().as_bytes(), key.as_bytes()])
    }
}

/// The key of `target` on the request's site.
pub fn key_of(cache: Cache, request: &Request, target: &str) -> String {
    // On loopback, each isolate of one site has a port of its own.
    let site = if request.is_on_loopback() { "loopback" } else { request.site() };
    [cache.name, " ", site, &without_ignored_params(cache, target)].concat()
}

pub fn slot_of(cache: Cache, key: &str) -> String {
    digest_parts(&[b"page", cache.version.as_bytes(), key.as_bytes()])
}

pub fn without_ignored_params(cache: Cache, url: &str) -> Cow<'_, str> {
    if cache.ignore_params.is_empty() {
        return url.into();
    }
    let Some((start, query)) = url.split_once('?') else { return url.into() };
    let is_kept =
        |pair: &&str| !is_listed(&cache.ignore_params, pair.split('=').next().unwrap_or_default());
    match query.split('&').filter(is_kept).collect::<Vec<_>>().as_slice() {
        [] => start.into(),
        kept => format!("{start}?{}", kept.join("&")).into(),
    }
}
