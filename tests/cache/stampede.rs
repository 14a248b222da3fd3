//! One fill at a time, and what hits cost.

use std::cell::Cell;
use std::iter::repeat_n;
use std::rc::Rc;

use serde_json::json;

use crate::site::{FOR_A_MINUTE, Site, config, status_of};
use crate::support::{Answer, Fault, START, Sent, World};

fn crowd(count: usize) -> impl Iterator<Item = Sent> {
    repeat_n(Sent::get("/a"), count)
}

#[test]
fn a_page_is_filled_once_then_served_from_memory_or_redis() {
    let site = Site::new("");
    assert_eq!(status_of(&site.get("/a")), "weir; fwd=uri-miss; fwd-status=200; stored");
    let trips = site.trips();
    assert_eq!(status_of(&site.get("/a")), "weir; hit; detail=memory; ttl=60");
    assert_eq!(site.trips(), trips);
    site.advance(3000);
    let answer = site.cold("/a");
    assert_eq!(status_of(&answer), "weir; hit; detail=redis; ttl=57");
    assert_eq!((answer.text(), answer.header("age")), ("v1".into(), Some("3")));
    assert_eq!((site.trips(), site.calls()), (trips + 1, 1));
}

#[test]
fn a_cold_stampede_over_four_isolates_makes_one_origin_call() {
    for settings in ["", "memory = '0s'"] {
        let site = Site::new(settings);
        site.answers_after(2500, FOR_A_MINUTE);
        let answers = Site::together(&site.isolates(4), crowd(100));
        assert!(answers.iter().all(|answer| answer.text() == "v1"));
        let collapsed = answers.iter().filter(|answer| status_of(answer).contains("collapsed"));
        assert_eq!((collapsed.count(), site.calls()), (99, 1));
    }
}

#[test]
fn a_wiped_redis_causes_no_stampede() {
    let (site, pages) = (Site::new(""), || crowd(40));
    let isolates = site.isolates(4);
    Site::together(&isolates, pages());
    site.redis(&["FLUSHALL"]);
    site.advance(1000);
    site.answers_after(100, FOR_A_MINUTE);
    assert!(Site::together(&isolates, pages()).iter().all(|answer| answer.text() == "v2"));
}

#[test]
fn an_isolate_that_dies_mid_fill_holds_the_others_up_for_one_lease() {
    let site = Site::new("lease = '3s'");
    site.answers_after(100, FOR_A_MINUTE);
    let _lost = site.isolate.start(Sent::get("/a"));
    site.advance(50);
    site.isolate.kill();
    let answers = Site::together(&site.isolates(1), crowd(20));
    assert!(answers.iter().all(|answer| answer.text() == "v2"));
    assert!((3000..4200).contains(&(site.now() - START)));
}

#[test]
fn requests_for_an_uncacheable_page_do_not_queue() {
    let site = Site::new("");
    site.answers_after(1000, &[("cache-control", "no-store")]);
    let isolates = site.isolates(2);
    Site::together(&isolates, crowd(20));
    assert!(site.now() - START < 2500, "one wait to find out, and one for its own answer");
    let (before, trips) = (site.now(), site.trips());
    Site::together(&isolates, crowd(20));
    assert_eq!((site.now() - before, site.trips(), site.calls()), (1000, trips, 40));

    let before = site.now();
    Site::together(&site.isolates(4), crowd(20));
    assert_eq!(site.now() - before, 1000, "new isolates learn it from Redis");

    site.answers(FOR_A_MINUTE);
    let filled = isolates[0].send(Sent::get("/a")).text();
    assert_eq!(site.cold("/a").text(), filled);
}

#[test]
fn after_an_error_one_of_those_waiting_tries_for_all() {
    let site = Site::new("");
    let mut statuses = [200, 500].to_vec();
    site.on_origin(move |_| {
        let answer = Answer::new(statuses.pop().unwrap(), "").after(10);
        Some(if answer.status == 200 { answer.with("cache-control", "max-age=9") } else { answer })
    });
    let answers = Site::together(&site.isolates(1), crowd(30));
    assert_eq!(answers.iter().filter(|answer| answer.status == 200).count(), 29);
}

#[test]
fn a_missing_page_is_remembered_briefly() {
    let site = Site::new("");
    site.on_origin(|_| Some(Answer::new(404, "gone")));
    assert!((0..1000).all(|_| site.get("/a").status == 404));
    assert_eq!(site.calls(), 1);
    site.advance(10_000);
    site.get("/a");
    assert_eq!(site.calls(), 2);
}

#[test]
fn a_hit_takes_one_trip_even_with_tags_and_purges_to_check() {
    let site = Site::new("");
    site.answers(&[("cache-control", "max-age=60"), ("cache-tag", "a, b, c")]);
    site.get("/a");
    site.purge(json!({ "tags": ["other"] }));
    let (trips, commands) = (site.trips(), site.billed_commands());
    let answers = Site::together(&site.isolates(1), crowd(50));
    assert!(answers.iter().all(|answer| status_of(answer).starts_with("weir; hit")));
    assert_eq!((site.trips() - trips, site.billed_commands() - commands), (1, 2));
}

#[test]
fn one_trip_a_second_keeps_any_number_of_pages_in_memory() {
    let site = Site::new("");
    let path = |index: usize| format!("/{}", index % 200);
    (0..200).for_each(|index| drop(site.get(&path(index))));
    let trips = Rc::new(Cell::new(0));
    let counted = trips.clone();
    site.on_redis(move |body| {
        counted.update(|count| count + u32::from(body.contains("weir:cache:pages:")));
        Fault::None
    });
    for index in 0..3000 {
        site.advance(1);
        assert!(status_of(&site.get(&path(index))).contains("detail=memory"));
    }
    assert!((3..=4).contains(&trips.get()));
}

#[test]
fn memory_is_bounded_in_bytes_and_large_pages_share_a_trip_safely() {
    let site = Site::new("");
    site.on_origin(|_| {
        Some(Answer::new(200, vec![b'x'; 1 << 20]).with("cache-control", "max-age=9"))
    });
    let pages = || (0..20).map(|index| Sent::get(&format!("/{index}")));
    pages().for_each(|sent| drop(site.isolate.send(sent)));
    assert!((15 << 20..=16 << 20).contains(&site.isolate.app.caches.bytes()));
    let answers = Site::together(&site.isolates(1), pages().take(12));
    assert!(answers.iter().all(|answer| answer.body.len() == 1 << 20));
    assert_eq!(site.calls(), 20);
}

#[test]
fn jitter_only_shortens_a_lifetime() {
    let site = Site::new("jitter_percent = 20");
    let ttl = |index| {
        let path = format!("/{index}");
        site.get(&path);
        status_of(&site.get(&path)).rsplit('=').next().unwrap().parse::<u64>().unwrap()
    };
    let ttls: std::collections::BTreeSet<_> = (0..60).map(ttl).collect();
    assert!(ttls.len() > 6 && ttls.iter().all(|ttl| (48..=60).contains(ttl)), "{ttls:?}");
}

#[test]
fn a_lookup_shares_the_limits_trip_and_a_refusal_frees_its_lease() {
    let limited = "\nlimits = [{ name = 'few' }]\n[limits.few]\nlimit = 2\nper = '1h'";
    let site = Site::of(World::new(&(config("") + limited)));
    site.get("/a");
    let trips = site.trips();
    assert_eq!((site.cold("/a").text(), site.trips() - trips), ("v1".into(), 1));
    assert_eq!(site.cold("/b").status, 429);
    site.advance(5);
    let before = site.now();
    assert_eq!(site.isolate.send(Sent::get("/b").ip("192.0.2.9")).text(), "v2");
    assert!(site.now() - before < 5);
}

#[test]
fn a_failing_origin_is_tried_three_times_and_its_errors_are_not_shared() {
    let site = Site::new("");
    site.on_origin(|_| Some(Answer::new(503, "personal").after(2000)));
    let answers = Site::together(&site.isolates(1), crowd(100));
    assert!(answers.iter().all(|answer| answer.status == 503));
    let own = answers.iter().filter(|answer| answer.text() == "personal");
    assert_eq!((own.count(), site.calls()), (3, 3));
}
