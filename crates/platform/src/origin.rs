//! The site behind Weir, and the rules for every request to it and every response from it.

use crate::host::{FetchError, Fetched};
use crate::http::{self, Forward, HeaderEdits, HeadersExt, Outgoing, Request, Upstream};
use crate::secrets::Secrets;
use crate::{Checked, Context, Invalid};

const SECRET_HEADER: &str = "weir-origin-secret";
/// The host of cron's requests to a bound origin, when the config names none.
const UNNAMED_ORIGIN: &str = "https://origin.invalid";

/// Headers that concern one connection, besides those that `Connection` names.
pub const HOP_BY_HOP: [&str; 10] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authentication-info",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// What a client must not tell the origin: claims about the public URL, which an origin might
/// believe over Weir's, and what is meant for a proxy.
const NEVER_THE_CLIENTS: [&str; 11] = [
    "forwarded",
    "x-forwarded-host",
    "x-forwarded-port",
    "x-forwarded-proto",
    "x-forwarded-protocol",
    "x-forwarded-scheme",
    "x-forwarded-server",
    "x-forwarded-ssl",
    SECRET_HEADER,
    "proxy-authorization",
    "proxy-connection",
];

pub struct Origin {
    /// The config's `origin`. Without it, a request goes to its own URL.
    pub url: Option<&'static str>,
    /// Whether a service binding or a wrapped handler takes the requests, in place of the network.
    pub is_bound: bool,
    /// `WEIR_ORIGIN_SECRET`.
    pub secret: Option<String>,
    pub secrets: &'static Secrets,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OriginError {
    #[error("weir.toml names no `origin`; the API is at /_weir/v1")]
    NotSet,
    #[error("the origin {0}")]
    Fetch(#[from] FetchError),
}

/// Whether the status says that the origin is down. Cloudflare answers with 520 to 530 when it
/// cannot reach the origin, where a local fetch would throw.
pub fn is_failure(status: u16) -> bool {
    matches!(status, 500 | 502..=504 | 520..=530)
}

/// Checks a setting that is a whole URL, or a path on the origin.
pub fn check_target(field: &str, target: &str, has_origin: bool) -> Checked {
    if target.trim().starts_with('/') {
        let advice =
            "must be a whole URL, since `origin` is not set; for a path, `origin` must be set";
        return Invalid::unless(has_origin, field, advice);
    }
    // The path and query may hold what a base URL may not.
    let site: Vec<&str> = target.split(['/', '?']).take(3).collect();
    let checked = http::base_url(&site.join("/")).map(drop);
    checked.map_err(|cause| Invalid::new(field, format!("starts with no /, so it {cause}")))
}

impl Origin {
    /// Sends a client's request on. `target` is its path, with some or all of its query.
    pub async fn forward(
        &self,
        cx: &Context,
        request: &Request,
        target: &str,
        mut how: Forward,
    ) -> Result<Box<dyn Upstream>, OriginError> {
        // No zone stands behind these hosts: Weir would be calling itself.
        let has_no_zone = || request.is_on_loopback() || request.host().ends_with(".workers.dev");
        if self.url.is_none() && !self.is_bound && has_no_zone() {
            return Err(OriginError::NotSet);
        }
        // The path starts with a slash, so it cannot change the host.
        let url = [self.url.unwrap_or(request.site()), target].concat();
        self.edit_request(request, &mut how.edits);
        cx.spend_subrequest()?;
        let forwarded = request.source().forward(&url, how).await.map_err(OriginError::from);
        let mut upstream = forwarded.inspect_err(|error| cx.warn("origin_failed", error))?;
        if let status @ 520..=530 = upstream.status() {
            cx.warn("origin_failed", format_args!("the origin could not be reached ({status})"));
        }
        let edits = self.response_edits(request, &*upstream);
        if !edits.is_empty() {
            upstream.edit_headers(edits);
        }
        Ok(upstream)
    }

    /// Makes a request of Weir's own, whose `url` is whole or is a path on the origin. Only one
    /// that goes to the origin carries the secret.
    pub async fn fetch(&self, cx: &Context, mut request: Outgoing) -> Fetched {
        let (base, target) = (self.url.unwrap_or(UNNAMED_ORIGIN), request.url.trim());
        request.url = [if target.starts_with('/') { base } else { "" }, target].concat();
        request.is_to_origin = http::below(site_of(base), &request.url).is_some();
        if let Some(secret) = self.secret.as_ref().filter(|_| request.is_to_origin) {
            request.headers.set(SECRET_HEADER, secret);
        }
        cx.fetch(request).await
    }

    /// Whether a handler that Weir wraps can be given the client's own request, whose URL already
    /// has the true host and scheme.
    pub fn needs_no_copy(&self, request: &Request) -> bool {
        self.url.is_none() && self.secret.is_none() && self.withheld(request).is_empty()
    }

    fn edit_request(&self, request: &Request, edits: &mut HeaderEdits) {
        edits.removed.extend(self.withheld(request));
        // The reply to a TRACE would show the secret to the client.
        let secret = self.secret.as_deref().filter(|_| request.method() != "TRACE");
        let own = [("x-forwarded-host", request.host()), ("x-forwarded-proto", request.scheme())];
        for (name, value) in own.into_iter().chain(secret.map(|secret| (SECRET_HEADER, secret))) {
            edits.added.retain(|(added, _)| added != name);
            edits.added.push((name.into(), value.into()));
        }
    }

    /// The names of the request's headers that are not to be passed on.
    fn withheld(&self, request: &Request) -> Vec<String> {
        // CGI and its heirs read an underscore as a dash.
        let is_same = |(sent, listed): (u8, u8)| sent == listed || (sent, listed) == (b'_', b'-');
        let mut withheld = Vec::new();
        for name in request.header_names().split(',') {
            let is_withheld = match name {
                "connection" => {
                    withheld.extend(named_by_connection(request.header(name).as_deref()));
                    false
                }
                "authorization" => {
                    request.header(name).is_some_and(|value| self.secrets.is_weir_key(&value))
                }
                _ => NEVER_THE_CLIENTS.iter().any(|listed| {
                    listed.len() == name.len() && name.bytes().zip(listed.bytes()).all(is_same)
                }),
            };
            withheld.extend(is_withheld.then(|| name.into()));
        }
        withheld
    }

    /// Takes out what was meant for Weir alone, and puts the public host for the origin's own.
    fn response_edits(&self, request: &Request, upstream: &dyn Upstream) -> HeaderEdits {
        let mut edits = HeaderEdits::default();
        let for_proxies = ["proxy-connection", "proxy-authenticate"].into_iter();
        let present = for_proxies.filter(|name| upstream.header(name).is_some());
        edits.removed.extend(present.map(String::from));
        edits.removed.extend(named_by_connection(upstream.header("connection").as_deref()));
        if !edits.is_empty() {
            edits.set("connection", None);
        }
        let Some(origin) = self.url else { return edits };
        // A client that followed the origin's own URL would go around Weir.
        for name in ["location", "content-location"] {
            if let Some(url) = upstream.header(name)
                && let Some(target) = on_origin(origin, &url)
            {
                edits.set(name, Some(&[request.site(), target].concat()));
            }
        }
        let has_domain = |cookies: String| cookies.to_ascii_lowercase().contains("domain");
        if upstream.header("set-cookie").is_some_and(has_domain)
            && let Some(origin) = http::parse_url(origin)
        {
            edits.set("set-cookie", None);
            for (name, cookie) in upstream.headers().lines().filter(|line| line.0 == "set-cookie") {
                let hosts = (origin.host().unwrap_or_default(), request.host_name());
                edits.added.push((name.into(), for_public_host(cookie, hosts)));
            }
        }
        edits
    }
}

/// What follows the origin in a URL that leads to it. Behind a proxy that ends TLS, an origin may
/// take itself for `http:`.
fn on_origin<'a>(origin: &str, url: &'a str) -> Option<&'a str> {
    let in_any_scheme = || {
        let url = url.strip_prefix("http:").unwrap_or(url);
        http::below(origin.strip_prefix("https:")?, url)
    };
    http::below(origin, url).or_else(in_any_scheme)
}

/// The scheme and host of a base URL.
fn site_of(base: &str) -> &str {
    base.match_indices('/').nth(2).and_then(|(at, _)| base.get(..at)).unwrap_or(base)
}

/// The headers that a `Connection` header marks as not to be passed on.
pub fn named_by_connection(connection: Option<&str>) -> impl Iterator<Item = String> {
    http::list(connection.unwrap_or_default()).map(str::to_ascii_lowercase).filter(|name| {
        // A client must not hide who it is, nor an origin that a response is private.
        let is_protected = ["cf-", "x-forwarded-", "x-real-ip", "set-cookie", "content-", "vary"]
            .iter()
            .any(|start| name.starts_with(start));
        let is_option = name == "close" || HOP_BY_HOP.contains(&&**name);
        !is_protected && !is_option && !name.ends_with("cache-control")
    })
}

/// Drops a cookie's `Domain` if it covers the origin's host but not the public one, because a
/// browser would refuse that cookie. Without it, the cookie belongs to the public host.
fn for_public_host(cookie: &str, (origin_host, public_host): (&str, &str)) -> String {
    let is_origins_domain = |attribute: &str| {
        let (name, domain) = attribute.split_once('=').unwrap_or_default();
        let domain = format!(".{}", domain.trim().trim_start_matches('.')).to_ascii_lowercase();
        let covers = |host: &str| format!(".{host}").to_ascii_lowercase().ends_with(&domain);
        name.trim().eq_ignore_ascii_case("domain") && covers(origin_host) && !covers(public_host)
    };
    let parts = cookie.split(';').enumerate();
    let kept = parts.filter(|(at, part)| *at == 0 || !is_origins_domain(part));
    kept.map(|(_, part)| part).collect::<Vec<_>>().join(";")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cookie_loses_only_a_domain_that_browsers_would_refuse() {
        let rewrite = |cookie| for_public_host(cookie, ("app.host.test", "www.site.test"));
        assert_eq!(rewrite("a=1; Domain=app.host.test; Path=/"), "a=1; Path=/");
        assert_eq!(rewrite("a=1;domain = .HOST.test"), "a=1");
        for kept in ["a=1; Domain=site.test", "a=1; Domain=ost.test", "domain=app.host.test"] {
            assert_eq!(rewrite(kept), kept);
        }
    }
}
