use serde_json::{Value, json};
use weir_platform::time::{self, DAY, HOUR};

use crate::support::{API_KEY, Fault, Isolate, START, Sent};
use crate::{MAX, add, flush, start, stored, total, with_key};

fn set(isolate: &Isolate, body: Value) -> u16 {
    isolate.api("PUT", "/counters/plain", body).status
}

#[test]
fn a_set_total_replaces_earlier_adds_and_leaves_the_series() {
    let (world, isolate) = start();
    add(&isolate, "plain", json!({ "key": "a", "by": 100 }));
    flush(&isolate);
    add(&isolate, "plain", json!({ "key": "a", "by": 10 }));
    let totals = json!([{ "key": "b", "value": 1 }, { "key": "a", "value": 7 }, { "key": "b", "value": -2 }]);
    assert_eq!(set(&isolate, totals), 200);
    assert_eq!(stored(&world), 5);
    add(&isolate, "plain", json!({ "key": "a" }));
    assert_eq!((total(&isolate, "plain", "a"), total(&isolate, "plain", "b")), (8, -2));
    flush(&isolate);
    assert_eq!(
        world.sql("SELECT key, count FROM counter_series"),
        json!([{ "key": "a", "count": 111 }])
    );
}

#[test]
fn a_set_total_is_held_to_2_53() {
    let (_world, isolate) = start();
    assert_eq!(set(&isolate, json!({ "key": "a", "value": MAX + 1 })), 400);
    assert_eq!(set(&isolate, json!({ "key": "a", "value": MAX })), 200);
    assert_eq!(set(&isolate, json!({ "key": "a", "value": -MAX })), 200);
    assert_eq!(total(&isolate, "plain", "a"), -MAX);
}

#[test]
fn changes_are_held_up_by_neither_a_dead_flush_nor_each_other() {
    let (world, isolate) = start();
    add(&isolate, "plain", json!({ "key": "0", "by": 100 }));
    world.on_sql(
        |sql| if sql.contains("INTO counter_totals") { Fault::DieBefore } else { Fault::None },
    );
    world.isolate().tick();
    world.advance(1000);
    world.fail_sql(Fault::Delay { before: 2, after: 2 });
    let put =
        |n: u8| Sent::api("PUT", "/counters/plain", json!({ "key": n.to_string(), "value": 1 }));
    let pending: Vec<_> = (0..20).map(|n| world.isolate().start(put(n))).collect();
    assert!(pending.into_iter().all(|one| one.wait().status == 200));
    flush(&isolate);
    assert_eq!(stored(&world), 20);
}

#[test]
fn an_erased_key_leaves_no_trace_and_starts_again() {
    let (world, isolate) = start();
    for key in ["gone", "kept"] {
        for ago in [0, HOUR, 20 * DAY, 100 * DAY] {
            let at = time::to_rfc3339(START - ago);
            add(&isolate, "views", json!({ "key": key, "visitor": "ann", "at": at }));
        }
    }
    flush(&isolate);
    add(&isolate, "views", json!({ "key": "gone" }));
    assert_eq!(isolate.api("DELETE", &with_key("views", "gone"), Value::Null).status, 200);
    flush(&isolate);
    let keys = "SELECT key FROM counter_series UNION ALL SELECT key FROM counter_totals";
    assert_eq!(world.sql(keys), json!(vec![json!({ "key": "kept" }); 5]));
    assert_eq!(
        world.sql("SELECT key FROM counter_uniques"),
        json!(vec![json!({ "key": "kept" }); 3])
    );
    assert!(!world.redis(&["HGETALL", "weir:counters"]).to_string().contains("gone"));
    assert_eq!(add(&isolate, "views", json!({ "key": "gone" })), 1);
    assert_eq!(total(&isolate, "views", "gone"), 1);
}

#[test]
fn only_the_admin_key_sets_or_erases() {
    let (_world, isolate) = start();
    for method in ["PUT", "DELETE"] {
        let sent = Sent::api(method, &with_key("plain", "a"), Value::Null);
        assert_eq!(
            isolate.send(sent.header("authorization", &format!("Bearer {API_KEY}"))).status,
            403
        );
    }
}

#[test]
fn a_change_without_d1_gets_503_and_works_when_it_is_sent_again() {
    let (world, isolate) = start();
    for (method, body, expected) in
        [("PUT", json!({ "key": "a", "value": 7 }), 7), ("DELETE", Value::Null, 0)]
    {
        add(&isolate, "plain", json!({ "key": "a" }));
        let path = if body.is_null() { with_key("plain", "a") } else { "/counters/plain".into() };
        for (fault, status) in [(Fault::Fail, 503), (Fault::LoseReply, 503), (Fault::None, 200)] {
            world.fail_sql(fault);
            assert_eq!(isolate.api(method, &path, body.clone()).status, status);
        }
        flush(&isolate);
        assert_eq!(total(&isolate, "plain", "a"), expected);
    }
}

#[test]
fn a_slow_flush_undoes_no_change() {
    let changes = [("PUT", json!({ "key": "k0", "value": 7 }), 7), ("DELETE", Value::Null, 0)];
    for ((method, body, expected), (before, after)) in
        changes.into_iter().flat_map(|one| [(one.clone(), (100, 0)), (one, (0, 100))])
    {
        let (world, isolate) = start();
        crate::add_keys(&isolate, 0..100);
        let mut delay = Fault::Delay { before, after };
        world.on_sql(move |sql| match sql.contains("INTO counter_totals") {
            true => std::mem::replace(&mut delay, Fault::None),
            false => Fault::None,
        });
        let slow = world.isolate().tick();
        world.advance(10);
        add(&isolate, "plain", json!({ "key": "k0", "by": 1000 }));
        let path = if body.is_null() { with_key("plain", "k0") } else { "/counters/plain".into() };
        assert_eq!(isolate.api(method, &path, body).status, 200);
        slow.wait().unwrap();
        flush(&isolate);
        assert_eq!((total(&isolate, "plain", "k0"), stored(&world)), (expected, 99 + expected));
    }
}

#[test]
fn the_largest_set_fits_d1_however_its_keys_are_escaped() {
    let (world, isolate) = start();
    let total = |n| json!({ "key": format!("{n:04}{}", "\t".repeat(508)), "value": 1 });
    assert_eq!(set(&isolate, (0..1000).map(total).collect()), 200);
    assert_eq!(stored(&world), 1000);
}
