//! Pages on other origins: their preflights, and what they may read of Weir's own answers.

use weir_platform::http::{Body, HeadersExt, Request, Response};

const EXPOSED: &str = "RateLimit, RateLimit-Policy, Retry-After, X-RateLimit-Limit, \
                       X-RateLimit-Remaining, X-RateLimit-Reset, Weir-Degraded";

/// The method that a preflight asks about. A browser's has no body and no credentials. Any other
/// is an ordinary request, because some origins act on those whatever the method.
pub fn preflight_method(request: &Request) -> Option<String> {
    let is_bare = || {
        let carriers = ["authorization", "cookie", "transfer-encoding", "content-type"];
        carriers.iter().all(|name| request.header(name).is_none())
            && request.header("content-length").is_none_or(|length| length == "0")
    };
    let is_preflight =
        request.method() == "OPTIONS" && request.header("origin").is_some() && is_bare();
    is_preflight.then(|| request.header("access-control-request-method"))?
}

/// Lets any page read a refusal, which holds nothing of the origin's. For other responses the
/// origin decides, and a page that it allows can read the limits' headers too.
pub fn let_pages_read(request: &Request, response: &mut Response) {
    let is_own = response.status >= 400 && matches!(response.body, Body::Text(_));
    if !is_own && !response.headers.contains_key("ratelimit-policy") {
        return;
    }
    let Some(page) = request.header("origin") else { return };
    if is_own {
        // Not `*`, which browsers refuse for a request with cookies.
        response.headers.set("access-control-allow-origin", page);
        response.headers.set("access-control-allow-credentials", "true");
        response.headers.add("vary", "Origin");
    }
    expose_limit_headers(response);
}

pub fn expose_limit_headers(response: &mut Response) {
    response.headers.add("access-control-expose-headers", EXPOSED);
}
