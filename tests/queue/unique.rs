use serde_json::{Value, json};
use weir_platform::time::DAY;

use crate::support::{Answer, Fault, Sent};
use crate::{Queue, both_kinds};

fn is_kept_out(queue: &Queue) -> bool {
    queue.add(json!({ "payload": 0, "unique": "u" }))["duplicate"] == true
}

fn add_with_key(queue: &Queue, key: &str, body: Value) -> Answer {
    queue.weir.send(Sent::api("POST", "/queues/q/jobs", body).header("idempotency-key", key))
}

#[test]
fn a_duplicate_is_kept_out_until_the_job_finishes_or_dies() {
    both_kinds("max_jobs = 4", |queue| {
        let job = |n, unique| json!({ "payload": n, "unique": unique });
        let added = queue.add(json!([job(1, "u"), job(2, "v"), job(3, "u"), { "payload": 4 }]));
        assert_eq!((&added["duplicates"], &added["ids"][2]), (&json!([2]), &added["ids"][0]));
        let running = queue.claim_one();
        assert_eq!(queue.add(job(5, "u"))["id"], running["id"]);
        assert_eq!(queue.drain(), json!([2, 4]));
        queue.answer("ack", &running);
        assert!(!is_kept_out(&queue));
        queue.bury(&queue.claim_one());
        assert!(!is_kept_out(&queue));
        queue.add_numbers(0..2);
    });
}

#[test]
fn by_option_a_duplicate_is_kept_out_only_until_the_job_starts() {
    both_kinds("unique_until = 'start'", |queue| {
        assert!(!is_kept_out(&queue) && is_kept_out(&queue));
        let running = queue.claim_one();
        assert!(!is_kept_out(&queue));
        queue.answer("ack", &running);
        assert!(is_kept_out(&queue), "the first job's end freed the second one's mark");
    });
}

#[test]
fn a_job_does_not_start_while_d1_still_drops_its_duplicates() {
    let queue = Queue::new("unique_until = 'start'\nlease = '1s'");
    is_kept_out(&queue);
    queue.world.fail_sql(Fault::Fail);
    assert!(queue.claim(1).is_empty());
    queue.heal();
    queue.claim_one();
    assert!(!is_kept_out(&queue));
}

#[test]
fn the_unique_of_a_job_that_is_gone_keeps_nothing_out() {
    both_kinds("", |queue| {
        let id = queue.add(json!({ "payload": 1, "unique": "u" }))["id"].clone();
        queue.flush_journal();
        queue.world.redis(&["HDEL", "weir:queue:q:state", &id.as_str().unwrap()[2..]]);
        queue.world.sql("DELETE FROM queue_jobs");
        assert!(!is_kept_out(&queue));
        assert_eq!(queue.drain(), json!([0]));
    });
}

#[test]
fn a_durable_unique_holds_through_an_outage_and_a_wipe() {
    let queue = Queue::new("");
    assert!(!is_kept_out(&queue));
    queue.wipe();
    assert!(is_kept_out(&queue));
    queue.world.fail_redis(Fault::Fail);
    assert!(is_kept_out(&queue));
    queue.heal();
    queue.upkeep();
    assert_eq!(queue.drain(), json!([0]));
}

#[test]
fn an_idempotency_key_holds_for_a_day_even_after_the_job_is_done() {
    both_kinds("max_jobs = 2", |queue| {
        let body = || json!([{ "payload": 1 }, { "payload": 2 }]);
        let first = add_with_key(&queue, "k", body()).json();
        assert_eq!(add_with_key(&queue, "k", body()).json(), first);
        assert_eq!(add_with_key(&queue, "other", body()).status, 429);
        assert_eq!(queue.drain(), json!([1, 2]));
        assert_eq!(add_with_key(&queue, "k", json!({ "payload": 3 })).status, 422);
        queue.world.advance(DAY - 1);
        assert_eq!(add_with_key(&queue, "k", body()).json(), first);
        assert_eq!(queue.drain(), json!([]));

        queue.world.advance(1);
        queue.world.age_keys(DAY);
        assert_ne!(add_with_key(&queue, "k", body()).json(), first);
        assert_eq!(queue.drain(), json!([1, 2]));
        queue.world.advance(DAY);
        queue.upkeep();
        assert_eq!(queue.world.sql("SELECT key FROM queue_requests"), json!([]));
    });
}

#[test]
fn a_retry_after_d1_lost_its_reply_adds_one_job() {
    let queue = Queue::new("");
    queue.world.fail_sql(Fault::LoseReply);
    assert_eq!(add_with_key(&queue, "k", json!({ "payload": 1 })).status, 503);
    queue.heal();
    assert_eq!(add_with_key(&queue, "k", json!({ "payload": 1 })).status, 200);
    queue.upkeep();
    assert_eq!(queue.drain(), json!([1]));
}
