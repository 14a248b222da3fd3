//! Values through the API.

use serde_json::{Value, json};

use crate::site::{Site, config};
use crate::support::{Answer, Fault, Sent};

fn call(method: &str, query: &str) -> Sent {
    Sent::api(method, &format!("/caches/pages?{query}"), Value::Null)
}

impl Site {
    pub fn read(&self, key: &str) -> Answer {
        self.isolate.send(call("GET", &format!("key={key}")))
    }

    pub fn write(&self, query: &str, value: &str, lease: Option<&str>) -> u16 {
        let sent = call("PUT", query).body(value);
        self.isolate
            .send(lease.into_iter().fold(sent, |sent, lease| sent.header("weir-lease", lease)))
            .status
    }

    pub fn post(&self, verb: &str, body: Value) -> Value {
        self.isolate.api("POST", &format!("/caches/pages/{verb}"), body).json()
    }
}

#[test]
fn any_bytes_are_a_value_under_any_key() {
    let site = Site::new("");
    let every_byte: Vec<u8> = (0..=255).collect();
    let values: [&[u8]; 6] =
        [b"", b"null", b"OK", b"\n\n1 2 3\n", "é\u{feff}😀".as_bytes(), &every_byte];
    let keys = ["head", "a:b", "a%3Ab%00", "%7Ba%7D%0A", "A:B", "%D0%B6"];
    for (key, value) in keys.iter().zip(values) {
        assert_eq!(site.isolate.send(call("PUT", &format!("key={key}")).body(value)).status, 200);
    }
    for (key, value) in keys.iter().zip(values) {
        let answer = site.read(key);
        assert_eq!((answer.status, &*answer.body, answer.header("weir-lease")), (200, value, None));
    }
}

#[test]
fn a_caller_reads_its_own_writes_on_any_isolate() {
    let (site, values) = (Site::new(""), ["a", "b", "c"]);
    let other = site.isolates(1).remove(0);
    for value in values {
        site.write("key=k", value, None);
        assert_eq!(other.send(call("GET", "key=k")).text(), value);
    }
    let next = site.isolate_with(&config("version = 'two'"));
    assert_eq!(next.send(call("GET", "key=k")).status, 404);
}

#[test]
fn of_many_callers_exactly_one_is_told_to_compute() {
    let site = Site::new("ttl = '10s'\nstale_while_revalidate = '30s'");
    let crowd = |status| {
        let answers = Site::together(&site.isolates(4), (0..40).map(|_| call("GET", "key=k")));
        assert!(answers.iter().all(|answer| answer.status == status));
        answers
            .iter()
            .filter_map(|answer| answer.header("weir-lease").map(String::from))
            .collect::<Vec<_>>()
    };
    let leases = crowd(404);
    assert_eq!((leases.len(), crowd(404).len()), (1, 0));
    assert_eq!((site.write("key=k", "v", Some(&leases[0])), crowd(200).len()), (200, 0));
    site.advance(10_000);
    assert_eq!((crowd(200).len(), site.read("k").header("weir-stale")), (1, Some("1")));
    site.advance(10_000);
    assert_eq!(crowd(200).len(), 1, "the first never came back");
    site.advance(20_000);
    assert_eq!(crowd(404).len(), 1);
}

#[test]
fn a_lost_reply_loses_no_lease() {
    let site = Site::new("");
    site.fail_next_trip(Fault::LoseReply);
    let miss = site.read("k");
    site.fail_next_trip(Fault::LoseReply);
    assert_eq!(site.write("key=k", "v", Some(miss.header("weir-lease").unwrap())), 200);
}

#[test]
fn a_leased_write_is_refused_after_a_purge_or_another_write() {
    for (purge, status) in [
        (json!({ "keys": ["k"] }), 409),
        (json!({ "tags": ["t"] }), 409),
        (json!({ "all": true }), 409),
        (json!({ "keys": ["t"], "tags": ["k"] }), 200),
    ] {
        let site = Site::new("");
        let miss = site.read("k");
        site.purge(purge.clone());
        assert_eq!(site.write("key=k&tag=t", "old", miss.header("weir-lease")), status, "{purge}");
        assert_eq!(site.read("k").header("weir-lease").is_some(), status == 409);
    }
    let site = Site::new("");
    let miss = site.read("k");
    site.write("key=k", "new", None);
    assert_eq!(
        (site.write("key=k", "old", miss.header("weir-lease")), site.read("k").text()),
        (409, "new".into())
    );
}

#[test]
fn a_slow_computation_is_stored_after_its_lease_ran_out() {
    let site = Site::new("");
    let miss = site.read("k");
    site.advance(60_000);
    site.age_keys(60_000);
    assert_eq!(site.write("key=k", "v", miss.header("weir-lease")), 200);
}

#[test]
fn a_hundred_values_take_one_trip_each_way() {
    let site = Site::new("");
    let keys: Vec<_> = (0..100).map(|index| format!("k{index}")).collect();
    let entries: Vec<_> =
        keys.iter().map(|key| json!({ "key": key, "value": key, "tags": [key] })).collect();
    assert_eq!(
        site.post("set", json!({ "entries": entries })),
        json!({ "stored": vec![true; 100] })
    );
    assert_eq!(site.trips(), 1);
    site.purge(json!({ "tags": ["k7"] }));
    let (trips, commands) = (site.trips(), site.billed_commands());
    let reply = site.post("get", json!({ "keys": keys, "lease": false }));
    assert_eq!((site.trips() - trips, site.billed_commands() - commands), (1, 1));
    for (key, entry) in keys.iter().zip(reply["entries"].as_array().unwrap()) {
        assert_eq!(entry["value"].as_str(), Some(&**key).filter(|key| *key != "k7"));
    }
}

#[test]
fn bulk_calls_carry_text_json_bytes_and_leases() {
    let site = Site::new("");
    let lease = site.post("get", json!({ "keys": ["late"] }))["entries"][0]["lease"].clone();
    site.purge(json!({ "keys": ["late"] }));
    let entries = json!([
        { "key": "null", "value": null },
        { "key": "bytes", "base64": "/wA=" },
        { "key": "late", "value": "", "lease": lease },
    ]);
    assert_eq!(
        site.post("set", json!({ "entries": entries }))["stored"],
        json!([true, true, false])
    );
    assert_eq!(
        site.post("get", json!({ "keys": ["null", "bytes", "late"], "lease": false }))["entries"],
        json!([
            { "key": "null", "found": true, "value": "null", "stale": false },
            { "key": "bytes", "found": true, "base64": "/wA=", "stale": false },
            { "key": "late", "found": false, "stale": false },
        ])
    );
}

#[test]
fn ten_thousand_one_off_tags_leave_no_key_behind() {
    let site = Site::new("ttl = '1m'");
    for round in 0..100 {
        let names = (0..100).map(|index| format!("{round}:{index}"));
        let entries: Vec<_> =
            names.map(|name| json!({ "key": name, "value": "", "tags": [name] })).collect();
        site.post("set", json!({ "entries": entries }));
    }
    site.purge(json!({ "tags": ["1:1"] }));
    assert_eq!(site.keys("weir:cache:*").len(), 10_002);
    site.age_keys(75_000);
    assert_eq!(site.keys("weir:cache:*").len(), 0);
}

#[test]
fn a_corrupt_value_is_a_miss_that_can_be_filled() {
    let site = Site::new("");
    site.write("key=k", "value", None);
    site.redis(&["APPEND", &site.entries()[0], "x"]);
    let miss = site.read("k");
    assert_eq!(
        (miss.status, site.write("key=k", "new", Some(miss.header("weir-lease").unwrap()))),
        (404, 200)
    );
}

#[test]
fn with_redis_down_reads_follow_the_policy_and_writes_fail() {
    for (settings, status, bulk) in [
        ("", 404, json!(false)),
        ("on_outage = 'degrade'", 503, Value::Null),
        ("on_outage = 'degrade'\nfallback = '[]'", 200, json!(true)),
    ] {
        let site = Site::new(settings);
        site.fail_redis(Fault::Fail);
        let answer = site.read("k");
        assert_eq!((answer.status, answer.header("weir-degraded")), (status, Some("1")));
        let reply = site.post("get", json!({ "keys": ["k"] }));
        assert_eq!((&reply["degraded"], &reply["entries"][0]["found"]), (&json!(true), &bulk));
        assert_eq!(site.write("key=k", "v", None), 503);
    }
}

#[test]
fn input_past_a_limit_is_refused_by_name() {
    let site = Site::new("max_bytes = 4");
    let one = |entry: Value| ("set", json!({ "entries": [entry] }));
    for ((verb, body), field) in [
        (("get", json!({ "keys": vec!["k"; 101] })), "keys"),
        (("set", json!({ "entries": vec![json!({ "key": "k", "value": "" }); 101] })), "entries"),
        (one(json!({ "key": "k" })), "entries[0]"),
        (one(json!({ "key": "k", "value": "12345" })), "entries[0].value"),
        (one(json!({ "key": "k", "base64": "!" })), "entries[0].base64"),
        (one(json!({ "key": "k", "value": "", "ttl_ms": 0 })), "entries[0].ttl_ms"),
        (one(json!({ "key": "k", "value": "", "lease": "x" })), "entries[0].lease"),
        (one(json!({ "key": "k", "value": "", "tags": vec!["t"; 257] })), "entries[0].tags"),
    ] {
        assert_eq!(site.post(verb, body)["field"], field);
    }
    assert_eq!(
        [site.write("key=k", "12345", None), site.write("key=k", "", Some("1-2"))],
        [413, 400]
    );
    assert_eq!(site.trips(), 0);

    let site = Site::new("");
    let keys = ["a", "b", "c", "d", "e"];
    assert!(
        keys.iter().all(|key| site.write(&format!("key={key}"), &"x".repeat(1 << 20), None) == 200)
    );
    assert_eq!(site.post("get", json!({ "keys": keys }))["status"], 413);
}

#[test]
fn a_miss_in_an_outage_says_so_in_its_body() {
    let site = Site::new("");
    site.fail_redis(Fault::Fail);
    let answer = site.isolate.send(call("GET", "key=a"));
    assert_eq!((answer.status, &answer.json()["degraded"]), (404, &json!(true)));
}

#[test]
fn a_bulk_read_counts_bytes_as_given_and_takes_no_lease_if_refused() {
    let site = Site::new("");
    for key in 0..6 {
        site.isolate.send(call("PUT", &format!("key={key}")).body(vec![0; 800_000]));
    }
    let refused = site.post("get", json!({ "keys": ["none", "0", "1", "2", "3", "4", "5"] }));
    assert_eq!(refused["status"], 413);
    let reply = site.post("get", json!({ "keys": ["none", "0", "1", "2", "3", "4"] }));
    assert!(reply["entries"][0]["lease"].is_string() && reply["entries"][5]["found"] == true);
}

#[test]
fn a_lease_loses_to_a_later_write_even_if_that_was_purged() {
    let site = Site::new("");
    let miss = site.isolate.send(call("GET", "key=a"));
    site.write("key=a&tag=t", "new", None);
    site.purge(json!({ "tags": ["t"] }));
    assert_eq!(site.write("key=a", "old", miss.header("weir-lease")), 409);
}

#[test]
fn values_with_many_tags_are_judged_in_several_calls_and_their_leases_hold() {
    let site = Site::new("");
    let keys: Vec<String> = (0..50).map(|key| key.to_string()).collect();
    let tags_of = |key: &str| Vec::from_iter((0..256).map(|tag| format!("{key}-{tag}")));
    let entry = |key: &String| json!({ "key": key, "value": "old", "tags": tags_of(key) });
    site.post("set", json!({ "entries": Vec::from_iter(keys.iter().map(entry)) }));
    site.purge(json!({ "tags": ([tags_of("3"), tags_of("49"), tags_of("none")].concat()) }));

    let reply = site.post("get", json!({ "keys": keys }));
    let entries = reply["entries"].as_array().unwrap();
    let missing: Vec<_> = entries.iter().filter(|entry| entry["found"] == false).collect();
    assert_eq!(Vec::from_iter(missing.iter().map(|entry| &entry["key"])), ["3", "49"]);
    assert_eq!(
        site.write("key=49", "new", missing[1]["lease"].as_str()),
        site.write("key=x", "", None)
    );
    assert_eq!(site.read("49").text(), "new");
}
