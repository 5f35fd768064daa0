//! moka's LRU order, over the ids of the entries. The values stay in the index, because moka's
//! own reads are several times slower.
//!
//! Telling moka of a read is that slow too, so an entry tells it of its first read in each
//! **epoch**, which ends when a 64th of the capacity has been stored. A later read could move the
//! entry up by no more than that.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::fast::RandomState;
use moka::notification::RemovalCause;
use moka::policy::EvictionPolicy;
use parking_lot::{Mutex, RwLock};

use super::contract::Eviction;
use crate::entry::Entry;
use crate::local::index::{EntryId, Index};
use crate::local::removed::Removed;

const EPOCHS_PER_CAPACITY: u64 = 64;
/// One read in this many is reported too, to keep the order true while nothing is stored.
const READS_PER_SAMPLE: u32 = 2048;

/// Each id with its weight.
type Order = moka::sync::Cache<EntryId, u32, RandomState>;

#[derive(Default)]
pub(in crate::local) struct Reads {
    /// Made by the first store, since an empty one takes many kilobytes.
    order: RwLock<Option<Order>>,
    /// Never 0, which a new entry has.
    epoch: AtomicU8,
}

pub(in crate::local) struct Moka {
    capacity: u64,
    stored_in_epoch: u64,
    reads: Arc<Reads>,
    /// Where moka's listener leaves what it has evicted.
    evicted: Arc<Mutex<Vec<EntryId>>>,
}

impl Eviction for Moka {
    type Reads = Arc<Reads>;

    const BYTES_PER_ENTRY: u64 = 290;

    fn new(capacity: u64) -> (Self, Arc<Reads>) {
        let reads = Arc::new(Reads { epoch: AtomicU8::new(1), ..Reads::default() });
        let (shared, evicted) = (Arc::clone(&reads), Arc::default());
        (Self { capacity, stored_in_epoch: 0, reads: shared, evicted }, reads)
    }

    #[inline]
    fn note_read(reads: &Arc<Reads>, entry: &Entry) {
        thread_local!(static READS: Cell<u32> = const { Cell::new(0) });
        let count = READS.replace(READS.get().wrapping_add(1));
        let epoch = reads.epoch.load(Relaxed);
        if entry.meta.reads.load(Relaxed) != epoch || count.is_multiple_of(READS_PER_SAMPLE) {
            reads.report(entry, epoch);
        }
    }

    fn add(&mut self, entry: &Entry, _: Option<&Entry>, index: &Index, evicted: &mut Removed) {
        self.advance_epoch(entry.meta.weight());
        if self.reads.order.read().is_none() {
            *self.reads.order.write() = Some(self.new_order());
        }
        let Some(order) = &*self.reads.order.read() else { return };
        order.insert(EntryId::of(entry), entry.meta.weight.load(Relaxed));
        // Left to itself, moka would take in stores and evict only 64 at a time. A run that has
        // much to evict may stop short.
        loop {
            order.run_pending_tasks();
            let ids = std::mem::take(&mut *self.evicted.lock());
            let entries = ids.into_iter().filter_map(|id| index.remove_if(id, |_| true));
            entries.for_each(|entry| evicted.push(entry));
            if order.weighted_size() <= self.capacity {
                return;
            }
        }
    }

    fn remove(&mut self, entry: &Entry) {
        if let Some(order) = &*self.reads.order.read() {
            order.invalidate(&EntryId::of(entry));
        }
    }

    fn clear(&mut self) {
        // Freed after this lock, which readers take.
        let _order = self.reads.order.write().take();
    }
}

impl Moka {
    fn new_order(&self) -> Order {
        let evicted = Arc::clone(&self.evicted);
        moka::sync::Cache::builder()
            .eviction_policy(EvictionPolicy::lru())
            .max_capacity(self.capacity)
            .weigher(|_, weight| *weight)
            .eviction_listener(move |id: Arc<EntryId>, _, cause| {
                if cause == RemovalCause::Size {
                    evicted.lock().push(*id);
                }
            })
            .build_with_hasher(RandomState::default())
    }

    fn advance_epoch(&mut self, stored: u64) {
        self.stored_in_epoch += stored;
        if self.stored_in_epoch >= self.capacity / EPOCHS_PER_CAPACITY {
            self.stored_in_epoch = 0;
            self.reads.epoch.store(self.reads.epoch.load(Relaxed) % u8::MAX + 1, Relaxed);
        }
    }
}

impl Reads {
    #[cold]
    fn report(&self, entry: &Entry, epoch: u8) {
        entry.meta.reads.store(epoch, Relaxed);
        if let Some(order) = &*self.order.read() {
            order.get(&EntryId::of(entry));
        }
    }
}
