//! The figures by the hour, for the dashboard's plots.

use chrono::Datelike;
use schemars::JsonSchema;
use serde::Serialize;

use super::{REDIS_COMMANDS, store};
use crate::app::App;
use weir_platform::Context;
use weir_platform::time::{self, DAY, HOUR};
use weir_redis::StoreError;

const HOURS: u64 = 48;

#[derive(Serialize, JsonSchema)]
pub struct History {
    /// The first of 48 hours. The last is the current one.
    pub from: String,
    /// Those that are all zero are left out.
    pub series: Vec<MetricSeries>,
    /// In this UTC month.
    pub redis_commands: i64,
    pub degraded: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct MetricSeries {
    pub metric: &'static str,
    pub label: &'static str,
    pub values: Vec<i64>,
}

/// Takes four queries however many figures there are.
pub async fn read(app: &'static App, cx: &Context) -> Result<History, StoreError> {
    let (now, figures) = (cx.now(), super::figures(app.config));
    let hours = (now / HOUR + 1).saturating_sub(HOURS)..now / HOUR + 1;
    let today = now / DAY;
    let month = (today - u64::from(time::to_date(now).day0())) * 24..(today + 1) * 24;
    let counter = app.counters.internal();
    let stored = store::flushed(cx, counter.name, hours.start, HOURS).await?;
    let totals = super::counted(app, cx, &figures).await?;
    let running = store::running_totals(cx, hours.start.min(month.start) - 1).await?;

    let mut all = Vec::new();
    for (figure, total) in figures.iter().zip(totals.values) {
        let (mut values, mut unflushed) = (vec![0; HOURS as usize], total);
        for row in stored.iter().filter(|row| row.key == figure.key) {
            match values.get_mut(row.place) {
                Some(value) => *value = row.count,
                None => unflushed -= row.count,
            }
        }
        // Cron flushes every minute, so what D1 lacks is from this hour or the very end of the last.
        if let Some(current) = values.last_mut() {
            *current += unflushed;
        }
        for (value, hour) in values.iter_mut().zip(hours.clone()) {
            *value += running.at(hour, &figure.key) - running.at(hour - 1, &figure.key);
        }
        if values.iter().any(|value| *value != 0) {
            all.push(MetricSeries { metric: figure.metric[0], label: figure.label, values });
        }
    }

    let key = super::key(REDIS_COMMANDS, "");
    let uncounted = running.latest(&key) - running.at(month.start - 1, &key);
    let days = counter.series(cx, Some(&key), month).await?;
    Ok(History {
        from: time::to_rfc3339(hours.start * HOUR),
        series: all,
        redis_commands: days.counts.iter().map(|(_, count)| count).sum::<i64>() + uncounted,
        degraded: totals.degraded || days.degraded,
    })
}
