//! Distinct visitors, from one HyperLogLog per key and UTC day.

use std::ops::RangeInclusive;

use futures_util::future::join_all;
use weir_platform::Context;
use weir_platform::time::DAY;
use weir_redis::{Key, Op, RedisError};

use crate::Counter;

impl Counter {
    pub(crate) fn uniques_key(self, key: &str, day: u64) -> Key {
        self.shared.redis.key(&[
            "counter",
            self.name,
            "uniques",
            itoa::Buffer::new().format(day),
            key,
        ])
    }

    async fn on_days(
        self,
        cx: &Context,
        command: &'static str,
        key: &str,
        days: RangeInclusive<u64>,
    ) -> Result<u64, RedisError> {
        let op = Op::command(command).args(days.map(|day| self.uniques_key(key, day)));
        self.shared.redis.run(cx, op.repeatable()).await
    }

    /// The estimate over all the days, which are counted from 1970, and each day's own.
    pub async fn estimate_uniques(
        self,
        cx: &Context,
        key: &str,
        days: std::ops::Range<u64>,
    ) -> Result<(u64, Vec<u64>), RedisError> {
        let whole = (days.end > days.start + 1).then(|| days.start..=days.end - 1);
        let ranges = days.clone().map(|day| day..=day).chain(whole);
        self.shared.send_views_now(cx, Some(self)).await;
        let counts = ranges.map(|days| self.on_days(cx, "PFCOUNT", key, days));
        let mut counts: Vec<u64> = join_all(counts).await.into_iter().collect::<Result<_, _>>()?;
        let whole = counts.last().copied().unwrap_or_default();
        counts.truncate(days.count());
        Ok((whole, counts))
    }

    pub(crate) async fn erase_uniques(self, cx: &Context, key: &str) -> Result<(), RedisError> {
        if self.uniques {
            // A day's visitors can be added until the day is no longer kept, and then live as long again.
            let earliest = cx.now().saturating_sub(self.keep_uniques.millis() + DAY);
            self.on_days(cx, "DEL", key, self.first_uniques_day(earliest)..=cx.now() / DAY + 1)
                .await?;
        }
        Ok(())
    }
}
