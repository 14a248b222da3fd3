use serde_json::Value;
use weir_platform::time::{HOUR, MINUTE, SECOND};

use crate::support::{API_KEY, Answer, Fault, START, Sent, World};
use crate::{CONFIG, run_all};

#[test]
fn a_job_keeps_its_pace_however_late_each_run_starts() {
    let world = World::new(CONFIG);
    let mut random = fastrand::Rng::with_seed(3);
    for minute in 0..60 {
        world.advance_to(START + minute * MINUTE + random.u64(..20 * SECOND));
        world.isolate().tick().wait().unwrap();
        assert_eq!(world.origin_calls().len() as u64, minute / 5 + 1);
    }
}

#[test]
fn the_admin_can_run_everything_at_any_time() {
    let world = World::new(CONFIG);
    let isolate = world.isolate();
    for _ in 0..2 {
        assert_eq!(
            run_all(&isolate),
            ["flush=ok", "prune=ok", "ranking:popular=ok", "snapshot:report=ok"]
        );
    }
    assert_eq!(world.origin_calls().len(), 2);
    let sent = Sent::api("POST", "/cron", Value::Null);
    assert_eq!(
        isolate.send(sent.header("authorization", &format!("Bearer {API_KEY}"))).status,
        403
    );
}

#[test]
fn a_failed_job_fails_the_run_is_recorded_and_is_tried_again() {
    let world = World::new(CONFIG);
    let isolate = world.isolate();
    let last_run = || {
        let runs = isolate
            .invoke(async |app, cx| weir::cron::last_runs(app.config, &cx).await.unwrap())
            .wait();
        let run = runs.into_iter().find(|run| run.name == "snapshot:report").unwrap();
        (run.ran_at, run.duration_ms, run.error, run.succeeded_at)
    };
    isolate.tick().wait().unwrap();
    world.advance(HOUR);
    world.on_origin(|_| Some(Answer::new(503, "").after(70)));
    let cause = "the origin answered 503, not 200";
    assert_eq!(isolate.tick().wait(), Err(format!("snapshot:report: {cause}")));
    assert_eq!(last_run(), (START + HOUR, 70, Some(cause.into()), Some(START)));
    assert!(world.log().contains("cron_failed"));
    assert!(run_all(&isolate).contains(&"ranking:popular=ok".into()));

    world.advance(MINUTE);
    world.on_origin(|_| Some(Answer::new(200, "")));
    isolate.tick().wait().unwrap();
    assert_eq!(last_run(), (world.now(), 0, None, Some(world.now())));
}

#[test]
fn a_long_outage_does_not_have_the_origin_called_every_minute() {
    for (is_redis, calls) in [(true, 10), (false, 4)] {
        let world = World::new(&CONFIG.replace("5m", "1h"));
        world.isolate().tick().wait().unwrap();
        if is_redis {
            world.fail_redis(Fault::Fail)
        } else {
            world.fail_sql(Fault::Fail)
        }
        for minute in 1..240 {
            world.advance_to(START + minute * MINUTE);
            assert!(world.isolate().tick().wait().is_err());
        }
        assert_eq!(world.origin_calls().len(), calls);
    }
}

#[test]
fn queues_get_their_turn_however_much_else_there_is() {
    let snapshot = |n| format!("[snapshots.s{n}]\nurl = 'https://origin.test/{n}'\n");
    let world =
        World::new(&(0..30).map(snapshot).chain(["[queues.emails]".into()]).collect::<String>());
    let jobs = run_all(&world.isolate());
    assert!(
        jobs.contains(&"queues=ok".into()) && jobs.iter().any(|job| job.ends_with("=deferred"))
    );
}

#[test]
fn more_jobs_than_one_invocation_allows_take_turns() {
    let snapshot = |n| format!("[snapshots.s{n}]\nurl = 'https://origin.test/{n}'\nevery = '1m'\n");
    // Each lost reply is sent again, which costs a subrequest more.
    for loses_replies in [false, true] {
        let world = World::new(&(0..30).map(snapshot).collect::<String>());
        let mut is_lost = false;
        world.on_redis(move |_| {
            is_lost = loses_replies && !is_lost;
            if is_lost { Fault::LoseReply } else { Fault::None }
        });
        for _ in 0..6 {
            world.isolate().tick().wait().unwrap();
            world.advance(MINUTE);
        }
        let urls: std::collections::BTreeSet<_> =
            world.origin_calls().into_iter().map(|sent| sent.url).collect();
        assert_eq!(urls.len(), 30);
    }
}

#[test]
fn an_idle_deployment_uses_under_60_000_commands_a_month() {
    let config = "[counters.views]\ndedupe = '1h'\nuniques = true\npublic = true\n\
                  [rankings.popular]\ncounter = 'views'\nwindow = '7d'\nevery = '5m'";
    let world = World::new(config);
    let changes = || world.sql("SELECT total_changes() AS n")[0]["n"].as_u64().unwrap();
    world.isolate().tick().wait().unwrap();
    let (before, billed) = (changes(), world.billed_commands());
    for _ in 0..60 {
        world.isolate().tick().wait().unwrap();
        world.advance(MINUTE);
    }
    let (commands, rows) =
        ((world.billed_commands() - billed) * 24 * 31, (changes() - before) * 24);
    assert!(commands < 60_000 && rows < 100_000 / 2, "{commands} a month, {rows} a day");
}

#[test]
fn builds_get_the_calls_that_an_idle_queue_did_not_use() {
    let snapshot = |n| format!("[snapshots.s{n}]\nurl = 'https://origin.test/{n}'\n");
    let world = World::new(&(0..10).map(snapshot).chain(["[queues.q]".into()]).collect::<String>());
    let jobs = run_all(&world.isolate());
    assert!(jobs.len() == 13 && jobs.iter().all(|job| job.ends_with("=ok")), "{jobs:?}");
}
