//! `[counters.*]`.

use schemars::JsonSchema;
use serde::Deserialize;

use weir_platform::config::{Named, Rule, Span};
use weir_platform::time::{DAY, HOUR, Millis, SECOND};
use weir_platform::{Checked, Invalid};

use crate::Counter;

/// The longest that a series is kept by the hour, and so the longest window of a ranking.
pub const MAX_KEEP_HOURLY: Millis = 400 * DAY;

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CounterRule {
    /// One count per visitor and key in this time. Default: none.
    pub dedupe: Option<Span>,
    /// Estimates distinct visitors per key and UTC day.
    pub uniques: bool,
    /// Totals and badges are readable with no key.
    pub public: bool,
    /// The gateway and the beacon skip known bots and prefetches unless this is set.
    pub count_bots: bool,
    /// Lets browsers add 1 with no key. Needs `dedupe`.
    pub beacon: Option<Beacon>,
    /// How long the series is kept by the hour. A ranking's window extends it. Default: 35d.
    pub keep_hourly: Span,
    /// How long the series is kept by the day. Default: 400d.
    pub keep_daily: Span,
    /// How long each day's uniques are kept. Default: 35d.
    pub keep_uniques: Span,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Beacon {
    /// The limit that each client address must pass.
    pub limit: String,
}

static PLAIN: CounterRule = CounterRule::PLAIN;

/// The counter of Weir's own figures. No config can use a name that starts with `_`.
pub(crate) const INTERNAL: Named<CounterRule> = Named { name: "_weir", rule: &PLAIN };

impl CounterRule {
    const PLAIN: Self = Self {
        dedupe: None,
        uniques: false,
        public: false,
        count_bots: false,
        beacon: None,
        keep_hourly: Span(35 * DAY),
        keep_daily: Span(400 * DAY),
        keep_uniques: Span(35 * DAY),
    };

    pub fn knows_visitors(&self) -> bool {
        self.dedupe.is_some() || self.uniques
    }

    /// The first UTC day, counted from 1970, whose uniques are kept.
    pub fn first_uniques_day(&self, now: Millis) -> u64 {
        now.saturating_sub(self.keep_uniques.millis()) / DAY
    }
}

impl Default for CounterRule {
    fn default() -> Self {
        Self::PLAIN
    }
}

impl Rule for CounterRule {
    const KIND: &'static str = "counter";

    fn checks(&self) -> Vec<Checked> {
        let is_deduped = self.beacon.is_none() || self.dedupe.is_some();
        vec![
            self.dedupe.map_or(Ok(()), |span| span.check("dedupe", SECOND..=400 * DAY)),
            self.keep_hourly.check("keep_hourly", DAY..=MAX_KEEP_HOURLY),
            self.keep_daily.check("keep_daily", self.keep_hourly.millis()..=3660 * DAY),
            self.keep_uniques.check("keep_uniques", DAY..=400 * DAY),
            Invalid::unless(is_deduped, "beacon", "needs `dedupe`, or each reload would count"),
        ]
    }
}

/// The first hours, counted from 1970, that a counter's series holds. Both start a UTC day.
#[derive(Clone, Copy)]
pub struct Retention {
    pub hourly_from: u64,
    pub daily_from: u64,
}

impl Retention {
    pub fn of(counter: Counter, now: Millis) -> Self {
        let ranked = counter.shared.ranked_windows.iter().filter(|(name, _)| *name == counter.name);
        let windows = ranked.map(|(_, window)| *window);
        let hourly = windows.fold(counter.keep_hourly, Span::max);
        let first_hour = |keep: Span| now.saturating_sub(keep.millis()) / DAY * (DAY / HOUR);
        let daily_from = first_hour(counter.keep_daily.max(hourly));
        Self { hourly_from: first_hour(hourly), daily_from }
    }

    /// The hour that an event is filed under, or `None` if it is too old for the series.
    pub fn hour_of(self, at: Millis) -> Option<u64> {
        match at / HOUR {
            hour if hour >= self.hourly_from => Some(hour),
            hour if hour >= self.daily_from => Some(hour - hour % 24),
            _ => None,
        }
    }
}
