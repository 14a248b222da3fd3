//! Scripts that Redis stops after each of their commands in turn, and that are then retried.

use serde_json::{Value, json};
use weir_platform::time::MINUTE;

use crate::support::Sent;
use crate::{Queue, both_kinds, numbers, payloads, receipts};

/// Jobs and their padding: few enough to stay in the journal, enough to flush it, and too large for it.
const SHAPES: [(u64, usize); 3] = [(2, 0), (14, 0), (3, 9000)];

/// Each job has a `unique`, and the first two share a group.
fn jobs((count, padding): (u64, usize)) -> Value {
    let job = |n: u64| {
        let (payload, group) = (json!([n, " ".repeat(padding)]), (n < 2).then_some("g"));
        json!({ "payload": payload, "unique": n.to_string(), "group": group })
    };
    (0..count).map(job).collect()
}

fn sorted_numbers(payloads: &Value) -> Value {
    let mut found: Vec<_> = payloads.as_array().unwrap().iter().map(|p| p[0].as_u64()).collect();
    found.sort_unstable();
    json!(found)
}

/// For every n: prepares a queue, stops `action` after n commands, and has `check` go on from there.
fn at_every_stop<T>(
    settings: &str,
    prepare: impl Fn(&Queue, Value) -> T,
    action: impl Fn(&Queue, &T),
    check: impl Fn(&Queue, &T, u64),
) {
    both_kinds(settings, |queue| {
        for shape in SHAPES {
            for n in 1.. {
                println!("{shape:?}, stopped after {n}");
                queue.wipe();
                queue.world.sql("DELETE FROM queue_requests");
                let prepared = prepare(&queue, jobs(shape));
                queue.world.server().stop_any_script_after(n);
                action(&queue, &prepared);
                let was_stopped = queue.world.server().take_script_stopped();
                queue.world.advance(10);
                check(&queue, &prepared, shape.0);
                assert_nothing_is_left(&queue);
                if !was_stopped {
                    assert!(n > 2);
                    break;
                }
            }
        }
    });
}

fn assert_nothing_is_left(queue: &Queue) {
    queue.world.advance(MINUTE);
    assert_eq!((queue.drain(), queue.rows()), (json!([]), json!(0)));
    for name in ["payloads", "waiting", "leased", "blocked", "dead"] {
        assert_eq!(queue.world.keys(&format!("*:{name}")), [""; 0]);
    }
    let fields = queue.world.redis(&["HKEYS", "weir:queue:q:state"]).to_string();
    assert!(!fields.contains([':', '1']), "{fields}");
}

#[test]
fn a_stopped_enqueue_adds_all_of_its_jobs_once() {
    let add = |queue: &Queue, body: &Value| {
        let sent = Sent::api("POST", "/queues/q/jobs", body.clone());
        queue.weir.send(sent.header("idempotency-key", "k"))
    };
    at_every_stop(
        "",
        |_, body| body,
        |queue, body| drop(add(queue, body)),
        |queue, body, count| {
            // Whatever a worker takes before the retry is all of the jobs or none.
            let early = sorted_numbers(&queue.drain());
            let again = add(queue, body);
            assert_eq!((again.status, &again.json()["duplicates"]), (200, &json!([])));
            let mut both = [early, sorted_numbers(&queue.drain())];
            both.sort_by_key(|part| part != &json!([]));
            assert_eq!(both, [json!([]), numbers(0..count)]);
        },
    );
}

#[test]
fn a_stopped_claim_loses_no_job_and_uses_no_attempt() {
    let handed_over = std::cell::RefCell::new(Vec::new());
    at_every_stop(
        "attempts = 1",
        |queue, body| drop(queue.add(body)),
        |queue, ()| {
            let claimed = queue.post("claim", json!({ "max": 100 })).json();
            handed_over.replace(claimed["jobs"].as_array().cloned().unwrap_or_default());
        },
        |queue, (), count| {
            let mut jobs = handed_over.take();
            jobs.extend(queue.claim(100));
            queue.ack_all(&jobs);
            jobs.push(queue.claim_one());
            queue.ack_all(&jobs[jobs.len() - 1..]);
            assert_eq!(sorted_numbers(&payloads(&jobs)), numbers(0..count));
            assert!(jobs.iter().all(|job| job["attempt"] == 1));
        },
    );
}

fn add_and_claim(queue: &Queue, body: Value) -> Vec<Value> {
    queue.add(body);
    queue.claim(100)
}

#[test]
fn a_stopped_ack_ends_its_jobs_and_lets_their_group_go_on() {
    at_every_stop(
        "",
        add_and_claim,
        |queue, jobs| drop(queue.post("ack", receipts(jobs))),
        |queue, jobs, _| {
            queue.ack_all(jobs);
            assert_eq!(sorted_numbers(&queue.drain()), json!([1]));
        },
    );
}

#[test]
fn a_stopped_retry_brings_each_job_back_once() {
    at_every_stop(
        "",
        add_and_claim,
        |queue, jobs| drop(queue.post("retry", receipts(jobs))),
        |queue, jobs, count| {
            let outcomes = queue.post("retry", receipts(jobs)).json()["outcomes"].clone();
            assert_eq!(outcomes, json!(vec!["retrying"; jobs.len()]));
            queue.world.advance(1000);
            assert_eq!(sorted_numbers(&queue.drain()), numbers(0..count));
        },
    );
}

#[test]
fn a_stopped_burial_or_redrive_keeps_each_dead_letter_once() {
    let redrive = |queue: &Queue| queue.post("redrive", Value::Null);
    // The leases have ended, so the redrive itself buries the jobs first.
    let lapse = |queue: &Queue, body| {
        add_and_claim(queue, body);
        queue.world.advance(MINUTE);
    };
    at_every_stop(
        "attempts = 1",
        lapse,
        |queue, ()| drop(redrive(queue)),
        |queue, (), count| {
            assert_eq!(redrive(queue).json()["remaining"], 0);
            queue.upkeep();
            let dead_in_d1 = queue.world.sql("SELECT id FROM queue_jobs WHERE died_at > 0");
            assert_eq!(dead_in_d1, json!([]));
            assert_eq!(sorted_numbers(&queue.drain()), numbers(0..count));
        },
    );
}

#[test]
fn a_stopped_delete_removes_only_the_dead_letters_that_it_names() {
    let delete = |queue: &Queue, jobs: &Vec<Value>| {
        let ids: Vec<_> =
            jobs.iter().map(|job| format!("id={}", job["id"].as_str().unwrap())).collect();
        queue.weir.api("DELETE", &format!("/queues/q/dead?{}", ids.join("&")), Value::Null)
    };
    let bury = |queue: &Queue, body| {
        let jobs = add_and_claim(queue, body);
        queue.post("retry", receipts(&jobs));
        jobs
    };
    at_every_stop(
        "attempts = 1",
        bury,
        |queue, jobs| drop(delete(queue, jobs)),
        |queue, jobs, _| {
            assert_eq!(delete(queue, jobs).json()["remaining"], 0);
            assert_eq!(sorted_numbers(&queue.drain()), json!([1]));
        },
    );
}
