//! Changing entries, ending leases, and recording purges.

use futures_util::future::join;
use serde::Deserialize;
use serde::de::IgnoredAny;
use weir_platform::Context;
use weir_platform::time::Millis;
use weir_redis::{Key, Op, RedisError, Script, args, script};

use super::budget::{self, Growth, Rank, WriteLog};
use super::{Answered, BODY, Id, Lease, body_key, call, format, key, new_id, op};
use crate::Cache;

static WRITE: Script = script!("cache/head", "cache/record", "cache/write_log", "cache/write");
static TOUCH: Script = script!("cache/head", "cache/record", "cache/write_log", "cache/touch");
static INCREMENT: Script = script!("cache/head", "cache/record", "cache/increment");
static RELEASE: Script = script!("cache/head", "cache/record", "cache/release");
static PURGE: Script = script!("cache/head", "cache/purge");

/// A longer payload gets a key of its own, and so a second trip. Values have the lower limit
/// because one MGET reads up to 100 of them without knowing their sizes.
const MAX_INLINE_PAGE: usize = 48 << 10;
const MAX_INLINE_VALUE: usize = 16 << 10;

args! {
    struct WriteRequest {
        write_log: Option<WriteLog>,
        entries: Vec<NewEntry>,
    }

    struct NewEntry {
        record: Key,
        id: Id,
        epoch: Option<u64>,
        sequence: u64,
        replaces: Option<Id>,
        if_absent: bool,
        fresh_until: Millis,
        ttl_ms: Millis,
        selectors: String,
        write_log_lines: String,
        payload: String,
        body: Option<Body>,
    }

    struct Body {
        key: Key,
        text: String,
    }

    struct TouchRequest {
        write_log: Option<WriteLog>,
        record: Key,
        body: Key,
        name: String,
        ttl_ms: Millis,
        stale_ms: Millis,
    }

    pub struct Increment<'a> {
        pub id: Id,
        pub lease_ms: Millis,
        pub selectors: &'a str,
        pub by: i64,
        pub min: i64,
        pub max: i64,
    }

    struct ReleaseRequest {
        record: Key,
        holder: Id,
        leaves: Release,
    }

    /// What a lease leaves behind when it stores nothing.
    #[derive(Default)]
    pub struct Release {
        pub pass_marker: &'static str,
        pub pass_for: Millis,
        pub drops_entry: bool,
    }

    struct PurgeRequest<'a> {
        is_soft: bool,
        selectors: &'a [String],
    }
}

pub struct Entry {
    pub slot: String,
    /// Without one, it is stored whatever has happened.
    pub lease: Option<Lease>,
    pub if_absent: bool,
    pub fresh_until: Millis,
    pub ends_at: Millis,
    pub selectors: String,
    pub payload: String,
    /// The length of the body in the payload, once it is decoded.
    pub length: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Written {
    Stored,
    /// A purge came after the lease.
    Purged,
    /// Another write came after the lease.
    Superseded,
    /// It was to be stored only if the key had no value.
    Present,
}

impl NewEntry {
    fn new(cx: &Context, cache: Cache, entry: Entry) -> Self {
        let Entry { slot, lease, if_absent, fresh_until, ends_at, selectors, mut payload, length } =
            entry;
        let id = lease.map_or_else(|| new_id(cx), |lease| lease.id);
        let rank = Rank::of(&slot, cx.now(), ends_at);
        let max_inline =
            if matches!(rank, Rank::Page(_)) { MAX_INLINE_PAGE } else { MAX_INLINE_VALUE };
        let body = (payload.len() > max_inline).then(|| {
            let mut text = std::mem::replace(&mut payload, format!("@{length}"));
            text.insert_str(0, &format!("{id}\n"));
            Body { key: body_key(cache, &slot), text }
        });
        let mut write_log_lines = budget::line(cache, &slot, selectors.len() + payload.len(), rank);
        if let Some(body) = &body {
            write_log_lines += &budget::line(cache, &[&slot, BODY].concat(), body.text.len(), rank);
        }
        Self {
            record: key(cache, &slot),
            id,
            epoch: lease.map(|lease| lease.since.epoch),
            sequence: lease.map_or(0, |lease| lease.since.sequence),
            replaces: lease.and_then(|lease| lease.replaces),
            if_absent,
            fresh_until,
            ttl_ms: ends_at.saturating_sub(cx.now()).max(1),
            selectors,
            write_log_lines,
            payload,
            body,
        }
    }
}

pub async fn write(
    cx: &Context,
    cache: Cache,
    entries: impl Iterator<Item = Entry>,
) -> Result<Answered<Vec<Written>>, RedisError> {
    let entries = entries.map(|entry| NewEntry::new(cx, cache, entry)).collect();
    let op = op(cache, &WRITE, WriteRequest { write_log: budget::write_log(cache), entries });
    let Answered { stamp, asked, result: (result, growth) } =
        call(cx, cache, op.repeatable()).await?;
    budget::maintain_if_due(cx, cache, growth);
    Ok(Answered { stamp, asked, result })
}

pub fn can_write_plainly(cache: Cache, page: &Entry) -> bool {
    let known = cache.shared.memory.known(cache);
    // An entry is void once its head has expired, and only a script can renew that.
    page.payload.len() <= MAX_INLINE_PAGE
        && page.ends_at <= known.head_expires_at
        && page.lease.is_some_and(|lease| lease.since == known.stamp)
}

/// Stores a page with a SET, which does not look for a purge since the lease. It need not: the
/// entry is marked with the lease's stamp, so whoever reads it will find that purge.
pub async fn write_plainly(
    cx: &Context,
    cache: Cache,
    entry: Entry,
    lease: Lease,
) -> Result<(), RedisError> {
    let redis = cache.shared.redis;
    let (record, now) = (format::record_of(&entry, lease), cx.now());
    let line = budget::line(cache, &entry.slot, record.len(), Rank::Page(now));
    let ttl = entry.ends_at.saturating_sub(now).max(1);
    let set = Op::command("SET").arg(key(cache, &entry.slot)).arg(record).arg("PX").arg(ttl);
    let set = redis.run::<IgnoredAny>(cx, set.repeatable().bulk());
    let ((), stored) = join(budget::append(cx, cache, line), set).await;
    stored.map(drop).inspect_err(|error| budget::relieve_if_full(cx, cache, error))
}

/// Returns whether there was a fresh value.
pub async fn touch(
    cx: &Context,
    cache: Cache,
    slot: &str,
    ttl_ms: Millis,
) -> Result<bool, RedisError> {
    let request = TouchRequest {
        write_log: budget::write_log(cache),
        record: key(cache, slot),
        body: body_key(cache, slot),
        name: budget::name(cache, slot),
        ttl_ms,
        stale_ms: cache.stale_while_revalidate.millis(),
    };
    let (found, growth): (Option<u8>, Growth) =
        call(cx, cache, op(cache, &TOUCH, request).repeatable()).await?.result;
    budget::maintain_if_due(cx, cache, growth);
    Ok(found.is_some())
}

/// `lua/cache/increment.lua` explains each, and the number that comes with it.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum IncrementState {
    Applied,
    Refused,
    Text,
    Leased,
    Busy,
}

pub async fn increment(
    cx: &Context,
    cache: Cache,
    slot: &str,
    request: Increment<'_>,
) -> Result<Answered<(IncrementState, String)>, RedisError> {
    call(cx, cache, op(cache, &INCREMENT, key(cache, slot)).arg(request)).await
}

/// A lease that cannot be released runs out instead.
pub async fn release(cx: &Context, cache: Cache, slot: &str, holder: Id, leaves: Release) {
    let request = ReleaseRequest { record: key(cache, slot), holder, leaves };
    let _ = call::<()>(cx, cache, op(cache, &RELEASE, request).repeatable()).await;
}

/// With no selector, it purges everything for good.
pub async fn purge(
    cx: &Context,
    cache: Cache,
    selectors: &[String],
    is_soft: bool,
) -> Result<(), RedisError> {
    let op = op(cache, &PURGE, PurgeRequest { is_soft, selectors });
    call::<()>(cx, cache, op.repeatable()).await.map(drop)
}
