//! Set if absent, touch and increment.

use serde_json::{Value, json};

use crate::site::Site;
use crate::support::{Fault, Sent};

fn put_if_absent(value: &str) -> Sent {
    Sent::api("PUT", "/caches/pages?key=k&if_absent=true&ttl_ms=1000", Value::Null).body(value)
}

#[test]
fn of_many_who_set_if_absent_one_stores_until_the_value_ends() {
    let site = Site::new("stale_while_revalidate = '1m'");
    for _ in 0..2 {
        let answers =
            Site::together(&site.isolates(4), (0..20).map(|n| put_if_absent(&n.to_string())));
        let winners: Vec<_> = (0..20).filter(|n| answers[*n].json()["stored"] == true).collect();
        assert_eq!((winners.len(), site.read("k").text()), (1, winners[0].to_string()));
        site.advance(1000);
    }
    site.fail_next_trip(Fault::LoseReply);
    assert_eq!(site.isolate.send(put_if_absent("mine")).json()["stored"], true);
    let entries = ["k", "new"].map(|key| json!({ "key": key, "value": "", "if_absent": true }));
    assert_eq!(site.post("set", json!({ "entries": entries }))["stored"], json!([false, true]));
}

#[test]
fn a_touch_renews_a_fresh_value_of_any_size_and_keeps_its_tags() {
    for value in ["small".into(), "large".repeat(20_000)] {
        let site = Site::new("");
        let touch =
            || site.post("touch", json!({ "key": "k", "ttl_ms": 3_600_000 }))["found"].clone();
        assert_eq!(touch(), false);
        site.write("key=k&tag=t&ttl_ms=60000", &value, None);
        assert_eq!(touch(), true);
        site.advance(3_000_000);
        site.age_keys(3_000_000);
        assert_eq!(site.read("k").text(), value);
        site.purge(json!({ "tags": ["t"] }));
        assert_eq!((touch(), site.read("k").status), (json!(false), 404));
    }
}

#[test]
fn two_hundred_buyers_of_forty_items_get_exactly_forty() {
    let site = Site::new("");
    site.write("key=stock", "40", None);
    let order = json!({ "key": "stock", "by": -1, "min": 0 });
    let orders = (0..200).map(|_| Sent::api("POST", "/caches/pages/increment", order.clone()));
    let replies = Site::together(&site.isolates(8), orders).into_iter().map(|answer| answer.json());
    let (sold, refused): (Vec<_>, Vec<_>) = replies.partition(|reply| reply["applied"] == true);
    let mut left: Vec<_> = sold.iter().map(|reply| reply["value"].as_i64().unwrap()).collect();
    left.sort_unstable();
    assert_eq!(left, Vec::from_iter(0..40));
    let sold_out = json!({ "found": true, "applied": false, "value": 0 });
    assert!(refused.iter().all(|reply| *reply == sold_out));
    assert_eq!(site.read("stock").text(), "0");
}

#[test]
fn a_missing_number_is_leased_to_one_caller_whose_repeat_undoes_nothing() {
    let site = Site::new("");
    let increment = || site.post("increment", json!({ "key": "k", "by": 5 }));
    let (first, second) = (increment(), increment());
    assert_eq!(second, json!({ "found": false, "applied": false, "value": null }));
    for expected in [15, 20] {
        assert_eq!(site.write("key=k", "10", Some(first["lease"].as_str().unwrap())), 200);
        assert_eq!(increment()["value"], expected);
    }
}

#[test]
fn only_a_whole_number_within_range_is_incremented() {
    let site = Site::new("");
    let increment = |value, by: i64| {
        site.write("key=k", value, None);
        site.post("increment", json!({ "key": "k", "by": by }))
    };
    for (value, by, sum) in [
        ("010\r\n", 1, 11),
        ("-0", 0, 0),
        ("-3", -4, -7),
        ("9007199254740990", 1, (1_i64 << 53) - 1),
    ] {
        assert_eq!(increment(value, by)["value"], sum, "{value}");
        assert_eq!(site.read("k").text(), sum.to_string());
    }
    assert_eq!(increment("9007199254740991", 1)["applied"], false);
    for value in ["", "1.5", "1e3", "0x10", "ten", "9007199254740993", "1 2"] {
        assert_eq!(increment(value, 1)["status"], 409, "{value}");
    }
    assert_eq!(site.post("increment", json!({ "key": "k", "min": 2, "max": 1 }))["field"], "min");
}

#[test]
fn an_increment_whose_reply_is_lost_is_not_sent_again() {
    let site = Site::new("");
    site.write("key=k", "0", None);
    site.fail_next_trip(Fault::LoseReply);
    assert_eq!(site.post("increment", json!({ "key": "k" }))["status"], 503);
    assert_eq!(site.read("k").text(), "1");
}
