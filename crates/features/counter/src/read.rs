//! Reads the buffer and then D1, and counts once what a flush has put in both.

use serde::Deserialize;
use weir_platform::sql::{Rows, Statement};
use weir_platform::{Context, json};
use weir_redis::{Op, Outage, RedisError, StoreError};

use crate::Counter;
use crate::buffer::{self, Pending};

/// A read starts over only if two batches touched one of its keys between its two halves.
const MAX_TRIES: usize = 4;

const TOTALS: &str = "
    SELECT wanted.key AS place, total, batch, batch_total, prior_batch,
      iif(?3, batch_hours, '{}') AS batch_hours
    FROM json_each(?2) AS wanted
    CROSS JOIN counter_totals AS held ON held.counter = ?1 AND held.key = wanted.value";

#[derive(Deserialize)]
struct Row {
    place: usize,
    total: i64,
    batch: String,
    batch_total: i64,
    batch_hours: String,
    prior_batch: String,
}

/// One key at one moment.
#[derive(Default)]
pub(super) struct Tally {
    stored: i64,
    /// What the buffer held at that moment.
    buffered: i64,
    /// What must be added to D1's figures.
    pub pending: Pending,
}

#[derive(Default)]
pub(super) struct Reading {
    pub tallies: Vec<Tally>,
    /// The result of the caller's own statement, from the same transaction.
    pub rows: Rows,
    /// The buffer's part is missing or in doubt.
    pub is_degraded: bool,
    settled: String,
}

pub struct Totals {
    /// In the order of the keys.
    pub values: Vec<i64>,
    pub degraded: bool,
}

impl Tally {
    fn total(&self) -> i64 {
        self.stored.saturating_add(self.pending.sum)
    }
}

impl Counter {
    pub async fn totals(self, cx: &Context, keys: &[&str]) -> Result<Totals, StoreError> {
        self.shared.send_views_now(cx, Some(self)).await;
        let reading = self.read(cx, keys, None).await?;
        let values = reading.tallies.iter().map(Tally::total).collect();
        Ok(Totals { values, degraded: reading.is_degraded })
    }

    /// Each key's total less what the buffer holds, and the batch at which that is true.
    pub(crate) async fn stored_totals(
        self,
        cx: &Context,
        keys: &[&str],
    ) -> Result<(Vec<i64>, String), StoreError> {
        let reading = self.read(cx, keys, None).await?;
        if reading.is_degraded && reading.settled.is_empty() {
            return Err(RedisError::NotRun(Outage::CircuitOpen).into());
        }
        let stored = |tally: &Tally| tally.total().saturating_sub(tally.buffered);
        Ok((reading.tallies.iter().map(stored).collect(), reading.settled))
    }

    /// With a statement for the `series`, the tallies also have their hours.
    pub(crate) async fn read(
        self,
        cx: &Context,
        keys: &[&str],
        series: Option<&dyn Fn() -> Statement>,
    ) -> Result<Reading, StoreError> {
        let stored_keys: Vec<_> = keys.iter().map(|key| buffer::to_stored_key(key)).collect();
        let stored_keys = json::to_string(&stored_keys);
        let mut reading = Reading::default();
        for tries_left in (0..MAX_TRIES).rev() {
            reading = self.read_buffer(cx, keys).await;
            let totals = Statement::new(TOTALS).bind(self.name).bind(&*stored_keys);
            let mut statements = vec![totals.bind(u8::from(series.is_some()))];
            statements.extend(series.map(|statement| statement()));
            let mut results = cx.sql_batch(statements).await?.into_iter();
            let rows = results.next().unwrap_or_default().decode()?;
            reading.rows = results.next().unwrap_or_default();
            if join(&mut reading, rows) {
                break;
            }
            reading.is_degraded |= tries_left == 0;
        }
        if reading.is_degraded {
            cx.record("degraded", "counter", 1);
        }
        Ok(reading)
    }

    async fn read_buffer(self, cx: &Context, keys: &[&str]) -> Reading {
        let op = Op::command("HMGET").arg(self.shared.buffer_key()).arg("#settled").repeatable();
        let op = op.args(keys.iter().map(|key| buffer::field(self.name, key)));
        let reply = self.shared.redis.run::<Vec<Option<String>>>(cx, op).await;
        let mut reading = Reading { is_degraded: reply.is_err(), ..Reading::default() };
        let mut values = reply.unwrap_or_default().into_iter();
        reading.settled = values.next().flatten().unwrap_or_default();
        for _ in keys {
            let pending = values.next().flatten().map(|value| Pending::parse(&value));
            reading.is_degraded |= matches!(pending, Some(None));
            let pending = pending.flatten().unwrap_or_default();
            reading.tallies.push(Tally { stored: 0, buffered: pending.sum, pending });
        }
        reading
    }
}

/// Puts D1's rows in the tallies. False if a row is too far ahead of the buffer to tell.
fn join(reading: &mut Reading, rows: Vec<Row>) -> bool {
    let settled = &*reading.settled;
    let is_ahead =
        |batch: &str| batch > settled && buffer::life_of(batch) == buffer::life_of(settled);
    let mut is_sure = true;
    for row in rows {
        let Some(tally) = reading.tallies.get_mut(row.place) else { continue };
        tally.stored = row.total;
        if is_ahead(&row.prior_batch) {
            is_sure = false;
            tally.pending = Pending::default();
        } else if is_ahead(&row.batch) {
            tally.pending.sum = tally.pending.sum.saturating_sub(row.batch_total);
            tally.pending.hours.extend(hours_of(&row.batch_hours).map(|(hour, sum)| (hour, -sum)));
        }
    }
    is_sure
}

/// Reads `{"<hour>":<sum>,...}`, as the flush writes it.
fn hours_of(object: &str) -> impl Iterator<Item = (u64, i64)> {
    object.trim_matches(['{', '}']).split(',').filter_map(|entry| {
        let (hour, sum) = entry.split_once(':')?;
        Some((hour.trim_matches('"').parse().ok()?, sum.parse::<i64>().ok()?.max(-i64::MAX)))
    })
}
