//! The names of entries, and the selectors by which a purge finds them.
//!
//! All are digests, so that no caller's text reaches a Redis key or a line that Lua parses. They
//! are not keyed, so that purges and entries still meet while `WEIR_SECRET` is being changed.

use percent_encoding::percent_decode_str;
use weir_platform::path::split_target;
use weir_platform::secrets::digest_parts;

use crate::config::CacheRule;

/// The selector that every entry has.
pub const ALL: &str = "*";

/// The length of a digest, and so of a page's slot.
const DIGEST_CHARS: usize = 24;
/// Enough of a digest to tell one cache's versions apart.
const VERSION_CHARS: usize = 10;

/// The name of a page's record. Pages that were stored under other `key_headers` are not found.
pub fn page_slot(rule: &CacheRule, key: &str) -> String {
    let mut parts = vec![&b"page"[..], rule.version.as_bytes(), key.as_bytes()];
    parts.extend(rule.key_headers.iter().map(String::as_bytes));
    digest_parts(&parts)
}

/// A value's slot is this, followed by the selector of its key.
pub fn value_slot_start(rule: &CacheRule) -> String {
    let mut version = digest_parts(&[b"values", rule.version.as_bytes()]);
    version.truncate(VERSION_CHARS);
    version
}

/// Also true for the key of a page's large payload.
pub fn is_page_slot(slot: &str) -> bool {
    slot.split(':').next().is_some_and(|slot| slot.len() == DIGEST_CHARS)
}

pub fn of_key(key: &str) -> String {
    digest_parts(&[b"key", key.as_bytes()])
}

pub fn of_tag(tag: &str) -> String {
    digest_parts(&[b"tag", tag.as_bytes()])
}

/// Every query of a path.
pub fn of_path(target: &str) -> String {
    digest_parts(&[b"path", &any_spelling(split_target(target).0)])
}

/// One path and query.
pub fn of_target(target: &str) -> String {
    let (path, query) = split_target(target);
    let query: Vec<u8> = percent_decode_str(query).collect();
    digest_parts(&[b"target", &any_spelling(path), &query])
}

/// An origin may answer them all with one page, and a purge must not leave any behind.
fn any_spelling(path: &str) -> Vec<u8> {
    let mut plain = Vec::new();
    let decoded: Vec<u8> = percent_decode_str(path).collect();
    for segment in decoded.split(|byte| *byte == b'/').filter(|segment| !segment.is_empty()) {
        plain.push(b'/');
        plain.extend(segment.iter().map(u8::to_ascii_lowercase));
    }
    plain
}

/// An entry's selectors, as they are stored.
pub fn list(own: &[String], tags: &mut dyn Iterator<Item = &str>) -> String {
    let mut list = String::from(ALL);
    for selector in own.iter().cloned().chain(tags.map(of_tag)) {
        list.push(' ');
        list.push_str(&selector);
    }
    list
}
