//! Whether a response may be stored, and for how long (RFC 9111, sections 3 and 4.2).

use serde::{Deserialize, Serialize};

use super::directives::{self, Directives};
use crate::MAX_TAGS;
use crate::config::{CacheRule, MAX_TTL};
use weir_platform::http::{HeaderMap, HeadersExt};
use weir_platform::time::{self, MINUTE, Millis, SECOND};

/// How long a stale page is kept so that a 304 can renew it.
const KEPT_TO_REVALIDATE: Millis = 5 * MINUTE;
const MAX_VARY_NAMES: usize = 32;

#[derive(Debug, Serialize, Deserialize)]
pub struct Policy {
    /// When its age was zero.
    pub born_at: Millis,
    pub fresh_until: Millis,
    /// How long after its freshness it may be served during a refresh, or when the origin fails.
    pub while_revalidating: Millis,
    pub if_error: Millis,
    pub ends_at: Millis,
}

/// Why a response is not stored, as `Cache-Status` names it.
pub type Refusal = &'static str;

/// `asked_at` is when the origin was called, and `jitter` may shorten a lifetime.
pub fn of(
    cache: &CacheRule,
    status: u16,
    headers: &HeaderMap,
    [asked_at, now]: [Millis; 2],
    jitter: impl FnOnce(Millis) -> Millis,
) -> Result<Policy, Refusal> {
    let control = Directives::of(headers);
    check_shareable(status, headers, &control)?;

    let date = headers.text("date").and_then(time::from_http_date);
    let expires = headers
        .text("expires")
        .filter(|_| !control.is_targeted)
        .map(|text| time::from_http_date(text).unwrap_or(0).saturating_sub(date.unwrap_or(now)));
    let stated = control.lifetime().or(expires);
    let lifetime = match stated {
        _ if control.has("no-cache") => 0,
        Some(lifetime) => lifetime,
        None => lifetime_by_rule(cache, status, headers).ok_or("no-freshness")?,
    };

    let age = initial_age(headers, date.filter(|_| stated.is_some()), asked_at, now);
    let born_at = now.saturating_sub(age);
    let fresh_until = match lifetime.checked_sub(age) {
        Some(left) => now + jitter(left.min(cache.max_ttl.millis())),
        None => born_at + lifetime,
    };
    let must_revalidate =
        ["must-revalidate", "proxy-revalidate", "no-cache"].iter().any(|name| control.has(name));
    // `s-maxage` implies `proxy-revalidate`, which only the origin itself can relax.
    let takes_rule = !control.has("s-maxage") && lifetime > 0 && status < 400;
    let window = |name, by_rule: Millis| match must_revalidate {
        true => 0,
        false => control.span(name).unwrap_or(if takes_rule { by_rule } else { 0 }).min(MAX_TTL),
    };
    let while_revalidating = window("stale-while-revalidate", cache.stale_while_revalidate.0);
    let if_error = window("stale-if-error", cache.stale_if_error.0);
    let has_validator = headers.text("etag").or(headers.text("last-modified")).is_some();
    let revalidation = if has_validator && status == 200 { KEPT_TO_REVALIDATE } else { 0 };
    let ends_at = fresh_until + while_revalidating.max(if_error).max(revalidation);
    if ends_at <= now {
        return Err("stale");
    }
    Ok(Policy { born_at, fresh_until, while_revalidating, if_error, ends_at })
}

fn check_shareable(status: u16, headers: &HeaderMap, control: &Directives) -> Result<(), Refusal> {
    let is_known = matches!(status, 200..=205 | 300..=303 | 307 | 308 | 400..=417 | 500..=505);
    let vary = || headers.list("vary");
    let content_type = headers.text("content-type").unwrap_or_default().to_ascii_lowercase();
    Err(match status {
        // These answer one request's conditions, or one client's behaviour.
        ..200 | 206 | 304 | 407 | 412 | 416 | 428 | 429 | 431 | 511 | 600.. => "status",
        _ if control.has("private") => "private",
        _ if control.has("must-understand") && !is_known => "status",
        _ if control.has("no-store") && !control.has("must-understand") => "no-store",
        _ if headers.text("set-cookie").is_some() => "set-cookie",
        _ if vary().any(|name| name == "*" || !is_plain_name(name)) => "vary",
        _ if vary().count() > MAX_VARY_NAMES => "vary",
        _ if directives::tags(headers).count() > MAX_TAGS => "too-many-tags",
        _ if content_type.starts_with("text/event-stream") => "stream",
        _ => return Ok(()),
    })
}

fn is_plain_name(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

fn lifetime_by_rule(cache: &CacheRule, status: u16, headers: &HeaderMap) -> Option<Millis> {
    let ttl = cache.ttl.map(|ttl| ttl.millis());
    let mut pragma = headers.list("pragma");
    match status {
        _ if pragma.any(|member| member.eq_ignore_ascii_case("no-cache")) => None,
        200 | 203 | 204 | 300 | 301 | 308 => ttl,
        404 | 410 => Some(cache.not_found_ttl.millis().min(ttl.unwrap_or(MAX_TTL))),
        _ => None,
    }
}

fn initial_age(headers: &HeaderMap, date: Option<Millis>, asked_at: Millis, now: Millis) -> Millis {
    // `Date` is rounded down, so only whole seconds show that time has passed.
    let apparent = date.map_or(0, |date| now.saturating_sub(date) / SECOND * SECOND);
    let stated = headers.list("age").next().and_then(directives::seconds);
    apparent.max(stated.map_or(0, |age| age + now.saturating_sub(asked_at)))
}

#[cfg(test)]
mod tests {
    use weir_platform::config::Span;

    use super::*;

    fn policy(rule: &CacheRule, control: &str) -> Result<Policy, Refusal> {
        let headers = HeaderMap::from_lines([("cache-control", control)]);
        of(rule, 200, &headers, [0, 0], |lifetime| lifetime)
    }

    #[test]
    fn max_ttl_caps_what_the_origin_states() {
        let rule = CacheRule { max_ttl: Span(MINUTE), ..CacheRule::default() };
        assert_eq!(policy(&rule, "s-maxage=31536000").unwrap().fresh_until, MINUTE);
        assert_eq!(policy(&rule, "s-maxage=5").unwrap().fresh_until, 5 * SECOND);
    }

    #[test]
    fn a_refusal_names_its_cause() {
        for (control, cause) in
            [("private", "private"), ("", "no-freshness"), ("max-age=0", "stale")]
        {
            assert_eq!(policy(&CacheRule::default(), control).unwrap_err(), cause);
        }
    }
}
