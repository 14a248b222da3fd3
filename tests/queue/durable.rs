use serde_json::json;
use weir_platform::time::{DAY, MINUTE};

use crate::support::{Fault, START, Sent};
use crate::{Queue, numbers, payloads};

#[test]
fn a_job_is_accepted_while_redis_is_down_and_restored_by_the_next_run() {
    let queue = Queue::new("");
    queue.add_numbers(0..1);
    queue.upkeep();
    queue.world.fail_redis(Fault::Hang);
    let answer = queue.post("jobs", json!({ "payload": 1 }));
    assert_eq!((answer.status, &answer.json()["degraded"]), (202, &json!(true)));
    assert_eq!(queue.world.now() - START, 500);
    assert_eq!(queue.post("claim", json!({})).status, 503);
    assert!(queue.try_upkeep().is_err());
    queue.heal();
    queue.add_numbers(2..3);
    assert_eq!(queue.upkeep()["restored"], 1);
    assert_eq!(queue.drain(), numbers(0..3));
}

#[test]
fn a_wipe_loses_no_job_or_delay_and_brings_back_none_that_was_acknowledged() {
    let queue = Queue::new("");
    queue.add(json!({ "payload": "late", "delay_ms": 1000 }));
    (0..10).for_each(|n| drop(queue.add_numbers(n * 1000..(n + 1) * 1000)));
    queue.ack_all(&queue.claim(10));
    queue.claim(10);
    queue.upkeep();
    queue.wipe();
    assert_eq!(queue.upkeep()["restored"], 9991);
    assert_eq!(queue.drain(), numbers(10..10_000));
    queue.world.advance(1000);
    assert_eq!(queue.drain(), json!(["late"]));
    assert_eq!(queue.world.sql("SELECT size FROM queues"), json!([{ "size": 0 }]));
}

#[test]
fn a_queue_that_is_not_durable_never_touches_d1() {
    let queue = Queue::new("durable = false");
    queue.add_numbers(0..2);
    queue.ack_all(&queue.claim(1));
    queue.wipe();
    queue.upkeep();
    assert_eq!(queue.drain(), json!([]));
    queue.world.fail_redis(Fault::Fail);
    assert_eq!(queue.post("jobs", json!({ "payload": 1 })).status, 503);
    assert_eq!(queue.world.queries(), 0);
}

#[test]
fn without_d1_no_job_is_accepted() {
    let queue = Queue::new("");
    queue.world.fail_sql(Fault::Fail);
    assert_eq!(queue.post("jobs", json!({ "payload": 1 })).status, 503);
    assert_eq!(queue.drain(), json!([]));
}

#[test]
fn an_ack_during_a_restore_is_not_undone() {
    let queue = Queue::new("");
    queue.add_numbers(0..1);
    let job = queue.claim_one();
    let slow_page = |sql: &str| match sql.contains("sum(bytes)") {
        true => Fault::Delay { before: 0, after: 100 },
        false => Fault::None,
    };
    queue.world.on_sql(slow_page);
    let run = queue
        .world
        .isolate()
        .invoke(async |app, cx| weir::cron::maintain_queues(app, &cx.patient(), false).await);
    queue.world.advance(50);
    assert!(!run.is_done());
    assert_eq!(queue.answer("ack", &job), 200);
    assert_eq!(run.wait().unwrap()["restored"], 0);
    assert_eq!(queue.drain(), json!([]));
}

#[test]
fn a_job_that_cron_restored_first_is_not_added_again_by_its_own_request() {
    let queue = Queue::new("");
    queue.world.fail_next_trip(Fault::Delay { before: 400, after: 0 });
    let slow = Sent::api("POST", "/queues/q/jobs", json!({ "payload": 0 }));
    let slow = queue.world.isolate().start(slow);
    queue.world.advance(10);
    queue.upkeep();
    assert_eq!(queue.drain(), json!([0]));
    assert_eq!((slow.wait().status, queue.drain()), (200, json!([])));
}

#[test]
fn an_ending_that_d1_missed_is_refused_then_repeated_or_repaired() {
    let queue = Queue::new("attempts = 1");
    queue.add((0..3).map(|n| json!({ "payload": n, "unique": n.to_string() })).collect());
    let jobs = queue.claim(3);
    queue.upkeep();
    queue.world.fail_sql(Fault::Fail);
    let statuses =
        [("ack", 0), ("ack", 1), ("retry", 2)].map(|(how, n)| queue.answer(how, &jobs[n]));
    assert_eq!(statuses, [503; 3]);
    queue.heal();
    assert_eq!((queue.answer("ack", &jobs[0]), queue.rows()), (200, json!(2)));
    queue.upkeep();
    let rows = queue.world.sql("SELECT payload, attempts, unique_key FROM queue_jobs");
    assert_eq!(rows, json!([{ "payload": "2", "attempts": 1, "unique_key": null }]));
    queue.world.advance(3 * MINUTE);
    queue.upkeep();
    assert_eq!(queue.world.keys("*:finished"), [""; 0]);
}

#[test]
fn the_loss_of_any_one_key_is_repaired() {
    for lost in ["payloads", "state", "waiting", "leased", "blocked", "dead"] {
        let queue = Queue::new("");
        queue.add((0..4).map(|n| json!({ "payload": n, "group": "g" })).collect());
        queue.add_numbers(4..5);
        queue.bury(&queue.claim_one());
        queue.claim_one();
        queue.upkeep();
        assert_eq!(queue.world.redis(&["DEL", &format!("weir:queue:q:{lost}")]), 1);
        queue.world.advance(DAY);
        queue.upkeep();
        assert_eq!(queue.drain(), json!([1, 4, 2, 3]), "without {lost}");
        assert_eq!(queue.get("")["dead"], 1);
    }
}

#[test]
fn corrupt_records_are_skipped_and_then_restored() {
    let queue = Queue::new("");
    let ids = queue.add_numbers(0..3)["ids"].clone();
    queue.upkeep();
    let field = |at: usize| &ids[at].as_str().unwrap()[2..];
    queue.world.redis(&["HSET", "weir:queue:q:state", field(0), "nonsense", "clock", "x"]);
    queue.world.redis(&["HDEL", "weir:queue:q:payloads", field(1)]);
    assert_eq!(queue.drain(), json!([2]));
    queue.upkeep();
    assert_eq!(payloads(&queue.claim(10)), json!([0, 1]));
    queue.flush_journal();
    queue.world.redis(&["SET", "weir:queue:q:waiting", "not a sorted set"]);
    assert_eq!(queue.post("claim", json!({})).status, 503);
}

#[test]
fn a_repeated_enqueue_reaches_redis_or_says_that_it_did_not() {
    let queue = Queue::new("");
    let sent = || Sent::api("POST", "/queues/q/jobs", json!({ "payload": 0 }));
    let add = || queue.weir.send(sent().header("idempotency-key", "a")).status;
    queue.world.fail_redis(Fault::Fail);
    assert_eq!([add(), add()], [202, 202]);
    queue.heal();
    assert_eq!((add(), queue.drain()), (200, numbers(0..1)));
    queue.wipe();
    assert_eq!((add(), queue.drain()), (200, json!([])));
}

#[test]
fn a_quiet_queue_that_lost_a_key_is_restored_on_request_or_in_15_minutes() {
    for is_asked in [true, false] {
        let queue = Queue::new("");
        queue.add_numbers(0..1);
        queue.upkeep();
        queue.upkeep();
        queue.world.redis(&["DEL", "weir:queue:q:waiting"]);
        if is_asked {
            queue.weir.api("POST", "/cron", json!({}));
        } else {
            queue.world.advance(15 * MINUTE);
            queue.upkeep();
        }
        assert_eq!(queue.drain(), numbers(0..1));
    }
}
