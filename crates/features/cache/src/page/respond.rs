//! Answers a request from a stored page: whole, in part, or with a 304.

use std::ops::Range;

use super::directives;
use super::request::PageRequest;
use super::stored::{self, Page};
use super::url;
use crate::memory::{CachedPage, Source};
use weir_platform::http::{self, Body, HeaderEdits, HeadersExt, Response};
use weir_platform::time::{self, Millis, SECOND};

/// Adds `Cache-Status` (RFC 9211), and counts the answer.
pub fn report(
    request: &PageRequest,
    mut response: Response,
    metric: &'static str,
    status: &str,
) -> Response {
    request.cx.record(metric, request.cache.name, 1);
    if (300..400).contains(&response.status) {
        restore_ignored_params(request, &mut response);
    }
    response.headers.add("cache-status", ["weir; ", status].concat());
    if !request.is_offline.get() {
        return response;
    }
    request.cx.record("degraded", "cache", 1);
    response.degraded_if(true)
}

fn restore_ignored_params(request: &PageRequest, response: &mut Response) {
    let asked = (request.request.host(), request.request.query());
    let location = response.header("location");
    let restored = location.and_then(|url| url::with_ignored_params(&request.cache, asked, &url));
    match (restored, &mut response.body) {
        (Some(location), Body::Relayed(upstream)) => {
            let mut edits = HeaderEdits::default();
            edits.set("location", Some(&location));
            upstream.edit_headers(edits);
        }
        (Some(location), _) => response.headers.set("location", location),
        (None, _) => {}
    }
}

/// `status` is the start of `Cache-Status`, to which the time left is added.
pub fn from_cached(
    request: &PageRequest,
    cached: &CachedPage,
    now: Millis,
    status: &str,
) -> Response {
    let (metric, sign, seconds) = match cached.fresh_until.checked_sub(now) {
        Some(left @ 1..) => ("cache_hit", "", left / SECOND),
        _ => ("cache_stale", "-", (now - cached.fresh_until).div_ceil(SECOND).max(1)),
    };
    if cached.source == Source::Outage {
        request.is_offline.set(true);
    }
    let status = [status, "; ttl=", sign, itoa::Buffer::new().format(seconds)].concat();
    report(request, from_page(request, &cached.page, now), metric, &status)
}

pub fn from_page(request: &PageRequest, page: &Page, now: Millis) -> Response {
    let body = Body::Bytes(page.body.clone());
    let mut response = Response { status: page.status, headers: page.headers.clone(), body };
    let age = now.saturating_sub(page.policy.born_at) / SECOND;
    response.headers.add("age", age.to_string());
    if (200..300).contains(&page.status) && client_has(request, page) {
        let describes_body =
            |name: &str| name.starts_with("content-") && name != "content-location";
        response.headers.keep(|name| !describes_body(name) || name.contains("security"));
        return Response { status: 304, body: Body::Empty, ..response };
    }
    let length = page.body.len();
    if request.request.method() == "HEAD" {
        if !stored::is_decoded_by_runtime(&page.headers) && page.status != 204 {
            response.headers.add("content-length", length.to_string());
        }
        return Response { body: Body::Empty, ..response };
    }
    let Some(range) = wanted_range(request, page) else { return response };
    match page.body.get(range.clone()).filter(|part| !part.is_empty()) {
        Some(part) => Response { status: 206, body: Body::Bytes(part.into()), ..response }
            .with("content-range", format!("bytes {}-{}/{length}", range.start, range.end - 1)),
        None => Response::new(416, Body::Empty).with("content-range", format!("bytes */{length}")),
    }
}

/// RFC 9111, section 4.3.2.
fn client_has(request: &PageRequest, page: &Page) -> bool {
    if let Some(etags) = request.header("if-none-match") {
        return http::matches_etag(&etags, page.headers.text("etag"));
    }
    let since = request.header("if-modified-since");
    since.and_then(|text| time::from_http_date(&text)).is_some_and(|since| {
        let modified = page.headers.text("last-modified").or(page.headers.text("date"));
        modified.and_then(time::from_http_date).is_some_and(|modified| modified <= since)
    })
}

/// One range of bytes, which may lie outside the body. Anything else gets the whole page.
fn wanted_range(request: &PageRequest, page: &Page) -> Option<Range<usize>> {
    let header = request.header("range")?.to_ascii_lowercase();
    let is_current = |validator: String| {
        let names = ["etag", "last-modified"];
        !validator.starts_with("W/")
            && names.iter().any(|name| page.headers.text(name) == Some(&validator))
    };
    if page.status != 200
        || stored::is_decoded_by_runtime(&page.headers)
        || !request.header("if-range").is_none_or(is_current)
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
