//! Purges that hold.

use serde_json::{Value, json};

use crate::site::{Lines, Site, config, status_of};
use crate::support::{Answer, Fault, Sent, World};

const TAGGED: Lines = &[("cache-control", "max-age=60"), ("cache-tag", "posts, post:1")];

fn ways() -> [Value; 4] {
    [
        json!({ "keys": ["/a"] }),
        json!({ "paths": ["/a"] }),
        json!({ "tags": ["post:1"] }),
        json!({ "all": true }),
    ]
}

#[test]
fn a_purge_takes_what_it_names_and_no_more() {
    let pages = ["/caf%C3%A9", "/caf%C3%A9?p=2", "https://other.test/CAF%c3%a9/", "/tagged", "/b"];
    for (request, purged) in [
        (json!({ "keys": ["https://site.test/café?p=2"] }), &pages[1..2]),
        (json!({ "paths": ["/café"] }), &pages[..3]),
        (json!({ "tags": ["/tagged"] }), &pages[3..4]),
        (json!({ "keys": ["/tagg"], "tags": ["/b "] }), &[]),
        (json!({ "all": true }), &pages),
    ] {
        let site = Site::new("");
        site.on_origin(|sent| {
            let tag = sent.url.trim_start_matches("https://origin.test");
            Some(Answer::new(200, "old").with("cache-control", "max-age=60").with("cache-tag", tag))
        });
        pages.iter().for_each(|page| drop(site.get(page)));
        site.answers(&[]);
        site.purge(request.clone());
        let changed: Vec<_> =
            pages.into_iter().filter(|page| site.cold(page).text() != "old").collect();
        assert_eq!(changed, purged, "{request}");
    }
}

#[test]
fn a_path_covers_its_variants() {
    let site = Site::new("memory = '0s'");
    site.answers(&[("cache-control", "max-age=60"), ("vary", "x-kind")]);
    let both = || ["a", "b"].map(|kind| site.ask("/a", &[("x-kind", kind)]).text());
    assert_eq!([both(), both()], [["v1", "v2"]; 2]);
    site.purge(json!({ "paths": ["/a"] }));
    assert_eq!(both(), ["v3", "v4"]);
}

#[test]
fn memory_serves_a_purged_page_for_at_most_its_setting() {
    let site = Site::new("memory = '2s'");
    site.get("/a");
    site.purge(json!({ "paths": ["/a"] }));
    site.advance(1999);
    assert_eq!(site.text("/a"), "v1");
    site.advance(1);
    assert_eq!(site.text("/a"), "v2");
    site.isolate.api("POST", "/caches/pages/purge", json!({ "paths": ["/a"] }));
    assert_eq!(site.text("/a"), "v3", "and not at all in the isolate that purged");
}

#[test]
fn a_late_fill_does_not_undo_a_purge() {
    for (request, soft) in ways().into_iter().flat_map(|way| [(way.clone(), false), (way, true)]) {
        let site = Site::new("");
        site.answers_after(500, TAGGED);
        let early = site.isolate.start(Sent::get("/a"));
        site.advance(100);
        let mut request = request;
        request["soft"] = soft.into();
        site.purge(request.clone());
        let late = site.isolate.start(Sent::get("/a"));
        assert_eq!([early.wait().text(), late.wait().text()], ["v1", "v2"], "{request}");
        assert_eq!(site.cold("/a").text(), "v2");
    }
}

#[test]
fn a_late_refresh_does_not_undo_a_purge() {
    for request in ways() {
        let site = Site::new("stale_while_revalidate = '1m'");
        site.answers_after(500, TAGGED);
        site.get("/a");
        site.advance(60_000);
        assert_eq!((site.text("/a"), site.advance(100), site.calls()), ("v1".into(), (), 2));
        site.purge(request.clone());
        site.advance(1000);
        assert_eq!([site.text("/a"), site.cold("/a").text()], ["v3"; 2], "{request}");
    }
}

#[test]
fn an_unrelated_purge_leaves_a_fill_alone() {
    let site = Site::new("");
    site.answers_after(500, TAGGED);
    let first = site.isolate.start(Sent::get("/a"));
    site.advance(100);
    site.purge(json!({ "tags": ["other"], "paths": ["/b"] }));
    assert_eq!([site.cold("/a").text(), first.wait().text()], ["v1"; 2]);
}

#[test]
fn a_hard_purged_page_never_returns_as_stale() {
    for (request, is_mid_fill) in
        ways().into_iter().flat_map(|way| [(way.clone(), false), (way, true)])
    {
        let site = Site::new("stale_if_error = '1h'");
        site.answers(TAGGED);
        site.get("/a");
        site.advance(60_000);
        site.on_origin(|_| Some(Answer::new(502, "down").after(200)));
        let early = is_mid_fill.then(|| site.isolate.start(Sent::get("/a")));
        site.advance(100);
        site.purge(request);
        assert_eq!(early.map_or_else(|| site.get("/a"), |early| early.wait()).status, 502);
        site.fail_redis(Fault::Fail);
        assert_eq!(site.get("/a").status, 502, "nor when Redis fails too");
    }
}

#[test]
fn a_soft_purge_makes_a_page_stale_from_then_on() {
    for mut request in ways() {
        let site = Site::new("stale_while_revalidate = '5s'\nmemory = '0s'");
        site.answers(TAGGED);
        site.get("/a");
        site.advance(10);
        request["soft"] = true.into();
        site.purge(request.clone());
        assert_eq!(status_of(&site.get("/a")), "weir; hit; detail=stale-while-revalidate; ttl=-1");
        site.advance(10);
        assert_eq!(site.text("/a"), "v2");
        site.purge(request);
        site.advance(5000);
        assert_eq!(site.text("/a"), "v3");
    }
}

#[test]
fn no_eviction_brings_back_a_purged_page() {
    for evicted in ["head", "purges"] {
        for purges_again in [false, true] {
            let site = Site::of(World::new(&config("")).with_cache_redis());
            site.answers(TAGGED);
            site.get("/a");
            site.purge(json!({ "tags": ["posts"] }));
            assert_eq!(site.cache_redis(&["DEL", &format!("weir:cache:pages:{evicted}")]), 1);
            site.get("/b");
            if purges_again {
                site.purge(json!({ "tags": ["other"] }));
            }
            assert_eq!(site.cold("/a").text(), "v3", "{evicted}");
            assert_eq!(site.keys("weir:cache:*"), [""; 0], "the first Redis holds no cache data");
        }
    }
}

#[test]
fn a_purge_costs_the_same_however_much_it_matches() {
    let cost = |pages: usize| {
        let site = Site::new("");
        site.answers(TAGGED);
        (0..pages).for_each(|index| drop(site.get(&format!("/{index}"))));
        let before = site.billed_commands();
        site.purge(json!({ "tags": ["posts"] }));
        site.billed_commands() - before
    };
    assert_eq!(cost(1), cost(200));
}

#[test]
fn the_log_of_purges_is_bounded_and_forgets_nothing() {
    let site = Site::new("");
    site.answers(TAGGED);
    site.get("/a");
    site.purge(json!({ "tags": ["posts"] }));
    for round in 0..52 {
        site.purge(
            json!({ "tags": (0..1000).map(|tag| format!("{round}:{tag}")).collect::<Vec<_>>() }),
        );
    }
    assert!(site.redis(&["ZCARD", "weir:cache:pages:purges"]).as_u64().unwrap() <= 50_000);
    assert_eq!([site.cold("/a").text(), site.cold("/a").text()], ["v2"; 2]);
}

#[test]
fn a_purge_that_may_not_hold_is_a_503() {
    let site = Site::new("");
    for fault in [Fault::Fail, Fault::Hang, Fault::LoseReply] {
        site.fail_redis(fault);
        let answer = site.isolates(1)[0].api("POST", "/caches/pages/purge", json!({ "all": true }));
        assert_eq!((answer.status, &answer.json()["degraded"]), (503, &json!(true)));
    }
}

#[test]
fn a_bad_purge_names_its_fault() {
    let site = Site::new("");
    for (request, cause) in [
        (json!({ "soft": true }), "name what to purge"),
        (json!({ "paths": ["posts"] }), "paths[0]: must be a URL, or start with /"),
        (json!({ "keys": [""] }), "keys[0]: must not be empty"),
        (json!({ "tag": ["a"] }), "did you mean \"tags\""),
        (json!({ "tags": vec!["a"; 1001] }), "the limit is 1000"),
    ] {
        let answer = site.isolate.api("POST", "/caches/pages/purge", request);
        assert!(answer.json()["detail"].as_str().unwrap().contains(cause), "{}", answer.text());
    }
}

#[test]
fn every_purge_is_published() {
    let site = Site::new("");
    site.purge(json!({ "tags": ["posts"], "soft": true }));
    site.get("/a?secret");
    site.isolate.send(Sent::new("POST", "/a?secret"));
    let reply = site.isolate.api("GET", "/topics/purges?after=oldest", Value::Null).json();
    let payloads: Vec<_> =
        reply["events"].as_array().unwrap().iter().map(|event| &event["payload"]).collect();
    let first = json!({ "cache": "pages", "keys": [], "paths": [], "tags": ["posts"], "all": false, "soft": true });
    assert_eq!((payloads[0], &payloads[1]["paths"], payloads.len()), (&first, &json!(["/a"]), 2));
    assert!(!reply.to_string().contains("secret"));
}

#[test]
fn tags_are_read_from_both_headers() {
    for tag in ["ours", "theirs"] {
        let site = Site::new("");
        site.answers(&[
            ("cache-control", "max-age=60"),
            ("weir-tag", "a, ours"),
            ("cache-tag", "theirs"),
        ]);
        site.get("/a");
        site.purge(json!({ "tags": [tag] }));
        assert_eq!(site.cold("/a").text(), "v2", "{tag}");
    }
}

#[test]
fn a_fill_after_one_failed_trip_does_not_undo_a_purge() {
    let site = Site::new("");
    site.get("/warm");
    site.advance(2000);
    site.answers_after(5000, TAGGED);
    site.fail_next_trip(Fault::Hang);
    let slow = site.isolate.start(Sent::get("/a"));
    site.advance(600);
    site.answers(TAGGED);
    site.purge(json!({ "paths": ["/a"] }));
    assert_eq!([slow.wait().text(), site.text("/a")], ["v2", "v3"]);
}

#[test]
fn a_purge_that_holds_but_was_not_published_says_so() {
    let site = Site::of(World::new(&config("")).with_cache_redis());
    site.get("/a");
    site.fail_redis(Fault::Fail);
    let answer = site.isolate.api("POST", "/caches/pages/purge", json!({ "paths": ["/a"] }));
    let reply = json!({ "purged": true, "published": false, "degraded": true });
    assert_eq!((answer.status, answer.json(), site.cold("/a").text()), (200, reply, "v2".into()));
}

#[test]
fn a_purge_that_cannot_match_is_refused_with_the_cause() {
    let site = Site::new("[caches.values]");
    let purge =
        |cache, request| site.isolate.api("POST", &format!("/caches/{cache}/purge"), request);
    for (request, cause) in [
        (json!({ "paths": ["/posts/*"] }), "paths[0]: is a pattern"),
        (json!({ "keys": ["/posts/{id}"] }), "keys[0]: is a pattern"),
        (json!({ "paths": ["/ok", "/a,/b"] }), "paths[1]: names several pages"),
        (json!({ "paths": ["/a, https://site.test/b"] }), "names several pages"),
        (json!({ "keys": ["/a\r\n/b"] }), "names several pages"),
        (json!({ "tags": ["a, b"] }), "tags[0]: has a comma"),
    ] {
        let answer = purge("pages", request);
        assert!(answer.json()["detail"].as_str().unwrap().contains(cause), "{}", answer.text());
    }
    assert_eq!(purge("pages", json!({ "paths": ["/w_1,h_2/a b", "/%2A"] })).status, 200);
    assert_eq!(purge("values", json!({ "keys": ["/a,/*"], "tags": ["a, b"] })).status, 200);
}

#[test]
fn a_purge_that_is_stopped_after_any_command_holds_once_it_is_repeated() {
    for request in ways() {
        for commands in 0.. {
            let site = Site::new("");
            site.answers(TAGGED);
            site.get("/a");
            site.write("key=earlier", "v", None);
            site.write("key=kept", "v", None);
            site.purge(json!({ "keys": ["earlier"] }));
            site.server().stop_next_script_after(commands);
            site.isolate.api("POST", "/caches/pages/purge", request.clone());
            let was_stopped = site.server().take_script_stopped();
            assert_eq!(site.read("earlier").status, 404);
            site.purge(request.clone());
            assert_eq!(site.cold("/a").text(), "v2", "{request} {commands}");
            assert_eq!(site.read("kept").status == 200, request["all"].is_null());
            if !was_stopped {
                break;
            }
        }
    }
}
