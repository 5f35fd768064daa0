//! The tags that were invalidated lately. `depends_on` names a tag after its load began, when the tag
//! was not watched yet.

use std::collections::HashMap;
use std::hash::BuildHasher;

use foldhash::quality::RandomState;

use super::proof::Serial;
use crate::key::Key;

/// Each of the 64 shards remembers at least this many tags, and at most twice as many. However they
/// fall, that makes over 50,000 in all.
pub(super) const GENERATION: usize = 1_024;

#[derive(Default)]
pub(super) struct RecentTags {
    /// Each tag's last invalidation, by the tag's hash.
    newer: HashMap<u64, Serial>,
    older: HashMap<u64, Serial>,
    /// Any tag may have been invalidated up to this serial.
    forgotten: Serial,
    hasher: RandomState,
}

impl RecentTags {
    pub fn add(&mut self, tag: &Key, serial: Serial) {
        if self.newer.len() >= GENERATION {
            let dropped = std::mem::replace(&mut self.older, std::mem::take(&mut self.newer));
            self.forgotten = dropped.into_values().fold(self.forgotten, Serial::max);
        }
        self.newer.insert(self.hasher.hash_one(tag), serial);
    }

    pub fn add_all(&mut self, serial: Serial) {
        *self = Self { forgotten: serial, ..Self::default() };
    }

    pub fn may_have_changed_after(&self, tag: &Key, serial: Serial) -> bool {
        let hash = self.hasher.hash_one(tag);
        let last = self.newer.get(&hash).or_else(|| self.older.get(&hash));
        *last.unwrap_or(&self.forgotten) > serial
    }
}
