//! The limiter in Rust, which counts while Redis is down. It follows `lua/limit/`.

use std::collections::VecDeque;

use chrono::{Datelike, Months, NaiveTime};
use serde::{Deserialize, Serialize};
use weir_platform::time::{self, DAY, Millis};

use crate::Check;
use crate::config::{Algorithm, LimitRule, MAX_LOCKOUT, MAX_RESERVATIONS, Per};
use crate::reservation::ReservationId;
use crate::store::{Action, Standing};

/// As in `lua/limit/sliding_window.lua` and `usage.lua`.
const MAX_ENTRIES: usize = 64;
const CELLS: u64 = 52;
const MAX_USED: u64 = 1_000_000_000_000_000;
const MAX_WAIT: Millis = 3660 * DAY;

/// What one key has used of one limit.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Usage {
    clock: Millis,
    used: u64,
    /// A sliding window's times and units, oldest first.
    log: VecDeque<(Millis, u64)>,
    /// The part of a token that has come back to a bucket, in steps of 1/`per`.
    credit: u64,
    /// Rises whenever `used` leaves 0. Units of an earlier period cannot be given back.
    period: u64,
    /// The id, time and period of each open reservation, oldest first.
    reservations: VecDeque<(ReservationId, Millis, u64)>,
    locked_until: Millis,
    lockouts: u32,
}

/// A check, and the limit that its key has.
#[derive(Clone)]
pub(crate) struct Limited {
    pub check: Check,
    pub limit: u64,
    /// Units that Redis has counted, if it can still be read.
    pub used_in_redis: u64,
}

/// A check, and the usage of its key.
pub(crate) struct Account<'a> {
    pub check: &'a Check,
    limit: u64,
    capacity: u64,
    pub usage: Usage,
    /// Whether `usage` must be stored.
    pub is_changed: bool,
}

/// The start and end of the fixed window that `at` falls in.
pub(crate) fn window(per: Per, at: Millis) -> (Millis, Millis) {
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
    if let Per::Span(span) = rule.period() { span.max(1) } else { 1 }
}

fn has_log(rule: &LimitRule) -> bool {
    matches!(rule.algorithm, Algorithm::SlidingWindow | Algorithm::Concurrency)
}

/// Checks, settles or refunds. Any other action only looks.
pub(crate) fn apply(action: &Action, accounts: &mut [Account], now: Millis) -> Vec<Standing> {
    accounts.iter_mut().for_each(|account| account.advance(now));
    let fits = |account: &Account| account.wait(account.check.cost, now) == Some(0);
    let all_fit = accounts.iter().all(|account| fits(account) || account.check.limit.shadow);
    let apply_one = |(index, account): (usize, &mut Account)| {
        let (cost, mut is_found) = (account.check.cost, false);
        let result = match action {
            Action::Check(reservation) if all_fit && fits(account) => {
                account.charge(cost);
                reservation.iter().for_each(|id| account.reserve(*id));
                Some(0)
            }
            Action::Check(_) => {
                if account.wait(cost, now) > Some(0) {
                    account.lock_out();
                }
                account.wait(cost, now)
            }
            Action::Settle(id, real_costs) => {
                is_found = account.settle(*id, real_costs.get(index).copied().unwrap_or(cost));
                account.wait(1, now)
            }
            Action::Refund => {
                account.cancel(cost, account.usage.log.back().map_or(now, |(at, _)| *at));
                Some(0)
            }
            _ => account.wait(cost, now),
        };
        Standing { is_found, ..account.standing(result, now) }
    };
    accounts.iter_mut().enumerate().map(apply_one).collect()
}

impl<'a> Account<'a> {
    pub fn new(Limited { check, limit, used_in_redis }: &'a Limited, usage: Usage) -> Self {
        let capacity = check.limit.capacity(*limit).saturating_sub(*used_in_redis);
        Self { check, limit: *limit, capacity, usage, is_changed: false }
    }

    fn advance(&mut self, now: Millis) {
        let (rule, usage) = (&*self.check.limit, &mut self.usage);
        let now = now.max(usage.clock);
        match rule.algorithm {
            Algorithm::SlidingWindow | Algorithm::Concurrency => {
                while usage.log.pop_front_if(|(at, _)| *at + span(rule) <= now).is_some() {}
                usage.used = usage.log.iter().map(|(_, units)| units).sum();
            }
            Algorithm::FixedWindow if now >= window(rule.period(), usage.clock).1 => usage.used = 0,
            Algorithm::FixedWindow => {}
            Algorithm::TokenBucket => {
                let (per, elapsed) = (u128::from(span(rule)), u128::from(now - usage.clock));
                let earned = u128::from(usage.credit) + elapsed * u128::from(self.limit);
                usage.used = u128::from(usage.used).saturating_sub(earned / per) as u64;
                usage.credit = if usage.used == 0 { 0 } else { (earned % per) as u64 };
            }
        }
        let has_ended = |at: Millis| at + rule.reservation_life() <= now;
        while usage.reservations.pop_front_if(|(_, at, _)| has_ended(*at)).is_some() {}
        usage.clock = now;
    }

    fn charge(&mut self, units: u64) {
        let (rule, usage) = (&*self.check.limit, &mut self.usage);
        let units = units.min(MAX_USED.saturating_sub(usage.used));
        usage.period += u64::from(usage.used == 0);
        usage.used += units;
        self.is_changed = true;
        if has_log(rule) {
            let cell = if usage.log.len() < MAX_ENTRIES { 1 } else { span(rule).div_ceil(CELLS) };
            for (at, units) in
                std::mem::take(&mut usage.log).into_iter().chain([(usage.clock, units)])
            {
                let merged = usage.log.pop_back_if(|(earlier, _)| *earlier / cell == at / cell);
                usage.log.push_back((at, units + merged.map_or(0, |(_, units)| units)));
            }
        }
    }

    /// Gives back units that were charged at `charged_at`, as far as they still count.
    fn cancel(&mut self, units: u64, charged_at: Millis) {
        let (rule, usage) = (&*self.check.limit, &mut self.usage);
        let mut units = units.min(usage.used);
        if has_log(rule) {
            let still_counts = usage.clock < charged_at + span(rule);
            let entry = usage.log.iter_mut().find(|(at, _)| still_counts && *at >= charged_at);
            let Some((_, logged)) = entry else { return };
            units = units.min(*logged);
            *logged -= units;
            usage.log.retain(|(_, units)| *units > 0);
        }
        usage.used -= units;
        usage.credit = if usage.used == 0 { 0 } else { usage.credit };
        self.is_changed = true;
    }

    fn reserve(&mut self, id: ReservationId) {
        let Usage { reservations, clock, period, .. } = &mut self.usage;
        if self.check.reserves() {
            reservations.drain(..reservations.len().saturating_sub(MAX_RESERVATIONS - 1));
            reservations.push_back((id, *clock, *period));
        }
    }

    /// False if the reservation is not open.
    fn settle(&mut self, id: ReservationId, real_cost: u64) -> bool {
        let open = &mut self.usage.reservations;
        let place = open.iter().position(|(open_id, ..)| *open_id == id);
        let Some((_, at, period)) = place.and_then(|place| open.remove(place)) else {
            return false;
        };
        if real_cost > self.check.cost {
            self.charge(real_cost - self.check.cost);
        } else if period == self.usage.period {
            self.cancel(self.check.cost - real_cost, at);
        }
        self.is_changed = true;
        true
    }

    fn is_locked_out(&self) -> bool {
        self.check.limit.lockout.is_some() && self.usage.clock < self.usage.locked_until
    }

    fn lock_out(&mut self) {
        let Some(first) = self.check.limit.lockout.filter(|_| !self.is_locked_out()) else {
            return;
        };
        let usage = &mut self.usage;
        let earlier =
            if usage.clock < usage.locked_until + DAY { usage.lockouts.min(32) } else { 0 };
        usage.locked_until =
            usage.clock + first.millis().saturating_mul(1 << earlier).min(MAX_LOCKOUT);
        (usage.lockouts, self.is_changed) = (earlier + 1, true);
    }

    /// From `now` until `units` fit: 0 if they do, `None` if they never can.
    fn wait(&self, units: u64, now: Millis) -> Option<Millis> {
        let (rule, usage) = (&*self.check.limit, &self.usage);
        let missing = usage.used.saturating_sub(self.capacity.checked_sub(units)?);
        let free_at = match rule.algorithm {
            _ if missing == 0 => 0,
            Algorithm::SlidingWindow | Algorithm::Concurrency => {
                let mut freed = 0;
                let is_enough = |(_, units): &&(Millis, u64)| {
                    freed += units;
                    freed >= missing
                };
                usage.log.iter().find(is_enough)?.0 + span(rule)
            }
            Algorithm::FixedWindow => window(rule.period(), usage.clock).1,
            Algorithm::TokenBucket => {
                let owed = (u128::from(missing) * u128::from(span(rule)))
                    .saturating_sub(usage.credit.into());
                usage.clock + owed.div_ceil(self.limit.max(1).into()).min(MAX_WAIT.into()) as Millis
            }
        };
        let locked_until = if self.is_locked_out() { usage.locked_until } else { 0 };
        Some(free_at.max(locked_until).saturating_sub(now))
    }

    fn standing(&self, result: Option<Millis>, now: Millis) -> Standing {
        let (limit, is_locked_out) = (self.limit, self.is_locked_out());
        let free = self.capacity.saturating_sub(self.usage.used);
        let remaining = if is_locked_out { 0 } else { free };
        let reset_ms = self.wait(remaining + 1, now).unwrap_or(0);
        Standing {
            limit,
            remaining,
            reset_ms,
            result,
            is_locked_out,
            is_found: false,
            is_degraded: true,
        }
    }

    /// When the usage no longer matters: a day after the limit is whole, for the sake of lockouts
    /// and reservations.
    pub fn expires_at(&self, now: Millis) -> Millis {
        now + self.wait(self.capacity, now).unwrap_or(0) + DAY
    }
}
