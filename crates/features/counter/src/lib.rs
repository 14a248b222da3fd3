//! Counters. An add is appended to a log in Redis. Cron or a read folds the log into a buffer,
//! cron flushes the buffer to D1, and a read is the sum of the buffer and D1.
//!
//! `add`, `fold`, `flush` and `read` are those steps. `views` buffers page views in memory for a
//! moment, `change` sets and erases totals, and `store` builds every Redis operation and query.

pub mod add;
mod bots;
mod call;
mod change;
pub mod config;
pub mod flush;
mod fold;
pub mod page_key;
mod pending;
pub mod read;
mod sketch;
mod store;
mod views;

use std::ops::Deref;

use weir_platform::config::{Named, NotDefined, Section, Span};
use weir_platform::secrets::Secrets;
use weir_platform::single_flight::InFlight;
use weir_redis::Redis;

pub use self::bots::is_bot;
use self::config::{CounterRule, INTERNAL};
pub use self::store::log::Backlog;
pub use self::store::prune::Pruned;
pub use self::store::query::KeyTotal;
pub use self::store::rank::{Ranked, Scoring};

/// Where totals stop, either side of zero. JSON, Lua and D1's client are all exact up to it.
pub const MAX_TOTAL: i64 = 1 << 53;
/// The most that one add may bring, either side of zero.
pub const MAX_BY: i64 = 1_000_000_000_000;

pub struct Counters {
    rules: &'static Section<CounterRule>,
    /// Each ranking's counter and window. A series is kept by the hour for at least that long.
    ranked_windows: Vec<(&'static str, Span)>,
    redis: &'static Redis,
    secrets: &'static Secrets,
    views: views::Buffered,
    /// Under way while one of this isolate's adds waits for Redis.
    adding: InFlight,
    /// Under way for a while after the buffer was found to be full.
    refusing: InFlight,
}

/// One counter of the config.
#[derive(Clone, Copy)]
pub struct Counter {
    pub name: &'static str,
    pub rule: &'static CounterRule,
    shared: &'static Counters,
}

/// Who an answer is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    KeyHolder,
    /// Sees nothing of a key that only visitors with credentials were served.
    Anyone,
}

impl Counters {
    pub fn new(
        rules: &'static Section<CounterRule>,
        ranked_windows: Vec<(&'static str, Span)>,
        redis: &'static Redis,
        secrets: &'static Secrets,
    ) -> Self {
        let (views, adding, refusing) = Default::default();
        Self { rules, ranked_windows, redis, secrets, views, adding, refusing }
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
