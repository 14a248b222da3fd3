//! Random traffic, purges, evictions and faults, checked against the promises.

use std::cell::RefCell;
use std::rc::Rc;

use serde_json::json;

use crate::site::{Site, config};
use crate::support::{Answer, Fault, Sent, World};

const PAGES: usize = 3;
const MEMORY: u64 = 200;
/// Long enough for isolates to share the stamp through the data centre's cache.
const SHARED_MEMORY: u64 = 1100;

fn run(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let windows = "stale_while_revalidate = '2s'\nstale_if_error = '1h'";
    let memory = if seed.is_multiple_of(3) { SHARED_MEMORY } else { MEMORY };
    let limit = "\nlimits = [{ name = 'many' }]\n[limits.many]\nlimit = 1000\nper = '1m'";
    let settings = config(&format!("memory = '{memory}ms'\n{windows}"));
    let site = Site::of(World::new(&(settings + if seed.is_multiple_of(2) { limit } else { "" })));
    let (isolates, versions) = (site.isolates(3), Rc::new(RefCell::new([0; PAGES])));
    let (current, mut luck) = (versions.clone(), random.fork());
    site.on_origin(move |sent| {
        let page: usize = sent.url.rsplit('/').next()?.parse().ok()?;
        let kind = sent.headers.get("x-kind")?;
        let answer = Answer::new(200, format!("{kind} {}", current.borrow()[page]))
            .with("cache-control", "max-age=2")
            .with("cache-tag", &format!("t{page}"))
            .with("vary", "x-kind");
        (luck.u8(..10) > 0).then(|| answer.after(luck.u64(..600)))
    });
    let mut luck = random.fork();
    site.on_redis(move |_| Fault::Delay { before: luck.u64(..20), after: luck.u64(..20) });

    // For each page, when each purge was acknowledged and the version that it called for.
    let mut purges = vec![vec![(0, 0)]; PAGES];
    let mut requests = Vec::new();
    for _ in 0..300 {
        let (page, isolate) = (random.usize(..PAGES), &isolates[random.usize(..3)]);
        match random.u8(..20) {
            0 | 1 => {
                versions.borrow_mut()[page] += 1;
                let ways = [
                    json!({ "keys": [format!("/{page}")] }),
                    json!({ "paths": [format!("/{page}")] }),
                    json!({ "tags": [format!("t{page}")] }),
                    json!({ "all": true }),
                ];
                let way = random.choice(ways).unwrap();
                assert_eq!(isolate.api("POST", "/caches/pages/purge", way).status, 200);
                purges[page].push((site.now(), versions.borrow()[page]));
            }
            2 => {
                let mut keys = site.keys("weir:cache:*");
                keys.sort();
                random.choice(keys).map(|key| site.redis(&["DEL", &key]));
            }
            _ => {
                let binding =
                    purges[page].iter().rfind(|(at, _)| at + memory <= site.now()).unwrap().1;
                let kind = random.choice(["a", "b"]).unwrap();
                let sent = Sent::get(&format!("/{page}")).header("x-kind", kind);
                requests.push((isolate.start(sent), kind, binding));
            }
        }
        site.advance(random.u64(..120));
    }
    let mut served = 0;
    for (pending, kind, oldest_allowed) in requests {
        let answer = pending.wait();
        if answer.status != 502 {
            let text = answer.text();
            let version: u32 = text.strip_prefix(kind).unwrap().trim().parse().unwrap();
            assert!(version >= oldest_allowed, "seed {seed}: served {text} after {oldest_allowed}");
            served += 1;
        }
    }
    assert!(served > 200 && site.calls() < served, "seed {seed}: {served}, {}", site.calls());
    assert!(site.keys("weir:cache:*").iter().all(|key| site.redis(&["PTTL", key]) != -1));
}

#[test]
fn nothing_purged_is_served_and_no_variant_strays() {
    (0..12).for_each(run);
}

#[test]
fn no_header_text_makes_the_cache_fail() {
    let pieces: Vec<_> =
        "max-age|s-maxage|=|\"|\\|,|;| |9999999999999999999999|0|-|é|*|W/|bytes|//|..|?|#|%|\
        Tue, 01 Jan 2030 00:01:00 GMT|Fri, 31 Dec 9999 23:59:59 GMT|stale-if-error|https:"
            .split('|')
            .collect();
    let mut random = fastrand::Rng::with_seed(7);
    let mut text =
        || (0..random.usize(..6)).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>();
    let site = Site::new("ttl = '1m'");
    for round in 0..500 {
        let names = [
            "cache-control",
            "cdn-cache-control",
            "expires",
            "date",
            "age",
            "vary",
            "etag",
            "location",
        ];
        let chosen = names.iter().cycle().skip(round).step_by(3).take(2);
        let answer =
            chosen.fold(Answer::new(200, "body"), |answer, name| answer.with(name, &text()));
        site.on_origin(move |_| Some(answer.clone()));
        for method in ["GET", "GET", "POST"] {
            let names = ["range", "if-none-match", "if-modified-since", "if-range", "connection"];
            let sent = Sent::new(method, &format!("/{round}")).header(names[round % 5], &text());
            assert!([200, 206, 304, 416].contains(&site.isolate.send(sent).status));
        }
    }
}
