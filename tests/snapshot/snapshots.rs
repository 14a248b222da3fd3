use serde_json::Value;
use weir::config::Config;
use weir_platform::time::{MINUTE, SECOND};

use crate::support::{Answer, Fault, Isolate, Sent, World};

const CONFIG: &str = r#"
origin = "https://origin.test"
[snapshots.report]
url = "/reports/sales?year=2030"
keep = "30m"
fallback = "[]"
[[routes]]
path = "/report"
snapshot = "report"
"#;

fn built(body: Vec<u8>) -> (World, Isolate) {
    let world = World::new(CONFIG);
    let answer = Answer::new(200, body).with("content-type", "text/csv").with("set-cookie", "a=b");
    world.on_origin(move |_| Some(answer.clone()));
    world.isolate().tick().wait().unwrap();
    let isolate = world.isolate();
    (world, isolate)
}

fn get(isolate: &Isolate) -> Answer {
    isolate.api("GET", "/snapshots/report", Value::Null)
}

#[test]
fn a_cold_stampede_gets_the_fallback_and_spares_the_origin() {
    let world = World::new(CONFIG);
    let isolate = world.isolate();
    let pending: Vec<_> = (0..50).map(|_| isolate.start(Sent::get("/report"))).collect();
    for answer in pending.into_iter().map(|one| one.wait()) {
        assert_eq!((answer.status, &*answer.text()), (200, "[]"));
        assert_eq!(answer.header("weir-degraded"), Some("1"));
        assert_eq!(answer.header("content-type"), Some("application/json"));
    }
    assert_eq!((world.origin_calls().len(), world.trips(), world.queries()), (0, 1, 1));
    assert_eq!(get(&world.isolate_with(&CONFIG.replace("fallback", "#"))).status, 503);
}

#[test]
fn any_bytes_up_to_the_limit_come_back_as_they_were() {
    let body: Vec<u8> = (0..=255).cycle().take(1 << 20).collect();
    let (world, isolate) = built(body.clone());
    assert_eq!(world.origin_calls()[0].url, "https://origin.test/reports/sales?year=2030");
    world.advance(90 * SECOND);
    for answer in [get(&isolate), get(&isolate), isolate.send(Sent::get("/report"))] {
        assert!(answer.body == body);
        let headers =
            ["content-type", "age", "set-cookie", "weir-degraded"].map(|name| answer.header(name));
        assert_eq!(headers, [Some("text/csv"), Some("90"), None, None]);
    }
    world.on_origin(|_| Some(Answer::new(200, "new")));
    world.isolate().api("POST", "/cron", Value::Null);
    assert_eq!(get(&isolate).text(), "new");
}

#[test]
fn a_bad_reply_keeps_the_last_good_copy_for_keep() {
    let (world, isolate) = built(b"good".into());
    let cut_short = Answer { is_cut_short: true, ..Answer::new(200, "half") };
    for (answer, cause) in [
        (Some(Answer::new(500, "oops")), "answered 500"),
        (Some(Answer::new(302, "")), "answered 302"),
        (Some(Answer::new(200, vec![0; (1 << 20) + 1])), "over 1048576 bytes"),
        (Some(Answer::new(200, "late").after(MINUTE)), "more than 20s"),
        (Some(cut_short), "ended early"),
        (None, "could not be reached"),
    ] {
        world.on_origin(move |_| answer.clone());
        let run = isolate.api("POST", "/cron", Value::Null);
        assert!(run.status == 500 && run.text().contains(cause), "{}", run.text());
        assert_eq!(get(&isolate).text(), "good");
    }
    world.advance_to(crate::support::START + 30 * MINUTE);
    assert_eq!(get(&isolate).text(), "good");
    world.advance(1);
    assert_eq!(get(&isolate).text(), "[]");
}

#[test]
fn it_is_rebuilt_while_either_store_is_down() {
    let (world, isolate) = built(b"first".into());
    get(&isolate);
    world.advance(5 * MINUTE);
    world.fail_redis(Fault::Fail);
    world.on_origin(|_| Some(Answer::new(200, "second")));
    assert!(world.isolate().tick().wait().unwrap_err().contains("built and kept in D1"));
    assert_eq!(get(&isolate).text(), "second");
    world.fail_redis(Fault::None);
    assert_eq!(get(&isolate).text(), "second", "Redis's older copy does not come back");

    world.advance(MINUTE);
    world.fail_sql(Fault::Fail);
    world.on_origin(|_| Some(Answer::new(200, "third")));
    assert!(world.isolate().tick().wait().is_err());
    assert_eq!(get(&isolate).text(), "third");
}

#[test]
fn a_bad_snapshot_is_refused_with_its_cause() {
    for (settings, cause) in [
        ("url = '/report'", "url: must be a whole URL, since `origin` is not set"),
        ("url = 'report'", "url: starts with no /, so it must start with https://"),
        ("url = 'https://a.test/r'\nkeep = '10ms'", "keep: is 10ms, but must be from 1s"),
        ("url = 'https://a.test/r'\ntimeout = '2m'", "timeout: is 2m, but must be"),
    ] {
        let error = Config::parse(&format!("[snapshots.s]\n{settings}")).err().unwrap();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_short_keep_ends_a_copy_only_once_a_rebuild_has_failed() {
    let world = World::new(&CONFIG.replace("30m", "30s"));
    let isolate = world.isolate();
    let rebuild = |status| {
        world.on_origin(move |_| Some(Answer::new(status, "good")));
        world.isolate().api("POST", "/cron", Value::Null);
        get(&isolate).text()
    };
    rebuild(200);
    world.advance(5 * MINUTE);
    assert_eq!(get(&isolate).text(), "good");
    assert_eq!([500, 200, 500].map(rebuild), ["[]", "good", "good"]);
    world.advance(31 * SECOND);
    assert_eq!((&*get(&isolate).text(), &*rebuild(200)), ("[]", "good"));
    world.advance(11 * MINUTE);
    assert_eq!(get(&isolate).text(), "[]", "cron has stopped");
}
