use serde_json::{Value, json};

use crate::support::{API_KEY, Sent};
use crate::{Queue, both_kinds, numbers, payloads, receipts};

#[test]
fn a_job_that_kills_its_worker_becomes_a_dead_letter() {
    both_kinds("attempts = 3\nlease = '1s'", |queue| {
        let id = queue.add(json!({ "payload": "poison" }))["id"].clone();
        for attempt in 1..=3 {
            assert_eq!(queue.claim_one()["attempt"], attempt);
            queue.world.advance(1000);
        }
        let letter = json!({
            "id": id, "attempts": 3, "died_at": "2030-01-01T00:00:03.000Z",
            "error": "the lease ended with no answer", "payload": "poison",
        });
        assert_eq!(queue.get("/dead"), json!({ "jobs": [letter], "next": null }));
        assert!(queue.claim(1).is_empty());
    });
}

#[test]
fn dead_letters_are_paged_redriven_and_deleted() {
    both_kinds("attempts = 1", |queue| {
        let ids = queue.add_numbers(0..5)["ids"].clone();
        let id = |at: usize| ids[at].as_str().unwrap();
        queue.post("retry", receipts(&queue.claim(5)));
        assert_eq!(queue.get("/dead?limit=3")["next"], id(2));
        let rest = queue.get(&format!("/dead?after={}", id(2)));
        assert_eq!(payloads(rest["jobs"].as_array().unwrap()), json!([3, 4]));

        let redriven = queue.post("redrive", json!({ "ids": [id(1), id(1)] })).json();
        assert_eq!(redriven, json!({ "redriven": 1, "remaining": 4 }));
        let delete =
            |query: &str| queue.weir.api("DELETE", &format!("/queues/q/dead{query}"), Value::Null);
        assert_eq!(delete("").status, 400);
        assert_eq!(delete(&format!("?id={}&id={}", id(0), id(1))).json()["deleted"], 1);
        let again = queue.claim_one();
        assert_eq!((&again["id"], &again["attempt"]), (&ids[1], &json!(1)));
        queue.bury(&again);
        assert_eq!(delete("?all=true").json(), json!({ "deleted": 4, "remaining": 0 }));
        assert_eq!(queue.rows(), 0);
    });
}

#[test]
fn dead_letters_and_their_redrive_survive_a_wipe() {
    let queue = Queue::new("attempts = 1");
    for first in [0, 1000, 2000] {
        queue.add_numbers(first..first + 1000);
        let fail = |job: &Value| json!({ "receipt": job["receipt"], "error": "no\0 \"luck\"" });
        queue.post("retry", queue.claim(1000).iter().map(fail).collect());
    }
    let before = queue.get("/dead");
    assert_eq!(before["jobs"][0]["error"], "no\0 \"luck\"");
    queue.wipe();
    queue.upkeep();
    assert_eq!((queue.get("/dead"), queue.drain()), (before, json!([])));
    assert_eq!(queue.post("redrive", Value::Null).json()["redriven"], 3000);
    queue.wipe();
    queue.upkeep();
    assert_eq!(queue.drain(), numbers(0..3000));
}

#[test]
fn redriving_and_deleting_need_the_admin_key() {
    let queue = Queue::new("");
    for (method, path) in [("POST", "/queues/q/redrive"), ("DELETE", "/queues/q/dead?all=true")] {
        let sent = Sent::api(method, path, Value::Null);
        let sent = sent.header("authorization", &format!("Bearer {API_KEY}"));
        assert_eq!(queue.weir.send(sent).status, 403);
    }
}

#[test]
fn a_dead_letter_comes_back_exactly_as_it_was_stored() {
    both_kinds("", |queue| {
        queue.add_text(r#"{"payload": {"n": 9007199254740993}}"#);
        let error = "line 1\nline 2\u{1} 100%";
        let receipt = &queue.claim_one()["receipt"];
        queue.post("retry", json!({ "receipt": receipt, "dead": true, "error": error }));
        let listed = queue.weir.api("GET", "/queues/q/dead", Value::Null);
        assert!(listed.text().contains(r#""payload":{"n": 9007199254740993}"#));
        assert_eq!(listed.json()["jobs"][0]["error"], error);
    });
}

#[test]
fn a_long_page_of_dead_letters_has_all_that_were_asked_for() {
    let queue = Queue::new("attempts = 1");
    queue.add_numbers(0..450);
    queue.post("retry", receipts(&queue.claim(450)));
    let page = queue.get("/dead?limit=401");
    assert_eq!(payloads(page["jobs"].as_array().unwrap()), numbers(0..401));
    assert_eq!(page["next"], page["jobs"][400]["id"]);
}
