//! Queues that reach their byte limit, and a Redis that is full or slow.

use serde_json::{Value, json};
use weir_platform::time::{DAY, MINUTE};

use crate::support::{Answer, Fault, Sent, World};
use crate::{Queue, both_kinds, numbers};

const SMALL: &str = "max_bytes = 1000000";

fn add_padded(queue: &Queue, numbers: std::ops::Range<u64>, bytes: usize) -> Answer {
    queue.post("jobs", numbers.map(|n| json!({ "payload": [n, "x".repeat(bytes)] })).collect())
}

fn drained_numbers(queue: &Queue) -> Value {
    queue.drain().as_array().unwrap().iter().map(|payload| payload[0].clone()).collect()
}

fn bytes_in_redis(world: &World, pattern: &str) -> u64 {
    let size = |key: &String| world.redis(&["MEMORY", "USAGE", key, "SAMPLES", "0"]).as_u64();
    world.keys(pattern).iter().filter_map(size).sum()
}

#[test]
fn a_queue_that_is_not_durable_refuses_jobs_past_its_bytes() {
    let queue = Queue::new(&format!("durable = false\n{SMALL}"));
    assert_eq!(add_padded(&queue, 0..9, 100_000).status, 200);
    let refused = add_padded(&queue, 9..10, 100_000);
    assert!(refused.status == 429 && refused.text().contains(SMALL), "{}", refused.text());
    assert_eq!(drained_numbers(&queue), numbers(0..9));
    assert_eq!(add_padded(&queue, 0..9, 100_000).status, 200);
}

#[test]
fn a_durable_queue_keeps_its_excess_in_d1_and_delivers_it_in_order_without_cron() {
    let queue = Queue::new(SMALL);
    let statuses: Vec<_> =
        (0..5).map(|n| add_padded(&queue, n * 40..(n + 1) * 40, 20_000).status).collect();
    assert_eq!(statuses, [200, 202, 202, 202, 202]);
    queue.upkeep();
    assert!(bytes_in_redis(&queue.world, "*:payloads") < 1_200_000);
    assert_eq!(queue.get("")["ready"], 200);
    assert_eq!(drained_numbers(&queue), numbers(0..200));
    assert_eq!(add_padded(&queue, 0..1, 1).status, 200);
}

#[test]
fn a_restore_after_a_wipe_stops_at_the_limit() {
    let queue = Queue::new(SMALL);
    add_padded(&queue, 0..150, 20_000);
    queue.wipe();
    assert_eq!(queue.upkeep()["restored"], 50);
    assert_eq!(drained_numbers(&queue), numbers(0..150));
}

#[test]
fn delayed_jobs_that_fill_the_room_hold_up_no_job_that_is_due() {
    let queue = Queue::new(SMALL);
    let late = json!({ "payload": "x".repeat(20_000), "delay_ms": 600 * MINUTE });
    queue.add(json!(vec![late; 80]));
    queue.add(json!({ "payload": "soon", "delay_ms": 5 * MINUTE }));
    queue.add_numbers(0..2);
    assert_eq!(queue.drain(), numbers(0..2));
    queue.world.advance(10 * MINUTE);
    queue.upkeep();
    assert_eq!(queue.drain(), json!(["soon"]));
    queue.world.advance(600 * MINUTE);
    assert_eq!(queue.drain().as_array().unwrap().len(), 80);
}

fn in_group(group: &str, n: u64) -> Value {
    json!({ "payload": [n, "x".repeat(20_000)], "group": group })
}

#[test]
fn a_group_that_fills_the_room_still_gets_its_first_job_from_d1() {
    let queue = Queue::new(SMALL);
    queue.world.fail_redis(Fault::Fail);
    queue.add(in_group("g", 0));
    queue.heal();
    queue.add((1..100).map(|n| in_group("g", n)).collect());
    assert!(queue.claim(1).is_empty());
    queue.upkeep();
    assert_eq!(drained_numbers(&queue), numbers(0..100));
}

#[test]
fn a_stalled_group_that_fills_the_room_holds_up_no_other() {
    let queue = Queue::new(SMALL);
    queue.add(json!({ "payload": [0], "group": "stalled", "delay_ms": 600 * MINUTE }));
    queue.add((1..100).map(|n| in_group("stalled", n)).collect());
    queue.add((100..120).map(|n| in_group("other", n)).collect());
    assert_eq!(drained_numbers(&queue), numbers(100..120));
    queue.world.advance(600 * MINUTE);
    assert_eq!(drained_numbers(&queue), numbers(0..100));
}

#[test]
fn a_group_that_fills_the_room_while_its_first_job_runs_holds_up_no_other() {
    let queue = Queue::new(SMALL);
    queue.add((0..100).map(|n| in_group("busy", n)).collect());
    queue.claim_one();
    queue.add(in_group("other", 100));
    assert_eq!(drained_numbers(&queue), json!([100]));
}

#[test]
fn a_redis_that_jobs_have_filled_drains() {
    for (at_once, bytes, megabytes) in [(20, 100_000, 16), (100, 1000, 4)] {
        both_kinds("", |queue| {
            queue.world.server().set_max_memory(megabytes << 20);
            let (mut accepted, mut refusals) = (0, 0);
            while refusals < 3 {
                let status = add_padded(&queue, accepted..accepted + at_once, bytes).status;
                accepted += if status == 503 { 0 } else { at_once };
                refusals += u32::from(status != 200);
            }
            println!("{at_once} at once, {accepted} accepted");
            // Whatever room is left goes to something else.
            for n in 0.. {
                let command = ["SET", &format!("other:{n}"), &"x".repeat(10_000)];
                if queue.world.server().command(&command).is_err() {
                    break;
                }
            }
            assert_eq!(drained_numbers(&queue), numbers(0..accepted), "{}", queue.world.log());
        });
    }
}

#[test]
fn idempotency_keys_outgrow_their_share_for_a_day_and_no_longer() {
    let queue = Queue::new("durable = false\nmax_bytes = 524288");
    let add = |n: u32| {
        let sent = Sent::api("POST", "/queues/q/jobs", json!({ "payload": 0, "unique": "u" }));
        queue.weir.start(sent.header("idempotency-key", &n.to_string()))
    };
    let add_all = |first: u32, rounds: u32| {
        for round in 0..rounds {
            let started: Vec<_> = (0..100).map(|n| add(first + round * 100 + n)).collect();
            started.into_iter().for_each(|call| assert_eq!(call.wait().status, 200));
        }
        queue.drain();
        bytes_in_redis(&queue.world, "*:keys?")
    };
    let after_a_busy_day = add_all(0, 30);
    for n in [0, 1500, 2999] {
        assert_eq!((add(n).wait().status, queue.drain()), (200, json!([])), "{n}");
    }
    queue.world.advance(DAY);
    add_all(10_000, 1);
    queue.world.advance(DAY);
    assert!(add_all(20_000, 6) < after_a_busy_day / 3);
}

#[test]
fn a_claim_that_timed_out_uses_no_attempt() {
    for fault in [
        Fault::Delay { before: 0, after: 600 },
        Fault::Delay { before: 600, after: 0 },
        Fault::LoseReply,
    ] {
        both_kinds("attempts = 2\nlease = '1s'", |queue| {
            queue.add_numbers(0..3);
            queue.world.fail_redis(fault);
            for _ in 0..10 {
                assert_eq!(
                    queue.world.isolate().api("POST", "/queues/q/claim", Value::Null).status,
                    503
                );
                queue.world.advance(1000);
            }
            queue.heal();
            let attempts: Vec<_> =
                queue.claim(3).iter().map(|job| job["attempt"].clone()).collect();
            assert_eq!(attempts, [1, 1, 1], "{fault:?}");
        });
    }
}

#[test]
fn a_claim_that_arrives_after_weir_gave_up_on_it_leases_nothing() {
    let queue = Queue::new("");
    queue.add_numbers(0..1);
    queue.world.fail_next_trip(Fault::Delay { before: 2000, after: 0 });
    assert_eq!(queue.post("claim", Value::Null).status, 503);
    queue.heal();
    assert_eq!(queue.claim_one()["attempt"], 1);
}

#[test]
fn large_claims_wait_for_memory_and_are_refused_without_using_an_attempt() {
    let queue = Queue::new("");
    add_padded(&queue, 0..10, 100_000);
    let all_memory =
        queue.weir.invoke(async |_, cx| cx.bodies().try_acquire(&cx, usize::MAX, MINUTE));
    let all_memory = all_memory.wait();
    let refused = queue.post("claim", json!({ "max": 10 }));
    assert_eq!((refused.status, refused.header("retry-after")), (503, Some("1")));
    drop(all_memory);
    let jobs = queue.claim(10);
    assert!(jobs.len() == 10 && jobs.iter().all(|job| job["attempt"] == 1));
}
