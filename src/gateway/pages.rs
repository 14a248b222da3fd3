//! The page cache on a route.

use weir_cache::Cache;
use weir_cache::config::CacheRule;
use weir_cache::page::{Lookup, PageError, Unserved};
use weir_cache::sharing::{Caller, Identifiers};
use weir_platform::Context;
use weir_platform::http::{Request, Response};

use super::config::{LimitedBy, Route};
use super::refusal::refuse;
use crate::app::App;
use crate::problem::Problem;

fn cache_of(app: &'static App, route: &Route) -> Option<Cache> {
    app.caches.find(route.cache.as_deref()?).ok()
}

fn identifiers<'a>(LimitedBy { headers, cookies }: &'a LimitedBy) -> Identifiers<'a> {
    Identifiers { headers, cookies }
}

/// Whether the request says who sent it, by the rules of the route's cache or else the defaults.
pub fn has_credential(app: &'static App, request: &Request, route: &Route) -> bool {
    let (default, limited_by) = (CacheRule::default(), route.limited_by());
    let rule = cache_of(app, route).map_or(&default, |cache| cache.rule);
    let (names, cookie) = (request.header_names(), request.header("cookie"));
    Caller::new(rule, identifiers(&limited_by), names, &cookie.unwrap_or_default()).has_credential()
}

/// `None` unless the route has a cache. Await it before starting the limit check: it may wait for
/// the data centre's cache, and the check would meanwhile go to Redis without the page's read.
pub async fn begin(
    app: &'static App,
    cx: &Context,
    request: &Request,
    route: Option<&Route>,
) -> Option<Lookup> {
    let (cache, limited_by) = (cache_of(app, route?)?, route?.limited_by());
    let is_limited = !route?.limits.is_empty();
    Some(Lookup::begin(cx, request, cache, identifiers(&limited_by), is_limited).await)
}

/// To be awaited together with the limit check.
pub async fn read(lookup: Option<&mut Lookup>) {
    if let Some(lookup) = lookup {
        lookup.read().await;
    }
}

pub async fn serve(cx: &Context, request: &Request, lookup: Lookup) -> Response {
    lookup.serve(cx, request).await.unwrap_or_else(|Unserved { error, headers }| {
        let mut response = refuse(request, error.into());
        response.headers.extend(headers);
        response
    })
}

pub fn abandon(lookup: Lookup) {
    lookup.abandon();
}

impl From<PageError> for Problem {
    fn from(error: PageError) -> Self {
        match error {
            PageError::Origin(error) => error.into(),
            PageError::Status(status) => Self::new(status, error),
            PageError::BrokenBody => Self::new(502, error),
            PageError::OriginBusy | PageError::OriginSpared => Self::outage(error),
        }
    }
}
