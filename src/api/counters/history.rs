//! A counter's past: its series, its uniques, its top keys and the list of all its keys.

use schemars::JsonSchema;
use serde::Serialize;
use weir_counter::config::Retention;
use weir_counter::{Audience, KeyTotal, Ranked, Scoring};
use weir_platform::http::Response;
use weir_platform::time::{self, DAY, HOUR, Millis};

use super::MAX_ITEMS;
use super::range::{TimeRange, instant};
use crate::api::{Answer, Call, ok};
use crate::problem::Problem;

const DEFAULT_TOP: u32 = 100;

#[derive(Serialize, JsonSchema)]
pub struct SeriesReply {
    /// Oldest first, with none left out. They start no earlier than the series is kept.
    pub points: Vec<Point>,
    /// True when adds since the last flush may be missing.
    pub degraded: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Point {
    /// The start of the hour or day.
    #[schemars(extend("format" = "date-time"))]
    pub at: String,
    pub value: i64,
}

#[derive(Serialize, JsonSchema)]
pub struct UniquesReply {
    /// Distinct visitors over all the days, with a standard error of 0.81%.
    pub estimate: u64,
    /// Each UTC day's own estimate, oldest first. They start no earlier than uniques are kept.
    pub days: Vec<Point>,
}

#[derive(Serialize, JsonSchema)]
pub struct TopReply {
    /// Highest score first. Ties are in order of key, bytewise.
    pub items: Vec<Ranked>,
    /// True when adds since the last flush may be missing.
    pub degraded: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct KeysReply {
    /// In order of key, bytewise.
    pub keys: Vec<KeyTotal>,
    /// The `after` for the next page, or null on the last one.
    pub next: Option<String>,
    /// True on the first page when adds since the last flush may be missing.
    pub degraded: bool,
}

fn points(first: Millis, step: Millis, values: Vec<i64>) -> Vec<Point> {
    let point = |(n, value): (u64, i64)| Point { at: time::to_rfc3339(first + n * step), value };
    (0..).zip(values).map(point).collect()
}

pub(super) async fn series(call: Call) -> Answer {
    let (cx, query, counter) = (&call.cx, &call.query, call.app.counters.find(&call.name)?);
    let (range, kept) = (TimeRange::of(query, cx.now())?, Retention::of(counter, cx.now()));
    let is_daily = query.text("by").is_some_and(|by| by.eq_ignore_ascii_case("day"));
    let (step, midnight, default_points) =
        if is_daily { (24, range.midnight()?, 30) } else { (1, 0, 24) };
    // Old counts are kept by the UTC day, from which no other zone's days can be worked out.
    let kept_from = if is_daily && midnight == 0 { kept.daily_from } else { kept.hourly_from };
    let start_of = |hour: u64| hour.saturating_sub((hour + 24 - midnight) % step);

    let mut hours = range.hours(|last| start_of(last).saturating_sub((default_points - 1) * step));
    hours.start = hours.start.max(kept_from);
    let first = start_of(hours.start);
    let count = if hours.is_empty() { 0 } else { (hours.end - first).div_ceil(step) };
    let series = counter.series(cx, query.text("key"), hours).await?;
    let mut values = vec![0_i64; count as usize];
    for (hour, count) in series.counts {
        if let Some(sum) = values.get_mut(((hour - first) / step) as usize) {
            *sum = sum.saturating_add(count);
        }
    }
    let (points, degraded) = (points(first * HOUR, step * HOUR, values), series.degraded);
    Ok(Response::json(200, &SeriesReply { points, degraded }).degraded_if(degraded))
}

pub(super) async fn uniques(call: Call) -> Answer {
    let (cx, query, counter) = (&call.cx, &call.query, call.app.counters.find(&call.name)?);
    if !counter.uniques {
        let detail = format!("the counter {:?} does not have `uniques = true`", counter.name);
        return Err(Problem::new(404, detail));
    }
    let hours = TimeRange::of(query, cx.now())?.hours(|last| last);
    let days = (hours.start / 24).max(counter.first_uniques_day(cx.now()))..hours.end.div_ceil(24);
    let (estimate, each_day) = counter.estimate_uniques(cx, &query.key()?, days.clone()).await?;
    let values = each_day.into_iter().map(u64::cast_signed).collect();
    ok(&UniquesReply { estimate, days: points(days.start * DAY, DAY, values) })
}

pub(super) async fn top(call: Call) -> Answer {
    let (cx, query, counter) = (&call.cx, &call.query, call.app.counters.find(&call.name)?);
    let hours = TimeRange::of(query, cx.now())?.hours(|_| 0);
    let scoring = match query.text("from").or(query.text("to")) {
        Some(_) => Scoring::Hours { start: hours.start, end: hours.end },
        None => Scoring::AllTime,
    };
    let degraded = !counter.catch_up(cx).await;
    let items = counter
        .top(cx, scoring, query.get("limit").unwrap_or(DEFAULT_TOP), Audience::KeyHolder)
        .await?;
    Ok(Response::json(200, &TopReply { items, degraded }).degraded_if(degraded))
}

pub(super) async fn keys(call: Call) -> Answer {
    let (cx, query, counter) = (&call.cx, &call.query, call.app.counters.find(&call.name)?);
    let (after, limit) =
        (query.text("after").unwrap_or_default(), query.get("limit").unwrap_or(MAX_ITEMS));
    let changed_since = instant(query, "changed_since", "00:00:00")?.map_or(0, |since| since.at);
    let degraded = after.is_empty() && !counter.catch_up(cx).await;
    // One more than was asked for tells whether this page is the last.
    let mut keys = counter.keys(cx, after, changed_since, limit + 1).await?;
    let has_more = keys.len() > limit;
    keys.truncate(limit);
    let next = keys.last().filter(|_| has_more).map(|last| last.key.clone());
    Ok(Response::json(200, &KeysReply { keys, next, degraded }).degraded_if(degraded))
}
