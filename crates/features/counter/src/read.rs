//! Reads the buffer and then D1, and counts once what a flush has put in both.

use std::collections::BTreeMap;
use std::ops::Range;

use weir_platform::Context;
use weir_platform::sql::{Rows, Statement};
use weir_redis::{RedisError, StoreError};

use crate::pending::{self, Pending};
use crate::sketch::Sketch;
use crate::store::query::{self, Stored};
use crate::{Audience, Counter, MAX_TOTAL};

pub struct Totals {
    /// In the order of the keys.
    pub values: Vec<i64>,
    pub degraded: bool,
}

pub struct Series {
    /// Hours and amounts, in no order. An hour may come more than once.
    pub counts: Vec<(u64, i64)>,
    pub degraded: bool,
}

/// One key at one moment.
#[derive(Default)]
struct Tally {
    total: i64,
    is_public: bool,
    /// What the buffer has and D1 lacks.
    unflushed: Pending,
}

struct Reading {
    tallies: Vec<Tally>,
    /// The result of the caller's own statement, from the same transaction.
    rows: Rows,
    /// Why the buffer's part is missing, in whole or in part.
    failure: Option<RedisError>,
}

impl Tally {
    fn new(pending: Option<Pending>, stored: Option<Stored>) -> Self {
        let mut unflushed = pending.unwrap_or_default();
        let is_public =
            unflushed.is_public || stored.as_ref().is_some_and(|stored| stored.is_private == 0);
        let stored = stored.unwrap_or_default();
        if stored.version >= unflushed.version {
            unflushed = Pending::default();
        } else if stored.batch == unflushed.born {
            unflushed.sum -= stored.batch_total;
            let hours: BTreeMap<u64, i64> =
                serde_json::from_str(&stored.batch_hours).unwrap_or_default();
            hours
                .into_iter()
                .for_each(|(hour, sum)| *unflushed.hours.entry(hour).or_default() -= sum);
        }
        Self {
            total: (stored.total + unflushed.sum).clamp(-MAX_TOTAL, MAX_TOTAL),
            is_public,
            unflushed,
        }
    }
}

impl Counter {
    pub async fn totals(
        self,
        cx: &Context,
        keys: &[&str],
        audience: Audience,
    ) -> Result<Totals, StoreError> {
        let reading = self.read(cx, keys, None).await?;
        let shown = |tally: &Tally| {
            if tally.is_public || audience == Audience::KeyHolder { tally.total } else { 0 }
        };
        Ok(Totals {
            values: reading.tallies.iter().map(shown).collect(),
            degraded: reading.failure.is_some(),
        })
    }

    /// One key's counts, or the sum of all keys. `hours` are counted from 1970.
    pub async fn series(
        self,
        cx: &Context,
        key: Option<&str>,
        hours: Range<u64>,
    ) -> Result<Series, StoreError> {
        let Some(key) = key else {
            let degraded = !self.catch_up(cx).await;
            let sums = cx.sql(query::series_of_all(self, &hours)).await?;
            return Ok(Series { counts: query::to_counts(&sums)?, degraded });
        };
        let reading = self.read(cx, &[key], Some(query::series(self, key, &hours))).await?;
        let mut counts = query::to_counts(&reading.rows)?;
        let unflushed = reading.tallies.into_iter().flat_map(|tally| tally.unflushed.hours);
        counts.extend(unflushed.filter(|(hour, _)| hours.contains(hour)));
        Ok(Series { counts, degraded: reading.failure.is_some() })
    }

    /// The distinct visitors of all the `days`, which are counted from 1970, and those of each day.
    pub async fn estimate_uniques(
        self,
        cx: &Context,
        key: &str,
        days: Range<u64>,
    ) -> Result<(u64, Vec<u64>), StoreError> {
        let mut reading = self.read(cx, &[key], Some(query::uniques(self, key, &days))).await?;
        reading.failure.map_or(Ok(()), Err)?;
        let unflushed = reading.tallies.pop().unwrap_or_default().unflushed.visitors;
        let stored = reading.rows.decode::<query::StoredUniques>()?;
        let released = self.read_released_uniques(cx, key, days.clone()).await?;

        // What Redis holds in a format of its own can only be added, not merged.
        let (mut all, mut all_unmerged, mut each_day) = (Sketch::default(), 0, Vec::new());
        for (day, released) in days.zip(released) {
            let (stored, unflushed) =
                (stored.iter().find(|stored| stored.day == day), unflushed.get(&day));
            if stored.is_none() && unflushed.is_none() && released.is_none() {
                each_day.push(0);
                continue;
            }
            let mut sketch = stored
                .map(|day| Sketch::from_text(&day.registers, &day.recent))
                .unwrap_or_default();
            sketch.add_visits(unflushed.map_or("", |visits| visits));
            let unmerged = released.map_or(0, |(estimate, bytes)| {
                Sketch::from_redis(&bytes).inspect(|old| sketch.merge(old)).map_or(estimate, |_| 0)
            });
            all.merge(&sketch);
            all_unmerged += unmerged;
            each_day.push(sketch.estimate() + unmerged);
        }
        Ok((all.estimate() + all_unmerged, each_day))
    }

    async fn read(
        self,
        cx: &Context,
        keys: &[&str],
        also: Option<Statement>,
    ) -> Result<Reading, StoreError> {
        self.shared.send_views_now(cx).await;
        let fields: Vec<String> = keys.iter().map(|key| pending::field(self.name, key)).collect();
        let buffer = self.shared.read_buffer(cx, &fields).await;
        let mut failure = buffer.as_ref().err().cloned();
        let (life, values) = buffer.unwrap_or_default();
        let (stored, rows) = query::totals(cx, self, keys, also).await?;

        let mut values = values.into_iter();
        let tallies = stored.into_iter().map(|stored| {
            let pending = values.next().flatten().map(|value| Pending::parse(&value, &life));
            if matches!(pending, Some(None)) {
                failure = Some(RedisError::unreadable(cx));
            }
            Tally::new(pending.flatten(), stored)
        });
        let tallies = tallies.collect();
        if failure.is_some() {
            cx.record("degraded", "counter", 1);
        }
        Ok(Reading { tallies, rows, failure })
    }
}
