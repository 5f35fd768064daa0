//! Finds, stores and removes entries, and keeps the eviction order and the expiry times in step.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cache_policy::Policy;
use foldhash::quality::SeedableRandomState;

use super::budget::Budget;
use super::eviction::{Chosen, Entries, Eviction, InShard};
use super::expiry::Expiry;
use super::flights::Flights;
use super::removed::Removed;
use super::shards::{Locked, Shards, Viewed};
use super::table::{Bucket, EntryId};
use crate::clock::{AtomicTime, Time};
use crate::deps::Inbox;
use crate::entry::Entry;
use crate::key::{Key, KeyRef};
use crate::stats::Stats;

/// With fewer, each shard's eviction order would have too little to learn from.
const ENTRIES_PER_SHARD: u64 = 1024;
const MOST_SHARDS: u64 = 64;
/// How often one store lets other shards spare an entry that is in use.
const MOST_REPRIEVES: u32 = 4096;

/// `O` is the outcome that the leader of a flight gives its waiters.
pub(crate) struct Tier<O, E: Eviction = Chosen> {
    pub(super) shards: Shards<Entries, Private<O, E>>,
    hasher: SeedableRandomState,
    /// For values, and for absences.
    orders: [E; 2],
    budget: Budget,
    /// Hears of the entries whose dependencies have changed.
    pub(super) inbox: Arc<Inbox>,
    /// No entry ends before this.
    pub(super) next_sweep: AtomicTime,
}

/// The part of a shard that readers never view.
pub(super) struct Private<O, E: Eviction> {
    pub flights: Flights<O>,
    queues: [E::Queues; 2],
    pub expiry: Expiry,
}

impl<O, E: Eviction> Default for Private<O, E> {
    fn default() -> Self {
        Self { flights: Flights::default(), queues: Default::default(), expiry: Expiry::default() }
    }
}

/// Which of the two orders it is in.
#[inline]
fn kind(entry: &Entry) -> usize {
    entry.meta.is_absent().into()
}

/// When the sweeper is to drop it.
#[inline]
pub(super) fn deadline_of(entry: &Entry) -> Time {
    if entry.validity().is_invalidated() { Time::ZERO } else { entry.kept_until() }
}

impl<O, E: Eviction> Tier<O, E> {
    /// Hashes sway which entry is evicted, so a tier that `repeats_exactly` has a fixed seed.
    pub fn new(policy: &Policy, repeats_exactly: bool) -> Self {
        let budget = Budget::of(policy);
        let shards = (budget.expected_entries() / ENTRIES_PER_SHARD).clamp(1, MOST_SHARDS) as usize;
        Self {
            shards: Shards::new(shards),
            hasher: match repeats_exactly {
                true => SeedableRandomState::fixed(),
                false => SeedableRandomState::random(),
            },
            orders: [E::new(budget.values, shards), E::new(budget.absences, shards)],
            budget,
            inbox: Arc::default(),
            next_sweep: Time::NEVER.into(),
        }
    }

    /// False if its capacity is zero, which only run time can ask of a function.
    pub fn has_room(&self) -> bool {
        self.budget.values > 0
    }

    /// A shard's table uses the low half.
    #[inline]
    pub fn hash(&self, key: KeyRef<'_>) -> u64 {
        self.hasher.hash_one(key)
    }

    /// The table of flights uses the highest bits, so these come from below them.
    #[inline]
    fn shard_of(&self, hash: u64) -> usize {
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
        self.orders[kind(entry)].note_read(self.shard_of(hash), id, entry);
    }

    pub fn has_flight(&self, key: &Key) -> bool {
        let hash = self.hash(key.as_ref());
        self.lock(hash).private().flights.has(hash, key)
    }

    /// Whether the entry is light enough to be stored at all.
    #[inline]
    pub fn fits(&self, entry: &Entry) -> bool {
        self.budget.weigh(entry, E::BYTES_PER_ENTRY) <= self.budget.capacity_for(entry)
    }

    /// Detaches the key's flights and runs `write`, as one step.
    pub fn overwrite(&self, key: &Key, write: impl FnOnce(&mut Slot<'_, '_, O, E>)) {
        let hash = self.hash(key.as_ref());
        let mut removed = Removed::default();
        let mut slot = self.slot_for(hash, &mut removed);
        slot.flights().detach(hash, key);
        write(&mut slot);
        slot.unlock();
    }

    /// Removes the key's entry if that `should_go`, and leaves its flights alone.
    pub fn remove_if(&self, key: &Key, should_go: impl FnOnce(&Entry) -> bool) {
        self.slot_for(self.hash(key.as_ref()), &mut Removed::default()).remove_if(key, should_go);
    }

    /// Locks a key's shard.
    #[inline]
    pub(super) fn slot_for<'r>(&self, hash: u64, removed: &'r mut Removed) -> Slot<'_, 'r, O, E> {
        self.slot(self.shard_of(hash), hash, removed)
    }

    #[inline]
    pub(super) fn slot<'r>(
        &self,
        shard: usize,
        hash: u64,
        removed: &'r mut Removed,
    ) -> Slot<'_, 'r, O, E> {
        Slot { tier: self, shard: self.shards.lock(shard), hash, removed, stored_kind: None }
    }

    #[cold]
    fn evict_elsewhere(&self, kind: usize, stored_in: usize, first: usize, removed: &mut Removed) {
        let order = &self.orders[kind];
        let mut reprieves = MOST_REPRIEVES;
        let mut next = Some(first);
        while let Some(shard) = next {
            order.evict(self.slot(shard, 0, removed).in_shard(kind), reprieves == 0);
            reprieves = reprieves.saturating_sub(1);
            next = order.shard_to_evict_from(stored_in);
        }
    }

    /// Detaches every flight, and removes the entries that `should_go`.
    pub fn invalidate_matching(&self, should_go: impl Fn(&Entry) -> bool) {
        for shard in 0..self.shards.len() {
            let mut removed = Removed::default();
            let mut slot = self.slot(shard, 0, &mut removed);
            slot.flights().detach_all();
            let chosen = slot.shard.data().iter().filter(|(_, entry)| should_go(entry));
            for id in chosen.map(|(id, _)| id).collect::<Vec<_>>() {
                slot.remove_by_id(id, &should_go);
            }
        }
    }

    /// Detaches every flight, and removes every entry.
    pub fn clear(&self) {
        self.orders.iter().for_each(E::begin_clear);
        // Dropped at the end, so that a slow `Drop` keeps no other shard's entries in use.
        let take = |number| {
            let mut shard = self.shards.lock(number);
            let (entries, Private { flights, queues, expiry }) = shard.change();
            flights.detach_all();
            *expiry = Expiry::default();
            for (order, queues) in self.orders.iter().zip(queues) {
                order.clear_shard(queues);
            }
            std::mem::take(entries)
        };
        let tables: Vec<Entries> = (0..self.shards.len()).map(take).collect();
        drop(tables.into_iter().flat_map(Entries::into_values).collect::<Removed>());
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
        (0..self.shards.len()).map(|shard| self.shards.read(shard, Entries::len)).sum()
    }

    /// Adds its entries, and the hits of [`Tier::read`].
    pub fn add_to(&self, stats: &mut Stats) {
        stats.entries += self.len() as u64;
        for [on_values, on_absences] in self.shards.all_views().map(|view| &view.hits) {
            stats.local_hits += on_values.get() + on_absences.get();
            stats.absence_hits += on_absences.get();
        }
    }
}

/// One key's place, while its shard is locked.
pub(crate) struct Slot<'a, 'r, O, E: Eviction = Chosen> {
    tier: &'a Tier<O, E>,
    pub(super) shard: Locked<'a, Entries, Private<O, E>>,
    hash: u64,
    removed: &'r mut Removed,
    /// The order that may be over its capacity now.
    stored_kind: Option<usize>,
}

impl<O, E: Eviction> Slot<'_, '_, O, E> {
    /// After a store, this evicts from other shards if the tier still holds too much.
    #[inline]
    pub(super) fn unlock(self) {
        let Self { tier, shard, removed, stored_kind, .. } = self;
        let stored_in = shard.number;
        drop(shard);
        if let Some(kind) = stored_kind
            && let Some(other) = tier.orders[kind].shard_to_evict_from(stored_in)
        {
            tier.evict_elsewhere(kind, stored_in, other, removed);
        }
    }

    #[inline]
    pub(super) fn flights(&mut self) -> &mut Flights<O> {
        &mut self.shard.private().flights
    }

    #[inline]
    fn in_shard(&mut self, kind: usize) -> InShard<'_, E> {
        let number = self.shard.number;
        let (entries, private) = self.shard.change();
        InShard { number, entries, queues: &mut private.queues[kind], removed: self.removed }
    }

    #[inline]
    fn find(&self, key: &Key) -> Option<(Bucket, &Arc<Entry>)> {
        self.shard.data().find(self.hash as u32, |entry| entry.key() == key.as_ref())
    }

    /// Stores a new entry in place of its key's old one. One that can't fit only removes that.
    #[inline]
    pub fn store(&mut self, key: &Key, entry: Arc<Entry>) {
        let Tier { budget, orders, inbox, .. } = self.tier;
        let weight = budget.weigh(&entry, E::BYTES_PER_ENTRY);
        if weight > budget.capacity_for(&entry) {
            self.removed.push(entry);
            return self.remove_if(key, |_| true);
        }
        entry.meta.weight.store(weight.try_into().unwrap_or(u32::MAX), Relaxed);
        let kind = kind(&entry);
        let deadline = deadline_of(&entry);
        let dependencies = entry.validity().dependencies.clone();
        let reloaded = self.find(key).is_some().then(|| self.replace_or_remove(key, &entry));
        let hash = self.hash as u32;
        let id = reloaded
            .flatten()
            .unwrap_or_else(|| orders[kind].insert(self.in_shard(kind), hash, entry));
        self.stored_kind = Some(kind);
        self.watch_deadline(id, deadline);
        if let Some(dependencies) = dependencies {
            dependencies
                .report_changes_to(inbox, (self.shard.number as u64) << 32 | u64::from(id.0.get()));
        }
    }

    /// A new entry takes the old one's place in the order, unless it needs more room or another order.
    fn replace_or_remove(&mut self, key: &Key, new: &Arc<Entry>) -> Option<EntryId> {
        let (bucket, old) = self.find(key)?;
        if kind(old) != kind(new) || old.meta.weight() < new.meta.weight() {
            self.remove_at(bucket);
            return None;
        }
        let old = self.shard.change().0.replace(bucket, Arc::clone(new))?;
        self.tier.orders[kind(new)].replace(self.in_shard(kind(new)), bucket.id, &old, new);
        self.removed.push(old);
        Some(bucket.id)
    }

    pub fn remove_if(&mut self, key: &Key, should_go: impl FnOnce(&Entry) -> bool) {
        if let Some((bucket, _)) = self.find(key).filter(|(_, entry)| should_go(entry)) {
            self.remove_at(bucket);
        }
    }

    pub(super) fn remove_by_id(&mut self, id: EntryId, should_go: impl FnOnce(&Entry) -> bool) {
        if let Some((bucket, _)) = self.shard.data().find_id(id).filter(|(_, it)| should_go(it)) {
            self.remove_at(bucket);
        }
    }

    fn remove_at(&mut self, bucket: Bucket) {
        if let Some(entry) = self.shard.change().0.remove(bucket) {
            self.tier.orders[kind(&entry)].remove(self.in_shard(kind(&entry)), bucket.id, &entry);
            self.removed.push(entry);
        }
    }

    /// Makes the key's entry stale.
    pub fn expire(&mut self, key: &Key, now: Time) {
        if let Some((bucket, entry)) = self.find(key) {
            entry.expire(now);
            self.watch_deadline(bucket.id, deadline_of(entry));
        }
    }

    /// Has the sweeper look at the entry by then.
    #[inline]
    pub(super) fn watch_deadline(&mut self, id: EntryId, deadline: Time) {
        let entries = self.shard.data().len();
        self.shard.private().expiry.add((deadline, id), entries);
        if deadline < self.tier.next_sweep.get() {
            self.tier.next_sweep.lower(deadline);
            self.tier.inbox.wake.notify_one();
        }
    }
}
