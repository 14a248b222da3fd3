//! What each `on_outage` answers.

use serde_json::json;

use crate::support::{Fault, START, Sent};
use crate::{
    ALGORITHMS, admitted_of, burst, is_allowed, reserve, rule, settle, spend, spending, start,
};

fn config(on_outage: &str) -> String {
    rule("sliding-window", 3, "1m") + &format!("on_outage = \"{on_outage}\"\n")
}

#[test]
fn local_enforces_the_limit_in_each_isolate() {
    let (world, isolate) = start(&config("local"));
    world.fail_redis(Fault::Hang);
    assert_eq!(spend(&isolate, 1).json()["degraded"], true);
    assert_eq!(world.now() - START, 500);
    assert_eq!((burst(&isolate, 9), burst(&world.isolate(), 9)), (2, 3));
    let refusal = spend(&isolate, 1);
    assert_eq!((refusal.status, &refusal.json()["degraded"]), (429, &json!(true)));
}

#[test]
fn allow_invents_no_numbers() {
    let (world, isolate) = start(&config("allow"));
    world.fail_redis(Fault::Hang);
    assert_eq!(burst(&isolate, 9), 9);
    let expected = json!({
        "name": "api", "allowed": true, "limit": 3, "remaining": null, "window_ms": 60_000,
        "reset_ms": null, "retry_after_ms": 0, "degraded": true,
    });
    assert_eq!(spend(&isolate, 1).json(), expected);
}

#[test]
fn deny_is_a_503_and_never_a_429() {
    let routed = config("deny") + "[[routes]]\npath = \"/\"\nlimits = [{ name = \"api\" }]";
    let (world, isolate) = start(&format!("origin = \"https://origin.test\"\n{routed}"));
    world.fail_redis(Fault::Fail);
    for answer in [spend(&isolate, 1), isolate.send(Sent::get("/"))] {
        assert_eq!((answer.status, answer.header("weir-degraded")), (503, Some("1")));
        assert_eq!(answer.json()["degraded"], true);
    }
    assert!(world.origin_calls().is_empty());
}

#[test]
fn an_outage_lifts_no_refusal_and_lowers_no_plan() {
    let (world, isolate) = start(&config("local"));
    let as_big = || isolate.api("POST", "/limits/api", json!({ "key": "big" }));
    isolate.api("PUT", "/limits/api/plan", json!({ "key": "big", "limit": 50 }));
    as_big();
    assert_eq!(burst(&isolate, 4), 3);
    world.fail_redis(Fault::Fail);
    world.advance(30_000);
    assert_eq!(spend(&isolate, 1).json()["retry_after_ms"], 30_000);
    assert_eq!((0..60).filter(|_| as_big().status == 200).count(), 50);
    world.advance(30_000);
    assert!(is_allowed(&isolate));
}

#[test]
fn several_limits_are_all_or_nothing_in_an_outage_too() {
    let (world, isolate) = start(&(config("local") + "[limits.team]\nlimit = 6\nper = \"1m\""));
    world.fail_redis(Fault::Fail);
    let admitted = |user: &str| {
        let checks = json!([{ "name": "api", "key": user }, { "name": "team", "key": "t" }]);
        let call = || isolate.api("POST", "/limits", json!({ "checks": checks }));
        (0..8).filter(|_| call().status == 200).count()
    };
    assert_eq!(["a", "b", "c"].map(admitted), [3, 3, 0]);
}

#[test]
fn a_small_limit_stays_exact_over_all_isolates() {
    for algorithm in ALGORITHMS {
        let (world, _) = start(&rule(algorithm, 5, "1h"));
        world.fail_redis(Fault::Fail);
        // Slow queries make the isolates race.
        world.fail_sql(Fault::Delay { before: 3, after: 3 });
        assert_eq!(admitted_of(&world.isolates(12), vec![spending(1); 60]), 5);
        assert_eq!(spend(&world.isolate(), 1).json()["degraded"], true);
    }
}

#[test]
fn twenty_is_exact_though_every_request_has_its_own_isolate() {
    let (world, _) = start(&rule("sliding-window", 20, "1h"));
    world.fail_redis(Fault::Fail);
    world.fail_sql(Fault::Delay { before: 3, after: 3 });
    assert_eq!(admitted_of(&world.isolates(60), vec![spending(1); 60]), 20);
}

#[test]
fn a_full_redis_does_not_open_a_login_limit() {
    for (used, lockout) in [(0, ""), (3, ""), (5, ""), (5, "lockout = '1h'")] {
        let (world, isolate) = start(&(rule("sliding-window", 5, "15m") + lockout));
        assert_eq!(burst(&isolate, used), used);
        world.redis(&["SETRANGE", "filler", "4000000", "x"]);
        world.server().set_max_memory(2 << 20);
        assert_eq!((0..40).filter(|_| is_allowed(&world.isolate())).count(), 5 - used);
    }
}

#[test]
fn a_full_redis_is_read_though_other_checks_fail_beside_it() {
    let (world, isolate) = start(&rule("sliding-window", 5, "15m"));
    assert_eq!(burst(&isolate, 5), 5);
    world.redis(&["SETRANGE", "filler", "4000000", "x"]);
    world.server().set_max_memory(2 << 20);
    world.fail_redis(Fault::Delay { before: 2, after: 2 });
    let busy = world.isolate();
    let check = |key: String| busy.start(Sent::api("POST", "/limits/api", json!({ "key": key })));
    let mut tries = Vec::new();
    for n in 0..60 {
        check(n.to_string());
        tries.push(check("k".into()));
        world.advance(1);
    }
    assert!(tries.into_iter().all(|one| one.wait().status == 429));
}

#[test]
fn a_reset_on_a_full_redis_clears_what_d1_has_counted() {
    let (world, isolate) = start(&config("database"));
    world.redis(&["SETRANGE", "filler", "4000000", "x"]);
    world.server().set_max_memory(2 << 20);
    assert_eq!(burst(&isolate, 4), 3);
    isolate.api("DELETE", "/limits/api", json!({ "key": "k" }));
    assert_eq!(burst(&isolate, 4), 3);
}

#[test]
fn a_reset_that_cannot_reach_redis_still_ends_a_lockout_from_the_outage() {
    let (world, isolate) = start(&(config("database") + "lockout = '1h'"));
    world.fail_redis(Fault::Fail);
    assert_eq!(burst(&isolate, 4), 3);
    assert_eq!(isolate.api("DELETE", "/limits/api", json!({ "key": "k" })).status, 503);
    assert_eq!(burst(&isolate, 4), 3);
}

#[test]
fn without_d1_too_each_isolate_counts() {
    for fault in [Fault::Fail, Fault::Hang] {
        let (world, isolate) = start(&config("database"));
        world.fail_redis(Fault::Fail);
        world.fail_sql(fault);
        assert_eq!((0..9).filter(|_| is_allowed(&isolate)).count(), 3);
        assert!(world.now() - START <= 2000, "only the first waits for D1");
    }
}

#[test]
fn plans_and_blocks_hold_on_a_fresh_isolate() {
    for policy in ["local", "database"] {
        let (world, isolate) = start(&config(policy));
        isolate.api("PUT", "/limits/api/plan", json!({ "key": "k", "limit": 7 }));
        isolate.api("PUT", "/limits/api/plan", json!({ "key": "bad", "limit": 0 }));
        world.fail_redis(Fault::Fail);
        let blocked = world.isolate().api("POST", "/limits/api", json!({ "key": "bad" }));
        assert_eq!((blocked.status, &blocked.json()["reason"]), (429, &json!("blocked")));
        assert_eq!(burst(&world.isolate(), 20), 7);
    }
}

#[test]
fn limits_in_d1_and_in_memory_are_charged_together_or_not_at_all() {
    let team = "[limits.team]\nlimit = 7\nper = '1m'\non_outage = 'local'";
    let (world, isolate) = start(&(config("database") + team));
    world.fail_redis(Fault::Fail);
    let admitted = |user: &str| {
        let checks = json!([{ "name": "team", "key": "t" }, { "name": "api", "key": user }]);
        let call = || isolate.api("POST", "/limits", json!({ "checks": checks }));
        (0..8).filter(|_| call().status == 200).count()
    };
    assert_eq!(["a", "b", "k"].map(admitted), [3, 3, 1]);
    assert_eq!(burst(&isolate, 9), 2);
}

#[test]
fn a_reservation_made_in_d1_is_settled_there_by_any_isolate() {
    let (world, isolate) = start(&config("database"));
    world.fail_redis(Fault::Fail);
    for _ in 0..10 {
        assert_eq!(settle(&world.isolate(), &reserve(&isolate, 3), 0)["applied"], true);
    }
    assert_eq!(burst(&isolate, 9), 3);
}

#[test]
fn a_flood_costs_a_bounded_number_of_rows() {
    let (world, isolate) = start(&config("database"));
    world.fail_redis(Fault::Fail);
    assert_eq!(burst(&isolate, 4), 3);
    let before = world.queries();
    assert_eq!((0..500).filter(|_| is_allowed(&isolate)).count(), 0);
    assert_eq!(world.queries(), before, "a refusal is repeated from memory");

    // As if all but about 100 of the 30,000 rows had been written.
    let nearly_spent = world.now() + 29_900 * 8640;
    world.sql(&format!("UPDATE limit_budgets SET spent_until = {nearly_spent}"));
    let check = |key: String| isolate.api("POST", "/limits/api", json!({ "key": key })).status;
    assert!((0..300).all(|n| check(n.to_string()) == 200));
    assert_eq!(world.sql("SELECT count(*) AS rows FROM limit_usage")[0]["rows"], 35);
    assert_eq!((0..9).filter(|_| check("late".into()) == 200).count(), 3);
    assert!(!is_allowed(&world.isolate()), "what D1 has counted still holds");
}
