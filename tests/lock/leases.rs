use serde_json::{Value, json};
use weir_platform::time::to_rfc3339;

use crate::support::{Fault, START, Sent, World};
use crate::{acquire, fence, release};

#[test]
fn an_expired_holder_cannot_free_or_renew_its_successors_lock() {
    let world = World::new("");
    let weir = world.isolate();
    assert_eq!(acquire(&weir, "k", "a").status, 200);
    world.advance(999);
    let refused = acquire(&weir, "k", "b");
    assert_eq!((refused.status, refused.header("retry-after")), (409, Some("1")));
    world.advance(1);
    assert_eq!(acquire(&weir, "k", "b").status, 200);
    assert_eq!(release(&weir, "k", "a"), 409);
    assert_eq!(weir.api("POST", "/locks/renew", json!({ "key": "k", "owner": "a" })).status, 409);
    assert_eq!(acquire(&weir, "k", "c").status, 409);
}

#[test]
fn another_process_renews_inspects_and_releases_with_the_owner_token() {
    let world = World::new("");
    let (first, second) = (world.isolate(), world.isolate());
    let held = first.api("POST", "/locks", json!({ "key": "k", "ttl_ms": 1000 })).json();
    world.advance(600);
    let holder = json!({ "key": "k", "owner": held["owner"] });
    let mut renewed = second.api("POST", "/locks/renew", holder.clone()).json();
    assert_eq!(renewed["fence"], held["fence"]);
    assert_eq!(renewed["expires_at"], to_rfc3339(START + 1600));
    renewed["held"] = true.into();
    assert_eq!(second.api("GET", "/locks?key=k", Value::Null).json(), renewed);
    assert_eq!(second.api("POST", "/locks/release", holder.clone()).status, 200);
    assert_eq!(second.api("POST", "/locks/release", holder).status, 409);
    assert_eq!(first.api("GET", "/locks?key=k", Value::Null).json()["held"], false);
}

#[test]
fn lost_replies_change_no_answer() {
    let world = World::new("");
    let weir = world.isolate();
    world.fail_redis(Fault::LoseReply);
    assert_eq!(acquire(&weir, "k", "a").status, 503);
    world.advance(10);
    world.fail_next_trip(Fault::LoseReply);
    assert_eq!(fence(&acquire(&weir, "k", "a")), START * 1000);
    world.fail_next_trip(Fault::LoseReply);
    assert_eq!(release(&weir, "k", "a"), 200);
}

#[test]
fn of_many_at_once_one_wins() {
    let world = World::new("");
    let isolates = world.isolates(4);
    let request = || Sent::api("POST", "/locks", json!({ "key": "k", "ttl_ms": 1000 }));
    let started: Vec<_> = (0..200).map(|n| isolates[n % 4].start(request())).collect();
    let statuses = started.into_iter().map(|pending| pending.wait().status);
    assert_eq!(statuses.filter(|status| *status == 200).count(), 1);
}

#[test]
fn a_waiter_gets_a_freed_lock_soon_and_waits_its_whole_time_within_the_free_plan() {
    let world = World::new("");
    let weir = world.isolate();
    acquire(&weir, "k", "a");
    let waiter = json!({ "key": "k", "ttl_ms": 600_000, "wait_ms": 60_000 });
    assert_eq!(weir.api("POST", "/locks", waiter.clone()).status, 200);
    assert!((1000..2000).contains(&(world.now() - START)));
    let before = world.now();
    assert_eq!(weir.api("POST", "/locks", waiter).status, 409);
    assert_eq!(world.now() - before, 60_000);
}

#[test]
fn an_outage_is_a_503_after_one_timeout() {
    let world = World::new("");
    world.fail_redis(Fault::Hang);
    let waiter = json!({ "key": "k", "ttl_ms": 1000, "wait_ms": 5000 });
    let answer = world.isolate().api("POST", "/locks", waiter);
    assert_eq!((answer.status, world.now() - START), (503, 500));
    assert_eq!(answer.json()["degraded"], true);
}

#[test]
fn odd_keys_and_owners_stay_distinct() {
    let world = World::new("");
    let weir = world.isolate();
    let texts = ["a", "A", "a\0", "a\0b", "a:b", "{a}", "a\n", "a b", "1 2 3 a", "ключ"];
    for text in texts {
        assert_eq!(acquire(&weir, text, text).json()["owner"], text);
    }
    assert_eq!(release(&weir, "a\0b", "a\0"), 409);
    assert!(texts.iter().all(|text| release(&weir, text, text) == 200));
}

#[test]
fn a_corrupt_lock_is_a_free_one() {
    let world = World::new("");
    world.redis(&["SET", "weir:lock:text", "nonsense"]);
    world.redis(&["SET", "weir:lock:huge", "99999999999999999999 99999999999999999999 1 a"]);
    world.redis(&["LPUSH", "weir:lock:list", "x"]);
    for key in ["text", "huge", "list"] {
        assert_eq!(fence(&acquire(&world.isolate(), key, "b")), START * 1000);
    }
}

#[test]
fn bad_input_names_its_field() {
    let world = World::new("");
    let cases = [
        (json!({ "key": "k" }), "ttl_ms"),
        (json!({ "key": "k", "ttl_ms": 0 }), "ttl_ms"),
        (json!({ "key": "k", "ttl_ms": u64::MAX }), "ttl_ms"),
        (json!({ "key": "k", "ttl_ms": 1, "wait_ms": 60_001 }), "wait_ms"),
        (json!({ "key": "k".repeat(513), "ttl_ms": 1 }), "key"),
        (json!({ "key": "k", "ttl_ms": 1, "ownr": "a" }), "ownr"),
    ];
    for (body, field) in cases {
        let answer = world.isolate().api("POST", "/locks", body);
        assert_eq!((answer.status, &answer.json()["field"]), (400, &json!(field)));
    }
}

#[test]
fn a_waiter_sleeps_until_the_lock_is_released() {
    let world = World::new("");
    let weir = world.isolate();
    weir.api("POST", "/locks", json!({ "key": "k", "owner": "a", "ttl_ms": 600_000 }));
    let waiter = json!({ "key": "k", "ttl_ms": 1000, "wait_ms": 60_000 });
    let waiting = world.isolate().start(Sent::api("POST", "/locks", waiter));
    world.advance(100);
    let before = world.billed_commands();
    world.advance(25_000);
    assert_eq!(world.billed_commands(), before);
    assert_eq!((release(&weir, "k", "a"), waiting.wait().status), (200, 200));
    assert!(world.now() - START < 25_350);
}

#[test]
fn a_waiter_hears_of_a_release_in_its_own_trip() {
    let world = World::new("");
    let weir = world.isolate();
    weir.api("POST", "/locks", json!({ "key": "k", "owner": "a", "ttl_ms": 600_000 }));
    let waiter = json!({ "key": "k", "ttl_ms": 1000, "wait_ms": 5000 });
    let waiting = weir.start(Sent::api("POST", "/locks", waiter));
    assert_eq!((release(&weir, "k", "a"), waiting.wait().status), (200, 200));
    assert!(world.now() - START < 1000);
}
