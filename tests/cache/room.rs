//! Room in Redis and in the isolate.

use serde_json::json;

use crate::site::{Site, config, status_of};
use crate::support::{Answer, Fault, Sent, World};

const BUDGET: u64 = 2_000_000;

fn noise(bytes: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..bytes).map(|_| random.u8(..)).collect()
}

impl Site {
    fn with_pages_of(settings: &str, bytes: usize) -> Self {
        let site = Self::new(settings);
        let page = Answer::new(200, noise(bytes)).with("cache-control", "max-age=3600");
        site.on_origin(move |_| Some(page.clone()));
        site
    }

    /// What Redis itself says that the cache's keys take.
    fn bytes_in_redis(&self) -> u64 {
        let usage = |key: &String| self.redis(&["MEMORY", "USAGE", key, "SAMPLES", "0"]).as_u64();
        self.keys("weir:cache*").iter().filter_map(usage).sum()
    }

    fn flood(&self, pages: std::ops::Range<usize>) {
        for page in pages {
            assert_eq!(self.cold(&format!("/flood?n={page}")).status, 200);
            self.advance(1);
        }
    }
}

#[test]
fn a_flood_stays_within_the_budget_while_a_popular_page_gets_in() {
    for (bytes, per_round) in [(100_000, 6), (20_000, 30)] {
        let site = Site::with_pages_of(&format!("max_total_bytes = {BUDGET}"), bytes);
        for round in 0..8 {
            site.flood(round * per_round..(round + 1) * per_round);
            assert!(site.bytes_in_redis() <= BUDGET, "{}", site.bytes_in_redis());
            site.cold("/popular");
            site.clear_edge_cache();
            assert!(status_of(&site.cold("/popular")).contains("hit"));
        }
        assert!(site.bytes_in_redis() > BUDGET / 2);
        assert!(site.keys("weir:cache*").iter().all(|key| site.redis(&["PTTL", key]) != -1));
    }
}

#[test]
fn by_default_the_caches_of_the_state_database_share_64_mb() {
    let routes = "[caches.other]\n[[routes]]\npath = '/other'\ncache = 'other'\n[caches.pages]";
    let site = Site::of(World::new(&config("").replace("[caches.pages]", routes)));
    let page = Answer::new(200, vec![b'x'; 1 << 20]).with("cache-control", "max-age=60");
    site.on_origin(move |_| Some(page.clone()));
    site.disable_edge_cache();
    for n in 0..36 {
        site.get(&format!("/other?{n}"));
        site.isolate.send(
            Sent::api("PUT", &format!("/caches/pages?key={n}"), json!(null))
                .body(vec![b'x'; 900_000]),
        );
        site.advance(1);
    }
    assert!((40 << 20..=64 << 20).contains(&site.bytes_in_redis()), "{}", site.bytes_in_redis());
}

#[test]
fn a_flood_of_pages_evicts_no_value_and_no_flood_evicts_a_count() {
    let site = Site::with_pages_of(&format!("max_total_bytes = {BUDGET}"), 100_000);
    site.write("key=session&ttl_ms=600000", "ann", None);
    site.write("key=stock&ttl_ms=600000", "40", None);
    site.post("increment", json!({ "key": "stock", "by": -1 }));
    site.flood(0..40);
    assert_eq!(site.read("session").text(), "ann");
    for key in 0..60 {
        assert_eq!(site.write(&format!("key={key}"), &"x".repeat(60_000), None), 200);
        site.advance(1);
    }
    assert!(site.bytes_in_redis() <= BUDGET);
    assert_eq!((site.read("session").status, site.read("59").status), (404, 200));
    assert_eq!(site.post("increment", json!({ "key": "stock", "by": -1 }))["value"], 38);
}

#[test]
fn values_that_are_rewritten_or_have_ended_take_no_room() {
    let site = Site::new(&format!("max_total_bytes = {BUDGET}"));
    site.write("key=kept&ttl_ms=60000", "kept", None);
    for round in 0..40 {
        site.write("key=same", &"x".repeat(100_000), None);
        site.write(&format!("key={round}&ttl_ms=100"), &"x".repeat(100_000), None);
        site.advance(100);
    }
    assert_eq!(site.read("kept").text(), "kept");
}

#[test]
fn a_post_is_not_lost_on_a_page_that_was_evicted_but_is_still_in_memory() {
    let site = Site::with_pages_of(&format!("max_total_bytes = {BUDGET}"), 100_000);
    site.get("/a");
    site.flood(0..30);
    site.answers(&[]);
    site.isolates(1)[0].send(Sent::new("POST", "/a"));
    site.advance(1000);
    site.get("/flood?n=29");
    assert!(site.text("/a").starts_with('v'));
}

#[test]
fn the_variants_of_one_url_are_capped_and_none_strays() {
    let site = Site::new("");
    site.on_origin(|sent| {
        let answer = Answer::new(200, sent.headers.get("user-agent")?).with("vary", "user-agent");
        Some(answer.with("cache-control", "max-age=60"))
    });
    for agent in (0..200).map(|n| n.to_string()) {
        assert_eq!(site.ask("/a", &[("user-agent", &agent)]).text(), agent);
        assert!(status_of(&site.ask("/a", &[("user-agent", &agent)])).contains("hit"));
    }
    assert!(site.entries().len() <= 65);
}

#[test]
fn purging_all_gives_the_room_back_and_spares_other_caches() {
    let site = Site::with_pages_of("[caches.pages2]", 100_000);
    site.flood(0..50);
    site.write("key=k", "v", None);
    site.isolate.send(Sent::api("PUT", "/caches/pages2?key=k", json!(1)));
    site.purge(json!({ "all": true }));
    assert!(site.bytes_in_redis() < 50_000, "{}", site.bytes_in_redis());
    assert_eq!(site.isolate.api("GET", "/caches/pages2?key=k", json!(null)).text(), "1");
}

#[test]
fn a_full_redis_works_its_way_out() {
    for is_pages in [true, false] {
        let site = Site::with_pages_of("", 100_000);
        let store = |n| match is_pages {
            true => status_of(&site.cold(&format!("/{n}"))).ends_with("stored"),
            false => site.write(&format!("key={n}"), &"x".repeat(130_000), None) == 200,
        };
        assert!((0..40).all(store));
        site.server().set_max_memory(4 << 20);
        assert!(!store(40));
        site.advance(10);
        assert!(store(41));
    }
}

#[test]
fn cron_removes_pages_from_a_full_redis_that_sees_no_write_to_a_cache() {
    let site = Site::with_pages_of("[counters.likes]", 100_000);
    let add = || site.isolate.api("POST", "/counters/likes", json!({ "key": "a" })).status;
    site.write("key=session", "ann", None);
    site.flood(0..40);
    assert_eq!(add(), 200);
    site.server().set_max_memory(4 << 20);
    assert_eq!(add(), 503);
    let _ = site.isolate().tick().wait();
    assert_eq!((add(), site.read("session").status), (200, 200));
}

#[test]
fn the_ledger_stays_true_if_its_script_is_stopped_after_any_command() {
    let site = Site::with_pages_of("max_total_bytes = 300000", 20_000);
    for commands in 0..30 {
        site.server().stop_any_script_after(commands);
        site.flood(commands as usize * 2..commands as usize * 2 + 2);
        site.server().take_script_stopped();
    }
    site.flood(100..103);
    assert!((150_000..=300_000).contains(&site.bytes_in_redis()), "{}", site.bytes_in_redis());
}

#[test]
fn past_the_isolates_memory_a_page_streams_through_unstored() {
    let site = Site::with_pages_of("", 1_000_000);
    site.fail_redis(Fault::Delay { before: 0, after: 200 });
    let pages = (0..12).map(|page| Sent::get(&format!("/{page}")));
    let answers = Site::together(&site.isolates(1), pages);
    assert!(answers.iter().all(|answer| answer.body.len() == 1_000_000));
    let count = |end| answers.iter().filter(|answer| status_of(answer).ends_with(end)).count();
    assert_eq!((count("stored"), count("no-memory")), (4, 8));
}

#[test]
fn a_large_page_or_value_never_travels_with_a_limit_check() {
    let login = "[[routes]]\npath = '/login'\nlimits = [{ name = 'login' }]\n\
                 [limits.login]\nlimit = 5\nper = '1m'";
    let site = Site::with_pages_of(login, 1_000_000);
    site.disable_edge_cache();
    site.get("/image");
    site.write("key=k", &"x".repeat(1_000_000), None);
    let is_large = |body: &str| body.contains(":body");
    site.on_redis(move |body| {
        if is_large(body) { Fault::Delay { before: 0, after: 900 } } else { Fault::None }
    });
    let (isolate, began) = (site.isolates(1).remove(0), site.now());
    let value = Sent::api("GET", "/caches/pages?key=k", json!(null));
    let large = [Sent::get("/image"), value].map(|sent| isolate.start(sent));
    let answer = isolate.send(Sent::new("POST", "/login"));
    assert_eq!((answer.header("weir-degraded"), site.now() - began < 10), (None, true));
    assert!(large.into_iter().all(|pending| pending.wait().body.len() == 1_000_000));
    assert_eq!(site.calls(), 2);
}
