//! The `from` and `to` of a query.

use std::ops::Range;

use chrono::DateTime;
use weir_platform::time::{HOUR, Millis};

use crate::api::{Param, Query};
use crate::problem::Problem;

pub const FROM: Param = Param::text("from").meaning("A date or an RFC 3339 time. It is included.");
pub const TO: Param = Param::text("to").meaning("A date or an RFC 3339 time. It is included.");

#[derive(Clone, Copy)]
pub struct Instant {
    pub at: Millis,
    /// Seconds east of UTC, as it was written.
    offset: i32,
}

/// Reads a time, or a date as that `time_of_day` in UTC.
pub fn instant(query: &Query, name: &str, time_of_day: &str) -> Result<Option<Instant>, Problem> {
    let Some(text) = query.text(name) else { return Ok(None) };
    // A query turns the plus of an offset into a space.
    let text = match text.trim().rsplit_once(' ') {
        Some((time, offset)) if offset.len() == "00:00".len() => [time, "+", offset].concat(),
        _ => text.trim().into(),
    };
    let parse = |text: &str| {
        let time = DateTime::parse_from_rfc3339(text).ok()?;
        let at = time.timestamp_millis().try_into().ok()?;
        Some(Instant { at, offset: time.offset().local_minus_utc() })
    };
    let advice =
        "must be a date like 2030-01-31 or a time like 2030-01-31T09:00:00Z, in 1970 or later";
    let found = parse(&text).or_else(|| parse(&[&text, "T", time_of_day, "Z"].concat()));
    found.map(Some).ok_or_else(|| Problem::invalid(name, advice))
}

pub struct TimeRange {
    from: Option<Instant>,
    to: Option<Instant>,
    now: Millis,
}

impl TimeRange {
    pub fn of(query: &Query, now: Millis) -> Result<Self, Problem> {
        let (from, to) = (instant(query, "from", "00:00:00")?, instant(query, "to", "23:59:59")?);
        if from.zip(to).is_some_and(|(from, to)| from.at > to.at) {
            return Err(Problem::invalid("from", "is later than `to`"));
        }
        Ok(Self { from, to, now })
    }

    /// The hours that it touches up to now, counted from 1970. `default_start` is given the last one.
    pub fn hours(&self, default_start: impl FnOnce(u64) -> u64) -> Range<u64> {
        let last = self.to.map_or(self.now, |to| to.at.min(self.now)) / HOUR;
        self.from.map_or_else(|| default_start(last), |from| from.at / HOUR)..last + 1
    }

    /// The UTC hour, from 0 to 23, at which a day starts where the caller is.
    pub fn midnight(&self) -> Result<u64, Problem> {
        let (name, given) = if self.from.is_some() { ("from", self.from) } else { ("to", self.to) };
        match given.map_or(0, |given| given.offset) {
            offset if offset % 3600 == 0 => {
                Ok((-offset / 3600).rem_euclid(24).unsigned_abs().into())
            }
            _ => Err(Problem::invalid(
                name,
                "must have an offset of whole hours with `by=day`, since counts are kept by the UTC hour",
            )),
        }
    }
}
