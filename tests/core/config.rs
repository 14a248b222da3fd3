use weir::app::App;
use weir::config::Config;
use weir::gateway::explain::explain;
use weir_platform::config::Span;

const BLOG: &str = r#"origin = "https://origin.test"

[limits.login]
algorithm = "sliding-window"
limit = 5
per = "1h"

[[routes]]
path = "/login"
methods = ["POST"]
limits = [{ name = "login", by = "ip" }]

[[routes]]
path = "/files/{user}/{*rest}"
methods = ["GET"]
limits = [{ name = "login", by = "param:user" }]
"#;

fn explained(text: &str, method: &str, url: &str) -> String {
    explain(&Config::parse(text).unwrap_or_else(|error| panic!("{error}")), method, url)
}

#[test]
fn a_config_reads_the_same_however_it_was_saved_or_typed() {
    let expected =
        "POST /login meets the route /login\n  limit login: 5 per 1h (sliding-window), by address";
    let mut variants = vec![BLOG.into(), format!("\u{feff}{BLOG}"), BLOG.replace('\n', "\r\n")];
    let retyped = [
        ("\"1h\"", "\"1 hour\""),
        ("\"1h\"", "\"1H\""),
        ("\"1h\"", "\" 3600 s \""),
        ("\"1h\"", "\"hour\""),
        ("\"1h\"", "\"60 Minutes\""),
        ("sliding-window", "sliding_window"),
        ("sliding-window", "Sliding Window"),
        ("\"POST\"", "\"post\""),
        ("\"ip\"", "\"IP\""),
    ];
    variants.extend(retyped.map(|(from, to)| BLOG.replace(from, to)));
    for text in variants {
        assert_eq!(explained(&text, "post", "https://site.test/login?next=1"), expected, "{text}");
    }
    let slashed = Config::parse("origin = \"HTTPS://origin.test/\"").unwrap();
    assert_eq!(slashed.origin.as_deref(), Some("https://origin.test"));
}

#[test]
fn a_mistake_is_reported_with_its_line_its_cause_and_the_nearest_name() {
    let cases = [
        (
            "limit = 5",
            "limt = 5",
            "line 5: limits.login.limt: unknown field \"limt\"; did you mean \"limit\"?",
        ),
        ("limit = 5", "", "line 3: limits.login.limit: is required"),
        (
            "limit = 5",
            "limit = \"5\"",
            "line 5: limits.login.limit: must be a whole number, 0 or more, not \"5\"",
        ),
        ("limit = 5", "limit = 5\nlimit = 6", "line 6: duplicate key"),
        (
            "limit = 5",
            "limit = 5\nburst = 6",
            "line 6: limits.login.burst: needs algorithm = \"token-bucket\"",
        ),
        (
            "limit = 5",
            "limit = 5\ndeny = [\"10.0.0.0/33\"]",
            "line 6: limits.login.deny[0]: \"10.0.0.0/33\" is not",
        ),
        ("\"1h\"", "60", "line 6: limits.login.per: 60 is ambiguous without a unit; write \"60s\""),
        (
            "\"1h\"",
            "\"1M\"",
            "line 6: limits.login.per: \"1M\" is ambiguous; write \"1m\" for minutes",
        ),
        ("\"1h\"", "\"0s\"", "line 6: limits.login.per: is 0ms, but must be from 1ms to 366d"),
        (
            "\"1h\"",
            "\"month\"",
            "line 6: limits.login.per: a month needs algorithm = \"fixed-window\"",
        ),
        ("\"1h\"", "1h", "line 6: "),
        (
            "sliding-window",
            "slidng-window",
            "line 4: limits.login.algorithm: unknown value \"slidng-window\"; did you mean \"sliding-window\"?",
        ),
        (
            "name = \"login\", by = \"ip\"",
            "name = \"logn\"",
            "line 11: routes[0].limits[0].name: the limit \"logn\" is not defined; did you mean \"login\"?",
        ),
        (
            "param:user",
            "param:usr",
            "line 16: routes[1].limits[0].by: the path has no parameter \"usr\"; did you mean \"user\"?",
        ),
        ("\"ip\"", "\"header:x y\"", "line 11: routes[0].limits[0].by: unknown value"),
        (
            "\"/login\"",
            "\"/login/*\"",
            "line 9: routes[0].path: \"*\" is not understood; write {id}",
        ),
        ("\"/login\"", "\"/posts/:id\"", "line 9: routes[0].path: \":id\" is not understood"),
        ("\"/login\"", "\"login\"", "line 9: routes[0].path: \"login\" must start with /"),
        (
            "methods = [\"POST\"]",
            "cache = \"pages\"",
            "line 10: routes[0].cache: the cache \"pages\" is not defined; none is defined",
        ),
        ("https://origin.test", "origin.test", "line 1: origin: must start with https://"),
        (
            "[limits.login]",
            "[limit.login]",
            "line 3: limit: unknown field \"limit\"; did you mean \"limits\"?",
        ),
        ("[limits.login]", "[limits.\"log in\"]", "line 3: limits.log in: a name is"),
    ];
    for (from, to, expected) in cases {
        let error =
            Config::parse(&BLOG.replace(from, to)).err().unwrap_or_else(|| panic!("{to} passed"));
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn spans_are_printed_as_they_are_read() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..1000 {
        let span =
            Span(random.u64(..3000) * [1, 1000, 60_000, 3_600_000, 86_400_000][random.usize(..5)]);
        assert_eq!(span.to_string().parse(), Ok(span));
    }
}

#[test]
fn the_first_route_that_takes_the_method_and_the_path_wins() {
    let route_of = |method, url| explained(BLOG, method, url).lines().next().unwrap().to_owned();
    assert!(route_of("GET", "/login").ends_with("meets no route, and passes to the origin"));
    for (method, url) in [("GET", "/files/a"), ("HEAD", "/FILES/a/"), ("GET", "/files/a/b/c")] {
        assert!(route_of(method, url).ends_with("/files/{user}/{*rest}"), "{url}");
    }
    assert!(route_of("GET", "/files").contains("no route"));
    assert!(route_of("GET", "/_weir/v1/health").ends_with("Weir itself"));
}

#[test]
fn a_missing_or_malformed_binding_is_named() {
    let error_with = |changed: &str, value: &str| {
        let binding = |name: &str| match name {
            _ if name == changed => Some(value.into()),
            "UPSTASH_REDIS_REST_URL" => Some("https://redis.test/".into()),
            "UPSTASH_REDIS_REST_TOKEN" | "WEIR_SECRET" => Some("token\n".into()),
            _ => None,
        };
        App::new("", &binding, false).err().unwrap_or_default()
    };
    assert_eq!(error_with("", ""), "");
    assert!(error_with("WEIR_SECRET", "").starts_with("WEIR_SECRET is not set"));
    assert!(
        error_with("UPSTASH_REDIS_REST_URL", "redis://x")
            .starts_with("UPSTASH_REDIS_REST_URL must")
    );
    assert_eq!(
        error_with("CACHE_REDIS_REST_URL", "https://x"),
        "CACHE_REDIS_REST_TOKEN is not set"
    );
    assert!(error_with("WEIR_CONFIG", "nope = 1").starts_with("WEIR_CONFIG line 1"));
}

#[test]
fn the_example_config_is_valid() {
    let text = include_str!("../../weir.toml");
    assert!(explained(text, "POST", "/login").contains("limit login"));
}
