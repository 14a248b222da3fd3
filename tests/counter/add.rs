use serde_json::{Value, json};
use weir_counter::MAX_BY;
use weir_platform::time::{self, DAY, HOUR, MINUTE};

use crate::support::{Fault, START, Sent};
use crate::{MAX, add, add_keys, flush, post, read, start, total};

#[test]
fn signed_adds_and_arrays_are_read_back_together() {
    let (_world, isolate) = start();
    assert_eq!(add(&isolate, "plain", json!({ "key": "a" })), 1);
    let adds = json!([{ "key": "a", "by": 4 }, { "key": "A", "by": -7 }, { "key": "a", "by": -2 }]);
    assert_eq!(add(&isolate, "plain", adds), 3);
    assert_eq!(add(&isolate, "plain", json!([])), 0);
    let expected = json!({ "values": { "a": 3, "A": -7, "b": 0 }, "degraded": false });
    for _ in 0..2 {
        let answer = isolate.api("GET", "/counters/plain?key=a&key=A&key=b&key=a", Value::Null);
        assert_eq!(answer.json(), expected);
        flush(&isolate);
    }
    assert_eq!(total(&isolate, "views", "a"), 0);
}

#[test]
fn an_add_whose_reply_is_lost_is_acknowledged_and_counts_once() {
    let (world, isolate) = start();
    add(&isolate, "plain", json!({ "key": "other" }));
    for counter in ["plain", "views"] {
        for body in [json!({ "key": "a" }), json!({ "key": "a", "visitor": "ann" })] {
            world.fail_next_trip(Fault::LoseReply);
            assert_eq!(add(&isolate, counter, body), 1);
        }
        assert_eq!(total(&isolate, counter, "a"), 2);
    }
}

#[test]
fn two_simultaneous_views_by_one_visitor_count_once() {
    let (world, isolate) = start();
    let view = json!({ "key": "a", "visitor": "ann" });
    let send = || Sent::api("POST", "/counters/views", view.clone());
    let pending = [isolate.start(send()), isolate.start(send()), world.isolate().start(send())];
    let counted: u64 =
        pending.map(|one| one.wait().json()["counted"].as_u64().unwrap()).iter().sum();
    assert_eq!((counted, total(&isolate, "views", "a")), (1, 1));
    let both = json!([{ "key": "b", "visitor": "ann" }, { "key": "b", "visitor": "ann" }]);
    assert_eq!(add(&isolate, "views", both), 1);
}

#[test]
fn a_visitor_counts_again_exactly_one_dedupe_later() {
    let (world, isolate) = start();
    let visit = |at| {
        world.advance_to(START + at);
        add(&isolate, "views", json!({ "key": "a", "visitor": "ann" }))
    };
    let times = [50 * MINUTE, 70 * MINUTE, 110 * MINUTE - 1, 110 * MINUTE, 169 * MINUTE];
    assert_eq!(times.map(visit), [1, 0, 0, 1, 0]);
}

#[test]
fn dedupe_holds_across_clocks_and_goes_by_the_time_of_the_event() {
    let (world, isolate) = start();
    let behind = world.isolate();
    behind.set_skew(-2000);
    let view = json!({ "key": "a", "visitor": "ann" });
    assert_eq!([&isolate, &behind].map(|one| add(one, "views", view.clone())), [1, 0]);
    let past = |ago| json!({ "key": "b", "visitor": "ann", "at": time::to_rfc3339(START - ago) });
    let adds = json!([past(DAY), past(DAY + MINUTE), past(DAY + 2 * HOUR)]);
    assert_eq!(add(&isolate, "views", adds), 2);
}

#[test]
fn an_idempotency_key_holds_for_a_day_and_for_one_body() {
    let (world, isolate) = start();
    let send = |by: i64| {
        let sent = Sent::api("POST", "/counters/plain", json!({ "key": "a", "by": by }));
        world.isolate().send(sent.header("idempotency-key", "order-1"))
    };
    assert_eq!(send(5).json(), json!({ "counted": 1 }));
    flush(&isolate);
    world.age_keys(DAY - MINUTE);
    assert_eq!(send(5).json(), json!({ "counted": 1 }));
    assert_eq!(send(6).status, 422);
    assert_eq!(total(&isolate, "plain", "a"), 5);
    world.age_keys(MINUTE);
    assert_eq!((send(6).status, total(&isolate, "plain", "a")), (200, 11));
}

#[test]
fn an_add_brings_at_most_10_12_and_a_total_stops_at_2_53() {
    let (_world, isolate) = start();
    for (key, sign) in [("up", 1), ("down", -1)] {
        let by = |by: i64| post(&isolate, "plain", json!({ "key": key, "by": by * sign })).status;
        isolate.api(
            "PUT",
            "/counters/plain",
            json!({ "key": key, "value": (MAX - MAX_BY - 1) * sign }),
        );
        assert_eq!([by(MAX_BY + 1), by(MAX_BY)], [400, 200]);
        assert_eq!(total(&isolate, "plain", key), (MAX - 1) * sign);
        by(5);
        for _ in 0..2 {
            assert_eq!(total(&isolate, "plain", key), MAX * sign);
            flush(&isolate);
        }
    }
}

#[test]
fn huge_adds_that_cancel_out_leave_the_total_exact() {
    let (_world, isolate) = start();
    let earlier = time::to_rfc3339(START - HOUR);
    let pair =
        [json!({ "key": "a", "by": MAX_BY }), json!({ "key": "a", "by": -MAX_BY, "at": earlier })];
    let adds = pair.iter().cycle().take(998).cloned().chain([json!({ "key": "a", "by": 5 })]);
    add(&isolate, "plain", adds.collect());
    flush(&isolate);
    assert_eq!(total(&isolate, "plain", "a"), 5);
}

#[test]
fn bad_input_is_named_and_adds_nothing() {
    let (_world, isolate) = start();
    let future = time::to_rfc3339(START + HOUR);
    for (bad, field) in [
        (json!({ "key": "" }), "[1].key"),
        (json!({ "key": "k".repeat(513) }), "[1].key"),
        (json!({ "key": "a", "by": 1.5 }), "[1].by"),
        (json!({ "key": "a", "by": MAX + 1 }), "[1].by"),
        (json!({ "key": "a", "at": "yesterday" }), "[1].at"),
        (json!({ "key": "a", "at": future }), "[1].at"),
        (json!({ "key": "a", "amount": 1 }), "[1].amount"),
    ] {
        let answer = post(&isolate, "plain", json!([{ "key": "a" }, bad]));
        assert_eq!((answer.status, &answer.json()["field"]), (400, &json!(field)));
    }
    let too_many = post(&isolate, "plain", json!(vec![json!({ "key": "a" }); 1001]));
    assert!(too_many.text().contains("the limit is 1000"));
    assert_eq!(post(&isolate, "plane", json!({ "key": "a" })).status, 404);
    assert_eq!(isolate.api("GET", "/counters/plain", Value::Null).json()["field"], "key");
    assert_eq!(total(&isolate, "plain", "a"), 0);
}

#[test]
fn hostile_keys_stay_distinct_in_redis_and_in_sql() {
    let (world, isolate) = start();
    let long = "\0".repeat(512);
    let keys = [
        "a", "a\0", "a\0b", "a\0c", "a\u{1}@", "a\u{1}", "a\n", "a\r\n", "a ", "a:b", "{a}",
        "#keys", "\"", "\\", "\\u0000", "'; --", "é", "e\u{301}", "😀", "1", "01", "1.0", "null",
        &long,
    ];
    let adds: Vec<_> =
        keys.iter().zip(1..).map(|(key, by)| json!({ "key": key, "by": by })).collect();
    for round in 1..=2 {
        add(&isolate, "plain", json!(adds));
        for (key, by) in keys.iter().zip(1..) {
            assert_eq!(total(&isolate, "plain", key), by * round, "{key:?}");
        }
        flush(&isolate);
    }
    assert_eq!(world.sql("SELECT count(*) AS n FROM counter_series")[0]["n"], keys.len());
}

#[test]
fn a_full_buffer_refuses_new_keys_until_it_is_flushed() {
    let (world, isolate) = start();
    add_keys(&isolate, 0..30);
    world.redis(&["HSET", "weir:counters", "#bytes", "67108864"]);
    for new in [json!(vec![json!({ "key": "new" }); 30]), json!({ "key": "new" })] {
        let refused = post(&isolate, "plain", new);
        assert!(refused.status == 503 && refused.text().contains("64 MiB"));
    }
    add_keys(&isolate, 0..30);
    flush(&isolate);
    add(&isolate, "plain", json!({ "key": "new" }));
    assert_eq!((total(&isolate, "plain", "k0"), total(&isolate, "plain", "new")), (2, 1));
}

#[test]
fn without_redis_adds_get_503_and_reads_get_the_stored_total() {
    let (world, isolate) = start();
    add(&isolate, "plain", json!({ "key": "a", "by": 100 }));
    flush(&isolate);
    add(&isolate, "plain", json!({ "key": "a", "by": 10 }));
    world.fail_redis(Fault::Hang);
    let before = world.now();
    assert_eq!(post(&isolate, "plain", json!({ "key": "a" })).status, 503);
    let answer = read(&isolate, "plain", "a");
    assert_eq!(answer.json(), json!({ "values": { "a": 100 }, "degraded": true }));
    assert_eq!(world.now() - before, 2 * 500);
}

#[test]
fn without_sql_adds_go_on_and_reads_get_503() {
    let (world, isolate) = start();
    world.fail_sql(Fault::Fail);
    add(&isolate, "plain", json!({ "key": "a" }));
    assert_eq!(read(&isolate, "plain", "a").status, 503);
    world.fail_sql(Fault::None);
    assert_eq!(total(&isolate, "plain", "a"), 1);
}

#[test]
fn a_lone_add_is_one_command_and_concurrent_ones_share_a_few() {
    let (world, isolate) = start();
    add_keys(&isolate, 0..30);
    let before = world.billed_commands();
    add(&world.isolate(), "plain", json!({ "key": "a" }));
    assert_eq!(world.billed_commands() - before, 1);
    let send =
        |n| isolate.start(Sent::api("POST", "/counters/plain", json!({ "key": format!("k{n}") })));
    let pending: Vec<_> = (0..100).map(send).collect();
    assert!(pending.into_iter().all(|one| one.wait().status == 200));
    assert_eq!(world.billed_commands() - before, 1 + 6);
}

#[test]
fn the_log_stays_short_without_cron_and_marks_are_removed_in_time() {
    let (world, isolate) = start();
    (0..2000).for_each(|_| _ = add(&isolate, "plain", json!({ "key": "a" })));
    assert!(world.redis(&["XLEN", "weir:counters:log"]).as_u64().unwrap() < 1000);
    assert!(world.billed_commands() < 2200, "{}", world.billed_commands());
    add(&isolate, "views", json!({ "key": "a", "visitor": "ann" }));
    assert_eq!(total(&isolate, "plain", "a"), 2000);
    world.advance(2 * HOUR);
    flush(&isolate);
    assert_eq!(world.redis(&["ZRANGE", "weir:counters:marks", "0", "-1"]), json!(["#version"]));
}
