//! Workers that sleep until there is a job.

use serde_json::{Value, json};

use crate::cost::spent;
use crate::support::{Fault, Pending, Sent};
use crate::{Queue, both_kinds};

fn start_waiting(queue: &Queue) -> Pending {
    let claim = Sent::api("POST", "/queues/q/claim", json!({ "wait_ms": 30_000 }));
    let waiting = queue.world.isolate().start(claim);
    queue.world.advance(1000);
    waiting
}

/// Checks that the worker gets a job that falls due `after` this long, within 250 ms.
#[track_caller]
fn assert_served(queue: &Queue, waiting: Pending, after: u64) {
    let due = queue.world.now() + after;
    let job = waiting.wait().json()["jobs"][0].clone();
    assert!((due..due + 250).contains(&queue.world.now()), "{}", queue.world.now() - due);
    assert_eq!(queue.answer("ack", &job), 200);
}

#[test]
fn waiting_30_seconds_on_an_empty_queue_is_four_commands() {
    both_kinds("", |queue| {
        for _ in 0..2 {
            let wait = || assert_eq!(start_waiting(&queue).wait().json(), json!({ "jobs": [] }));
            assert_eq!(spent(&queue, wait)[1], 4);
            queue.add_numbers(0..50);
            queue.drain();
        }
    });
}

#[test]
fn a_sleeping_worker_gets_each_kind_of_job_when_it_falls_due() {
    both_kinds("lease = '5s'", |queue| {
        let waiting = start_waiting(&queue);
        queue.add_numbers(0..1);
        assert_served(&queue, waiting, 0);

        let waiting = start_waiting(&queue);
        queue.add(json!({ "payload": 1, "delay_ms": 600_000 }));
        queue.world.advance(1000);
        queue.add(json!({ "payload": 2, "delay_ms": 7000 }));
        assert_served(&queue, waiting, 7000);

        let claim_then_wait = |body: Value| {
            queue.add(body);
            (queue.claim_one(), start_waiting(&queue))
        };
        let (job, waiting) = claim_then_wait(json!({ "payload": 3 }));
        queue.post("retry", json!({ "receipt": job["receipt"], "delay_ms": 1000 }));
        assert_served(&queue, waiting, 1000);

        let (_, waiting) = claim_then_wait(json!({ "payload": "its lease ends" }));
        assert_served(&queue, waiting, 4000);

        let (job, waiting) = claim_then_wait(json!(vec![json!({ "payload": 4, "group": "g" }); 2]));
        queue.answer("ack", &job);
        assert_served(&queue, waiting, 0);

        let (job, waiting) = claim_then_wait(json!({ "payload": 5 }));
        queue.bury(&job);
        queue.post("redrive", Value::Null);
        assert_served(&queue, waiting, 0);
    });
}

#[test]
fn a_job_that_arrives_while_the_worker_subscribes_is_not_missed() {
    let queue = Queue::new("");
    let slow = Fault::Delay { before: 100, after: 0 };
    queue.world.on_redis(move |body| if body == "SUBSCRIBE" { slow } else { Fault::None });
    let claim = Sent::api("POST", "/queues/q/claim", json!({ "wait_ms": 30_000 }));
    let waiting = queue.world.isolate().start(claim);
    queue.world.advance(50);
    queue.add_numbers(0..1);
    assert_served(&queue, waiting, 0);
}

#[test]
fn a_worker_polls_if_it_cannot_subscribe_or_its_subscription_ends() {
    for can_subscribe in [true, false] {
        let queue = Queue::new("");
        let fault = if can_subscribe { Fault::None } else { Fault::Fail };
        queue.world.on_redis(move |body| if body == "SUBSCRIBE" { fault } else { Fault::None });
        let waiting = start_waiting(&queue);
        queue.world.close_subscriptions();
        queue.world.advance(1000);
        queue.add_numbers(0..1);
        queue.world.advance(1000);
        assert!(waiting.is_done());
        assert_eq!(waiting.wait().json()["jobs"][0]["payload"], 0);
    }
}
