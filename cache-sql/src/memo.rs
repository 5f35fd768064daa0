//! Remembers analyses, in bounded memory.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

/// Each of a memo's two halves holds about this much.
const MOST_BYTES: usize = 4 << 20;
/// About what an analysis takes besides its text.
const BYTES_EACH: usize = 2_048;

/// A bounded map. When its newer half is full, it forgets what has not been used since it last was.
pub struct Memo<K, V>(Mutex<Halves<K, V>>);

struct Halves<K, V> {
    newer: HashMap<K, Arc<V>>,
    older: HashMap<K, Arc<V>>,
    bytes: usize,
}

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::new(Halves { newer: HashMap::new(), older: HashMap::new(), bytes: 0 }))
    }
}

impl<K: Eq + std::hash::Hash, V> Memo<K, V> {
    /// `length` is that of the key's text.
    pub fn get(&self, key: &K, length: usize) -> Option<Arc<V>> {
        let mut halves = self.0.lock();
        halves.newer.get(key).cloned().or_else(|| {
            let (key, value) = halves.older.remove_entry(key)?;
            Some(halves.insert(key, length, value))
        })
    }

    /// Returns the value, shared.
    pub fn insert(&self, key: K, length: usize, value: V) -> Arc<V> {
        self.0.lock().insert(key, length, Arc::new(value))
    }
}

impl<K: Eq + std::hash::Hash, V> Halves<K, V> {
    fn insert(&mut self, key: K, length: usize, value: Arc<V>) -> Arc<V> {
        if self.bytes >= MOST_BYTES {
            self.older = std::mem::take(&mut self.newer);
            self.bytes = 0;
        }
        self.bytes += 2 * length + BYTES_EACH;
        self.newer.insert(key, Arc::clone(&value));
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_memo_is_bounded_and_keeps_what_is_used() {
        let memo = Memo::default();
        memo.insert(0, 100, ());
        for key in 1..100_000 {
            memo.insert(key, 100, ());
            assert!(memo.get(&0, 100).is_some());
        }
        let halves = memo.0.lock();
        assert!(halves.newer.len() + halves.older.len() <= 2 * MOST_BYTES / BYTES_EACH);
    }
}
