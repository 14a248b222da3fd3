#[path = "../support/mod.rs"]
mod support;

use serde_json::{Value, json};
use support::{ADMIN_KEY, Fault, Isolate, Sent, World};
use weir_platform::time::MINUTE;

const CONFIG: &str = r#"
origin = "https://origin.test"
[counters.views]
[snapshots.report]
url = "/report"
every = "1h"
[queues.emails]
max_jobs = 3
"#;

/// A deployment whose cron has just run.
fn running(world: &World) -> Isolate {
    let isolate = world.isolate();
    isolate.tick().wait().unwrap();
    isolate
}

/// The findings that are not ok, as `level check: detail`.
#[track_caller]
fn troubles(isolate: &Isolate) -> Vec<String> {
    let reply = isolate.api("GET", "/status", Value::Null);
    let (status, mut troubles) = (reply.json(), Vec::new());
    for finding in status["findings"].as_array().unwrap() {
        let text = |field: &str| finding[field].as_str().unwrap_or_default();
        if text("level") != "ok" {
            assert!(!text("advice").is_empty(), "{finding} does not say what to do");
            troubles.push(format!("{} {}: {}", text("level"), text("check"), text("detail")));
        }
    }
    let is_ok = !troubles.iter().any(|trouble| trouble.starts_with("fail"));
    assert_eq!((reply.status, &status["ok"]), (200, &json!(is_ok)));
    troubles
}

#[track_caller]
fn assert_troubles(isolate: &Isolate, starts: &[&str]) {
    let troubles = troubles(isolate);
    let is_same = troubles.iter().zip(starts).all(|(trouble, start)| trouble.starts_with(start));
    assert!(is_same && troubles.len() == starts.len(), "{troubles:#?}");
}

#[test]
fn a_sound_deployment_has_no_troubles_and_the_probe_leaves_nothing() {
    let world = World::new(CONFIG).with_cache_redis();
    world.refuse_key_locking();
    assert_troubles(&running(&world), &[]);
    assert!(world.keys("*probe*").is_empty());
}

#[test]
fn health_needs_no_key_redis_or_d1() {
    let world = World::new(CONFIG);
    assert_eq!(world.isolate().send(Sent::get("/_weir/v1/health")).json(), json!({ "ok": true }));
    assert_eq!(world.isolate().send(Sent::get("/_weir/v1/status")).status, 401);
    assert_eq!((world.trips(), world.queries()), (0, 0));
}

#[test]
fn each_outage_of_redis_is_named_after_one_wait() {
    let world = World::new(CONFIG);
    running(&world);
    for (fault, finding) in [
        (Fault::Hang, "fail redis: Redis did not answer in time"),
        (Fault::Fail, "fail redis: Redis is unreachable"),
        (Fault::Reply(401, r#"{"error":"WRONGPASS"}"#), "fail redis: Redis refused the token"),
        (
            Fault::Reply(400, r#"{"error":"ERR max requests limit exceeded"}"#),
            "fail redis: Redis is over",
        ),
        (
            Fault::Reply(200, r#"[{"error":"ERR unknown command"}]"#),
            "fail redis:scripts: Redis: ERR",
        ),
        (Fault::Delay { before: 150, after: 150 }, "warn redis: a round trip takes 300 ms"),
    ] {
        world.fail_redis(fault);
        let started = world.now();
        assert_troubles(&world.isolate(), &[finding]);
        assert!(fault != Fault::Hang || world.now() - started == 500);
    }
}

#[test]
fn the_cache_redis_is_checked_by_itself_and_may_evict() {
    let world = World::new(CONFIG).with_cache_redis();
    let isolate = running(&world);
    world.cache_redis(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru", "maxmemory", "1gb"]);
    assert_troubles(&isolate, &[]);
    world.on_cache_redis(|_| Fault::Fail);
    assert_troubles(&isolate, &["fail cache_redis: Redis is unreachable"]);
}

#[test]
fn eviction_and_a_full_database_are_found() {
    let world = World::new(CONFIG);
    let isolate = running(&world);
    world.redis(&["CONFIG", "SET", "maxmemory-policy", "volatile-lru"]);
    assert_troubles(&isolate, &["warn redis:eviction: the policy is volatile-lru"]);
    world.redis(&["CONFIG", "SET", "maxmemory", "50mb"]);
    assert_troubles(&isolate, &["fail redis:eviction"]);
    world.redis(&["CONFIG", "SET", "maxmemory-policy", "noeviction"]);
    world.redis(&["SETRANGE", "ballast", "41000000", "x"]);
    assert_troubles(&isolate, &["warn redis:memory"]);
    world.redis(&["CONFIG", "SET", "maxmemory", "1"]);
    assert_troubles(&isolate, &["fail redis: Redis is over its storage quota"]);
}

#[test]
fn a_failing_hung_or_unmigrated_d1_is_found() {
    let world = World::new(CONFIG);
    let isolate = running(&world);
    world.fail_sql(Fault::Fail);
    assert_troubles(&isolate, &["fail d1: D1: Network connection lost"]);
    world.fail_sql(Fault::Hang);
    assert_troubles(&isolate, &["fail d1: D1 did not answer"]);
    world.fail_sql(Fault::None);
    world.sql("DROP TABLE snapshots");
    assert_troubles(&isolate, &["fail d1:migrations: these tables are missing: snapshots"]);
}

#[test]
fn the_tables_that_are_looked_for_are_those_of_the_migrations() {
    let made = World::new("").sql("SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY 1");
    assert_eq!(
        made,
        json!(Vec::from_iter(
            weir::status::tables().into_iter().map(|name| json!({ "name": name }))
        ))
    );
}

#[test]
fn cron_that_never_ran_failed_or_stopped_is_found_by_each_jobs_own_interval() {
    let world = World::new(CONFIG);
    let isolate = world.isolate();
    let never =
        ["warn cron:flush: has never run", "warn cron:prune", "warn cron:snap", "warn cron:q"];
    assert_troubles(&isolate, &never);
    world.on_origin(|_| None);
    isolate.tick().wait().unwrap_err();
    world.advance(MINUTE);
    assert_troubles(&isolate, &["fail cron:snapshot:report: failed 1m ago: "]);
    world.on_origin(|_| Some(support::Answer::new(200, "[]")));
    isolate.tick().wait().unwrap();
    world.advance(10 * MINUTE);
    assert_troubles(&isolate, &["fail cron:flush: has not run for 10m", "fail cron:queues"]);
}

#[test]
fn backlogs_are_found() {
    let world = World::new(CONFIG);
    let isolate = world.isolate();
    let enqueue = || isolate.api("POST", "/queues/emails/jobs", json!({ "payload": 1 }));
    enqueue();
    let claimed = isolate.api("POST", "/queues/emails/claim", Value::Null).json();
    let verdict = json!({ "receipt": claimed["jobs"][0]["receipt"], "dead": true });
    isolate.api("POST", "/queues/emails/retry", verdict);
    isolate.tick().wait().unwrap();
    assert_troubles(&isolate, &["warn queue:emails: 0 ready, 0 delayed, 0 leased, 1 dead"]);
    enqueue();
    world.advance(20 * MINUTE);
    isolate.tick().wait().unwrap();
    assert!(troubles(&isolate)[0].ends_with("the first has waited 20m"));
    enqueue();
    world.redis(&["HSET", "weir:counters", "#keys", "300000"]);
    assert_troubles(
        &isolate,
        &["warn counters: keys that wait for a flush: 3", "fail queue:emails"],
    );
}

#[test]
fn weak_and_missing_secrets_are_found_and_not_shown() {
    let troubles_with = |name, value: &str| {
        let world = World::new("").bind(name, value);
        troubles(&running(&world)).join("\n")
    };
    assert!(troubles_with("WEIR_API_KEY", "").starts_with("warn WEIR_API_KEY: is not set"));
    assert!(troubles_with("WEIR_SECRET", "hunter2").starts_with("warn WEIR_SECRET"));
    assert!(troubles_with("WEIR_API_KEY", "local-0123456789abc").contains("opens nothing here"));
    let short = troubles_with("WEIR_ADMIN_KEY", &format!("{ADMIN_KEY},hunter2"));
    assert!(short.starts_with("fail WEIR_ADMIN_KEY") && !short.contains("hunter2"));

    let world = World::new("[queues.hooks]\npush = \"https://app.test/jobs\"");
    let trouble = troubles(&world.isolate()).pop().unwrap();
    assert!(trouble.starts_with("fail WEIR_WEBHOOK_SECRET"), "{trouble}");
}
