//! A key's past: its series and its uniques.

use std::ops::RangeInclusive;

use schemars::JsonSchema;
use serde::Serialize;
use weir_counter::config::Retention;
use weir_counter::series::{Series, Step};
use weir_platform::http::Response;
use weir_platform::time::{self, DAY, HOUR, Millis};

use crate::api::{Answer, Call, Param, Query, ok};
use crate::problem::Problem;

pub const FROM: Param = Param::text("from").meaning("A date or an RFC 3339 time. It is included.");
pub const TO: Param = Param::text("to").meaning("A date or an RFC 3339 time. It is included.");

#[derive(Serialize, JsonSchema)]
pub struct SeriesReply {
    /// Oldest first, with none left out. They start no earlier than the series is kept.
    pub points: Vec<Point>,
    /// True when Redis did not answer, so that adds since the last flush are missing.
    pub degraded: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Point {
    /// The start of the hour or UTC day.
    #[schemars(extend("format" = "date-time"))]
    pub at: String,
    pub value: i64,
}

#[derive(Serialize, JsonSchema)]
pub struct UniquesReply {
    /// Distinct visitors over all the days, with a standard error of 0.81%.
    pub estimate: u64,
    /// Each day's own estimate, oldest first. They start no earlier than uniques are kept.
    pub days: Vec<Point>,
}

/// Reads a time, or a date as the first or last moment of its UTC day.
fn instant(query: &Query, name: &str, time_of_day: &str) -> Result<Option<Millis>, Problem> {
    let Some(text) = query.text(name) else { return Ok(None) };
    // A query turns the plus of an offset into a space.
    let text = match text.trim().rsplit_once(' ') {
        Some((time, offset)) if offset.len() == "00:00".len() => [time, "+", offset].concat(),
        _ => text.trim().into(),
    };
    let at = time::from_rfc3339(&text).or_else(|| time::from_rfc3339(&(text + time_of_day)));
    let advice =
        "must be a date like 2030-01-31 or a time like 2030-01-31T09:00:00Z, in 1970 or later";
    at.map(Some).ok_or_else(|| Problem::invalid(name, advice))
}

/// The steps from `from` to `to`, both included, cut to those from `first_kept` until now.
fn steps(
    call: &Call,
    query: &Query,
    size: Millis,
    default_count: u64,
    first_kept: u64,
) -> Result<RangeInclusive<u64>, Problem> {
    let (from, to) = (instant(query, "from", "T00:00:00Z")?, instant(query, "to", "T23:59:59Z")?);
    if from.zip(to).is_some_and(|(from, to)| from > to) {
        return Err(Problem::invalid("from", "is later than `to`"));
    }
    let last = to.unwrap_or(Millis::MAX).min(call.cx.now()) / size;
    let first = from.map_or((last + 1).saturating_sub(default_count), |from| from / size);
    Ok(first.max(first_kept)..=last)
}

fn points(steps: RangeInclusive<u64>, size: Millis, values: Vec<i64>) -> Vec<Point> {
    let point = |(step, value)| Point { at: time::to_rfc3339(step * size), value };
    steps.zip(values).map(point).collect()
}

pub(super) async fn series(call: Call) -> Answer {
    let cx = &call.cx;
    let counter = call.app.counters.find(&call.name)?;
    let query = &call.query;
    let is_daily = query.text("by").is_some_and(|by| by.eq_ignore_ascii_case("day"));
    let step = if is_daily { Step::Day } else { Step::Hour };
    let retention = Retention::of(counter, cx.now());
    let (default_count, kept_from) = match step {
        Step::Hour => (24, retention.hourly_from),
        Step::Day => (30, retention.daily_from),
    };
    let size = step.hours() * HOUR;
    let steps = steps(&call, query, size, default_count, kept_from / step.hours())?;
    let hours = steps.start() * step.hours()..(steps.end() + 1) * step.hours();
    let Series { counts, degraded } = counter.series(cx, &query.key()?, step, hours).await?;
    let response =
        Response::json(200, &SeriesReply { points: points(steps, size, counts), degraded });
    Ok(response.degraded_if(degraded))
}

pub(super) async fn uniques(call: Call) -> Answer {
    let cx = &call.cx;
    let counter = call.app.counters.find(&call.name)?;
    if !counter.uniques {
        let detail = format!("the counter {:?} does not have `uniques = true`", counter.name);
        return Err(Problem::new(404, detail));
    }
    let query = &call.query;
    let days = steps(&call, query, DAY, 1, counter.first_uniques_day(cx.now()))?;
    let mut ranges: Vec<_> = days.clone().map(|day| day..=day).collect();
    if ranges.len() > 1 {
        ranges.push(days.clone());
    }
    let estimates = counter.estimate_uniques(cx, &query.key()?, ranges).await?;
    let estimate = estimates.last().copied().unwrap_or_default();
    let values = estimates.into_iter().map(u64::cast_signed).collect();
    ok(&UniquesReply { estimate, days: points(days, DAY, values) })
}
