//! The gateway's shared HTTP cache (RFC 9111).
//!
//! Every answer comes from isolate memory or straight from the origin. `state` decides each step.
//! When memory will not do, `read` brings the page from the data centre's cache or from Redis, or
//! `fill` and `fetch` bring it from the origin, and the request looks again. `policy` says how long
//! a response may be stored, and `respond` shapes the answer.

mod directives;
mod fetch;
mod fill;
mod keep;
mod policy;
mod read;
mod request;
mod resolve;
mod respond;
mod state;
mod stored;
mod traffic;
pub mod url;

use std::rc::Rc;

pub(crate) use stored::Page;
pub(crate) use traffic::Traffic;
use weir_platform::Context;
use weir_platform::http::{HeaderMap, Request, Response};
use weir_platform::origin::OriginError;

use self::request::PageRequest;
use self::resolve::Progress;
use self::state::Cached;
use crate::memory::CachedPage;
use crate::sharing::Identifiers;
use crate::{Cache, names, store};

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum PageError {
    #[error(transparent)]
    Origin(#[from] OriginError),
    /// With the status that the client is to get.
    #[error("the origin failed")]
    Status(u16),
    #[error("the origin's response broke off")]
    BrokenBody,
    #[error("Redis is down, and the origin is busy")]
    OriginBusy,
    #[error("Redis is down, and this cache spares its origin")]
    OriginSpared,
}

/// Why there is no page, and the headers that the error's response is to have.
pub struct Unserved {
    pub error: PageError,
    pub headers: HeaderMap,
}

pub type Served = Result<Response, Unserved>;

/// A request on its way through a cache: [`Self::begin`], [`Self::read`], and then
/// [`Self::serve`] or [`Self::abandon`].
pub struct Lookup(Stage);

enum Stage {
    /// With the reason, as `Cache-Status` puts it.
    Bypass(Cache, &'static str),
    /// The common case under load, which skips the state machine.
    Fresh(Rc<PageRequest>, CachedPage),
    Open(Rc<PageRequest>, Progress),
}

impl Lookup {
    /// Looks in memory, and then in the data centre's cache. It asks nothing of Redis.
    pub async fn begin(
        cx: &Context,
        request: &Request,
        cache: Cache,
        route: Identifiers<'_>,
        is_limited: bool,
    ) -> Self {
        let request = match PageRequest::new(cx, request, cache, route, is_limited) {
            Ok(request) => request,
            Err(why) => return Self(Stage::Bypass(cache, why)),
        };
        let now = request.arrived.get().at;
        let view = request.view(now);
        Self(match (request.appraise(&view, now), view.cached) {
            (Cached::Fresh, Some(cached)) => Stage::Fresh(request, cached),
            _ => {
                let is_from_edge = Box::pin(read::from_edge(&request)).await;
                Stage::Open(request, Progress { is_from_edge, ..Progress::default() })
            }
        })
    }

    /// Asks Redis, if that is the next step. It runs beside the route's limits, so that they
    /// share a trip, and so it must not call the origin.
    pub async fn read(&mut self) {
        if let Stage::Open(request, progress) = &mut self.0 {
            Box::pin(resolve::read_if_next(request, progress)).await;
        }
    }

    /// The limits admitted the request.
    pub async fn serve(self, cx: &Context, request: &Request) -> Served {
        match self.0 {
            Stage::Fresh(request, cached) => {
                let now = request.arrived.get().at;
                read::confirm_ahead(&request, now);
                Ok(respond::from_cached(&request, &cached, now, "hit; detail=memory"))
            }
            Stage::Bypass(cache, why) => {
                let metric =
                    if why == "method" { "cache_bypass_method" } else { "cache_bypass_other" };
                Box::pin(resolve::bypass(cx, request, cache, why, metric)).await
            }
            Stage::Open(request, progress) => Box::pin(resolve::run(&request, progress)).await,
        }
    }

    /// The limits refused the request.
    pub fn abandon(self) {
        if let Stage::Open(request, _) = self.0 {
            request.give_lease_back();
        }
    }
}

impl Cache {
    /// False only if it is sure that no page is stored for `target` on the request's site.
    pub async fn may_hold_page(self, cx: &Context, request: &Request, target: &str) -> bool {
        let (key, memory) = (request::key_of(self, request, target), &self.shared.memory);
        // Redis may have evicted a page that is still served from memory.
        if memory.get(&key).is_some_and(|cached| cached.stamp == memory.known(self).stamp) {
            return true;
        }
        let peeked = store::peek(cx, self, &[&names::page_slot(&self, &key)]).await;
        peeked.ok().is_none_or(|peeked| peeked.result.iter().any(|record| record.is_in_use))
    }
}
