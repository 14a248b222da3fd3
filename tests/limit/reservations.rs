//! Reservations, slots and lockouts. `model.rs` checks their arithmetic.

use serde_json::{Value, json};
use weir_platform::time::{DAY, HOUR, MINUTE, SECOND};

use crate::support::{Fault, Sent};
use crate::{
    ALGORITHMS, admitted_of, burst, is_allowed, peek, reserve, rule, settle, settling, spend, start,
};

#[test]
fn a_reserve_and_its_settle_cost_six_commands_and_may_overdraw() {
    for algorithm in ALGORITHMS {
        let (world, isolate) = start(&rule(algorithm, 2000, "1d"));
        let before = world.billed_commands();
        let settled = settle(&isolate, &reserve(&isolate, 1000), 5000);
        assert_eq!(world.billed_commands() - before, 6);
        assert_eq!(
            (&settled["applied"], &settled["results"][0]["remaining"]),
            (&json!(true), &json!(0))
        );
        isolate.api("POST", "/limits/api/refund", json!({ "key": "k", "cost": 3001 }));
        assert_eq!(peek(&isolate)["remaining"], 1);
    }
}

#[test]
fn a_hundred_at_once_reserve_only_the_budget_and_pay_their_real_costs() {
    for algorithm in ALGORITHMS {
        let (world, isolate) = start(&rule(algorithm, 80_000, "366d"));
        let isolates = world.isolates(7);
        let body = json!({ "key": "k", "cost": 1000, "reserve": true });
        let start_one = |n: usize| {
            world.advance(1);
            isolates[n % 7].start(Sent::api("POST", "/limits/api", body.clone()))
        };
        let pending: Vec<_> = (0..100).map(start_one).collect();
        let replies = pending.into_iter().map(|one| one.wait().json()["reservation"].clone());
        let reservations: Vec<_> = replies.filter(Value::is_string).collect();
        assert_eq!(reservations.len(), 80);
        let settles =
            reservations.iter().zip((0..).step_by(20)).map(|(one, cost)| settling(one, cost));
        admitted_of(&isolates, settles.clone().chain(settles));
        assert_eq!(peek(&isolate)["remaining"], 80_000 - 20 * (79 * 80 / 2), "{algorithm}");
    }
}

#[test]
fn a_settle_whose_reply_is_lost_counts_once() {
    let (world, isolate) = start(&rule("sliding-window", 100, "1h"));
    let reservation = reserve(&isolate, 10);
    world.fail_next_trip(Fault::LoseReply);
    settle(&isolate, &reservation, 30);
    assert_eq!(settle(&isolate, &reservation, 0)["applied"], false);
    assert_eq!(peek(&isolate)["remaining"], 70);
}

#[test]
fn a_settle_in_an_outage_fails_and_can_be_sent_again() {
    let (world, isolate) = start(&rule("sliding-window", 100, "1h"));
    let reservation = reserve(&isolate, 10);
    world.fail_redis(Fault::Fail);
    assert_eq!(isolate.send(settling(&reservation, 1)).status, 503);
    world.fail_redis(Fault::None);
    assert_eq!(settle(&isolate, &reservation, 1)["results"][0]["remaining"], 99);
}

#[test]
fn a_reservation_cannot_be_forged() {
    let (_world, isolate) = start(&rule("sliding-window", 100, "1h"));
    let real = reserve(&isolate, 10).as_str().unwrap().to_owned();
    let altered = (0..real.len()).step_by(7).map(|at| {
        format!(
            "{}{}{}",
            &real[..at],
            if &real[at..=at] == "A" { "B" } else { "A" },
            &real[at + 1..]
        )
    });
    for forged in altered.chain(["".into(), "é".into(), real[..40].into()]) {
        let answer = isolate.send(settling(&json!(forged), 0));
        assert_eq!((answer.status, &answer.json()["field"]), (400, &json!("reservation")));
    }
    assert_eq!(peek(&isolate)["remaining"], 90);
}

#[test]
fn a_settle_gives_back_no_units_of_a_later_window_or_after_a_reset() {
    for (algorithm, is_reset) in ALGORITHMS.into_iter().flat_map(|one| [(one, false), (one, true)])
    {
        let (world, isolate) = start(&rule(algorithm, 100, "1m"));
        let [smaller, larger] = [reserve(&isolate, 40), reserve(&isolate, 40)];
        match is_reset {
            true => drop(isolate.api("DELETE", "/limits/api?key=k", Value::Null)),
            false => world.advance(HOUR),
        }
        world.age_keys(HOUR);
        spend(&isolate, 50);
        assert_eq!(settle(&isolate, &smaller, 0)["results"][0]["remaining"], 50, "{algorithm}");
        assert_eq!(settle(&isolate, &larger, 60)["results"][0]["remaining"], 30, "{algorithm}");
    }
}

#[test]
fn a_slot_combines_with_a_rate_and_a_budget() {
    let (world, isolate) = start(
        "limits.api = { limit = 9000, per = '1d' }\nlimits.rate = { limit = 50, per = '1d' }\n\
         limits.slots = { algorithm = 'concurrency', limit = 2, lease = '1m' }",
    );
    let checks = json!([
        { "name": "api", "key": "k", "cost": 1000, "reserve": true },
        { "name": "rate", "key": "k" },
        { "name": "slots", "key": "k" },
    ]);
    let call = || isolate.api("POST", "/limits", json!({ "checks": checks })).json();
    let left = |reply: Value| [0, 1, 2].map(|at| reply["results"][at]["remaining"].clone());
    let [first, _, refused] = [call(), call(), call()];
    assert_eq!((&refused["allowed"], &refused["reservation"]), (&json!(false), &Value::Null));
    assert_eq!(left(refused), [7000, 48, 0]);
    settle(&world.isolate(), &first["reservation"], 300);
    assert_eq!(left(call()), [6700, 47, 0], "the slot is free at once, on every isolate");
    world.advance(MINUTE);
    assert_eq!(left(call()), [5700, 46, 1], "leases have ended, and estimates stay charged");
    assert_eq!(isolate.api("POST", "/limits/slots/refund", json!({ "key": "k" })).status, 400);
}

#[test]
fn a_slot_that_was_taken_unseen_is_freed_by_its_settle() {
    let (world, isolate) = start(&rule("concurrency", 1, "1h"));
    world.fail_next_trip(Fault::LoseReply);
    settle(&isolate, &spend(&isolate, 1).json()["reservation"], 0);
    world.advance(10);
    assert_eq!(peek(&isolate)["remaining"], 1);
}

#[test]
fn what_a_check_reserved_unseen_comes_back_if_it_got_503() {
    let late = |before, after| Fault::Delay { before, after };
    for algorithm in ["concurrency", "sliding-window"] {
        for fault in [Fault::LoseReply, late(0, 900), late(2000, 0)] {
            let (world, isolate) = start(&(rule(algorithm, 1, "1h") + "on_outage = 'deny'"));
            world.fail_next_trip(fault);
            assert_eq!(reserve(&isolate, 1), Value::Null);
            world.advance(10 * SECOND);
            assert_eq!(peek(&isolate)["remaining"], 1, "{algorithm} {fault:?}");
        }
    }
}

#[test]
fn the_most_slots_that_a_limit_may_have_can_all_be_freed() {
    let (world, isolate) = start(&rule("concurrency", 10_000, "1h"));
    let first = reserve(&isolate, 1);
    // The other 9,998, written directly to keep the test quick.
    let key = &world.keys("weir:limit:*")[0];
    let stored = world.redis(&["GET", key]);
    let entry =
        format!("{:012}{}", 0, &stored.as_str().unwrap()[stored.as_str().unwrap().len() - 27..]);
    world.redis(&["APPEND", key, &entry.repeat(9998)]);
    let last = reserve(&isolate, 1);
    assert_eq!([first, last].map(|one| settle(&isolate, &one, 0)["applied"].clone()), [true, true]);
}

#[test]
fn a_lockout_doubles_within_a_day_and_ends_with_a_reset() {
    let (world, isolate) = start(&(rule("sliding-window", 2, "1s") + "lockout = '15m'"));
    let offend = || {
        assert_eq!(burst(&isolate, 3), 2);
        let refusal = spend(&world.isolate(), 1).json();
        assert_eq!(refusal["reason"], "locked_out");
        refusal["retry_after_ms"].as_u64().unwrap()
    };
    for (minutes, pause) in [(15, 0), (30, DAY - SECOND), (60, DAY), (15, 0)] {
        assert_eq!(offend(), minutes * MINUTE);
        world.advance(minutes * MINUTE - 1);
        assert!(!is_allowed(&isolate), "trying again does not make it longer");
        world.advance(1 + pause);
        world.age_keys(minutes * MINUTE + pause);
    }
    assert_eq!(offend(), 30 * MINUTE);
    assert_eq!(peek(&isolate)["state"], "locked_out");
    isolate.api("DELETE", "/limits/api?key=k", Value::Null);
    assert_eq!(offend(), 15 * MINUTE);
}

#[test]
fn a_config_mistake_names_its_field() {
    for (settings, expected) in [
        ("limit = 1", "per: is required"),
        ("limit = 1, per = '1m', lease = '1m'", "lease: needs algorithm"),
        ("algorithm = 'concurrency', limit = 1", "lease: is required"),
        (
            "algorithm = 'concurrency', limit = 1, per = '1m'",
            "per: a concurrency limit has a lease",
        ),
        ("algorithm = 'concurrency', limit = 10001, lease = '1m'", "limit: is 10001"),
        ("algorithm = 'concurrency', limit = 1, lease = '1m', exact = false", "exact: "),
        ("limit = 1, per = '1m', lockout = '31d'", "lockout: is 31d"),
    ] {
        let error = weir::config::Config::parse(&format!("limits.api = {{ {settings} }}")).err();
        assert!(error.unwrap().to_string().contains(expected), "{settings}");
    }
}
