//! Adds to a counter's buffer, exactly once however often the call is sent.

use std::collections::BTreeMap;

use serde::Deserialize;
use weir_platform::Context;
use weir_platform::idempotency::{KeyReused, RequestId};
use weir_platform::time::{DAY, HOUR, MINUTE, Millis, SECOND};
use weir_redis::{Idempotency, Key, Op, Outage, RedisError, Script, StoreError, args, script};

use crate::config::Retention;
use crate::{Counter, MAX_TOTAL, buffer};

static ADD: Script =
    script!("hashes", "idempotency", "counter/buffer", "counter/marks", "counter/add");

/// How long after it was made a [`Receipt::Held`] can be sent again.
pub const RESEND_HELD_FOR: Millis = HOUR;
/// How far apart the clocks of two isolates, or a view and its arrival, commonly are.
const SKEW: Millis = 5 * SECOND;
/// A call with this many adds travels alone, which keeps every script run short.
const BULK: usize = 200;
/// The first try, opening the buffer, fetching totals, and fetching them again after a flush.
const MAX_TRIES: usize = 5;

#[derive(Clone)]
pub struct Add {
    pub key: String,
    pub by: i64,
    pub visitor: Option<String>,
    pub at: Millis,
}

/// How Redis knows a call that it has already run.
pub enum Receipt {
    /// For a call that is sent again within the Redis timeout or not at all.
    Brief { id: String, made_at: Millis },
    /// For held views, which are sent until Redis answers. Those that fit are added even if
    /// others do not.
    Held { id: String, made_at: Millis },
    /// From an `Idempotency-Key`.
    Callers(RequestId),
}

/// What became of each add, in order.
pub struct Outcomes(String);

impl Outcomes {
    pub fn counted(&self) -> impl Iterator<Item = bool> {
        self.0.bytes().map(|outcome| outcome == b'1')
    }

    pub fn refused(&self) -> impl Iterator<Item = bool> {
        self.0.bytes().map(|outcome| outcome == b'x')
    }
}

#[derive(Debug, thiserror::Error)]
pub enum AddError {
    /// With the index of the add.
    #[error("would take the total past {MAX_TOTAL} (2^53); nothing was added")]
    TooLarge(usize),
    #[error(
        "the limit of 1,500,000 pending keys or 64 MiB is reached, so nothing was added; \
         new keys are taken again once cron has flushed some"
    )]
    Full,
    #[error(transparent)]
    KeyReused(KeyReused),
    #[error(transparent)]
    Store(#[from] StoreError),
}

args! {
    struct Request<'a> {
        /// Those that the marks and uniques below refer to by place.
        keys: Vec<Key>,
        buffer: Key,
        order: Key,
        counter: &'a str,
        is_partial: bool,
        dedupe_ms: Millis,
        marks_life_ms: Millis,
        uniques_life_ms: Millis,
        life: &'a str,
        large: &'a str,
        stored_at: &'a str,
        receipt: Option<Mark>,
        idempotency: Option<Idempotency<'a>>,
        adds: Vec<ScriptAdd>,
    }

    #[derive(Default)]
    struct ScriptAdd {
        field: String,
        by: i64,
        hour: Option<u64>,
        stored: Option<i64>,
        at: Millis,
        /// The first is the one to set.
        seen: Vec<Mark>,
        uniques: Option<usize>,
        visitor: String,
    }

    struct Mark {
        key: usize,
        spill: usize,
        field: String,
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reply {
    Added,
    Repeated,
    Mismatch,
    Unopened,
    NeedsTotals,
    TooLarge,
    Full,
}

/// What the script asks for only now and then, since it takes a query to know.
#[derive(Default)]
struct FromD1 {
    life: String,
    large: String,
    stored: Vec<i64>,
    stored_at: String,
}

impl Receipt {
    pub fn brief(cx: &Context) -> Self {
        Self::Brief { id: new_id(cx), made_at: cx.now() }
    }

    pub fn held(cx: &Context) -> Self {
        Self::Held { id: new_id(cx), made_at: cx.now() }
    }
}

fn new_id(cx: &Context) -> String {
    format!("{:016x}", cx.random())
}

impl Counter {
    pub async fn add(
        self,
        cx: &Context,
        adds: &[Add],
        receipt: &Receipt,
    ) -> Result<Outcomes, AddError> {
        let mut from_d1 = FromD1::default();
        for _ in 0..MAX_TRIES {
            let reply = self.shared.redis.run(cx, build(cx, self, adds, receipt, &from_d1)).await;
            let (reply, text): (Reply, String) = reply.map_err(StoreError::from)?;
            match reply {
                Reply::Added | Reply::Repeated => return Ok(Outcomes(text)),
                Reply::Mismatch => return Err(AddError::KeyReused(KeyReused)),
                Reply::TooLarge => {
                    return Err(AddError::TooLarge(text.parse().unwrap_or_default()));
                }
                Reply::Full => return Err(AddError::Full),
                Reply::Unopened => {
                    // Counting goes on without D1. The first flush then brings the list.
                    let patience = self.shared.redis.timeout();
                    let large = cx.within(patience, cx.sql(buffer::large_counters())).await;
                    from_d1.large =
                        buffer::list_large(&large.and_then(Result::ok).unwrap_or_default());
                    from_d1.life = buffer::new_life(cx);
                }
                Reply::NeedsTotals => {
                    let keys: Vec<&str> = adds.iter().map(|add| &*add.key).collect();
                    let stored = self.stored_totals(cx, &keys).await;
                    (from_d1.stored, from_d1.stored_at) = stored?;
                }
            }
            if !cx.can_afford(2) {
                break;
            }
        }
        Err(AddError::Store(RedisError::NotRun(Outage::NotReady).into()))
    }
}

/// The keys of one request, which its marks and uniques refer to by place.
struct Keys {
    counter: Counter,
    listed: Vec<Key>,
    places: BTreeMap<Key, usize>,
}

impl Keys {
    fn place(&mut self, key: Key) -> usize {
        *self.places.entry(key).or_insert_with_key(|key| {
            self.listed.push(key.clone());
            self.listed.len()
        })
    }

    /// Where the mark `field` belongs among those of the period that starts at `start`.
    fn mark(&mut self, kind: &str, start: Millis, field: &str) -> Mark {
        const SPILLS: u8 = 16;
        let [key, spill] = [0, 1 + field.bytes().fold(0, u8::wrapping_add) % SPILLS].map(|shard| {
            let slice = format!("{}:{shard}", start / SECOND);
            self.place(self.counter.shared.redis.key(&["counter", self.counter.name, kind, &slice]))
        });
        Mark { key, spill, field: field.into() }
    }
}

fn build(cx: &Context, counter: Counter, adds: &[Add], receipt: &Receipt, from_d1: &FromD1) -> Op {
    let (now, shared) = (cx.now(), counter.shared);
    let mut keys = Keys { counter, listed: Vec::new(), places: BTreeMap::new() };
    // A receipt shares the hash that the call's visits are marked in, which saves two commands.
    let dedupe = counter.dedupe.filter(|_| adds.iter().any(|add| add.visitor.is_some()));
    let (kind, period, marks_life_ms) = match (dedupe, receipt) {
        (Some(span), _) => ("seen", span.millis(), 2 * span.millis() + RESEND_HELD_FOR + MINUTE),
        (None, Receipt::Held { .. }) => ("held", 10 * MINUTE, RESEND_HELD_FOR + 11 * MINUTE),
        (None, _) => ("sent", MINUTE, 3 * MINUTE),
    };
    let (mark, idempotency) = match receipt {
        Receipt::Brief { id, made_at } | Receipt::Held { id, made_at } => {
            (Some(keys.mark(kind, made_at - made_at % period, id)), None)
        }
        Receipt::Callers(id) => {
            let key = shared.redis.key(&["counter", counter.name, "once", &id.key]);
            (
                None,
                Some(Idempotency {
                    key,
                    fingerprint: &id.fingerprint,
                    remember_for: id.remember_for,
                }),
            )
        }
    };
    let retention = Retention::of(counter, now);
    let to_script_add = |(index, add): (usize, &Add)| ScriptAdd {
        field: buffer::field(counter.name, &add.key),
        by: add.by,
        hour: retention.hour_of(add.at),
        stored: from_d1.stored.get(index).copied(),
        at: add.at,
        ..add
            .visitor
            .as_deref()
            .map(|visitor| visit(&mut keys, add, visitor, now))
            .unwrap_or_default()
    };
    let request = Request {
        adds: adds.iter().enumerate().map(to_script_add).collect(),
        keys: keys.listed,
        buffer: shared.buffer_key(),
        order: shared.order_key(),
        counter: counter.name,
        is_partial: matches!(receipt, Receipt::Held { .. }),
        dedupe_ms: period,
        marks_life_ms,
        uniques_life_ms: counter.keep_uniques.millis() + DAY,
        life: &from_d1.life,
        large: &from_d1.large,
        stored_at: &from_d1.stored_at,
        receipt: mark,
        idempotency,
    };
    let op = Op::script(&ADD, request).repeatable();
    if adds.len() >= BULK { op.alone(0) } else { op }
}

/// The parts of an add that dedupe its visitor and count them among the uniques.
fn visit(keys: &mut Keys, add: &Add, visitor: &str, now: Millis) -> ScriptAdd {
    let (counter, secrets, mut visit) =
        (keys.counter, keys.counter.shared.secrets, ScriptAdd::default());
    if let Some(period) = counter.dedupe.map(|span| span.millis()) {
        let start = add.at - add.at % period;
        let later = Some(start + period).filter(|later| *later <= now + SKEW);
        for start in [Some(start), start.checked_sub(period), later].into_iter().flatten() {
            // The hash changes with the key and the period, so marks cannot be linked.
            let mark = secrets.hash(&[itoa::Buffer::new().format(start), &add.key, visitor]);
            visit.seen.push(keys.mark("seen", start, mark.get(..16).unwrap_or_default()));
        }
    }
    if counter.uniques && add.at / DAY >= counter.first_uniques_day(now) {
        visit.uniques = Some(keys.place(counter.uniques_key(&add.key, add.at / DAY)));
        // The same on every day, or a range would count each return. Redis keeps none of it.
        visit.visitor = secrets.hash(&["unique", &add.key, visitor]);
    }
    visit
}
