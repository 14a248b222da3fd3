//! `by = "body:<field>"`.

use crate::support::Sent;
use crate::{admitted, limited, remaining, start};

const FORM: &str = "application/x-www-form-urlencoded";
const JSON: &str = "application/json; charset=UTF-8";
const MULTIPART: &str = "multipart/form-data; boundary=----Xy";

fn post(content_type: &str, body: impl Into<Vec<u8>>) -> Sent {
    Sent::new("POST", "/login").header("content-type", content_type).body(body)
}

/// Each part is what follows `form-data; `.
fn multipart(parts: &[&str]) -> String {
    let part = |part| format!("------Xy\r\nContent-Disposition: form-data; {part}\r\n");
    parts.iter().map(part).collect::<String>() + "------Xy--\r\n"
}

#[test]
fn every_way_to_send_a_name_is_charged_to_it_and_arrives_intact() {
    let ways = [
        post(FORM, "password=x&username=alice"),
        post(FORM, "user%6eame=+ALICE%0d%0a"),
        post(FORM, "username=%EF%BD%81lice%E2%80%8B"),
        post(FORM, "username=decoy1&username=alice&username=decoy2"),
        post(FORM, "a=1;username=alice"),
        post(FORM, "username%5B0%5D=alice"),
        post(FORM, "+username%00x=alice"),
        Sent::new("POST", "/login?username=alice").body("username=decoy3"),
        post(JSON, "\u{feff} {\"username\": \" Alice\", \"user\": {\"id\": 1}}"),
        post(JSON, r#"{"username": "decoy4", "\u0075sername": "alice", "username": "decoy5"}"#),
        post(JSON, r#"{"UſerName": ["alice"]}"#),
        post(FORM, r#"{"username": "alice", "x": "&username=decoy6&"}"#),
        post(JSON, r#"{"username": "decoy7", "x": "&username=alice&"}"#),
        post("text/plain", r#"{"username": "alice"}"#),
        post(
            MULTIPART,
            multipart(&[
                "name=\"a\"; filename=\"a; b.png\"\r\nContent-Type: image/png\r\n\r\n\0",
                "name=\"username\"\r\n\r\nAlice",
            ]),
        ),
        post(
            "multipart/form-data; charset=utf-8; boundary=\"----Xy\"",
            multipart(&["name=username\r\n\r\nalice"]),
        ),
    ];
    let (world, isolate) = start(&limited("by = 'body:username'"));
    for sent in ways {
        let shown = String::from_utf8_lossy(&sent.body).into_owned();
        assert_eq!(isolate.send(sent.clone()).status, 200, "{shown}");
        assert_eq!(remaining(&isolate, "alice"), 2, "{shown}");
        assert_eq!(world.origin_calls().pop().unwrap().body, sent.body);
        isolate.api("DELETE", "/limits/api?key=alice", serde_json::Value::Null);
    }
}

#[test]
fn a_body_that_could_hide_the_name_never_reaches_the_origin() {
    let utf16: Vec<u8> =
        r#"{"username":"alice"}"#.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let part = |head: &str| post(MULTIPART, multipart(&[&format!("{head}\r\n\r\nalice")]));
    let plain = multipart(&["name=\"username\"\r\n\r\nalice"]);
    let cases = [
        (413, post(FORM, format!("a={}&username=alice", "x".repeat(65_536)))),
        (415, post(JSON, "zipped").header("content-encoding", "gzip")),
        (415, post("application/json", utf16)),
        (415, post(&format!("{FORM}; charset=\"ibm037\""), "a=b")),
        (400, post(JSON, r#"{"username": "alice", "n": NaN}"#)),
        (400, post(JSON, r#"/**/{"username": "alice"}"#)),
        (400, post(JSON, r#"{"username": {"$in": ["alice"]}}"#)),
        (400, post(JSON, "[".repeat(10_000))),
        (400, post(FORM, "username=a&username=b&username=c&username=d&username=alice")),
        (400, post(&format!("{MULTIPART}; boundary=other"), &*plain)),
        (400, post(MULTIPART, plain.replace("\r\n", "\n"))),
        (400, part("name=\"a\"; name=\"username\"")),
        (400, part("name=\"a\"; filename=\"b; name=username\"")),
        (400, part("name*=utf-8''username")),
        (400, part("name=\"user\\name\"")),
        (400, part("name=\"username\"\r\nContent-Transfer-Encoding: quoted-printable")),
        (400, part("name=\"username\"\r\nContent-Type: text/plain; charset=utf-16")),
    ];
    let (world, isolate) = start(&limited("by = 'body:username'"));
    let shadow = world.isolate_with(
        &limited("by = 'body:username'").replace("limit = 3", "limit = 3, shadow = true"),
    );
    for (index, (status, sent)) in cases.into_iter().enumerate() {
        assert_eq!(isolate.send(sent.clone()).status, status, "case {index}");
        assert_eq!(shadow.send(sent).status, 200, "case {index}");
        assert_eq!(world.origin_calls().len(), index + 1);
    }
}

#[test]
fn a_nested_field_is_one_field_in_a_form_and_in_json() {
    let (_world, isolate) = start(&limited("by = 'body:user[email]'"));
    let ways = [
        post(FORM, "user%5Bemail%5D=A%40b.test"),
        post(JSON, r#"{"user": {"email": "a@b.test"}}"#),
    ];
    assert_eq!(admitted(&isolate, |n| ways[n % 2].clone()), 3);
}

#[test]
fn a_request_without_the_field_is_limited_by_address() {
    let (_world, isolate) = start(&limited("by = 'body:username'"));
    let ways = [
        Sent::get("/"),
        post(JSON, ""),
        post(JSON, r#"{"username": null}"#),
        post(FORM, "username=+"),
    ];
    assert_eq!(ways.map(|sent| isolate.send(sent.ip("192.0.2.1")).status), [200, 200, 200, 429]);
    assert_eq!(remaining(&isolate, "192.0.2.1"), 0);
}
