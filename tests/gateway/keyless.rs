//! What callers without a key can cost.

use serde_json::{Value, json};
use weir_platform::time::{MINUTE, SECOND};

use crate::support::{Fault, Sent, World};

const CONFIG: &str = r#"
limits.views = { limit = 100000, per = "1m" }
counters.views = { public = true, dedupe = "1h", beacon = { limit = "views" } }
counters.private = {}
rankings.popular = { counter = "views", every = "1m" }
routes = [{ path = "/popular.json", ranking = "popular" }]
"#;

fn keyless(method: &str, rest: &str) -> Sent {
    Sent::new(method, &format!("/_weir/v1/counters/views{rest}")).ip("192.0.2.1")
}

/// Sends 600 requests, six at once to each new isolate. Gives how many were served, and the
/// commands and queries that all of them cost.
fn scatter(world: &World, request: impl Fn(usize) -> Sent) -> (usize, u64, u64) {
    let (commands, queries, mut served) = (world.billed_commands(), world.queries(), 0);
    for (n, isolate) in world.isolates(100).iter().enumerate() {
        let pending = [0, 1, 2, 3, 4, 5].map(|at| isolate.start(request(6 * n + at)));
        served +=
            pending.into_iter().map(|one| one.wait()).filter(|answer| answer.status < 400).count();
        world.advance(1);
    }
    (served, world.billed_commands() - commands, world.queries() - queries)
}

#[test]
fn new_keys_from_one_address_are_bounded_on_scattered_isolates() {
    for (method, path) in [("GET", ""), ("GET", "/badge.svg"), ("POST", "/beacon")] {
        let world = World::new(CONFIG);
        let request = |n| keyless(method, &format!("{path}?key={n}"));
        let (served, ..) = scatter(&world, request);
        assert!((100..=126).contains(&served), "{path}: {served}");
        assert_eq!(scatter(&world, |n| request(1000 + n)), (0, 0, 0), "{path}");

        let isolate = world.isolate();
        let refusal = isolate.send(request(2000));
        assert_eq!((refusal.status, refusal.header("retry-after")), (429, Some("60")));
        assert_eq!(refusal.header("access-control-allow-origin"), Some("*"));
        assert!(isolate.send(request(2000).ip("192.0.2.2")).status < 300);
        assert_eq!(
            isolate
                .send(Sent::api("GET", "/counters/views?key=a", Value::Null).ip("192.0.2.1"))
                .status,
            200
        );
        world.advance(MINUTE);
        assert!(isolate.send(request(2001)).status < 300);
    }
}

#[test]
fn without_the_cache_api_or_without_redis_there_is_still_a_bound() {
    let world = World::new(CONFIG);
    world.disable_edge_cache();
    let (served, ..) = scatter(&world, |n| keyless("GET", &format!("?key={n}")));
    assert_eq!(served, 100 + 100, "the limit, and each isolate's first call");

    let world = World::new(CONFIG);
    world.fail_redis(Fault::Fail);
    let (served, ..) = scatter(&world, |n| keyless("GET", &format!("?key={n}")));
    assert!((100..=200).contains(&served), "{served}");
}

#[test]
fn a_read_of_many_keys_counts_as_several() {
    let world = World::new(CONFIG);
    let keys = "&key=k".repeat(999);
    assert!(scatter(&world, |n| keyless("GET", &format!("?key={n}{keys}"))).0 <= 2);
}

#[test]
fn repeats_cost_nothing_and_are_never_refused() {
    let world = World::new(CONFIG);
    let isolate = world.isolate();
    let add = || isolate.api("POST", "/counters/views", json!({ "key": "a" }));
    add();
    isolate.tick().wait().unwrap();
    for request in
        [keyless("GET", "?key=a"), keyless("GET", "/badge.svg?key=a"), Sent::get("/popular.json")]
    {
        let first = world.isolate().send(request.clone());
        world.advance(1);
        assert_eq!(scatter(&world, |_| request.clone()), (600, 0, 0), "{}", request.url);
        assert_eq!(world.isolate().send(request).body, first.body);
    }
    add();
    world.advance(5 * SECOND);
    assert_eq!(isolate.send(keyless("GET", "?key=a")).json()["values"]["a"], 2);
}

#[test]
fn an_ordinary_visitor_costs_no_more_than_a_caller_with_a_key() {
    let world = World::new(CONFIG);
    let cost = |sent: Sent| {
        let before = world.billed_commands();
        assert_eq!(world.isolate().send(sent).status, 200);
        world.advance(1);
        world.billed_commands() - before
    };
    let with_key = || cost(Sent::api("GET", "/counters/views?key=a", Value::Null));
    with_key();
    assert!((0..20).all(|n| cost(keyless("GET", &format!("?key={n}"))) <= with_key()));
}

#[test]
fn a_reply_to_a_key_is_never_given_to_a_caller_without_one() {
    let world = World::new(CONFIG);
    let isolate = world.isolate();
    assert_eq!(isolate.api("GET", "/counters/private?key=a", Value::Null).status, 200);
    assert!(
        (0..200).all(|_| isolate.send(Sent::get("/_weir/v1/counters/private?key=a")).status == 401)
    );
}
