//! Queues, on a real Redis and a real SQLite under a virtual clock.

mod chaos;
mod cost;
mod dead;
mod durable;
mod groups;
mod input;
mod leases;
mod pressure;
mod push;
mod stops;
#[path = "../support/mod.rs"]
mod support;
mod unique;
mod waiting;

use serde_json::{Value, json};
use support::{Answer, Isolate, Sent, World};

/// A deployment with the one queue "q".
struct Queue {
    world: World,
    weir: Isolate,
}

/// Runs `test` on a durable queue, and on one that is not.
fn both_kinds(settings: &str, test: impl Fn(Queue)) {
    for durable in [true, false] {
        println!("durable = {durable}");
        test(Queue::new(&format!("durable = {durable}\n{settings}")));
    }
}

impl Queue {
    fn new(settings: &str) -> Self {
        let world = World::new(&format!("[queues.q]\n{settings}"))
            .bind("WEIR_WEBHOOK_SECRET", "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw");
        Self { weir: world.isolate(), world }
    }

    fn post(&self, action: &str, body: Value) -> Answer {
        self.weir.api("POST", &format!("/queues/q/{action}"), body)
    }

    fn get(&self, rest: &str) -> Value {
        self.weir.api("GET", &format!("/queues/q{rest}"), Value::Null).json()
    }

    #[track_caller]
    fn add(&self, body: Value) -> Value {
        let answer = self.post("jobs", body);
        assert!(matches!(answer.status, 200 | 202), "{}\n{}", answer.text(), self.world.log());
        answer.json()
    }

    fn add_text(&self, body: &str) -> Answer {
        self.weir.send(Sent::api("POST", "/queues/q/jobs", Value::Null).body(body))
    }

    #[track_caller]
    fn add_numbers(&self, numbers: std::ops::Range<u64>) -> Value {
        self.add(numbers.map(|n| json!({ "payload": n })).collect())
    }

    #[track_caller]
    fn claim(&self, max: u64) -> Vec<Value> {
        let answer = self.post("claim", json!({ "max": max }));
        assert_eq!(answer.status, 200, "{}\n{}", answer.text(), self.world.log());
        answer.json()["jobs"].as_array().unwrap().clone()
    }

    #[track_caller]
    fn claim_one(&self) -> Value {
        self.claim(1).pop().expect("no job was ready")
    }

    fn answer(&self, action: &str, job: &Value) -> u16 {
        self.post(action, json!({ "receipt": job["receipt"] })).status
    }

    fn bury(&self, job: &Value) {
        let buried = self.post("retry", json!({ "receipt": job["receipt"], "dead": true }));
        assert_eq!(buried.json()["outcome"], "dead");
    }

    fn ack_all(&self, jobs: &[Value]) {
        let acked = self.post("ack", receipts(jobs)).json();
        assert_eq!(acked["outcomes"], json!(vec!["done"; jobs.len()]), "{}", self.world.log());
    }

    /// Claims and acknowledges until nothing is ready, and gives the payloads.
    fn drain(&self) -> Value {
        let mut done = Vec::new();
        loop {
            let jobs = self.claim(1000);
            if jobs.is_empty() {
                return payloads(&done);
            }
            self.ack_all(&jobs);
            done.extend(jobs);
        }
    }

    fn try_upkeep(&self) -> Result<Value, String> {
        self.weir
            .invoke(async |app, cx| weir::cron::maintain_queues(app, &cx.patient(), false).await)
            .wait()
    }

    #[track_caller]
    fn upkeep(&self) -> Value {
        self.try_upkeep().unwrap_or_else(|error| panic!("{error}\n{}", self.world.log()))
    }

    /// Moves every job to the queue's real keys, for a test that damages those.
    fn flush_journal(&self) {
        self.get("");
    }

    fn wipe(&self) {
        self.world.redis(&["FLUSHALL"]);
    }

    /// Ends every fault, and lets the breaker close.
    fn heal(&self) {
        self.world.fail_redis(support::Fault::None);
        self.world.fail_sql(support::Fault::None);
        self.world.advance(5000);
    }

    fn rows(&self) -> Value {
        self.world.sql("SELECT count(*) AS n FROM queue_jobs")[0]["n"].clone()
    }
}

fn payloads(jobs: &[Value]) -> Value {
    jobs.iter().map(|job| job["payload"].clone()).collect()
}

fn receipts(jobs: &[Value]) -> Value {
    jobs.iter().map(|job| json!({ "receipt": job["receipt"] })).collect()
}

fn numbers(range: std::ops::Range<u64>) -> Value {
    range.collect()
}
