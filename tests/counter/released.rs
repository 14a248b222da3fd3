//! What the first release left in Redis, beyond the fixture of tests/worker/stored.test.ts.

use serde_json::{Value, json};
use weir_platform::time::{DAY, HOUR};

use crate::support::START;
use crate::{add, flush, start, total};

#[test]
fn its_uniques_are_merged_with_new_ones_in_both_of_redis_formats() {
    for visitors in [20, 4000] {
        let (world, isolate) = start();
        let key = format!("weir:counter:views:uniques:{}:a", START / DAY);
        let hashes: Vec<_> = (0..visitors)
            .map(|n| isolate.app.secrets.hash(&["unique", "a", &n.to_string()]))
            .collect();
        world.redis(
            &["PFADD", &key]
                .into_iter()
                .chain(hashes.iter().map(String::as_str))
                .collect::<Vec<_>>(),
        );
        let uniques = || {
            isolate.api("GET", "/counters/views/uniques?key=a", Value::Null).json()["estimate"]
                .take()
        };
        let before = world.redis(&["PFCOUNT", &key]);
        assert_eq!(uniques(), before);
        let visits: Vec<_> =
            (0..visitors).map(|n| json!({ "key": "a", "visitor": n.to_string() })).collect();
        visits.chunks(1000).for_each(|visits| _ = add(&isolate, "views", json!(visits)));
        flush(&isolate);
        assert_eq!(uniques(), before);
        world.redis(&["DEL", &key]);
        assert_eq!(uniques(), before);
        assert!(
            world.sql("SELECT length(recent) AS n FROM counter_uniques")[0]["n"].as_u64().unwrap()
                <= 100
        );
    }
}

#[test]
fn a_change_that_it_accepted_is_finished_once() {
    for (change, expected) in [("7", 7 + 5), ("erase", 5)] {
        let (world, isolate) = start();
        world.sql("INSERT INTO counter_totals (counter, key, total, batch, batch_total, batch_hours) VALUES ('plain', 'a', 100, 'ab-1', 100, '{}')");
        let hour = START / HOUR;
        let (value, rows) = (format!("15 {hour}:15"), format!("plain:a\n10 {hour}:10\n"));
        world.redis(&[
            "HSET",
            "weir:counters",
            "#settled",
            "ab-1",
            "#batch",
            "ab-2",
            "#rows",
            &rows,
            "#change",
            change,
            "plain:a",
            &value,
        ]);
        for _ in 0..2 {
            flush(&isolate);
            assert_eq!(total(&isolate, "plain", "a"), expected);
        }
    }
}
