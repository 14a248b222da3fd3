//! Pages on other origins, and what a visitor reads in a refusal.

use crate::support::{Fault, Sent};
use crate::{limited, start};

const APP: &str = "https://app.test";

fn call(method: &str) -> Sent {
    Sent::new(method, "/things").ip("192.0.2.1").header("origin", APP)
}

fn preflight() -> Sent {
    call("OPTIONS").header("access-control-request-method", "PUT")
}

#[test]
fn preflights_use_none_of_a_clients_limit() {
    let (_world, isolate) = start(&limited(""));
    let statuses =
        [(); 4].map(|()| (isolate.send(preflight()).status, isolate.send(call("PUT")).status));
    assert_eq!(statuses, [(200, 200), (200, 200), (200, 200), (200, 429)]);
    for name in ["authorization", "cookie", "content-length", "transfer-encoding"] {
        assert_eq!(isolate.send(preflight().header(name, "1")).status, 429, "{name}");
    }
    assert_eq!(isolate.send(call("OPTIONS")).status, 429);
}

#[test]
fn a_preflight_asks_nothing_of_d1() {
    let (world, _) = start(&limited(""));
    world.on_sql(|sql| if sql.contains("limit_ban_list") { panic!("{sql}") } else { Fault::None });
    assert_eq!(world.isolate().send(preflight()).status, 200);
}

#[test]
fn a_shadow_limit_refuses_no_preflight() {
    let limit =
        "limits.api = { algorithm = 'concurrency', limit = 1, lease = '1m', shadow = true }";
    let route = "routes = [{ path = '/', limits = [{ name = 'api' }] }]";
    let (_world, isolate) = start(&format!("{}\n{limit}\n{route}", crate::ORIGIN));
    assert!((0..130).all(|_| isolate.send(preflight()).status == 200));
}

#[test]
fn preflights_cannot_flood_the_origin() {
    for methods in ["", "methods = ['PUT'],"] {
        let (world, _) = start(&limited("").replace("path =", &format!("{methods} path =")));
        for isolate in world.isolates(50) {
            (0..6).for_each(|_| drop(isolate.send(preflight())));
        }
        // The address's allowance, and then one for each call of the largest plan.
        assert_eq!(world.origin_calls().len(), 120 + 7);
        assert_eq!(world.isolate().send(preflight().ip("192.0.2.2")).status, 200);
        assert_eq!(world.isolate().send(call("PUT")).status, 200);
    }
}

#[test]
fn a_page_on_another_origin_can_read_weirs_refusals_and_headers() {
    let (world, isolate) =
        start(&limited("").replace("limit = 3", "limit = 2, deny = ['10.0.0.1']"));
    let admitted = isolate.send(call("GET"));
    assert_eq!(admitted.header("access-control-allow-origin"), None, "that is the origin's choice");
    assert!(admitted.header("access-control-expose-headers").unwrap().contains("RateLimit,"));

    world.on_origin(|_| None);
    for (status, sent) in
        [(502, call("GET")), (429, call("GET")), (403, call("GET").ip("10.0.0.1"))]
    {
        let answer = isolate.send(sent);
        assert_eq!(
            (answer.status, answer.header("access-control-allow-origin")),
            (status, Some(APP))
        );
        assert_eq!(answer.header("access-control-allow-credentials"), Some("true"));
        assert!(answer.header("access-control-expose-headers").unwrap().contains("Retry-After"));
    }
}

#[test]
fn a_visitor_reads_no_internals() {
    let daily = "limit = 1, per = '1d', algorithm = 'fixed-window', on_outage = 'deny'";
    let (world, isolate) = start(&limited("").replace("limit = 3, per = \"1h\"", daily));
    world.advance(43_807_000);
    isolate.send(call("GET"));
    let refusal = isolate.send(call("GET").header("accept", "text/html"));
    assert_eq!(refusal.header("retry-after"), Some("42593"));
    assert!(refusal.text().contains("<p>Try again in about 12 hours.</p>"));

    world.fail_redis(Fault::Fail);
    let outage = isolate.send(call("GET").ip("192.0.2.2"));
    assert_eq!((outage.status, &outage.json()["detail"]), (503, &"Try again shortly.".into()));
}
