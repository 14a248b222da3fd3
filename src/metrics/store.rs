//! The table `metric_totals`, which takes the tallies that are not worth a Redis command.

use std::collections::BTreeMap;

use serde::Deserialize;
use weir_platform::sql::{SqlError, Statement};
use weir_platform::time::{DAY, HOUR};
use weir_platform::{Context, json};

/// Enough for the current month's figure.
const KEEP_HOURS: u64 = 32 * DAY / HOUR;

// A day's first 6,000 calls are all written. After that ever fewer are, with a greater weight, so
// that 100,000 calls write about 22,000 rows.
const ADD: &str = "
    WITH latest AS (
      SELECT hour, iif(hour / 24 < CAST(?1 AS INTEGER) / 24, 0, writes) AS writes, totals
      FROM metric_totals ORDER BY hour DESC LIMIT 1
    ), weighted AS (SELECT *, max(1, writes / 2000 - 1) AS weight FROM latest)
    INSERT OR REPLACE INTO metric_totals (hour, writes, totals)
    SELECT max(hour, ?1), writes + 1, json_patch(totals, (
      SELECT json_group_object(key, value * weight + coalesce(totals ->> fullkey, 0)) FROM json_each(?2)
    ))
    FROM weighted WHERE ?3 % weight = 0";

const SINCE: &str = "
    SELECT hour, totals FROM metric_totals
    WHERE hour >= coalesce((SELECT max(hour) FROM metric_totals WHERE hour <= ?1), 0) ORDER BY hour";

const PRUNE: &str = "
    DELETE FROM metric_totals WHERE hour < (SELECT max(hour) FROM metric_totals WHERE hour < ?1)";

const COUNTER_HOURS: &str = "
    SELECT key, hour - ?2 AS place, count FROM counter_series
    WHERE counter = ?1 AND span = 1 AND hour >= ?2 AND hour < ?2 + ?3
    UNION ALL SELECT key, ?3, total FROM counter_totals WHERE counter = ?1";

/// Running totals by key, for each hour in which they changed.
pub struct RunningTotals(BTreeMap<u64, BTreeMap<String, i64>>);

impl RunningTotals {
    /// At the end of `hour`.
    pub fn at(&self, hour: u64, key: &str) -> i64 {
        self.0
            .range(..=hour)
            .next_back()
            .and_then(|(_, totals)| totals.get(key))
            .copied()
            .unwrap_or(0)
    }

    pub fn latest(&self, key: &str) -> i64 {
        self.at(u64::MAX, key)
    }
}

/// What D1 has of one key of the internal counter, in one hour or in all.
#[derive(Deserialize)]
pub struct Flushed {
    pub key: String,
    /// The hour's place among those asked for. A total's place is just past them.
    pub place: usize,
    pub count: i64,
}

pub async fn add(cx: &Context, tallies: &[(String, i64)]) -> Result<(), SqlError> {
    let mut sums = BTreeMap::<&str, i64>::new();
    tallies.iter().for_each(|(key, count)| *sums.entry(key).or_default() += count);
    let statement = Statement::new(ADD).bind(cx.now() / HOUR).bind(json::to_string(&sums));
    cx.sql(statement.bind(cx.random() >> 32)).await.map(drop)
}

/// From the end of `hour` on.
pub async fn running_totals(cx: &Context, hour: u64) -> Result<RunningTotals, SqlError> {
    #[derive(Deserialize)]
    struct Row {
        hour: u64,
        totals: String,
    }
    let rows: Vec<Row> = cx.sql(Statement::new(SINCE).bind(hour)).await?.decode()?;
    let read = |row: Row| (row.hour, serde_json::from_str(&row.totals).unwrap_or_default());
    Ok(RunningTotals(rows.into_iter().map(read).collect()))
}

pub async fn flushed(
    cx: &Context,
    counter: &str,
    first_hour: u64,
    hours: u64,
) -> Result<Vec<Flushed>, SqlError> {
    cx.sql(Statement::new(COUNTER_HOURS).bind(counter).bind(first_hour).bind(hours)).await?.decode()
}

pub async fn prune(cx: &Context) -> Result<(), SqlError> {
    cx.sql(Statement::new(PRUNE).bind((cx.now() / HOUR).saturating_sub(KEEP_HOURS))).await.map(drop)
}
