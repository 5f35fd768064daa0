//! Finds the local tier's entries, by key or by id.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::quality::SeedableRandomState;

use super::shards::{Shards, Viewed};
use super::table;
use crate::entry::Entry;
use crate::key::{Key, KeyRef};

const ENTRIES_PER_SHARD: u64 = 256;
const MOST_SHARDS: u64 = 64;

/// Names an entry in eight bytes, without keeping it alive. A reloaded key keeps its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct EntryId(u64);

impl EntryId {
    #[inline]
    pub fn new(serial: u32, hash: KeyHash) -> Self {
        Self(u64::from(serial) << 32 | u64::from(hash.0))
    }

    #[inline]
    pub fn of(entry: &Entry) -> Self {
        Self(entry.meta.id.load(Relaxed))
    }

    #[inline]
    pub fn give_to(self, entry: &Entry) {
        entry.meta.id.store(self.0, Relaxed);
    }

    pub fn hash(self) -> KeyHash {
        KeyHash(self.0 as u32)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct KeyHash(u32);

impl KeyHash {
    /// A number below `places`.
    #[inline]
    pub fn place_among(self, places: usize) -> usize {
        ((u64::from(self.0) * places as u64) >> 32) as usize
    }

    /// Its high bits choose the shard, so a shard's table gets the low ones first.
    #[inline]
    fn within_shard(self) -> table::Hash {
        table::Hash::MIN | self.0.rotate_left(MOST_SHARDS.ilog2())
    }
}

type Table = table::Table<Arc<Entry>>;

pub(super) struct Index {
    shards: Shards<Table>,
    hasher: SeedableRandomState,
}

impl Index {
    /// Hashes sway which entry is evicted, so an index that `repeats_exactly` has a fixed seed.
    #[inline]
    pub fn new(expected_entries: u64, repeats_exactly: bool) -> Self {
        let hasher = match repeats_exactly {
            true => SeedableRandomState::fixed(),
            false => SeedableRandomState::random(),
        };
        let shards = (expected_entries / ENTRIES_PER_SHARD).clamp(1, MOST_SHARDS);
        Self { shards: Shards::new(shards as usize), hasher }
    }

    #[inline]
    pub fn hash(&self, key: KeyRef<'_>) -> KeyHash {
        KeyHash(self.hasher.hash_one(key) as u32)
    }

    #[inline]
    fn shard(&self, hash: KeyHash) -> usize {
        hash.place_among(self.shards.len())
    }

    /// Lends the key's entry to `clone_value`, which runs under no lock that another waits for.
    #[inline(always)]
    pub fn read<V>(
        &self,
        key: KeyRef<'_>,
        clone_value: impl FnOnce(&Entry) -> Option<V>,
    ) -> Option<V> {
        let hash = self.hash(key);
        let view = self.shards.view(self.shard(hash));
        let (viewed, owned) = (view.enter(), &mut None);
        let entry = match viewed.as_ref().and_then(Viewed::data) {
            Some(table) => find(table, hash, key)?,
            None => {
                let clone_entry = |table: &Table| find(table, hash, key).cloned();
                *owned = self.shards.read_towards_view(self.shard(hash), view, clone_entry);
                owned.as_ref()?
            }
        };
        clone_value(entry).inspect(|_| view.hits[usize::from(entry.meta.is_absent())].increment())
    }

    /// How often `read` has given a value, and how often an absence.
    pub fn hits(&self) -> [u64; 2] {
        [0, 1].map(|kind| self.shards.all_views().map(|view| view.hits[kind].get()).sum())
    }

    #[inline]
    pub fn get(&self, key: KeyRef<'_>) -> Option<Arc<Entry>> {
        let hash = self.hash(key);
        self.shards.read(self.shard(hash), |table| find(table, hash, key).cloned())
    }

    /// Adds an entry that has been given an id, and returns the one that it replaces.
    #[inline]
    pub fn insert(&self, entry: Arc<Entry>) -> Option<Arc<Entry>> {
        let hash = EntryId::of(&entry).hash();
        self.shards.write(self.shard(hash), |table| {
            table.insert(hash.within_shard(), entry, |old, new| old.key == new.key)
        })
    }

    pub fn remove(&self, key: KeyRef<'_>) -> Option<Arc<Entry>> {
        // Read first, so that the many notices about keys that aren't here take no views back.
        let entry = self.get(key)?;
        self.remove_if(EntryId::of(&entry), |_| true)
    }

    /// Shows the entry with this id to `should_go`, if it is still here.
    #[inline]
    pub fn remove_if(
        &self,
        id: EntryId,
        should_go: impl FnOnce(&Entry) -> bool,
    ) -> Option<Arc<Entry>> {
        self.shards.write(self.shard(id.hash()), |table| {
            let (bucket, entry) =
                table.find(id.hash().within_shard(), |it| EntryId::of(it) == id).ok()?;
            should_go(entry).then(|| table.remove(bucket))?
        })
    }

    /// Empties it, and returns what it held.
    pub fn take_all(&self) -> impl Iterator<Item = Arc<Entry>> + use<> {
        let take = |shard| self.shards.write(shard, std::mem::take);
        (0..self.shards.len())
            .map(take)
            .collect::<Vec<Table>>()
            .into_iter()
            .flat_map(Table::into_values)
    }

    /// Describes every entry, one shard at a time. No lock is held between two shards.
    pub fn scan<T>(&self, describe: impl Fn(&Entry) -> T) -> impl Iterator<Item = Vec<T>> {
        (0..self.shards.len()).map(move |shard| {
            self.shards.read(shard, |table| table.iter().map(|entry| describe(entry)).collect())
        })
    }
}

#[inline(always)]
fn find<'a>(table: &'a Table, hash: KeyHash, key: KeyRef<'_>) -> Option<&'a Arc<Entry>> {
    let hash = hash.within_shard();
    // A search for each kind of key is small enough to be inlined.
    let found = match key {
        KeyRef::Number(number) => {
            table.find(hash, |entry| matches!(entry.key, Key::Number(it) if it == number))
        }
        KeyRef::Text(text) => {
            table.find(hash, |entry| matches!(&entry.key, Key::Text(it) if it.as_bytes() == text))
        }
    };
    found.ok().map(|(_, entry)| entry)
}
