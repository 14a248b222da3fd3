//! What the origin is told, and what of its answer reaches the client.

use serde_json::json;

use crate::support::{Answer, Sent, World};
use crate::{ORIGIN, start};

const SECRET: &str = "origin-secret-0123456789";
const ROUTES: &str = r#"
limits.api = { limit = 100, per = "1m" }
caches.pages = { ttl = "1m", stale_if_error = "1h" }
routes = [{ path = "/cached/{*rest}", cache = "pages" }, { path = "/limited", limits = [{ name = "api" }] }]
"#;
const PATHS: [&str; 3] = ["/unmatched", "/limited", "/cached/page"];

#[test]
fn the_origin_learns_the_true_host_and_scheme_and_never_the_clients() {
    let forged = [
        "x-forwarded-host",
        "x-forwarded-proto",
        "x_forwarded_host",
        "x-forwarded_proto",
        "x-forwarded-port",
        "x-forwarded-ssl",
        "forwarded",
        "weir-origin-secret",
    ];
    for origin in [ORIGIN, ""] {
        let (world, isolate) = start(&[origin, ROUTES].concat());
        for path in PATHS {
            let sent = Sent::get(&format!("http://site.test:8080{path}"))
                .header("connection", "x-forwarded-host, x-forwarded-proto");
            isolate.send(forged.iter().fold(sent, |sent, name| sent.header(name, "forged")));
            let seen = world.origin_calls().pop().unwrap().headers;
            assert_eq!(seen.get("x-forwarded-host"), Some("site.test:8080"));
            assert_eq!(seen.get("x-forwarded-proto"), Some("http"));
            assert!(seen.iter().all(|(_, value)| value != "forged"), "{seen:?}");
        }
    }
}

#[test]
fn the_secret_goes_with_every_request_to_the_origin_and_to_no_other_host() {
    let config = r#"
snapshots.path = { url = "/prices", every = "1m" }
snapshots.whole = { url = "https://origin.test/stock", every = "1m" }
snapshots.lookalike = { url = "https://origin.test.other.test/", every = "1m" }
snapshots.port = { url = "https://origin.test:8443/", every = "1m" }
queues.own = { push = "/jobs" }
queues.other = { push = "https://hooks.test/jobs" }
"#;
    let world = World::new(&[ORIGIN, config, ROUTES].concat())
        .bind("WEIR_ORIGIN_SECRET", SECRET)
        .bind("WEIR_WEBHOOK_SECRET", "whsec_MDEyMzQ1Njc4OTAxMjM0NTY3ODkwMTIzNDU2Nzg5MDE=");
    let isolate = world.isolate();
    for path in PATHS {
        let sent = Sent::get(path).header("weir-origin-secret", "forged");
        isolate.send(sent.header("connection", "weir-origin-secret"));
    }
    for queue in ["own", "other"] {
        let reply = isolate.api("POST", &format!("/queues/{queue}/jobs"), json!({ "payload": 1 }));
        assert_eq!(reply.status, 200, "{}", reply.text());
    }
    isolate.tick().wait().unwrap();
    world.advance(1000);

    let calls = world.origin_calls();
    assert_eq!(calls.len(), 9);
    for Sent { url, headers, .. } in calls {
        let sent = Vec::from_iter(headers.iter().filter(|line| line.0 == "weir-origin-secret"));
        let expected =
            url.starts_with("https://origin.test/").then_some(("weir-origin-secret", SECRET));
        assert_eq!(sent, expected.as_slice(), "{url}");
    }
    isolate.send(Sent::new("TRACE", "/"));
    assert_eq!(world.origin_calls().pop().unwrap().headers.get("weir-origin-secret"), None);
}

#[test]
fn cloudflares_statuses_for_a_dead_origin_bring_the_stale_page() {
    let (world, isolate) = start(&[ORIGIN, ROUTES].concat());
    isolate.send(Sent::get("/cached/page"));
    for status in 520..=530 {
        world.advance(61_000);
        world.on_origin(move |_| Some(Answer::new(status, "Cloudflare's error page")));
        assert_eq!(isolate.send(Sent::get("/cached/page")).text(), "page", "{status}");
        assert_eq!(isolate.send(Sent::get("/unmatched")).status, status);
    }
    assert!(world.log().contains("the origin could not be reached (520)"));
}

#[test]
fn cookies_for_the_origins_host_are_usable_on_the_public_one() {
    let (world, isolate) = start(&[ORIGIN, ROUTES].concat());
    let cookies = [
        "a=1; Domain=origin.test; Path=/",
        "b=2; Expires=Tue, 01 Jan 2030 00:00:00 GMT",
        "c=3; domain=site.test",
    ];
    let answer =
        cookies.iter().fold(Answer::new(200, ""), |answer, line| answer.with("set-cookie", line));
    world.on_origin(move |_| Some(answer.clone()));
    for path in PATHS {
        let headers = isolate.send(Sent::get(path)).headers;
        let got = headers.iter().filter(|line| line.0 == "set-cookie").map(|line| line.1);
        assert_eq!(Vec::from_iter(got), ["a=1; Path=/", cookies[1], cookies[2]], "{path}");
    }
}

#[test]
fn a_redirect_to_the_origin_stays_on_the_public_host() {
    let (world, isolate) = start(ORIGIN);
    for (location, expected) in [
        ("https://ORIGIN.test/next?a=1", "https://site.test/next?a=1"),
        ("http://origin.test/next", "https://site.test/next"),
        ("//origin.test/next", "https://site.test/next"),
        ("https://origin.test.other.test/", "https://origin.test.other.test/"),
    ] {
        world.on_origin(move |_| Some(Answer::new(302, "").with("location", location)));
        assert_eq!(isolate.send(Sent::get("/")).header("location"), Some(expected));
    }
}
