//! The local tier. moka owns the capacity and the eviction order; the values are in a lock-free
//! index, because moka's own reads are several times slower.
//!
//! Whatever moka drops, its listener drops from the index, so the index never holds more. Writes
//! to one key are ordered by the lock of that key's flight.

mod index;

use std::any::Any;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use foldhash::fast::RandomState;
use moka::policy::EvictionPolicy;

use self::index::AnyIndex;
pub(crate) use self::index::IndexMaker;
use super::entry::{Entry, Meta};
use crate::clock::Time;
use crate::key::{Key, KeyRef};
use cache_policy::Policy;

type Budget = moka::sync::Cache<Key, Receipt, RandomState>;

/// The budget for absences where `capacity` is a weight and so says nothing about their number.
const WEIGHTED_ABSENCES: u64 = 10_000;
/// moka evicts after every 64 writes, which is too late for a small or a weighted cache.
const EVICT_AT_ONCE_UP_TO: u64 = 256;
/// An epoch ends when this share of the capacity has been inserted.
const EPOCHS_PER_TURNOVER: u64 = 64;
/// Reports this share of all reads too, to keep the order true while nothing is inserted.
const READS_PER_SAMPLE: u64 = 2048;

/// What moka knows of an entry.
#[derive(Clone)]
struct Receipt {
    index: AnyIndex,
    serial: u64,
    weight: u32,
}

/// An entry that has been cloned for this tier, so that no user's `Clone` runs under a lock.
pub(crate) struct Prepared {
    copy: Box<dyn Any>,
    receipt: Receipt,
    absent: bool,
}

pub(crate) struct Local {
    indexes: index::Indexes,
    collector: Arc<seize::Collector>,
    /// One for values and one for absences, so that a scan of those evicts no value.
    budgets: [OnceLock<Budget>; 2],
    capacity: u64,
    weighted: bool,
    evicts_at_once: bool,
    inserted_weight: Padded,
    epoch: Padded,
}

#[derive(Default)]
#[repr(align(64))]
struct Padded(AtomicU64);

impl Local {
    /// `exact` asks for eviction that depends on no real clock.
    pub fn new(policy: &Policy, exact: bool) -> Option<Self> {
        Some(Self {
            indexes: index::Indexes::default(),
            collector: Arc::default(),
            budgets: Default::default(),
            capacity: policy.capacity,
            weighted: policy.weighted,
            evicts_at_once: exact || policy.weighted || policy.capacity <= EVICT_AT_ONCE_UP_TO,
            inserted_weight: Padded::default(),
            epoch: Padded::default(),
        })
    }

    fn budget(&self, absent: bool) -> &Budget {
        self.budgets[usize::from(absent)].get_or_init(|| {
            let builder = moka::sync::Cache::builder()
                .eviction_policy(EvictionPolicy::lru())
                .eviction_listener(|key: Arc<Key>, dropped: Receipt, _| {
                    // A newer entry may have taken the key.
                    dropped.index.remove(&key, Some(dropped.serial));
                });
            let builder = match (self.weighted, absent) {
                (true, true) => builder.max_capacity(WEIGHTED_ABSENCES),
                (true, false) => builder.max_capacity(self.capacity).weigher(|_, it| it.weight),
                (false, _) => builder.max_capacity(self.capacity),
            };
            builder.build_with_hasher(RandomState::default())
        })
    }

    /// No value is dropped on this thread until the result is. Take it before a lock under which
    /// this tier is used, since a user's `Drop` may panic or come back here.
    pub fn defer_drops(&self) -> impl Sized {
        self.collector.enter()
    }

    /// Lends the value to `read`, with no lock and no reference count.
    #[inline]
    pub fn with<V: Any, R>(
        &self,
        key: KeyRef<'_>,
        read: impl FnOnce(&Key, &Meta, &V) -> Option<R>,
    ) -> Option<R> {
        self.indexes.typed()?.with(key, read)
    }

    /// A clone of the entry, which is made only if it is wanted.
    pub fn get(&self, key: &Key, is_wanted: impl Fn(&Meta) -> bool) -> Option<Arc<Entry>> {
        self.indexes.iter().find_map(|index| index.get(key, &is_wanted))
    }

    pub fn meta(&self, key: &Key) -> Option<Meta> {
        self.indexes.iter().find_map(|index| index.meta(key))
    }

    /// Tells the eviction order of an entry's first read in each epoch. Later reads could move it
    /// up by one epoch's inserts at most, so this is LRU to within that share of the capacity.
    #[inline]
    pub fn note_read(&self, key: &Key, meta: &Meta, reads: u64) {
        let epoch = self.epoch.0.load(Relaxed) as u16;
        if meta.reported_in.load(Relaxed) != epoch || reads.is_multiple_of(READS_PER_SAMPLE) {
            self.report_read(key, meta, epoch);
        }
    }

    #[cold]
    fn report_read(&self, key: &Key, meta: &Meta, epoch: u16) {
        meta.reported_in.store(epoch, Relaxed);
        self.budgets[usize::from(meta.absent)].get().and_then(|budget| budget.get(key));
    }

    pub fn prepare(&self, entry: &Entry, maker: IndexMaker) -> Option<Prepared> {
        let Meta { weight, absent, .. } = entry.meta;
        let serial = self.inserted_weight.0.fetch_add(weight.max(1).into(), Relaxed);
        let (index, copy) = self.indexes.copy(entry, serial, &|| maker.make(&self.collector))?;
        Some(Prepared {
            copy,
            receipt: Receipt { index: Arc::clone(index), serial, weight },
            absent,
        })
    }

    /// Replaces the key's entry, or with `None` removes it.
    pub fn set(&self, key: &Key, entry: &mut Option<Prepared>) {
        let Some(Prepared { copy, receipt, absent }) = entry.take() else {
            return self.remove(key);
        };
        let epoch = receipt.serial / (self.capacity / EPOCHS_PER_TURNOVER).max(1) + 1;
        if self.epoch.0.load(Relaxed) < epoch {
            self.epoch.0.store(epoch, Relaxed);
        }
        let others = self.indexes.iter().filter(|index| !Arc::ptr_eq(index, &receipt.index));
        others.for_each(|index| self.remove_from(index, key));
        if receipt.index.insert(key, copy) == Some(!absent) {
            self.budget(!absent).invalidate(key);
        }
        let budget = self.budget(absent);
        budget.insert(key.clone(), receipt);
        if self.evicts_at_once {
            budget.run_pending_tasks();
        }
    }

    pub fn remove(&self, key: &Key) {
        self.indexes.iter().for_each(|index| self.remove_from(index, key));
    }

    fn remove_from(&self, index: &AnyIndex, key: &Key) {
        if let Some(absent) = index.remove(key, None) {
            self.budget(absent).invalidate(key);
        }
    }

    pub fn expire(&self, key: &Key, now: Time) {
        self.indexes.iter().for_each(|index| index.expire(key, now));
    }

    fn each(&self, mut visit: impl FnMut(&Key, &Meta)) {
        self.indexes.iter().for_each(|index| index.each(&mut visit));
    }

    /// Removes every entry that was there when the call began.
    pub fn clear(&self) {
        self.each(|key, _| self.remove(key));
    }

    pub fn dead_keys(&self, now: Time) -> Vec<Key> {
        let mut dead = Vec::new();
        self.each(|key, meta| dead.extend((!meta.is_alive(now)).then(|| key.clone())));
        dead
    }

    pub fn len(&self) -> usize {
        let _drops = self.defer_drops();
        self.budgets.iter().filter_map(OnceLock::get).for_each(Budget::run_pending_tasks);
        self.indexes.iter().map(|index| index.len()).sum()
    }
}
