use serde_json::{Value, json};

use crate::support::{Fault, START, Sent, World};
use crate::{payloads, publish, read};

fn after(id: &Value) -> String {
    format!("after={}", id.as_str().unwrap())
}

fn follow(query: &str) -> Sent {
    Sent::api("GET", &format!("/topics/t?{query}"), Value::Null)
        .header("accept", "text/event-stream")
}

#[test]
fn pages_of_any_size_give_every_event_once() {
    let world = World::new("[topics.t]");
    let weir = world.isolate();
    publish(&weir, 0..100);
    weir.set_skew(-5000);
    publish(&weir, 100..202);
    for limit in [1, 49, 50, 51, 101, 1000] {
        let (mut seen, mut next) = (Vec::new(), json!(""));
        loop {
            let page = read(&weir, &format!("limit={limit}&{}", after(&next)));
            assert_eq!(page["missed"], false);
            seen.extend(payloads(&page["events"]));
            next = page["next"].clone();
            if page["more"] == false {
                break;
            }
        }
        assert_eq!(seen, (0..202).collect::<Vec<_>>());
    }
}

#[test]
fn a_reader_is_told_exactly_when_it_fell_behind_the_cap() {
    let world = World::new("[topics.t]\nkeep = 3");
    let weir = world.isolate();
    let ids = publish(&weir, 0..5).json()["ids"].clone();
    for (query, missed) in [(after(&ids[0]), true), (after(&ids[1]), false), (String::new(), false)]
    {
        let page = read(&weir, &query);
        assert_eq!((payloads(&page["events"]), &page["missed"]), (vec![2, 3, 4], &json!(missed)));
    }
}

#[test]
fn a_reader_is_told_of_a_wipe_even_if_it_had_seen_no_event() {
    let world = World::new("[topics.t]");
    let weir = world.isolate();
    let start = read(&weir, "after=latest")["next"].clone();
    publish(&weir, 0..2);
    assert_eq!(payloads(&read(&weir, &after(&start))["events"]), [0, 1]);
    world.redis(&["FLUSHALL"]);
    world.advance(1);
    let told = read(&weir, &after(&start));
    assert_eq!((&told["missed"], &told["events"]), (&json!(true), &json!([])));
    publish(&weir, 2..3);
    let page = read(&weir, &after(&told["next"]));
    assert_eq!((payloads(&page["events"]), &page["missed"]), (vec![2], &json!(false)));
    assert_eq!(read(&weir, &after(&start))["missed"], true);
}

#[test]
fn a_waiting_read_returns_with_the_first_event() {
    let world = World::new("[topics.t]");
    let weir = world.isolate();
    let waiting = weir.start(Sent::api("GET", "/topics/t?wait_ms=10000", Value::Null));
    world.advance(3000);
    publish(&weir, 0..1);
    assert_eq!(payloads(&waiting.wait().json()["events"]), [0]);
    assert!(world.now() - START < 3700);
}

#[test]
fn a_follower_resumes_by_header_and_ends_within_the_free_plan() {
    let world = World::new("[topics.t]\nkeep = 2");
    let weir = world.isolate();
    publish(&weir, 0..4);
    let following =
        weir.start(follow("after=latest").header("last-event-id", &format!("{START}-1")));
    world.advance(2000);
    let pretty = "{\"payload\": [1,\r\n2]}";
    weir.send(Sent::api("POST", "/topics/t", Value::Null).body(pretty));
    let text = following.wait().text().replace(":\n\n", "").replace(&START.to_string(), "E");
    let expected = "retry: 500\nevent: missed\ndata: {\"missed\":true}\n\n\
        id: E-3\ndata: 2\n\nid: E-4\ndata: 3\n\nid: E-5\ndata: [1,\ndata: 2]\n\n";
    assert_eq!(text, expected);
}

#[test]
fn an_outage_is_a_503_or_ends_the_stream() {
    let world = World::new("[topics.t]");
    let weir = world.isolate();
    let following = weir.start(follow(""));
    world.advance(50);
    world.fail_redis(Fault::Fail);
    assert_eq!(following.wait().text(), format!("retry: 500\nid: {START}-0\n\n:\n\n"));
    assert_eq!((weir.send(follow("")).status, publish(&weir, 0..1).status), (503, 503));
}

#[test]
fn purges_need_no_config_and_callers_cannot_forge_them() {
    let world = World::new("");
    let weir = world.isolate();
    let purge = json!({ "tags": ["a"] });
    let sent = purge.clone();
    weir.invoke(async move |app, cx| app.topics.announce_purge(&cx, &sent).await).wait().unwrap();
    assert_eq!(
        weir.api("GET", "/topics/purges", Value::Null).json()["events"][0]["payload"],
        purge
    );
    assert_eq!(weir.api("POST", "/topics/purges", json!({ "payload": 1 })).status, 403);
}

#[test]
fn bad_ids_are_refused_and_corrupt_events_count_as_missed() {
    let world = World::new("[topics.t]");
    let weir = world.isolate();
    for id in ["x", "1-", "-", "1-99999999999999999999", "1-1%00"] {
        assert_eq!(read(&weir, &format!("after={id}"))["field"], "after");
    }
    publish(&weir, 0..1);
    world.redis(&["XADD", "weir:topic:t", &format!("{START}-2"), "payload", "{"]);
    publish(&weir, 1..2);
    let page = read(&weir, "");
    assert_eq!((payloads(&page["events"]), &page["missed"]), (vec![0, 1], &json!(true)));
}

#[test]
fn a_reconnect_in_an_outage_is_told_to_come_back() {
    let world = World::new("[topics.t]");
    world.fail_redis(Fault::Fail);
    let answer = world.isolate().send(follow("").header("last-event-id", "1-1"));
    assert_eq!((answer.status, &*answer.text()), (200, "retry: 2000\n\n"));
    let headers = ["content-type", "weir-degraded"].map(|name| answer.header(name));
    assert_eq!(headers, [Some("text/event-stream"), Some("1")]);
}

#[test]
fn readers_sleep_until_an_event_is_published() {
    let world = World::new("[topics.t]");
    let weir = world.isolate();
    publish(&weir, 0..1);
    let waiting = weir.start(Sent::api("GET", "/topics/t?after=latest&wait_ms=30000", Value::Null));
    let following = world.isolate().start(follow("after=latest"));
    world.advance(100);
    let before = world.billed_commands();
    world.advance(25_000);
    assert_eq!(world.billed_commands(), before);
    publish(&weir, 1..2);
    assert_eq!(payloads(&waiting.wait().json()["events"]), [1]);
    assert!(world.now() - START < 25_350);
    assert_eq!(following.wait().text().matches("data: 1\n").count(), 1);
    assert!(world.billed_commands() - before < 50, "five minutes of following cost too much");
}
