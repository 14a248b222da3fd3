//! Which key a call acts on, rules in code, and the list of refused keys.

use serde_json::{Value, json};
use weir_platform::time::{DAY, HOUR, MINUTE};

use crate::support::{Isolate, Sent};
use crate::{admitted_of, all_stored, burst, peek, rule, settle, spend, start};

fn check(key: &str) -> Sent {
    Sent::api("POST", "/limits/api", json!({ "key": key }))
}

fn with_query(isolate: &Isolate, method: &str, path: &str, pairs: &[(&str, &str)]) -> Value {
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    isolate.api(method, &format!("{path}?{query}"), Value::Null).json()
}

fn refused(isolate: &Isolate) -> Vec<Value> {
    isolate.api("GET", "/limits/api/refused", Value::Null).json()["keys"]
        .as_array()
        .unwrap()
        .clone()
}

#[test]
fn an_address_means_the_client_that_the_gateway_sees() {
    let route = "[[routes]]\npath = '/'\nlimits = [{ name = 'api' }]";
    let config =
        format!("origin = 'https://origin.test'\n{}{route}", rule("sliding-window", 5, "1h"));
    for (visitor, typed) in [
        ("2001:db8:0:7::9", "2001:DB8::1"),
        ("2001:db8:0:7::9", " 2001:db8::1/56"),
        ("203.0.113.6", "203.0.113.6 "),
        ("203.0.113.6", "::ffff:203.0.113.6\n"),
    ] {
        let (_world, isolate) = start(&config);
        let visit = || isolate.send(Sent::get("/").header("cf-connecting-ip", visitor)).status;
        let call = |method| with_query(&isolate, method, "/limits/api", &[("key", typed)]);
        assert_eq!((visit(), &isolate.send(check(typed)).json()["remaining"]), (200, &json!(3)));
        assert_eq!(call("GET")["remaining"], 3);
        assert_eq!(
            [call("DELETE"), call("DELETE")].map(|reply| reply["recorded"].clone()),
            [true, false]
        );
        isolate.api("PUT", "/limits/api/plan", json!({ "key": typed, "limit": 0 }));
        assert_eq!(visit(), 429);
    }
}

#[test]
fn a_look_up_tells_the_states_apart() {
    let lists = "burst = 50\ndeny = ['192.0.2.0/24']\nallow = ['192.0.2.7']";
    let (_world, isolate) = start(&(rule("token-bucket", 10, "1h") + lists));
    isolate.api("PUT", "/limits/api/plan", json!({ "key": "bad", "limit": 0 }));
    isolate.api("PUT", "/bans", json!({ "address": "198.51.100.0/24" }));
    let state = |key| with_query(&isolate, "GET", "/limits/api", &[("key", key)])["state"].clone();
    assert_eq!(
        ["192.0.2.1", "192.0.2.7", "198.51.100.1", "bad", "k"].map(state),
        ["denied", "exempt", "banned", "blocked", "unused"]
    );
    let status = |reply: Value| json!(["state", "recorded", "burst"].map(|field| &reply[field]));
    assert_eq!(status(peek(&isolate)), json!(["unused", false, 50]));
    spend(&isolate, 1);
    assert_eq!(status(peek(&isolate)), json!(["in_use", true, 50]));
    spend(&isolate, 49);
    assert_eq!(status(peek(&isolate)), json!(["exhausted", true, 50]));
}

#[test]
fn a_call_can_bring_its_rule() {
    let (world, isolate) = start(&rule("sliding-window", 1, "1h"));
    let rule = json!({ "limit": 3, "per": "10000ms", "algorithm": "token-bucket", "burst": 4 });
    let post = |path, body| isolate.api("POST", path, body).json();
    let before = world.billed_commands();
    let first =
        post("/limits/new", json!({ "key": "k", "rule": rule, "cost": 2, "reserve": true }));
    assert_eq!(world.billed_commands() - before, 3);
    assert_eq!(
        json!([first["name"], first["window_ms"], first["remaining"]]),
        json!(["new", 10_000, 2])
    );
    assert_eq!(settle(&world.isolate(), &first["reservation"], 4)["results"][0]["remaining"], 0);
    assert_eq!(post("/limits/new", json!({ "key": "k", "rule": rule }))["allowed"], false);
    assert_eq!(
        isolate.api("GET", "/limits/new/refused", Value::Null).json()["keys"][0]["key"],
        "k"
    );
    let raised = json!({ "limit": 30, "per": "10s", "algorithm": "token-bucket" });
    assert_eq!(post("/limits/new", json!({ "key": "k", "rule": raised }))["remaining"], 25);
    assert_eq!(
        post("/limits/new/refund", json!({ "key": "k", "rule": rule, "cost": 2 }))["remaining"],
        1
    );
    let call = |method| {
        with_query(&isolate, method, "/limits/new", &[("key", "k"), ("rule", &rule.to_string())])
    };
    assert_eq!(["GET", "DELETE"].map(|method| call(method)["remaining"].clone()), [1, 4]);

    for (name, rule, expected) in [
        ("api", rule.clone(), "rule: the limit \"api\" is in weir.toml"),
        ("a:b", rule, "name: a name is"),
        ("new", json!({ "limit": 3 }), "rule.per: is required"),
        ("new", json!({ "limit": 3, "per": "0s" }), "rule.per: is 0ms"),
        ("new", json!({ "limit": 3, "per": "1s", "burst": 9 }), "rule.burst: needs algorithm"),
    ] {
        let answer =
            isolate.api("POST", &format!("/limits/{name}"), json!({ "key": "k", "rule": rule }));
        let detail = answer.json()["detail"].as_str().unwrap().to_owned();
        assert!(answer.status == 400 && detail.contains(expected), "{detail}");
    }
}

#[test]
fn refused_keys_are_listed_for_a_day_and_a_secret_only_by_its_handle() {
    let (world, isolate) = start(&rule("sliding-window", 1, "7d"));
    let secret = "sk_live_0123456789abcdefghijklmnop";
    for (key, count) in [("203.0.113.6", 4), (secret, 9), ("admitted", 1)] {
        admitted_of(&world.isolates(2), vec![check(key); count]);
    }
    world.advance(2 * HOUR);
    admitted_of(&world.isolates(1), vec![check("203.0.113.6"); 2]);
    world.advance(MINUTE);
    let keys = refused(&isolate);
    let summary = |one: &Value| json!([one["key"], one["count"], one["address"], one["last_at"]]);
    assert_eq!(
        json!(keys.iter().map(summary).collect::<Vec<_>>()),
        json!([
            ["sk_l…mnop", 8, null, "2030-01-01T00:00:00.000Z"],
            ["203.0.113.6", 5, "203.0.113.6", "2030-01-01T02:00:00.000Z"],
        ])
    );
    assert!(["203.0.113", "sk_l"].iter().all(|text| !all_stored(&world).contains(text)));

    let handle = keys[0]["handle"].as_str().unwrap();
    assert_eq!(isolate.send(check(handle)).status, 200, "a check takes no handle");
    assert_eq!(with_query(&isolate, "GET", "/limits/api", &[("handle", handle)])["remaining"], 0);
    with_query(&isolate, "DELETE", "/limits/api", &[("key", handle)]);
    isolate.api("PUT", "/limits/api/plan", json!({ "key": handle, "limit": 9 }));
    assert_eq!(isolate.send(check(secret)).json()["remaining"], 8);
    let listed = isolate.api("GET", "/limits/api/plans", Value::Null).json();
    assert_eq!(listed["assignments"][0]["key"], "sk_l…mnop");

    world.advance(DAY - HOUR);
    assert_eq!(refused(&isolate).iter().map(|one| &one["count"]).collect::<Vec<_>>(), [2]);
    world.advance(DAY);
    assert!(refused(&isolate).is_empty());
    assert_eq!(world.sql("SELECT * FROM limit_refusals"), json!([]));
    assert_eq!(isolate.api("GET", "/limits/apy/refused", Value::Null).status, 404);
}

#[test]
fn a_flood_of_refusals_costs_few_queries_and_bounded_rows() {
    let (world, isolate) = start(&rule("sliding-window", 0, "1h"));
    let before = world.queries();
    for _ in 0..60 {
        burst(&isolate, 20);
        world.advance(1000);
    }
    assert!(world.queries() - before <= 7);
    for round in 0..20 {
        admitted_of(&world.isolates(1), (0..120).map(|n| check(&format!("{round}-{n}"))));
        world.advance(1000);
    }
    admitted_of(&world.isolates(1), vec![check("late"); 50]);
    world.advance(MINUTE);
    assert!(
        world.sql("SELECT count(*) AS rows FROM limit_refusals")[0]["rows"].as_u64() < Some(1400)
    );
    assert_eq!(
        refused(&isolate)[..2].iter().map(|one| &one["count"]).collect::<Vec<_>>(),
        [1200, 50]
    );
}
