//! A map that drops its least recently used entries to stay within a number of bytes.

use lru::LruCache;

/// A map node, and the allocator's own bookkeeping.
const BYTES_PER_ENTRY: usize = 400;

pub struct ByteLru<V> {
    entries: LruCache<String, (V, usize)>,
    bytes: usize,
    max_bytes: usize,
}

impl<V> ByteLru<V> {
    pub fn new(max_bytes: usize) -> Self {
        Self { entries: LruCache::unbounded(), bytes: 0, max_bytes }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn get(&mut self, key: &str) -> Option<&mut V> {
        self.entries.get_mut(key).map(|(value, _)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &V)> {
        self.entries.iter().map(|(key, (value, _))| (&**key, value))
    }

    /// `bytes` is what the value holds on the heap.
    pub fn insert(&mut self, key: &str, value: V, bytes: usize) {
        self.remove(key);
        let bytes = BYTES_PER_ENTRY + key.len() + bytes;
        self.bytes += bytes;
        self.entries.put(key.into(), (value, bytes));
        while self.bytes > self.max_bytes
            && let Some((_, (_, freed))) = self.entries.pop_lru()
        {
            self.bytes -= freed;
        }
    }

    pub fn remove(&mut self, key: &str) -> Option<V> {
        let (value, freed) = self.entries.pop(key)?;
        self.bytes -= freed;
        Some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_entry_makes_room() {
        let mut map = ByteLru::new(3 * 1000);
        for key in ["a", "b", "c", "c"] {
            map.insert(key, (), 1000 - BYTES_PER_ENTRY - 1);
        }
        map.get("a");
        map.insert("d", (), 0);
        assert_eq!(map.iter().map(|(key, _)| key).collect::<String>(), "dac");
        assert_eq!(map.bytes(), 2000 + BYTES_PER_ENTRY + 1);
    }
}
