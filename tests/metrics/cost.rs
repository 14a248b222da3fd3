//! What the metrics add to the bill.

use serde_json::Value;
use weir_platform::time::{HOUR, MINUTE};

use crate::support::World;
use crate::{ALLOWED, CONFIG, check, sample, scrape};

#[test]
fn isolates_that_serve_one_request_send_nothing() {
    let world = World::new(CONFIG);
    check(&world.isolate(), "api", "first", 1);
    let (trips, commands) = (world.trips(), world.billed_commands());
    for (key, isolate) in world.isolates(10).iter().enumerate() {
        check(isolate, "api", &key.to_string(), 1);
    }
    world.advance(HOUR);
    assert_eq!((world.trips() - trips, world.billed_commands() - commands), (10, 30));
}

#[test]
fn a_few_events_are_sent_once_they_are_old() {
    let world = World::new(CONFIG);
    let isolate = world.isolate();
    for _ in 0..2 {
        check(&isolate, "api", "a", 1);
        world.advance(20 * MINUTE);
    }
    assert_eq!(sample(&scrape(&world.isolate()), ALLOWED), 2);
}

#[test]
fn a_flood_from_a_blocked_key_is_counted_in_full_for_a_few_commands() {
    let world = World::new(CONFIG);
    let isolate = world.isolate();
    for _ in 0..1000 {
        check(&isolate, "api", "a", 10);
        world.advance(10);
    }
    world.advance(MINUTE);
    assert!(world.billed_commands() < 100, "{}", world.billed_commands());
    let page = scrape(&world.isolate());
    assert_eq!(sample(&page, r#"weir_limit_refused_total{limit="api"}"#), 9990);
}

#[test]
fn steady_checks_stay_close_to_three_commands_each() {
    let world = World::new(CONFIG);
    let isolate = world.isolate();
    for key in 0..2000 {
        check(&isolate, "wide", &key.to_string(), 1);
        world.advance(20);
    }
    world.advance(MINUTE);
    println!("{} commands", world.billed_commands());
    assert!(world.billed_commands() < 6050);
}

#[test]
fn a_deployment_that_falls_idle_soon_costs_only_its_cron() {
    let world = World::new(CONFIG);
    let isolate = world.isolate();
    check(&isolate, "api", "a", 10);
    let run_for = |minutes| {
        let before = world.billed_commands();
        for _ in 0..minutes {
            isolate.tick().wait().unwrap();
            world.advance(MINUTE);
        }
        world.billed_commands() - before
    };
    run_for(1);
    assert_eq!(run_for(600), 600);
}

#[test]
fn a_request_a_minute_adds_a_small_share_of_the_free_plans() {
    let world = World::new(CONFIG);
    let (serving, scheduled) = (world.isolate(), world.isolate());
    let changes = || world.sql("SELECT total_changes() AS rows")[0]["rows"].as_u64().unwrap();
    let before = changes();
    for minute in 0..1440 {
        check(&serving, "wide", &minute.to_string(), 1);
        serving.api("GET", "/health", Value::Null);
        world.advance(MINUTE);
        scheduled.tick().wait().unwrap();
    }
    // A check takes three commands, and a cron run with nothing to flush one, and one row.
    let (commands, rows) = (world.billed_commands() - 1440 * 4, changes() - before - 1440);
    println!("a day's metrics took {commands} commands and {rows} rows");
    assert!(commands * 31 < 75_000 && rows < 1000);
    assert!(sample(&scrape(&scheduled), r#"weir_limit_allowed_total{limit="wide"}"#) >= 1420);
}
