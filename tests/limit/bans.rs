//! Bans, as the limits see them. The gateway's tests cover the 403.

use serde_json::{Value, json};
use weir_platform::time::{MINUTE, SECOND};

use crate::support::{Fault, Isolate};
use crate::{all_stored, peek, rule, start};

fn config() -> String {
    rule("sliding-window", 1_000_000, "1h")
}

fn ban(isolate: &Isolate, address: &str) {
    let answer = isolate.api("PUT", "/bans", json!({ "address": address }));
    assert_eq!(answer.status, 200, "{}", answer.text());
}

/// Makes a check from this address, of the key that all addresses share.
pub fn is_banned(isolate: &Isolate, address: &str) -> bool {
    let address = address.parse().ok();
    let verdict = isolate.invoke(async move |app, cx| {
        let check = app.limits.new_check(app.limits.find("api").unwrap(), "k", 1);
        app.limits.admit(&cx, &[check], address).await.unwrap()
    });
    verdict.wait().is_banned
}

#[test]
fn a_ban_covers_exactly_its_network_and_charges_nothing() {
    let (world, isolate) = start(&config());
    ["203.0.113.6 ", "198.51.100.0/23", "2001:db8:0:100::/57"]
        .iter()
        .for_each(|one| ban(&isolate, one));
    for address in ["203.0.113.6", "198.51.100.0", "198.51.101.255", "2001:db8:0:17f::1"] {
        assert!(is_banned(&world.isolate(), address), "{address}");
    }
    assert_eq!(peek(&isolate)["recorded"], false);
    for address in
        ["203.0.113.7", "198.51.102.0", "198.51.99.255", "2001:db8:0:180::", "cb00:7106::"]
    {
        let before = (world.billed_commands() + 3, world.trips() + 1, world.queries());
        assert!(!is_banned(&world.isolate(), address), "{address}");
        assert_eq!((world.billed_commands(), world.trips(), world.queries()), before);
    }
    assert!(["203.0.113", "cb007106", "db8"].iter().all(|text| !all_stored(&world).contains(text)));
}

#[test]
fn bans_are_listed_removed_and_expire() {
    let (world, isolate) = start(&config());
    ban(&isolate, "192.0.2.9/24");
    world.advance(SECOND);
    let brief = json!({ "address": "192.0.2.1", "ttl_ms": MINUTE, "note": "a <flood>" });
    let brief = isolate.api("PUT", "/bans", brief).json();
    assert_eq!(brief["expires_at"], "2030-01-01T00:01:01.000Z");
    let list = || isolate.api("GET", "/bans", Value::Null).json()["bans"].clone();
    assert_eq!((&list()[0], &list()[1]["address"]), (&brief, &json!("192.0.2.0/24")));
    assert!(!all_stored(&world).contains("flood"));

    let other = world.isolate();
    assert!(is_banned(&other, "192.0.2.2"));
    let remove = || {
        isolate.api("DELETE", "/bans?address=192.0.2.0/24", Value::Null).json()["removed"].clone()
    };
    assert_eq!([remove(), remove()], [true, false]);
    world.advance(SECOND);
    assert_eq!(["192.0.2.1", "192.0.2.2"].map(|address| is_banned(&other, address)), [true, false]);
    world.advance(MINUTE);
    assert_eq!((is_banned(&other, "192.0.2.1"), list()), (false, json!([])));
}

#[test]
fn a_ban_survives_a_wipe_and_an_outage() {
    let (world, isolate) = start(&config());
    ban(&isolate, "192.0.2.1");
    world.redis(&["FLUSHALL"]);
    assert!(is_banned(&world.isolate(), "192.0.2.1"));
    world.advance(100);
    let before = world.queries();
    assert!(is_banned(&world.isolate(), "192.0.2.1"));
    assert_eq!(world.queries(), before, "Redis has the list again");
    world.fail_redis(Fault::Fail);
    assert_eq!(
        ["192.0.2.1", "192.0.2.2"].map(|one| is_banned(&world.isolate(), one)),
        [true, false]
    );
}

#[test]
fn a_ban_reaches_an_isolate_that_admits_from_memory() {
    for config in [config(), rule("sliding-window", 1, "1h") + "shadow = true"] {
        let (world, isolate) = start(&config);
        let for_a_second = |address| {
            let visit = |_: &u32| {
                world.advance(2);
                is_banned(&isolate, address)
            };
            (0..500).filter(visit).count()
        };
        for_a_second("192.0.2.1");
        ban(&world.isolate(), "192.0.2.1");
        let before = world.trips();
        assert_eq!(for_a_second("192.0.2.2"), 0);
        assert_eq!(for_a_second("192.0.2.1"), 500);
        assert!(world.trips() - before < 15, "neither visitor costs a trip each time");
    }
}

#[test]
fn bad_input_and_too_many_bans_are_refused() {
    let (world, isolate) = start(&config());
    for (body, field) in [
        (json!({ "address": "example.com" }), "address"),
        (json!({ "address": "192.0.2.0/33" }), "address"),
        (json!({ "address": "192.0.2.1", "ttl_ms": 0 }), "ttl_ms"),
        (json!({ "address": "192.0.2.1", "note": "é".repeat(501) }), "note"),
    ] {
        assert_eq!(isolate.api("PUT", "/bans", body).json()["field"], field);
    }
    ban(&isolate, "192.0.2.1");
    world.sql(
        "WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n WHERE i < 1999)
         INSERT INTO limit_bans
         SELECT i, '', printf('%.6s6%032x:ffffffffffff', entries, i), 9e15 FROM n, limit_ban_list",
    );
    ban(&isolate, "192.0.2.1");
    assert_eq!(isolate.api("PUT", "/bans", json!({ "address": "192.0.2.2" })).status, 409);
    assert_eq!(["192.0.2.1", "192.0.2.2"].map(|one| is_banned(&isolate, one)), [true, false]);
}

#[test]
fn a_ban_under_an_earlier_secret_matches_nobody_and_goes_with_the_next_change() {
    let (world, isolate) = start(&config());
    ban(&isolate, "0.0.0.0/0");
    let world = world.bind("WEIR_SECRET", &"new".repeat(16));
    let isolate = world.isolate();
    assert!(!is_banned(&isolate, "192.0.2.1"));
    ban(&isolate, "192.0.2.1");
    assert!(is_banned(&isolate, "192.0.2.1"));
    assert_eq!(world.sql("SELECT count(*) AS rows FROM limit_bans"), json!([{ "rows": 1 }]));
}
