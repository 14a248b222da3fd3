//! Conditions, ranges, HEAD and unsafe methods.

use crate::site::{Site, status_of, with};
use crate::support::{Answer, Fault, Sent};

const MODIFIED: &str = "Mon, 31 Dec 2029 00:00:00 GMT";

/// The origin has one version of one page, and honours `If-None-Match`.
fn with_validators(control: &'static str) -> Site {
    let site = Site::new("");
    let mut count = 0;
    site.on_origin(move |sent| {
        count += 1;
        let answer = match sent.headers.get("if-none-match") {
            Some("\"one\"") => Answer::new(304, "").with("content-length", "0"),
            _ => {
                Answer::new(200, "0123456789").with("last-modified", MODIFIED).with("x-kept", "yes")
            }
        };
        let count = count.to_string();
        Some(with(answer, &[("cache-control", control), ("etag", "\"one\""), ("x-count", &count)]))
    });
    site
}

#[test]
fn a_clients_conditions_are_answered_from_the_cache() {
    let site = with_validators("max-age=60");
    let earlier = ("if-modified-since", "Sun, 30 Dec 2029 00:00:00 GMT");
    for (lines, status) in [
        (&[("if-none-match", "\"one\"")] as &[_], 304),
        (&[("if-none-match", "\"a\", W/\"one\"")], 304),
        (&[("if-none-match", "*")], 304),
        (&[("if-none-match", "\"one\""), earlier], 304),
        (&[("if-none-match", "\"two\""), ("if-modified-since", MODIFIED)], 200),
        (&[("if-modified-since", MODIFIED)], 304),
        (&[earlier], 200),
        (&[("if-modified-since", "yesterday")], 200),
    ] {
        let answer = site.ask("/a", lines);
        assert_eq!((answer.status, answer.header("etag")), (status, Some("\"one\"")), "{lines:?}");
        assert_eq!(answer.body.is_empty(), status == 304);
    }
    assert_eq!(site.calls(), 1, "the first of them filled the cache");
}

#[test]
fn a_304_renews_a_page_and_updates_its_headers() {
    let site = with_validators("max-age=60");
    site.get("/a");
    site.advance(60_000);
    assert_eq!(status_of(&site.cold("/a")), "weir; fwd=stale; fwd-status=304; stored");
    assert_eq!(site.last_call().headers.get("if-modified-since"), Some(MODIFIED));
    let answer = site.get("/a");
    assert_eq!((answer.text(), site.calls()), ("0123456789".into(), 2));
    let lines = ["x-count", "x-kept", "age"].map(|name| answer.header(name).unwrap());
    assert_eq!(lines, ["2", "yes", "0"]);
}

#[test]
fn a_no_cache_page_is_revalidated_for_every_request() {
    let site = with_validators("no-cache");
    for count in 1..=4 {
        assert_eq!((site.text("/a"), site.calls()), ("0123456789".into(), count));
        assert_eq!(site.last_call().headers.get("if-none-match").is_some(), count > 1);
    }
}

#[test]
fn a_cookie_on_a_304_goes_only_to_its_own_client() {
    let site = with_validators("max-age=1");
    site.get("/a");
    site.advance(1000);
    site.on_origin(|_| Some(Answer::new(304, "").with("set-cookie", "sid=ann")));
    let answer = site.get("/a");
    assert_eq!(
        (answer.text(), answer.header("set-cookie")),
        ("0123456789".into(), Some("sid=ann"))
    );
    site.answers(&[]);
    assert_eq!(site.cold("/a").header("set-cookie"), None);
}

#[test]
fn ranges_are_cut_from_a_stored_page() {
    let site = with_validators("max-age=60");
    site.get("/a");
    for (range, status, content_range, body) in [
        ("bytes=2-4", 206, Some("bytes 2-4/10"), "234"),
        ("bytes=8-", 206, Some("bytes 8-9/10"), "89"),
        ("bytes=-3", 206, Some("bytes 7-9/10"), "789"),
        ("bytes=9-99999999999999999999", 206, Some("bytes 9-9/10"), "9"),
        ("bytes=10-", 416, Some("bytes */10"), ""),
        ("bytes=-0", 416, Some("bytes */10"), ""),
        ("bytes=4-2", 200, None, "0123456789"),
        ("bytes=0-1,4-5", 200, None, "0123456789"),
        ("lines=0-1", 200, None, "0123456789"),
    ] {
        let answer = site.ask("/a", &[("range", range)]);
        let seen = (answer.status, answer.header("content-range"), answer.text());
        assert_eq!(seen, (status, content_range, body.into()), "{range}");
    }
    for (validator, status) in
        [("\"one\"", 206), (MODIFIED, 206), ("\"two\"", 200), ("W/\"one\"", 200)]
    {
        assert_eq!(
            site.ask("/a", &[("range", "bytes=0-0"), ("if-range", validator)]).status,
            status
        );
    }
    assert_eq!(site.calls(), 1);
}

#[test]
fn head_is_answered_from_a_page_but_never_fills_one() {
    let site = Site::new("");
    site.isolate.send(Sent::new("HEAD", "/a"));
    assert_eq!((&*site.last_call().method, site.text("/a")), ("HEAD", "v2".into()));
    let answer = site.isolate.send(Sent::new("HEAD", "/a"));
    assert_eq!(
        (answer.header("content-length"), answer.body.len(), site.calls()),
        (Some("2"), 0, 2)
    );
}

#[test]
fn a_body_over_the_cap_passes_through_unstored() {
    let site = Site::new("max_bytes = 1");
    let answer = site.get("/a");
    assert_eq!(status_of(&answer), "weir; fwd=uri-miss; fwd-status=200; detail=too-large");
    assert_eq!([answer.text(), site.text("/a")], ["v1", "v2"]);
}

#[test]
fn an_unsafe_method_that_succeeds_purges_its_url_and_those_it_names() {
    let pages = ["/posts/1", "/posts/2", "/list?p=1", "/other"];
    for (method, status, lines, purged) in [
        ("POST", 200, &[] as &[_], &["/posts/1"] as &[_]),
        ("PATCH", 500, &[("location", "/other")], &[]),
        ("OPTIONS", 200, &[], &[]),
        ("MOVE", 303, &[("location", "2"), ("content-location", "../list?p=1")], &pages[..3]),
        ("PUT", 201, &[("content-location", "https://origin.test/other")], &["/posts/1", "/other"]),
        ("DELETE", 200, &[("location", "https://elsewhere.test/other")], &["/posts/1"]),
    ] {
        let site = Site::new("");
        let before = pages.map(|page| site.text(page));
        site.on_origin(move |_| Some(with(Answer::new(status, ""), lines)));
        assert_eq!(site.isolate.send(Sent::new(method, "/posts/1")).status, status);
        site.answers(&[]);
        let changed = pages.iter().zip(before).filter(|(page, old)| site.text(page) != *old);
        assert_eq!(changed.map(|pair| *pair.0).collect::<Vec<_>>(), purged, "{method}");
    }
}

#[test]
fn an_invalidation_that_redis_missed_is_tried_again() {
    let site = Site::new("");
    site.get("/a");
    site.fail_redis(Fault::Fail);
    assert_eq!(site.isolate.send(Sent::new("POST", "/a")).header("weir-degraded"), Some("1"));
    assert_eq!(site.text("/a"), "v3", "this isolate has dropped its own copy");
    site.advance(3000);
    site.fail_redis(Fault::None);
    site.advance(20_000);
    assert_eq!(site.cold("/a").text(), "v4");
}

#[test]
fn an_invalidation_outlasts_a_long_outage_and_its_isolate() {
    for (posts, length, kept) in [(3, 1, true), (1100, 1, false), (1, 2000, false)] {
        let site = Site::new("");
        site.answers(&[("cache-control", "max-age=86400")]);
        let before = ["/a?x=1", "/other"].map(|page| site.text(page));
        site.fail_redis(Fault::Fail);
        for path in
            ["/a?x=1".into()].into_iter().chain((0..posts).map(|n| format!("/{n:0length$}")))
        {
            site.isolate.send(Sent::new("POST", &path));
        }
        site.advance(600_000);
        site.isolate.kill();
        let rows = site.sql("SELECT * FROM cache_outbox").as_array().unwrap().len();
        assert_eq!(rows, posts.min(1000) + 1);
        assert!(site.isolates(1)[0].tick().wait().is_err());
        site.fail_redis(Fault::None);
        site.isolates(1)[0].tick().wait().unwrap();
        assert_ne!(site.cold("/a?x=1").text(), before[0]);
        assert_eq!(site.cold("/other").text() == before[1], kept);
        assert_eq!(site.sql("SELECT * FROM cache_outbox"), serde_json::json!([]));
    }
}

#[test]
fn a_corrupt_page_is_a_miss_and_is_replaced() {
    let site = Site::new("");
    site.disable_edge_cache();
    site.get("/a");
    let key = site.entries().remove(0);
    let damages: [fn(&str) -> String; 5] = [
        |_| "junk".into(),
        |_| "\n\n".into(),
        |text| text[..text.len() - 1].into(),
        |text| text.replace("\"status\":200", "\"status\":2"),
        |text| text.replacen(' ', " x", 1),
    ];
    for (index, damage) in damages.iter().enumerate() {
        site.redis(&["SET", &key, &damage(site.redis(&["GET", &key]).as_str().unwrap())]);
        let expected = format!("v{}", index + 2);
        assert_eq!([site.cold("/a").text(), site.cold("/a").text()], [&*expected; 2]);
    }
}

#[test]
fn a_post_with_nothing_to_purge_is_cheap_and_changes_nothing() {
    let site = Site::new("");
    site.get("/a");
    let head = || site.redis(&["GET", "weir:cache:pages:head"]);
    let (before, commands) = (head(), site.billed_commands());
    (0..50).for_each(|n| drop(site.isolate.send(Sent::new("POST", &format!("/a?token={n}")))));
    assert_eq!(site.billed_commands() - commands, 50);
    assert_eq!((head(), site.keys("weir:topic:*").len()), (before, 0));
}

#[test]
fn a_post_voids_a_fill_in_another_isolate() {
    let site = Site::new("");
    site.answers_after(500, &[("cache-control", "max-age=60")]);
    let early = site.isolate.start(Sent::get("/a"));
    site.advance(100);
    site.answers(&[]);
    site.isolates(1)[0].send(Sent::new("POST", "/a"));
    assert_eq!([early.wait().text(), site.cold("/a").text()], ["v1", "v3"]);
}

#[test]
fn a_post_reaches_a_variant_that_outlived_the_first() {
    let site = Site::new("");
    site.answers(&[("cache-control", "max-age=60"), ("vary", "x-kind")]);
    let ask = |kind| site.ask("/a", &[("x-kind", kind)]).text();
    ask("a");
    site.advance(50_000);
    ask("b");
    site.advance(20_000);
    site.isolates(1)[0].send(Sent::new("POST", "/a"));
    assert_eq!([ask("a"), ask("b")], ["v4", "v5"]);
}
