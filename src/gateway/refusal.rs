//! What a visitor is told when Weir does not pass a request on.

use weir_platform::http::{Body, HeadersExt, Request, Response};
use weir_platform::time::{DAY, HOUR, MINUTE, Millis, SECOND};

use crate::problem::Problem;

/// A problem document, or a small page for a browser. The problem must hold nothing that a client
/// sent. The cause of an outage is for the log, and is not shown.
pub fn refuse(request: &Request, mut problem: Problem) -> Response {
    if problem.status == 503 {
        problem.detail = "Try again shortly.".into();
    }
    let is_browser = request.header("accept").is_some_and(|accept| accept.contains("text/html"));
    let page = is_browser.then(|| {
        let (title, detail) = (problem.title, &problem.detail);
        format!(include_str!("refusal.html"), title = title, detail = detail)
    });
    let mut response = Response::from(problem);
    if let Some(page) = page {
        response.body = Body::Text(page);
        response.headers.set("content-type", "text/html; charset=utf-8");
    }
    response
}

/// A 429. With no `seconds`, waiting will not help.
pub fn too_many(request: &Request, seconds: Option<u64>, is_degraded: bool) -> Response {
    let detail = match seconds {
        Some(seconds) => format!("Try again in {}.", in_words(seconds * SECOND)),
        None => "This request is over the limit, and waiting will not help.".into(),
    };
    let mut response = refuse(request, Problem::new(429, detail).degraded_if(is_degraded));
    if let Some(seconds) = seconds {
        response.headers.set("retry-after", seconds.to_string());
    }
    response
}

fn in_words(wait: Millis) -> String {
    let units = [(DAY, "days"), (HOUR, "hours"), (MINUTE, "minutes")];
    match units.into_iter().find(|(unit, _)| wait >= 2 * unit) {
        Some((unit, name)) => format!("about {} {name}", (wait + unit / 2) / unit),
        None if wait == SECOND => "1 second".into(),
        None => format!("{} seconds", wait / SECOND),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_wait_is_given_in_the_unit_that_a_person_would_use() {
        assert_eq!(
            [1, 119, 120, 3599, 42_593, 2_592_000].map(|seconds| in_words(seconds * SECOND)),
            [
                "1 second",
                "119 seconds",
                "about 2 minutes",
                "about 60 minutes",
                "about 12 hours",
                "about 30 days"
            ]
        );
    }
}
