//! The gateway: its routes, the origin, and who is calling.

mod bans;
mod body;
mod browsers;
mod callers;
mod jwt;
mod keyless;
mod origin;
mod routes;
mod settle;
#[path = "../support/mod.rs"]
mod support;

use support::{Isolate, Sent, World};

const ORIGIN: &str = "origin = \"https://origin.test\"\n";

/// A site whose every path has the limit "api", of 3 an hour, with these settings on the route.
fn limited(settings: &str) -> String {
    format!(
        r#"{ORIGIN}
limits.api = {{ limit = 3, per = "1h", plans = {{ pro = 7 }} }}
routes = [{{ path = "/{{*rest}}", limits = [{{ name = "api", {settings} }}] }}]
"#
    )
}

fn start(config: &str) -> (World, Isolate) {
    let world = World::new(config);
    let isolate = world.isolate();
    (world, isolate)
}

/// How many of 12 requests get through, each from an address of its own.
fn admitted(isolate: &Isolate, request: impl Fn(usize) -> Sent) -> usize {
    let status = |n| isolate.send(request(n).ip(&format!("10.0.0.{n}"))).status;
    (0..12).filter(|n| status(*n) == 200).count()
}

/// What is left of "api" under a key.
fn remaining(isolate: &Isolate, key: &str) -> u64 {
    let key: String = form_urlencoded::byte_serialize(key.as_bytes()).collect();
    let reply = isolate.api("GET", &format!("/limits/api?key={key}"), serde_json::Value::Null);
    reply.json()["remaining"].as_u64().unwrap()
}
