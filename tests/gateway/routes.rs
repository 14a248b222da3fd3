//! Which route a request meets, and routes that none can.

use weir::config::Config;
use weir::gateway::explain::explain;

use crate::support::Sent;
use crate::{ORIGIN, admitted, start};

fn config(routes: &str) -> String {
    let routes = routes.replace("LIMITED", r#"limits = [{ name = "api", by = "route" }]"#);
    format!(
        "{ORIGIN}limits.api = {{ limit = 3, per = \"1h\" }}\ncaches.pages.ttl = \"1h\"\nroutes = [{routes}]"
    )
}

#[test]
fn a_pattern_can_cover_the_extensions_that_rails_accepts() {
    let (_world, isolate) = start(&config(r#"{ path = "/login{.format}", LIMITED }"#));
    let spellings =
        ["/login", "/login.json", "/LOGIN.x/", "/login%2Exml", "/login.", "/login.a;b.c"];
    assert_eq!(admitted(&isolate, |n| Sent::get(spellings[n % 6])), 3);
    assert_eq!(admitted(&isolate, |_| Sent::get("/logins")), 12);
}

#[test]
fn a_route_can_ask_for_a_host() {
    let routes = r#"{ host = "API.site.test", path = "/{*rest}", LIMITED }, { host = "*.site.test", path = "/{*rest}", LIMITED }"#;
    let (_world, isolate) = start(&config(routes));
    let on = |hosts: &[&str]| {
        admitted(&isolate, |n| Sent::get(&format!("https://{}/a", hosts[n % hosts.len()])))
    };
    assert_eq!(on(&["api.site.test", "api.site.test.", "api.site.test:8443"]), 3);
    assert_eq!(on(&["a.site.test", "b.c.site.test"]), 3);
    assert_eq!(on(&["site.test", "mysite.test"]), 12);
}

#[test]
fn no_spelling_of_a_query_dodges_its_route() {
    let routes = r#"{ path = "/", query = { do = "view" } }, { path = "/", query = { do = "login" }, LIMITED }"#;
    let (_world, isolate) = start(&config(routes));
    let queries = [
        "do=login",
        "a&%64o=%6cogin",
        "do=view&do=login",
        "do=login&do=view",
        "DO=login",
        "do=LOGIN",
    ];
    assert_eq!(admitted(&isolate, |n| Sent::get(&format!("/?{}", queries[n % 6]))), 3);
    assert_eq!(admitted(&isolate, |n| Sent::get(["/", "/?do=view", "/?undo=login"][n % 3])), 12);
}

#[test]
fn a_change_purges_the_page_of_a_route_with_a_host_and_a_query() {
    let routes = r#"{ host = "site.test", path = "/", query = { p = "*" }, methods = ["GET"], cache = "pages" }"#;
    let (world, isolate) = start(&config(routes));
    for method in ["GET", "GET", "POST", "GET", "GET"] {
        isolate.send(Sent::new(method, "/?p=7"));
        world.advance(10);
    }
    let methods = world.origin_calls().into_iter().map(|sent| sent.method);
    assert_eq!(Vec::from_iter(methods), ["GET", "POST", "GET"]);
}

#[test]
fn explain_reads_the_host_and_the_query() {
    let config =
        Config::parse(&config(r#"{ host = "a.test", path = "/", query = { p = "*" } }"#)).unwrap();
    assert_eq!(
        explain(&config, "get", "https://A.test?p=1#top"),
        "GET / meets the route a.test/?p=*"
    );
    assert!(explain(&config, "get", "https://a.test/?q=1").contains("meets no route"));
    assert!(explain(&config, "get", "/?p=1").contains("give a whole URL"));
}

#[test]
fn a_route_that_no_request_can_reach_is_refused_with_those_in_its_way() {
    let error = |routes| Config::parse(&config(routes)).err().unwrap_or_default();
    for (routes, dead, in_the_way) in [
        (r#"{ path = "/{*rest}" }, { path = "/login" }"#, "/login", "/{*rest}"),
        (r#"{ path = "/A/{id}" }, { path = "/a/new/", methods = ["GET"] }"#, "/a/new/", "/A/{id}"),
        (r#"{ path = "/a", methods = ["get"] }, { path = "/a", methods = ["head"] }"#, "/a", "/a"),
        (
            r#"{ host = "*.a.test", path = "/" }, { host = "b.a.test", path = "/" }"#,
            "b.a.test/",
            "*.a.test/",
        ),
        (r#"{ path = "/", query.p = "*" }, { path = "/", query.p = "1" }"#, "/?p=1", "/?p=*"),
        (
            r#"{ path = "/{a}", methods = ["GET"] }, { path = "/{b}", methods = ["PUT"] }, { path = "/c", methods = ["GET", "PUT"] }"#,
            "/c",
            "/{a} and /{b}",
        ),
    ] {
        let expected =
            format!("the route {dead} is unreachable: all its requests go to {in_the_way},");
        assert!(error(routes).contains(&expected), "{}", error(routes));
    }
    for routes in [
        r#"{ path = "/login" }, { path = "/{*rest}" }"#,
        r#"{ path = "/{*rest}", methods = ["GET"] }, { path = "/login" }"#,
        r#"{ path = "/a/{id}" }, { path = "/a/{*rest}" }"#,
        r#"{ host = "a.test", path = "/" }, { path = "/", query.p = "1" }, { path = "/" }"#,
    ] {
        assert_eq!(error(routes), "");
    }
    assert!(
        error(r#"{ host = "https://a.test", path = "/" }"#).contains("no scheme, port or path")
    );
}
