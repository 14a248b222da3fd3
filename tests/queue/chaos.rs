//! Seeded runs with a fault at any step, checked against a ledger.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use weir_platform::time::MINUTE;

use crate::Queue;
use crate::support::Fault;

const GROUPS: u64 = 5;

#[derive(Default)]
struct Ledger {
    accepted: BTreeSet<u64>,
    delivered: BTreeSet<u64>,
    acknowledged: BTreeSet<u64>,
    /// An ack was sent, and may have taken effect.
    answered: BTreeSet<u64>,
    last_of_group: BTreeMap<u64, u64>,
}

impl Ledger {
    fn deliver(&mut self, job: &Value) {
        let n = job["payload"].as_u64().unwrap();
        assert!(!self.acknowledged.contains(&n), "{n} came back after its ack");
        if self.delivered.insert(n) && n.is_multiple_of(2) {
            let last = self.last_of_group.insert(n % GROUPS, n);
            assert!(last < Some(n), "{n} started after {last:?} of its group");
        }
    }
}

fn sometimes(seed: u64) -> impl FnMut(&str) -> Fault {
    let mut random = fastrand::Rng::with_seed(seed);
    move |_| {
        *[Fault::Fail, Fault::LoseReply, Fault::Hang]
            .get(random.usize(..40))
            .unwrap_or(&Fault::None)
    }
}

fn run(seed: u64) {
    let queue = Queue::new("lease = '2s'\nattempts = 4\nbackoff = '100ms'");
    let (mut random, mut ledger) = (fastrand::Rng::with_seed(seed), Ledger::default());
    let mut held: Vec<Value> = Vec::new();
    let mut sql_fault = sometimes(seed + 1000);
    queue.world.on_redis(sometimes(seed));
    queue.world.on_sql(move |sql| {
        Some(sql_fault(sql)).filter(|f| *f != Fault::Hang).unwrap_or(Fault::None)
    });
    for n in 0..700 {
        queue.world.advance(random.u64(..100));
        match random.u8(..100) {
            0 => queue.wipe(),
            1..5 => drop(queue.try_upkeep()),
            5..35 => {
                let group = (n % 2 == 0).then(|| (n % GROUPS).to_string());
                if queue.post("jobs", json!({ "payload": n, "group": group })).status < 300 {
                    ledger.accepted.insert(n);
                }
            }
            35..60 => {
                let answer = queue.post("claim", json!({ "max": 3 })).json();
                let jobs = answer["jobs"].as_array().cloned().unwrap_or_default();
                jobs.iter().for_each(|job| ledger.deliver(job));
                held.extend(jobs);
            }
            _ if held.is_empty() => {}
            choice => {
                let job = held.swap_remove(random.usize(..held.len()));
                let n = job["payload"].as_u64().unwrap();
                if choice < 70 {
                    queue.answer("retry", &job);
                    continue;
                }
                match queue.answer("ack", &job) {
                    200 => drop(ledger.acknowledged.insert(n)),
                    503 => drop(ledger.answered.insert(n)),
                    status => assert_eq!(status, 409),
                }
            }
        }
    }

    queue.heal();
    queue.world.advance(MINUTE);
    queue.upkeep();
    let numbers = |list: &Value| -> Vec<u64> { serde_json::from_value(list.clone()).unwrap() };
    let drained = numbers(&queue.drain());
    drained.iter().for_each(|n| ledger.deliver(&json!({ "payload": n })));
    let dead = numbers(&crate::payloads(queue.get("/dead?limit=1000")["jobs"].as_array().unwrap()));
    let ended: BTreeSet<_> =
        drained.iter().chain(&dead).chain(&ledger.acknowledged).chain(&ledger.answered).collect();
    let missing: Vec<_> = ledger.accepted.iter().filter(|n| !ended.contains(n)).collect();
    assert_eq!(missing, [&0; 0], "seed {seed}");
    assert_eq!(queue.rows(), dead.len(), "seed {seed}");
    assert_eq!(queue.world.sql("SELECT size FROM queues")[0]["size"], dead.len());
    assert!(ledger.accepted.len() > 150 && ledger.acknowledged.len() > 30);
}

#[test]
fn every_accepted_job_ends_done_or_dead_and_groups_keep_their_order() {
    let seeds = std::env::var("WEIR_SEEDS").map_or(4, |count| count.parse().unwrap());
    (0..seeds).for_each(run);
}
