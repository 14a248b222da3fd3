//! Plans and own limits.

use serde_json::{Value, json};
use weir_platform::time::DAY;

use crate::support::{Fault, Isolate, Sent, World};
use crate::{admitted_of, burst, peek, spend, start};

const CONFIG: &str = r#"limits.api = { limit = 2, per = "1h", plans = { pro = 5, max = 9 } }"#;

fn assign(isolate: &Isolate, body: Value) {
    let answer = isolate.api("PUT", "/limits/api/plan", body);
    assert_eq!(answer.status, 200, "{}", answer.text());
}

fn limit_of(isolate: &Isolate, body: Value) -> Value {
    isolate.api("POST", "/limits/api", body).json()["limit"].clone()
}

#[test]
fn an_own_limit_outranks_the_calls_plan_which_outranks_the_keys() {
    let (_world, isolate) = start(CONFIG);
    let limits = || {
        [json!({ "key": "k" }), json!({ "key": "k", "plan": "max" })]
            .map(|body| limit_of(&isolate, body))
    };
    assert_eq!(limits(), [2, 9]);
    assign(&isolate, json!({ "key": "k", "plan": "pro" }));
    assert_eq!(limits(), [5, 9]);
    assign(&isolate, json!({ "key": "k", "limit": 70 }));
    assert_eq!(limits(), [70, 70]);
    let read = isolate.api("GET", "/limits/api/plan?key=k", Value::Null).json();
    assert_eq!(read, json!({ "key": "k", "plan": null, "limit": 70 }));
    isolate.api("DELETE", "/limits/api/plan", json!({ "key": "k" }));
    assert_eq!(limits(), [2, 9]);
    assign(&isolate, json!({ "key": "k", "plan": "pro" }));
    assert_eq!(limits(), [5, 9]);
}

#[test]
fn a_change_of_plan_keeps_what_was_used_and_adds_no_trip() {
    let (world, isolate) = start(CONFIG);
    assert_eq!(burst(&isolate, 3), 2);
    assign(&world.isolate(), json!({ "key": "k", "plan": "pro" }));
    world.advance(1000);
    let before = (world.trips() + 1, world.billed_commands() + 3, world.queries());
    assert_eq!(spend(&isolate, 1).json()["remaining"], 2);
    assert_eq!((world.trips(), world.billed_commands(), world.queries()), before);
    assign(&isolate, json!({ "key": "k", "limit": 1 }));
    assert_eq!((spend(&isolate, 1).status, &peek(&isolate)["remaining"]), (429, &json!(0)));
}

#[test]
fn a_limit_of_zero_blocks_without_a_wait() {
    let (_world, isolate) = start(CONFIG);
    assign(&isolate, json!({ "key": "k", "limit": 0 }));
    let answer = isolate.api("POST", "/limits/api", json!({ "key": "k", "plan": "max" }));
    assert_eq!((answer.status, answer.header("retry-after")), (429, None));
    assert_eq!(answer.json()["reason"], "blocked");
}

fn assign_many(world: &World, count: u64) {
    let isolate = world.isolate();
    let put = |n| {
        Sent::api("PUT", "/limits/api/plan", json!({ "key": format!("k{n}"), "limit": 100 + n }))
    };
    assert_eq!(admitted_of(&[isolate], (0..count).map(put)) as u64, count);
}

#[test]
fn assignments_hold_from_the_first_check_after_a_wipe() {
    let (world, isolate) = start(CONFIG);
    assign_many(&world, 2600);
    world.redis(&["FLUSHALL"]);
    for n in (0..2600).step_by(50) {
        assert_eq!(limit_of(&isolate, json!({ "key": format!("k{n}") })), 100 + n);
    }
    assert_eq!(world.keys("weir:plan:*").len(), 2600);
    let before = world.queries();
    assert_eq!(limit_of(&isolate, json!({ "key": "k2599" })), 2699);
    assert_eq!(limit_of(&isolate, json!({ "key": "other" })), 2);
    assert_eq!(world.queries(), before);
}

#[test]
fn a_slow_restore_cannot_undo_a_newer_change() {
    let (world, isolate) = start(CONFIG);
    assign(&isolate, json!({ "key": "k", "plan": "max" }));
    world.redis(&["FLUSHALL"]);
    world.on_redis(|body| match body.contains("weir:plans:cursor") {
        true => Fault::Delay { before: 100, after: 0 },
        false => Fault::None,
    });
    let first_check = isolate.start(crate::spending(1));
    world.advance(10);
    world.isolate().api("DELETE", "/limits/api/plan?key=k", Value::Null);
    first_check.wait();
    world.advance(1000);
    assert_eq!(world.keys("weir:plans:*").len(), 16);
    assert_eq!(peek(&isolate)["limit"], 2);
}

#[test]
fn the_copy_in_redis_is_renewed_before_it_expires() {
    let (world, isolate) = start(CONFIG);
    assign(&isolate, json!({ "key": "k", "plan": "pro" }));
    for _ in 0..10 {
        world.advance(8 * DAY);
        world.age_keys(8 * DAY);
        let before = world.queries();
        assert_eq!(peek(&isolate)["limit"], 5);
        world.advance(100);
        assert_eq!(world.queries() - before, 1, "only the renewal asks D1");
    }
}

#[test]
fn checks_go_on_when_redis_is_empty_and_d1_is_down() {
    for fault in [Fault::Fail, Fault::Hang] {
        let world = World::new(CONFIG);
        let isolate = world.isolate();
        world.fail_sql(fault);
        assert_eq!((0..20).filter(|_| crate::is_allowed(&isolate)).count(), 2);
        assert_eq!(world.queries(), 2);
        assert_eq!(peek(&isolate)["degraded"], true, "its plan is not known");
    }
}

#[test]
fn an_assignment_that_did_not_reach_redis_says_so() {
    let (world, isolate) = start(CONFIG);
    world.fail_redis(Fault::Fail);
    let answer = isolate.api("PUT", "/limits/api/plan", json!({ "key": "k", "limit": 0 }));
    assert!(answer.status == 503 && answer.text().contains("send it again"));
}

#[test]
fn assignments_are_listed_in_pages_and_removed_by_handle() {
    let (world, isolate) = start(&format!("{CONFIG}\nlimits.api2 = {{ limit = 1, per = '1h' }}"));
    assign_many(&world, 24);
    assign(&isolate, json!({ "key": "sk_live_0123456789abcdefghijklmnop", "plan": "pro" }));
    isolate.api("PUT", "/limits/api2/plan", json!({ "key": "other", "limit": 1 }));
    world.sql("INSERT INTO limit_assignments VALUES ('api:AAAAAAAAAAAAAAAAAAAAAA', 'limit:0', 1)");
    let (mut listed, mut after) = (Vec::new(), Some(String::new()));
    while let Some(query) = after {
        let page =
            isolate.api("GET", &format!("/limits/api/plans?limit=13{query}"), Value::Null).json();
        assert_eq!(
            (page["assignments"].as_array().unwrap().len(), &page["plans"]["pro"]),
            (13, &json!(5))
        );
        listed.extend(page["assignments"].as_array().unwrap().clone());
        after = page["next"].as_str().map(|next| format!("&after={next}"));
    }
    let find = |key: Value| listed.iter().find(|one| one["key"] == key).unwrap();
    assert_eq!(find(json!("k7"))["limit"], 107);
    assert_eq!(find(json!("sk_l…mnop"))["plan"], "pro");
    assert_eq!(find(Value::Null)["limit"], 0, "an assignment without a label is listed too");
    assert!(!crate::all_stored(&world).contains("sk_l"));
    listed.iter().for_each(|one| {
        drop(isolate.api("DELETE", "/limits/api/plan", json!({ "key": one["handle"] })))
    });
    assert_eq!(
        isolate.api("GET", "/limits/api/plans", Value::Null).json()["assignments"],
        json!([])
    );
    assert_eq!(limit_of(&isolate, json!({ "key": "k7" })), 2);
    assert_eq!(isolate.api("GET", "/limits/api/plans?after=x", Value::Null).status, 400);
}

#[test]
fn a_plan_stored_under_an_address_as_it_was_written_still_applies() {
    let (world, isolate) = start(CONFIG);
    let id = format!("api:{}", isolate.app.secrets.hash(&["limit", "api", "2001:db8::1"]));
    world.sql(&format!("INSERT INTO limit_assignments VALUES ('{id}', 'limit:70', 1)"));
    world.redis(&["FLUSHALL"]);
    let limit = || limit_of(&isolate, json!({ "key": "2001:db8::1" }));
    assert_eq!([limit(), limit(), limit()], [70, 70, 70]);
    assert_eq!(
        isolate.api("GET", "/limits/api/plan?key=2001:db8::1", Value::Null).json()["limit"],
        70
    );
    isolate.api("DELETE", "/limits/api/plan?key=2001:db8::1", Value::Null);
    assert_eq!(limit(), 2);
}

#[test]
fn no_key_is_locked_by_the_calls_of_every_isolate() {
    let (world, _) = start(CONFIG);
    let marks = std::rc::Rc::new(std::cell::RefCell::new(Vec::new()));
    let seen = marks.clone();
    world.on_redis(move |body| {
        let declared = body.split('"').filter(|word| word.starts_with("weir:plans:"));
        seen.borrow_mut()
            .push(declared.map(String::from).collect::<std::collections::BTreeSet<_>>());
        Fault::None
    });
    let check = |n| Sent::api("POST", "/limits/api", json!({ "key": format!("k{n}") }));
    admitted_of(&world.isolates(40), (0..400).map(check));
    let mut marks = marks.take();
    assert!(marks.iter().all(|declared| declared.len() <= 1));
    marks.sort();
    marks.dedup();
    assert!(marks.len() >= 12);
}
