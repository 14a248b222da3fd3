use serde_json::{Value, json};
use weir_platform::time::MINUTE;

use crate::support::Sent;
use crate::{Queue, both_kinds};

/// Trips, billed commands and D1 queries.
pub fn spent(queue: &Queue, work: impl FnOnce()) -> [u64; 3] {
    let world = &queue.world;
    let read = || [world.trips(), world.billed_commands(), world.queries()];
    let before = read();
    work();
    let after = read();
    [0, 1, 2].map(|at| after[at] - before[at])
}

#[test]
fn in_batches_of_100_a_job_costs_under_two_commands_and_each_call_is_one_trip() {
    both_kinds("", |queue| {
        let plain = |n: u64| json!({ "payload": n });
        let marked =
            |n: u64| json!({ "payload": n, "unique": n.to_string(), "group": n.to_string() });
        for (job, most) in [(&plain as &dyn Fn(u64) -> Value, 36), (&marked, 140)] {
            let [trips, commands, _] = spent(&queue, || {
                queue.add((0..100).map(job).collect());
                queue.ack_all(&queue.claim(100));
            });
            assert!(trips == 3 && commands <= most, "{trips} trips, {commands} commands");
        }
    });
}

#[test]
fn a_lone_jobs_whole_life_is_at_most_15_commands() {
    both_kinds("", |queue| {
        let life = || {
            let call = |action: &str, body| {
                queue.world.advance(1000);
                queue.world.isolate().api("POST", &format!("/queues/q/{action}"), body).json()
            };
            let [_, commands, _] = spent(&queue, || {
                call("jobs", json!({ "payload": { "to": "ada@example.com" } }));
                let receipt = &call("claim", Value::Null)["jobs"][0]["receipt"];
                assert_eq!(call("ack", json!({ "receipt": receipt }))["outcome"], "done");
            });
            commands
        };
        let mean = || (0..40).map(|_| life()).sum::<u64>() as f64 / 40.0;
        let (first, in_an_empty_queue) = (life(), mean());
        queue.add(json!({ "payload": "later", "delay_ms": 600 * MINUTE }));
        queue.flush_journal();
        let beside_other_jobs = mean();
        println!("{first}, {in_an_empty_queue}, {beside_other_jobs}");
        assert!(first <= 15 && in_an_empty_queue <= 12.0 && beside_other_jobs <= 15.0);
    });
}

#[test]
fn concurrent_calls_share_their_trip_and_their_commands() {
    let queue = Queue::new("");
    let at_once = |action: &str, bodies: Vec<Value>| {
        let path = format!("/queues/q/{action}");
        let start = |body| queue.weir.start(Sent::api("POST", &path, body));
        let mut replies = Vec::new();
        let [trips, commands, _] = spent(&queue, || {
            let started: Vec<_> = bodies.into_iter().map(start).collect();
            replies.extend(started.into_iter().map(|call| call.wait().json()));
        });
        assert!(trips <= 2 && commands <= 16, "{action}: {trips} trips, {commands} commands");
        replies
    };
    at_once("jobs", vec![json!({ "payload": 1 }); 50]);
    let claims = at_once("claim", vec![Value::Null; 50]);
    at_once(
        "ack",
        claims.iter().map(|got| json!({ "receipt": got["jobs"][0]["receipt"] })).collect(),
    );
    assert_eq!(queue.rows(), 0);
}

#[test]
fn an_idle_queue_costs_next_to_nothing() {
    let queue = Queue::new("push = 'https://app.test/'");
    let run = || spent(&queue, || drop(queue.upkeep()));
    assert_eq!(run(), [0, 0, 1]);
    assert_eq!(spent(&queue, || drop(queue.claim(1))), [1, 2, 0]);
    queue.add(json!({ "payload": 1, "delay_ms": 600 * MINUTE }));
    for _ in 0..2 {
        queue.world.advance(MINUTE);
        run();
    }
    assert_eq!(run(), [1, 1, 1]);
}

#[test]
fn a_dead_letter_does_not_make_cron_dear() {
    let queue = Queue::new("");
    queue.add_numbers(0..1);
    queue.bury(&queue.claim_one());
    let mut commands = 0;
    for minute in 0..120 {
        if minute % 5 == 0 {
            queue.add_numbers(0..1);
            queue.drain();
        }
        queue.world.advance(MINUTE);
        commands += spent(&queue, || drop(queue.upkeep()))[1];
    }
    assert!(commands < 120 * 5, "{commands}");
}

#[test]
fn finished_jobs_leave_only_counters_and_the_reserve_behind() {
    both_kinds("", |queue| {
        let job = |n: u64| json!({ "payload": n, "unique": n.to_string(), "group": "g" });
        queue.add((0..20).map(job).collect());
        queue.drain();
        queue.world.age_keys(24 * 60 * MINUTE);
        let mut keys = queue.world.keys("*");
        keys.sort();
        assert_eq!(keys, ["weir:queue:q:reserve", "weir:queue:q:state"]);
        assert!(queue.world.redis(&["HLEN", "weir:queue:q:state"]).as_u64().unwrap() <= 16);
    });
}

#[test]
fn concurrent_enqueues_share_a_write_and_fill_the_queue_to_its_last_place() {
    let queue = Queue::new("max_jobs = 50");
    let add_at_once = |numbers: std::ops::Range<u64>| {
        let add = |n| crate::Sent::api("POST", "/queues/q/jobs", json!({ "payload": n }));
        let pending: Vec<_> = numbers.map(|n| queue.weir.start(add(n))).collect();
        pending.into_iter().map(|pending| pending.wait()).collect::<Vec<_>>()
    };
    let answers = add_at_once(0..40);
    assert_eq!(queue.world.queries(), 1);
    let claimed = queue.post("claim", json!({ "max": 40 })).json();
    for (n, answer) in answers.iter().enumerate() {
        let job = &claimed["jobs"][n];
        assert_eq!((&job["id"], &job["payload"]), (&answer.json()["id"], &json!(n)));
    }
    let statuses: Vec<_> = add_at_once(40..60).iter().map(|answer| answer.status).collect();
    assert_eq!(statuses, [[200; 10], [429; 10]].concat());
}
