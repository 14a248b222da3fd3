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
    /// Commands that were tallied before they were sent.
    prepaid: Cell<u64>,
}

impl Tallies {
    pub fn add(&self, metric: &'static str, label: &'static str, mut by: u64) {
        if metric == REDIS_COMMANDS {
            by = by.saturating_sub(self.prepaid.replace(self.prepaid.get().saturating_sub(by)));
        } else {
            self.events.update(|sum| sum.saturating_add(by));
        }
        if by == 0 {
            return;
        }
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

    pub fn is_empty(&self) -> bool {
        self.all.borrow().is_empty()
    }

    /// Tallies the command that is about to carry the tallies, so that it leaves nothing to send.
    pub fn prepay_command(&self) {
        let prepaid = self.prepaid.take();
        self.add(REDIS_COMMANDS, "", 1);
        self.prepaid.set(prepaid + 1);
    }

    pub fn take(&self) -> Vec<Tally> {
        self.events.set(0);
        self.all.take()
    }
}
