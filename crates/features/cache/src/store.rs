//! The cache's calls to Redis, one for each script in `lua/cache/`.

use std::rc::Rc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use weir_platform::Context;
use weir_platform::semaphore::Permit;
use weir_platform::time::{Millis, SECOND};
use weir_redis::{Arg, Key, Op, RedisError, Script, args, script};

use crate::Cache;
use crate::config::MAX_ENTRY_BYTES;
use crate::memory::Moment;

/// It runs after the limits, with which it shares a call.
static READ: Script = script!("cache/head", "cache/record", "cache/read").shared(1);
static WRITE: Script = script!("cache/head", "cache/record", "cache/write");
static RELEASE: Script = script!("cache/head", "cache/record", "cache/release");
static PURGE: Script = script!("cache/head", "cache/purge");

/// Names a lease, and then the entry stored under it.
pub type Id = u64;
pub const NO_ID: Id = 0;

pub fn new_id(cx: &Context) -> Id {
    cx.random().max(1)
}

/// A point in a cache's history of purges. Equal stamps have no purge between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    /// Zero while the cache holds nothing.
    pub epoch: u64,
    pub sequence: u64,
}

/// The right to store what is computed from now on, unless a purge comes first.
#[derive(Clone, Copy, Debug)]
pub struct Lease {
    pub id: Id,
    pub since: Stamp,
    /// If set, a write by anyone else also ends the right.
    pub replaces: Option<Id>,
}

/// One result for each entry, true at some time after `asked`.
pub struct Answered<T> {
    pub stamp: Stamp,
    pub asked: Moment,
    pub results: Vec<T>,
}

/// `lua/cache/read.lua` explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Fresh,
    Leased,
    Busy,
    Pass,
    Open,
    Later,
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
        held_id: Id,
        selectors: &'a str,
    }

    struct NewEntry<'a> {
        record: Key,
        id: Id,
        epoch: Option<u64>,
        sequence: u64,
        replaces: Option<Id>,
        fresh_until: Millis,
        ttl_ms: Millis,
        selectors: &'a str,
        payload: &'a str,
    }

    struct ReleaseRequest<'a> {
        record: Key,
        holder: Id,
        pass_marker: &'a str,
        pass_ms: Millis,
        drops_entry: bool,
    }

    struct PurgeRequest<'a> {
        is_soft: bool,
        selectors: &'a [String],
    }
}

pub struct Wanted<'a> {
    pub slot: &'a str,
    /// The entry that the caller has already.
    pub held: Id,
    pub selectors: &'a str,
}

pub struct Reader {
    pub id: Id,
    pub wants_lease: bool,
    /// Hit-for-pass marker: the last response could not be cached for callers of this kind.
    pub pass: &'static str,
    /// For a second try, after [`State::Later`].
    pub is_alone: bool,
}

pub struct Read {
    pub state: State,
    pub id: Id,
    pub fresh_until: Millis,
    pub payload: Option<String>,
}

pub async fn read(
    cx: &Context,
    cache: Cache,
    reader: &Reader,
    wanted: &[Wanted<'_>],
) -> Result<Answered<Read>, RedisError> {
    let lease_ms = if reader.wants_lease { cache.lease.millis() } else { 0 };
    let records = wanted.iter().map(|entry| WantedRecord {
        record: key(cache, entry.slot),
        held_id: entry.held,
        selectors: entry.selectors,
    });
    let request = ReadRequest {
        caller: cx.id(),
        id: reader.id,
        lease_ms,
        pass_marker: reader.pass,
        wanted: records.collect(),
    };
    let (mut op, mut _permit) = (op(cache, &READ, request), None);
    if reader.is_alone {
        let bytes = wanted.len().saturating_mul(cache.max_bytes as usize).min(MAX_ENTRY_BYTES);
        (op, _permit) = (op.alone(bytes), wait_for_memory(cx, bytes).await);
    }
    let Answered { stamp, asked, results } = call(cx, cache, op).await?;
    let to_read = |(state, id, fresh_until, payload): (_, String, _, _)| Read {
        state,
        id: id.parse().unwrap_or(NO_ID),
        fresh_until,
        payload,
    };
    Ok(Answered { stamp, asked, results: results.into_iter().map(to_read).collect() })
}

/// Keeps a burst of large entries from filling the isolate's memory.
pub async fn wait_for_memory(cx: &Context, bytes: usize) -> Option<Permit> {
    if bytes <= 64 << 10 {
        None
    } else {
        cx.bodies().acquire(cx, bytes, 2 * SECOND, 2 * SECOND).await
    }
}

pub struct Entry {
    pub slot: String,
    /// Without one, it is stored whatever has happened.
    pub lease: Option<Lease>,
    pub fresh_until: Millis,
    pub ends_at: Millis,
    pub selectors: String,
    pub payload: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Written {
    Stored,
    Purged,
    Superseded,
}

pub async fn write(
    cx: &Context,
    cache: Cache,
    entries: Vec<Entry>,
) -> Result<Answered<Written>, RedisError> {
    let entries = entries.iter().map(|entry| NewEntry {
        record: key(cache, &entry.slot),
        id: entry.lease.map_or_else(|| new_id(cx), |lease| lease.id),
        epoch: entry.lease.map(|lease| lease.since.epoch),
        sequence: entry.lease.map_or(0, |lease| lease.since.sequence),
        replaces: entry.lease.and_then(|lease| lease.replaces),
        fresh_until: entry.fresh_until,
        ttl_ms: entry.ends_at.saturating_sub(cx.now()).max(1),
        selectors: &entry.selectors,
        payload: &entry.payload,
    });
    call(cx, cache, op(cache, &WRITE, entries.collect::<Vec<_>>())).await
}

/// What a lease leaves behind when it stores nothing.
#[derive(Default)]
pub struct Release {
    /// See [`Reader::pass`].
    pub pass: &'static str,
    pub pass_for: Millis,
    pub drops_entry: bool,
}

/// A lease that cannot be released runs out instead.
pub async fn release(cx: &Context, cache: Cache, slot: &str, id: Id, leaves: Release) {
    let request = ReleaseRequest {
        record: key(cache, slot),
        holder: id,
        pass_marker: leaves.pass,
        pass_ms: leaves.pass_for,
        drops_entry: leaves.drops_entry,
    };
    let _ = call::<()>(cx, cache, op(cache, &RELEASE, request)).await;
}

/// With no selector, it purges everything for good.
pub async fn purge(
    cx: &Context,
    cache: Cache,
    selectors: &[String],
    is_soft: bool,
) -> Result<(), RedisError> {
    call::<()>(cx, cache, op(cache, &PURGE, PurgeRequest { is_soft, selectors })).await.map(drop)
}

fn key(cache: Cache, name: &str) -> Key {
    cache.shared.redis.key(&["cache", cache.name, name])
}

fn op(cache: Cache, script: &'static Script, request: impl Arg) -> Op {
    Op::script(script, key(cache, "head")).arg(key(cache, "purges")).arg(request).repeatable()
}

/// Every reply carries the cache's stamp, which vouches for the pages in memory.
async fn call<T: DeserializeOwned>(
    cx: &Context,
    cache: Cache,
    op: Op,
) -> Result<Answered<T>, RedisError> {
    let memory = &cache.shared.memory;
    let asked = memory.moment(cx);
    let (epoch, sequence, results): (String, u64, _) = cache.shared.redis.run(cx, op).await?;
    let stamp = match epoch.parse() {
        Ok(epoch @ 1..) => Stamp { epoch, sequence },
        // An empty cache keeps no record of purges, so no two sights of it are alike.
        _ => Stamp { epoch: 0, sequence: asked.order },
    };
    memory.learn(cache, stamp, asked);
    Ok(Answered { stamp, asked, results })
}

/// `t<length>:<text>` or `b<length>:<base64>`. Text is smaller and quicker, where JSON allows it.
pub fn encode_body(bytes: &[u8], out: &mut String) {
    let is_plain = |byte: &u8| *byte >= b' ' || b"\t\n\r".contains(byte);
    let text = str::from_utf8(bytes).ok().filter(|_| bytes.iter().all(is_plain));
    out.push_str(&format!("{}{}:", if text.is_some() { 't' } else { 'b' }, bytes.len()));
    match text {
        Some(text) => out.push_str(text),
        None => out.push_str(&weir_redis::encode_bytes(bytes)),
    }
}

pub fn decode_body(encoded: &str) -> Option<Rc<[u8]>> {
    let (label, body) = encoded.split_once(':')?;
    let (kind, length) = label.split_at_checked(1)?;
    let bytes: Rc<[u8]> = match kind {
        "t" => body.as_bytes().into(),
        "b" => weir_redis::decode_bytes(body)?.into(),
        _ => return None,
    };
    (length.parse() == Ok(bytes.len())).then_some(bytes)
}
