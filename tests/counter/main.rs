#[path = "../support/mod.rs"]
mod support;

mod add;
mod change;
mod flush;
mod history;
mod pages;
mod public;
mod released;
mod stopped;
mod storm;
mod views;

use std::ops::Range;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use support::{Answer, Isolate, World};

const CONFIG: &str = r#"
origin = "https://origin.test"
[counters.plain]
[counters.views]
dedupe = "1h"
uniques = true
public = true
[[routes]]
path = "/posts/{id}"
count = { counter = "views", key = "{id}" }
[[routes]]
path = "/plain/{id}"
count = { counter = "plain", key = "{id}" }
"#;

const MAX: i64 = 1 << 53;

fn start() -> (World, Isolate) {
    let world = World::new(CONFIG);
    let isolate = world.isolate();
    (world, isolate)
}

fn post(isolate: &Isolate, counter: &str, body: Value) -> Answer {
    isolate.api("POST", &format!("/counters/{counter}"), body)
}

/// How many counted.
#[track_caller]
fn add(isolate: &Isolate, counter: &str, body: Value) -> u64 {
    let answer = post(isolate, counter, body);
    assert_eq!(answer.status, 200, "{}", answer.text());
    answer.json()["counted"].as_u64().unwrap()
}

/// Adds 1 to each of the plain keys `k<n>`.
fn add_keys(isolate: &Isolate, numbers: Range<usize>) {
    let adds: Vec<_> = numbers.map(|number| json!({ "key": format!("k{number}") })).collect();
    for adds in adds.chunks(1000) {
        add(isolate, "plain", json!(adds));
    }
}

fn with_key(path: &str, key: &str) -> String {
    format!("/counters/{path}?key={}", utf8_percent_encode(key, NON_ALPHANUMERIC))
}

fn read(isolate: &Isolate, counter: &str, key: &str) -> Answer {
    isolate.api("GET", &with_key(counter, key), Value::Null)
}

#[track_caller]
fn total(isolate: &Isolate, counter: &str, key: &str) -> i64 {
    let reply = read(isolate, counter, key).json();
    assert_eq!(reply["degraded"], false, "{reply}");
    reply["values"][key].as_i64().unwrap()
}

/// Runs cron, which must succeed, and returns what the flush did.
#[track_caller]
fn flush(isolate: &Isolate) -> Value {
    let answer = isolate.api("POST", "/cron", Value::Null);
    assert_eq!(answer.status, 200, "{}", answer.text());
    answer.json()["jobs"][0]["result"].take()
}

/// The sum of all totals in SQL but Weir's own.
fn stored(world: &World) -> i64 {
    let sum = "SELECT coalesce(sum(total), 0) AS n FROM counter_totals WHERE counter != '_weir'";
    world.sql(sum)[0]["n"].as_i64().unwrap()
}
