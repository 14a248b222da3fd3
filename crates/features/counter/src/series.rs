//! A key's counts by hour or day, and the pruning that bounds them.

use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_platform::Context;
use weir_platform::sql::{SqlError, Statement};
use weir_redis::StoreError;

use crate::config::Retention;
use crate::{Counter, Counters, buffer};

/// Rows per statement when pruning, which keeps D1 free for others in between.
const PRUNE_ROWS: u64 = 10_000;

// No index leads with the key, so this looks it up in each hour that has any rows.
const SERIES: &str = "
    WITH RECURSIVE slots (span, hour) AS (
      VALUES (1, ?3 - 1), (24, ?3 - 1)
      UNION ALL
      SELECT span, (
        SELECT min(hour) FROM counter_series AS later
        WHERE later.counter = ?1 AND later.span = slots.span AND later.hour > slots.hour
      ) FROM slots WHERE hour < ?4
    )
    SELECT held.hour, count FROM slots CROSS JOIN counter_series AS held
      ON counter = ?1 AND held.span = slots.span AND held.hour = slots.hour AND key = ?2
    WHERE slots.hour >= ?3 AND slots.hour < ?4";

const ROLL_UP: &str = "
    INSERT INTO counter_series (counter, span, hour, key, count)
    SELECT ?1, 24, hour - hour % 24, key, sum(count) FROM (
      SELECT hour, key, count FROM counter_series WHERE counter = ?1 AND span = 1 AND hour < ?2
      ORDER BY hour, key LIMIT ?3
    ) WHERE hour >= ?4 GROUP BY 3, 4
    ON CONFLICT DO UPDATE SET
      count = max(-9007199254740992, min(9007199254740992, count + excluded.count))";

const DELETE_OLD: &str = "
    DELETE FROM counter_series WHERE (counter, span, hour, key) IN (
      SELECT counter, span, hour, key FROM counter_series
      WHERE counter = ?1 AND span = ?4 AND hour < ?2 ORDER BY hour, key LIMIT ?3
    )";

const SUMS: &str = "
    SELECT hour, sum(count) AS count FROM counter_series
    WHERE counter = ?1 AND span IN (1, 24) AND hour >= ?2 AND hour < ?3 GROUP BY span, hour";

pub struct Series {
    /// Hours and amounts, in no order. An hour may come more than once.
    pub counts: Vec<(u64, i64)>,
    pub degraded: bool,
}

impl Counter {
    /// One key's counts, or the sum of all keys. `hours` are counted from 1970.
    pub async fn series(
        self,
        cx: &Context,
        key: Option<&str>,
        hours: Range<u64>,
    ) -> Result<Series, StoreError> {
        #[derive(Deserialize)]
        struct Row {
            hour: u64,
            count: i64,
        }
        let Some(key) = key else {
            let degraded = !self.catch_up(cx).await;
            let sums =
                cx.sql(Statement::new(SUMS).bind(self.name).bind(hours.start).bind(hours.end));
            let counts = sums.await?.decode::<Row>()?.into_iter().map(|row| (row.hour, row.count));
            return Ok(Series { counts: counts.collect(), degraded });
        };
        self.shared.send_views_now(cx, Some(self)).await;
        let statement = || {
            let statement = Statement::new(SERIES).bind(self.name).bind(buffer::to_stored_key(key));
            statement.bind(hours.start).bind(hours.end)
        };
        let reading = self.read(cx, &[key], Some(&statement)).await?;
        let stored = reading.rows.decode::<Row>()?.into_iter().map(|row| (row.hour, row.count));
        let pending = reading.tallies.into_iter().flat_map(|tally| tally.pending.hours);
        let counts = stored.chain(pending).filter(|(hour, _)| hours.contains(hour)).collect();
        Ok(Series { counts, degraded: reading.is_degraded })
    }
}

/// What one run of pruning did.
#[derive(Default, Serialize, JsonSchema)]
pub struct Pruned {
    pub rows_written: u64,
    /// False if old rows are left for the next run.
    pub is_complete: bool,
}

impl Counters {
    /// Turns old hours into days and deletes old days, as far as the context's budget allows.
    pub async fn prune(&'static self, cx: &Context) -> Result<Pruned, SqlError> {
        let mut pruned = Pruned::default();
        let mut counters: Vec<Counter> = self.all().collect();
        loop {
            let statements = counters.iter().flat_map(|counter| {
                let Retention { hourly_from, daily_from } = Retention::of(*counter, cx.now());
                let before =
                    |sql, hour| Statement::new(sql).bind(counter.name).bind(hour).bind(PRUNE_ROWS);
                [
                    before(ROLL_UP, hourly_from).bind(daily_from),
                    before(DELETE_OLD, hourly_from).bind(1),
                    before(DELETE_OLD, daily_from).bind(24),
                ]
            });
            let results = cx.sql_batch(statements.collect()).await?;
            pruned.rows_written += results.iter().map(|rows| rows.rows_written).sum::<u64>();
            let mut results = results.chunks(3);
            counters.retain(|_| {
                results
                    .next()
                    .is_some_and(|three| three.iter().any(|rows| rows.changes >= PRUNE_ROWS))
            });
            pruned.is_complete = counters.is_empty();
            if pruned.is_complete || !cx.can_afford(1) {
                return Ok(pruned);
            }
        }
    }
}
