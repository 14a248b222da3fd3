//! The log: a stream whose entries each have one field.
//!
//! `call` holds adds, `changed` says that a script wrote straight to the buffer, and `flushed` ends
//! a whole flush with the buffer's version at its start. Only a whole flush removes the last entry
//! of the first two kinds, so one look at the log tells cron whether it has work.

use futures_util::future::join;
use schemars::JsonSchema;
use serde::Serialize;
use weir_platform::{Context, json};
use weir_redis::{Op, RedisError};

use crate::Counters;
use crate::call::Call;
use crate::flush::MAX_LEFT_FIELDS;

/// Keeps the script that folds one page short.
const MAX_PAGE_ITEMS: usize = 600;

/// An entry's id.
#[derive(Clone, Copy)]
pub struct Position(u64, u64);

impl Position {
    fn parse(id: &str) -> Option<Self> {
        let (time, sequence) = id.split_once('-')?;
        Some(Self(time.parse().ok()?, sequence.parse().ok()?))
    }

    pub(super) fn id(self) -> String {
        format!("{}-{}", self.0, self.1)
    }

    fn next(self) -> Self {
        Self(self.0, self.1 + 1)
    }

    /// Of fixed width, so that Lua can compare two as text.
    pub(super) fn to_sortable(self) -> String {
        format!("{:015}-{:09}", self.0, self.1)
    }
}

#[derive(Default)]
pub struct Page {
    pub(super) calls: Vec<(Position, Call)>,
    /// Of the last entry read, on this page or an earlier one.
    pub last: Option<Position>,
    pub is_last: bool,
    pub flushed_version: Option<String>,
    has_work: bool,
}

impl Page {
    /// An empty log is not idle, since it says nothing about the buffer.
    pub fn is_idle(&self) -> bool {
        self.is_last && !self.has_work && self.flushed_version.is_some()
    }

    pub fn has_calls_after(&self, folded: &str) -> bool {
        let is_sound = Position::parse(folded).is_some();
        self.calls
            .last()
            .is_some_and(|(position, _)| !is_sound || *position.to_sortable() > *folded)
    }
}

/// About how much is waiting in Redis to be flushed.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Backlog {
    /// Over all counters. An add that is still in the log counts as one.
    pub keys: u64,
    pub bytes: u64,
}

impl Counters {
    /// The fold ignores a second copy by its receipt, so this is safe to repeat.
    pub(crate) async fn append(&self, cx: &Context, call: &Call) -> Result<(), RedisError> {
        let op =
            Op::command("XADD").arg(self.log_key()).args(["*", "call", &json::to_string(call)]);
        self.redis.send(cx, op.repeatable()).await.map(drop)
    }

    pub(crate) async fn read_log(
        &self,
        cx: &Context,
        after: Option<Position>,
        count: usize,
    ) -> Result<Page, RedisError> {
        let start = after.map_or("-".into(), |after| after.next().id());
        let op = Op::command("XRANGE").arg(self.log_key()).args([&start, "+", "COUNT"]).arg(count);
        let entries: Vec<(String, (String, String))> =
            self.redis.run(cx, op.repeatable().bulk()).await?;
        let (mut page, mut items) =
            (Page { last: after, is_last: entries.len() < count, ..Page::default() }, 0);
        for (id, (kind, text)) in entries {
            if items >= MAX_PAGE_ITEMS {
                page.is_last = false;
                break;
            }
            let position = Position::parse(&id).ok_or_else(|| RedisError::unreadable(cx))?;
            page.last = Some(position);
            page.has_work |= kind != "flushed";
            match &*kind {
                "flushed" => page.flushed_version = Some(text),
                "call" => match serde_json::from_str::<Call>(&text) {
                    Ok(call) => {
                        items += call.items.len();
                        page.calls.push((position, call));
                    }
                    Err(_) => {
                        cx.warn("redis_error", "a damaged entry of the counters' log was skipped")
                    }
                },
                _ => {}
            }
        }
        Ok(page)
    }

    /// Removes the entries up to `last`, and notes that D1 has the buffer as it was at `version`.
    pub(crate) async fn note_flushed(
        &self,
        cx: &Context,
        last: Option<Position>,
        version: &str,
    ) -> Result<(), RedisError> {
        let keep_from = last.unwrap_or(Position(0, 0)).next().id();
        let op = Op::command("XADD")
            .arg(self.log_key())
            .args(["MINID", &keep_from, "*", "flushed", version]);
        self.redis.send(cx, op.repeatable()).await.map(drop)
    }

    /// Costs two commands.
    pub async fn backlog(&self, cx: &Context) -> Result<Backlog, RedisError> {
        let entries =
            self.redis.run::<u64>(cx, Op::command("XLEN").arg(self.log_key()).repeatable());
        let tallies =
            Op::command("HMGET").arg(self.buffer_key()).args(["#keys", "#bytes"]).repeatable();
        let (entries, tallies) =
            join(entries, self.redis.run::<[Option<String>; 2]>(cx, tallies)).await;
        let [keys, bytes] =
            tallies?.map(|text| text.and_then(|text| text.parse().ok()).unwrap_or(0));
        // A flush leaves one entry, and may leave a few fields.
        let keys = if keys < MAX_LEFT_FIELDS as u64 { 0 } else { keys };
        Ok(Backlog { keys: keys + entries?.saturating_sub(1), bytes })
    }
}
