//! Stale copies, and what happens when the origin or Redis fails.

use std::iter::repeat_n;

use crate::site::{FOR_A_MINUTE, Lines, Site, config, status_of};
use crate::support::{Answer, Fault, START, Sent, World};

const DOCS: &str = include_str!("../../docs/cache.md");

fn break_origin(site: &Site, how: &str) {
    let failure = match how {
        "unreachable" => None,
        "hung" => Some(Answer::new(200, "late").after(60_000)),
        "5xx" => Some(Answer::new(500, "oops")),
        "dies mid-body" => Some(Answer {
            is_cut_short: true,
            ..Answer::new(200, "ha").with("cache-control", "max-age=9")
        }),
        _ => return,
    };
    site.on_origin(move |_| failure.clone());
}

/// What a caller gets, in the words of the table.
fn run_row(age: &str, origin: &str, redis: &str) -> String {
    let degrades = redis.contains("degrade");
    let policy = if degrades { "on_outage = 'degrade'\nfallback = 'soon'" } else { "" };
    let site =
        Site::new(&format!("stale_while_revalidate = '1m'\nstale_if_error = '1h'\n{policy}"));
    if let Ok(age) = age.parse::<weir_platform::config::Span>() {
        site.get("/a");
        site.advance(age.millis());
    } else {
        site.get("/another");
    }
    break_origin(&site, origin);
    if redis != "up" {
        site.fail_redis(Fault::Hang);
    }
    let answer = site.get("/a");
    let what = match (answer.status, &*answer.text()) {
        (200, "v1") => "the copy".into(),
        (200, "v2") => "a new page".into(),
        (200, "soon") => "the fallback".into(),
        (500, "oops") => "the origin's error".into(),
        (status, _) => status.to_string(),
    };
    what + if answer.header("weir-degraded").is_some() { ", degraded" } else { "" }
}

#[test]
fn every_row_of_the_documented_table_holds() {
    let table = DOCS.lines().skip_while(|line| !line.starts_with("| Age of copy")).skip(2);
    let mut rows = 0;
    for line in table.take_while(|line| line.starts_with('|')) {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        let origins = cells[2].replace("any", "up, unreachable, hung, 5xx, dies mid-body");
        for age in cells[1].split(", ") {
            for origin in origins.split(", ") {
                assert_eq!(run_row(age, origin, cells[3]), cells[4], "{age}, {origin}: {line}");
            }
        }
        rows += 1;
    }
    assert!(rows >= 12);
}

#[test]
fn a_stale_page_is_served_at_once_while_one_refresh_runs() {
    let site = Site::new("");
    site.answers_after(3000, &[("cache-control", "s-maxage=10, stale-while-revalidate=60")]);
    site.get("/a");
    site.advance(10_000);
    let (isolates, began) = (site.isolates(4), site.now());
    for _ in 0..5 {
        let answers = Site::together(&isolates, repeat_n(Sent::get("/a"), 20));
        assert!(answers.iter().all(|answer| answer.text() == "v1"));
        site.advance(500);
    }
    assert!(site.now() - began < 2600);
    site.advance(2000);
    assert_eq!((isolates[3].send(Sent::get("/a")).text(), site.calls()), ("v2".into(), 2));
}

#[test]
fn the_origin_can_forbid_stale_copies() {
    let forbidding: [Lines; 4] = [
        &[("cache-control", "max-age=1, must-revalidate, stale-if-error=60")],
        &[("cache-control", "max-age=1, proxy-revalidate")],
        &[("cache-control", "s-maxage=1")],
        &[("cache-control", "no-cache"), ("etag", "\"a\"")],
    ];
    for lines in forbidding {
        let site = Site::new("stale_while_revalidate = '1h'\nstale_if_error = '1h'");
        site.answers(lines);
        site.get("/a");
        site.advance(1000);
        break_origin(&site, "unreachable");
        assert_eq!(site.get("/a").status, 502, "{lines:?}");
    }
}

#[test]
fn a_hung_origin_is_called_once_for_all_who_wait() {
    let site = Site::new("origin_timeout = '2s'");
    break_origin(&site, "hung");
    let answers = Site::together(&site.isolates(1), repeat_n(Sent::get("/a"), 30));
    assert!(answers.iter().all(|answer| answer.status == 504));
    assert_eq!((site.calls(), site.now() - START < 2100), (1, true));
}

#[test]
fn with_redis_down_each_isolate_fills_once_and_waits_on_it_once() {
    for fault in [Fault::Fail, Fault::Hang, Fault::Reply(200, "junk")] {
        let site = Site::new("");
        site.answers_after(100, FOR_A_MINUTE);
        site.fail_redis(fault);
        let answers = Site::together(&site.isolates(4), repeat_n(Sent::get("/a"), 100));
        assert!(answers.iter().all(|answer| answer.status == 200));
        assert!(answers.iter().all(|answer| answer.header("weir-degraded") == Some("1")));
        assert_eq!((site.calls(), site.now() - START <= 610), (4, true));
    }
}

#[test]
fn redis_failing_at_the_write_still_answers_all_who_wait() {
    let site = Site::new("");
    site.answers_after(100, FOR_A_MINUTE);
    site.on_redis(|body| if body.contains("v1") { Fault::Hang } else { Fault::None });
    let answers = Site::together(&site.isolates(1), repeat_n(Sent::get("/a"), 30));
    assert!(answers.iter().all(|answer| answer.text() == "v1"));
}

#[test]
fn in_an_outage_fills_take_turns_and_copies_cover_for_them() {
    let site = Site::new("outage_fills = 4\nstale_if_error = '1h'\norigin_timeout = '2500ms'");
    site.get("/warm");
    site.advance(5000);
    site.answers_after(1000, FOR_A_MINUTE);
    site.fail_redis(Fault::Fail);
    let pending: Vec<_> =
        (0..20).map(|page| site.isolate.start(Sent::get(&format!("/{page}")))).collect();
    site.advance(500);
    assert_eq!(site.calls(), 1 + 4);
    assert_eq!(status_of(&site.get("/warm")), "weir; hit; detail=redis-down; ttl=54");
    site.advance(1000);
    assert_eq!(site.calls(), 1 + 8);
    let statuses: Vec<_> = pending.into_iter().map(|pending| pending.wait().status).collect();
    assert_eq!(statuses, [vec![200; 12], vec![503; 8]].concat());
}

#[test]
fn a_page_fetched_in_an_outage_is_not_trusted_after_it() {
    let site = Site::new("");
    site.fail_redis(Fault::Fail);
    assert_eq!([site.text("/a"), site.text("/a")], ["v1"; 2]);
    site.fail_redis(Fault::None);
    site.advance(1000);
    let answer = site.get("/a");
    assert_eq!((answer.text(), answer.header("weir-degraded")), ("v2".into(), None));
}

#[test]
fn a_heavy_cache_without_a_fallback_answers_503() {
    let site = Site::new("on_outage = 'degrade'");
    site.fail_redis(Fault::Fail);
    let answers = Site::together(&site.isolates(2), repeat_n(Sent::get("/a"), 50));
    assert_eq!((answers.iter().all(|answer| answer.status == 503), site.calls()), (true, 0));
}

#[test]
fn the_second_redis_works_without_the_first() {
    let site = Site::of(World::new(&config("")).with_cache_redis());
    site.fail_redis(Fault::Fail);
    site.get("/a");
    assert_eq!(status_of(&site.cold("/a")), "weir; hit; detail=redis; ttl=60");
}

#[test]
fn by_default_an_outage_does_not_hide_a_purge() {
    for (settings, status) in [("", 502), ("on_outage = 'degrade'", 503)] {
        let site = Site::new(settings);
        site.get("/a");
        site.purge(serde_json::json!({ "all": true }));
        site.advance(1000);
        site.fail_redis(Fault::Fail);
        break_origin(&site, "unreachable");
        assert_eq!(site.get("/a").status, status);
    }
}

#[test]
fn an_unrelated_post_keeps_the_outage_copy() {
    let site = Site::new("stale_if_error = '1h'\non_outage = 'degrade'");
    site.get("/a");
    site.isolate.send(Sent::new("POST", "/comments"));
    site.advance(5000);
    site.fail_redis(Fault::Fail);
    assert_eq!(site.text("/a"), "v1");
}

#[test]
fn a_stale_404_hides_neither_a_new_page_nor_an_outage() {
    for status in [200, 503] {
        let site = Site::new("ttl = '10m'\nstale_while_revalidate = '1m'\nstale_if_error = '1h'");
        site.on_origin(|_| Some(Answer::new(404, "")));
        site.get("/a");
        site.on_origin(move |_| Some(Answer::new(status, "")));
        site.advance(11_000);
        assert_eq!(site.get("/a").status, status);
    }
}

#[test]
fn a_request_with_cookies_meets_the_origin_timeout() {
    let site = Site::new("ttl = '10m'\norigin_timeout = '1s'");
    site.answers(&[]);
    site.get("/a");
    break_origin(&site, "hung");
    assert_eq!(site.ask("/a", &[("cookie", "a=b")]).status, 504);
}

#[test]
fn degrading_spares_the_origin_requests_with_cookies_too() {
    let site = Site::new("ttl = '10m'\non_outage = 'degrade'\nfallback = 'soon'");
    site.answers(&[]);
    site.get("/a");
    site.fail_redis(Fault::Fail);
    (0..4).for_each(|_| drop(site.get("/b")));
    let ask = || site.ask("/a", &[("cookie", "a=b")]).text();
    assert_eq!(ask(), "soon");
    site.fail_redis(Fault::None);
    site.advance(60_000);
    assert_eq!(ask(), "v2");
}

#[test]
fn cloudflares_statuses_for_a_dead_origin_bring_the_stale_copy() {
    let site = Site::new("stale_if_error = '1h'");
    site.get("/a");
    site.advance(60_000);
    for status in 520..=530 {
        site.on_origin(move |_| Some(Answer::new(status, "error page")));
        assert_eq!(site.text("/a"), "v1", "{status}");
    }
}

#[test]
fn an_outage_refuses_no_page_that_could_not_have_been_cached() {
    for (is_signed_in, pages) in [(true, 150), (true, 1), (false, 1)] {
        let site = Site::new("ttl = '1m'");
        site.answers_after(2000, &[("cache-control", "private")]);
        site.fail_redis(Fault::Fail);
        let requests = (0..150).map(|user| {
            let cookie = if is_signed_in { format!("sid={user}") } else { "_ga=1".into() };
            Sent::get(&format!("/{}", user % pages)).header("cookie", &cookie)
        });
        assert!(
            Site::together(&site.isolates(1), requests).iter().all(|answer| answer.status == 200)
        );
    }
}
