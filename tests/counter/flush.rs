use serde_json::{Value, json};
use weir_platform::time::MINUTE;

use crate::support::{Fault, Sent};
use crate::{add, add_keys, flush, read, start, stored, total, with_key};

fn is_apply(sql: &str) -> bool {
    sql.contains("INSERT INTO counter_totals")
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
        // It sees the key as the last of those flushes found it.
        let expected = 110 + 1000 * (flushes - 1);
        assert_eq!(reply, json!({ "values": { "a": expected }, "degraded": false }));
    }
}

#[test]
fn a_fold_that_read_the_log_before_a_wipe_counts_nothing_twice() {
    for adds_after_wipe in [0, 1] {
        let (world, isolate) = start();
        add(&isolate, "plain", json!({ "key": "a", "by": 10 }));
        let mut delay = Fault::Delay { before: 100, after: 0 };
        world.on_redis(move |body| match body.contains("EVAL") {
            true => std::mem::replace(&mut delay, Fault::None),
            false => Fault::None,
        });
        let slow = isolate.start(Sent::api("GET", &with_key("plain", "a"), Value::Null));
        world.advance(10);
        let other = world.isolate();
        flush(&other);
        // Redis numbers the log's entries by its own clock.
        std::thread::sleep(std::time::Duration::from_millis(2));
        world.redis(&["FLUSHALL"]);
        (0..adds_after_wipe).for_each(|_| _ = add(&other, "plain", json!({ "key": "a" })));
        assert_eq!(slow.wait().json()["values"]["a"], 10);
        assert_eq!(total(&other, "plain", "a"), 10 + adds_after_wipe);
    }
}

#[test]
fn two_runs_on_a_backlog_store_exact_totals_in_bounded_batches() {
    let (world, isolate) = start();
    add_keys(&isolate, 0..6000);
    world.fail_sql(Fault::Delay { before: 3, after: 2 });
    let run = || world.isolate().start(Sent::api("POST", "/cron", Value::Null));
    let done = [run(), run()].map(|run| run.wait().json()["jobs"][0]["result"].take());
    let sum = |figure| done.iter().map(|one| one[figure].as_u64().unwrap()).sum::<u64>();
    assert_eq!((sum("keys"), sum("rows_written"), stored(&world)), (6000, 12_000, 6000));
    assert!(sum("batches") >= 12);
    assert_eq!(world.sql("SELECT max(total) AS n FROM counter_totals")[0]["n"], 1);
    assert_eq!(world.redis(&["HGET", "weir:counters", "#keys"]), "0");
}

#[test]
fn batches_shrink_after_a_run_that_was_cut_short_and_grow_again() {
    let (world, isolate) = start();
    add_keys(&isolate, 0..3000);
    world.on_sql(|sql| if is_apply(sql) { Fault::DieBefore } else { Fault::None });
    for _ in 0..3 {
        world.isolate().tick();
        world.advance(MINUTE);
    }
    world.fail_sql(Fault::None);
    let runs = [(); 4].map(|()| flush(&isolate));
    let size = |run: &Value| run["keys"].as_u64().unwrap() / run["batches"].as_u64().unwrap();
    assert!(size(&runs[0]) < 80 && size(&runs[3]) > 300, "{runs:?}");
    assert!(runs[0]["backlog"] != 0 && runs[3]["backlog"] == 0);
    assert_eq!(stored(&world), 3000);
}

#[test]
fn a_full_redis_is_read_exactly_and_flushes_its_way_out() {
    let (world, isolate) = start();
    for first in (0..3000).step_by(1000) {
        add(
            &isolate,
            "plain",
            (first..first + 1000).map(|n| json!({ "key": format!("{n:0512}") })).collect(),
        );
    }
    add(&isolate, "plain", json!({ "key": "logged" }));
    let info = world.redis(&["INFO", "memory"]);
    let used: u64 = info
        .as_str()
        .unwrap()
        .split("used_memory:")
        .nth(1)
        .unwrap()
        .lines()
        .next()
        .unwrap()
        .parse()
        .unwrap();
    world.server().set_max_memory(used - 900_000);
    assert_eq!(crate::post(&isolate, "plain", json!({ "key": "a" })).status, 503);
    assert_eq!(total(&isolate, "plain", "logged"), 1);
    flush(&isolate);
    add(&isolate, "plain", json!({ "key": "a" }));
    assert_eq!((&flush(&isolate)["backlog"], stored(&world)), (&json!(0), 3002));
}

#[test]
fn cron_completes_when_redis_answers_in_700_ms() {
    let (world, isolate) = start();
    add_keys(&isolate, 0..1300);
    world.fail_redis(Fault::Delay { before: 350, after: 350 });
    world.isolate().tick().wait().unwrap();
    assert_eq!(stored(&world), 1300);
}

#[test]
fn a_key_that_changes_during_every_flush_stays_small_and_exact() {
    let (world, isolate) = start();
    world.on_sql(
        |sql| if is_apply(sql) { Fault::Delay { before: 10, after: 0 } } else { Fault::None },
    );
    let visit = |n: u64| add(&isolate, "views", json!({ "key": "a", "visitor": n.to_string() }));
    for n in 0..40 {
        visit(2 * n);
        let run = world.isolate().tick();
        world.advance(5);
        visit(2 * n + 1);
        run.wait().unwrap();
        world.advance(30 * MINUTE);
        assert_eq!(total(&isolate, "views", "a"), 2 * n as i64 + 2);
    }
    assert!(world.redis(&["HSTRLEN", "weir:counters", "views:a"]).as_u64().unwrap() < 200);
    flush(&isolate);
    let sums = "SELECT sum(count) AS n FROM counter_series WHERE key = 'a'
        UNION ALL SELECT sum(length(recent)) / 5 FROM counter_uniques";
    assert_eq!(world.sql(sums), json!([{ "n": 80 }, { "n": 80 }]));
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
fn a_batch_from_before_a_wipe_does_not_disturb_a_newer_one() {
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
    assert_eq!(
        (stored(&world), total(&isolate, "plain", "a")),
        (1, 2),
        "the wipe lost the first add"
    );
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
fn the_backlog_covers_the_log_and_the_buffer() {
    let (_world, isolate) = start();
    let backlog =
        || isolate.invoke(async |app, cx| app.counters.backlog(&cx).await.unwrap().keys).wait();
    add_keys(&isolate, 0..100);
    add(&isolate, "plain", json!({ "key": "a" }));
    assert_eq!(backlog(), 101);
    flush(&isolate);
    assert_eq!(backlog(), 0);
}

#[test]
fn damaged_bookkeeping_is_put_right() {
    for field in [
        "#version",
        "#folded",
        "#scan",
        "#announced",
        "#keys",
        "#bytes",
        "#redo",
        "#marks",
        "#marks_version",
    ] {
        let (world, isolate) = start();
        add_keys(&isolate, 0..3);
        total(&isolate, "plain", "k0");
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
    total(&isolate, "plain", "a");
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
