//! Who may share a page, by the kind of request.

use crate::site::{Lines, Site, asking, config, status_of};
use crate::support::{Answer, Sent, World};

const BY_TTL: Lines = &[];
const STATED: Lines = &[("cache-control", "max-age=60")];
const PUBLIC: Lines = &[("cache-control", "public, max-age=60")];
const S_MAXAGE: Lines = &[("cache-control", "s-maxage=60")];

const LIMITED: &str = "\nlimits = [{ name = 'api', by = 'header:X-Shop' }, \
    { name = 'api', by = 'cookie:_gid' }]\n[limits.api]\nlimit = 100000\nper = '1m'";

#[test]
fn each_kind_of_request_takes_and_gives_only_what_the_table_says() {
    let site = Site::of(World::new(&(config("ttl = '1m'") + LIMITED)));
    let kinds = [
        (("sec-fetch-mode", "navigate"), 0),
        (("cookie", "_ga=1; __cf_bm=2"), 0),
        (("hx-request", "true"), 1),
        (("cookie", "sid=1"), 2),
        (("cookie", "_gid=1"), 2),
        (("x-api-key", "1"), 2),
        (("x-shop", "1"), 2),
    ];
    for (level, lines) in [BY_TTL, STATED, PUBLIC, S_MAXAGE].into_iter().enumerate() {
        site.answers(lines);
        for (index, (line, needed)) in kinds.into_iter().enumerate() {
            let [takes, gives] = ["takes", "gives"].map(|name| format!("/{name}/{level}/{index}"));
            let took = site.text(&takes) == site.ask(&takes, &[line]).text();
            let gave = site.ask(&gives, &[line]).text() == site.cold(&gives).text();
            assert_eq!([took, gave], [level >= needed; 2], "{line:?} {lines:?}");
        }
    }
}

#[test]
fn cache_status_names_what_caused_a_bypass() {
    let site = Site::new("ttl = '1m'");
    site.answers(BY_TTL);
    for (line, detail) in [
        (("cookie", "_ga=1; sid=2"), "cookie; cookie=\"sid\""),
        (("hx-request", "true"), "header; header=\"hx-request\""),
    ] {
        assert!(status_of(&site.ask("/missing", &[line])).ends_with(detail));
        site.get("/a");
        assert_eq!(
            status_of(&site.ask("/a", &[line])),
            format!("weir; fwd=bypass; detail={detail}")
        );
    }
}

#[test]
fn tracking_is_ignored_unless_the_cache_opts_out() {
    for (settings, expected) in
        [("ignore_params = ['own']", "v1"), ("ignore_tracking = false", "v2")]
    {
        let site = Site::new(settings);
        site.get("/a");
        site.get("/a");
        assert_eq!(site.text("/a?utm_source=x&fbclid=y&own=1"), expected);
        assert_eq!(
            site.ask("/a", &[("cookie", "_ga=1; __cf_bm=2")]).text() == "v1",
            expected == "v1"
        );
    }
}

#[test]
fn only_private_cookies_make_a_request_personal() {
    let site = Site::new("ttl = '1m'\nprivate_cookies = ['wordpress_logged_in_*']");
    site.on_origin(|sent| Some(Answer::new(200, sent.headers.get("cookie").unwrap_or("guest"))));
    let signed_in = "wp-settings=1; wordpress_logged_in_ab=ann";
    for (cookie, expected) in
        [(signed_in, signed_in), ("theme=dark", "guest"), (signed_in, signed_in), ("a=b", "guest")]
    {
        assert_eq!(site.ask("/a", &[("cookie", cookie)]).text(), expected);
    }
    assert_eq!(site.calls(), 3);
}

#[test]
fn key_headers_tell_pages_apart_and_a_post_reaches_them_all() {
    let site = Site::new("ttl = '1m'\nkey_headers = ['CF-IPCountry', 'X-Theme']");
    site.answers(BY_TTL);
    let all = || {
        let lines = [("cf-ipcountry", "DE"), ("cf-ipcountry", "FR"), ("x-theme", "dark")];
        lines.map(|line| site.isolates(1)[0].send(asking("/a", &[line])).text())
    };
    assert_eq!([all(), all()], [["v1", "v2", "v3"]; 2]);
    site.isolate.send(Sent::new("POST", "/a"));
    assert_eq!(all(), ["v5", "v6", "v7"]);
}

#[test]
fn each_visitor_keeps_their_own_ignored_parameters_through_a_redirect() {
    for status in [301, 302] {
        let site = Site::new("ttl = '1m'");
        site.on_origin(move |_| Some(Answer::new(status, "").with("location", "/new")));
        for query in ["?utm_source=a", "?utm_source=b", ""] {
            let answer = site.get(&format!("/old{query}"));
            assert_eq!(answer.header("location").unwrap(), format!("/new{query}"));
        }
    }
}

#[test]
fn a_redirect_to_the_requested_url_is_never_stored() {
    for (url, location, calls) in [
        ("/a/b?c", "https://site.test/a/b?c", 2),
        ("/a/b?c", "https://origin.test/a/b?c#top", 2),
        ("/a/b?utm_source=x", "b", 2),
        ("/a/b", "/a/b/", 1),
        ("http://site.test/a", "https://site.test/a", 1),
    ] {
        let site = Site::new("ttl = '1m'");
        site.on_origin(move |_| Some(Answer::new(301, "").with("location", location)));
        (0..2).for_each(|_| drop(site.get(url)));
        assert_eq!(site.calls(), calls, "{url} {location}");
    }
}

/// The origin echoes all that it is told of the caller, under each URL's own directives.
fn mix_callers(seed: u64) {
    const NAMES: [&str; 6] =
        ["cookie", "authorization", "x-api-key", "x-shop", "x-session-id", "hx-request"];
    const CONTROLS: [&str; 8] = [
        "",
        "max-age=2",
        "max-age=2, must-revalidate",
        "public",
        "private, max-age=2",
        "max-age=1, stale-while-revalidate=9",
        "public, max-age=2",
        "s-maxage=2",
    ];
    let mut random = fastrand::Rng::with_seed(seed);
    let settings =
        format!("ttl = '2s'\nstale_if_error = '1m'\nshare_authorized = {}", random.bool());
    let (site, mut luck) = (Site::of(World::new(&(config(&settings) + LIMITED))), random.fork());
    site.on_origin(move |sent| {
        let page: usize = sent.url.rsplit('/').next()?.parse().ok()?;
        let echo = NAMES.map(|name| sent.headers.get(name).unwrap_or_default()).join("|");
        let answer = Answer::new(200, echo).with("cache-control", CONTROLS[page % 8]);
        (luck.u8(..20) > 0)
            .then(|| answer.with("vary", ["", "hx-request"][page / 8]).after(luck.u64(..80)))
    });
    let (isolates, mut requests) = (site.isolates(3), Vec::new());
    for _ in 0..400 {
        let page = random.usize(..16);
        let values = NAMES.map(|name| match (name, random.u8(..9)) {
            ("cookie", 0) => format!("sid={}", random.u8(..3)),
            ("cookie", 1) => format!("_ga=1; sid={}", random.u8(..3)),
            ("cookie", 2 | 3) => "_ga=1".into(),
            (_, 0) => random.u8(..3).to_string(),
            _ => String::new(),
        });
        let lines: Vec<_> = NAMES
            .into_iter()
            .zip(values.iter().map(|value| &**value))
            .filter(|line| !line.1.is_empty())
            .collect();
        requests.push((
            isolates[random.usize(..3)].start(asking(&format!("/{page}"), &lines)),
            page,
            values,
        ));
        site.advance(random.u64(..30));
    }
    let mut hits = 0;
    for (pending, page, own) in requests {
        let answer = pending.wait();
        if answer.status != 200 {
            continue;
        }
        let (text, context) =
            (answer.text(), format!("seed {seed}: {own:?} /{page} got {}", answer.text()));
        let is_shared = answer.header("age").is_some();
        let plain =
            |value: &str| value.trim_start_matches("_ga=1").trim_start_matches("; ").to_owned();
        let (got, own): (Vec<_>, _) =
            (text.split('|').map(plain).collect(), own.map(|value| plain(&value)));
        assert!(page % 8 >= 6 || got[..5] == own[..5], "{context}");
        assert!(got[5] == own[5] || (page < 8 && CONTROLS[page].contains("age")), "{context}");
        assert!(!is_shared || !text.contains("_ga"), "{context}");
        hits += usize::from(status_of(&answer).contains("hit"));
    }
    assert!(hits > 50, "seed {seed}: {hits}");
}

#[test]
fn no_reply_that_is_not_marked_shared_reaches_a_caller_with_other_credentials() {
    (0..6).for_each(mix_callers);
}
