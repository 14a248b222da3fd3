//! Topics that reach their byte limit, a full Redis, and scripts that are stopped.

use serde_json::{Value, json};

use crate::support::{Isolate, Sent, World};
use crate::{payloads, publish, read};

fn publish_large(weir: &Isolate, n: u64) -> u16 {
    weir.api("POST", "/topics/t", json!({ "payload": [n, "x".repeat(50_000)] })).status
}

fn stream_bytes(world: &World, name: &str) -> u64 {
    let key = format!("weir:topic:{name}");
    world.redis(&["MEMORY", "USAGE", &key, "SAMPLES", "0"]).as_u64().unwrap()
}

#[test]
fn the_oldest_events_are_dropped_past_the_byte_limit() {
    let world = World::new("[topics.t]\nmax_bytes = 1000000");
    let weir = world.isolate();
    (0..60).for_each(|n| assert_eq!(publish_large(&weir, n), 200));
    let page = read(&weir, "after=0");
    let kept = page["events"].as_array().unwrap().iter().map(|event| event["payload"][0].clone());
    assert_eq!((kept.collect::<Value>(), &page["missed"]), ((42..60).collect(), &json!(true)));
}

#[test]
fn the_purges_topic_stays_near_four_megabytes() {
    let world = World::new("");
    let weir = world.isolate();
    for _ in 0..130 {
        let purge = json!({ "urls": "x".repeat(46_000) });
        let announce =
            weir.invoke(async move |app, cx| app.topics.announce_purge(&cx, &purge).await);
        announce.wait().unwrap();
    }
    assert!((3_500_000..4_800_000).contains(&stream_bytes(&world, "purges")));
}

#[test]
fn a_topic_that_has_filled_redis_goes_on() {
    let world = World::new("[topics.t]");
    let weir = world.isolate();
    world.server().set_max_memory(4 << 20);
    (0..100).for_each(|n| assert_eq!(publish_large(&weir, n), 200, "{n}: {}", world.log()));
    let page = read(&weir, "after=0");
    assert_eq!(page["missed"], true);
}

#[test]
fn a_small_topic_keeps_its_events_when_something_else_has_filled_redis() {
    let world = World::new("[topics.t]");
    let weir = world.isolate();
    publish(&weir, 0..10);
    world.server().set_max_memory(1 << 20);
    world.redis(&["SETRANGE", "ballast", "4000000", "x"]);
    assert_eq!(publish_large(&weir, 10), 503);
    assert_eq!(world.redis(&["XLEN", "weir:topic:t"]), json!(10));
}

#[test]
fn a_stopped_publish_that_is_retried_appends_each_event_once() {
    for queues in ["[]", "['durable', 'light']"] {
        let world = World::new(&format!(
            "[topics.t]\nqueues = {queues}\n[queues.durable]\n[queues.light]\ndurable = false"
        ));
        let weir = world.isolate();
        for n in 1.. {
            world.redis(&["FLUSHALL"]);
            world.sql("DELETE FROM queue_jobs");
            let events = (0..3).map(|n| json!({ "payload": n })).collect();
            let sent =
                Sent::api("POST", "/topics/t", events).header("idempotency-key", &n.to_string());
            world.server().stop_any_script_after(n);
            weir.send(sent.clone());
            let was_stopped = world.server().take_script_stopped();
            publish(&weir, 3..4);
            let ids = weir.send(sent).json()["ids"].clone();
            weir.tick().wait().unwrap();

            let events = read(&weir, "")["events"].clone();
            let own = events.as_array().unwrap().iter().filter(|event| event["payload"] != 3);
            assert_eq!(own.map(|event| event["id"].clone()).collect::<Value>(), ids, "{n}");
            let claim =
                |name| weir.api("POST", &format!("/queues/{name}/claim"), json!({ "max": 9 }));
            let jobs = ["durable", "light"].map(|name| claim(name).json()["jobs"].clone());
            for list in jobs.iter().filter(|_| queues != "[]").chain([&events]) {
                let mut found = payloads(list);
                found.sort_unstable();
                assert_eq!(found, [0, 1, 2, 3], "stopped after {n}");
            }
            if !was_stopped {
                assert!(n > 6);
                break;
            }
        }
    }
}
