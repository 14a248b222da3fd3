use serde_json::{Value, json};
use weir_platform::time::{MINUTE, SECOND};

use crate::support::{Answer, Fault, World};
use crate::{CONFIG, run_all};

#[test]
fn overlapping_runs_do_a_job_once() {
    let world = World::new(CONFIG);
    world.on_origin(|_| Some(Answer::new(200, "report").after(SECOND)));
    // This one learns what is due, and goes on only after the others have finished.
    let mut delay = Fault::Delay { before: 0, after: 10 * SECOND };
    world.on_sql(move |_| std::mem::replace(&mut delay, Fault::None));
    let runs: Vec<_> = world.isolates(4).iter().map(|isolate| isolate.tick()).collect();
    world.advance(10);
    assert!(run_all(&world.isolate()).contains(&"snapshot:report=busy".into()));
    runs.into_iter().for_each(|run| run.wait().unwrap());
    assert_eq!(world.origin_calls().len(), 1);
}

#[test]
fn a_killed_run_does_not_block_the_next() {
    let world = World::new(CONFIG);
    world.on_sql(|sql| if sql.contains("AS score") { Fault::DieAfter } else { Fault::None });
    world.isolate().tick();
    world.advance(MINUTE);
    world.fail_sql(Fault::None);
    let isolate = world.isolate();
    isolate.tick().wait().unwrap();
    let ranking = isolate.api("GET", "/rankings/popular", Value::Null).json();
    assert_eq!(ranking["built_at"], "2030-01-01T00:01:00.000Z");
}

#[test]
fn a_late_run_cannot_overwrite_a_newer_result() {
    let world = World::new(CONFIG);
    let mut delay = Fault::Delay { before: 0, after: 2 * MINUTE };
    world.on_sql(move |sql| match sql.contains("AS score") {
        true => std::mem::replace(&mut delay, Fault::None),
        false => Fault::None,
    });
    let late = world.isolate().tick();
    world.advance(MINUTE);
    let isolate = world.isolate();
    isolate.api("POST", "/counters/views", json!({ "key": "new" }));
    isolate.tick().wait().unwrap();
    late.wait().unwrap();
    for fault in [Fault::None, Fault::Fail] {
        world.fail_redis(fault);
        let ranking = world.isolate().api("GET", "/rankings/popular", Value::Null).json();
        assert_eq!(ranking["items"], json!([{ "key": "new", "score": 1 }]));
    }
}

#[test]
fn a_job_that_kills_its_run_goes_last_and_is_reported_once_its_lease_ends() {
    let world = World::new(&format!("{CONFIG}[queues.q]").replace("7d\"", "7d\"\nevery = '1m'"));
    world.on_sql(|sql| if sql.contains("AS score") { Fault::DieAfter } else { Fault::None });
    let last_run = |name: &str| {
        let runs = world
            .isolate()
            .invoke(async |app, cx| weir::cron::last_runs(app.config, &cx).await.unwrap());
        runs.wait().into_iter().find(|run| run.name == name)
    };
    world.isolate().tick();
    world.advance(SECOND);
    assert!(last_run("ranking:popular").is_none(), "it may still be running");
    for _ in 0..3 {
        world.advance(MINUTE);
        assert!(last_run("ranking:popular").unwrap().error.unwrap().contains("did not finish"));
        let started = world.now();
        world.isolate().tick();
        world.advance(SECOND);
        assert!(last_run("queues").unwrap().ran_at >= started);
    }
    assert_eq!(world.origin_calls().len(), 1);
}
