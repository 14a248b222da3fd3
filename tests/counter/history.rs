use serde_json::{Value, json};
use weir_platform::time::{self, DAY, HOUR, MINUTE};

use crate::support::{Isolate, START, World};
use crate::{CONFIG, add, flush, start, total};

fn add_ago(isolate: &Isolate, by: i64, ago: u64) {
    add(isolate, "plain", json!({ "key": "a", "by": by, "at": time::to_rfc3339(START - ago) }));
}

fn get(isolate: &Isolate, path: &str) -> Value {
    isolate.api("GET", &format!("/counters/{path}"), Value::Null).json()
}

fn values(points: &Value) -> Vec<i64> {
    points.as_array().unwrap().iter().map(|point| point["value"].as_i64().unwrap()).collect()
}

#[test]
fn a_series_is_the_same_before_and_after_a_flush() {
    let (_world, isolate) = start();
    for (by, ago) in [(1, 0), (2, 1), (4, HOUR), (-8, 3 * HOUR), (16, DAY + 1)] {
        add_ago(&isolate, by, ago);
    }
    for _ in 0..2 {
        let hours = get(&isolate, "plain/series?key=a&from=2029-12-31T22:30:00+01:00");
        assert_eq!(values(&hours["points"]), [-8, 0, 6, 1]);
        assert_eq!(hours["points"][0]["at"], "2029-12-31T21:00:00.000Z");
        let days = get(&isolate, "plain/series?key=a&by=day&from=2029-12-30&to=2029-12-31");
        assert_eq!(values(&days["points"]), [16, -2]);
        flush(&isolate);
    }
    assert_eq!(values(&get(&isolate, "plain/series?key=a")["points"]).len(), 24);
    for (query, field) in
        [("by=week", "by"), ("to=soon", "to"), ("from=2029-02-02&to=2029-02-01", "from")]
    {
        assert_eq!(get(&isolate, &format!("plain/series?key=a&{query}"))["field"], field);
    }
    assert_eq!(get(&isolate, "plain/series?key=a&from=2031-01-01")["points"], json!([]));
}

#[test]
fn old_hours_become_days_and_old_days_go_but_totals_stay() {
    let (world, isolate) = start();
    for (by, ago) in [(1, HOUR), (2, 2 * HOUR), (4, 50 * DAY - HOUR), (8, 500 * DAY)] {
        add_ago(&isolate, by, ago);
    }
    let rows_after = |days| {
        world.advance_to(START + days * DAY);
        flush(&isolate);
        let by_day = get(&isolate, "plain/series?key=a&by=day&from=2020-01-01");
        let rows =
            world.sql("SELECT group_concat(span || ':' || count, ' ') AS n FROM counter_series");
        assert_eq!(total(&isolate, "plain", "a"), 15);
        (
            rows[0]["n"].as_str().unwrap_or_default().to_owned(),
            values(&by_day["points"]).iter().sum(),
        )
    };
    assert_eq!(rows_after(0), ("1:2 1:1 24:4".into(), 7));
    assert_eq!(rows_after(34), ("1:2 1:1 24:4".into(), 7));
    assert_eq!(rows_after(35), ("24:4 24:3".into(), 7));
    assert_eq!(rows_after(399), ("24:3".into(), 3));
    assert_eq!(rows_after(400), (String::new(), 0));
}

#[test]
fn pruning_works_through_many_rows_and_spares_a_rankings_window() {
    let world = World::new(&format!("{CONFIG}[rankings.year]\ncounter = 'views'\nwindow = '365d'"));
    let hour = (START - 100 * DAY) / HOUR;
    world.sql(&format!(
        "WITH RECURSIVE n (i) AS (VALUES (0) UNION ALL SELECT i + 1 FROM n WHERE i < 23999)
         INSERT INTO counter_series SELECT value, 1, {hour} + i % 24, i / 24, 1
         FROM n, json_each('[\"plain\", \"views\"]')"
    ));
    flush(&world.isolate());
    let rows = "SELECT counter, count(*) AS n, sum(count) AS sum FROM counter_series GROUP BY 1";
    let expected = json!([
        { "counter": "plain", "n": 1000, "sum": 24_000 },
        { "counter": "views", "n": 24_000, "sum": 24_000 },
    ]);
    assert_eq!(world.sql(rows), expected);
}

#[test]
fn uniques_count_a_returning_visitor_once_a_day_and_once_over_a_range() {
    let (world, isolate) = start();
    let visit = |visitors: std::ops::Range<u32>| {
        add(
            &isolate,
            "views",
            visitors.map(|n| json!({ "key": "a", "visitor": n.to_string() })).collect(),
        )
    };
    world.advance(DAY - MINUTE);
    assert_eq!(visit(0..20), 20);
    world.advance(2 * MINUTE);
    assert_eq!(visit(10..35), 15, "ten are repeats, yet new to the day");
    let both = get(&isolate, "views/uniques?key=a&from=2030-01-01");
    assert_eq!((values(&both["days"]), &both["estimate"]), (vec![20, 25], &json!(35)));
    assert_eq!(get(&isolate, "views/uniques?key=a")["estimate"], 25);
    (1..10).for_each(|thousand| _ = visit(thousand * 1000..(thousand + 1) * 1000));
    let estimate = get(&isolate, "views/uniques?key=a")["estimate"].as_u64().unwrap();
    assert!(estimate.abs_diff(9025) < 250, "{estimate}");
    assert_eq!(get(&isolate, "plain/uniques?key=a")["status"], 404);
}

#[test]
fn a_day_in_another_zone_is_that_day() {
    let (_world, isolate) = start();
    // The 30th of December at +08:00 runs from 56 to 32 hours before the start.
    for (by, ago) in [(1, 56 * HOUR + 1), (2, 56 * HOUR), (4, 32 * HOUR + 1), (8, 32 * HOUR)] {
        add_ago(&isolate, by, ago);
    }
    let range = "from=2029-12-30T00:00:00%2B08:00&to=2029-12-30T23:59:59%2B08:00";
    let expected = json!([{ "at": "2029-12-29T16:00:00.000Z", "value": 6 }]);
    assert_eq!(get(&isolate, &format!("plain/series?key=a&by=day&{range}"))["points"], expected);
    assert_eq!(get(&isolate, &format!("plain/top?{range}"))["items"][0]["score"], 6);
    let in_utc = "plain/series?key=a&by=day&from=2029-12-29T16:00:00Z&to=2029-12-30T15:59:59Z";
    assert_eq!(values(&get(&isolate, in_utc)["points"]), [2, 4]);
    let refused = get(&isolate, "plain/series?by=day&from=2029-12-30T00:00:00%2B05:30");
    assert_eq!(refused["field"], "from");
}

#[test]
fn the_sum_and_the_top_keys_cover_any_range_without_waiting_for_cron() {
    let (_world, isolate) = start();
    for (key, by, ago) in [("a", 1, 0), ("b", 2, 0), ("a", 4, HOUR), ("c", 8, 60 * DAY)] {
        add(
            &isolate,
            "plain",
            json!({ "key": key, "by": by, "at": time::to_rfc3339(START - ago) }),
        );
    }
    assert_eq!(values(&get(&isolate, "plain/series")["points"])[22..], [4, 3]);
    let top = |query: &str| get(&isolate, &format!("plain/top?{query}"))["items"].take();
    let item = |key, score| json!({ "key": key, "score": score });
    assert_eq!(top("from=2030-01-01"), json!([item("b", 2), item("a", 1)]));
    assert_eq!(top("from=2029-10-01&to=2029-12-31"), json!([item("c", 8), item("a", 4)]));
    assert_eq!(top("limit=2"), json!([item("c", 8), item("a", 5)]));
}

#[test]
fn keys_come_in_pages_and_can_be_narrowed_to_those_that_changed() {
    let (world, isolate) = start();
    add(&isolate, "plain", ["a", "a\n", "b", "c"].map(|key| json!({ "key": key })).into());
    let page = |query: &str| {
        let mut reply = get(&isolate, &format!("plain/keys?{query}"));
        let keys = reply["keys"].as_array().unwrap().iter();
        (keys.map(|one| json!([one["key"], one["total"]])).collect::<Value>(), reply["next"].take())
    };
    assert_eq!(page("limit=2"), (json!([["a", 1], ["a\n", 1]]), json!("a\n")));
    assert_eq!(page("limit=2&after=a%0A"), (json!([["b", 1], ["c", 1]]), Value::Null));
    world.advance(HOUR);
    add(&isolate, "plain", json!({ "key": "b" }));
    assert_eq!(page("changed_since=2030-01-01T00:30:00Z"), (json!([["b", 2]]), Value::Null));
    assert_eq!(get(&isolate, "plain/keys?limit=1001")["field"], "limit");
}
