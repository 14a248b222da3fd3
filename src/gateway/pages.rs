//! The page cache on a route.

pub use weir_cache::page::abandon;
use weir_cache::page::{self, Lookup, PageError, Unserved};
use weir_platform::Context;
use weir_platform::http::{Request, Response};

use super::config::Route;
use crate::app::App;
use crate::problem::Problem;

/// `None` unless the route has a cache.
pub async fn look_up(
    app: &'static App,
    cx: &Context,
    request: &Request,
    route: Option<&Route>,
) -> Option<Lookup> {
    let cache = app.caches.find(route?.cache.as_deref()?).ok()?;
    Some(page::look_up(cx, request, cache).await)
}

pub async fn serve(cx: &Context, request: &Request, lookup: Lookup) -> Response {
    page::serve(cx, request, lookup).await.unwrap_or_else(|Unserved { error, headers }| {
        let mut response = Response::from(Problem::from(error));
        response.headers.extend(headers);
        response
    })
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
