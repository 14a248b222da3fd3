//! Answers a request from a stored page: whole, in part, or with a 304.

use std::ops::Range;

use super::directives;
use super::stored::{self, Page};
use super::visit::Visit;
use crate::memory::Held;
use weir_platform::http::{self, Body, HeadersExt, Response};
use weir_platform::time::{self, Millis, SECOND};

/// Adds `Cache-Status` (RFC 9211), and counts the answer.
pub fn report(
    visit: &Visit,
    mut response: Response,
    metric: &'static str,
    status: &str,
) -> Response {
    visit.cx.record(metric, visit.cache.name, 1);
    response.headers.add("cache-status", ["weir; ", status].concat());
    if !visit.is_offline.get() {
        return response;
    }
    visit.cx.record("degraded", "cache", 1);
    response.degraded_if(true)
}

/// `status` is the start of `Cache-Status`, to which the time left is added.
pub fn from_held(visit: &Visit, held: &Held, now: Millis, status: &str) -> Response {
    let (metric, sign, seconds) = match held.fresh_until.checked_sub(now) {
        Some(left @ 1..) => ("cache_hit", "", left / SECOND),
        _ => ("cache_stale", "-", (now - held.fresh_until).div_ceil(SECOND).max(1)),
    };
    if held.is_local {
        visit.is_offline.set(true);
    }
    let status = [status, "; ttl=", sign, itoa::Buffer::new().format(seconds)].concat();
    report(visit, from_page(visit, &held.page, now), metric, &status)
}

pub fn from_page(visit: &Visit, page: &Page, now: Millis) -> Response {
    let body = Body::Bytes(page.body.clone());
    let mut response = Response { status: page.status, headers: page.headers.clone(), body };
    let age = now.saturating_sub(page.terms.born_at) / SECOND;
    response.headers.add("age", age.to_string());
    if (200..300).contains(&page.status) && client_has(visit, page) {
        let describes_body =
            |name: &str| name.starts_with("content-") && name != "content-location";
        response.headers.keep(|name| !describes_body(name) || name.contains("security"));
        return Response { status: 304, body: Body::Empty, ..response };
    }
    let length = page.body.len();
    if visit.request.method() == "HEAD" {
        if !stored::is_decoded_by_runtime(&page.headers) && page.status != 204 {
            response.headers.add("content-length", length.to_string());
        }
        return Response { body: Body::Empty, ..response };
    }
    let Some(range) = wanted_range(visit, page) else { return response };
    match page.body.get(range.clone()).filter(|part| !part.is_empty()) {
        Some(part) => Response { status: 206, body: Body::Bytes(part.into()), ..response }
            .with("content-range", format!("bytes {}-{}/{length}", range.start, range.end - 1)),
        None => Response::new(416, Body::Empty).with("content-range", format!("bytes */{length}")),
    }
}

/// RFC 9111, section 4.3.2.
fn client_has(visit: &Visit, page: &Page) -> bool {
    if let Some(etags) = visit.request.header("if-none-match") {
        return http::matches_etag(&etags, page.headers.text("etag"));
    }
    let since = visit.request.header("if-modified-since");
    since.and_then(|text| time::from_http_date(&text)).is_some_and(|since| {
        let modified = page.headers.text("last-modified").or(page.headers.text("date"));
        modified.and_then(time::from_http_date).is_some_and(|modified| modified <= since)
    })
}

/// One range of bytes, which may lie outside the body. Anything else gets the whole page.
fn wanted_range(visit: &Visit, page: &Page) -> Option<Range<usize>> {
    let header = visit.request.header("range")?.to_ascii_lowercase();
    let is_current = |validator: String| {
        let names = ["etag", "last-modified"];
        !validator.starts_with("W/")
            && names.iter().any(|name| page.headers.text(name) == Some(&validator))
    };
    if page.status != 200
        || stored::is_decoded_by_runtime(&page.headers)
        || !visit.request.header("if-range").is_none_or(is_current)
    {
        return None;
    }
    let position = |text| Some(directives::number(text)?.try_into().unwrap_or(usize::MAX));
    let length = page.body.len();
    match header.strip_prefix("bytes=")?.trim().split_once('-')? {
        ("", suffix) => Some(length.saturating_sub(position(suffix)?)..length),
        (first, "") => Some(position(first)?..length),
        (first, last) => {
            let (first, last) = (position(first)?, position(last)?);
            (first <= last).then(|| first..last.saturating_add(1).min(length))
        }
    }
}
