//! `exact = false`.

use serde_json::json;
use weir_platform::time::SECOND;

use crate::bans::is_banned;
use crate::support::{Fault, Isolate, World};
use crate::{ALGORITHMS, admitted_of, burst, is_allowed, peek, rule, spending, start};

/// Redis is 200 ms away, and the data centre has seen one request.
fn far_from_redis(algorithm: &str, limit: u64) -> (World, Isolate) {
    let (world, isolate) = start(&(rule(algorithm, limit, "366d") + "exact = false"));
    world.fail_redis(Fault::Delay { before: 100, after: 100 });
    isolate.api("POST", "/limits/api", json!({ "key": "warm-up" }));
    world.advance(SECOND);
    (world, isolate)
}

/// One request at a time, each on a fresh isolate.
fn admitted_one_by_one(world: &World, count: usize) -> usize {
    let is_admitted = |_: &usize| {
        world.advance(SECOND);
        is_allowed(&world.isolate())
    };
    (0..count).filter(is_admitted).count()
}

#[test]
fn a_request_waits_for_no_trip_and_is_charged_afterwards() {
    let (world, isolate) = far_from_redis("sliding-window", 100);
    let (now, commands) = (world.now(), world.billed_commands());
    assert!(is_allowed(&world.isolate()));
    assert_eq!(world.now(), now);
    world.advance(300);
    assert_eq!(world.billed_commands() - commands, 3);
    assert_eq!(peek(&isolate)["remaining"], 99);
}

#[test]
fn one_request_at_a_time_gets_exactly_the_limit() {
    for algorithm in ALGORITHMS {
        let (world, _) = far_from_redis(algorithm, 10);
        assert_eq!(admitted_one_by_one(&world, 30), 10, "{algorithm}");
    }
}

#[test]
fn where_the_cache_api_stores_nothing_a_fresh_isolate_asks_redis() {
    let (world, _) = far_from_redis("sliding-window", 10);
    world.disable_edge_cache();
    assert_eq!(admitted_of(&world.isolates(30), vec![spending(1); 30]), 10);
    assert_eq!(admitted_one_by_one(&world, 10), 0);
}

#[test]
fn each_isolate_over_admits_at_most_a_tenth_of_the_limit() {
    for (seed, has_edge_cache) in (0..6).zip([true, false].into_iter().cycle()) {
        let mut random = fastrand::Rng::with_seed(seed);
        let (world, isolate) = far_from_redis("sliding-window", 100);
        (!has_edge_cache).then(|| world.disable_edge_cache());
        let isolates = world.isolates(random.usize(1..=5));
        let mut pending = Vec::new();
        for _ in 0..400 {
            let longest_pause = [1, 4, 40][seed as usize / 2];
            world.advance(random.u64(..longest_pause));
            pending.push(isolates[random.usize(..isolates.len())].start(spending(1)));
        }
        let admitted =
            pending.into_iter().map(|one| one.wait().status).filter(|it| *it == 200).count();
        assert!((100..=100 + 10 * isolates.len()).contains(&admitted), "{admitted}, seed {seed}");
        world.advance(SECOND);
        isolate.api("POST", "/limits/api/refund", json!({ "key": "k", "cost": admitted - 99 }));
        assert_eq!(peek(&isolate)["remaining"], 1, "all that was admitted was charged");
    }
}

#[test]
fn a_reset_is_never_missed_since_only_redis_refuses() {
    let (world, isolate) = far_from_redis("sliding-window", 3);
    assert_eq!(admitted_one_by_one(&world, 5), 3);
    isolate.api("DELETE", "/limits/api", json!({ "key": "k" }));
    assert_eq!(admitted_one_by_one(&world, 5), 3);
}

#[test]
fn a_block_or_a_ban_lets_one_request_through_in_a_data_centre() {
    let (world, isolate) = far_from_redis("sliding-window", 100);
    isolate.api("PUT", "/bans", json!({ "address": "192.0.2.1" }));
    let visit = || {
        world.advance(SECOND);
        is_banned(&world.isolate(), "192.0.2.1")
    };
    assert_eq!([visit(), visit(), visit()], [false, true, true]);
    isolate.api("PUT", "/limits/api/plan", json!({ "key": "k", "limit": 0 }));
    assert_eq!(admitted_one_by_one(&world, 5), 1);
}

#[test]
fn an_outage_does_not_open_it() {
    let (world, isolate) = far_from_redis("sliding-window", 5);
    world.fail_redis(Fault::Fail);
    assert_eq!(admitted_one_by_one(&world, 20) + burst(&isolate, 20), 5);
}
