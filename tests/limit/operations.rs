//! The API's calls, and what they cost.

use serde_json::{Value, json};

use crate::support::{Fault, Isolate, Sent};
use crate::{ALGORITHMS, admitted_of, burst, is_allowed, peek, rule, spend, spending, start};

const USER_AND_TEAM: &str = r#"
limits.api = { limit = 5, per = "1h" }
limits.team = { limit = 10, per = "1h" }
"#;

fn as_member(user: &str) -> Sent {
    let checks = json!([{ "name": "api", "key": user }, { "name": "team", "key": "t" }]);
    Sent::api("POST", "/limits", json!({ "checks": checks }))
}

fn refund(isolate: &Isolate, cost: u64) -> Value {
    isolate.api("POST", "/limits/api/refund", json!({ "key": "k", "cost": cost })).json()
}

#[test]
fn a_reply_says_where_the_key_stands() {
    let (world, isolate) = start(&rule("sliding-window", 3, "1m"));
    spend(&isolate, 1);
    world.advance(10_000);
    let answer = spend(&isolate, 1);
    let expected = json!({
        "name": "api", "allowed": true, "limit": 3, "remaining": 1, "window_ms": 60_000,
        "reset_ms": 50_000, "retry_after_ms": 0, "degraded": false,
    });
    assert_eq!((answer.json(), answer.header("cache-control")), (expected, Some("no-store")));
}

#[test]
fn one_users_refusals_do_not_drain_a_shared_limit() {
    let (world, isolate) = start(USER_AND_TEAM);
    let admitted =
        |user, count| (0..count).filter(|_| isolate.send(as_member(user)).status == 200).count();
    assert_eq!(admitted("a", 8), 5);
    let refusal = isolate.send(as_member("a")).json();
    assert_eq!(refusal["allowed"], false);
    assert_eq!(refusal["results"][0]["allowed"], false);
    assert_eq!(refusal["results"][1]["remaining"], 5);
    let before = world.trips();
    assert_eq!((admitted("b", 5), world.trips() - before), (5, 5));
}

#[test]
fn checks_of_one_key_in_one_call_add_up() {
    let (_world, isolate) = start(USER_AND_TEAM);
    let check = json!({ "name": "api", "key": "k", "cost": 2 });
    let twice = || isolate.api("POST", "/limits", json!({ "checks": [check, check] }));
    assert_eq!(twice().json()["results"][1]["remaining"], 1);
    assert_eq!(twice().status, 429);
}

#[test]
fn refunds_mint_no_quota() {
    for algorithm in ALGORITHMS {
        let (world, isolate) = start(&rule(algorithm, 10, "1m"));
        assert_eq!(refund(&isolate, 100)["remaining"], 10);
        assert_eq!(burst(&isolate, 12), 10);
        assert_eq!(refund(&isolate, 3)["remaining"], 3);
        assert_eq!(burst(&isolate, 12), 3);
        world.advance(61_000);
        assert_eq!(refund(&isolate, 10)["remaining"], 10);
        assert_eq!(burst(&isolate, 12), 10);
    }
}

#[test]
fn a_peek_charges_nothing_and_a_reset_frees_everything() {
    let (_world, isolate) = start(&rule("sliding-window", 2, "1h"));
    assert_eq!([peek(&isolate), peek(&isolate)].map(|reply| reply["remaining"].clone()), [2, 2]);
    assert_eq!(burst(&isolate, 3), 2);
    assert_eq!(peek(&isolate)["allowed"], false);
    assert_eq!(isolate.api("DELETE", "/limits/api?key=k", Value::Null).json()["remaining"], 2);
    assert_eq!(burst(&isolate, 3), 2);
}

#[test]
fn a_cost_that_can_never_fit_is_not_told_to_wait() {
    let (_world, isolate) = start(&(rule("token-bucket", 100, "1m") + "burst = 10"));
    let answer = spend(&isolate, 11);
    assert_eq!((answer.status, answer.header("retry-after")), (429, None));
    assert_eq!(answer.json()["reason"], "cost_exceeds_limit");
    assert_eq!(answer.json()["retry_after_ms"], Value::Null);
    assert_eq!(spend(&isolate, 10).status, 200);
}

#[test]
fn flushed_scripts_and_lost_replies_charge_once() {
    let (world, isolate) = start(&rule("sliding-window", 10, "1h"));
    spend(&isolate, 1);
    world.redis(&["SCRIPT", "FLUSH"]);
    assert_eq!(spend(&isolate, 1).json()["remaining"], 8);
    world.fail_next_trip(Fault::LoseReply);
    assert_eq!(spend(&isolate, 1).json()["degraded"], true);
    assert_eq!(peek(&isolate)["remaining"], 7);
}

#[test]
fn a_lone_check_costs_one_trip_and_three_commands() {
    for algorithm in ALGORITHMS {
        let (world, isolate) = start(&rule(algorithm, 10, "1h"));
        let before = (world.trips(), world.billed_commands(), world.queries());
        (0..2).for_each(|_| assert!(is_allowed(&isolate)));
        let after = (world.trips(), world.billed_commands(), world.queries());
        assert_eq!(after, (before.0 + 2, before.1 + 6, before.2));
    }
}

#[test]
fn concurrent_checks_write_each_key_once() {
    let (world, isolate) = start(&rule("sliding-window", 100, "1h"));
    let before = world.billed_commands();
    let check = |n| Sent::api("POST", "/limits/api", json!({ "key": format!("{}", n % 10) }));
    assert_eq!(admitted_of(&[isolate], (0..100).map(check)), 100);
    assert_eq!(world.billed_commands() - before, 2 + 10);
}

#[test]
fn a_flood_from_a_refused_key_is_nearly_free() {
    let (world, isolate) = start(&rule("sliding-window", 1, "1h"));
    let reports = std::rc::Rc::new(std::cell::Cell::new(0));
    let counted = reports.clone();
    world.on_redis(move |body| {
        // The isolate's metrics cost a command of their own.
        counted.update(|count| count + body.matches("\"XADD\"").count() as u64);
        Fault::Delay { before: 10, after: 10 }
    });
    spend(&isolate, 1);
    spend(&isolate, 1);
    let before = world.billed_commands() - reports.get();
    let one_each_millisecond = |_| {
        world.advance(1);
        isolate.start(spending(1))
    };
    let flood: Vec<_> = (0..10_000).map(one_each_millisecond).collect();
    assert!(flood.into_iter().all(|pending| pending.wait().status == 429));
    assert_eq!(world.billed_commands() - reports.get() - before, 20);
    assert!(reports.get() <= 1);
}

#[test]
fn a_flood_stays_free_when_its_costs_vary() {
    for (limit, costs, commands) in [(0, 100, 2), (5, 5, 10)] {
        let (world, isolate) = start(&rule("sliding-window", limit, "1h"));
        burst(&world.isolate(), 5);
        let before = world.billed_commands();
        (1..=costs)
            .cycle()
            .take(1000)
            .for_each(|cost| assert_eq!(spend(&isolate, cost).status, 429));
        assert_eq!(world.billed_commands() - before, commands);
    }
}

#[test]
fn a_reset_or_refund_reaches_other_isolates_within_a_second() {
    for undo in [
        Sent::api("DELETE", "/limits/api?key=k", Value::Null),
        Sent::api("POST", "/limits/api/refund", json!({ "key": "k", "cost": 1 })),
    ] {
        let (world, isolate) = start(&rule("sliding-window", 1, "1h"));
        assert_eq!(burst(&isolate, 2), 1);
        world.isolate().send(undo);
        world.advance(1000);
        assert!(is_allowed(&isolate));
    }
}

#[test]
fn a_shadow_limit_records_refusals_and_stops_nothing() {
    let (world, isolate) = start(&USER_AND_TEAM.replace("limit = 5,", "limit = 5, shadow = true,"));
    let replies: Vec<_> = (0..11).map(|_| isolate.send(as_member("a")).json()).collect();
    assert!(replies[..10].iter().all(|reply| reply["allowed"] == true));
    assert_eq!(replies[4]["results"][0]["reason"], Value::Null);
    assert_eq!(replies[5]["results"][0]["reason"], "exhausted");
    assert_eq!(replies[10]["allowed"], false, "the team's limit still binds");
    assert!(world.log().contains("limit_shadow_refused"));
}

#[test]
fn odd_keys_stay_distinct_and_are_stored_only_as_hashes() {
    let (world, isolate) = start(&rule("sliding-window", 1, "1h"));
    let keys = ["visitor", "Visitor", "visitor\0", "visitor\n", "{visitor}", "a:visitor", "訪問者"];
    let check = |key| Sent::api("POST", "/limits/api", json!({ "key": key }));
    assert_eq!(admitted_of(&[isolate], keys.iter().chain(&keys).map(check)), keys.len());
    assert_eq!(world.keys("weir:limit:api:*").len(), keys.len());
    assert!(!world.keys("*").concat().contains("isitor"));
}

#[test]
fn bad_input_names_the_field_and_the_cause() {
    let (_world, isolate) = start(&(rule("sliding-window", 1, "1h") + "plans = { pro = 5 }"));
    let too_many = vec![json!({ "name": "api", "key": "k" }); 33];
    let cases = [
        ("/limits/api", json!({}), "key: is required"),
        ("/limits/api", json!({ "key": 7 }), "key: must be text in quotes, not 7"),
        (
            "/limits/api",
            json!({ "key": "k".repeat(513) }),
            "key: is 513 bytes long; the limit is 512",
        ),
        ("/limits/api", json!({ "key": "k", "cost": 0 }), "cost: is 0, but must be from 1"),
        (
            "/limits/api",
            json!({ "key": "k", "cost": -1 }),
            "cost: must be a whole number, 0 or more, not -1",
        ),
        ("/limits/api", json!({ "key": "k", "cots": 1 }), "did you mean \"cost\"?"),
        ("/limits/api", json!({ "key": "k", "plan": "pr" }), "did you mean \"pro\"?"),
        (
            "/limits",
            json!({ "checks": [{ "name": "apy", "key": "k" }] }),
            "checks[0].name: the limit",
        ),
        ("/limits", json!({ "checks": [{ "name": "api" }] }), "checks[0].key: is required"),
        ("/limits", json!({ "checks": too_many }), "checks: must list 1 to 32"),
    ];
    for (path, body, expected) in cases {
        let answer = isolate.api("POST", path, body);
        let detail = answer.json()["detail"].as_str().unwrap().to_owned();
        assert!(answer.status == 400 && detail.contains(expected), "{detail}");
    }
    assert_eq!(isolate.api("POST", "/limits/apy", json!({ "key": "k" })).status, 404);
    assert_eq!(peek(&isolate)["remaining"], 1);
}
