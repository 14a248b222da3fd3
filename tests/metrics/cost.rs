//! What the metrics add to the bill.

use serde_json::Value;
use weir_platform::time::{HOUR, MINUTE};

use crate::support::World;
use crate::{ALLOWED, CONFIG, check, sample, scrape};

#[test]
fn isolates_that_serve_one_request_are_counted_for_no_command() {
    let world = World::new(CONFIG);
    check(&world.isolate(), "api", "first", 1);
    let commands = world.billed_commands();
    for (key, isolate) in world.isolates(10).iter().enumerate() {
        check(isolate, "api", &key.to_string(), 1);
    }
    world.advance(HOUR);
    assert_eq!(world.billed_commands() - commands, 30);
    assert_eq!(sample(&scrape(&world.isolate()), ALLOWED), 11);
}

#[test]
fn past_a_days_allowance_few_rows_are_written_and_the_figures_stay_close() {
    let world = World::new(CONFIG);
    world.sql(&format!("INSERT INTO metric_totals VALUES ({}, 10000, '{{}}')", world.now() / HOUR));
    let isolate = world.isolate();
    for _ in 0..3000 {
        let record = async |app: &'static weir::app::App, cx: weir_platform::Context| {
            cx.record("limit_allowed", "api", 1);
            app.metrics.send(&cx).await;
        };
        isolate.invoke(record).wait();
    }
    assert!(
        world.sql("SELECT max(writes) AS n FROM metric_totals")[0]["n"].as_u64().unwrap() < 11_000
    );
    assert!(sample(&scrape(&isolate), ALLOWED).abs_diff(3000) < 300);
}

#[test]
fn scattered_views_with_their_metrics_and_cron_cost_under_one_and_a_half_commands() {
    let world = World::new(
        "origin = 'https://origin.test'\n[counters.views]\ndedupe = '1h'\nuniques = true\n\
         [[routes]]\npath = '/{*rest}'\ncount = { counter = 'views' }",
    );
    let mut random = fastrand::Rng::with_seed(2);
    for view in 1..=600 {
        let sent = crate::Sent::get(&format!("/{}", random.u8(..).min(random.u8(..))));
        world.isolate().send(sent.ip(&format!("192.0.2.{}", random.u8(..))));
        world.advance(3000);
        if view % 20 == 0 {
            world.isolate().tick().wait().unwrap();
        }
    }
    let billed = world.billed_commands();
    println!("{billed} commands");
    assert!(billed < 900, "{billed}");
    assert!(sample(&scrape(&world.isolate()), "weir_redis_commands_total").abs_diff(billed) < 10);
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
    assert_eq!(run_for(600), 600 + 10, "one for each run, and one for each hour's pruning");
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
    assert!(commands * 31 < 75_000 && rows < 3000);
    assert!(sample(&scrape(&scheduled), r#"weir_limit_allowed_total{limit="wide"}"#) >= 1420);
}
