//! The transactions that write counts to D1.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_platform::sql::{Rows, SqlError, Statement};
use weir_platform::time::Millis;
use weir_platform::{Context, json};

use crate::pending::Pending;
use crate::sketch::Sketch;

/// Sorts after every version.
pub const LATEST: &str = "~";
/// With the row that crosses it, still under D1's 2 MB for one parameter.
const CHUNK_BYTES: usize = 1 << 20;

/// Starts a statement with `new`: the values in ?1 that D1 has no later version of, each with what
/// its row `had` of it. It is empty if a key was erased after ?2, the version at which they were read.
macro_rules! with_new {
    ($($sql:literal),+) => {
        concat!(
            "WITH new AS (
              SELECT line.value ->> 0 AS counter, line.value ->> 1 AS key, line.value AS line,
                iif(batch = line.value ->> 2, batch_total, 0) AS had_total,
                iif(batch = line.value ->> 2, batch_hours, '{}') AS had_hours,
                iif(batch = line.value ->> 2, batch_visitors, '{}') AS had_visitors
              FROM json_each(?1) AS line LEFT JOIN counter_totals AS stored
                ON stored.counter = line.value ->> 0 AND stored.key = line.value ->> 1
              WHERE coalesce(version, '') < line.value ->> 3
                AND ?2 >= (SELECT erased_at FROM counter_flush_state)
            ), gains AS (
              SELECT counter, new.key, CAST(hours.key AS INTEGER) AS hour,
                hours.value - coalesce(had_hours ->> hours.fullkey, 0) AS gain
              FROM new, json_each(line -> 7) AS hours
            )",
            $($sql),+
        )
    };
}

// A late add changes hours whose sums a ranking has already saved.
const FORGET_WINDOWS: &str = with_new!(
    "DELETE FROM counter_windows WHERE rowid IN (
      SELECT saved.rowid FROM gains CROSS JOIN counter_windows AS saved
      WHERE gain != 0 AND saved.counter = gains.counter AND hour >= since AND hour < until
    )"
);

const ADD_SERIES: &str = with_new!(
    "INSERT INTO counter_series (counter, span, hour, key, count)
    SELECT counter, 1, hour, key, gain FROM gains WHERE gain != 0
    ON CONFLICT DO UPDATE SET
      count = max(-9007199254740992, min(9007199254740992, count + excluded.count))"
);

// It returns the sketches whose visits now take more room than their registers would.
const ADD_VISITORS: &str = with_new!(
    "INSERT INTO counter_uniques (counter, day, key, recent)
    SELECT counter, CAST(days.key AS INTEGER), new.key,
      substr(days.value, 1 + coalesce(had_visitors ->> days.fullkey, 0)) AS visits
    FROM new, json_each(line -> 9) AS days WHERE visits != ''
    ON CONFLICT DO UPDATE SET recent = recent || excluded.recent
    RETURNING iif(length(recent) > 16384, json_array(counter, day, key, registers, recent), NULL) AS long"
);

// This goes last, since the others read what each row had before.
const ADD_TOTALS: &str = with_new!(
    "INSERT INTO counter_totals (
      counter, key, total, batch, version, changed_at, is_private, batch_total, batch_hours, batch_visitors
    )
    SELECT counter, key, (line ->> 6) - had_total, line ->> 2, line ->> 3, line ->> 4, line ->> 5,
      line ->> 6, line -> 7, line -> 8
    FROM new WHERE true
    ON CONFLICT DO UPDATE SET
      total = max(-9007199254740992, min(9007199254740992, total + excluded.total)),
      batch = excluded.batch, version = excluded.version, changed_at = excluded.changed_at,
      is_private = min(is_private, excluded.is_private), batch_total = excluded.batch_total,
      batch_hours = excluded.batch_hours, batch_visitors = excluded.batch_visitors"
);

const SET_PRIVATE: &str = "
    UPDATE counter_totals SET is_private = ?2
    WHERE is_private != ?2 AND (counter, key) IN (SELECT value ->> 0, value ->> 1 FROM json_each(?1))";

const IS_OUTDATED: &str = "SELECT 1 FROM counter_flush_state WHERE erased_at > ?1";

// Visits that were appended meanwhile stay.
const COMPACT: &str = "
    UPDATE counter_uniques SET registers = ?4, recent = substr(recent, length(?5) + 1)
    WHERE counter = ?1 AND day = ?2 AND key = ?3 AND substr(recent, 1, length(?5)) = ?5";

const SET_TOTALS: &str = "
    INSERT INTO counter_totals (counter, key, total, batch, batch_total, batch_hours, changed_at)
    SELECT value ->> 0, value ->> 1, value ->> 2, '', 0, '{}', ?3 FROM json_each(?1) WHERE true
    ON CONFLICT DO UPDATE SET total = excluded.total, changed_at = ?3 WHERE version <= ?2";

const NOTE_ERASE: &str = "UPDATE counter_flush_state SET erased_at = max(erased_at, ?1)";
const ERASE_TOTAL: &str = "DELETE FROM counter_totals WHERE counter = ?1 AND key = ?2";
const ERASE_WINDOWS: &str = "DELETE FROM counter_windows WHERE counter = ?1";

// No index leads with the key, so these step from each hour or day that has rows to the next.
const ERASE_SERIES: &str = "
    WITH RECURSIVE slots (span, hour) AS (
      VALUES (1, -1), (24, -1)
      UNION ALL
      SELECT span, (
        SELECT min(hour) FROM counter_series AS later
        WHERE later.counter = ?1 AND later.span = slots.span AND later.hour > slots.hour
      ) FROM slots WHERE hour IS NOT NULL
    )
    DELETE FROM counter_series WHERE (counter, span, hour, key) IN (SELECT ?1, span, hour, ?2 FROM slots)";

const ERASE_UNIQUES: &str = "
    WITH RECURSIVE days (day) AS (
      VALUES (-1)
      UNION ALL
      SELECT (SELECT min(day) FROM counter_uniques AS later WHERE later.counter = ?1 AND later.day > days.day)
      FROM days WHERE day IS NOT NULL
    )
    DELETE FROM counter_uniques WHERE (counter, day, key) IN (SELECT ?1, day, ?2 FROM days)";

const START_FLUSH: &str =
    "UPDATE counter_flush_state SET unfinished = min(unfinished + 1, 6) RETURNING unfinished";
const END_FLUSH: &str = "UPDATE counter_flush_state SET unfinished = max(unfinished - 1 - ?1, 0)";

#[derive(Default)]
pub struct Transaction(Vec<Statement>);

#[derive(Default)]
pub struct Applied {
    pub keys: u64,
    pub rows_written: u64,
    /// Nothing was applied, because a key was erased after the values were read.
    pub is_outdated: bool,
}

fn split(field: &str) -> (&str, &str) {
    field.split_once(':').unwrap_or_default()
}

/// The rows as JSON arrays that each fit one parameter.
fn chunks(rows: impl Iterator<Item = impl Serialize>) -> Vec<String> {
    let mut chunks: Vec<String> = Vec::new();
    for row in rows.map(|row| json::to_string(&row)) {
        match chunks.last_mut().filter(|chunk| chunk.len() < CHUNK_BYTES) {
            Some(chunk) => chunk.extend([",", &row]),
            None => chunks.push(["[", &row].concat()),
        }
    }
    chunks.into_iter().map(|chunk| chunk + "]").collect()
}

impl Transaction {
    /// Adds what D1 lacks of these fields' values, which were read at `version`.
    pub fn apply(rows: &[(&str, Pending)], version: &str, now: Millis) -> Self {
        // A repeat visit leaves a value with no counts, which need not cost a write.
        let (counted, empty): (Vec<_>, Vec<_>) = rows.iter().partition(|(_, value)| {
            value.changed_at.is_none()
                || value.sum != 0
                || !value.hours.is_empty()
                || !value.visitors.is_empty()
        });
        let lines = counted.iter().map(|(field, value)| {
            let Pending { born, version, changed_at, is_public, sum, hours, visitors } = value;
            let lengths: BTreeMap<_, _> =
                visitors.iter().map(|(day, visits)| (day, visits.len())).collect();
            let ((counter, key), is_private) = (split(field), u8::from(!is_public));
            (
                counter,
                key,
                born,
                version,
                changed_at.unwrap_or(now),
                is_private,
                sum,
                hours,
                lengths,
                visitors,
            )
        });
        let has_visitors = counted.iter().any(|(_, value)| !value.visitors.is_empty());
        let writes = [
            Some(FORGET_WINDOWS),
            Some(ADD_SERIES),
            has_visitors.then_some(ADD_VISITORS),
            Some(ADD_TOTALS),
        ];
        let mut statements = vec![Statement::new(IS_OUTDATED).bind(version)];
        for chunk in chunks(lines) {
            statements.extend(
                writes.iter().flatten().map(|sql| Statement::new(sql).bind(&*chunk).bind(version)),
            );
        }
        let mut transaction = Self(statements);
        let public = empty.iter().filter(|(_, value)| value.is_public).map(|(field, _)| *field);
        transaction.set_private(public, false);
        transaction
    }

    /// Hides these fields from callers with no key, or shows them.
    pub fn set_private<'a>(&mut self, fields: impl Iterator<Item = &'a str>, is_private: bool) {
        let to_statement =
            |chunk| Statement::new(SET_PRIVATE).bind(chunk).bind(u8::from(is_private));
        self.0.extend(chunks(fields.map(split)).into_iter().map(to_statement));
    }

    /// Replaces the totals of these fields, but not in a row that is later than `version`.
    pub fn set_totals(&mut self, totals: &[(&str, i64)], version: &str, now: Millis) {
        let lines = totals.iter().map(|(field, total)| (split(field).0, split(field).1, total));
        let to_statement = |chunk| Statement::new(SET_TOTALS).bind(chunk).bind(version).bind(now);
        self.0.extend(chunks(lines).into_iter().map(to_statement));
    }

    /// Erases a field that left the buffer at `version`.
    pub fn erase(field: &str, version: &str) -> Self {
        let (counter, key) = split(field);
        let mut transaction = Self(vec![
            Statement::new(NOTE_ERASE).bind(version),
            Statement::new(ERASE_TOTAL).bind(counter).bind(key),
        ]);
        transaction.erase_history(field);
        transaction
    }

    pub fn erase_history(&mut self, field: &str) {
        let (counter, key) = split(field);
        self.0.push(Statement::new(ERASE_WINDOWS).bind(counter));
        self.0.extend(
            [ERASE_SERIES, ERASE_UNIQUES].map(|sql| Statement::new(sql).bind(counter).bind(key)),
        );
    }

    pub async fn run(self, cx: &Context) -> Result<Applied, SqlError> {
        let kinds: Vec<&str> = self.0.iter().map(|statement| statement.sql).collect();
        let (mut applied, mut compactions) = (Applied::default(), Vec::new());
        for (sql, rows) in kinds.into_iter().zip(cx.sql_batch(self.0).await?) {
            applied.rows_written += rows.rows_written;
            match sql {
                IS_OUTDATED => applied.is_outdated = rows.json != "[]",
                ADD_TOTALS => applied.keys += rows.changes,
                ADD_VISITORS => compactions.extend(to_compactions(&rows)?),
                _ => {}
            }
        }
        if !compactions.is_empty() {
            // If this fails, the next visit to each of those keys brings another try.
            let _ = cx.sql_batch(compactions).await;
        }
        Ok(applied)
    }
}

fn to_compactions(rows: &Rows) -> Result<Vec<Statement>, SqlError> {
    #[derive(Deserialize)]
    struct Row {
        long: Option<String>,
    }
    let to_statement = |row: Row| {
        let (counter, day, key, registers, recent): (String, u64, String, String, String) =
            serde_json::from_str(&row.long?).ok()?;
        let registers = Sketch::from_text(&registers, &recent).to_text();
        Some(Statement::new(COMPACT).bind(counter).bind(day).bind(key).bind(registers).bind(recent))
    };
    Ok(rows.decode()?.into_iter().filter_map(to_statement).collect())
}

/// Notes that a flush starts. Returns how often to halve its batches: once for each recent flush
/// that never ended, up to four times.
pub async fn start_flush(cx: &Context) -> Result<u32, SqlError> {
    #[derive(Deserialize)]
    struct Row {
        unfinished: u32,
    }
    let rows: Vec<Row> = cx.sql(Statement::new(START_FLUSH)).await?.decode()?;
    Ok(rows.first().map_or(0, |row| row.unfinished.saturating_sub(1).min(4)))
}

/// Notes that a flush has ended. It also takes `forgotten` off the count of those that never did.
pub async fn end_flush(cx: &Context, forgotten: u32) -> Result<(), SqlError> {
    cx.sql(Statement::new(END_FLUSH).bind(forgotten)).await.map(drop)
}
