//! What a lone request on a fresh isolate costs, and what the data centre's cache saves.

use serde_json::json;

use crate::site::{FOR_A_MINUTE, Site, config, status_of};
use crate::support::{Answer, Fault, Sent, World};

const LIMITED: &str = "\nlimits = [{ name = 'many' }]\n[limits.many]\nlimit = 100\nper = '1h'";

impl Site {
    /// The trips and billed commands of `work`, with what it leaves to the background.
    fn cost<T>(&self, work: impl FnOnce() -> T) -> (u64, u64) {
        self.advance(0);
        let (trips, commands) = (self.trips(), self.billed_commands());
        work();
        self.advance(0);
        (self.trips() - trips, self.billed_commands() - commands)
    }
}

#[test]
fn a_miss_adds_a_lease_a_write_and_a_line_in_the_write_log() {
    let site = Site::of(World::new(&(config("") + LIMITED)));
    site.get("/warm");
    assert_eq!(site.cost(|| site.cold("/warm")), (1, 3));
    assert_eq!(site.cost(|| site.cold("/a")), (2, 6));
}

#[test]
fn a_page_that_was_purged_during_its_fill_is_stored_but_served_to_nobody_else() {
    let site = Site::of(World::new(&(config("") + LIMITED)));
    let other = site.isolates(1).remove(0);
    other.send(Sent::get("/warm"));
    site.answers_after(100, FOR_A_MINUTE);
    let early = site.isolate.start(Sent::get("/a"));
    site.advance(50);
    site.purge(json!({ "paths": ["/a"] }));
    assert_eq!(early.wait().text(), "v2");
    let answers = Site::together(&[other, site.isolate.clone()], (0..4).map(|_| Sent::get("/a")));
    assert!(answers.iter().all(|answer| answer.text() == "v3"));
}

#[test]
fn a_fresh_value_is_one_command_even_after_other_purges() {
    let site = Site::new("");
    site.write("key=k&tag=t", "v", None);
    for purges in 0..30 {
        let expected = if purges <= 24 { (1, 1) } else { (2, 4) };
        assert_eq!(site.cost(|| assert_eq!(site.read("k").text(), "v")), expected, "{purges}");
        site.purge(json!({ "tags": [purges.to_string()] }));
    }
}

#[test]
fn a_purge_holds_after_it_has_left_the_list_in_the_head() {
    for others in [0, 23, 24, 25, 100] {
        let site = Site::new("");
        site.get("/a");
        site.write("key=k", "v", None);
        site.purge(json!({ "keys": ["k"], "paths": ["/a"] }));
        site.purge(json!({ "tags": Vec::from_iter((0..=others).map(|n| n.to_string())) }));
        assert_eq!((site.read("k").status, site.cold("/a").text()), (404, "v2".into()));
    }
}

#[test]
fn a_page_is_stored_compressed_and_redis_vouches_for_it_without_sending_it() {
    let (site, page) = (Site::new(""), "<p>Some words, and more words.</p>\n".repeat(900));
    let answer = Answer::new(200, page.clone()).with("cache-control", "max-age=60");
    site.on_origin(move |_| Some(answer.clone()));
    site.get("/a");
    site.advance(0);
    let key = site.entries().remove(0);
    assert!(site.redis(&["STRLEN", &key]).as_u64().unwrap() < 2000);
    site.clear_edge_cache();
    assert_eq!(site.cold("/a").text(), page);
    // Were the payload sent now, it would not decode.
    site.redis(&["APPEND", &key, "damage"]);
    assert_eq!((site.cold("/a").text(), site.calls()), (page, 1));
}

#[test]
fn with_a_longer_memory_a_fresh_isolate_waits_on_no_trip() {
    for bytes in [10, 500_000] {
        let site = Site::new("memory = '30s'");
        let page = Answer::new(200, vec![b'x'; bytes]).with("cache-control", "max-age=600");
        site.on_origin(move |_| Some(page.clone()));
        site.get("/a");
        site.advance(0);
        site.fail_redis(Fault::Delay { before: 20, after: 0 });
        for _ in 0..20 {
            site.advance(5000);
            let (began, answer) = (site.now(), site.cold("/a"));
            assert!(status_of(&answer).starts_with("weir; hit; detail=edge"));
            assert_eq!((answer.body.len(), site.now()), (bytes, began));
        }
    }
}

#[test]
fn a_purge_in_another_data_centre_holds_within_memory() {
    for has_edge in [true, false] {
        let site = Site::new("memory = '30s'");
        if !has_edge {
            site.disable_edge_cache();
        }
        site.get("/a");
        // With the default `memory`, this isolate tells the data centre's cache nothing.
        let far = site.isolate_with(&config(""));
        far.api("POST", "/caches/pages/purge", json!({ "paths": ["/a"] }));
        assert_eq!(site.cold("/a").text(), if has_edge { "v1" } else { "v2" });
        site.advance(30_000);
        assert_eq!([site.cold("/a").text(), site.text("/a")], ["v2"; 2]);
    }
}

#[test]
fn a_refused_request_takes_no_lease() {
    let limited = "\nlimits = [{ name = 'one' }]\n[limits.one]\nlimit = 1\nper = '1h'";
    let site = Site::of(World::new(&(config("") + limited)));
    site.get("/a");
    assert!(site.cost(|| assert_eq!(site.cold("/b").status, 429)) <= (1, 2));
    assert_eq!(site.entries().len(), 1);
}
