use serde_json::{Value, json};
use weir::config::Config;
use weir_platform::time::{self, DAY, HOUR, MINUTE, SECOND};

use crate::support::{Fault, Isolate, START, Sent, World};

const CONFIG: &str = r#"
[counters.sales]
[rankings.week]
counter = "sales"
window = "7d"
top = 20
[rankings.ever]
counter = "sales"
top = 2
[rankings.trending]
counter = "sales"
window = "2d"
half_life = "12h"
[[routes]]
path = "/top.json"
ranking = "week"
"#;

/// Sells each `(key, quantity, how long ago)`, and runs cron.
fn built(sales: &[(&str, i64, u64)]) -> (World, Isolate) {
    let world = World::new(CONFIG);
    let isolate = world.isolate();
    sell(&isolate, sales);
    (world, isolate)
}

fn sell(isolate: &Isolate, sales: &[(&str, i64, u64)]) {
    let at = |ago| time::to_rfc3339(isolate.now() - ago);
    let adds = sales.iter().map(|(key, by, ago)| json!({ "key": key, "by": by, "at": at(ago) }));
    assert_eq!(isolate.api("POST", "/counters/sales", adds.collect()).status, 200);
    assert_eq!(isolate.api("POST", "/cron", Value::Null).json()["ok"], true);
}

fn ranking(isolate: &Isolate, name: &str) -> Value {
    isolate.api("GET", &format!("/rankings/{name}"), Value::Null).json()
}

fn scores(isolate: &Isolate, name: &str) -> Value {
    let pair = |item: &Value| json!([item["key"], item["score"]]);
    ranking(isolate, name)["items"].as_array().unwrap().iter().map(pair).collect()
}

#[test]
fn a_request_never_builds_a_ranking() {
    let world = World::new(CONFIG);
    let isolate = world.isolate();
    isolate.api("POST", "/counters/sales", json!({ "key": "a" }));
    let unbuilt = json!({ "items": [], "built_at": null, "degraded": false });
    assert_eq!(ranking(&isolate, "week"), unbuilt);
    world.isolate().tick().wait().unwrap();
    let items = json!([{ "key": "a", "score": 1 }]);
    let expected =
        json!({ "items": items, "built_at": "2030-01-01T00:00:00.000Z", "degraded": false });
    assert_eq!(ranking(&isolate, "week"), expected);
}

#[test]
fn a_window_is_the_current_hour_and_those_before_it() {
    let sales =
        [("in", 5, 167 * HOUR), ("out", 9, 167 * HOUR + 1), ("now", 2, 0), ("old", 7, 900 * DAY)];
    let (world, isolate) = built(&sales);
    assert_eq!(scores(&isolate, "week"), json!([["in", 5], ["now", 2]]));
    assert_eq!(scores(&isolate, "ever"), json!([["out", 9], ["old", 7]]));
    world.advance(HOUR);
    isolate.tick().wait().unwrap();
    assert_eq!(scores(&isolate, "week"), json!([["now", 2]]));
}

#[test]
fn ties_go_by_key_bytewise_and_returns_count_against() {
    let mut keys = ["a", "B", "a\0", "a\u{1}", "a\t", "a\u{b}", "a b", "10", "9", "\u{ffff}", "😀"];
    let mut sales: Vec<_> = keys.iter().map(|key| (*key, 1, 0)).collect();
    sales.extend([("even", 3, HOUR), ("even", -3, 0), ("loss", -2, 0)]);
    let (_world, isolate) = built(&sales);
    keys.sort_unstable();
    let expected = keys.iter().map(|key| json!([key, 1])).chain([json!(["loss", -2])]);
    assert_eq!(scores(&isolate, "week"), expected.collect::<Value>());
}

#[test]
fn a_half_life_halves_a_count_each_time_it_passes() {
    let sales = [
        ("old", 30, DAY),
        ("new", 10, 0),
        ("both", 4, 12 * HOUR),
        ("both", 6, 0),
        ("out", 99, 2 * DAY),
    ];
    let (_world, isolate) = built(&sales);
    assert_eq!(scores(&isolate, "trending"), json!([["new", 10], ["both", 8], ["old", 7.5]]));
}

#[test]
fn random_sales_rank_as_a_model_does() {
    let mut random = fastrand::Rng::with_seed(7);
    let keys: Vec<_> = (0..60).map(|n| format!("item {n}")).collect();
    let sale = |_| (&*keys[random.usize(..60)], random.i64(-2..6), random.u64(..10 * DAY));
    let sales: Vec<_> = (0..1000).map(sale).collect();
    let (_world, isolate) = built(&sales);
    let score = |key: &str| -> i64 {
        sales.iter().filter(|sale| sale.0 == key && sale.2 <= 167 * HOUR).map(|sale| sale.1).sum()
    };
    let mut model: Vec<_> = keys.iter().map(|key| (key, score(key))).collect();
    model.sort_by_key(|(key, score)| (-score, *key));
    assert_eq!(scores(&isolate, "week"), json!(model[..20]));
}

#[test]
fn a_moving_window_stays_exact_through_late_adds_and_erasures() {
    let world = World::new(&CONFIG.replace("7d", "6h"));
    let (isolate, mut random, mut sold) =
        (world.isolate(), fastrand::Rng::with_seed(5), Vec::new());
    for _ in 0..80 {
        let longest = if random.u8(..10) == 0 { 9 * HOUR } else { HOUR };
        world.advance(random.u64(..longest));
        let key = ["a", "b", "c\"\n", "d"][random.usize(..4)];
        if random.u8(..15) == 0 {
            isolate.api("DELETE", "/counters/sales?key=a", Value::Null);
            sold.retain(|(key, _, _)| *key != "a");
        }
        let (by, ago) =
            (random.i64(-2..6), if random.u8(..5) == 0 { random.u64(..8 * HOUR) } else { 0 });
        sell(&isolate, &[(key, by, ago)]);
        sold.push((key, by, (world.now() - ago) / HOUR));
        let mut model = std::collections::BTreeMap::<_, i64>::new();
        for (key, by, _) in sold.iter().filter(|(_, _, hour)| hour + 6 > world.now() / HOUR) {
            *model.entry(key).or_default() += by;
        }
        let mut model: Vec<_> = model.into_iter().filter(|(_, score)| *score != 0).collect();
        model.sort_by_key(|(_, score)| -score);
        assert_eq!(scores(&isolate, "week"), json!(model));
    }
    assert_eq!(world.sql("SELECT count(scores) AS n FROM counter_windows")[0]["n"], 1);
}

#[test]
fn an_outage_shows_the_last_good_copy_with_its_age() {
    let (world, isolate) = built(&[("a", 1, 0)]);
    world.advance(2 * MINUTE);
    world.fail_redis(Fault::Fail);
    let (reads, cold) = (std::rc::Rc::new(std::cell::Cell::new(0)), world.isolate());
    let counted = reads.clone();
    world.on_sql(move |sql| {
        counted.update(|count| count + u8::from(sql.contains("FROM snapshots")));
        Fault::Delay { before: 20, after: 0 }
    });
    let pending: Vec<_> = (0..50).map(|_| cold.start(Sent::get("/top.json"))).collect();
    for answer in pending.into_iter().map(|one| one.wait()) {
        assert_eq!(
            (answer.header("age"), answer.header("weir-degraded")),
            (Some("120"), Some("1"))
        );
        assert_eq!(answer.json()["items"][0]["key"], "a");
    }
    world.advance(4 * SECOND);
    assert_eq!(ranking(&cold, "week")["built_at"], time::to_rfc3339(START));
    assert_eq!(reads.get(), 1);

    world.fail_sql(Fault::Fail);
    assert_eq!(scores(&isolate, "week"), json!([["a", 1]]), "from memory");
    let nothing = json!({ "items": [], "built_at": null, "degraded": true });
    assert_eq!(ranking(&world.isolate(), "week"), nothing);
}

#[test]
fn a_lost_or_damaged_copy_comes_back_from_sql() {
    let key = "weir:ranking:week";
    let damage: [&[&str]; 3] =
        [&["FLUSHALL"], &["APPEND", key, "AAAA"], &["SET", key, "9007199254740000 x"]];
    for command in damage {
        let (world, _) = built(&[("a", 1, 0)]);
        world.redis(command);
        for degraded in [true, false] {
            let reply = ranking(&world.isolate(), "week");
            assert_eq!(
                (&reply["items"][0]["key"], &reply["degraded"]),
                (&json!("a"), &json!(degraded))
            );
        }
    }
}

#[test]
fn a_route_revalidates_by_etag() {
    let (world, isolate) = built(&[("a", 1, 0)]);
    let reader = world.isolate();
    let etag = reader.send(Sent::get("/top.json")).header("etag").unwrap().to_owned();
    let again =
        || reader.send(Sent::get("/top.json").header("if-none-match", &format!("\"x\", W/{etag}")));
    assert_eq!((again().status, again().body.len()), (304, 0));
    world.advance(SECOND);
    sell(&isolate, &[("b", 2, 0)]);
    assert_eq!(again().json()["items"][0]["key"], "b");
    assert_eq!(reader.send(Sent::new("POST", "/top.json")).status, 405);
}

#[test]
fn a_bad_ranking_is_refused_with_its_cause() {
    for (settings, cause) in [
        ("counter = 'sale'", "did you mean \"sales\""),
        ("counter = 'sales'\nwindow = '90m'", "window: is 90m, but must be whole hours"),
        ("counter = 'sales'\nwindow = 'All'\nhalf_life = '1d'", "half_life: needs a `window`"),
        ("counter = 'sales'\ntop = 0", "top: is 0, but must be from 1 to 1000"),
    ] {
        let error =
            Config::parse(&format!("[counters.sales]\n[rankings.r]\n{settings}")).err().unwrap();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_wipe_just_after_the_first_build_does_not_look_like_no_sales() {
    let world = World::new(CONFIG);
    let reader = world.isolate();
    assert_eq!(scores(&reader, "ever"), json!([]));
    sell(&world.isolate(), &[("a", 1, 0)]);
    world.redis(&["FLUSHALL"]);
    assert_eq!(scores(&reader, "ever"), json!([["a", 1]]));
}
