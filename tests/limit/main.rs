//! Rate limits, on the real Lua.

mod algorithms;
mod gateway;
mod model;
mod operations;
mod outages;
mod plans;
mod prepaid;
#[path = "../support/mod.rs"]
mod support;

use serde_json::{Value, json};
use support::{Answer, Isolate, Sent, World};

const ALGORITHMS: [&str; 3] = ["sliding-window", "token-bucket", "fixed-window"];

/// The config of one limit, called "api".
fn rule(algorithm: &str, limit: u64, per: &str) -> String {
    format!("[limits.api]\nalgorithm = \"{algorithm}\"\nlimit = {limit}\nper = \"{per}\"\n")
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

fn peek(isolate: &Isolate) -> Value {
    isolate.api("GET", "/limits/api?key=k", Value::Null).json()
}
