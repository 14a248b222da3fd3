//! Holds the limiter, in Lua and in Rust, to a model that is as plain as it can be.

use serde_json::{Value, json};

use crate::support::Fault;
use crate::{ALGORITHMS, rule, settle, start};

const DAY: u64 = 86_400_000;

#[derive(Default)]
struct Model {
    algorithm: &'static str,
    limit: u64,
    burst: u64,
    /// A concurrency limit's lease.
    per: u64,
    lockout: Option<u64>,
    /// The latest time at which anything changed.
    clock: u64,
    /// When each unit in use was taken, for all but the bucket.
    taken_at: Vec<u64>,
    /// The bucket's shortfall at `clock`, in tokens times `per`.
    shortfall: u64,
    /// How often the limit has gone from whole to in use.
    periods: u64,
    /// When each lockout ended, or will.
    lockouts: Vec<u64>,
}

struct Reserved {
    token: Value,
    cost: u64,
    at: u64,
    period: u64,
    is_open: bool,
}

impl Model {
    fn shortfall_at(&self, time: u64) -> u64 {
        self.shortfall.saturating_sub((time - self.clock) * self.limit)
    }

    fn still_counts(&self, taken_at: u64, time: u64) -> bool {
        match self.algorithm {
            "fixed-window" => time / self.per == taken_at / self.per,
            _ => time - taken_at < self.per,
        }
    }

    fn used(&self, now: u64) -> u64 {
        let time = now.max(self.clock);
        match self.algorithm {
            "token-bucket" => self.shortfall_at(time).div_ceil(self.per),
            _ => self.taken_at.iter().filter(|at| self.still_counts(**at, time)).count() as u64,
        }
    }

    fn is_locked_out(&self, now: u64) -> bool {
        self.lockouts.last().is_some_and(|until| now.max(self.clock) < *until)
    }

    fn remaining(&self, now: u64) -> u64 {
        if self.is_locked_out(now) { 0 } else { self.burst.saturating_sub(self.used(now)) }
    }

    /// Found by trying each millisecond.
    fn wait(&self, now: u64, cost: u64) -> Option<u64> {
        (cost <= self.burst).then(|| (0..).find(|wait| self.remaining(now + wait) >= cost).unwrap())
    }

    fn change(&mut self, now: u64, taken: u64, refunded: u64) {
        let time = now.max(self.clock);
        self.periods += u64::from(taken > 0 && self.used(now) == 0);
        self.shortfall =
            (self.shortfall_at(time) + taken * self.per).saturating_sub(refunded * self.per);
        self.taken_at =
            self.taken_at.iter().copied().filter(|at| self.still_counts(*at, time)).collect();
        self.taken_at.extend((0..taken).map(|_| time));
        self.taken_at.truncate(self.taken_at.len().saturating_sub(refunded as usize));
        self.clock = time;
    }

    fn check(&mut self, now: u64, cost: u64) -> Value {
        let is_allowed = self.wait(now, cost) == Some(0);
        if is_allowed {
            self.change(now, cost, 0);
        } else if let Some(first) =
            self.lockout.filter(|_| cost <= self.burst && !self.is_locked_out(now))
        {
            self.change(now, 0, 0);
            self.lockouts.push(self.clock + (first << self.lockouts.len()));
        }
        let wait = if is_allowed { Some(0) } else { self.wait(now, cost) };
        let remaining = self.remaining(now);
        json!([is_allowed, remaining, self.wait(now, remaining + 1).unwrap_or(0), wait])
    }

    fn settle(&mut self, now: u64, reserved: &mut Reserved, cost: u64) -> bool {
        let is_slot = self.algorithm == "concurrency";
        let (cost, life) = if is_slot { (0, self.per) } else { (cost, DAY) };
        if !reserved.is_open || now.max(self.clock) >= reserved.at + life {
            return false;
        }
        reserved.is_open = false;
        self.change(now, cost.saturating_sub(reserved.cost), 0);
        let unused =
            if reserved.period == self.periods { reserved.cost.saturating_sub(cost) } else { 0 };
        if self.algorithm == "token-bucket" {
            self.change(now, 0, unused);
        }
        for _ in 0..unused {
            let own = self.taken_at.iter().position(|at| *at == reserved.at);
            own.map(|place| self.taken_at.remove(place));
        }
        true
    }
}

/// `on_outage` is empty for the Lua. Odd seeds reserve, and every fourth has a lockout.
fn compare(algorithm: &'static str, seed: u64, on_outage: &str) {
    let mut random = fastrand::Rng::with_seed(seed);
    let reserves = seed % 2 == 1 || algorithm == "concurrency";
    // Overdrawing adds to a sliding window's log, which is exact only up to 64 entries.
    let (limit, per) = (random.u64(1..=if reserves { 24 } else { 64 }), random.u64(50..400));
    let is_bucket = algorithm == "token-bucket";
    let burst = if is_bucket { random.u64(1..=2 * limit) } else { limit };
    let lockout = (seed % 4 == 3).then(|| random.u64(1..20));
    let mut config = rule(algorithm, limit, &format!("{per}ms"));
    config.extend(is_bucket.then(|| format!("burst = {burst}\n")));
    config.extend(lockout.map(|span| format!("lockout = '{span}ms'\n")));
    config.extend((!on_outage.is_empty()).then(|| format!("on_outage = '{on_outage}'\n")));
    let (world, lasting) = start(&config);
    if !on_outage.is_empty() {
        world.fail_redis(Fault::Fail);
    }
    let mut model = Model { algorithm, limit, burst, per, lockout, ..Model::default() };
    let mut reservations: Vec<Reserved> = Vec::new();
    for step in 0..200 {
        let longest_pause = if random.u8(..20) == 0 { 2 * per } else { per / 16 };
        world.advance(random.u64(..longest_pause));
        // A new isolate remembers no refusal, so each answer is the limiter's own.
        let isolate = if on_outage == "local" { lasting.clone() } else { world.isolate() };
        isolate.set_skew(if random.u8(..4) == 0 { random.i64(-40..40) } else { 0 });
        let now = isolate.now();
        let cost = if random.bool() { 1 } else { random.u64(1..=burst / 2 + 2) };
        let context = format!("{algorithm}, seed {seed}, step {step}");
        if !reservations.is_empty() && random.u8(..3) == 0 {
            let place = random.usize(reservations.len().saturating_sub(5)..reservations.len());
            let (reserved, cost) = (&mut reservations[place], cost - 1);
            let reply = settle(&isolate, &reserved.token, cost);
            let expected = json!([model.settle(now, reserved, cost), model.remaining(now)]);
            assert_eq!(
                json!([reply["applied"], reply["results"][0]["remaining"]]),
                expected,
                "{context}"
            );
        } else if on_outage.is_empty() && !reserves && random.u8(..8) == 0 {
            if model.used(now) > 0 {
                model.change(now, 0, cost);
            }
            let reply =
                isolate.api("POST", "/limits/api/refund", json!({ "key": "k", "cost": cost }));
            assert_eq!(reply.json()["remaining"], model.remaining(now), "{context}");
        } else {
            let body = json!({ "key": "k", "cost": cost, "reserve": reserves });
            let reply = isolate.api("POST", "/limits/api", body).json();
            let fields = ["allowed", "remaining", "reset_ms", "retry_after_ms"];
            assert_eq!(
                json!(fields.map(|field| &reply[field])),
                model.check(now, cost),
                "{context}"
            );
            assert_eq!(reply["degraded"], !on_outage.is_empty());
            assert_eq!(reply["reservation"].is_string(), reserves && reply["allowed"] == true);
            let (token, at, period) = (reply["reservation"].clone(), model.clock, model.periods);
            reservations.extend(token.is_string().then_some(Reserved {
                token,
                cost,
                at,
                period,
                is_open: true,
            }));
        }
    }
}

fn compare_all(seeds: std::ops::Range<u64>, on_outage: &str) {
    for algorithm in ALGORITHMS.into_iter().chain(["concurrency"]) {
        seeds.clone().for_each(|seed| compare(algorithm, seed, on_outage));
    }
}

#[test]
fn the_lua_agrees_with_the_model() {
    compare_all(0..8, "");
}

#[test]
fn the_limiter_in_memory_agrees_with_the_model() {
    compare_all(8..16, "local");
}

#[test]
fn the_limiter_in_d1_agrees_with_the_model() {
    compare_all(16..20, "database");
}
