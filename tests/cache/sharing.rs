//! Who may be given whose response.

use crate::site::{FOR_A_MINUTE, Site, asking, status_of};
use crate::support::{Answer, Sent};

#[test]
fn collapsing_never_shares_a_reply_that_sets_a_cookie() {
    let site = Site::new("");
    site.on_origin(|sent| {
        let cookie = format!("id={}", sent.headers.get("x-user").unwrap());
        let answer = Answer::new(200, cookie.clone()).with("cache-control", "public, max-age=60");
        Some(answer.with("set-cookie", &cookie).with("set-cookie", "b=2").after(50))
    });
    let requests = (0..6).map(|user| asking("/a", &[("x-user", &user.to_string())]));
    for (user, answer) in Site::together(&site.isolates(2), requests).iter().enumerate() {
        let cookies = answer.headers.iter().filter(|(name, _)| *name == "set-cookie");
        assert_eq!(cookies.map(|line| line.1).collect::<Vec<_>>(), [&format!("id={user}"), "b=2"]);
        assert_eq!(answer.text(), format!("id={user}"));
    }
}

#[test]
fn a_page_that_only_the_rule_makes_cacheable_is_not_shared_with_cookies() {
    let site = Site::new("ttl = '1m'");
    site.on_origin(|sent| {
        Some(Answer::new(200, sent.headers.get("cookie").unwrap_or("guest")).after(9))
    });
    let users = ["sid=ann", "sid=bob", "sid=cy"];
    let requests = || users.iter().map(|cookie| asking("/a", &[("cookie", cookie)]));
    for _ in 0..2 {
        let answers = Site::together(&site.isolates(2), requests());
        assert_eq!(answers.iter().map(Answer::text).collect::<Vec<_>>(), users);
        assert_eq!(site.text("/a"), "guest");
    }
    assert_eq!(site.calls(), 7, "guests are still served from the cache");
}

#[test]
fn a_public_page_is_shared_whatever_the_cookies() {
    let site = Site::new("");
    site.answers(&[("cache-control", "public, max-age=60")]);
    assert_eq!(site.ask("/a", &[("cookie", "sid=ann")]).text(), "v1");
    assert_eq!(site.ask("/a", &[("cookie", "sid=bob")]).text(), "v1");
}

#[test]
fn what_the_key_ignores_is_kept_from_the_origin() {
    let site =
        Site::new("ttl = '1m'\nignore_cookies = ['_ga*']\nignore_params = ['utm_*', 'gclid']");
    site.answers(&[]);
    site.ask("/a?utm_source=x&page=2&gclid=1", &[("cookie", "_ga=1; _ga_B=2")]);
    let sent = site.last_call();
    assert_eq!((&*sent.url, sent.headers.get("cookie")), ("https://origin.test/a?page=2", None));
    assert_eq!(site.ask("/a?page=2&utm_term=y", &[("cookie", "_ga=3")]).text(), "v1");
    assert_eq!(site.ask("/a?page=2", &[("cookie", "_ga=3; sid=ann")]).text(), "v2");
    assert_eq!(site.text("/a?page=3"), "v3");
}

#[test]
fn answers_to_authorization_are_shared_only_if_both_sides_say_so() {
    for (settings, control, is_shared) in [
        ("", &[("cache-control", "public, max-age=60")] as &[_], false),
        ("share_authorized = true", FOR_A_MINUTE, false),
        ("share_authorized = true", &[("cache-control", "public, max-age=60")], true),
    ] {
        let site = Site::new(settings);
        site.answers(control);
        site.ask("/a", &[("authorization", "Basic YW5u")]);
        assert_eq!(site.text("/a") == "v1", is_shared, "{settings} {control:?}");
    }
    let site = Site::new("");
    site.get("/a");
    let answer = site.ask("/a", &[("authorization", "Basic YW5u")]);
    assert_eq!(status_of(&answer), "weir; fwd=bypass; detail=authorization");
}

#[test]
fn a_client_can_neither_force_a_miss_nor_poison_a_page() {
    let site = Site::new("");
    let forged =
        ["x-forwarded-host", "forwarded", "x-original-url", "x-forwarded-proto", "x-forwarded-for"];
    let sent =
        forged.iter().fold(Sent::get("/a").ip("192.0.2.1"), |sent, name| sent.header(name, "evil"));
    site.isolate.send(sent);
    assert!(site.last_call().headers.iter().all(|(_, value)| value != "evil"));
    for line in [("cache-control", "no-cache, no-store, max-age=0"), ("pragma", "no-cache")] {
        assert_eq!(site.ask("/a", &[line]).text(), "v1");
    }
    site.ask("/b", &[("connection", "accept-language"), ("accept-language", "de")]);
    assert_eq!(site.text("/b"), "v3");
}

#[test]
fn one_clients_headers_reach_no_other() {
    let site = Site::new("");
    site.answers(&[
        ("cache-control", "max-age=60"),
        ("ratelimit", "\"api\";r=3"),
        ("x-ratelimit-remaining", "3"),
        ("proxy-authenticate", "Basic"),
        ("link", "</a.css>"),
        ("link", "</b.css>"),
    ]);
    assert_eq!(site.get("/a").header("x-ratelimit-remaining"), Some("3"));
    let hit = site.cold("/a");
    let names: Vec<_> = hit.headers.iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["cache-control", "link", "date", "age", "cache-status"]);
    assert_eq!(hit.header("link"), Some("</a.css>, </b.css>"));
}

#[test]
fn scheme_host_path_query_and_version_all_tell_pages_apart() {
    let site = Site::new("");
    let urls = ["/a", "/A", "/a/", "/a?x", "http://site.test/a", "https://other.test/a"];
    for _ in 0..2 {
        assert_eq!(urls.map(|url| site.cold(url).text()), ["v1", "v2", "v3", "v4", "v5", "v6"]);
    }
    let next = site.isolate_with(&crate::site::config("version = 2"));
    assert_eq!(next.send(Sent::get("/a")).text(), "v7");
}

#[test]
fn each_variant_is_filled_once_and_goes_only_to_its_own_requests() {
    let site = Site::new("");
    site.on_origin(|sent| {
        let language = sent.headers.get("accept-language").unwrap_or("none").to_lowercase();
        let answer = Answer::new(200, language).with("vary", "Accept-Language, Accept-Encoding");
        Some(answer.with("cache-control", "max-age=60").after(20))
    });
    let languages = ["en", "de", "EN", "fr", ""];
    for _ in 0..2 {
        let wanted = || languages.iter().cycle().take(40);
        let requests = wanted().enumerate().map(|(index, language)| {
            asking("/a", &[("accept-language", language), ("accept-encoding", &index.to_string())])
        });
        for (answer, language) in Site::together(&site.isolates(3), requests).iter().zip(wanted()) {
            assert_eq!(answer.text(), language.to_lowercase());
        }
    }
    assert_eq!((site.text("/a"), site.calls()), ("none".into(), 5));
}

#[test]
fn forwarding_headers_are_dropped_by_kind_but_the_address_is_kept() {
    let site = Site::new("");
    let forged = [
        "x_forwarded_host",
        "x_forwarded_for",
        "x-forwarded-protocol",
        "x-forwarded-path",
        "x-original-uri",
        "x-url-scheme",
        "front-end-https",
        "x-forwarded-for",
    ];
    site.isolate.send(asking("/a", &forged.map(|name| (name, "evil"))).ip("192.0.2.1"));
    let seen = site.last_call().headers;
    assert!(seen.iter().all(|(_, value)| value != "evil"));
    assert_eq!(seen.get("x-forwarded-for"), Some("192.0.2.1"));
}
