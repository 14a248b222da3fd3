//! Topics, on a real Redis and a real SQLite under a virtual clock.

mod fan_out;
mod pressure;
mod reading;
#[path = "../support/mod.rs"]
mod support;

use serde_json::{Value, json};
use support::{Answer, Isolate};

fn publish(weir: &Isolate, numbers: std::ops::Range<u64>) -> Answer {
    weir.api("POST", "/topics/t", numbers.map(|n| json!({ "payload": n })).collect())
}

fn read(weir: &Isolate, query: &str) -> Value {
    weir.api("GET", &format!("/topics/t?{query}"), Value::Null).json()
}

#[track_caller]
fn payloads(list: &Value) -> Vec<u64> {
    list.as_array().unwrap().iter().map(|item| item["payload"].as_u64().unwrap()).collect()
}
