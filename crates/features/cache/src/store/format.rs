//! Reads and writes the text that Redis holds. `lua/cache/head.lua` and `record.lua` give its layout.

use std::rc::Rc;

use miniz_oxide::deflate::compress_to_vec_zlib;
use miniz_oxide::inflate::decompress_to_vec_zlib_with_limit;
use serde::{Deserialize, Serialize};
use weir_platform::config::WorkersPlan;
use weir_platform::time::Millis;

use super::{Entry, Id, Lease};
use crate::config::MAX_ENTRY_BYTES;

/// A point in a cache's history. Equal stamps have no purge and no eviction between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp {
    /// Zero while the cache holds nothing.
    pub epoch: u64,
    pub sequence: u64,
    pub evicted_at: Millis,
}

#[derive(Default)]
pub struct Head<'a> {
    pub stamp: Stamp,
    pub expires_at: Millis,
    floor: u64,
    /// `recent` has every purge after this sequence.
    recent_since: u64,
    /// Whether each purge was hard, its selector, and its sequence.
    recent: Vec<(bool, &'a str, u64)>,
}

/// What the head alone says about an entry.
#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Good,
    Purged,
    /// Only `lua/cache/read.lua` can tell.
    Unknown,
}

impl<'a> Head<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut words = text.split(' ');
        let mut number = || words.next()?.parse::<u64>().ok();
        let (epoch, sequence, floor, _, expires_at) =
            (number()?, number()?, number()?, number()?, number()?);
        let (evicted_at, recent_since) = (number().unwrap_or(0), number().unwrap_or(sequence));
        let purge = |word: &'a str| {
            let (member, sequence) = word.split_once(':')?;
            Some((member.starts_with('h'), member.get(1..)?, sequence.parse().ok()?))
        };
        let recent = words.map(purge).collect::<Option<_>>()?;
        let stamp = Stamp { epoch, sequence, evicted_at };
        Some(Self { stamp, expires_at, floor, recent_since, recent })
    }

    pub fn judge(&self, entry: &StoredEntry) -> Verdict {
        let is_in_range = (self.floor..=self.stamp.sequence).contains(&entry.sequence);
        if entry.epoch != self.stamp.epoch || !is_in_range {
            return Verdict::Purged;
        }
        let mut later = self.recent.iter().filter(|(_, selector, sequence)| {
            *sequence > entry.sequence && entry.selectors.split(' ').any(|own| own == *selector)
        });
        match later.next() {
            Some((true, ..)) => Verdict::Purged,
            None if entry.sequence >= self.recent_since => Verdict::Good,
            _ => Verdict::Unknown,
        }
    }
}

pub struct StoredEntry<'a> {
    pub id: Id,
    pub fresh_until: Millis,
    epoch: u64,
    sequence: u64,
    pub selectors: &'a str,
    pub payload: &'a str,
}

impl<'a> StoredEntry<'a> {
    /// `None` if the record holds no entry, or one that has ended or is damaged.
    pub fn parse(record: &'a str, now: Millis) -> Option<Self> {
        let (line, payload) = record.split_once('\n')?.1.split_once('\n')?;
        let mut words = line.splitn(6, ' ');
        let mut number = || words.next()?.parse::<u64>().ok();
        let (id, fresh_until, ends_at, epoch, sequence) =
            (number()?, number()?, number()?, number()?, number()?);
        let selectors = words.next()?;
        (now < ends_at).then_some(Self { id, fresh_until, epoch, sequence, selectors, payload })
    }
}

/// Whether the record starts with a lease, as opposed to a hit-for-pass marker or nothing.
pub fn has_lease(record: &str) -> bool {
    record.starts_with(|char: char| char.is_ascii_digit())
}

/// A record with no lease, whose entry is marked with the stamp at which `lease` was given.
pub fn record_of(entry: &Entry, lease: Lease) -> String {
    let Entry { fresh_until, ends_at, selectors, payload, .. } = entry;
    let (id, Stamp { epoch, sequence, .. }) = (lease.id, lease.since);
    format!("\n{id} {fresh_until} {ends_at} {epoch} {sequence} {selectors}\n{payload}")
}

/// The length of a body whose payload was left out of a record or a reply.
pub fn length_elsewhere(payload: &str) -> Option<usize> {
    payload.strip_prefix('@')?.parse().ok()
}

/// The length of a value as its caller gave it.
pub fn value_length(payload: &str) -> usize {
    let label = payload.split(':').next().and_then(|label| label.get(1..));
    label.and_then(|digits| digits.parse().ok()).unwrap_or(0)
}

/// `t<length>:<text>` or `b<length>:<base64>`. Text is smaller and quicker, where JSON allows it.
pub fn encode_body(bytes: &[u8]) -> String {
    let is_plain = |byte: &u8| *byte >= b' ' || b"\t\n\r".contains(byte);
    match str::from_utf8(bytes).ok().filter(|_| bytes.iter().all(is_plain)) {
        Some(text) => [&format!("t{}:", bytes.len()), text].concat(),
        None => format!("b{}:", bytes.len()) + &weir_redis::encode_bytes(bytes),
    }
}

/// `z<length>:<base64 of zlib>` for text that this makes smaller, or else as [`encode_body`].
pub fn compress_body(bytes: &[u8], plan: WorkersPlan) -> String {
    // The free plan gives a request 10 ms of CPU, so the effort falls as the size grows.
    let level = match bytes.len() {
        ..1024 => None,
        1024..65_536 => Some(5),
        65_536..262_144 => Some(1),
        _ => (plan != WorkersPlan::Free).then_some(1),
    };
    let level = level.filter(|_| str::from_utf8(bytes).is_ok());
    match level.map(|level| compress_to_vec_zlib(bytes, level)) {
        Some(packed) if packed.len() < bytes.len() / 4 * 3 => {
            format!("z{}:", bytes.len()) + &weir_redis::encode_bytes(&packed)
        }
        _ => encode_body(bytes),
    }
}

/// `None` if it is damaged.
pub fn decode_body(encoded: &str) -> Option<Rc<[u8]>> {
    let (label, body) = encoded.split_once(':')?;
    let (kind, length) = label.split_at_checked(1)?;
    let bytes: Rc<[u8]> = match kind {
        "t" | "n" => body.as_bytes().into(),
        "b" => weir_redis::decode_bytes(body)?.into(),
        "z" => {
            let packed = weir_redis::decode_bytes(body)?;
            decompress_to_vec_zlib_with_limit(&packed, MAX_ENTRY_BYTES + 1).ok()?.into()
        }
        _ => return None,
    };
    (length.parse() == Ok(bytes.len())).then_some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(head: &str, epoch_sequence_selectors: &str) -> Verdict {
        let record = format!("\n1 50 60 {epoch_sequence_selectors}\nt0:");
        Head::parse(head).unwrap().judge(&StoredEntry::parse(&record, 0).unwrap())
    }

    #[test]
    fn the_head_judges_an_entry_as_far_back_as_it_lists_purges() {
        let head = "7 40 10 3 99 0 20 ha:30 sb:40";
        for (entry, expected) in [
            ("7 40 * a b", Verdict::Good),
            ("7 30 * a", Verdict::Good),
            ("7 20 * c", Verdict::Good),
            ("7 29 * a", Verdict::Purged),
            ("7 9 * c", Verdict::Purged),
            ("8 40 * c", Verdict::Purged),
            ("7 39 * b", Verdict::Unknown),
            ("7 19 * c", Verdict::Unknown),
        ] {
            assert_eq!(verdict(head, entry), expected, "{entry}");
        }
        assert_eq!(verdict("7 40 10 3 99", "7 39 * c"), Verdict::Unknown);
    }

    #[test]
    fn every_kind_of_body_comes_back_whole() {
        let page = "<p>é</p>\n".repeat(500).into_bytes();
        for (body, label) in [(&b"short"[..], 't'), (&[0xff; 2000], 'b'), (&page, 'z')] {
            let encoded = compress_body(body, WorkersPlan::Free);
            assert!(encoded.starts_with(label));
            assert_eq!(
                (&*decode_body(&encoded).unwrap(), value_length(&encoded)),
                (body, body.len())
            );
            assert_eq!(decode_body(encoded.get(..encoded.len() - 4).unwrap()), None);
        }
    }
}
