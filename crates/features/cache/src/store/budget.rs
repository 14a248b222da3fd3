//! Keeps cached data within `max_total_bytes`, and makes room in a Redis that is full anyway.
//!
//! Each write appends a line to a write log. The write that takes it past a certain length
//! folds it into the ledger (`lua/cache/ledger.lua`) and evicts the oldest entries.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use weir_platform::Context;
use weir_platform::time::{Millis, SECOND};
use weir_redis::{Key, Op, Outage, RedisError, Script, args, script};

use super::BODY;
use crate::config::{DEFAULT_TOTAL_BYTES, MAX_TTL};
use crate::{Cache, Caches, names};

static FOLD: Script = script!("cache/head", "cache/ledger", "cache/fold");
static EVICT: Script = script!("cache/head", "cache/record", "cache/ledger", "cache/evict");

/// The write log is folded at this length. Lines are padded in proportion to their entries, so that
/// by then at most a sixteenth of the budget has been written.
const FOLD_AT: u64 = 16 << 10;
const FOLDS_PER_BUDGET: u64 = 16;
/// Longer than any entry lasts.
const LEDGER_LIFE: Millis = 3 * MAX_TTL;
const KEYS_AT_ONCE: usize = 400;
/// Values are read before they are evicted, and their sizes are unknown in a scan.
const VALUES_PER_RELIEF: usize = 100;
const KEYS_PER_SCAN: u32 = 5000;
/// Left to the request whose background does this work.
const CALLS_IN_RESERVE: u32 = 12;
const WORK_FOR: Millis = 10 * SECOND;
const PAUSE_BETWEEN_RELIEFS: Millis = SECOND;

args! {
    pub struct WriteLog {
        key: Key,
        life_ms: Millis,
    }

    struct Ledger {
        write_log: Key,
        sizes: Key,
        pages: Key,
        values: Key,
    }

    struct FoldRequest {
        ledger: Ledger,
        budget: u64,
        life_ms: Millis,
    }

    struct EvictRequest {
        head: Key,
        log: Key,
        ledger: Option<Ledger>,
        victims: Vec<Victim>,
    }

    struct Victim {
        key: Key,
        name: String,
        may_be_count: bool,
    }
}

/// The write log's length before and after a write.
#[derive(Deserialize)]
pub struct Growth(u64, u64);

/// Lower ranks are evicted first.
#[derive(Clone, Copy)]
pub enum Rank {
    /// When it was stored, so that a flood of long-lived pages cannot keep a short-lived one out.
    Page(Millis),
    /// When it ends.
    Value(Millis),
}

impl Rank {
    pub fn of(slot: &str, now: Millis, ends_at: Millis) -> Self {
        if names::is_page_slot(slot) { Self::Page(now) } else { Self::Value(ends_at) }
    }
}

/// The name of the cache's ledger, and its budget. A Redis that holds only cached data needs none.
fn budget_of(cache: Cache) -> Option<(&'static str, u64)> {
    match cache.max_total_bytes {
        Some(bytes) => Some((cache.name, bytes)),
        None => cache.shared.redis.holds_state().then_some(("#shared", DEFAULT_TOTAL_BYTES)),
    }
}

fn ledger(cache: Cache) -> Option<Ledger> {
    let (name, _) = budget_of(cache)?;
    let [write_log, sizes, pages, values] = ["write_log", "sizes", "pages", "values"]
        .map(|part| cache.shared.redis.key(&["cache-budget", name, part]));
    Some(Ledger { write_log, sizes, pages, values })
}

pub fn write_log(cache: Cache) -> Option<WriteLog> {
    ledger(cache).map(|ledger| WriteLog { key: ledger.write_log, life_ms: LEDGER_LIFE })
}

/// A slot's name in the ledger.
pub fn name(cache: Cache, slot: &str) -> String {
    [cache.name, ":", slot].concat()
}

/// The write log's line for a key that takes `bytes`.
pub fn line(cache: Cache, slot: &str, bytes: usize, rank: Rank) -> String {
    let Some((_, budget)) = budget_of(cache) else { return String::new() };
    let (kind, rank) = match rank {
        Rank::Page(rank) => ('p', rank),
        Rank::Value(rank) => ('v', rank),
    };
    let width = (bytes as u64 * FOLDS_PER_BUDGET * FOLD_AT / budget).min(FOLD_AT) as usize;
    format!("{:width$}\n", format!("{kind} {} {bytes} {rank}", name(cache, slot)))
}

/// Adds a line for a write that no script makes. If it is lost, that entry expires uncounted.
pub async fn append(cx: &Context, cache: Cache, line: String) {
    let Some(WriteLog { key, life_ms }) = write_log(cache) else { return };
    let (redis, added) = (cache.shared.redis, line.len() as u64);
    let append = Op::command("APPEND").arg(&key).arg(line).repeatable().bulk();
    let Ok(length) = redis.run::<u64>(cx, append).await else { return };
    if length == added {
        let expire = Op::command("PEXPIRE").arg(key).arg(life_ms).repeatable();
        let _ = redis.run::<IgnoredAny>(cx, expire).await;
    }
    maintain_if_due(cx, cache, Growth(length.saturating_sub(added), length));
}

/// If this request dies first, the work falls to the write that passes the next multiple.
pub fn maintain_if_due(cx: &Context, cache: Cache, Growth(before, after): Growth) {
    if before / FOLD_AT != after / FOLD_AT {
        let background = cx.leaving(CALLS_IN_RESERVE);
        cx.spawn(async move { drop(maintain(&background, cache).await) });
    }
}

async fn maintain(cx: &Context, cache: Cache) -> Result<(), RedisError> {
    let deadline = cx.now() + WORK_FOR;
    while let (Some(ledger), Some((_, budget))) = (ledger(cache), budget_of(cache)) {
        let fold = Op::script(&FOLD, FoldRequest { ledger, budget, life_ms: LEDGER_LIFE });
        let (has_more, victims): (Option<u8>, Vec<String>) =
            cache.shared.redis.run(cx, fold.repeatable().bulk()).await?;
        cx.record("cache_evicted", "", evict(cx, cache, &victims, true).await?);
        if has_more.is_none() || !cx.can_afford(2) || cx.now() >= deadline {
            break;
        }
    }
    Ok(())
}

/// Deletes the named keys, which are in `cache`'s ledger if it has one. Returns how many there were.
async fn evict(
    cx: &Context,
    cache: Cache,
    victims: &[String],
    spares_counts: bool,
) -> Result<u64, RedisError> {
    let (redis, mut deleted) = (cache.shared.redis, 0);
    let mut by_cache: BTreeMap<&str, Vec<Victim>> = BTreeMap::new();
    for name in victims {
        let (owner, slot) = name.split_once(':').unwrap_or_default();
        let may_be_count = spares_counts && !names::is_page_slot(slot) && !slot.ends_with(BODY);
        let victim = Victim { key: redis.key(&["cache", name]), name: name.clone(), may_be_count };
        by_cache.entry(owner).or_default().push(victim);
    }
    for (owner, victims) in by_cache {
        let [head, log] = ["head", "purges"].map(|part| redis.key(&["cache", owner, part]));
        let request = EvictRequest { head, log, ledger: ledger(cache), victims };
        deleted += redis.run::<u64>(cx, Op::script(&EVICT, request).repeatable().bulk()).await?;
    }
    Ok(deleted)
}

/// The next cursor, and the ledger's names for some of the cache's entries.
async fn scan(
    cx: &Context,
    cache: Cache,
    cursor: &str,
) -> Result<(String, Vec<String>), RedisError> {
    let redis = cache.shared.redis;
    let start = format!("{}:cache:", redis.prefix());
    let escape = |char: char| "*?[]\\".contains(char).then_some('\\').into_iter().chain([char]);
    let pattern: String = start.chars().flat_map(escape).collect();
    let pattern = format!("{pattern}{}:*", cache.name);
    let op = Op::command("SCAN").args([cursor, "MATCH", &pattern, "COUNT"]).arg(KEYS_PER_SCAN);
    let (cursor, keys): (String, Vec<String>) =
        redis.run(cx, op.repeatable().alone(64 * KEYS_PER_SCAN as usize)).await?;
    let names = keys.iter().filter_map(|key| key.strip_prefix(&start));
    let entries = names.filter(|name| !name.ends_with(":head") && !name.ends_with(":purges"));
    Ok((cursor, entries.map(String::from).collect()))
}

/// Gives back the room of a cache that has just been purged whole. What there is no time for stays
/// until it is evicted or expires.
pub async fn delete_all(cx: &Context, cache: Cache) -> Result<(), RedisError> {
    let (cx, deadline) = (&cx.leaving(CALLS_IN_RESERVE), cx.now() + WORK_FOR);
    let mut cursor = String::from("0");
    loop {
        let names;
        (cursor, names) = scan(cx, cache, &cursor).await?;
        // Awaited together, these share trips.
        let chunks = names.chunks(KEYS_AT_ONCE).map(|names| evict(cx, cache, names, false));
        futures_util::future::join_all(chunks).await;
        if cursor == "0" || !cx.can_afford(2) || cx.now() >= deadline {
            return Ok(());
        }
    }
}

pub fn relieve_if_full(cx: &Context, cache: Cache, error: &RedisError) {
    let is_full = error.outage() == Some(Outage::Full);
    if is_full && cache.shared.relief.start(cx.now(), PAUSE_BETWEEN_RELIEFS) {
        let background = cx.leaving(CALLS_IN_RESERVE);
        cx.spawn(async move { drop(relieve(&background, cache.shared, Some(cache)).await) });
    }
}

impl Caches {
    /// For cron, since a Redis that other features have filled may see no write to a cache.
    pub async fn relieve_if_was_full(&'static self, cx: &Context) {
        if self.redis.take_was_full() {
            let _ = relieve(cx, self, None).await;
        }
    }
}

/// Deletes one batch of pages from each cache or, if there are none, of the values of the cache
/// whose write `failed`. It scans for them, since a full Redis refuses to fold the write log.
async fn relieve(
    cx: &Context,
    caches: &'static Caches,
    failed: Option<Cache>,
) -> Result<(), RedisError> {
    let (mut has_freed_pages, mut values) = (false, Vec::new());
    for cache in caches.all() {
        let mut cursor = String::from("0");
        while cx.can_afford(2) {
            let names;
            (cursor, names) = scan(cx, cache, &cursor).await?;
            let is_page = |name: &String| name.split(':').nth(1).is_some_and(names::is_page_slot);
            let (mut pages, others): (Vec<_>, Vec<_>) = names.into_iter().partition(is_page);
            if failed.is_some_and(|failed| failed.name == cache.name) {
                values.extend(others.into_iter().take(VALUES_PER_RELIEF - values.len()));
            }
            pages.truncate(KEYS_AT_ONCE);
            // The keys are gone even if Redis is still too full to record that.
            cx.record("cache_evicted", "", evict(cx, cache, &pages, true).await.unwrap_or(0));
            has_freed_pages |= !pages.is_empty();
            if cursor == "0" || !pages.is_empty() {
                break;
            }
        }
    }
    if let Some(failed) = failed.filter(|_| !has_freed_pages) {
        cx.record("cache_evicted", "", evict(cx, failed, &values, true).await?);
    }
    Ok(())
}
