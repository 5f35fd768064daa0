//! The keys of a `local_only` cache, by the digests under which other processes know them.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::key::Key;

/// A table of fewer than this is never pruned.
const FEWEST: usize = 1024;

#[derive(Default)]
pub(super) struct Digests(Mutex<State>);

#[derive(Default)]
struct State {
    keys: HashMap<Key, Key>,
    /// How many were left by the last pruning.
    kept: usize,
}

impl Digests {
    /// Call it once `is_in_use` holds for the key, and before its value is loaded.
    pub fn add(&self, digest: Key, key: &Key, is_in_use: impl Fn(&Key) -> bool) {
        let State { keys, kept } = &mut *self.0.lock();
        if keys.len() >= FEWEST.max(2 * *kept) {
            keys.retain(|_, key| is_in_use(key));
            *kept = keys.len();
        }
        keys.insert(digest, key.clone());
    }

    pub fn key_of(&self, digest: &Key) -> Option<Key> {
        self.0.lock().keys.get(digest).cloned()
    }
}
