//! An application's own values. They are never held in memory, so a caller reads its own writes.

use std::fmt;
use std::rc::Rc;
use std::str::FromStr;

use crate::store::{self, Entry, NO_ID, Reader, Stamp, State, Wanted};
pub use crate::store::{Lease, Written};
use crate::{Cache, names};
use weir_platform::Context;
use weir_platform::input::Key;
use weir_platform::secrets::digest_parts;
use weir_platform::time::{HOUR, Millis};
use weir_redis::RedisError;

const DEFAULT_TTL: Millis = HOUR;
/// Enough of a digest to tell one cache's versions apart.
const VERSION_CHARS: usize = 10;

#[derive(Default)]
pub struct Found {
    pub value: Option<Rc<[u8]>>,
    pub is_stale: bool,
    /// Given to one of the callers who find the value missing or stale.
    pub lease: Option<Lease>,
}

#[derive(Debug, thiserror::Error)]
#[error("these values are over 4 MB together; ask for fewer at once")]
pub struct TooLarge;

pub struct Put {
    pub key: Key,
    pub value: Vec<u8>,
    pub tags: Vec<Key>,
    pub ttl: Option<Millis>,
    pub lease: Option<Lease>,
}

/// Gives a key's slot and selectors, at the cost of one digest for each key and tag.
fn namer(cache: Cache) -> impl Fn(&str, &[Key]) -> (String, String) {
    let mut version = digest_parts(&[b"values", cache.version.as_bytes()]);
    version.truncate(VERSION_CHARS);
    move |key, tags| {
        let own = names::of_key(key);
        ([&*version, &own].concat(), names::list(&[own], &mut tags.iter().map(|tag| &**tag)))
    }
}

impl Cache {
    /// `None` if Redis is down.
    pub async fn get(
        self,
        cx: &Context,
        keys: &[Key],
        wants_lease: bool,
    ) -> Result<Option<Vec<Found>>, TooLarge> {
        let name = namer(self);
        let names: Vec<_> = keys.iter().map(|key| name(key, &[])).collect();
        let wanted: Vec<_> =
            names.iter().map(|(slot, selectors)| Wanted { slot, held: NO_ID, selectors }).collect();
        let id = store::new_id(cx);
        // The reply is shared with other callers, whose values may have filled it.
        for is_alone in [false, true] {
            let reader = Reader { id, wants_lease, pass: "", is_alone };
            let Ok(answered) = store::read(cx, self, &reader, &wanted).await else {
                cx.record("degraded", "cache", 1);
                return Ok(None);
            };
            if answered.results.iter().all(|read| read.state != State::Later) {
                let to_found = |read| interpret(cx, self, &reader, answered.stamp, read);
                return Ok(Some(answered.results.into_iter().map(to_found).collect()));
            }
        }
        Err(TooLarge)
    }
}

fn interpret(
    cx: &Context,
    cache: Cache,
    reader: &Reader,
    since: Stamp,
    read: store::Read,
) -> Found {
    let is_stale = read.state != State::Fresh;
    let is_usable = !is_stale || cx.now() < read.fresh_until + cache.stale_while_revalidate.0;
    let value = read.payload.filter(|_| is_usable).and_then(|text| store::decode_body(&text));
    // Redis takes a corrupt value for a fresh one, and leases it to nobody.
    let is_corrupt = !is_stale && value.is_none();
    let is_leased = read.state == State::Leased || (is_corrupt && reader.wants_lease);
    let metric = match (&value, is_stale) {
        (None, _) => "cache_miss",
        (_, true) => "cache_stale",
        (_, false) => "cache_hit",
    };
    cx.record(metric, cache.name, 1);
    let lease = is_leased.then_some(Lease { id: reader.id, since, replaces: Some(read.id) });
    Found { is_stale: is_stale && value.is_some(), value, lease }
}

impl Cache {
    pub async fn put(self, cx: &Context, puts: Vec<Put>) -> Result<Vec<Written>, RedisError> {
        let name = namer(self);
        let to_entry = |put: Put| {
            let (slot, selectors) = name(&put.key, &put.tags);
            let ttl = put.ttl.or(self.ttl.map(|ttl| ttl.millis())).unwrap_or(DEFAULT_TTL);
            let fresh_until = cx.now() + self.jittered(cx, ttl);
            let mut payload = String::new();
            store::encode_body(&put.value, &mut payload);
            Entry {
                slot,
                lease: put.lease,
                fresh_until,
                ends_at: fresh_until + self.stale_while_revalidate.millis(),
                selectors,
                payload,
            }
        };
        Ok(store::write(cx, self, puts.into_iter().map(to_entry).collect()).await?.results)
    }
}

/// A lease travels whole, so Redis can judge a write even after the lease has run out.
impl fmt::Display for Lease {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Stamp { epoch, sequence }, replaces) = (self.since, self.replaces.unwrap_or(NO_ID));
        write!(out, "{:x}-{epoch:x}-{sequence:x}-{replaces:x}", self.id)
    }
}

impl FromStr for Lease {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.trim().splitn(4, '-').map(|part| u64::from_str_radix(part, 16).ok());
        match parts.collect::<Option<Vec<_>>>().as_deref() {
            Some(&[id, epoch, sequence, replaces]) if id != NO_ID => {
                Ok(Self { id, since: Stamp { epoch, sequence }, replaces: Some(replaces) })
            }
            _ => Err("is not a lease that a read gave out"),
        }
    }
}
