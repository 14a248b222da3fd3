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

    /// One estimate for each range of days, which are counted from 1970. Each costs one command.
    pub async fn estimate_uniques(
        self,
        cx: &Context,
        key: &str,
        ranges: Vec<RangeInclusive<u64>>,
    ) -> Result<Vec<u64>, RedisError> {
        self.shared.send_views_now(cx, Some(self)).await;
        let counts = ranges.into_iter().map(|days| self.on_days(cx, "PFCOUNT", key, days));
        join_all(counts).await.into_iter().collect()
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
