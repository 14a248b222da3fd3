#[path = "../support/mod.rs"]
mod support;

mod cost;

use serde_json::{Value, json};
use support::{API_KEY, Fault, Isolate, START, Sent, World};
use weir_platform::time::{DAY, HOUR, MINUTE};

const CONFIG: &str = r#"
origin = "https://origin.test"
[limits.api]
limit = 10
per = "1h"
[limits.trial]
limit = 2
per = "1h"
shadow = true
[limits.wide]
algorithm = "fixed-window"
limit = 1000000
per = "1d"
[caches.pages]
ttl = "10m"
[[routes]]
path = "/posts/{id}"
cache = "pages"
"#;

fn check(isolate: &Isolate, limit: &str, key: &str, times: usize) {
    for _ in 0..times {
        isolate.api("POST", &format!("/limits/{limit}"), json!({ "key": key }));
    }
}

fn scrape(isolate: &Isolate) -> String {
    let reply = isolate.api("GET", "/metrics", Value::Null);
    assert_eq!(reply.status, 200);
    reply.text()
}

#[track_caller]
fn sample(page: &str, name: &str) -> u64 {
    let value = page.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("no {name} in\n{page}")).parse().unwrap()
}

const ALLOWED: &str = r#"weir_limit_allowed_total{limit="api"}"#;

#[test]
fn figures_add_up_over_isolates_and_stay_through_a_flush() {
    let world = World::new(CONFIG);
    for isolate in world.isolates(3) {
        check(&isolate, "api", "a", 6);
        check(&isolate, "trial", "a", 1);
        isolate.send(Sent::get("/posts/1"));
        isolate.send(Sent::get("/posts/1").header("authorization", "Basic eDp5"));
    }
    world.advance(MINUTE);
    let reader = world.isolate();
    for _ in 0..2 {
        let page = scrape(&reader);
        assert_eq!(sample(&page, ALLOWED), 10);
        assert_eq!(sample(&page, r#"weir_limit_refused_total{limit="api"}"#), 8);
        assert_eq!(sample(&page, r#"weir_limit_shadow_refused_total{limit="trial"}"#), 1);
        assert_eq!(sample(&page, r#"weir_limit_allowed_total{limit="wide"}"#), 0);
        assert_eq!(sample(&page, r#"weir_cache_miss_total{cache="pages"}"#), 1);
        assert_eq!(sample(&page, r#"weir_cache_hit_total{cache="pages"}"#), 2);
        assert_eq!(sample(&page, r#"weir_cache_bypass_total{cache="pages"}"#), 3);
        reader.tick().wait().unwrap();
    }
}

#[test]
fn a_scrape_a_diagnosis_and_cron_each_send_what_their_isolate_holds() {
    let world = World::new(CONFIG);
    let [scraped, diagnosed, scheduled] = [(); 3].map(|()| world.isolate());
    [&scraped, &diagnosed, &scheduled].iter().for_each(|isolate| check(isolate, "api", "a", 1));
    assert_eq!(sample(&scrape(&scraped), ALLOWED), 1);
    diagnosed.api("GET", "/status", Value::Null);
    scheduled.tick().wait().unwrap();
    assert_eq!(sample(&scrape(&scraped), ALLOWED), 3);
}

#[test]
fn the_count_of_commands_is_what_redis_would_bill() {
    let world = World::new(CONFIG);
    let isolate = world.isolate();
    for key in 0..20 {
        check(&isolate, "api", &key.to_string(), 1);
        isolate.api("POST", "/locks", json!({ "key": key.to_string(), "ttl_ms": 1000 }));
    }
    let billed = world.billed_commands();
    assert_eq!(
        sample(&scrape(&isolate), "weir_redis_commands_total"),
        billed + 1,
        "with the one that sends it"
    );
}

#[test]
fn an_outage_hides_the_totals_instead_of_lowering_them_and_is_counted_afterwards() {
    let world = World::new(CONFIG);
    let isolate = world.isolate();
    check(&isolate, "api", "a", 2);
    assert_eq!(sample(&scrape(&isolate), ALLOWED), 2);
    world.fail_redis(Fault::Fail);
    check(&isolate, "api", "b", 7);
    let reply = isolate.api("GET", "/metrics", Value::Null);
    assert_eq!(reply.header("weir-degraded"), Some("1"));
    assert_eq!(sample(&reply.text(), "weir_redis_up"), 0);
    assert!(!reply.text().contains("_total"));

    world.advance(MINUTE);
    world.fail_redis(Fault::None);
    let page = scrape(&isolate);
    assert_eq!(sample(&page, ALLOWED), 9);
    assert_eq!(sample(&page, r#"weir_degraded_total{feature="limit"}"#), 7);
}

#[test]
fn gauges_show_queues_and_cron_and_each_family_is_declared_once() {
    let world = World::new("[queues.a]\n[queues.b]");
    let isolate = world.isolate();
    let jobs = json!([{ "payload": 1 }, { "payload": 2 }, { "payload": 3, "delay_ms": HOUR }]);
    isolate.api("POST", "/queues/b/jobs", jobs);
    isolate.tick().wait().unwrap();
    world.advance(MINUTE);
    let page = scrape(&isolate);
    assert_eq!(sample(&page, r#"weir_queue_jobs{queue="b",state="ready"}"#), 2);
    assert_eq!(sample(&page, r#"weir_queue_jobs{queue="b",state="delayed"}"#), 1);
    assert_eq!(sample(&page, r#"weir_queue_oldest_age_seconds{queue="b"}"#), 60);
    assert_eq!(sample(&page, r#"weir_cron_success_timestamp_seconds{task="flush"}"#), START / 1000);
    assert_eq!(page.matches("# TYPE weir_queue_jobs gauge\n").count(), 1);
}

#[test]
fn history_has_flushed_and_unflushed_counts_by_the_hour_and_this_months_commands() {
    let world = World::new(CONFIG);
    let isolate = world.isolate();
    world.advance(30 * DAY + 22 * HOUR);
    for key in 0..100 {
        check(&isolate, "api", &key.to_string(), 1);
    }
    isolate.tick().wait().unwrap();
    // Into February.
    world.advance(2 * HOUR);
    check(&isolate, "api", "a", 3);
    let history = isolate.api("GET", "/metrics/history", Value::Null).json();
    assert_eq!(history["from"], "2030-01-30T01:00:00.000Z");
    let allowed = &history["series"][0];
    assert_eq!((&allowed["metric"], &allowed["label"]), (&json!("limit_allowed"), &json!("api")));
    assert_eq!(allowed["values"].as_array().unwrap()[44..], [0, 100, 0, 3]);
    assert!((9..100).contains(&history["redis_commands"].as_u64().unwrap()), "{history}");
}

#[test]
fn the_api_key_reads_no_metrics() {
    let world = World::new(CONFIG);
    let isolate = world.isolate();
    for path in ["/metrics", "/metrics/history"] {
        let sent = Sent::api("GET", path, Value::Null);
        assert_eq!(
            isolate.send(sent.header("authorization", &format!("Bearer {API_KEY}"))).status,
            403
        );
    }
}
