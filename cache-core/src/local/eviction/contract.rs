//! What the local tier asks of an eviction order.

use std::sync::Arc;

use crate::entry::Entry;
use crate::local::entries::Entries;
use crate::local::removed::Removed;
use crate::local::table::{Bucket, EntryId};

/// One shard, while it is locked.
pub(crate) struct InShard<'a, E: Eviction> {
    #[cfg_attr(not(feature = "moka"), expect(dead_code))]
    pub number: usize,
    pub entries: &'a mut Entries,
    pub queues: &'a mut E::Queues,
    pub removed: &'a mut Removed,
    pub evictions: &'a mut u64,
}

impl<E: Eviction> InShard<'_, E> {
    #[inline]
    pub(super) fn evict(&mut self, bucket: Bucket) {
        if let Some(entry) = self.entries.remove(bucket) {
            self.removed.push(entry);
            *self.evictions += 1;
        }
    }
}

/// Keeps the entries of all shards within one total weight. It holds their ids, never the entries.
pub(crate) trait Eviction: Send + Sync + Sized + 'static {
    /// The part that each shard keeps under its own lock.
    type Queues: Default + Send + Sync;

    /// The memory that it uses for each entry, which `max_bytes` counts.
    const BYTES_PER_ENTRY: u64;

    fn new(capacity: u64, shards: usize) -> Self;

    /// Called on each hit, under no lock, so it must seldom write to shared memory.
    fn note_read(&self, shard: usize, id: EntryId, entry: &Entry);

    /// Adds a new key's entry, which is no heavier than the capacity, and evicts what it should from
    /// this shard.
    fn insert(&self, shard: InShard<'_, Self>, hash: u32, entry: Arc<Entry>) -> EntryId;

    /// A reload has given the key an entry that is no heavier. It counts as a read.
    fn replace(&self, shard: InShard<'_, Self>, id: EntryId, old: &Entry, new: &Entry);

    /// Forgets an entry that has been taken out of the shard, since it was invalidated or has expired.
    fn remove(&self, shard: InShard<'_, Self>, id: EntryId, entry: &Entry);

    /// After a store in one shard: another to call [`Eviction::evict`] on, while there is too much.
    fn shard_to_evict_from(&self, stored_in: usize) -> Option<usize>;

    /// Unless it `must_evict`, it may spare an entry that is in use, and evict nothing.
    fn evict(&self, shard: InShard<'_, Self>, must_evict: bool);

    /// As [`Eviction::evict`], but within its capacity too, since the process needs the memory.
    fn shed(&self, shard: InShard<'_, Self>, must_evict: bool);

    /// Called before the shards are emptied, one by one.
    fn begin_clear(&self) {}

    fn clear_shard(&self, queues: &mut Self::Queues);
}
