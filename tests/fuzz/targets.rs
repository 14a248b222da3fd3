//! Each way in for text that Weir parses, with samples and with what must hold for any input.

use std::cell::Cell;

use crate::support::Headers;
use weir::config::Config;
use weir::gateway::explain::explain;

use crate::support::{ADMIN_KEY, Answer, Fault, Isolate, Sent, World};

const SITE: &str = include_str!("site.toml");
const CALLS: &str = include_str!("calls.txt");

pub struct Target {
    pub samples: fn(&Site) -> Vec<String>,
    pub run: fn(&Site, &str),
}

/// A deployment in which every feature has been used.
pub struct Site {
    world: World,
    isolate: Isolate,
    visits: Cell<u32>,
}

impl Site {
    pub fn new() -> Self {
        let world = World::new(SITE);
        let isolate = world.isolate();
        for answer in use_features(&isolate, |_| true) {
            assert!(matches!(answer.status, 200..300 | 409), "a bad sample: {}", answer.text());
        }
        Self { world, isolate, visits: Cell::new(0) }
    }
}

/// `line` is a method, a path and a body.
fn call(isolate: &Isolate, line: &str) -> Answer {
    let mut words = line.splitn(3, ' ');
    let [method, path, body] = [(); 3].map(|()| words.next().unwrap_or_default());
    let sent = Sent::new(method, &format!("/_weir/v1{path}")).body(body);
    isolate.send(sent.header("authorization", &format!("Bearer {ADMIN_KEY}")))
}

fn use_features(isolate: &Isolate, is_wanted: impl Fn(&str) -> bool) -> Vec<Answer> {
    assert_eq!(isolate.send(Sent::get("/posts/2")).status, 200);
    CALLS.lines().filter(|line| is_wanted(line)).map(|line| call(isolate, line)).collect()
}

fn assert_sendable(headers: &Headers) {
    for (name, value) in headers.iter() {
        assert!(!value.contains(['\r', '\n', '\0']), "{name}: {value:?}");
    }
}

pub const CONFIG: Target = Target {
    samples: |_| vec![SITE.into(), include_str!("../../weir.toml").into()],
    run: |_, text| match Config::parse(text) {
        Ok(config) => assert!(!explain(&config, "GET", "https://site.test/posts/1").is_empty()),
        Err(cause) => assert!(cause.contains("line "), "{cause}"),
    },
};

/// With Redis and D1 well, no input may look like an outage.
pub const API: Target = Target {
    samples: |_| CALLS.lines().map(String::from).collect(),
    run: |site, line| {
        let answer = call(&site.isolate, line);
        assert!(answer.status < 500, "{}\n{}", answer.text(), site.world.log());
        assert_eq!(answer.header("weir-degraded"), None, "{}", site.world.log());
        assert_sendable(&answer.headers);
    },
};

const EXCHANGES: [&str; 5] = [
    "GET /posts/1?utm_a=1&b=2\ncookie: _ga=1; sid=7\ncf-connecting-ip: 2001:db8::1\n\n200\n\
     cache-control: public, max-age=60, stale-while-revalidate=5\nage: 3\ncache-tag: a, b",
    "GET /a/%2e%2E/b;c\nrange: bytes=1-3\nif-range: \"v1\"\naccept-language: en\n\n200\n\
     cdn-cache-control: max-age=5\netag: \"v1\"\nvary: Accept-Language\ncontent-encoding: gzip",
    "HEAD /top.json\nif-none-match: W/\"v1\", *\nx-api-key: 192.0.2.1/8\n\n404\nconnection: a, b",
    "GET /c\nif-modified-since: Tue, 01 Jan 2030 00:00:00 GMT\nrange: bytes=-2\n\n200\n\
     expires: Tue, 01 Jan 2030 01:00:00 GMT\ndate: Tue, 01 Jan 2030 00:00:00 GMT\n\
     last-modified: Mon, 31 Dec 2029 00:00:00 GMT\ncache-control: no-cache=\"a\", s-maxage=9",
    "POST /d\nauthorization: Basic eDp5\n\n303\nlocation: ../posts/1?b=2\n\
     content-location: https://site.test/c\ncache-control: Private, max-age=60\nset-cookie: a=1",
];

/// The first line, and those of the rest that the runtime would take as headers.
fn read_head(head: &str) -> (&str, Headers) {
    let mut lines = head.split(['\r', '\n', '\0']);
    let (first, mut headers) = (lines.next().unwrap_or_default(), Headers::default());
    for (name, value) in lines.filter_map(|line| line.split_once(':')) {
        if !name.is_empty() && name.chars().all(|c| c.is_ascii_lowercase() || c == '-') {
            headers.append(name.to_owned(), value.trim().to_owned());
        }
    }
    (first, headers)
}

fn is_plainly_private(headers: &Headers) -> bool {
    let control = headers.get("cache-control").unwrap_or_default().to_ascii_lowercase();
    let prohibits = control.split(',').any(|word| matches!(word.trim(), "private" | "no-store"));
    let is_plain = !control.contains('"') && headers.get("cdn-cache-control").is_none();
    (prohibits && is_plain) || headers.get("set-cookie").is_some()
}

/// A request and the origin's response, as HTTP writes them.
pub const PAGE: Target = Target {
    samples: |_| EXCHANGES.map(String::from).into(),
    run: |site, exchange| {
        let (request, response) = exchange.split_once("\n\n").unwrap_or((exchange, ""));
        let ((line, headers), (status, stated)) = (read_head(request), read_head(response));
        let (method, path) = line.split_once(" /").unwrap_or(("GET", line));
        let status = status.parse().ok().filter(|status| (200..600).contains(status));
        site.visits.update(|visits| visits + 1);
        let url = format!("https://{}.site.test/{path}", site.visits.get());
        let is_private = is_plainly_private(&stated);
        for body in ["first", "second", "third"] {
            let page =
                Answer { headers: stated.clone(), ..Answer::new(status.unwrap_or(200), body) };
            site.world.on_origin(move |sent| {
                assert!(sent.url.starts_with("https://origin.test/base/"), "{}", sent.url);
                Some(page.clone())
            });
            let sent = Sent { headers: headers.clone(), ..Sent::new(method, &url) };
            let answer = site.isolate.send(sent);
            assert_sendable(&answer.headers);
            assert_eq!(answer.header("weir-degraded"), None, "{}", site.world.log());
            assert!(!is_private || body == "first" || answer.body != b"first", "shared");
            if body == "second" {
                site.world.advance(6000);
            }
        }
    },
};

fn stored_values(site: &Site) -> Vec<String> {
    let mut samples = Vec::new();
    for key in site.world.keys("*") {
        let read = |command| site.world.redis(&[command, &key]);
        if read("TYPE") == "string" {
            samples.push(format!("{key}\t\t{}", read("GET").as_str().unwrap()));
        } else if read("TYPE") == "hash" {
            let words: Vec<String> = serde_json::from_value(read("HGETALL")).unwrap();
            samples.extend(words.chunks(2).map(|pair| format!("{key}\t{}\t{}", pair[0], pair[1])));
        }
    }
    samples.sort();
    samples
}

/// A Redis key, a field if it is a hash, and a value, with tabs between.
pub const STORED: Target = Target {
    samples: stored_values,
    run: |site, input| {
        let [key, field, value] = input.splitn(3, '\t').collect::<Vec<_>>()[..] else { return };
        let write = "redis.pcall(ARGV[1] == '' and 'SET' or 'HSET', KEYS[1], \
                     unpack(ARGV, ARGV[1] == '' and 2 or 1))";
        site.world.redis(&["EVAL", write, "1", key, field, value]);
        let feature = key.split(':').nth(1).unwrap_or("?").replace("plan", "limit");
        let is_wanted = |line: &str| line.contains(&feature) || line.contains("cron");
        use_features(&site.world.isolate(), is_wanted);
    },
};

const REPLIES: [&str; 6] = [
    r#"[{"result": [["ok", 1, "2 3", null, [4, "5"]], 2]}]"#,
    r#"[{"result": [[1, 2, 3, 4, 5, 6], [1, 2, 3], 2]}, {"result": [["a", "1"], 1]}]"#,
    r#"[{"result": ["1 1893456000000 ab text/plain\nAAEC", null, "7 5:2"]}]"#,
    r#"[{"result": [["!error", "OOM command not allowed"], 1]}]"#,
    r#"[{"error": "NOSCRIPT No matching script"}]"#,
    r#"{"error": "ERR max requests limit exceeded"}"#,
];

/// The body of every reply from Redis.
pub const REPLY: Target = Target {
    samples: |_| REPLIES.map(String::from).into(),
    run: |site, body| {
        site.world.fail_redis(Fault::Reply(200, body.to_owned().leak()));
        site.visits.update(|visits| visits + 1);
        let line = CALLS.lines().cycle().nth(site.visits.get() as usize);
        use_features(&site.world.isolate(), |other| Some(other) == line);
    },
};
