//! One cache's shards, and how its entries are found and counted.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use cache_policy::Policy;
use foldhash::quality::SeedableRandomState;

use super::capacity::Capacity;
use super::endings::Endings;
use super::entries::{Entries, kind};
use super::eviction::{Chosen, Eviction};
use super::expiry::Expiry;
use super::flights::Flights;
use super::sampling::Sampler;
use super::shards::{Locked, Shards, Viewed};
use super::table::EntryId;
use crate::budget::SharedBudget;
use crate::clock::{AtomicTime, Clock, Time};
use crate::deps::Inbox;
use crate::entry::Entry;
use crate::environment::Environment;
use crate::key::{Key, KeyRef};
use crate::stats::Stats;

/// With fewer, each shard's eviction order would have too little to learn from.
const ENTRIES_PER_SHARD: u64 = 1024;
const MOST_SHARDS: u64 = 64;

/// `O` is the outcome that the leader of a flight gives its waiters.
pub(crate) struct Tier<O, E: Eviction = Chosen> {
    pub(super) shards: Shards<Entries, Private<O, E>>,
    hasher: SeedableRandomState,
    pub sampler: Sampler<E>,
    /// For values, and for absences.
    pub(super) orders: [E; 2],
    pub(super) capacity: Capacity,
    pub(super) clock: Clock,
    /// Hears of the entries whose dependencies have changed.
    pub(super) inbox: Arc<Inbox>,
    /// No entry ends before this.
    pub(super) next_sweep: AtomicTime,
    pub(super) budget: Arc<SharedBudget>,
    /// The sum of its shards' reservations there.
    pub(super) reserved: AtomicU64,
    /// The shard that is next to evict for the budget.
    pub(super) next_to_give_up: AtomicUsize,
    /// Whether the budget has ever taken room from it.
    pub(super) is_squeezed: AtomicBool,
    /// Set by the first `put` whose value no backend has.
    pub has_only_copies: AtomicBool,
}

/// The part of a shard that readers never view.
pub(super) struct Private<O, E: Eviction> {
    pub flights: Flights<O>,
    pub queues: [E::Queues; 2],
    pub expiry: Expiry,
    pub endings: Endings,
    /// The bytes that it has reserved in the budget, which are never fewer than it holds.
    pub reserved: u64,
}

impl<O, E: Eviction> Default for Private<O, E> {
    fn default() -> Self {
        let (flights, queues, expiry, endings) = Default::default();
        Self { flights, queues, expiry, endings, reserved: 0 }
    }
}

impl<O, E: Eviction> Tier<O, E> {
    pub fn new(
        policy: &Policy,
        budget: &Arc<SharedBudget>,
        audit_share: f64,
        env: &Arc<Environment>,
    ) -> Self {
        let capacity = Capacity::of(policy);
        let shards =
            (capacity.expected_entries() / ENTRIES_PER_SHARD).clamp(1, MOST_SHARDS) as usize;
        Self {
            shards: Shards::new(shards),
            // Hashes sway which entry is evicted, and a test must repeat exactly.
            hasher: match env.is_test() {
                true => SeedableRandomState::fixed(),
                false => SeedableRandomState::random(),
            },
            sampler: Sampler::new(audit_share, Arc::clone(env)),
            orders: [E::new(capacity.values, shards), E::new(capacity.absences, shards)],
            capacity,
            clock: env.clock.clone(),
            inbox: Arc::default(),
            next_sweep: Time::NEVER.into(),
            budget: Arc::clone(budget),
            reserved: AtomicU64::new(0),
            next_to_give_up: AtomicUsize::new(0),
            is_squeezed: AtomicBool::new(false),
            has_only_copies: AtomicBool::new(false),
        }
    }

    /// One with no budget and no runtime, which repeats exactly.
    #[cfg(test)]
    pub(super) fn alone(policy: &Policy) -> Self {
        let (budget, env) = (SharedBudget::new(u64::MAX, Clock::System), Environment::real());
        Self {
            hasher: SeedableRandomState::fixed(),
            ..Self::new(policy, &budget, 0.0, &env.into())
        }
    }

    /// False if its capacity is zero, which only run time can ask of a function.
    pub fn has_room(&self) -> bool {
        self.capacity.values > 0
    }

    /// A shard's table uses the low half.
    #[inline]
    pub fn hash(&self, key: KeyRef<'_>) -> u64 {
        self.hasher.hash_one(key)
    }

    /// The table of flights uses the highest bits, so these come from below them.
    #[inline]
    pub(super) fn shard_of(&self, hash: u64) -> usize {
        (usize::from((hash >> 32) as u16) * self.shards.len()) >> 16
    }

    #[inline]
    pub(super) fn lock(&self, hash: u64) -> Locked<'_, Entries, Private<O, E>> {
        self.shards.lock(self.shard_of(hash))
    }

    /// Lends `clone_value` the first entry with the key's hash, which in rare cases is another key's.
    /// It runs under no lock that another waits for, and its `Some` counts as a hit.
    #[inline(always)]
    pub fn read<V>(
        &self,
        key: KeyRef<'_>,
        is_sampled: bool,
        clone_value: impl FnOnce(&Entry) -> Option<V>,
    ) -> Option<V> {
        let hash = self.hash(key);
        let shard = self.shard_of(hash);
        let view = self.shards.view(shard);
        let viewed = view.enter();
        let owned;
        let found = match viewed.as_ref().and_then(Viewed::data) {
            Some(entries) => entries.find(hash as u32, |_| true),
            None => {
                owned = self.shards.read_towards_view(shard, view, |entries| {
                    entries.find(hash as u32, |_| true).map(|(at, entry)| (at, Arc::clone(entry)))
                });
                owned.as_ref().map(|(bucket, entry)| (*bucket, entry))
            }
        };
        // It has one exit, so that the compiler inlines the leaving of the view.
        let mut value = None;
        if let Some((bucket, entry)) = found {
            value = clone_value(entry);
            if is_sampled && value.is_some() && self.sampler.diverts(&view.until_sample, entry) {
                value = None;
            }
            if value.is_some() {
                self.orders[kind(entry)].note_read(shard, bucket.id, entry);
                view.hits[kind(entry)].increment();
            }
        }
        value
    }

    fn find(&self, hash: u64, key: &Key) -> Option<(EntryId, Arc<Entry>)> {
        self.shards.read(self.shard_of(hash), |entries| {
            let (bucket, entry) = entries.find(hash as u32, |entry| entry.key() == key.as_ref())?;
            Some((bucket.id, Arc::clone(entry)))
        })
    }

    /// The key's entry, even one that has ended. It counts as no read.
    pub fn get(&self, key: &Key) -> Option<Arc<Entry>> {
        self.find(self.hash(key.as_ref()), key).map(|(_, entry)| entry)
    }

    /// The key's entry if that `is_usable`, which counts as a read for the eviction order.
    pub fn use_copy(
        &self,
        key: &Key,
        is_usable: impl FnOnce(&Entry) -> bool,
    ) -> Option<Arc<Entry>> {
        let hash = self.hash(key.as_ref());
        let (id, entry) = self.find(hash, key).filter(|(_, entry)| is_usable(entry))?;
        self.note_read(hash, id, &entry);
        Some(entry)
    }

    pub(super) fn note_read(&self, hash: u64, id: EntryId, entry: &Entry) {
        let shard = self.shard_of(hash);
        self.orders[kind(entry)].note_read(shard, id, entry);
        self.shards.view(shard).uses.increment();
        self.sampler.note_read(entry);
    }

    pub fn has_flight(&self, key: &Key) -> bool {
        let hash = self.hash(key.as_ref());
        self.lock(hash).private().flights.has(hash, key)
    }

    /// Adds to a new entry's bytes and weight what it would take here. Call it once, before the store.
    #[inline]
    pub fn weigh(&self, entry: &Entry) {
        let (weight, bytes) = self.capacity.weigh(entry, E::BYTES_PER_ENTRY);
        entry.meta.weight.store(weight.try_into().unwrap_or(u32::MAX), Relaxed);
        entry.meta.bytes.store(bytes.try_into().unwrap_or(u32::MAX), Relaxed);
    }

    /// Whether the entry is light enough to be stored at all.
    #[inline]
    pub fn fits(&self, entry: &Entry) -> bool {
        entry.meta.weight() <= self.capacity.for_kind_of(entry)
            && entry.meta.bytes() <= self.budget.max_bytes / 2
    }

    /// The entries that `is_wanted` picks.
    pub fn entries(&self, is_wanted: impl Fn(&Entry) -> bool) -> Vec<Arc<Entry>> {
        let mut wanted = Vec::new();
        for shard in 0..self.shards.len() {
            self.shards.read(shard, |entries| {
                wanted.extend(entries.iter().map(|(_, it)| it).filter(|it| is_wanted(it)).cloned());
            });
        }
        wanted
    }

    pub fn len(&self) -> usize {
        self.sum(|entries| entries.len() as u64) as usize
    }

    pub(super) fn sum(&self, of_shard: impl Fn(&Entries) -> u64) -> u64 {
        (0..self.shards.len()).map(|shard| self.shards.read(shard, &of_shard)).sum()
    }

    pub fn endings(&self) -> Endings {
        let each = (0..self.shards.len()).map(|shard| self.shards.lock(shard).private().endings);
        each.fold(Endings::default(), |sum, endings| sum.combine(endings, u64::saturating_add))
    }

    /// Adds its entries, and the hits of [`Tier::read`].
    pub fn add_to(&self, stats: &mut Stats) {
        stats.entries += self.len() as u64;
        stats.bytes += self.sum(Entries::bytes);
        let endings = self.endings();
        stats.evictions += endings.evicted + endings.over_budget;
        for [on_values, on_absences] in self.shards.all_views().map(|view| &view.hits) {
            stats.local_hits += on_values.get() + on_absences.get();
            stats.absence_hits += on_absences.get();
        }
    }
}
