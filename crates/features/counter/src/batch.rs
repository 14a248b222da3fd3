//! A sealed batch, and the transaction that applies it to D1 once.

use serde::Deserialize;

use crate::buffer::{self, Pending};
use weir_platform::sql::Statement;

pub const ERASE: &str = "erase";
/// With the row that crosses it, still under D1's 2 MB for one parameter.
const CHUNK_BYTES: usize = 1 << 20;

// Each statement takes the rows, `[[counter, key, sum, {hour: sum}, total to set], ...]`, then
// the batch and the one settled before it. Totals are clamped only in case an add could not be
// checked. A row from a batch between those two means that Redis lost a flush's writes and offers
// the same adds again, so what that batch brought is taken off.
macro_rules! unless_recorded {
    ($before:literal, $after:literal) => {
        concat!(
            $before,
            " NOT EXISTS (SELECT 1 FROM counter_flushes
              WHERE life = substr(?3, 1, instr(?3, '-') - 1) AND batch >= ?2) ",
            $after
        )
    };
}

const APPLY_TOTALS: &str = unless_recorded!(
    "INSERT INTO counter_totals (counter, key, total, batch, batch_total, batch_hours)
    SELECT value ->> 0, value ->> 1, value ->> 2, ?2, value ->> 2, value -> 3
    FROM json_each(?1) WHERE",
    "ON CONFLICT DO UPDATE SET
      total = max(-9007199254740992, min(9007199254740992,
        total + excluded.total - iif(batch > ?3 AND batch < ?2, batch_total, 0))),
      prior_batch = iif(batch > ?3 AND batch < ?2, prior_batch, batch), batch = excluded.batch,
      batch_total = excluded.batch_total, batch_hours = excluded.batch_hours"
);

const APPLY_SERIES: &str = unless_recorded!(
    "INSERT INTO counter_series (counter, span, hour, key, count)
    SELECT held.counter, 1, CAST(hours.key AS INTEGER), held.key, -hours.value
    FROM counter_flushes AS last CROSS JOIN json_each(?1) AS line
      CROSS JOIN counter_totals AS held CROSS JOIN json_each(held.batch_hours) AS hours
    WHERE life = substr(?3, 1, instr(?3, '-') - 1) AND last.batch > ?3 AND last.batch < ?2
      AND held.counter = line.value ->> 0 AND held.key = line.value ->> 1
      AND held.batch > ?3 AND held.batch < ?2
    UNION ALL
    SELECT line.value ->> 0, 1, CAST(hours.key AS INTEGER), line.value ->> 1, hours.value
    FROM json_each(?1) AS line, json_each(line.value, '$[3]') AS hours WHERE",
    "ON CONFLICT DO UPDATE SET
      count = max(-9007199254740992, min(9007199254740992, count + excluded.count))"
);

const SET_TOTALS: &str = unless_recorded!(
    "INSERT INTO counter_totals (counter, key, total, batch, batch_total, batch_hours)
    SELECT value ->> 0, value ->> 1, value ->> 4, ?2, 0, '{}' FROM json_each(?1) WHERE",
    "ON CONFLICT DO UPDATE SET total = excluded.total"
);

const ERASE_TOTAL: &str = unless_recorded!(
    "DELETE FROM counter_totals WHERE counter = ?1 ->> '$[0][0]' AND key = ?1 ->> '$[0][1]' AND",
    ""
);

// No index leads with the key, so this steps from each hour that has rows to the next.
const ERASE_SERIES: &str = unless_recorded!(
    "WITH RECURSIVE
      erased (counter, key) AS MATERIALIZED (SELECT ?1 ->> '$[0][0]', ?1 ->> '$[0][1]'),
      slots (span, hour) AS (
        VALUES (1, -1), (24, -1)
        UNION ALL
        SELECT span, (
          SELECT min(hour) FROM counter_series AS later
          WHERE later.counter = erased.counter AND later.span = slots.span AND later.hour > slots.hour
        ) FROM slots, erased WHERE hour IS NOT NULL
      )
    DELETE FROM counter_series
    WHERE (counter, span, hour, key) IN (SELECT counter, span, hour, key FROM slots, erased) AND",
    ""
);

const RECORD: &str = "
    INSERT INTO counter_flushes (life, batch) VALUES (?2, ?1)
    ON CONFLICT DO UPDATE SET batch = excluded.batch WHERE excluded.batch > batch";

/// How the script came by a batch, as `lua/counter/flush.lua` describes.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sealed {
    New,
    Last,
    Found,
    None,
}

pub struct Batch {
    pub sealed: Sealed,
    pub id: String,
    /// Lines of field and value.
    pub rows: String,
    /// Empty, [`ERASE`], or the total to set for each row.
    pub change: String,
    /// The batch that Redis settled last.
    pub settled: String,
}

impl Batch {
    /// The transaction, how many keys it holds, and how many were left out as damaged. It ends
    /// with the batch's record, which changes no row the second time, and the large counters.
    pub fn to_statements(&self) -> (Vec<Statement>, u64, u64) {
        let (chunks, keys, damaged) = to_json(self);
        let life = buffer::life_of(&self.id);
        let is_sound = self.settled.contains('-') && buffer::life_of(&self.settled) == life;
        let settled: &str = if is_sound { &self.settled } else { &self.id };
        // The series go first, since they read what the totals' last batch brought.
        let writes: &[&'static str] = match &*self.change {
            "" => &[APPLY_SERIES, APPLY_TOTALS],
            ERASE => &[ERASE_TOTAL, ERASE_SERIES],
            _ => &[APPLY_SERIES, APPLY_TOTALS, SET_TOTALS],
        };
        let mut statements = Vec::new();
        for rows in &chunks {
            let write = |sql: &&'static str| {
                Statement::new(sql).bind(&**rows).bind(&*self.id).bind(settled)
            };
            statements.extend(writes.iter().map(write));
        }
        statements.push(Statement::new(RECORD).bind(&*self.id).bind(life));
        statements.push(buffer::large_counters());
        (statements, keys, damaged)
    }
}

// Written by hand, since a cron run on the free plan has 10 ms of CPU.
fn to_json(batch: &Batch) -> (Vec<String>, u64, u64) {
    let close = |out: &[u8]| {
        ["[", str::from_utf8(out.get(1..).unwrap_or_default()).unwrap_or_default(), "]"].concat()
    };
    let mut chunks = Vec::new();
    let mut out = Vec::with_capacity(batch.rows.len() * 3 / 2);
    let mut digits = itoa::Buffer::new();
    let (mut lines, mut totals) = (batch.rows.split('\n'), batch.change.split(' '));
    let (mut keys, mut damaged) = (0, 0);
    while let (Some(field), Some(value)) = (lines.next(), lines.next()) {
        let total = totals.next().and_then(|total| total.parse::<i64>().ok());
        let is_change = total.is_some() || batch.change == ERASE;
        let pending = Pending::parse(value).or_else(|| is_change.then(Pending::default));
        let name = field.split_once(':').filter(|_| !field.contains('\0'));
        let (Some((counter, key)), Some(pending), true) =
            (name, pending, is_change || batch.change.is_empty())
        else {
            damaged += 1;
            continue;
        };
        if out.len() > CHUNK_BYTES {
            chunks.push(close(&std::mem::take(&mut out)));
        }
        out.extend_from_slice(b",[");
        for text in [counter, key] {
            // Writing text to memory cannot fail.
            let _ = serde_json::to_writer(&mut out, text);
            out.push(b',');
        }
        out.extend_from_slice(digits.format(pending.sum).as_bytes());
        out.extend_from_slice(b",{");
        for (index, (hour, sum)) in pending.hours.into_iter().enumerate() {
            out.extend_from_slice(if index == 0 { b"\"" } else { b",\"" });
            out.extend_from_slice(digits.format(hour).as_bytes());
            out.extend_from_slice(b"\":");
            out.extend_from_slice(digits.format(sum).as_bytes());
        }
        out.push(b'}');
        if let Some(total) = total {
            out.push(b',');
            out.extend_from_slice(digits.format(total).as_bytes());
        }
        out.push(b']');
        keys += 1;
    }
    chunks.push(close(&out));
    (chunks, keys, damaged)
}
