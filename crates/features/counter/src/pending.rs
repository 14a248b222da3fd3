//! The fields and values of the buffer, which `lua/counter/buffer.lua` describes.

use std::borrow::Cow;
use std::collections::BTreeMap;

use weir_platform::time::Millis;

use crate::MAX_TOTAL;

const ESCAPE: char = '\u{1}';
/// Stands for the parts of a header in a value that the first release wrote.
const ZERO: &str = "0000000000000";

/// A caller's key as Redis and D1 hold it. SQLite ends text at NUL and the scripts store lines, so
/// the characters up to a line feed are escaped, in a way that keeps their order.
pub fn to_stored_key(key: &str) -> Cow<'_, str> {
    if key.bytes().all(|byte| byte > b'\n') {
        return key.into();
    }
    let mut stored = String::new();
    for char in key.chars() {
        match u8::try_from(char) {
            Ok(byte @ ..=b'\n') => stored.extend([ESCAPE, char::from(b'@' + byte)]),
            _ => stored.push(char),
        }
    }
    stored.into()
}

pub fn from_stored_key(stored: &str) -> String {
    let (mut key, mut chars) = (String::new(), stored.chars());
    while let Some(char) = chars.next() {
        let escaped = (char == ESCAPE).then(|| chars.next()).flatten();
        key.push(escaped.map_or(char, |letter| char::from(letter as u8 & 0x1f)));
    }
    key
}

pub fn field(counter: &str, key: &str) -> String {
    [counter, ":", &to_stored_key(key)].concat()
}

/// The buffer from its creation until Redis loses it. A later life sorts after an earlier one.
#[derive(Default)]
pub struct Life {
    pub id: Option<String>,
    /// The batch that the first release had sealed, if any. D1 names it in the rows that have it.
    pub released_batch: Option<String>,
}

impl Life {
    /// One of this life's numbers, as text that can be compared with any other life's.
    pub fn qualify(&self, number: &str) -> String {
        [self.id.as_deref().unwrap_or("0000000000000000"), "-", number].concat()
    }
}

/// All that was added to one key since its value in the buffer was born.
#[derive(Debug, Default, PartialEq)]
pub struct Pending {
    pub born: String,
    pub version: String,
    /// `None` in a value that the first release wrote.
    pub changed_at: Option<Millis>,
    pub is_public: bool,
    pub sum: i64,
    pub hours: BTreeMap<u64, i64>,
    /// By day, as [`crate::sketch::visit`] writes them.
    pub visitors: BTreeMap<u64, String>,
}

impl Pending {
    /// `None` for a value that Weir did not write.
    pub fn parse(value: &str, life: &Life) -> Option<Self> {
        let mut words = value.split(' ');
        let (born, version, changed_at, is_public) = match value.starts_with('@') {
            true => {
                let header = words.next()?.get(1..)?;
                header.bytes().all(|byte| byte.is_ascii_digit()).then_some(())?;
                (header.get(..13)?, header.get(13..26)?, header.get(26..39)?, header.get(39..)?)
            }
            false => (ZERO, ZERO, ZERO, "1"),
        };
        let released_batch = life.released_batch.clone().filter(|batch| !batch.is_empty());
        let number =
            |text: &str| text.parse().ok().filter(|n| (-MAX_TOTAL..=MAX_TOTAL).contains(n));
        let mut pending = Self {
            born: released_batch.filter(|_| born == ZERO).unwrap_or_else(|| life.qualify(born)),
            version: life.qualify(version),
            changed_at: changed_at.parse().ok().filter(|at| *at > 0),
            is_public: is_public == "1",
            sum: number(words.next()?)?,
            ..Self::default()
        };
        for word in words {
            let (time, text) = word.split_once([':', '='])?;
            let time = time.parse::<u32>().ok()?.into();
            if word.contains('=') {
                pending.visitors.insert(time, text.into());
            } else {
                pending.hours.insert(time, number(text)?);
            }
        }
        Some(pending)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaped_keys_keep_their_order_and_come_back() {
        let keys = ["a", "a\0", "a\u{1}@", "a\n", "a\u{b}", "é"];
        assert!(keys.map(to_stored_key).is_sorted());
        assert_eq!(keys.map(|key| from_stored_key(&to_stored_key(key))), keys);
    }

    #[test]
    fn a_value_is_read_with_or_without_its_header() {
        let life = Life { id: Some("7".into()), released_batch: Some("sealed".into()) };
        let value = "@0000000000001000000000000200000000000030 -4 9:-4 1=abcde";
        let new = Pending::parse(value, &life).unwrap();
        assert_eq!((&*new.born, &*new.version), ("7-0000000000001", "7-0000000000002"));
        assert_eq!((new.changed_at, new.is_public, new.hours[&9]), (Some(3), false, -4));
        let old = Pending::parse("5 9:5", &life).unwrap();
        assert_eq!((&*old.born, old.sum, old.is_public), ("sealed", 5, true));
        for damaged in ["", "many", "1 z", "@1 2"] {
            assert_eq!(Pending::parse(damaged, &life), None, "{damaged}");
        }
    }
}
