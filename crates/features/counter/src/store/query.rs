//! The queries that read totals, series and uniques from D1.

use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_platform::sql::{Rows, SqlError, Statement};
use weir_platform::time::Millis;
use weir_platform::{Context, json};

use crate::Counter;
use crate::pending::{from_stored_key, to_stored_key};

const TOTALS: &str = "
    SELECT wanted.key AS place, total, is_private, version, batch, batch_total, batch_hours
    FROM json_each(?2) AS wanted
    CROSS JOIN counter_totals AS stored ON stored.counter = ?1 AND stored.key = wanted.value";

const KEYS: &str = "
    SELECT key, total, is_private FROM counter_totals
    WHERE counter = ?1 AND key > ?2 AND coalesce(changed_at, CAST(substr(batch, 14) AS INTEGER)) >= ?3
    ORDER BY key LIMIT ?4";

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
    SELECT stored.hour, count FROM slots CROSS JOIN counter_series AS stored
      ON counter = ?1 AND stored.span = slots.span AND stored.hour = slots.hour AND key = ?2
    WHERE slots.hour >= ?3 AND slots.hour < ?4";

const SERIES_OF_ALL: &str = "
    SELECT hour, sum(count) AS count FROM counter_series
    WHERE counter = ?1 AND span IN (1, 24) AND hour >= ?2 AND hour < ?3 GROUP BY span, hour";

const UNIQUES: &str = "
    SELECT day, registers, recent FROM counter_uniques
    WHERE counter = ?1 AND key = ?2 AND day IN (SELECT value FROM json_each(?3))";

/// A row of `counter_totals`.
#[derive(Clone, Default, Deserialize)]
pub struct Stored {
    place: usize,
    pub total: i64,
    pub is_private: u8,
    pub version: String,
    /// When the value in the buffer that last reached this row was born.
    pub batch: String,
    pub batch_total: i64,
    pub batch_hours: String,
}

#[derive(Deserialize)]
pub struct StoredUniques {
    pub day: u64,
    pub registers: String,
    pub recent: String,
}

#[derive(Serialize, JsonSchema)]
pub struct KeyTotal {
    pub key: String,
    pub total: i64,
    /// Present, and true, while only visitors with credentials have viewed the page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub private: Option<bool>,
}

/// Each key's row, and from the same transaction the result of `also`.
pub async fn totals(
    cx: &Context,
    counter: Counter,
    keys: &[&str],
    also: Option<Statement>,
) -> Result<(Vec<Option<Stored>>, Rows), SqlError> {
    let stored_keys: Vec<_> = keys.iter().map(|key| to_stored_key(key)).collect();
    let totals = Statement::new(TOTALS).bind(counter.name).bind(json::to_string(&stored_keys));
    let mut results = cx.sql_batch([totals].into_iter().chain(also).collect()).await?.into_iter();
    let mut found = vec![None; keys.len()];
    for row in results.next().unwrap_or_default().decode::<Stored>()? {
        if let Some(slot) = found.get_mut(row.place) {
            *slot = Some(row);
        }
    }
    Ok((found, results.next().unwrap_or_default()))
}

pub fn series(counter: Counter, key: &str, hours: &Range<u64>) -> Statement {
    Statement::new(SERIES)
        .bind(counter.name)
        .bind(to_stored_key(key))
        .bind(hours.start)
        .bind(hours.end)
}

pub fn series_of_all(counter: Counter, hours: &Range<u64>) -> Statement {
    Statement::new(SERIES_OF_ALL).bind(counter.name).bind(hours.start).bind(hours.end)
}

/// Reads the result of [`series`] or [`series_of_all`] as hours and amounts.
pub fn to_counts(rows: &Rows) -> Result<Vec<(u64, i64)>, SqlError> {
    #[derive(Deserialize)]
    struct Row {
        hour: u64,
        count: i64,
    }
    Ok(rows.decode::<Row>()?.into_iter().map(|row| (row.hour, row.count)).collect())
}

/// Its rows are [`StoredUniques`].
pub fn uniques(counter: Counter, key: &str, days: &Range<u64>) -> Statement {
    let days = json::to_string(&days.clone().collect::<Vec<_>>());
    Statement::new(UNIQUES).bind(counter.name).bind(to_stored_key(key)).bind(days)
}

impl Counter {
    /// The keys in D1 that follow `after`, bytewise.
    pub async fn keys(
        self,
        cx: &Context,
        after: &str,
        changed_since: Millis,
        limit: usize,
    ) -> Result<Vec<KeyTotal>, SqlError> {
        #[derive(Deserialize)]
        struct Row {
            key: String,
            total: i64,
            is_private: u8,
        }
        let query = Statement::new(KEYS).bind(self.name).bind(to_stored_key(after));
        let rows: Vec<Row> = cx.sql(query.bind(changed_since).bind(limit)).await?.decode()?;
        let to_item = |Row { key, total, is_private }| KeyTotal {
            key: from_stored_key(&key),
            total,
            private: (is_private != 0).then_some(true),
        };
        Ok(rows.into_iter().map(to_item).collect())
    }
}
