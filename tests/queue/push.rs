use serde_json::{Value, json};
use weir_platform::time::{HOUR, MINUTE};

use crate::support::{Answer, Fault, Sent, World};
use crate::{Queue, both_kinds, numbers};

const PUSH: &str = "push = 'https://app.test/jobs?token=t0ken'";

fn pushed(queue: &Queue) -> Value {
    let calls = queue.world.origin_calls();
    calls.iter().map(|call| serde_json::from_slice::<Value>(&call.body).unwrap()).collect()
}

#[test]
fn the_first_try_is_immediate_and_carries_the_bytes() {
    both_kinds(PUSH, |queue| {
        let id = queue.add_text(r#"{"payload": {"n": 123456789012345678, "a": [ ]}}"#).json();
        queue.world.advance(1);
        let [call] = &queue.world.origin_calls()[..] else { panic!("not one call") };
        assert_eq!((&*call.method, &*call.url), ("POST", "https://app.test/jobs?token=t0ken"));
        assert_eq!(call.body, br#"{"n": 123456789012345678, "a": [ ]}"#);
        assert_eq!(call.headers.get("webhook-id"), id["id"].as_str());
        queue.world.advance(HOUR);
        assert_eq!((&queue.upkeep()["pushed"], queue.rows()), (&json!(0), json!(0)));
    });
}

#[test]
fn cron_makes_the_later_tries_until_the_job_is_dead() {
    both_kinds(&format!("{PUSH}\nattempts = 4"), |queue| {
        let redirect = Answer::new(307, "").with("location", "https://elsewhere.test/");
        let mut answers = vec![Some(redirect), Some(Answer::new(200, "").after(HOUR)), None];
        queue.world.on_origin(move |_| answers.pop().unwrap_or(Some(Answer::new(500, ""))));
        queue.add_numbers(0..1);
        for tries in [1, 2, 3, 4, 4] {
            queue.world.advance(MINUTE);
            assert_eq!(queue.world.origin_calls().len(), tries);
            queue.upkeep();
        }
        assert_eq!(queue.get("/dead")["jobs"][0]["error"], "the push URL answered 500");
        assert!(!queue.world.log().contains("t0ken"));
    });
}

#[test]
fn retry_after_is_honoured_as_seconds_or_as_a_date() {
    for header in ["600", "Tue, 01 Jan 2030 00:10:00 GMT"] {
        let queue = Queue::new(PUSH);
        queue.world.on_origin(move |_| Some(Answer::new(429, "").with("retry-after", header)));
        queue.add_numbers(0..1);
        queue.world.advance(10 * MINUTE - 1);
        assert_eq!(queue.upkeep()["push_failures"], 0);
        queue.world.advance(1);
        assert_eq!(queue.upkeep()["push_failures"], 1);
    }
}

#[test]
fn a_backlog_is_pushed_once_and_in_order_within_the_free_plan() {
    both_kinds(PUSH, |queue| {
        queue.add_numbers(0..100);
        queue.world.advance(MINUTE);
        assert!(queue.world.origin_calls().len() >= 30);
        let overlapping = queue
            .world
            .isolate()
            .invoke(async |app, cx| weir::cron::maintain_queues(app, &cx.patient(), false).await);
        queue.upkeep();
        overlapping.wait().unwrap();
        queue.upkeep();
        assert_eq!(pushed(&queue), numbers(0..100));
    });
}

#[test]
fn a_group_is_pushed_without_waiting_for_cron() {
    let queue = Queue::new(PUSH);
    queue.add((0..5).map(|n| json!({ "payload": n, "group": "g" })).collect());
    queue.world.advance(1);
    assert_eq!(pushed(&queue), numbers(0..5));
}

#[test]
fn one_run_restores_and_pushes_what_an_outage_held_back() {
    let queue = Queue::new(PUSH);
    queue.world.fail_redis(Fault::Fail);
    queue.add_numbers(0..3);
    queue.add(json!({ "payload": 3, "delay_ms": HOUR / 2 }));
    queue.heal();
    assert_eq!(queue.upkeep()["pushed"], 3);
    queue.world.advance(5 * MINUTE);
    assert_eq!(queue.upkeep()["pushed"], 0);
    queue.world.advance(25 * MINUTE);
    assert_eq!(queue.upkeep()["pushed"], 1);
}

#[test]
fn without_a_secret_jobs_wait_and_cron_says_why() {
    for secret in ["", "whsec_c2hvcnQ=", "whsec_not base64 at all, however long"] {
        let world = World::new(&format!("[queues.q]\n{PUSH}")).bind("WEIR_WEBHOOK_SECRET", secret);
        let queue = Queue { weir: world.isolate(), world };
        queue.add_numbers(0..1);
        assert!(queue.try_upkeep().unwrap_err().contains("WEIR_WEBHOOK_SECRET"));
        assert_eq!((pushed(&queue), &queue.claim_one()["attempt"]), (json!([]), &json!(1)));
    }
}

#[test]
fn many_queues_all_get_their_turn_within_the_free_plan() {
    let config: String = (0..60).map(|n| format!("[queues.q{n}]\n{PUSH}\n")).collect();
    let queue = Queue::new(&config);
    queue.world.fail_redis(Fault::Fail);
    for n in 0..60 {
        queue.weir.api("POST", &format!("/queues/q{n}/jobs"), json!({ "payload": n }));
    }
    queue.heal();
    for _ in 0..15 {
        queue.upkeep();
        queue.world.advance(MINUTE);
    }
    assert_eq!((queue.world.origin_calls().len(), queue.rows()), (60, json!(0)));
}

#[test]
fn jobs_are_still_pushed_while_redis_has_no_room_to_restore_another() {
    let queue = Queue::new(PUSH);
    queue.world.on_origin(|_| Some(Answer::new(500, "")));
    queue.add_numbers(0..3);
    let full = Fault::Reply(200, r#"[{"error":"ERR max single record size exceeded"}]"#);
    queue.world.on_redis(move |body| if body.contains("NO ROOM") { full } else { Fault::None });
    queue.add(json!({ "payload": "NO ROOM" }));
    queue.world.advance(MINUTE);
    queue.world.on_origin(|_| Some(Answer::new(200, "")));
    assert!(queue.try_upkeep().is_err());
    assert_eq!(queue.rows(), 1);
}

#[test]
fn every_one_of_many_concurrent_enqueues_is_pushed_at_once() {
    both_kinds(PUSH, |queue| {
        let add = |n| Sent::api("POST", "/queues/q/jobs", json!({ "payload": n }));
        let pending: Vec<_> = (0..100).map(|n| queue.weir.start(add(n))).collect();
        assert!(pending.into_iter().all(|one| one.wait().status == 200));
        queue.world.advance(1000);
        assert_eq!(queue.world.origin_calls().len(), 100);
    });
}

#[test]
fn a_url_that_hangs_holds_up_no_other_queue() {
    for is_by_cron in [false, true] {
        let queue = Queue::new(
            "push = 'https://healthy.test/'\n[queues.hung]\npush = 'https://hung.test/'\n\
             [topics.t]\nqueues = ['hung', 'q']",
        );
        queue.world.on_origin(|sent| {
            Some(Answer::new(200, "").after(if sent.url.contains("hung") { HOUR } else { 0 }))
        });
        queue.world.fail_redis(if is_by_cron { Fault::Fail } else { Fault::None });
        queue.weir.api("POST", "/topics/t", (0..8).map(|n| json!({ "payload": n })).collect());
        if is_by_cron {
            queue.heal();
            queue.weir.tick();
        }
        queue.world.advance(100);
        let calls = queue.world.origin_calls();
        let count = |host| calls.iter().filter(|call| call.url.contains(host)).count();
        assert_eq!((count("healthy"), count("hung")), (8, 3), "{}", queue.world.log());
    }
}
