//! Banned addresses, and what an operator sees of the clients that were refused.

use serde_json::{Value, json};
use weir_platform::time::{MINUTE, SECOND};

use crate::support::Sent;
use crate::{ORIGIN, admitted, limited, start};

#[test]
fn a_ban_gives_403_on_every_route_that_has_a_limit() {
    let (world, isolate) = start(&format!(
        r#"{ORIGIN}
limits.api = {{ limit = 100, per = "1h" }}
limits.office = {{ limit = 100, per = "1h", allow = ["2001:db8::/32"] }}
caches.pages.ttl = "1h"
routes = [
  {{ path = "/by-key", limits = [{{ name = "api", by = "header:key" }}] }},
  {{ path = "/cached", limits = [{{ name = "api" }}], cache = "pages" }},
  {{ path = "/allowed", limits = [{{ name = "office" }}] }},
  {{ path = "/free", cache = "pages" }},
]"#
    ));
    let preflight = Sent::new("OPTIONS", "/by-key")
        .header("origin", "null")
        .header("access-control-request-method", "PUT");
    let requests = [
        Sent::get("/by-key").header("key", "k"),
        Sent::get("/cached"),
        Sent::get("/allowed"),
        preflight,
        Sent::get("/free"),
    ];
    let statuses = |address| requests.clone().map(|sent| isolate.send(sent.ip(address)).status);
    assert_eq!(statuses("2001:db8:1::7"), [200; 5]);

    world.isolate().api("PUT", "/bans", json!({ "address": "2001:db8:1::/48" }));
    world.advance(SECOND + 1);
    // The preflight passes, or a page could not read the 403 that follows.
    assert_eq!(statuses("2001:db8:1::7"), [403, 403, 403, 200, 200]);
    assert_eq!(statuses("2001:db8:2::7"), [200; 5]);
}

#[test]
fn a_refused_key_is_listed_with_its_route_and_masked_if_it_may_be_a_secret() {
    let long = "0123456789abcdefghijklmnopqrstuv";
    for (by, sent, shown) in [
        (
            "body:email",
            Sent::new("POST", "/").body("email=ada.lovelace@example.com"),
            "ada.lovelace@example.com",
        ),
        ("body:resetCode", Sent::new("POST", "/").body("resetCode=123456"), "…"),
        ("header:x-tenant", Sent::get("/").header("x-tenant", "acme"), "acme"),
        ("header:x-api-key", Sent::get("/").header("x-api-key", "short"), "…"),
        ("cookie:s", Sent::get("/").header("cookie", "s=short"), "…"),
        ("query:id", Sent::get(&format!("/?id={long}")), "0123…stuv"),
        ("param:rest", Sent::get(&format!("/{long}")), "0123…stuv"),
    ] {
        let (world, isolate) = start(&limited(&format!("by = '{by}'")));
        assert_eq!(admitted(&isolate, |_| sent.clone()), 3);
        world.advance(MINUTE);
        let refused = &isolate.api("GET", "/limits/api/refused", Value::Null).json()["keys"][0];
        assert_eq!(
            (&refused["key"], &refused["route"]),
            (&json!(shown), &json!("/{*rest}")),
            "{by}"
        );
    }
}
