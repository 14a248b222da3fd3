//! What is stored, and for how long.

use crate::site::{Site, with};
use crate::support::{Answer, Sent};

/// The test's clock starts at this time.
const NOW: &str = "Tue, 01 Jan 2030 00:00:00 GMT";
const IN_A_MINUTE: &str = "Tue, 01 Jan 2030 00:01:00 GMT";

/// A response's header lines, and the seconds for which it is reused.
type Case = (Vec<(&'static str, &'static str)>, u64);

fn check(settings: &str, status: u16, cases: Vec<Case>) {
    for (index, (lines, seconds)) in cases.into_iter().enumerate() {
        let site = Site::new(settings);
        let (path, answer) = (format!("/{index}"), with(Answer::new(status, ""), &lines));
        site.on_origin(move |_| Some(answer.clone()));
        site.get(&path);
        let is_reused_after = |millis: u64| {
            let (isolate, calls) = (site.isolates(1).remove(0), site.calls());
            isolate.set_skew(millis as i64);
            isolate.send(Sent::get(&path));
            site.calls() == calls
        };
        assert!(
            seconds == 0 || is_reused_after(seconds * 1000 - 1),
            "{status} {lines:?} ends early"
        );
        assert!(!is_reused_after(seconds * 1000), "{status} {lines:?} lasts too long");
    }
}

fn control(cases: &[(&'static str, u64)]) -> Vec<Case> {
    cases.iter().map(|(value, seconds)| (vec![("cache-control", *value)], *seconds)).collect()
}

#[test]
fn cache_control_in_its_odd_and_invalid_spellings() {
    let cases = control(&[
        ("max-age=60", 60),
        ("Public,MAX-AGE=0060", 60),
        ("max-age=\"60\"", 60),
        ("max-age=60, max-age=5", 60),
        ("max-age=60, s-maxage=5", 5),
        ("s-maxage=60, max-age=0", 60),
        ("x=\"a\\\", max-age=60\", max-age=5", 5),
        ("max-age=99999999999999999999999", 30 * 86_400),
        ("max-age=60, no-store, must-understand", 60),
        ("max-age=0", 0),
        ("max-age=-60", 0),
        ("max-age=6.0", 0),
        ("max-age='60'", 0),
        ("max-age =60", 0),
        ("max-age", 0),
        ("Private, max-age=60", 0),
        ("private; max-age=60", 0),
        ("private=\"x\", max-age=60", 0),
        ("max-age=60, x=\", private", 0),
        ("max-age=60, NO-STORE", 0),
        ("max-age=60, No-Cache", 0),
    ]);
    check("ttl = '1h'", 200, cases);
}

#[test]
fn expires_counts_from_date() {
    let expires = |value, seconds| (vec![("date", NOW), ("expires", value)], seconds);
    let cases = vec![
        expires(IN_A_MINUTE, 60),
        expires("Tuesday, 01-Jan-30 00:01:00 GMT", 60),
        expires("Tue Jan  1 00:01:00 2030", 60),
        expires("TUE, 01 jan 2030 00:01:00 gmt", 60),
        expires(NOW, 0),
        expires("0", 0),
        expires("Tue, 01 Jan 2030 00:01:00 UTC", 0),
        expires("Tue, 01 Jan 2030 0:01:00 GMT", 0),
        (vec![("expires", IN_A_MINUTE), ("expires", IN_A_MINUTE)], 0),
        (vec![("date", "soon"), ("expires", IN_A_MINUTE)], 60),
        (vec![("date", "Tue, 01 Jan 2030 00:00:50 GMT"), ("expires", IN_A_MINUTE)], 10),
        (vec![("expires", "0"), ("cache-control", "max-age=9")], 9),
    ];
    check("ttl = '1h'", 200, cases);
}

#[test]
fn time_spent_elsewhere_is_taken_off() {
    let aged =
        |name, value, seconds| (vec![("cache-control", "max-age=60"), (name, value)], seconds);
    let cases = vec![
        aged("age", "45", 15),
        aged("age", "45, 0", 15),
        aged("age", "60", 0),
        aged("age", "99999999999999999999", 0),
        aged("age", "-45", 60),
        aged("age", "4.5", 60),
        aged("date", "Mon, 31 Dec 2029 23:59:20 GMT", 20),
    ];
    check("", 200, cases);
}

#[test]
fn a_valid_cdn_cache_control_comes_first() {
    let both = |targeted, general, seconds| {
        (vec![("cdn-cache-control", targeted), ("cache-control", general)], seconds)
    };
    let cases = vec![
        both("max-age=60", "no-store", 60),
        both("max-age=5", "s-maxage=60", 5),
        both("private", "max-age=60", 0),
        both("no-cache", "max-age=60", 0),
        both("max-age=60, %%", "max-age=5", 5),
        both("max-age=\"60\"", "max-age=5", 5),
        both("no-store, %%", "max-age=5", 0),
        both("unknown", "private", 0),
        (vec![("cdn-cache-control", "max-age=0"), ("expires", IN_A_MINUTE)], 0),
    ];
    check("ttl = '1h'", 200, cases);
}

#[test]
fn the_rule_speaks_only_when_the_origin_does_not() {
    check("", 200, vec![(vec![], 0), (vec![("cache-control", "public")], 0)]);
    let cases = vec![
        (vec![], 30),
        (vec![("pragma", "no-cache")], 0),
        (vec![("content-type", "text/event-stream")], 0),
        (vec![("vary", "accept, *")], 0),
    ];
    check("ttl = '30s'", 200, cases);
    for (status, seconds) in [(301, 30), (302, 0), (403, 0), (404, 10), (410, 10), (500, 0)] {
        check("ttl = '30s'", status, vec![(vec![], seconds)]);
    }
}

#[test]
fn any_status_can_be_stored_unless_it_answers_one_request() {
    for (statuses, seconds) in [([204, 299, 307, 400, 503], 60), ([206, 304, 412, 416, 429], 0)] {
        for status in statuses {
            check("", status, control(&[("max-age=60", seconds)]));
        }
    }
    check("", 599, control(&[("max-age=60", 60), ("max-age=60, no-store, must-understand", 0)]));
}
