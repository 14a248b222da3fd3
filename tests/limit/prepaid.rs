//! Hot keys, which isolates spend from units that Redis has set aside.

use serde_json::{Value, json};
use weir_platform::time::SECOND;

use crate::support::{Fault, Isolate, START, Sent, World};
use crate::{ALGORITHMS, admitted_of, is_allowed, peek, rule, spending, start};

/// One request's time, cost and reply.
type Outcome = (u64, u64, Value);

/// Sends `per_ms` requests each millisecond to random isolates, and returns them as answered.
fn drive(
    world: &World,
    isolates: &mut [Isolate],
    (millis, per_ms): (u64, u64),
    mut cost: impl FnMut(&mut fastrand::Rng) -> u64,
    mut each_ms: impl FnMut(&mut [Isolate], &mut fastrand::Rng),
) -> Vec<Outcome> {
    let mut random = fastrand::Rng::with_seed(millis);
    let (mut outcomes, mut pending) = (Vec::new(), Vec::new());
    for _ in 0..millis {
        each_ms(isolates, &mut random);
        for _ in 0..per_ms {
            let cost = cost(&mut random);
            pending.push((cost, isolates[random.usize(..isolates.len())].start(spending(cost))));
        }
        for step in [0, 1] {
            world.advance(step);
            let done = pending.extract_if(.., |(_, pending)| pending.is_done());
            outcomes.extend(done.map(|(cost, done)| (world.now(), cost, done.wait().json())));
        }
    }
    outcomes
}

fn admitted(outcomes: &[Outcome]) -> impl Iterator<Item = (u64, u64)> {
    let backed = |reply: &Value| reply["allowed"] == true && reply["degraded"] == false;
    outcomes.iter().filter(move |(_, _, reply)| backed(reply)).map(|(at, cost, _)| (*at, *cost))
}

#[test]
fn a_hot_key_costs_a_few_commands_a_second_and_no_waiting() {
    let (world, isolate) = start(&rule("sliding-window", 1_000_000, "1m"));
    world.fail_redis(Fault::Delay { before: 10, after: 10 });
    let mut isolates = [isolate];
    let warming = drive(&world, &mut isolates, (500, 2), |_| 1, |_, _| ());
    let (commands, now) = (world.billed_commands(), world.now());
    for _ in 0..3000 {
        assert!(is_allowed(&isolates[0]) && is_allowed(&isolates[0]));
        world.advance(1);
    }
    assert_eq!(world.now() - now, 3000, "no request waited");
    assert!(world.billed_commands() - commands <= 30);
    world.advance(SECOND);
    assert_eq!(peek(&world.isolate())["remaining"], 1_000_000 - 6000 - warming.len());
}

#[test]
fn nothing_is_over_admitted_though_isolates_die_and_replies_are_lost() {
    for algorithm in ALGORITHMS {
        let (limit, per) = (200_000, 2 * SECOND);
        let (world, _) = start(&rule(algorithm, limit, "2s"));
        let mut faults = fastrand::Rng::with_seed(3);
        let grants = std::rc::Rc::new(std::cell::Cell::new(0));
        let counted = grants.clone();
        world.on_redis(move |body| {
            if !body.contains(r#","prepay","#) {
                return Fault::None;
            }
            counted.update(|count| count + 1);
            match faults.u8(..20) {
                0 => Fault::LoseReply,
                1 => Fault::Fail,
                _ => Fault::None,
            }
        });
        let outcomes = drive(
            &world,
            &mut world.isolates(4),
            (4200, 2),
            |random| [1, random.u64(1..400)][random.usize(..2)],
            |isolates, random| {
                if random.u16(..300) == 0 {
                    let at = random.usize(..isolates.len());
                    std::mem::replace(&mut isolates[at], world.isolate()).kill();
                }
            },
        );
        let mut by_ms = vec![0; 5003];
        admitted(&outcomes).for_each(|(at, cost)| by_ms[(at - START) as usize] += cost);
        let total: u64 = by_ms.iter().sum();
        assert!(total > 2 * limit, "{algorithm} admitted only {total}");
        assert!(grants.get() > 100, "{algorithm} prepaid too little to tell");
        for from in 0..by_ms.len() {
            let mut used = 0;
            for (elapsed, units) in (0..).zip(&by_ms[from..]) {
                used += units;
                let allowed = match algorithm {
                    "token-bucket" => limit + limit * (elapsed + 1) / per,
                    "sliding-window" if elapsed < per - 1 => limit,
                    "fixed-window" if (from as u64).is_multiple_of(per) && elapsed < per => limit,
                    _ => break,
                };
                assert!(used <= allowed, "{algorithm}: {used} in {elapsed} ms from {from}");
            }
        }
    }
}

#[test]
fn remaining_is_never_overstated_and_the_last_unit_is_used() {
    let (world, _) = start(&rule("sliding-window", 40_000, "1h"));
    let isolates = world.isolates(3);
    let mut left = 40_000;
    for (step, isolate) in isolates.iter().cycle().take(2500).enumerate() {
        world.advance(u64::from(step % 4 == 0));
        // Once all three have prepaid units, one call takes most of what is left.
        let cost = if step == 1500 { 37_700 } else { 1 };
        let reply = crate::spend(isolate, cost).json();
        left -= cost * u64::from(reply["allowed"] == true);
        assert!(reply["remaining"].as_u64().unwrap() <= left);
    }
    assert_eq!(left, 0);
    assert!(world.trips() < 1000);
}

#[test]
fn a_limit_of_ten_thousand_counts_down_one_by_one_and_loses_nothing_with_its_isolate() {
    let (world, first) = start(&rule("sliding-window", 10_000, "1h"));
    (9700..10_000)
        .rev()
        .for_each(|left| assert_eq!(crate::spend(&first, 1).json()["remaining"], left));
    first.kill();
    assert_eq!(admitted_of(&world.isolates(4), vec![spending(100); 120]), 97);
}

#[test]
fn traffic_at_ninety_percent_over_eight_isolates_is_not_refused() {
    for algorithm in ALGORITHMS {
        let (world, _) = start(&rule(algorithm, 200_000, "2s"));
        // 90 units a millisecond, with small costs among them that make the key hot.
        let mut costs = [1, 89].into_iter().cycle();
        let outcomes =
            drive(&world, &mut world.isolates(8), (4500, 2), |_| costs.next().unwrap(), |_, _| ());
        assert_eq!(admitted(&outcomes).count(), outcomes.len(), "{algorithm}");
        assert!(world.trips() < 9000, "{algorithm} prepaid nothing");
    }
}

#[test]
fn a_peek_at_the_isolate_with_prepaid_units_is_exact() {
    let (world, isolate) = start(&rule("fixed-window", 100_000, "1d"));
    (0..200).for_each(|_| assert!(is_allowed(&isolate)));
    world.advance(5);
    assert!(peek(&world.isolate())["remaining"].as_u64() < Some(99_800));
    assert_eq!(peek(&isolate)["remaining"], 99_800);
}

#[test]
fn blocking_a_hot_key_stops_it_within_a_second() {
    let (world, isolate) = start(&rule("sliding-window", 1_000_000, "1m"));
    let mut isolates = [isolate];
    drive(&world, &mut isolates, (700, 1), |_| 1, |_, _| ());
    world.isolate().send(Sent::api("PUT", "/limits/api/plan", json!({ "key": "k", "limit": 0 })));
    let blocked_at = world.now();
    let outcomes = drive(&world, &mut isolates, (1500, 1), |_| 1, |_, _| ());
    assert!(admitted(&outcomes).all(|(at, _)| at < blocked_at + SECOND));
    assert_eq!(outcomes.last().unwrap().2["reason"], "blocked");
}

#[test]
fn refunds_through_another_isolate_count_in_full() {
    for algorithm in ALGORITHMS {
        let (world, isolate) = start(&rule(algorithm, 100_000_000, "366d"));
        let other = world.isolate();
        for _ in 0..700 {
            assert_eq!(crate::spend(&isolate, 10).status, 200);
            other.api("POST", "/limits/api/refund", json!({ "key": "k", "cost": 10 }));
            world.advance(2);
        }
        assert!(world.trips() < 900, "the key was hot");
        world.advance(2 * SECOND);
        assert_eq!(peek(&other)["remaining"], 100_000_000, "{algorithm}");
    }
}

#[test]
fn a_reset_forgets_what_was_spent_of_prepaid_units() {
    for dies in [false, true] {
        let (world, isolate) = start(&rule("sliding-window", 1_000_000, "1h"));
        let mut isolates = [isolate];
        drive(&world, &mut isolates, (300, 1), |_| 1, |_, _| ());
        let reset = world.isolate().api("DELETE", "/limits/api?key=k", Value::Null);
        assert_eq!(reset.json()["remaining"], 1_000_000);
        dies.then(|| isolates[0].kill());
        world.advance(2 * SECOND);
        assert_eq!(peek(&world.isolate())["remaining"], 1_000_000);
    }
}
