//! What the local tier asks of an eviction order.

use crate::entry::Entry;
use crate::local::index::Index;
use crate::local::removed::Removed;

/// Keeps a set of entries within a total weight. It holds their ids, and never the entries.
///
/// All but [`Eviction::note_read`] are called under the tier's write lock.
pub(in crate::local) trait Eviction: Send + Sized + 'static {
    /// The part that readers reach without that lock.
    type Reads: Send + Sync;

    /// The memory that it uses for each entry, which `max_bytes` counts.
    const BYTES_PER_ENTRY: u64;

    fn new(capacity: u64) -> (Self, Self::Reads);

    /// Called on each hit, so it must seldom write to shared memory.
    fn note_read(reads: &Self::Reads, entry: &Entry);

    /// Takes in an entry that is already in the index, and removes others from there until all
    /// fit. The entry is no heavier than the capacity. If it `replaces` one, it has that one's id.
    fn add(
        &mut self,
        entry: &Entry,
        replaces: Option<&Entry>,
        index: &Index,
        evicted: &mut Removed,
    );

    /// Forgets an entry that was invalidated or has expired.
    fn remove(&mut self, entry: &Entry);

    fn clear(&mut self);
}
