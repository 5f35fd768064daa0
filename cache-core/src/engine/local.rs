//! The local tier. moka owns the capacity and the eviction order; reads go to a lock-free index
//! of the same entries, because moka's own reads are several times slower.
//!
//! Whatever moka drops, its listener drops from the index, so the index never holds more. Writes
//! to one key are ordered by the lock of that key's flight.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use foldhash::fast::RandomState;
use moka::policy::EvictionPolicy;
use papaya::Equivalent;

use super::entry::Entry;
use crate::clock::Time;
use crate::key::{Key, KeyRef};
use crate::policy::Policy;

type Index = papaya::HashMap<Key, Arc<Entry>, RandomState>;
type Budget = moka::sync::Cache<Key, Arc<Entry>, RandomState>;

/// The budget for absences where `capacity` is a weight and so says nothing about their number.
const WEIGHTED_ABSENCES: u64 = 10_000;
/// moka evicts after every 64 writes, which is too late for a small or a weighted cache.
const EVICT_AT_ONCE_UP_TO: u64 = 256;
/// An epoch ends when this share of the capacity has been inserted.
const EPOCHS_PER_TURNOVER: u64 = 64;
/// Reports this share of all reads too, to keep the order true while nothing is inserted.
const READS_PER_SAMPLE: u64 = 512;

impl Equivalent<Key> for KeyRef<'_> {
    #[inline]
    fn equivalent(&self, key: &Key) -> bool {
        *self == key.as_ref()
    }
}

/// A type of its own gives the commonest key a search that is compiled for it alone.
#[derive(Hash)]
struct Number(u64);

impl Equivalent<Key> for Number {
    #[inline]
    fn equivalent(&self, key: &Key) -> bool {
        matches!(key, Key::Number(number) if *number == self.0)
    }
}

pub(crate) struct Local {
    index: Arc<Index>,
    values: Budget,
    /// Absences have a budget of their own, so that a scan of them evicts no value.
    absences: OnceLock<Budget>,
    absence_capacity: u64,
    evicts_at_once: bool,
    epoch_weight: u64,
    inserted_weight: Padded,
    epoch: Padded,
}

#[derive(Default)]
#[repr(align(64))]
struct Padded(AtomicU64);

fn budget(index: &Arc<Index>, capacity: u64, weighted: bool) -> Budget {
    let index = Arc::clone(index);
    let mut builder = moka::sync::Cache::builder()
        .max_capacity(capacity)
        .eviction_policy(EvictionPolicy::lru())
        .eviction_listener(move |key: Arc<Key>, dropped: Arc<Entry>, _| {
            // A newer entry may have taken the key.
            let _ = index.pin().remove_if(&*key, |_, entry| Arc::ptr_eq(entry, &dropped));
        });
    if weighted {
        builder = builder.weigher(|_, entry: &Arc<Entry>| entry.meta.weight);
    }
    builder.build_with_hasher(RandomState::default())
}

impl Local {
    /// `exact` asks for eviction that depends on no real clock.
    pub fn new(policy: &Policy, exact: bool) -> Option<Self> {
        let index = Arc::new(Index::default());
        Some(Self {
            values: budget(&index, policy.capacity, policy.weighted),
            absences: OnceLock::new(),
            absence_capacity: if policy.weighted { WEIGHTED_ABSENCES } else { policy.capacity },
            evicts_at_once: exact || policy.weighted || policy.capacity <= EVICT_AT_ONCE_UP_TO,
            epoch_weight: (policy.capacity / EPOCHS_PER_TURNOVER).max(1),
            inserted_weight: Padded::default(),
            epoch: Padded::default(),
            index,
        })
    }

    fn budget_of(&self, entry: &Entry) -> &Budget {
        let absences = || budget(&self.index, self.absence_capacity, false);
        match entry.meta.absent {
            true => self.absences.get_or_init(absences),
            false => &self.values,
        }
    }

    fn budgets(&self) -> impl Iterator<Item = &Budget> {
        std::iter::once(&self.values).chain(self.absences.get())
    }

    /// Lends the entry to `read`, with no lock and no reference count.
    #[inline]
    pub fn with<R>(
        &self,
        key: KeyRef<'_>,
        read: impl FnOnce(&Key, &Arc<Entry>) -> Option<R>,
    ) -> Option<R> {
        let index = self.index.pin();
        let (key, entry) = match key {
            KeyRef::Number(number) => index.get_key_value(&Number(number)),
            text => index.get_key_value(&text),
        }?;
        read(key, entry)
    }

    /// Tells the eviction order of an entry's first read in each epoch. Later reads could move it
    /// up by one epoch's inserts at most, so this is LRU to within that share of the capacity.
    #[inline]
    pub fn note_read(&self, key: &Key, entry: &Entry, reads: u64) {
        let epoch = self.epoch.0.load(Relaxed) as u16;
        if entry.meta.reported_in.load(Relaxed) != epoch || reads.is_multiple_of(READS_PER_SAMPLE) {
            self.report_read(key, entry, epoch);
        }
    }

    #[cold]
    fn report_read(&self, key: &Key, entry: &Entry, epoch: u16) {
        entry.meta.reported_in.store(epoch, Relaxed);
        self.budget_of(entry).get(key);
    }

    pub fn insert(&self, key: &Key, entry: &Arc<Entry>) {
        let weight = u64::from(entry.meta.weight);
        let epoch = self.inserted_weight.0.fetch_add(weight, Relaxed) / self.epoch_weight;
        if self.epoch.0.load(Relaxed) != epoch + 1 {
            self.epoch.0.store(epoch + 1, Relaxed);
        }
        if let Some(old) = self.index.pin().insert(key.clone(), Arc::clone(entry))
            && old.meta.absent != entry.meta.absent
        {
            self.budget_of(old).invalidate(key);
        }
        let budget = self.budget_of(entry);
        budget.insert(key.clone(), Arc::clone(entry));
        if self.evicts_at_once {
            budget.run_pending_tasks();
        }
    }

    pub fn remove(&self, key: &Key) {
        if let Some(old) = self.index.pin().remove(key) {
            self.budget_of(old).invalidate(key);
        }
    }

    /// Removes every entry that was there when the call began.
    pub fn clear(&self) {
        self.index.pin().keys().for_each(|key| self.remove(key));
    }

    pub fn dead_keys(&self, now: Time) -> Vec<Key> {
        let index = self.index.pin();
        let dead = index.iter().filter(|(_, entry)| !entry.meta.is_alive(now));
        dead.map(|(key, _)| key.clone()).collect()
    }

    pub fn len(&self) -> usize {
        self.budgets().for_each(Budget::run_pending_tasks);
        self.index.len()
    }
}
