//! Rate limits, on the real Lua.

mod algorithms;
mod bans;
mod gateway;
mod inexact;
mod keys;
mod model;
mod operations;
mod outages;
mod plans;
mod prepaid;
mod reservations;
#[path = "../support/mod.rs"]
mod support;

use serde_json::{Value, json};
use support::{Answer, Isolate, Sent, World};

const ALGORITHMS: [&str; 3] = ["sliding-window", "token-bucket", "fixed-window"];

/// The config of one limit, called "api".
fn rule(algorithm: &str, limit: u64, per: &str) -> String {
    let span = if algorithm == "concurrency" { "lease" } else { "per" };
    format!("[limits.api]\nalgorithm = \"{algorithm}\"\nlimit = {limit}\n{span} = \"{per}\"\n")
}

/// A world whose first check, which loads the plans, is behind it.
fn start(config: &str) -> (World, Isolate) {
    let world = World::new(config);
    let isolate = world.isolate();
    isolate.api("GET", "/limits/api?key=warm-up", Value::Null);
    world.advance(0);
    (world, isolate)
}

fn spending(cost: u64) -> Sent {
    Sent::api("POST", "/limits/api", json!({ "key": "k", "cost": cost }))
}

fn spend(isolate: &Isolate, cost: u64) -> Answer {
    isolate.send(spending(cost))
}

fn is_allowed(isolate: &Isolate) -> bool {
    spend(isolate, 1).status == 200
}

/// Sends them all at once, dealt over the isolates, and counts those let through.
fn admitted_of(isolates: &[Isolate], requests: impl IntoIterator<Item = Sent>) -> usize {
    let dealt = requests.into_iter().zip(isolates.iter().cycle());
    let pending: Vec<_> = dealt.map(|(sent, isolate)| isolate.start(sent)).collect();
    pending.into_iter().map(|pending| pending.wait().status).filter(|status| *status == 200).count()
}

fn burst(isolate: &Isolate, count: usize) -> usize {
    admitted_of(std::slice::from_ref(isolate), vec![spending(1); count])
}

/// The reservation, or null if the check is refused.
fn reserve(isolate: &Isolate, cost: u64) -> Value {
    let body = json!({ "key": "k", "cost": cost, "reserve": true });
    isolate.api("POST", "/limits/api", body).json()["reservation"].clone()
}

fn settling(reservation: &Value, cost: u64) -> Sent {
    Sent::api("POST", "/reservations/settle", json!({ "reservation": reservation, "cost": cost }))
}

fn settle(isolate: &Isolate, reservation: &Value, cost: u64) -> Value {
    isolate.send(settling(reservation, cost)).json()
}

/// Everything that Redis and D1 hold of the limits, as text.
fn all_stored(world: &World) -> String {
    let in_redis = ["limit", "plan", "bans"]
        .into_iter()
        .flat_map(|kind| world.keys(&format!("weir:{kind}:*")));
    let in_redis = in_redis.map(|key| format!("{key}{}", world.redis(&["GET", &key])));
    let tables = ["assignments", "labels", "refusals", "bans", "ban_list", "usage"];
    let in_d1 = tables.map(|table| world.sql(&format!("SELECT * FROM limit_{table}")).to_string());
    in_redis.chain(in_d1).collect()
}

fn peek(isolate: &Isolate) -> Value {
    isolate.api("GET", "/limits/api?key=k", Value::Null).json()
}
