//! Each algorithm's promise, on exact timelines.

use serde_json::json;
use weir_platform::time::{self, DAY, MINUTE, SECOND};

use crate::support::START;
use crate::{ALGORITHMS, admitted_of, burst, is_allowed, peek, rule, spend, spending, start};

#[test]
fn a_refusal_uses_no_quota() {
    for algorithm in ALGORITHMS {
        let (_world, isolate) = start(&rule(algorithm, 10, "1h"));
        let outcome = |cost| {
            let answer = spend(&isolate, cost);
            (answer.status, answer.json()["remaining"].as_u64().unwrap())
        };
        assert_eq!(
            [8, 5, 5, 1, 5].map(outcome),
            [(200, 2), (429, 2), (429, 2), (200, 1), (429, 1)]
        );
    }
}

#[test]
fn refusals_do_not_fill_the_window() {
    let (world, isolate) = start(&rule("sliding-window", 10, "1m"));
    let every_five_seconds = |step: &u64| {
        world.advance_to(START + step * 5 * SECOND);
        is_allowed(&isolate)
    };
    assert_eq!((0..120).filter(every_five_seconds).count(), 100);
}

#[test]
fn no_refill_is_rounded_away() {
    let (world, isolate) = start(&(rule("token-bucket", 10, "1s") + "burst = 50"));
    let every_50_ms = |step: &u64| {
        world.advance_to(START + step * 50);
        is_allowed(&isolate)
    };
    assert_eq!((0..1200).filter(every_50_ms).count(), 649);
}

#[test]
fn a_high_rate_does_not_underflow() {
    let (world, isolate) = start(&rule("token-bucket", 6000, "1s"));
    // The clock is held back, so that all of them come at one instant.
    let at_one_instant = |_: &u32| {
        isolate.set_skew(START as i64 - world.now() as i64);
        is_allowed(&isolate)
    };
    assert_eq!((0..7000).filter(at_one_instant).count(), 6000);
}

#[test]
fn a_bucket_stays_exact_where_doubles_are_not() {
    let limit = 999_999_999_989;
    let (world, isolate) = start(&rule("token-bucket", limit, "365d"));
    assert_eq!(spend(&isolate, limit).status, 200);
    let elapsed = 200 * DAY + 12_345;
    world.advance(elapsed);
    let refilled = u128::from(limit) * u128::from(elapsed) / u128::from(365 * DAY);
    assert_eq!(peek(&isolate)["remaining"], refilled as u64);
}

#[test]
fn a_sliding_window_is_not_an_estimate() {
    let (world, isolate) = start(&rule("sliding-window", 100, "1m"));
    world.advance(59 * SECOND);
    let mut admitted_at = vec![world.now(); burst(&isolate, 100)];
    for _ in 0..900 {
        world.advance(200);
        admitted_at.extend(is_allowed(&isolate).then(|| world.now()));
    }
    assert!(admitted_at.len() > 290);
    assert!(admitted_at.windows(101).all(|run| run[100] - run[0] >= MINUTE));
}

#[test]
fn a_large_sliding_window_stays_small_and_refuses_under_two_percent_more() {
    for (limit, per, cost) in [(500, MINUTE, 1), (1_000_000_000_000, 30 * DAY, 1_999_999_999)] {
        let (world, isolate) = start(&rule("sliding-window", limit, &format!("{per}ms")));
        let mut random = fastrand::Rng::with_seed(7);
        let (mut ours, mut exact_log) = (Vec::new(), Vec::new());
        let fit = (limit / cost) as usize;
        for _ in 0..4000 {
            world.advance(random.u64(..per / 300));
            let now = world.now();
            ours.extend((spend(&isolate, cost).status == 200).then_some(now));
            if exact_log.len() < fit || exact_log[exact_log.len() - fit] + per <= now {
                exact_log.push(now);
            }
            if ours.len() % 5 == 0 {
                let bytes = world.redis(&["STRLEN", &world.keys("weir:limit:*")[0]]);
                assert!(bytes.as_u64().unwrap() <= 1000, "{bytes}");
            }
        }
        assert!(ours.windows(fit + 1).all(|run| run[fit] - run[0] >= per));
        assert!(ours.len() * 100 >= exact_log.len() * 98, "{} of {}", ours.len(), exact_log.len());
    }
}

#[test]
fn the_advertised_wait_is_exact_and_its_header_rounds_up() {
    for algorithm in ALGORITHMS {
        let (world, isolate) = start(&rule(algorithm, 1, "2s"));
        assert!(is_allowed(&isolate));
        world.advance(800);
        let refusal = spend(&isolate, 1);
        assert_eq!(refusal.json()["retry_after_ms"], 1200);
        assert_eq!(refusal.header("retry-after"), Some("2"));
        world.advance(1199);
        assert_eq!(spend(&isolate, 1).json()["retry_after_ms"], 1);
        world.advance(1);
        assert!(is_allowed(&isolate));
    }
}

#[test]
fn a_slow_clock_does_not_rewind_the_state() {
    for algorithm in ALGORITHMS {
        let (world, isolate) = start(&rule(algorithm, 4, "4s"));
        let slow = world.isolate();
        slow.set_skew(-10_000);
        let admitted = burst(&isolate, 4) + burst(&slow, 1) + burst(&isolate, 4);
        assert_eq!(admitted, 4, "{algorithm}");
    }
}

#[test]
fn parallel_requests_over_four_isolates_get_exactly_the_limit() {
    for algorithm in ALGORITHMS {
        let world = crate::World::new(&rule(algorithm, 40, "1h"));
        assert_eq!(admitted_of(&world.isolates(4), vec![spending(1); 200]), 40);
    }
}

#[test]
fn fixed_windows_turn_with_the_utc_calendar() {
    let cases = [
        ("1d", "2030-03-05T23:59:58Z", "2030-03-06T00:00:00Z"),
        ("1 week", "2030-03-06T12:00:00Z", "2030-03-11T00:00:00Z"),
        ("month", "2030-12-31T12:00:00Z", "2031-01-01T00:00:00Z"),
        ("month", "2032-02-28T12:00:00Z", "2032-03-01T00:00:00Z"),
        ("1 Month", "2100-02-01T00:00:00Z", "2100-03-01T00:00:00Z"),
    ];
    for (per, from, turn) in cases {
        let [from, turn] = [from, turn].map(|text| time::from_rfc3339(text).unwrap());
        let (world, isolate) = start(&rule("fixed-window", 100, per));
        world.advance_to(from);
        assert_eq!(spend(&isolate, 100).json()["reset_ms"], turn - from, "{per}");
        world.advance_to(turn - 1);
        assert!(!is_allowed(&isolate));
        world.advance(1);
        assert_eq!(spend(&isolate, 100).status, 200);
    }
}

#[test]
fn every_key_expires_after_every_operation_and_not_too_soon() {
    for algorithm in ALGORITHMS {
        let (world, isolate) = start(&rule(algorithm, 100, "1d"));
        let operations = [
            ("POST", "/limits/api", json!({ "key": "k", "cost": 100 })),
            ("POST", "/limits/api", json!({ "key": "k" })),
            ("POST", "/limits/api/refund", json!({ "key": "k", "cost": 5 })),
            ("PUT", "/limits/api/plan", json!({ "key": "k", "limit": 0 })),
            ("POST", "/limits/api/refund", json!({ "key": "k", "cost": 5 })),
            ("DELETE", "/limits/api/plan?key=k", json!(null)),
            ("DELETE", "/limits/api?key=k", json!(null)),
        ];
        for (step, (method, path, body)) in operations.into_iter().enumerate() {
            isolate.api(method, path, body);
            for key in world.keys("*") {
                let life = world.redis(&["PTTL", &key]).as_i64().unwrap();
                assert!(life > if step == 0 { DAY as i64 } else { 0 }, "{key} after {path}");
            }
        }
    }
}

#[test]
fn a_change_of_config_keeps_what_was_used() {
    for before in ALGORITHMS {
        for after in ALGORITHMS {
            let (world, isolate) = start(&rule(before, 10, "1h"));
            spend(&isolate, 8);
            let redeployed = world.isolate_with(&rule(after, 20, "2h"));
            assert_eq!(peek(&redeployed)["remaining"], 12, "{before} to {after}");
        }
    }
}

#[test]
fn a_corrupt_value_still_gets_a_decision_within_the_limit() {
    let corrupt = [
        "",
        "junk",
        "s|zz|1||",
        "t|1|ffffffffffffffffffff|x|",
        "s|1|1|f:,:|1:2",
        "s|fffffffff00|5|1 0 9 junk|",
        "s|fffffffff00|5|0 ff 70 1:1,|",
        "f|0|0||1:1:ffffffffffffffff,",
        "s|1|1|ffffffffffffffff 0 1 ffffffffffffffff:ffffffffffffffff,|",
        "f|0|0||\nffffffffffffffff 0 ffffffffffffffff 1 junk",
    ];
    for algorithm in ALGORITHMS {
        let (world, isolate) = start(&rule(algorithm, 10, "1h"));
        spend(&isolate, 1);
        let key = world.keys("weir:limit:*").remove(0);
        for value in corrupt {
            world.redis(&["SET", &key, value]);
            let answer = spend(&world.isolate(), 1).json();
            assert_eq!(answer["degraded"], false, "{value:?}: {}", world.log());
            assert!(answer["remaining"].as_u64().unwrap() <= 9, "{value:?}: {answer}");
        }
    }
}
