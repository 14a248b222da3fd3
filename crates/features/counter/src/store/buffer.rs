//! The calls of `lua/counter/add.lua` and `lua/counter/step.lua`, and the plain read of the buffer.

use serde::Deserialize;
use weir_platform::Context;
use weir_platform::idempotency::RequestId;
use weir_platform::time::{MINUTE, Millis};
use weir_redis::{Arg, Key, Op, Outage, RedisError, Script, StoreError, Words, args, flag, script};

use super::log::Page;
use crate::call::{Call, Item};
use crate::flush::MAX_LEFT_FIELDS;
use crate::pending::Life;
use crate::{Counters, views};

static ADD: Script = script!("counter/buffer", "counter/marks", "counter/calls", "counter/add");
static STEP: Script = script!("counter/buffer", "counter/marks", "counter/calls", "counter/step");

/// A call with this many adds travels alone, which keeps every script run short.
const MANY_ITEMS: usize = 200;
/// About what a field takes in a reply.
const BYTES_PER_FIELD: usize = 128;

args! {
    struct Keys {
        buffer: Key,
        marks: Key,
        log: Key,
    }

    struct Once<'a> {
        key: Key,
        fingerprint: &'a str,
    }

    struct CallArgs<'a> {
        receipt: &'a str,
        receipt_life_ms: Millis,
        is_anonymous: bool,
        sent_at: String,
        periods: Vec<Period>,
        adds: Vec<AddArgs<'a>>,
    }

    struct Period {
        released_key: Key,
        start: Millis,
    }

    struct AddArgs<'a> {
        field: &'a str,
        by: i64,
        is_public: bool,
        hour_label: String,
        day_label: String,
        visitor: &'a str,
        visit: Option<VisitArgs<'a>>,
    }

    struct VisitArgs<'a> {
        at: Millis,
        dedupe_ms: Millis,
        marks: Vec<Mark<'a>>,
    }

    struct Mark<'a> {
        name: &'a str,
        /// Its place among the call's periods, from 1.
        period: usize,
    }

    struct Entry<'a> {
        position: String,
        call: CallArgs<'a>,
    }

    struct StepArgs<'a> {
        keys: Keys,
        settle: Option<Settle<'a>>,
        erase: &'a [String],
        entries: Vec<Entry<'a>>,
        trim_before: Option<String>,
        wanted: &'a [String],
        is_change: bool,
        scan: Option<Scan<'a>>,
    }

    pub struct Scan<'a> {
        cursor: &'a str,
        count: usize,
        flushed: &'a str,
        max_left: usize,
    }
}

/// The fields that D1 now has, with the values that the scan of this version found.
pub struct Settle<'a> {
    pub scan: &'a str,
    pub rows: Vec<(&'a str, &'a str)>,
}

impl Arg for Settle<'_> {
    fn write(&self, out: &mut Words) {
        self.scan.write(out);
        self.rows.len().write(out);
        self.rows.iter().flat_map(|(field, value)| [field, value]).for_each(|word| word.write(out));
    }
}

impl<'a> Scan<'a> {
    /// `flushed` is the version at the start of the last whole flush.
    pub fn first(count: usize, flushed: &'a str) -> Self {
        Self { flushed, ..Self::next(count, "0") }
    }

    pub fn next(count: usize, cursor: &'a str) -> Self {
        Self { cursor, count, flushed: "", max_left: MAX_LEFT_FIELDS }
    }
}

/// What one call of `lua/counter/step.lua` is to do.
#[derive(Default)]
pub struct Step<'a> {
    pub settle: Option<Settle<'a>>,
    pub log: Option<&'a Page>,
    pub erase: &'a [String],
    pub wanted: &'a [String],
    /// D1 is about to be changed outside a flush.
    pub is_change: bool,
    pub scan: Option<Scan<'a>>,
}

#[derive(Deserialize)]
pub struct Stepped {
    /// False if Redis is full. The values are then right, but nothing was folded for good.
    #[serde(deserialize_with = "flag")]
    pub is_saved: bool,
    life: String,
    pub version: String,
    released_batch: Option<String>,
    #[serde(deserialize_with = "flag")]
    pub has_released_change: bool,
    /// In the whole buffer.
    pub keys: u64,
    /// The field of each view that found no room.
    dropped: Vec<String>,
    /// Of the wanted fields.
    pub values: Vec<Option<String>>,
    /// Where the scan goes on, or "0" at its end.
    pub cursor: String,
    rows: Vec<String>,
}

impl Stepped {
    pub fn life(&self) -> Life {
        Life { id: Some(self.life.clone()), released_batch: self.released_batch.clone() }
    }

    /// The scanned fields, with their values.
    pub fn rows(&self) -> impl Iterator<Item = (&str, &str)> {
        self.rows.as_chunks().0.iter().map(|[field, value]| (&**field, &**value))
    }

    pub fn check_saved(self) -> Result<Self, RedisError> {
        if self.is_saved { Ok(self) } else { Err(RedisError::MayHaveRun(Outage::Full)) }
    }
}

#[derive(Deserialize)]
pub struct Added {
    pub verdict: Verdict,
    pub counted: usize,
    /// As in `lua/counter/calls.lua`.
    pub outcomes: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Added,
    Mismatch,
    Full,
}

pub struct Peeked {
    pub life: Life,
    /// The last log entry that was folded.
    pub folded: String,
    /// False if a stopped script has left writes for the next one to finish.
    pub is_whole: bool,
    pub values: Vec<Option<String>>,
}

fn counter_of(field: &str) -> &str {
    field.split(':').next().unwrap_or_default()
}

impl Counters {
    fn script_keys(&self) -> Keys {
        Keys { buffer: self.buffer_key(), marks: self.marks_key(), log: self.log_key() }
    }

    fn call_args<'a>(&self, call: &'a Call) -> CallArgs<'a> {
        let mut periods: Vec<(&str, Millis)> = Vec::new();
        let to_args = |item: &'a Item| {
            let mut to_mark = |(start, name): &'a (Millis, String)| {
                let period = (counter_of(&item.field), *start);
                let known = periods.iter().rposition(|known| *known == period);
                periods.extend(known.is_none().then_some(period));
                Mark { name, period: known.map_or(periods.len(), |place| place + 1) }
            };
            AddArgs {
                field: &item.field,
                by: item.by,
                is_public: !item.is_private,
                hour_label: item.hour.map(|hour| format!(" {hour}:")).unwrap_or_default(),
                day_label: item
                    .unique
                    .as_ref()
                    .map(|(day, _)| format!(" {day}="))
                    .unwrap_or_default(),
                visitor: item.unique.as_ref().map_or("", |(_, visitor)| visitor),
                visit: item.visit.as_ref().map(|visit| VisitArgs {
                    at: visit.at,
                    dedupe_ms: visit.dedupe,
                    marks: visit.marks.iter().map(&mut to_mark).collect(),
                }),
            }
        };
        let adds = call.items.iter().map(to_args).collect();
        let to_period = |(counter, start)| Period {
            released_key: self.released_marks_key(counter, start),
            start,
        };
        CallArgs {
            receipt: &call.receipt,
            receipt_life_ms: call.receipt_life,
            is_anonymous: call.is_anonymous,
            sent_at: format!("{:013}", call.sent_at),
            periods: periods.into_iter().map(to_period).collect(),
            adds,
        }
    }

    /// `once` is a counter's name, and what came of a caller's `Idempotency-Key`.
    pub(crate) async fn add_to_buffer(
        &self,
        cx: &Context,
        call: &Call,
        once: Option<(&str, &RequestId)>,
    ) -> Result<Added, RedisError> {
        let once = once.map(|(counter, id)| Once {
            key: self.redis.key(&["counter", counter, "once", &id.key]),
            fingerprint: &id.fingerprint,
        });
        let op =
            Op::script(&ADD, self.script_keys()).arg(once).arg(self.call_args(call)).repeatable();
        let op = op.weighing(call.items.len());
        self.redis.run(cx, if call.items.len() >= MANY_ITEMS { op.alone(0) } else { op }).await
    }

    pub(crate) async fn step(
        &'static self,
        cx: &Context,
        step: Step<'_>,
    ) -> Result<Stepped, RedisError> {
        let Step { settle, log, erase, wanted, is_change, scan } = step;
        let calls = log.map_or(&[][..], |page| &page.calls);
        let reply_bytes =
            BYTES_PER_FIELD * (wanted.len() + scan.as_ref().map_or(0, |scan| scan.count));
        // The last call stays, as cron's sign of work. A flush that ends the log trims it later.
        let ends_log = scan.is_some() && log.is_some_and(|page| page.is_last);
        let trim_before = calls.last().filter(|_| !ends_log).map(|(position, _)| position.id());
        let entries = calls.iter().map(|(position, call)| Entry {
            position: position.to_sortable(),
            call: self.call_args(call),
        });
        let keys = self.script_keys();
        let request = StepArgs {
            keys,
            settle,
            erase,
            entries: entries.collect(),
            trim_before,
            wanted,
            is_change,
            scan,
        };
        let stepped: Stepped =
            self.redis.run(cx, Op::script(&STEP, request).repeatable().alone(reply_bytes)).await?;
        if !stepped.is_saved {
            self.redis.note_full();
        }
        stepped.dropped.iter().for_each(|field| self.note_no_room(cx, field, 1));
        Ok(stepped)
    }

    pub(super) fn note_no_room(&'static self, cx: &Context, field: &str, views: i64) {
        if let Ok(counter) = self.find(counter_of(field)) {
            counter.note_dropped(cx, views.unsigned_abs(), views::NO_ROOM);
        }
    }

    /// Reads fields with one command, and folds nothing.
    pub(crate) async fn peek(&self, cx: &Context, fields: &[String]) -> Result<Peeked, RedisError> {
        let op = Op::command("HMGET")
            .arg(self.buffer_key())
            .args(["#life", "#batch", "#folded", "#redo"]);
        let values: Vec<Option<String>> =
            self.redis.run(cx, op.args(fields).repeatable().bulk()).await?;
        let mut values = values.into_iter();
        let [id, released_batch, folded, redo] = [(); 4].map(|()| values.next().flatten());
        Ok(Peeked {
            life: Life { id, released_batch },
            folded: folded.unwrap_or_default(),
            is_whole: redo.is_none_or(|redo| redo.is_empty()),
            values: values.collect(),
        })
    }

    /// Removes the marks whose time is over. `lua/counter/marks.lua` explains their scores.
    pub async fn trim_marks(&self, cx: &Context) -> Result<(), StoreError> {
        // Views in the outbox need the marks of their own time, or they could count twice.
        if !super::outbox::is_empty(cx).await? {
            return Ok(());
        }
        let op = Op::command("ZREMRANGEBYSCORE")
            .arg(self.marks_key())
            .args([0, ((cx.now() / MINUTE) << 26) - 1]);
        Ok(self.redis.send(cx, op.repeatable()).await.map(drop)?)
    }
}
