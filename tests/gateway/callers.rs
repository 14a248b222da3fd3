//! One client has one key, and two clients have two.

use crate::support::Sent;
use crate::{admitted, limited, remaining, start};

#[test]
fn every_spelling_of_a_credential_is_one_client() {
    let cases: [(&str, &'static str, &[&str], &str); 3] = [
        (
            "header:authorization",
            "authorization",
            &["Bearer t", "bearer t", "BEARER \t t", "Bearer t x"],
            "Bearer t",
        ),
        (
            "header:authorization",
            "authorization",
            &["Token a=1,  b=2", "TOKEN a=1, b=2"],
            "Token a=1, b=2",
        ),
        (
            "cookie:sid",
            "cookie",
            &["sid=ab", "sid=\"ab\"", "sid=%61b", "sid=x; sid=ab", "sid=ab; sid=y"],
            "ab",
        ),
    ];
    for (by, header, spellings, key) in cases {
        let (_world, isolate) = start(&limited(&format!("by = '{by}'")));
        assert_eq!(
            admitted(&isolate, |n| Sent::get("/").header(header, spellings[n % spellings.len()])),
            3
        );
        assert_eq!((remaining(&isolate, key), remaining(&isolate, &key.to_uppercase())), (0, 3));
    }
}

#[test]
fn ipv6_addresses_that_carry_ipv4_addresses_are_one_client_each() {
    for prefix in ["::ffff:", "64:ff9b::", "::"] {
        let (_world, isolate) = start(&limited(""));
        let status =
            |last| isolate.send(Sent::get("/").ip(&format!("{prefix}192.0.2.{last}"))).status;
        assert_eq!([1, 1, 1, 1, 2].map(status), [200, 200, 200, 429, 200], "{prefix}");
        assert_eq!(remaining(&isolate, "192.0.2.2"), 2);
    }
}

#[test]
fn a_query_parameter_is_charged_under_each_of_its_values() {
    let (_world, isolate) = start(&limited("by = 'query:key'"));
    let queries = ["key=Ab", "%6bey=%41b", "key=x&key=Ab", "key=Ab&key=y", "key=&KEY=Ab"];
    assert_eq!(admitted(&isolate, |n| Sent::get(&format!("/?{}", queries[n % 5]))), 3);
    assert_eq!(admitted(&isolate, |_| Sent::get("/?key=")), 12);
    assert_eq!(isolate.send(Sent::get("/?key=1&key=2&key=3&key=4&key=5")).status, 400);
}

#[test]
fn a_country_is_the_one_that_cloudflare_gives() {
    let (_world, isolate) = start(&limited("by = 'country'"));
    let from = |country: &str| Sent { country: Some(country.into()), ..Sent::get("/") };
    assert_eq!(admitted(&isolate, |n| from(["DE", "FR"][n % 2])), 6);
    assert_eq!(admitted(&isolate, |_| Sent::get("/").header("cf-ipcountry", "DE")), 12);
}
