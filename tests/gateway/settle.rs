//! Limits that depend on the response. tests/worker/guides.test.ts has real streams.

use futures_channel::oneshot;
use futures_util::FutureExt;
use weir::config::Config;
use weir_platform::time::SECOND;

use crate::support::{Answer, Fault, Isolate, Sent, World};
use crate::{ORIGIN, limited, remaining, start};

const CLIENT: &str = "192.0.2.1";

fn call() -> Sent {
    Sent::new("POST", "/").ip(CLIENT)
}

fn metered(cost_from: &str) -> (World, Isolate) {
    start(&format!(
        r#"{ORIGIN}
limits.api = {{ limit = 1000, per = "1h" }}
limits.slots = {{ algorithm = "concurrency", limit = 1, lease = "10m" }}
[[routes]]
path = "/"
limits = [{{ name = "api", cost = 100, cost_from = "{cost_from}", only_status = ["2xx"] }}, {{ name = "slots" }}]
"#
    ))
}

fn charged(world: &World, isolate: &Isolate) -> u64 {
    world.advance(1);
    1000 - remaining(isolate, CLIENT)
}

/// The origin's next answer is a stream, which ends with what is sent to the result.
fn stream(world: &World, delay: u64) -> oneshot::Sender<Vec<u8>> {
    let (sender, end) = oneshot::channel();
    let start = Answer::new(200, "data: {\"usage\": {\"total\": 5}}\n\n").after(delay);
    let end = end.map(Result::unwrap_or_default).boxed_local().shared();
    let mut answer =
        Some(Answer { end: Some(end), ..start.with("content-type", "text/event-stream") });
    world.on_origin(move |_| answer.take().or(Some(Answer::new(500, "not charged"))));
    sender
}

fn end_with(sender: oneshot::Sender<Vec<u8>>, total: u64) {
    let _ = sender.send(format!("data: {{\"usage\": {{\"total\": {total}}}}}\n\n").into());
}

#[test]
fn only_the_listed_statuses_stay_charged() {
    let (world, isolate) = start(&limited("only_status = [401, '403', '5XX']"));
    for (status, left) in [(200, 3), (302, 3), (401, 2), (404, 2), (503, 1), (200, 1), (403, 0)] {
        world.on_origin(move |_| Some(Answer::new(status, "")));
        assert_eq!(isolate.send(call()).status, status);
        assert_eq!(remaining(&isolate, CLIENT), left, "after {status}");
    }
    assert_eq!(isolate.send(call()).status, 429);
}

#[test]
fn a_refund_is_in_redis_before_the_client_has_its_answer() {
    let world = World::new(&limited("only_status = [401], cost = 3"));
    world.fail_redis(Fault::Delay { before: 40, after: 40 });
    world.isolate().send(call());
    world.fail_redis(Fault::None);
    assert_eq!(world.isolate().send(call()).status, 200);
}

#[test]
fn the_real_cost_replaces_the_estimate() {
    let json = |text: &str| Answer::new(200, text);
    for (cost_from, answer, expected) in [
        ("header:X-Tokens", json("").with("x-tokens", "7"), 7),
        ("header:x-tokens", json("").with("x-tokens", "0"), 0),
        ("header:x-tokens", json("").with("x-tokens", "-7"), 100),
        ("header:x-tokens", Answer::new(500, "").with("x-tokens", "7"), 0),
        ("json:usage.total", json(r#"{"usage": {"total": 640}}"#), 640),
        ("json:usage.total", json("{}"), 100),
        (
            "json:usage.total",
            Answer { is_cut_short: true, ..json(r#"{"usage": {"total": 6}"#) },
            100,
        ),
        ("json:usage.total", json(r#"{"usage": {"total": 1e30}}"#), 1000),
    ] {
        let (world, isolate) = metered(cost_from);
        let body = answer.body.clone();
        world.on_origin(move |_| Some(answer.clone()));
        assert_eq!(isolate.send(call()).body, body);
        assert_eq!(charged(&world, &isolate), expected, "{cost_from}");
    }
}

#[test]
fn a_stream_keeps_its_slot_and_its_estimate_until_it_ends() {
    let (world, isolate) = metered("json:usage.total");
    let end = stream(&world, 0);
    isolate.send(call().header("accept-encoding", "zstd"));
    assert_eq!(world.origin_calls()[0].headers.get("accept-encoding"), Some("identity"));
    world.advance(60 * SECOND);
    assert_eq!((charged(&world, &isolate), world.isolate().send(call()).status), (100, 429));
    end_with(end, 30);
    assert_eq!((charged(&world, &isolate), world.isolate().send(call()).status), (30, 500));
}

#[test]
fn a_client_that_hangs_up_frees_its_slot_and_still_pays() {
    // It leaves during the body, or before the origin has answered at all.
    for delay in [0, 5 * SECOND] {
        for (ends_after, expected) in [(10 * SECOND, 700), (25 * SECOND, 100)] {
            let (world, isolate) = metered("json:usage.total");
            let end = stream(&world, delay);
            isolate.start(Sent { leaves_after: Some(SECOND), ..call() });
            world.advance(SECOND + 1);
            assert_eq!(world.isolate().send(call()).status, 500);
            world.advance(ends_after);
            end_with(end, 700);
            assert_eq!(charged(&world, &isolate), expected);
        }
    }
}

#[test]
fn a_settle_outlasts_a_short_outage() {
    let (world, isolate) = metered("json:usage.total");
    let end = stream(&world, 0);
    isolate.send(call());
    world.fail_redis(Fault::Fail);
    end_with(end, 700);
    world.advance(2 * SECOND);
    world.fail_redis(Fault::None);
    world.advance(15 * SECOND);
    assert_eq!(charged(&world, &isolate), 700);
}

#[test]
fn an_entry_that_always_charges_is_not_refunded_by_another_on_the_same_key() {
    let config = limited("only_status = [401], by = 'header:key' }, { name = 'api'");
    let (_world, isolate) = start(&config);
    isolate.send(call());
    assert_eq!(remaining(&isolate, CLIENT), 2);
}

#[test]
fn a_mistake_in_these_settings_is_named() {
    for (settings, expected) in [
        ("only_status = []", "only_status: must list statuses"),
        ("only_status = [4010]", "only_status[0]: 4010 is not a status"),
        ("only_status = ['6xx']", "only_status[0]: \"6xx\" is not a status"),
        ("cost_from = 'json:choices[0].n'", "cost_from: \"json:choices[0].n\" is not understood"),
        ("plan = 'pro'", "plan: unknown value \"pro\""),
    ] {
        let error = Config::parse(&limited(settings)).err().unwrap_or_default();
        assert!(error.contains(expected), "{error}");
    }
}
