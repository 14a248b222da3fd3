//! Reading entries: by a script that can also lease them, or by a plain MGET.

use std::iter::once;

use serde::Deserialize;
use weir_platform::Context;
use weir_platform::semaphore::Permit;
use weir_platform::time::{Millis, SECOND};
use weir_redis::{Key, Op, RedisError, Script, args, script};

use super::format::{self, Head, StoredEntry, Verdict};
use super::{Answered, Id, NO_ID, body_key, call, key, learn, op};
use crate::Cache;

/// It runs after the limits, with which it shares a call.
static READ: Script = script!("cache/head", "cache/record", "cache/read").shared(1);

/// A transfer this small takes no share of the isolate's memory.
const SMALL_BYTES: usize = 64 << 10;
/// What a record is expected to weigh, before it is read.
const BYTES_PER_RECORD: usize = 6 << 10;
const WAIT_FOR_MEMORY: Millis = 2 * SECOND;
/// Frees the share of a request that the runtime has ended.
const HOLD_MEMORY_FOR: Millis = 15 * SECOND;

/// `lua/cache/read.lua` explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Fresh,
    Leased,
    Busy,
    Pass,
    Open,
}

args! {
    struct ReadRequest<'a> {
        caller: u64,
        id: Id,
        lease_ms: Millis,
        pass_marker: &'a str,
        wanted: Vec<WantedRecord<'a>>,
    }

    struct WantedRecord<'a> {
        record: Key,
        cached_id: Id,
        selectors: &'a str,
    }
}

pub struct Wanted<'a> {
    pub slot: &'a str,
    /// The entry that the caller has already.
    pub cached_id: Id,
    pub selectors: &'a str,
}

pub struct Reader {
    pub id: Id,
    pub wants_lease: bool,
    /// Hit-for-pass marker: the last response could not be cached for callers of this kind.
    pub pass_marker: &'static str,
}

pub struct Read {
    pub state: State,
    pub id: Id,
    pub fresh_until: Millis,
    /// [`load`] fetches it, if [`Self::length_elsewhere`] says that it is not here.
    pub payload: Option<String>,
}

impl Read {
    pub fn length_elsewhere(&self) -> Option<usize> {
        format::length_elsewhere(self.payload.as_deref()?)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Redis(#[from] RedisError),
    #[error("too many large transfers are under way")]
    NoMemory,
}

/// Judges entries against every purge, and leases out those that are missing or stale.
pub async fn read(
    cx: &Context,
    cache: Cache,
    reader: &Reader,
    wanted: &[Wanted<'_>],
) -> Result<Answered<Vec<Read>>, RedisError> {
    let records = wanted.iter().map(|entry| WantedRecord {
        record: key(cache, entry.slot),
        cached_id: entry.cached_id,
        selectors: entry.selectors,
    });
    let request = ReadRequest {
        caller: cx.id(),
        id: reader.id,
        lease_ms: if reader.wants_lease { cache.lease.millis() } else { 0 },
        pass_marker: reader.pass_marker,
        wanted: records.collect(),
    };
    let op = op(cache, &READ, request).repeatable();
    let op = if wanted.len() > 1 { op.bulk() } else { op };
    let Answered::<Vec<_>> { stamp, asked, result } = call(cx, cache, op).await?;
    let to_read = |(state, id, fresh_until, payload): (_, String, _, _)| Read {
        state,
        id: id.parse().unwrap_or(NO_ID),
        fresh_until,
        payload,
    };
    Ok(Answered { stamp, asked, result: result.into_iter().map(to_read).collect() })
}

/// A record as a plain read finds it.
pub struct Peeked {
    /// Its entry, unless that is known to be purged. The state is `Fresh` only if that is certain.
    pub entry: Option<Read>,
    /// Whether it holds a lease or an entry, purged or not.
    pub is_in_use: bool,
    /// The length of its entry's selectors, each of which the script may have to look up.
    pub selector_bytes: usize,
}

/// Reads records with one MGET, which also brings the cache's head.
pub async fn peek(
    cx: &Context,
    cache: Cache,
    slots: &[&str],
) -> Result<Answered<Vec<Peeked>>, LoadError> {
    let bytes = slots.len() * BYTES_PER_RECORD;
    let _permit = take_memory(cx, bytes).await?;
    let op = Op::get(once(&"head").chain(slots).map(|name| key(cache, name)));
    let op = if bytes > SMALL_BYTES { op.alone(bytes) } else { op.bulk() };
    let asked = cache.shared.memory.moment(cx);
    let mut texts = cache.shared.redis.run::<Vec<Option<String>>>(cx, op).await?.into_iter();
    let (head, now) = (texts.next().flatten().unwrap_or_default(), cx.now());
    let head = Head::parse(&head);
    let to_peeked = |record: Option<String>| {
        let record = record.unwrap_or_default();
        let stored = StoredEntry::parse(&record, now);
        let is_in_use = stored.is_some() || format::has_lease(&record);
        let selector_bytes = stored.as_ref().map_or(0, |entry| entry.selectors.len());
        let entry = stored.zip(head.as_ref()).and_then(|(entry, head)| {
            let state = match head.judge(&entry) {
                Verdict::Purged => return None,
                Verdict::Good if now < entry.fresh_until => State::Fresh,
                _ => State::Open,
            };
            let StoredEntry { id, fresh_until, payload, .. } = entry;
            Some(Read { state, id, fresh_until, payload: Some(payload.into()) })
        });
        Peeked { entry, is_in_use, selector_bytes }
    };
    let result = texts.map(to_peeked).collect();
    Ok(Answered { stamp: learn(cx, cache, head.as_ref(), asked), asked, result })
}

/// Fetches the payloads that a read left out, in a trip of their own. Each comes with its entry's
/// id, which differs from the read's if it has been replaced since.
pub async fn load(
    cx: &Context,
    cache: Cache,
    slots: &[&str],
    bytes: usize,
) -> Result<Vec<Option<(Id, String)>>, LoadError> {
    let _permit = take_memory(cx, bytes).await?;
    let op = Op::get(slots.iter().flat_map(|slot| [key(cache, slot), body_key(cache, slot)]));
    // As base64 or escaped text, a body can be twice its length.
    let texts: Vec<Option<String>> = cache.shared.redis.run(cx, op.alone(2 * bytes)).await?;
    let (mut texts, now) = (texts.into_iter(), cx.now());
    let next_payload = |_| {
        let (record, body) = (texts.next()?, texts.next()?);
        let entry = StoredEntry::parse(record.as_deref()?, now)?;
        if format::length_elsewhere(entry.payload).is_none() {
            return Some((entry.id, entry.payload.into()));
        }
        let (mut body, label) = (body?, format!("{}\n", entry.id));
        body.starts_with(&label).then(|| body.replace_range(..label.len(), ""))?;
        Some((entry.id, body))
    };
    Ok(slots.iter().map(next_payload).collect())
}

/// Keeps a burst of large entries from filling the isolate's memory.
pub async fn take_memory(cx: &Context, bytes: usize) -> Result<Option<Permit>, LoadError> {
    if bytes <= SMALL_BYTES {
        return Ok(None);
    }
    let permit = cx.bodies().acquire(cx, bytes, HOLD_MEMORY_FOR, WAIT_FOR_MEMORY).await;
    permit.map(Some).ok_or(LoadError::NoMemory)
}
