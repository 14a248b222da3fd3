use futures_util::future::join3;
use serde_json::json;
use weir_redis::{self as redis, Op, Outage, RedisError, Reply, Script, Woken};

use crate::support::{Fault, Isolate, Pending, START, World};

static ADD: Script = Script::new(&["batch.run(take.list(function()
  return { key = take.key(), by = take.text() }
end), function(add) return batch.call('INCRBY', add.key, add.by) end)
"]);

/// A key of the default prefix.
fn key(name: &str) -> redis::Key {
    let settings = redis::Settings { prefix: "weir", timeout: 0, key_locking: true, index: 0 };
    let client = redis::Redis::from_bindings("", &|_| Some("http://a".into()), settings);
    client.unwrap().unwrap().key(&[name])
}

fn add(by: &str) -> Op {
    Op::script(&ADD, key("n")).arg(by)
}

fn start(isolate: &Isolate, op: Op) -> Pending<Reply> {
    isolate.invoke(async |app, cx| app.redis.send(&cx, op).await)
}

fn send(isolate: &Isolate, op: Op) -> Reply {
    start(isolate, op).wait()
}

#[test]
fn concurrent_requests_share_a_trip_and_a_script_call() {
    let world = World::new("");
    let isolate = world.isolate();
    let pending: Vec<_> = (0..50).map(|_| start(&isolate, add("1"))).collect();
    let totals: Vec<_> = pending.into_iter().map(|pending| pending.wait().unwrap()).collect();
    assert_eq!(totals, (1..=50).map(|total| json!(total)).collect::<Vec<_>>());
    assert_eq!((world.trips(), world.billed_commands()), (1, 51));
}

#[test]
fn a_lone_request_does_not_wait_for_company() {
    let world = World::new("");
    let isolate = world.isolate();
    (0..5).for_each(|_| drop(send(&isolate, add("1"))));
    assert_eq!((world.now(), world.trips()), (START, 5));
}

#[test]
fn reads_share_one_command() {
    let world = World::new("");
    world.redis(&["MSET", "weir:a", "1", "weir:b", "2"]);
    let before = world.billed_commands();
    let isolate = world.isolate();
    let first = start(&isolate, Op::get(["a", "missing"].map(key)));
    let second = start(&isolate, Op::get([key("b")]));
    assert_eq!((first.wait(), second.wait()), (Ok(json!(["1", null])), Ok(json!(["2"]))));
    assert_eq!(world.billed_commands() - before, 1);
}

#[test]
fn one_failing_operation_spares_its_neighbours() {
    let world = World::new("");
    let (bad_op, bad_command, good) = (world.isolate())
        .invoke(async |app, cx| {
            let send = |op| app.redis.send(&cx, op);
            join3(send(add("x")), send(Op::command("NOPE")), send(add("2"))).await
        })
        .wait();
    assert!(matches!(bad_op, Err(RedisError::Failed(cause)) if cause.contains("not an integer")));
    assert!(matches!(bad_command, Err(RedisError::Failed(_))));
    assert_eq!((good, world.trips()), (Ok(json!(2)), 1));
}

#[test]
fn flushed_scripts_are_sent_again_and_run_once() {
    let world = World::new("");
    let isolate = world.isolate();
    assert_eq!(send(&isolate, add("1")), Ok(json!(1)));
    world.redis(&["SCRIPT", "FLUSH"]);
    assert_eq!(send(&isolate, add("1")), Ok(json!(2)));
    assert_eq!(world.trips(), 3);
}

#[test]
fn a_front_that_refuses_key_locking_costs_one_extra_trip_ever() {
    let world = World::new("");
    world.refuse_key_locking();
    let isolate = world.isolate();
    assert_eq!(send(&isolate, add("1")), Ok(json!(1)));
    assert_eq!(send(&isolate, add("1")), Ok(json!(2)));
    assert_eq!(world.trips(), 3);
}

#[test]
fn only_a_repeatable_operation_is_resent_after_a_lost_reply() {
    let world = World::new("");
    let isolate = world.isolate();
    world.fail_next_trip(Fault::LoseReply);
    let once = start(&isolate, add("1"));
    let again = start(&isolate, Op::command("SET").arg(key("k")).arg("v").repeatable());
    assert_eq!(once.wait(), Err(RedisError::MayHaveRun(Outage::Unreachable)));
    assert_eq!(again.wait(), Ok(json!("OK")));
    assert_eq!(world.redis(&["GET", "weir:n"]), "1");
}

#[test]
fn any_bytes_come_back_whole() {
    let world = World::new("");
    let isolate = world.isolate();
    let bytes: Vec<u8> = (0..=255).collect();
    send(&isolate, Op::command("SET").arg(key("k")).arg(redis::encode_bytes(&bytes))).unwrap();
    let stored = send(&isolate, Op::command("GET").arg(key("k"))).unwrap();
    assert_eq!(redis::decode_bytes(stored.as_str().unwrap()), Some(bytes));
}

#[test]
fn refusals_are_told_from_doubt_and_named_in_the_log() {
    use RedisError::{MayHaveRun, NotRun};
    let quota = r#"{"error":"ERR max requests limit exceeded. Limit: 500000"}"#;
    let item_quota = r#"[{"error":"ERR max daily request limit exceeded"}]"#;
    let full = r#"[{"error":"ERR DB capacity quota exceeded"}]"#;
    let cases = [
        (Fault::Reply(401, r#"{"error":"WRONGPASS no"}"#), NotRun(Outage::TokenRefused)),
        (Fault::Reply(200, quota), NotRun(Outage::OverQuota)),
        (Fault::Reply(400, quota), NotRun(Outage::OverQuota)),
        (Fault::Reply(200, item_quota), NotRun(Outage::OverQuota)),
        (Fault::Reply(200, full), MayHaveRun(Outage::Full)),
        (Fault::Reply(502, "<html>Bad gateway"), MayHaveRun(Outage::BadReply)),
        (Fault::Reply(200, "[]"), MayHaveRun(Outage::BadReply)),
        (Fault::Reply(200, r#"[{"result":7}]"#), MayHaveRun(Outage::BadReply)),
        (Fault::Hang, MayHaveRun(Outage::TimedOut)),
    ];
    for (fault, expected) in cases {
        let world = World::new("");
        world.fail_redis(fault);
        let event = expected.outage().unwrap().log_event();
        assert_eq!(send(&world.isolate(), add("1")), Err(expected), "{fault:?}");
        assert!(world.log().contains(event), "{}", world.log());
    }
}

#[test]
fn a_request_waits_on_a_dead_redis_once() {
    let world = World::new("");
    world.fail_redis(Fault::Hang);
    let twice = async |app: &'static weir::app::App, cx| {
        app.redis.send(&cx, add("1")).await.unwrap_err();
        app.redis.send(&cx, add("1")).await
    };
    let second = world.isolate().invoke(twice).wait();
    assert_eq!((second, world.now() - START), (Err(RedisError::NotRun(Outage::CircuitOpen)), 500));
}

#[test]
fn under_traffic_the_open_breaker_spares_every_wait_and_sees_recovery() {
    let world = World::new("");
    let isolate = world.isolate();
    world.fail_redis(Fault::Hang);
    (0..3).for_each(|_| drop(send(&isolate, add("1"))));
    for _ in 0..200 {
        let before = world.now();
        assert!(send(&isolate, add("1")).is_err());
        assert_eq!(world.now(), before);
        world.advance(100);
    }
    assert_eq!(world.trips(), 3 + 20);
    assert!(world.log().lines().count() <= 3);

    world.fail_redis(Fault::None);
    drop(send(&isolate, add("1")));
    assert_eq!(send(&isolate, add("1")), Ok(json!(1)));
}

#[test]
fn an_idle_isolate_tries_again_within_five_seconds() {
    let world = World::new("");
    let isolate = world.isolate();
    world.fail_redis(Fault::Fail);
    (0..5).for_each(|_| drop(send(&isolate, add("1"))));
    world.fail_redis(Fault::None);
    world.advance(4000);
    assert_eq!(send(&isolate, add("1")), Ok(json!(1)));
}

#[test]
fn a_subscriber_sleeps_until_a_message_a_deadline_or_a_break() {
    let world = World::new("");
    let waits = world.isolate().invoke(async |app, cx| {
        let mut subscription = app.redis.subscribe(&cx, &key("a/b c")).await.unwrap();
        let mut ends = Vec::new();
        for _ in 0..3 {
            ends.push((subscription.wait(&cx, 1000).await, cx.now() - START));
        }
        ends
    });
    world.advance(1200);
    send(&world.isolate(), Op::command("PUBLISH").arg(key("a/b c")).arg("1")).unwrap();
    world.advance(100);
    world.close_subscriptions();
    assert_eq!(
        waits.wait(),
        [(Woken::TimedOut, 1000), (Woken::Message, 1200), (Woken::Closed, 1300)]
    );
    assert_eq!(world.billed_commands(), 2);
}

#[test]
fn a_server_without_subscriptions_is_asked_for_one_only_now_and_then() {
    let world = World::new("");
    let isolate = world.isolate();
    let subscribes = || {
        isolate.invoke(async |app, cx| app.redis.subscribe(&cx, &key("c")).await.is_some()).wait()
    };
    world.fail_next_trip(Fault::Reply(404, "{}"));
    assert_eq!([subscribes(), subscribes()], [false, false]);
    world.advance(60_000);
    assert!(subscribes());
}

#[test]
fn a_large_transfer_shares_no_trip_deadline_or_breaker_with_a_small_one() {
    let world = World::new("");
    let isolate = world.isolate();
    let large = || Op::command("SET").arg(key("large")).arg("x".repeat(1 << 20));
    world.on_redis(|body| {
        if body.len() > 1000 { Fault::Delay { before: 1500, after: 0 } } else { Fault::None }
    });
    let (slow, quick) = (start(&isolate, large()), start(&isolate, add("1")));
    assert_eq!((quick.wait(), world.now()), (Ok(json!(1)), START));
    assert_eq!(slow.wait(), Ok(json!("OK")));

    world.on_redis(|body| if body.len() > 1000 { Fault::Hang } else { Fault::None });
    (0..4).for_each(|_| assert!(send(&isolate, large()).is_err()));
    assert_eq!(send(&isolate, add("1")), Ok(json!(2)));
}

#[test]
fn a_fresh_isolate_sends_a_digest_and_not_the_source() {
    let world = World::new("");
    world.on_redis(|body| if body.len() < 200 { Fault::None } else { Fault::Fail });
    assert_eq!([(); 2].map(|()| send(&world.isolate(), add("1"))), [Ok(json!(1)), Ok(json!(2))]);
}

#[test]
fn an_open_breaker_still_names_a_refused_token() {
    let world = World::new("");
    let isolate = world.isolate();
    world.fail_redis(Fault::Reply(401, r#"{"error":"WRONGPASS no"}"#));
    for _ in 0..10 {
        assert_eq!(send(&isolate, add("1")), Err(RedisError::NotRun(Outage::TokenRefused)));
    }
    assert!(world.trips() < 10);
}

#[test]
fn a_script_that_there_is_no_time_to_send_again_has_not_run() {
    let world = World::new("");
    let isolate = world.isolate();
    send(&isolate, add("1")).unwrap();
    world.redis(&["SCRIPT", "FLUSH"]);
    world.fail_redis(Fault::Delay { before: 100, after: 0 });
    let late = start(&isolate, add("1"));
    world.advance(1);
    isolate.set_skew(500);
    assert_eq!(late.wait(), Err(RedisError::NotRun(Outage::TimedOut)));
}
