//! moka's LRU order, over the ids of the entries. It is one order for all shards. The values stay
//! in the shards, because moka's own reads are several times slower.
//!
//! Telling moka of a read is that slow too, so an entry tells it of its first read in each
//! **epoch**, which ends when a 64th of the capacity has been stored. A later read could move the
//! entry up by no more than that.
//!
//! moka evicts only past its capacity. For the budget of the process, a hand goes round each shard
//! instead, and evicts the entries that were not read since it last passed them.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

use foldhash::fast::RandomState;
use moka::notification::RemovalCause;
use moka::policy::EvictionPolicy;
use parking_lot::{Mutex, RwLock};

use super::contract::{Eviction, InShard};
use crate::entry::Entry;
use crate::local::table::EntryId;

const EPOCHS_PER_CAPACITY: u64 = 64;
/// One read in this many is reported too, to keep the order true while nothing is stored.
const READS_PER_SAMPLE: u32 = 2048;

/// An entry's shard, and its id there.
type Place = (u8, EntryId);
/// Each place with its entry's weight.
type Order = moka::sync::Cache<Place, u32, RandomState>;

pub(crate) struct Moka {
    capacity: u64,
    /// Made by the first store, since an empty one takes many kilobytes.
    order: RwLock<Option<Order>>,
    /// Never 0, which a new entry has.
    epoch: AtomicU8,
    stored_in_epoch: AtomicU64,
    /// What moka has evicted, until it is taken out of its shard.
    evicted: Arc<Mutex<Vec<Place>>>,
}

impl Eviction for Moka {
    /// The ids of this order in the shard, as the hand has yet to pass them. Some may be stale.
    type Queues = Vec<EntryId>;

    const BYTES_PER_ENTRY: u64 = 290;

    fn new(capacity: u64, _: usize) -> Self {
        Self {
            capacity,
            order: RwLock::default(),
            epoch: AtomicU8::new(1),
            stored_in_epoch: AtomicU64::new(0),
            evicted: Arc::default(),
        }
    }

    #[inline]
    fn note_read(&self, shard: usize, id: EntryId, entry: &Entry) {
        thread_local!(static READS: Cell<u32> = const { Cell::new(0) });
        let count = READS.replace(READS.get().wrapping_add(1));
        let epoch = self.epoch.load(Relaxed);
        if entry.meta.marks.reads.load(Relaxed) != epoch || count.is_multiple_of(READS_PER_SAMPLE) {
            self.report_read((shard as u8, id), entry, epoch);
        }
    }

    fn insert(&self, shard: InShard<'_, Self>, hash: u32, entry: Arc<Entry>) -> EntryId {
        let (id, entry) = shard.entries.insert(hash, entry);
        self.store((shard.number as u8, id), entry);
        self.evict(shard, true);
        id
    }

    fn replace(&self, shard: InShard<'_, Self>, id: EntryId, _: &Entry, new: &Entry) {
        let place = (shard.number as u8, id);
        // If moka has just evicted the old entry, that must not take the new one with it.
        self.evicted.lock().retain(|other| *other != place);
        self.store(place, new);
    }

    fn remove(&self, shard: InShard<'_, Self>, id: EntryId, _: &Entry) {
        if let Some(order) = &*self.order.read() {
            order.invalidate(&(shard.number as u8, id));
        }
    }

    fn shard_to_evict_from(&self, _: usize) -> Option<usize> {
        self.evicted.lock().last().map(|(shard, _)| usize::from(*shard))
    }

    fn evict(&self, mut shard: InShard<'_, Self>, _: bool) {
        let number = shard.number;
        for (_, id) in self.evicted.lock().extract_if(.., |it| usize::from(it.0) == number) {
            if let Some((bucket, _)) = shard.entries.find_id(id) {
                shard.evict(bucket);
            }
        }
    }

    fn shed(&self, mut shard: InShard<'_, Self>, must_evict: bool) {
        let Some(order) = self.order.read().clone() else { return };
        let number = shard.number as u8;
        if shard.queues.is_empty() {
            let ids = shard.entries.iter().map(|(id, _)| id);
            shard.queues.extend(ids.filter(|id| order.contains_key(&(number, *id))));
        }
        let Some((bucket, entry)) = shard.queues.pop().and_then(|id| shard.entries.find_id(id))
        else {
            return;
        };
        if entry.meta.marks.reads.swap(0, Relaxed) == 0 || must_evict {
            order.invalidate(&(number, bucket.id));
            shard.evict(bucket);
        }
    }

    fn begin_clear(&self) {
        // Freed after this lock, which readers take.
        let _order = self.order.write().take();
    }

    fn clear_shard(&self, unpassed: &mut Vec<EntryId>) {
        *unpassed = Vec::new();
    }
}

impl Moka {
    fn store(&self, place: Place, entry: &Entry) {
        self.advance_epoch(entry.meta.weight());
        let known = self.order.read().clone();
        let order = known
            .unwrap_or_else(|| self.order.write().get_or_insert_with(|| self.new_order()).clone());
        order.insert(place, entry.meta.weight.load(Relaxed));
        // Left to itself, moka would take in stores and evict only 64 at a time. A run that has
        // much to evict may stop short.
        order.run_pending_tasks();
        while order.weighted_size() > self.capacity {
            order.run_pending_tasks();
        }
    }

    fn new_order(&self) -> Order {
        let evicted = Arc::clone(&self.evicted);
        moka::sync::Cache::builder()
            .eviction_policy(EvictionPolicy::lru())
            .max_capacity(self.capacity)
            .weigher(|_, weight| *weight)
            .eviction_listener(move |place: Arc<Place>, _, cause| {
                if cause == RemovalCause::Size {
                    evicted.lock().push(*place);
                }
            })
            .build_with_hasher(RandomState::default())
    }

    /// Stores that race may end an epoch early or late, which does no harm.
    fn advance_epoch(&self, stored: u64) {
        if self.stored_in_epoch.fetch_add(stored, Relaxed) + stored
            >= self.capacity / EPOCHS_PER_CAPACITY
        {
            self.stored_in_epoch.store(0, Relaxed);
            self.epoch.store(self.epoch.load(Relaxed) % u8::MAX + 1, Relaxed);
        }
    }

    #[cold]
    fn report_read(&self, place: Place, entry: &Entry, epoch: u8) {
        entry.meta.marks.reads.store(epoch, Relaxed);
        if let Some(order) = &*self.order.read() {
            order.get(&place);
        }
    }
}
