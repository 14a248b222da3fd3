//! Whether a response may be stored, for whom, and for how long (RFC 9111, sections 3 and 4.2).

use serde::{Deserialize, Serialize};

use super::directives::{self, Directives};
use super::visit::{Visit, Who};
use crate::MAX_TAGS;
use crate::config::MAX_TTL;
use weir_platform::http::{HeaderMap, HeadersExt};
use weir_platform::time::{self, MINUTE, Millis, SECOND};

/// How long a stale page is kept so that a 304 can renew it.
const KEPT_TO_REVALIDATE: Millis = 5 * MINUTE;
const MAX_VARY_NAMES: usize = 32;

#[derive(Serialize, Deserialize)]
pub struct Terms {
    /// When its age was zero.
    pub born_at: Millis,
    pub fresh_until: Millis,
    /// How long after its freshness it may be served during a refresh, or when the origin fails.
    pub while_revalidating: Millis,
    pub if_error: Millis,
    pub ends_at: Millis,
    /// The most personal request that it may answer, as a [`Who`].
    pub audience: u8,
}

/// Why a response is not stored, as `Cache-Status` names it.
pub type Refusal = &'static str;

/// `asked_at` is when the origin was called.
pub fn of(
    visit: &Visit,
    status: u16,
    headers: &HeaderMap,
    asked_at: Millis,
) -> Result<Terms, Refusal> {
    let (cache, now) = (visit.cache, visit.cx.now());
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
        None => lifetime_by_rule(visit, status, headers).ok_or("no-freshness")?,
    };
    let audience = audience(&control, stated.is_some() && lifetime > 0);
    match visit.who {
        Who::Authorized if !cache.share_authorized || audience < Who::Authorized => {
            return Err("authorization");
        }
        Who::Cookies if audience < Who::Cookies => return Err("cookie"),
        _ => {}
    }

    let age = initial_age(headers, date.filter(|_| stated.is_some()), asked_at, now);
    let born_at = now.saturating_sub(age);
    let fresh_until = match lifetime.checked_sub(age) {
        Some(left) => now + cache.jittered(&visit.cx, left.min(MAX_TTL)),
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
    let audience = audience as u8;
    Ok(Terms { born_at, fresh_until, while_revalidating, if_error, ends_at, audience })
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

fn lifetime_by_rule(visit: &Visit, status: u16, headers: &HeaderMap) -> Option<Millis> {
    let ttl = visit.cache.ttl.map(|ttl| ttl.millis());
    let mut pragma = headers.list("pragma");
    match status {
        _ if pragma.any(|member| member.eq_ignore_ascii_case("no-cache")) => None,
        200 | 203 | 204 | 300 | 301 | 308 => ttl,
        404 | 410 => Some(visit.cache.not_found_ttl.millis().min(ttl.unwrap_or(MAX_TTL))),
        _ => None,
    }
}

/// An origin that says nothing about caching may never have thought about who else sees a page.
fn audience(control: &Directives, is_stated_fresh: bool) -> Who {
    let is_marked_shared =
        ["public", "s-maxage", "must-revalidate"].iter().any(|name| control.has(name));
    let is_stated = is_stated_fresh || control.has("s-maxage");
    match (is_stated, is_marked_shared) {
        (true, true) => Who::Authorized,
        (true, false) => Who::Cookies,
        (false, _) => Who::Anonymous,
    }
}

fn initial_age(headers: &HeaderMap, date: Option<Millis>, asked_at: Millis, now: Millis) -> Millis {
    // `Date` is rounded down, so only whole seconds show that time has passed.
    let apparent = date.map_or(0, |date| now.saturating_sub(date) / SECOND * SECOND);
    let stated = headers.list("age").next().and_then(directives::seconds);
    apparent.max(stated.map_or(0, |age| age + now.saturating_sub(asked_at)))
}
