use serde_json::{Value, json};
use weir_platform::time::MINUTE;

use crate::support::{Fault, Sent, World};
use crate::{CONFIG, add, add_keys, flush, read, start, stored, total, with_key};

fn is_apply(sql: &str) -> bool {
    sql.contains("INSERT INTO counter_flushes")
}

#[test]
fn a_failed_or_unanswered_write_counts_once_after_the_next_run() {
    for fault in [Fault::Fail, Fault::LoseReply] {
        let (world, isolate) = start();
        add(&isolate, "plain", json!({ "key": "a", "by": 100 }));
        world.on_sql(move |sql| if is_apply(sql) { fault } else { Fault::None });
        assert!(isolate.tick().wait().unwrap_err().starts_with("flush: D1"));
        assert_eq!(total(&isolate, "plain", "a"), 100);
        world.fail_sql(Fault::None);
        isolate.tick().wait().unwrap();
        assert_eq!((stored(&world), total(&isolate, "plain", "a")), (100, 100));
    }
}

#[test]
fn a_read_is_exact_when_whole_flushes_pass_between_its_halves() {
    for flushes in 1..=3 {
        let (world, isolate) = start();
        add(&isolate, "plain", json!({ "key": "a", "by": 100 }));
        flush(&isolate);
        add(&isolate, "plain", json!({ "key": "a", "by": 10 }));
        let mut delay = Fault::Delay { before: 100, after: 0 };
        world.on_sql(move |_| std::mem::replace(&mut delay, Fault::None));
        let slow = isolate.start(Sent::api("GET", &with_key("plain", "a"), Value::Null));
        world.advance(1);
        for _ in 0..flushes {
            flush(&isolate);
            add(&isolate, "plain", json!({ "key": "a", "by": 1000 }));
        }
        let reply = slow.wait().json();
        // One that has to start over sees the later adds too.
        let expected = if flushes == 1 { 110 } else { 110 + 1000 * flushes };
        assert_eq!(reply, json!({ "values": { "a": expected }, "degraded": false }));
    }
}

#[test]
fn two_runs_on_a_backlog_store_exact_totals_in_bounded_batches() {
    let (world, isolate) = start();
    add_keys(&isolate, 0..100_000);
    world.fail_sql(Fault::Delay { before: 3, after: 2 });
    let run = || world.isolate().start(Sent::api("POST", "/cron", Value::Null));
    let done = [run(), run()].map(|run| run.wait().json()["jobs"][0]["result"].take());
    let sum = |figure| done.iter().map(|one| one[figure].as_u64().unwrap()).sum::<u64>();
    assert_eq!((sum("keys"), sum("batches"), stored(&world)), (100_000, 26, 100_000));
    assert_eq!(world.sql("SELECT max(total) AS n FROM counter_totals")[0]["n"], 1);
    assert_eq!(sum("rows_written"), 200_026);
    assert_eq!(world.keys("weir:counters*"), ["weir:counters"]);
}

#[test]
fn a_backlog_beyond_one_invocation_is_carried_on_and_a_paid_plan_takes_it_whole() {
    for (plan, runs) in [("free", 2), ("paid", 1)] {
        let world = World::new(&format!("workers_plan = '{plan}'\n{CONFIG}"));
        let isolate = world.isolate();
        for first in (0..26_000).step_by(1000) {
            let adds = (first..first + 1000).map(|n| json!({ "key": format!("{n:0512}") }));
            add(&isolate, "plain", adds.collect());
        }
        let backlogs: Vec<_> = (0..runs).map(|_| flush(&isolate)["backlog"] == 0).collect();
        assert_eq!(backlogs.iter().position(|is_empty| *is_empty), Some(runs - 1));
        assert_eq!(stored(&world), 26_000);
    }
}

#[test]
fn a_wipe_loses_only_what_came_after_the_last_flush() {
    let (world, isolate) = start();
    // A clock that is behind must not make the new batches look like ones already applied.
    let behind = world.isolate();
    behind.set_skew(-(MINUTE as i64));
    add(&isolate, "plain", json!({ "key": "a", "by": 100 }));
    flush(&isolate);
    add(&isolate, "plain", json!({ "key": "a", "by": 10 }));
    world.redis(&["FLUSHALL"]);
    assert_eq!(total(&behind, "plain", "a"), 100);
    add(&behind, "plain", json!({ "key": "a" }));
    assert_eq!(total(&behind, "plain", "a"), 101);
    flush(&behind);
    assert_eq!((stored(&world), total(&isolate, "plain", "a")), (101, 101));
}

#[test]
fn a_batch_that_arrives_after_a_wipe_and_a_newer_batch_counts_once() {
    let (world, isolate) = start();
    add(&isolate, "plain", json!({ "key": "a", "by": 100 }));
    let mut delay = Fault::Delay { before: 100, after: 0 };
    world.on_sql(move |sql| match is_apply(sql) {
        true => std::mem::replace(&mut delay, Fault::None),
        false => Fault::None,
    });
    let late = world.isolate().tick();
    world.advance(1);
    world.redis(&["FLUSHALL"]);
    add(&isolate, "plain", json!({ "key": "a" }));
    flush(&isolate);
    add(&isolate, "plain", json!({ "key": "a" }));
    late.wait().unwrap();
    assert_eq!((stored(&world), total(&isolate, "plain", "a")), (101, 102));
}

#[test]
fn damaged_values_are_reported_and_block_nothing() {
    let (world, isolate) = start();
    add_keys(&isolate, 0..500);
    let damage = [
        ("plain:x", "many"),
        ("plain:y", "1 z"),
        ("plain:z", "1\n2"),
        ("nameless", "1"),
        ("#keys", "?"),
    ];
    for (field, value) in damage {
        world.redis(&["HSET", "weir:counters", field, value]);
    }
    assert_eq!(read(&isolate, "plain", "x").json()["degraded"], true);
    let error = isolate.tick().wait().unwrap_err();
    assert!(error.ends_with("keys, and threw away 4 damaged values"), "{error}");
    isolate.tick().wait().unwrap();
    assert_eq!((stored(&world), total(&isolate, "plain", "x")), (500, 0));
}

#[test]
fn the_backlog_is_what_the_buffer_holds() {
    let (world, isolate) = start();
    let backlog =
        || isolate.invoke(async |app, cx| app.counters.backlog(&cx).await.unwrap()).wait();
    add(&isolate, "plain", json!([{ "key": "a", "by": 9 }, { "key": "b" }, { "key": "a" }]));
    add(&isolate, "plain", json!({ "key": "b", "by": -1 }));
    assert_eq!(
        world.redis(&["HMGET", "weir:counters", "plain:a", "plain:b"]),
        json!(["10 525960:10", "0"])
    );
    assert_eq!((backlog().keys, backlog().bytes), (2, 7 + 12 + 7 + 1));
    flush(&isolate);
    assert_eq!((backlog().keys, backlog().bytes, backlog().has_batch), (0, 0, false));
}

#[test]
fn damaged_bookkeeping_is_put_right() {
    for field in ["#settled", "#keys", "#bytes", "#large", "#batch", "#rows", "#change"] {
        let (world, isolate) = start();
        add_keys(&isolate, 0..3);
        world.redis(&["HSET", "weir:counters", field, "\u{fffd}?"]);
        add_keys(&isolate, 2..5);
        flush(&isolate);
        flush(&isolate);
        assert_eq!((stored(&world), total(&isolate, "plain", "k2")), (6, 2), "{field}");
    }
}

#[test]
fn a_failover_that_undoes_a_flush_in_redis_doubles_nothing() {
    let (world, isolate) = start();
    add(&isolate, "plain", json!({ "key": "a", "by": 100 }));
    world.redis(&["COPY", "weir:counters", "replica"]);
    flush(&isolate);
    world.redis(&["RENAME", "replica", "weir:counters"]);
    world.advance(MINUTE);
    add(&isolate, "plain", json!({ "key": "a", "by": 5 }));
    assert_eq!(total(&isolate, "plain", "a"), 105);
    flush(&isolate);
    assert_eq!(total(&isolate, "plain", "a"), 105);
    let series = world.sql("SELECT count FROM counter_series WHERE counter = 'plain'");
    assert_eq!(series, json!([{ "count": 105 }]));
}
