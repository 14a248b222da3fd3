//! The metrics sink. Features add to it, and the Worker sends its tallies on to a counter.

use std::cell::{Cell, RefCell};
use std::ptr;

pub const REDIS_COMMANDS: &str = "redis_commands";

pub struct Tally {
    pub metric: &'static str,
    pub label: &'static str,
    pub count: u64,
}

/// Metrics and labels are constants or names in the config, so the list is bounded.
#[derive(Default)]
pub struct Tallies {
    all: RefCell<Vec<Tally>>,
    events: Cell<u64>,
    commands: Cell<u64>,
}

impl Tallies {
    pub fn add(&self, metric: &'static str, label: &'static str, by: u64) {
        let total = if metric == REDIS_COMMANDS { &self.commands } else { &self.events };
        total.update(|sum| sum.saturating_add(by));
        let mut all = self.all.borrow_mut();
        // Comparing addresses is quick. Equal texts at two addresses get two tallies, which add up.
        match all.iter_mut().find(|one| ptr::eq(one.label, label) && ptr::eq(one.metric, metric)) {
            Some(tally) => tally.count = tally.count.saturating_add(by),
            None => all.push(Tally { metric, label, count: by }),
        }
    }

    /// The sum of all tallies but that of Redis commands.
    pub fn events(&self) -> u64 {
        self.events.get()
    }

    pub fn commands(&self) -> u64 {
        self.commands.get()
    }

    pub fn take(&self) -> Vec<Tally> {
        self.events.set(0);
        self.commands.set(0);
        self.all.take()
    }
}
