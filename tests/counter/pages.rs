//! Which key a page's view counts under, and who may see that key.

use serde_json::{Value, json};
use weir_platform::time::MINUTE;

use crate::support::{Answer, Isolate, Sent, World};
use crate::{flush, total};

const CONFIG: &str = r#"
origin = "https://origin.test"
[counters.views]
public = true
[counters.once]
dedupe = "1h"
public = true
[rankings.popular]
counter = "views"
window = "7d"
top = 2
[[routes]]
path = "/popular.json"
ranking = "popular"
[[routes]]
path = "/posts/{id}"
count = { counter = "views", key = "{id}" }
[[routes]]
path = "/once/{id}"
count = { counter = "once", key = "{id}" }
[[routes]]
path = "/wiki/{*rest}"
count = { counter = "views", lower_case = true }
[[routes]]
path = "/{*rest}"
count = { counter = "views" }
"#;

fn pairs(list: &Value, number: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| json!([item["key"], item[number]])).collect()
}

fn keyless_total(isolate: &Isolate, counter: &str, key: &str) -> Value {
    isolate.send(Sent::get(&format!("/_weir/v1/counters/{counter}?key={key}"))).json()["values"]
        [key]
        .take()
}

#[test]
fn one_page_has_one_key_and_a_visitor_cannot_choose_it() {
    let world = World::new(CONFIG);
    let isolate = world.isolate();
    for path in [
        "/caf%C3%A9",
        "/caf%c3%a9/",
        "/cafe%CC%81",
        "/Caf%C3%A9",
        "/posts/%E9t%E9",
        "/posts/%e0t%e0",
        "/posts/na%69ve/",
        "/posts/spam%2F..%2Fa",
        "/posts/spam%5c%2e%2e%5ca",
        "/wiki/%C3%89t%C3%A9",
        "/Wiki/%C3%A9T%C3%A9",
    ] {
        assert_eq!(isolate.send(Sent::get(path)).status, 200);
    }
    let keys = isolate.api("GET", "/counters/views/keys", Value::Null).json();
    let expected = json!([
        ["%E0t%E0", 1],
        ["%E9t%E9", 1],
        ["/Café", 1],
        ["/café", 3],
        ["/wiki/été", 2],
        ["naive", 1]
    ]);
    assert_eq!(pairs(&keys["keys"], "total"), expected);
}

#[test]
fn a_key_is_hidden_until_a_visitor_without_credentials_is_served_and_then_counts_in_full() {
    let world = World::new(CONFIG);
    world.on_origin(|_| Some(Answer::new(200, "").with("cache-control", "no-cache, private")));
    let isolate = world.isolate();
    let view = |id: &str, cookie: &str| {
        isolate.send(Sent::get(&format!("/posts/{id}")).header("cookie", cookie))
    };
    (0..5).for_each(|_| _ = view("draft", "laravel_session=1"));
    ["a", "a", "b"].into_iter().for_each(|id| _ = isolate.send(Sent::get(&format!("/posts/{id}"))));
    for _ in 0..2 {
        assert_eq!(
            (total(&isolate, "views", "draft"), keyless_total(&isolate, "views", "draft")),
            (5, json!(0))
        );
        let badge = isolate.send(Sent::get("/_weir/v1/counters/views/badge.svg?key=draft"));
        assert!(badge.text().contains(">0</text>"));
        // A correction must not show the key.
        isolate.api("PUT", "/counters/views", json!({ "key": "draft", "value": 5 }));
        flush(&isolate);
        world.advance(MINUTE);
    }
    let keyless = || pairs(&isolate.send(Sent::get("/popular.json")).json()["items"], "score");
    assert_eq!(keyless(), json!([["a", 2], ["b", 1]]));
    let with_key = isolate.api("GET", "/rankings/popular", Value::Null).json();
    assert_eq!(
        with_key["items"],
        json!([{ "key": "draft", "score": 5 }, { "key": "a", "score": 2 }])
    );

    isolate.send(Sent::get("/posts/draft"));
    flush(&isolate);
    view("draft", "laravel_session=2");
    flush(&isolate);
    world.advance(MINUTE);
    assert_eq!(
        (keyless(), keyless_total(&isolate, "views", "draft")),
        (json!([["draft", 7], ["a", 2]]), json!(7))
    );
}

#[test]
fn totals_that_are_copied_to_another_counter_keep_their_private_keys_hidden() {
    let world = World::new(CONFIG);
    let isolate = world.isolate();
    isolate.send(Sent::get("/posts/draft").header("cookie", "session=1"));
    isolate.send(Sent::get("/posts/a"));
    let keys = isolate.api("GET", "/counters/views/keys", Value::Null).json()["keys"].take();
    assert_eq!(
        keys,
        json!([{ "key": "a", "total": 1 }, { "key": "draft", "total": 1, "private": true }])
    );
    let copy = |item: &Value| json!({ "key": item["key"], "value": 1, "private": item["private"] });
    isolate.api("PUT", "/counters/once", keys.as_array().unwrap().iter().map(copy).collect());
    let shown = || ["a", "draft"].map(|key| keyless_total(&world.isolate(), "once", key));
    assert_eq!(shown(), [1, 0]);

    isolate.api("PUT", "/counters/once", json!({ "key": "draft", "value": 2, "private": false }));
    world.advance(MINUTE);
    assert_eq!(shown(), [1, 2]);
}

#[test]
fn a_repeat_visit_without_credentials_makes_its_key_public_too() {
    let world = World::new(CONFIG);
    let isolate = world.isolate();
    for is_signed_in in [true, false] {
        let sent = Sent::get("/once/a");
        isolate.send(if is_signed_in { sent.header("authorization", "Basic eDp5") } else { sent });
        // So many that the flush empties the buffer.
        isolate.api(
            "POST",
            "/counters/views",
            (0..70).map(|n| json!({ "key": n.to_string() })).collect(),
        );
        flush(&isolate);
        world.advance(MINUTE);
        assert_eq!(keyless_total(&isolate, "once", "a"), u8::from(!is_signed_in));
    }
}
