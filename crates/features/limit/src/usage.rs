//! The three algorithms in memory, for outages. `lua/limit/` has the ones that Redis runs.

use std::collections::VecDeque;

use chrono::{Datelike, Months, NaiveTime};

use crate::config::{Algorithm, LimitRule, Per};
use weir_platform::time::{self, DAY, Millis};

/// As in `lua/limit/sliding_window.lua`.
const MAX_ENTRIES: usize = 64;
const CELLS: u64 = 52;

/// What one subject has used of one limit.
#[derive(Default)]
pub(crate) struct Usage {
    clock: Millis,
    pub used: u64,
    /// A sliding window's times and units, oldest first.
    log: VecDeque<(Millis, u64)>,
    /// The part of a token that has come back to a bucket, in steps of 1/`per`.
    credit: u128,
}

/// The start and end of the fixed window that `at` falls in.
pub fn window(per: Per, at: Millis) -> (Millis, Millis) {
    let Per::Span(span) = per else {
        let first = time::to_date(at).date_naive().with_day(1).unwrap_or_default();
        let next = first.checked_add_months(Months::new(1)).unwrap_or(first);
        let midnight =
            |day: chrono::NaiveDate| day.and_time(NaiveTime::MIN).and_utc().timestamp_millis();
        return (midnight(first) as Millis, midnight(next) as Millis);
    };
    // The epoch fell on a Thursday, and weeks start on Monday.
    let offset = if span.is_multiple_of(7 * DAY) { 3 * DAY } else { 0 };
    let start = at.saturating_sub((at + offset).checked_rem(span).unwrap_or_default());
    (start, start + span)
}

fn span(rule: &LimitRule) -> Millis {
    if let Per::Span(span) = rule.per { span.max(1) } else { 1 }
}

impl Usage {
    pub fn advance(&mut self, rule: &LimitRule, limit: u64, now: Millis) {
        let now = now.max(self.clock);
        match rule.algorithm {
            Algorithm::SlidingWindow => {
                while let Some((_, units)) =
                    self.log.pop_front_if(|(at, _)| *at + span(rule) <= now)
                {
                    self.used -= units;
                }
            }
            Algorithm::FixedWindow if now >= window(rule.per, self.clock).1 => self.used = 0,
            Algorithm::FixedWindow => {}
            Algorithm::TokenBucket => {
                let per = u128::from(span(rule));
                let earned = self.credit + u128::from(now - self.clock) * u128::from(limit);
                self.used = u128::from(self.used).saturating_sub(earned / per) as u64;
                self.credit = if self.used == 0 { 0 } else { earned % per };
            }
        }
        self.clock = now;
    }

    pub fn charge(&mut self, rule: &LimitRule, units: u64) {
        self.used += units;
        if rule.algorithm != Algorithm::SlidingWindow {
            return;
        }
        let cell = if self.log.len() < MAX_ENTRIES { 1 } else { span(rule).div_ceil(CELLS) };
        let entries = std::mem::take(&mut self.log).into_iter().chain([(self.clock, units)]);
        for (at, units) in entries {
            let merged = self.log.pop_back_if(|(earlier, _)| *earlier / cell == at / cell);
            self.log.push_back((at, units + merged.map_or(0, |(_, units)| units)));
        }
    }

    /// From `now` until `units` are free: 0 if they are, `None` if they never can be.
    pub fn wait(&self, rule: &LimitRule, limit: u64, units: u64, now: Millis) -> Option<Millis> {
        let may_stay_used = rule.capacity(limit).checked_sub(units)?;
        let missing = self.used.saturating_sub(may_stay_used);
        if missing == 0 {
            return Some(0);
        }
        let free_at = match rule.algorithm {
            Algorithm::SlidingWindow => {
                let mut freed = 0;
                let is_enough = |(_, units): &&(Millis, u64)| {
                    freed += units;
                    freed >= missing
                };
                self.log.iter().find(is_enough)?.0 + span(rule)
            }
            Algorithm::FixedWindow => window(rule.per, self.clock).1,
            Algorithm::TokenBucket => {
                let owed = u128::from(missing) * u128::from(span(rule)) - self.credit;
                let wait = owed.div_ceil(limit.max(1).into());
                self.clock.saturating_add(wait.try_into().unwrap_or(Millis::MAX))
            }
        };
        Some(free_at.saturating_sub(now))
    }
}
