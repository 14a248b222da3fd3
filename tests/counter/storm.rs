//! The flush under a failure at every step, with adds and reads between the steps.

use std::cell::Cell;
use std::rc::Rc;

use serde_json::{Value, json};
use weir_platform::time::{self, HOUR, MINUTE};

use crate::support::{Fault, Isolate, START, World};
use crate::{add, flush, start, total, with_key};

/// Each of the flush's steps takes this long before it runs, and again after.
const PAUSE: u64 = 10;
const KEYS: [&str; 3] = ["a", "b", "c"];
const FAULTS: [Fault; 5] =
    [Fault::Fail, Fault::LoseReply, Fault::Hang, Fault::DieBefore, Fault::DieAfter];

/// What was acknowledged, by key and by hours ago.
struct Ledger {
    isolate: Isolate,
    random: fastrand::Rng,
    counts: [[i64; 3]; KEYS.len()],
    /// Spares the ledger's own calls from faults.
    is_calling: Rc<Cell<bool>>,
}

impl Ledger {
    fn add_and_check(&mut self) {
        self.is_calling.set(true);
        let (key, ago) = (self.random.usize(..KEYS.len()), self.random.usize(..3));
        let (by, at) = (self.random.i64(-3..9), time::to_rfc3339(START - ago as u64 * HOUR));
        add(&self.isolate, "plain", json!({ "key": KEYS[key], "by": by, "at": at }));
        self.counts[key][ago] += by;
        for (key, counts) in KEYS.iter().zip(self.counts) {
            assert_eq!(total(&self.isolate, "plain", key), counts.iter().sum::<i64>());
        }
        let series =
            self.isolate.api("GET", &with_key("plain/series", KEYS[key]), Value::Null).json();
        let newest = series["points"].as_array().unwrap().iter().rev().take(3);
        let newest: Vec<_> = newest.map(|point| point["value"].as_i64().unwrap()).collect();
        assert_eq!(newest, self.counts[key]);
        self.is_calling.set(false);
    }

    /// Checks between all the steps of these runs, until they have ended or can only hang.
    fn watch(&mut self, world: &World, runs: usize) {
        let runs: Vec<_> = (0..runs).map(|_| world.isolate().tick()).collect();
        for _ in 0..30 {
            if runs.iter().all(|run| run.is_done()) {
                return;
            }
            world.advance(PAUSE);
            self.add_and_check();
        }
        world.advance(1000);
    }

    fn check_stored(&self, world: &World) {
        self.is_calling.set(true);
        assert_eq!(flush(&self.isolate)["backlog"], 0);
        self.is_calling.set(false);
        for (key, counts) in KEYS.iter().zip(self.counts) {
            for (column, table) in [("total", "counter_totals"), ("count", "counter_series")] {
                let sql = format!(
                    "SELECT coalesce(sum({column}), 0) AS n FROM {table} WHERE key = '{key}'"
                );
                assert_eq!(world.sql(&sql)[0]["n"], counts.iter().sum::<i64>());
            }
        }
    }
}

/// Gives every Redis and SQL step of cron the fault that `choose` picks, or else a pause.
fn storm(seed: u64, choose: impl Fn() -> Option<Fault> + 'static) -> (World, Ledger) {
    let (world, isolate) = start();
    let (is_calling, choose) = (Rc::new(Cell::new(false)), Rc::new(choose));
    let hook = || {
        let (is_calling, choose) = (is_calling.clone(), choose.clone());
        move |_: &str| match is_calling.get() {
            true => Fault::None,
            false => choose().unwrap_or(Fault::Delay { before: PAUSE, after: PAUSE }),
        }
    };
    world.on_redis(hook());
    world.on_sql(hook());
    let random = fastrand::Rng::with_seed(seed);
    (world, Ledger { isolate, random, counts: Default::default(), is_calling })
}

#[test]
fn a_failure_before_or_after_any_step_loses_and_doubles_nothing() {
    let plan = Rc::new(Cell::new((0, Fault::None)));
    let countdown = plan.clone();
    let (world, mut ledger) = storm(1, move || {
        let (steps, fault) = countdown.get();
        countdown.set((steps - 1, fault));
        (steps == 0).then_some(fault)
    });
    // History, log, start, scan, apply, settle, note, end and record.
    for step in 0..9 {
        for fault in FAULTS {
            for leftover in [Fault::None, Fault::DieBefore, Fault::DieAfter] {
                ledger.add_and_check();
                if leftover != Fault::None {
                    plan.set((4, leftover));
                    world.isolate().tick();
                    world.advance(1000);
                }
                plan.set((step, fault));
                ledger.watch(&world, 1);
                ledger.check_stored(&world);
            }
        }
    }
}

#[test]
fn overlapping_runs_in_a_storm_of_failures_lose_and_double_nothing() {
    for seed in 0..4 {
        let random = std::cell::RefCell::new(fastrand::Rng::with_seed(seed));
        let (world, mut ledger) = storm(seed, move || {
            let mut random = random.borrow_mut();
            let late = Fault::Delay { before: random.u64(..600), after: random.u64(..200) };
            FAULTS.into_iter().chain([late; 3]).nth(random.usize(..24))
        });
        for _ in 0..15 {
            ledger.add_and_check();
            ledger.watch(&world, 3);
        }
        world.advance(MINUTE);
        // A fault may have struck its background work, and killed it.
        ledger.isolate = world.isolate();
        ledger.check_stored(&world);
    }
}
