//! Keeps series and uniques within their retention.

use schemars::JsonSchema;
use serde::Serialize;
use weir_platform::Context;
use weir_platform::sql::{SqlError, Statement};

use crate::config::Retention;
use crate::{Counter, Counters};

/// Rows per statement, which keeps D1 free for others in between.
const MAX_ROWS: u64 = 10_000;
const STATEMENTS_PER_COUNTER: usize = 5;

const ROLL_UP: &str = "
    INSERT INTO counter_series (counter, span, hour, key, count)
    SELECT ?1, 24, hour - hour % 24, key, sum(count) FROM (
      SELECT hour, key, count FROM counter_series WHERE counter = ?1 AND span = 1 AND hour < ?2
      ORDER BY hour, key LIMIT ?3
    ) WHERE hour >= ?4 GROUP BY 3, 4
    ON CONFLICT DO UPDATE SET
      count = max(-9007199254740992, min(9007199254740992, count + excluded.count))";

const DELETE_SERIES: &str = "
    DELETE FROM counter_series WHERE (counter, span, hour, key) IN (
      SELECT counter, span, hour, key FROM counter_series
      WHERE counter = ?1 AND span = ?4 AND hour < ?2 ORDER BY hour, key LIMIT ?3
    )";

const DELETE_UNIQUES: &str = "
    DELETE FROM counter_uniques WHERE (counter, day, key) IN (
      SELECT counter, day, key FROM counter_uniques WHERE counter = ?1 AND day < ?2 LIMIT ?3
    )";

// An hour whose rows are gone can no longer be taken out of a ranking's saved sums.
const DELETE_WINDOWS: &str = "DELETE FROM counter_windows WHERE counter = ?1 AND since < ?2";

/// What one run of pruning did.
#[derive(Default, Serialize, JsonSchema)]
pub struct Pruned {
    pub rows_written: u64,
    /// False if old rows are left for the next run.
    pub is_complete: bool,
}

fn statements(cx: &Context, counter: Counter) -> [Statement; STATEMENTS_PER_COUNTER] {
    let Retention { hourly_from, daily_from } = Retention::of(counter, cx.now());
    let before = |sql, time: u64| Statement::new(sql).bind(counter.name).bind(time);
    [
        before(ROLL_UP, hourly_from).bind(MAX_ROWS).bind(daily_from),
        before(DELETE_SERIES, hourly_from).bind(MAX_ROWS).bind(1),
        before(DELETE_SERIES, daily_from).bind(MAX_ROWS).bind(24),
        before(DELETE_UNIQUES, counter.first_uniques_day(cx.now())).bind(MAX_ROWS),
        before(DELETE_WINDOWS, hourly_from),
    ]
}

impl Counters {
    /// Turns old hours into days and deletes old days, as far as the context's budget allows.
    pub async fn prune(&'static self, cx: &Context) -> Result<Pruned, SqlError> {
        let mut pruned = Pruned::default();
        let mut counters: Vec<Counter> = self.all().collect();
        loop {
            let results = cx
                .sql_batch(counters.iter().flat_map(|counter| statements(cx, *counter)).collect())
                .await?;
            pruned.rows_written += results.iter().map(|rows| rows.rows_written).sum::<u64>();
            let mut results = results.chunks(STATEMENTS_PER_COUNTER);
            counters.retain(|_| {
                results.next().is_some_and(|own| own.iter().any(|rows| rows.changes >= MAX_ROWS))
            });
            pruned.is_complete = counters.is_empty();
            if pruned.is_complete || !cx.can_afford(1) {
                return Ok(pruned);
            }
        }
    }
}
