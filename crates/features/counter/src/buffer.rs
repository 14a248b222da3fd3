//! The names and values of the buffer in Redis, which `lua/counter/buffer.lua` describes.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Counters, MAX_TOTAL};
use weir_platform::Context;
use weir_platform::sql::{Rows, Statement};
use weir_redis::{Key, Op, RedisError};

const ESCAPE: char = '\u{1}';

/// Lists the counters whose adds must be checked against D1's totals.
const LARGE_COUNTERS: &str = "
    SELECT DISTINCT counter FROM counter_totals INDEXED BY counter_totals_large
    WHERE abs(total) >= 4503599627370496";

/// A caller's key as Redis and D1 hold it. SQLite ends text at NUL, and a batch is made of
/// lines, so the characters up to a line feed are escaped, in a way that keeps their order.
pub fn to_stored_key(key: &str) -> Cow<'_, str> {
    if key.bytes().all(|byte| byte > b'\n') {
        return key.into();
    }
    let mut stored = String::new();
    for char in key.chars() {
        match u8::try_from(char) {
            Ok(byte @ ..=b'\n') => stored.extend([ESCAPE, char::from(b'@' + byte)]),
            _ => stored.push(char),
        }
    }
    stored.into()
}

pub fn from_stored_key(stored: &str) -> String {
    let (mut key, mut chars) = (String::new(), stored.chars());
    while let Some(char) = chars.next() {
        let escaped = (char == ESCAPE).then(|| chars.next()).flatten();
        key.push(escaped.map_or(char, |letter| char::from(letter as u8 & 0x1f)));
    }
    key
}

pub fn field(counter: &str, key: &str) -> String {
    [counter, ":", &to_stored_key(key)].concat()
}

/// Names a new life of the buffer, so that batch ids never repeat after a wipe.
pub fn new_life(cx: &Context) -> String {
    format!("{:012x}", cx.random() >> 16)
}

/// The life that a batch id belongs to.
pub fn life_of(batch: &str) -> &str {
    batch.split('-').next().unwrap_or_default()
}

pub fn large_counters() -> Statement {
    Statement::new(LARGE_COUNTERS)
}

/// The result of [`large_counters`], as the scripts take it.
pub fn list_large(rows: &Rows) -> String {
    #[derive(Deserialize)]
    struct Row {
        counter: String,
    }
    let rows: Vec<Row> = rows.decode().unwrap_or_default();
    rows.into_iter().map(|row| row.counter + " ").collect()
}

/// What one key has in the buffer.
#[derive(Default)]
pub struct Pending {
    pub sum: i64,
    pub hours: Vec<(u64, i64)>,
}

impl Pending {
    /// `None` for a value that Weir did not write.
    pub fn parse(value: &str) -> Option<Self> {
        // Loose, because a total can be set to one extreme while adds bring it to the other.
        let number = |text: &str| text.parse().ok().filter(|n: &i64| n / MAX_TOTAL / 64 == 0);
        let mut words = value.split(' ');
        let sum = number(words.next()?)?;
        let hours = words.map(|word| {
            let (hour, sum) = word.split_once(':')?;
            Some((hour.parse::<u32>().ok()?.into(), number(sum)?))
        });
        Some(Self { sum, hours: hours.collect::<Option<_>>()? })
    }
}

/// What is waiting in Redis to be flushed.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Backlog {
    /// Distinct keys, over all counters.
    pub keys: u64,
    pub bytes: u64,
    /// Whether a batch is on its way to D1.
    pub has_batch: bool,
}

impl Counters {
    pub(crate) fn buffer_key(&self) -> Key {
        self.redis.key(&["counters"])
    }

    pub(crate) fn order_key(&self) -> Key {
        self.redis.key(&["counters", "order"])
    }

    /// Costs one command.
    pub async fn backlog(&self, cx: &Context) -> Result<Backlog, RedisError> {
        let op = Op::command("HMGET").arg(self.buffer_key()).args(["#keys", "#bytes", "#batch"]);
        let held: Vec<Option<String>> = self.redis.run(cx, op.repeatable()).await?;
        let text = |index: usize| held.get(index).and_then(Option::as_deref);
        // A damaged tally calls for a flush, which puts it right.
        let number = |index| text(index).map_or(0, |text| text.parse().unwrap_or(1));
        let has_batch = text(2).is_some_and(|batch| !batch.is_empty());
        Ok(Backlog { keys: number(0), bytes: number(1), has_batch })
    }
}
