//! What the first release may have left in Redis: dedupe marks, uniques and an unfinished change.

use std::ops::Range;

use weir_platform::Context;
use weir_platform::time::{DAY, Millis, SECOND};
use weir_redis::{Key, Op, RedisError, Script, script};

use crate::{Counter, Counters};

static READ_UNIQUES: Script = script!("counter/released_uniques");

impl Counters {
    pub(super) fn released_marks_key(&self, counter: &str, period_start: Millis) -> Key {
        self.redis.key(&["counter", counter, "seen", &format!("{}:0", period_start / SECOND)])
    }

    /// "erase" or the totals to set, and the sealed lines of field and value that they apply to.
    pub(crate) async fn read_released_change(
        &self,
        cx: &Context,
    ) -> Result<(String, String), RedisError> {
        let op = Op::command("HMGET").arg(self.buffer_key()).args(["#change", "#rows"]);
        let (change, rows): (Option<String>, Option<String>) =
            self.redis.run(cx, op.repeatable().bulk()).await?;
        Ok(change.zip(rows).unwrap_or_default())
    }

    pub(crate) async fn forget_released_change(&self, cx: &Context) -> Result<(), RedisError> {
        let op = Op::command("HDEL").arg(self.buffer_key()).args(["#change", "#rows"]);
        self.redis.send(cx, Op::command("DEL").arg(self.redis.key(&["counters", "order"]))).await?;
        self.redis.send(cx, op.repeatable()).await.map(drop)
    }
}

impl Counter {
    fn released_uniques_keys(self, key: &str, days: Range<u64>) -> Vec<Key> {
        days.map(|day| {
            self.shared.redis.key(&["counter", self.name, "uniques", &day.to_string(), key])
        })
        .collect()
    }

    /// For each day that has one, the HyperLogLog's estimate and its bytes.
    pub(crate) async fn read_released_uniques(
        self,
        cx: &Context,
        key: &str,
        days: Range<u64>,
    ) -> Result<Vec<Option<(u64, Vec<u8>)>>, RedisError> {
        let (keys, mut found) = (self.released_uniques_keys(key, days), Vec::new());
        while let Some(rest) = keys.get(found.len()..).filter(|rest| !rest.is_empty()) {
            let op = Op::script(&READ_UNIQUES, rest).repeatable().bulk();
            let days: Vec<Option<(u64, String)>> = self.shared.redis.run(cx, op).await?;
            let to_bytes =
                |text: String| text.split(' ').filter_map(|byte| byte.parse::<u8>().ok()).collect();
            found.extend(
                days.into_iter().map(|day| day.map(|(estimate, text)| (estimate, to_bytes(text)))),
            );
        }
        Ok(found)
    }

    pub(crate) async fn erase_released_uniques(
        self,
        cx: &Context,
        key: &str,
    ) -> Result<(), RedisError> {
        if self.uniques {
            // A day's visitors could be added until the day was no longer kept, and then live as long again.
            let earliest =
                self.first_uniques_day(cx.now().saturating_sub(self.keep_uniques.millis() + DAY));
            let op = Op::command("DEL")
                .args(self.released_uniques_keys(key, earliest..cx.now() / DAY + 2));
            self.shared.redis.send(cx, op.repeatable()).await?;
        }
        Ok(())
    }
}
