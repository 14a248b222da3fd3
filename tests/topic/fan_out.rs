use serde_json::{Value, json};

use crate::support::{Fault, Isolate, Sent, World};
use crate::{payloads, publish, read};

const QUEUES: [&str; 3] = ["a", "b", "light"];

fn world(settings_of_b: &str, settings_of_light: &str) -> World {
    World::new(&format!(
        "[topics.t]\nqueues = {QUEUES:?}\n[queues.a]\n[queues.b]\n{settings_of_b}\n\
         [queues.light]\ndurable = false\n{settings_of_light}"
    ))
}

/// What the topic has, and then each queue.
fn delivered(weir: &Isolate) -> Vec<Vec<u64>> {
    let claim = |name| weir.api("POST", &format!("/queues/{name}/claim"), json!({ "max": 1000 }));
    let jobs = QUEUES.map(|name| payloads(&claim(name).json()["jobs"]));
    [&[payloads(&read(weir, "limit=1000")["events"])], &jobs[..]].concat()
}

fn upkeep(weir: &Isolate) -> Value {
    weir.invoke(async |app, cx| weir::cron::maintain_queues(app, &cx.patient(), false).await)
        .wait()
        .unwrap()
}

#[test]
fn each_queue_gets_each_event_once_despite_repeats() {
    let world = world("", "");
    let weir = world.isolate();
    weir.api("POST", "/queues/b/jobs", json!({ "payload": 9 }));
    world.fail_next_trip(Fault::LoseReply);
    publish(&weir, 0..2);
    let keyed = |n: u64| {
        let sent = Sent::api("POST", "/topics/t", json!({ "payload": n }));
        weir.send(sent.header("idempotency-key", "k"))
    };
    world.fail_next_trip(Fault::None);
    assert_eq!(keyed(2).json(), keyed(2).json());
    assert_eq!(keyed(3).status, 422);
    assert_eq!(delivered(&weir), [vec![0, 1, 2], vec![0, 1, 2], vec![9, 0, 1, 2], vec![0, 1, 2]]);
}

#[test]
fn durable_queues_keep_their_jobs_through_a_wipe() {
    let world = world("", "");
    let weir = world.isolate();
    publish(&weir, 0..2);
    world.redis(&["FLUSHALL"]);
    upkeep(&weir);
    assert_eq!(delivered(&weir), [vec![], vec![0, 1], vec![0, 1], vec![]]);
}

#[test]
fn a_publish_during_an_outage_reaches_the_topic_and_every_queue_once() {
    for fault in [Fault::Fail, Fault::LoseReply] {
        let world = world("", "");
        let weir = world.isolate();
        world.fail_redis(fault);
        for n in 0..150 {
            let answer = publish(&weir, n..n + 1);
            assert_eq!(
                (answer.status, answer.json()),
                (202, json!({ "ids": null, "degraded": true }))
            );
        }
        world.fail_redis(Fault::None);
        world.advance(5000);
        assert_eq!(
            (&upkeep(&weir)["published"], &upkeep(&weir)["published"]),
            (&json!(150), &json!(0))
        );
        assert_eq!(delivered(&weir), vec![(0..150).collect::<Vec<_>>(); 4]);
    }
}

#[test]
fn one_full_queue_refuses_the_whole_publish() {
    for world in [world("max_jobs = 1", ""), world("", "max_jobs = 1")] {
        let weir = world.isolate();
        assert_eq!((publish(&weir, 0..1).status, publish(&weir, 1..2).status), (200, 429));
        upkeep(&weir);
        assert_eq!(delivered(&weir), [[0]; 4]);
    }
}
