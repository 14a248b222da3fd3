//! An application's own values. They are never kept in memory, so a caller reads its own writes.

use std::fmt;
use std::iter::empty;
use std::rc::Rc;
use std::str::FromStr;

use weir_platform::Context;
use weir_platform::input::Key;
use weir_platform::time::{HOUR, Millis};
use weir_redis::RedisError;

use crate::config::MAX_ENTRY_BYTES;
use crate::store::{
    self, Entry, IncrementState, LoadError, NO_ID, Read, Reader, Stamp, State, Wanted, format,
};
pub use crate::store::{Lease, Written};
use crate::{Cache, names};

const DEFAULT_TTL: Millis = HOUR;
/// About 5,000 tags, which one script call judges well within a hosted engine's time limit.
const SELECTOR_BYTES_PER_CALL: usize = 128 << 10;
/// The largest whole number that Lua and JavaScript hold exactly.
pub const MAX_NUMBER: i64 = (1 << 53) - 1;

#[derive(Default)]
pub struct Found {
    pub value: Option<Rc<[u8]>>,
    pub is_stale: bool,
    /// Given to one of the callers who find the value missing or stale.
    pub lease: Option<Lease>,
}

#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error("these values are over 4 MB together; ask for fewer at once")]
    TooLarge,
    #[error("too many large calls are under way; send it again")]
    NoMemory,
    #[error("the value under this key is not a whole number, so it cannot be incremented")]
    NotANumber,
    #[error(transparent)]
    Redis(#[from] RedisError),
}

impl From<LoadError> for ValueError {
    fn from(error: LoadError) -> Self {
        match error {
            LoadError::Redis(error) => Self::Redis(error),
            LoadError::NoMemory => Self::NoMemory,
        }
    }
}

pub struct Put {
    pub key: Key,
    pub value: Vec<u8>,
    pub tags: Vec<Key>,
    pub ttl: Option<Millis>,
    pub lease: Option<Lease>,
    /// Stores it only if the key has no fresh value.
    pub if_absent: bool,
}

pub enum Incremented {
    /// The new value.
    Applied(i64),
    /// The value, which was left as it is because the sum would cross a bound.
    Refused(i64),
    Missing(Option<Lease>),
}

/// Where a key's value is stored, and the selector by which a purge of the key finds it.
struct Place {
    slot: String,
    selector: String,
}

impl Place {
    fn new(slot_start: &str, key: &str) -> Self {
        let selector = names::of_key(key);
        Self { slot: [slot_start, &selector].concat(), selector }
    }

    fn selectors<'a>(&self, mut tags: impl Iterator<Item = &'a str>) -> String {
        names::list(std::slice::from_ref(&self.selector), &mut tags)
    }
}

impl Cache {
    /// `None` if Redis is down.
    pub async fn get(
        self,
        cx: &Context,
        keys: &[Key],
        wants_lease: bool,
    ) -> Result<Option<Vec<Found>>, ValueError> {
        match self.read_values(cx, keys, wants_lease).await {
            Err(ValueError::Redis(_)) => {
                cx.record("degraded", "cache", 1);
                Ok(None)
            }
            found => found.map(Some),
        }
    }

    /// One MGET settles every fresh value. The script is called only for the rest.
    async fn read_values(
        self,
        cx: &Context,
        keys: &[Key],
        wants_lease: bool,
    ) -> Result<Vec<Found>, ValueError> {
        let start = names::value_slot_start(&self);
        let places: Vec<_> = keys.iter().map(|key| Place::new(&start, key)).collect();
        let slots: Vec<_> = places.iter().map(|place| &*place.slot).collect();
        let peeked = store::peek(cx, self, &slots).await?;
        let most_bytes = peeked.result.iter().map(|record| record.selector_bytes).max();
        let per_call = (SELECTOR_BYTES_PER_CALL / most_bytes.unwrap_or(0).max(1)).max(1);
        let mut reads: Vec<_> = peeked.result.into_iter().map(|record| record.entry).collect();
        let payloads = reads.iter().flatten().filter_map(|read| read.payload.as_deref());
        if payloads.map(format::value_length).fold(0, usize::saturating_add) > MAX_ENTRY_BYTES {
            return Err(ValueError::TooLarge);
        }

        let reader = Reader { id: store::new_id(cx), wants_lease, pass_marker: "" };
        let unsettled = places.iter().zip(&mut reads).filter(|(_, read)| match read {
            Some(read) => read.state != State::Fresh,
            None => wants_lease,
        });
        let (mut unsettled, mut since) = (unsettled.collect::<Vec<_>>(), None);
        for some in unsettled.chunks_mut(per_call) {
            // The earliest stamp is safe for every lease: it can only let more purges void one.
            since = since.or(Some(self.settle(cx, &reader, some).await?));
        }
        let since = since.unwrap_or(peeked.stamp);

        let found =
            slots.iter().zip(&mut reads).filter_map(|(slot, read)| Some((*slot, read.as_mut()?)));
        self.load_large(cx, found.filter(|(_, read)| read.length_elsewhere().is_some()).collect())
            .await?;
        Ok(reads.into_iter().map(|read| self.interpret(cx, &reader, since, read)).collect())
    }

    /// Replaces these reads with the script's, and returns the stamp of its leases.
    async fn settle(
        self,
        cx: &Context,
        reader: &Reader,
        reads: &mut [(&Place, &mut Option<Read>)],
    ) -> Result<Stamp, RedisError> {
        let selectors: Vec<_> = reads.iter().map(|(place, _)| place.selectors(empty())).collect();
        let wanted = reads.iter().zip(&selectors).map(|((place, _), selectors)| Wanted {
            slot: &place.slot,
            cached_id: NO_ID,
            selectors,
        });
        let answered = store::read(cx, self, reader, &wanted.collect::<Vec<_>>()).await?;
        for ((_, read), settled) in reads.iter_mut().zip(answered.result) {
            **read = Some(settled);
        }
        Ok(answered.stamp)
    }

    /// If a value has been replaced since it was read, its newer bytes are as right an answer.
    async fn load_large(
        self,
        cx: &Context,
        reads: Vec<(&str, &mut Read)>,
    ) -> Result<(), LoadError> {
        if reads.is_empty() {
            return Ok(());
        }
        let bytes = reads.iter().filter_map(|(_, read)| read.length_elsewhere()).sum();
        let slots: Vec<_> = reads.iter().map(|(slot, _)| *slot).collect();
        let loaded = store::load(cx, self, &slots, bytes).await?;
        for ((_, read), loaded) in reads.into_iter().zip(loaded) {
            read.payload = loaded.map(|(_, payload)| payload);
        }
        Ok(())
    }

    fn interpret(self, cx: &Context, reader: &Reader, since: Stamp, read: Option<Read>) -> Found {
        let read =
            read.unwrap_or(Read { state: State::Open, id: NO_ID, fresh_until: 0, payload: None });
        let is_stale = read.state != State::Fresh;
        let is_usable = !is_stale || cx.now() < read.fresh_until + self.stale_while_revalidate.0;
        let value = read.payload.filter(|_| is_usable).and_then(|text| format::decode_body(&text));
        // Redis takes a damaged value for a fresh one, and leases it to nobody.
        let is_damaged = !is_stale && value.is_none();
        let is_leased = read.state == State::Leased || (is_damaged && reader.wants_lease);
        let metric = match (&value, is_stale) {
            (None, _) => "cache_miss",
            (_, true) => "cache_stale",
            (_, false) => "cache_hit",
        };
        cx.record(metric, self.name, 1);
        let lease = is_leased.then_some(Lease { id: reader.id, since, replaces: Some(read.id) });
        Found { is_stale: is_stale && value.is_some(), value, lease }
    }

    pub async fn put(self, cx: &Context, puts: Vec<Put>) -> Result<Vec<Written>, RedisError> {
        let start = names::value_slot_start(&self);
        let to_entry = |Put { key, value, tags, ttl, lease, if_absent }| {
            let place = Place::new(&start, &key);
            let ttl = ttl.or(self.ttl.map(|ttl| ttl.millis())).unwrap_or(DEFAULT_TTL);
            // A caller who sets only if absent relies on the key being taken for all that time.
            let fresh_until = cx.now() + if if_absent { ttl } else { self.jittered(cx, ttl) };
            Entry {
                selectors: place.selectors(tags.iter().map(|tag| &**tag)),
                slot: place.slot,
                lease,
                if_absent,
                fresh_until,
                ends_at: fresh_until + self.stale_while_revalidate.millis(),
                payload: format::encode_body(&value),
                length: value.len(),
            }
        };
        Ok(store::write(cx, self, puts.into_iter().map(to_entry)).await?.result)
    }

    /// Makes a fresh value last for `ttl` from now. Returns whether there was one.
    pub async fn touch(self, cx: &Context, key: &Key, ttl: Millis) -> Result<bool, RedisError> {
        store::touch(cx, self, &Place::new(&names::value_slot_start(&self), key).slot, ttl).await
    }

    /// Adds to a whole number, if the sum is from `min` to `max`. The value keeps its lifetime.
    pub async fn increment(
        self,
        cx: &Context,
        key: &Key,
        by: i64,
        [min, max]: [i64; 2],
    ) -> Result<Incremented, ValueError> {
        let place = Place::new(&names::value_slot_start(&self), key);
        let (id, lease_ms, selectors) =
            (store::new_id(cx), self.lease.millis(), &place.selectors(empty()));
        let request = store::Increment { id, lease_ms, selectors, by, min, max };
        let answered = store::increment(cx, self, &place.slot, request).await?;
        let (since, (state, number)) = (answered.stamp, answered.result);
        let value = || number.parse().map_err(|_| RedisError::unreadable(cx));
        Ok(match state {
            IncrementState::Applied => Incremented::Applied(value()?),
            IncrementState::Refused => Incremented::Refused(value()?),
            IncrementState::Text => return Err(ValueError::NotANumber),
            IncrementState::Busy => Incremented::Missing(None),
            IncrementState::Leased => {
                let replaces = Some(number.parse().unwrap_or(NO_ID));
                Incremented::Missing(Some(Lease { id, since, replaces }))
            }
        })
    }
}

/// A lease travels whole, so Redis can judge a write even after the lease has run out.
impl fmt::Display for Lease {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Stamp { epoch, sequence, .. }, replaces) =
            (self.since, self.replaces.unwrap_or(NO_ID));
        write!(out, "{:x}-{epoch:x}-{sequence:x}-{replaces:x}", self.id)
    }
}

impl FromStr for Lease {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.trim().splitn(4, '-').map(|part| u64::from_str_radix(part, 16).ok());
        match parts.collect::<Option<Vec<_>>>().as_deref() {
            Some(&[id, epoch, sequence, replaces]) if id != NO_ID => Ok(Self {
                id,
                since: Stamp { epoch, sequence, evicted_at: 0 },
                replaces: Some(replaces),
            }),
            _ => Err("is not a lease that a read gave out"),
        }
    }
}
