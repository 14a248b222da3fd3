use serde_json::json;
use weir_platform::time::{HOUR, MINUTE, SECOND};

use crate::support::{Fault, Isolate, Sent, World};
use crate::{CONFIG, add, flush, start, stored, total};

const BROWSER: &str =
    "Mozilla/5.0 (Linux; Android 13; CUBOT P80) Chrome/120.0 Mobile Safari/537.36";

fn view(isolate: &Isolate, path: &str, address: &str) {
    let sent = Sent::get(path).ip(address).header("user-agent", BROWSER);
    assert_eq!(isolate.send(sent).status, 200);
}

#[test]
fn views_are_readable_at_once_here_and_within_30_ms_elsewhere() {
    let (world, isolate) = start();
    (0..3).for_each(|_| view(&isolate, "/plain/a", "192.0.2.1"));
    world.advance(30);
    assert_eq!(total(&world.isolate(), "plain", "a"), 3);
    view(&isolate, "/plain/a", "192.0.2.1");
    assert_eq!(total(&isolate, "plain", "a"), 4);
    view(&isolate, "/plain/a", "192.0.2.1");
    flush(&isolate);
    assert_eq!(stored(&world), 5);
    world.advance(MINUTE);
    assert_eq!(total(&isolate, "plain", "a"), 5);
}

#[test]
fn a_visitor_is_an_address_or_an_ipv6_network_and_is_never_stored() {
    let (world, isolate) = start();
    let addresses =
        ["192.0.2.1", "::ffff:192.0.2.1", "192.0.2.2", "2001:db8::1", "2001:db8:0:5a::2"];
    for address in addresses {
        view(&isolate, "/posts/a", address);
        view(&world.isolate(), "/posts/a", address);
    }
    flush(&isolate);
    assert_eq!(stored(&world), 3);
    let marks = |world: &World| world.redis(&["ZRANGE", "weir:counters:marks", "0", "-1"]);
    view(&isolate, "/posts/b", "192.0.2.1");
    world.advance(SECOND);
    let log = world.redis(&["XRANGE", "weir:counters:log", "-", "+"]);
    let kept = [marks(&world).to_string(), log.to_string(), world.keys("*").concat(), world.log()]
        .concat();
    assert!(!kept.contains("192.0.2") && !kept.contains("2001:db8"), "{kept}");

    let other = World::new(CONFIG).bind("WEIR_SECRET", "another-secret-0123456789-0123456789");
    view(&other.isolate(), "/posts/a", "192.0.2.1");
    flush(&other.isolate());
    let marks = marks(&other);
    let mut marks = marks.as_array().unwrap().iter().map(|mark| mark.as_str().unwrap());
    let is_receipt = |mark: &str| mark.bytes().all(|byte| byte.is_ascii_hexdigit());
    assert!(marks.all(|mark| mark == "#version" || is_receipt(mark) || !kept.contains(mark)));
}

#[test]
fn a_repeat_view_counts_again_after_the_dedupe() {
    let (world, isolate) = start();
    for wait in [HOUR - SECOND, SECOND, 0] {
        view(&isolate, "/posts/a", "192.0.2.1");
        world.advance(wait);
    }
    assert_eq!(total(&isolate, "views", "a"), 2);
}

#[test]
fn visitors_cannot_take_the_apis_share_of_redis() {
    let (world, isolate) = start();
    view(&isolate, "/posts/old", "192.0.2.1");
    total(&isolate, "views", "old");
    let trimmed_at = world.now().to_string();
    world.redis(&[
        "HSET",
        "weir:counters",
        "#bytes",
        "33554432",
        "#marks_count",
        "400000",
        "#marks_trimmed_at",
        &trimmed_at,
    ]);
    let marks = world.redis(&["ZCARD", "weir:counters:marks"]);
    view(&isolate, "/posts/new", "192.0.2.2");
    view(&isolate, "/posts/old", "192.0.2.2");
    assert_eq!((total(&isolate, "views", "old"), total(&isolate, "views", "new")), (2, 0));
    assert_eq!(world.redis(&["ZCARD", "weir:counters:marks"]), marks);
    assert!(world.log().contains("views: too many counts are waiting"));
    let visit = || add(&isolate, "views", json!({ "key": "new", "visitor": "ann" }));
    assert_eq!([visit(), visit()], [1, 0]);
}

#[test]
fn bots_and_prefetches_count_only_with_count_bots() {
    let world = World::new(&CONFIG.replace("uniques = true", "count_bots = true"));
    let isolate = world.isolate();
    let headers = [
        ("user-agent", "Mozilla/5.0 (compatible; Googlebot/2.1)"),
        ("user-agent", "facebookexternalhit/1.1"),
        ("user-agent", "Mozilla/5.0 HeadlessChrome/120.0"),
        ("sec-purpose", "prefetch;prerender"),
        ("purpose", "Prefetch"),
        ("next-router-prefetch", "1"),
    ];
    for (index, (name, value)) in headers.into_iter().enumerate() {
        for path in ["/plain/a", "/posts/a"] {
            isolate.send(Sent::get(path).ip(&format!("192.0.2.{index}")).header(name, value));
        }
    }
    assert_eq!((total(&isolate, "plain", "a"), total(&isolate, "views", "a")), (0, 6));
}

#[test]
fn a_busy_isolate_spends_a_few_commands_on_many_views() {
    let world = World::new(&CONFIG.replace("uniques = true", ""));
    let isolate = world.isolate();
    for n in 0..1000 {
        view(&isolate, &format!("/posts/{n}"), "192.0.2.1");
        world.advance(1);
    }
    flush(&isolate);
    assert_eq!(stored(&world), 1000);
    assert!(world.billed_commands() < 250, "{}", world.billed_commands());
}

#[test]
fn views_outlast_an_outage_and_count_once() {
    for fault in
        [Fault::Fail, Fault::LoseReply, Fault::Hang, Fault::Delay { before: 900, after: 0 }]
    {
        let (world, isolate) = start();
        add(&isolate, "plain", json!({ "key": "other" }));
        world.fail_redis(fault);
        for n in 0..100 {
            let before = world.now();
            view(&isolate, "/plain/a", "192.0.2.1");
            view(&isolate, "/posts/a", &format!("192.0.2.{}", n % 40));
            assert_eq!(world.now(), before);
            world.advance(400);
        }
        world.fail_redis(Fault::None);
        view(&isolate, "/plain/a", "192.0.2.1");
        world.advance(5 * SECOND);
        world.isolate().tick().wait().unwrap();
        let other = world.isolate();
        assert_eq!(
            (total(&other, "plain", "a"), total(&other, "views", "a")),
            (101, 40),
            "{fault:?}"
        );
    }
}

#[test]
fn views_outlive_their_isolates_in_a_long_outage_and_count_once() {
    for fault in [Fault::Fail, Fault::LoseReply, Fault::Hang] {
        let (world, isolate) = start();
        add(&isolate, "plain", json!({ "key": "other" }));
        world.fail_redis(fault);
        for n in 0..70 {
            let isolate = world.isolate();
            view(&isolate, "/plain/a", "192.0.2.1");
            view(&isolate, "/posts/a", &format!("192.0.2.{}", n % 40));
            world.advance(30 * SECOND);
            isolate.kill();
        }
        world.advance(3 * HOUR);
        assert!(world.isolate().tick().wait().is_err());
        world.fail_redis(Fault::None);
        // This run sends views that it cannot take out of the outbox, so the next sends them again.
        world.on_sql(|sql| match sql.contains("DELETE FROM counter_outbox") {
            true => Fault::Fail,
            false => Fault::None,
        });
        assert!(world.isolate().tick().wait().is_err());
        world.fail_sql(Fault::None);
        world.advance(3 * HOUR);
        (0..2).for_each(|_| world.isolate().tick().wait().unwrap());
        assert_eq!(world.sql("SELECT * FROM counter_outbox"), json!([]));
        let totals = (total(&isolate, "plain", "a"), total(&isolate, "views", "a"));
        assert_eq!(totals, (70, 40), "{fault:?}");
    }
}

/// Leaves each view in a row of the outbox, and brings Redis back.
fn view_in_an_outage(world: &World, paths: impl Iterator<Item = String>) {
    world.fail_redis(Fault::Fail);
    let isolate = world.isolate();
    for path in paths {
        view(&isolate, &path, "192.0.2.1");
        world.advance(10 * SECOND);
    }
    world.fail_redis(Fault::None);
}

#[test]
fn one_run_on_the_free_plan_takes_hundreds_of_rows_from_the_outbox() {
    let (world, _) = start();
    view_in_an_outage(&world, (0..500).map(|n| format!("/plain/{n}")));
    assert_eq!(world.sql("SELECT count(*) AS rows FROM counter_outbox"), json!([{ "rows": 500 }]));
    world.isolate().tick().wait().unwrap();
    assert_eq!(stored(&world), 500);
}

#[test]
fn the_outbox_is_sent_in_smaller_pages_after_runs_that_were_cut_short() {
    let (world, _) = start();
    view_in_an_outage(&world, (0..300).map(|n| format!("/plain/{n}")));
    let dies_in_outbox = |fault| {
        world.on_sql(move |sql| match sql.contains("DELETE FROM counter_outbox") {
            true => fault,
            false => Fault::None,
        });
        world.isolate().tick();
        world.advance(MINUTE);
    };
    (0..4).for_each(|_| dies_in_outbox(Fault::DieBefore));
    dies_in_outbox(Fault::DieAfter);
    let left = world.sql("SELECT count(*) AS rows FROM counter_outbox")[0]["rows"].as_u64();
    assert!((280..300).contains(&left.unwrap()), "{left:?}");
    world.fail_sql(Fault::None);
    (0..4).for_each(|_| world.isolate().tick().wait().unwrap());
    assert_eq!(stored(&world), 300);
}

#[test]
fn a_view_from_the_outbox_is_a_repeat_of_one_that_overtook_it() {
    let (world, isolate) = start();
    world.advance_to((world.now() / HOUR + 1) * HOUR - MINUTE);
    view_in_an_outage(&world, ["/posts/a".into()].into_iter());
    world.advance(2 * MINUTE);
    view(&isolate, "/posts/a", "192.0.2.1");
    isolate.tick().wait().unwrap();
    assert_eq!(total(&isolate, "views", "a"), 1);
}

#[test]
fn an_erase_covers_the_views_in_the_outbox() {
    let (world, isolate) = start();
    view_in_an_outage(&world, ["/plain/a".into(), "/plain/b".into()].into_iter());
    assert_eq!(isolate.api("DELETE", "/counters/plain?key=a", json!(null)).status, 200);
    isolate.tick().wait().unwrap();
    assert_eq!(["a", "b"].map(|key| total(&isolate, "plain", key)), [0, 1]);
}

#[test]
fn views_wait_in_memory_when_the_outbox_is_full() {
    let (world, isolate) = start();
    world.sql("INSERT INTO counter_outbox VALUES (1, 'a', 'junk'), (2000000000, 'b', 'junk')");
    world.fail_redis(Fault::Fail);
    view(&isolate, "/plain/a", "192.0.2.1");
    let queries = world.queries();
    world.advance(MINUTE);
    assert_eq!(world.queries() - queries, 1);
    assert_eq!(world.sql("SELECT count(*) AS rows FROM counter_outbox"), json!([{ "rows": 2 }]));
    world.fail_redis(Fault::None);
    isolate.tick().wait().unwrap();
    assert_eq!(total(&isolate, "plain", "a"), 1);
    assert!(world.log().contains("a damaged row of the outbox was skipped"));
}

#[test]
fn views_are_dropped_aloud_when_too_many_too_old_or_too_long() {
    let (world, isolate) = start();
    view(&isolate, &format!("/plain/{}", "x".repeat(513)), "192.0.2.1");
    assert!(world.log().contains("plain: a key is over 512 bytes"));
    world.advance(MINUTE);

    world.fail_redis(Fault::Fail);
    world.fail_sql(Fault::Fail);
    (0..14_000).for_each(|n| view(&isolate, &format!("/plain/{n:0512}"), "192.0.2.1"));
    assert!(world.log().contains("plain: too many are waiting for Redis"));
    world.advance(MINUTE);
    world.fail_redis(Fault::None);
    world.fail_sql(Fault::None);
    for _ in 0..6 {
        view(&isolate, "/plain/a", "192.0.2.1");
        world.advance(SECOND);
    }
    flush(&isolate);
    assert!((13_107..13_114).contains(&stored(&world)), "{}", stored(&world));

    world.fail_redis(Fault::LoseReply);
    world.fail_sql(Fault::Fail);
    view(&isolate, "/plain/old", "192.0.2.1");
    world.advance(2 * HOUR);
    world.age_keys(2 * HOUR);
    world.fail_redis(Fault::None);
    world.fail_sql(Fault::None);
    assert_eq!(total(&isolate, "plain", "old"), 1, "its receipt is gone, so it is not sent again");
    assert!(world.log().contains("Redis stayed away for an hour"));
}

#[test]
fn weir_keeps_a_counter_of_its_own() {
    let (world, isolate) = start();
    let count = async |app: &'static weir::app::App, cx| {
        app.counters
            .internal()
            .add_in_background(&cx, vec![("hits".into(), 2), ("hits".into(), 3)]);
        app.counters
            .internal()
            .totals(&cx, &["hits"], weir_counter::Audience::KeyHolder)
            .await
            .unwrap()
            .values
    };
    assert_eq!(isolate.invoke(count).wait(), [5]);
    flush(&isolate);
    assert_eq!(
        world.sql("SELECT counter, count FROM counter_series"),
        json!([{ "counter": "_weir", "count": 5 }])
    );
}
