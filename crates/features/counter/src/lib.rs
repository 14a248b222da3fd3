//! Counters. An add goes to a buffer in Redis, cron moves the buffer to D1, and a read is the
//! sum of the two.
//!
//! `add`, `read` and `flush` are those three. `views` buffers page views in memory for a moment so
//! that many share one add, and `series` and `uniques` answer for spans of time.

pub mod add;
mod batch;
mod buffer;
pub mod config;
pub mod flush;
mod list;
mod rank;
pub mod read;
pub mod series;
mod uniques;
mod views;

use std::ops::Deref;

use weir_platform::config::{Named, NotDefined, Section, Span};
use weir_platform::secrets::Secrets;
use weir_redis::Redis;

pub use self::buffer::Backlog;
use self::config::{CounterRule, INTERNAL};
pub use self::list::KeyTotal;
pub use self::rank::{Ranked, Scoring};

/// The largest total, either side of zero. JSON, Lua and D1's client are all exact up to it.
pub const MAX_TOTAL: i64 = 1 << 53;

pub struct Counters {
    rules: &'static Section<CounterRule>,
    /// Each ranking's counter and window. A series is kept by the hour for at least that long.
    ranked_windows: Vec<(&'static str, Span)>,
    redis: &'static Redis,
    secrets: &'static Secrets,
    memory: views::Memory,
}

/// One counter of the config.
#[derive(Clone, Copy)]
pub struct Counter {
    pub name: &'static str,
    pub rule: &'static CounterRule,
    shared: &'static Counters,
}

impl Counters {
    pub fn new(
        rules: &'static Section<CounterRule>,
        ranked_windows: Vec<(&'static str, Span)>,
        redis: &'static Redis,
        secrets: &'static Secrets,
    ) -> Self {
        Self { rules, ranked_windows, redis, secrets, memory: Default::default() }
    }

    pub fn find(&'static self, name: &str) -> Result<Counter, NotDefined> {
        self.rules.find(name).map(|named| self.counter(named))
    }

    /// The counter of Weir's own metrics.
    pub fn internal(&'static self) -> Counter {
        self.counter(INTERNAL)
    }

    fn all(&'static self) -> impl Iterator<Item = Counter> {
        self.rules.named().chain([INTERNAL]).map(|named| self.counter(named))
    }

    fn counter(&'static self, Named { name, rule }: Named<CounterRule>) -> Counter {
        Counter { name, rule, shared: self }
    }
}

impl Deref for Counter {
    type Target = CounterRule;

    fn deref(&self) -> &CounterRule {
        self.rule
    }
}
