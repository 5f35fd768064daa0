//! Stores and removes entries, and keeps the eviction order, the expiry times and the budget in step.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::endings::Removal;
use super::entries::{Entries, kind};
use super::eviction::{Chosen, Eviction, InShard};
use super::expiry::Expiry;
use super::flights::Flights;
use super::removed::Removed;
use super::shards::Locked;
use super::table::{Bucket, EntryId};
use super::tier::{Private, Tier};
use crate::clock::Time;
use crate::entry::Entry;
use crate::key::Key;

/// How often an entry that is in use may be spared, on the way to one eviction from any shard.
pub(super) const MOST_REPRIEVES: u32 = 4096;
/// A shard reserves one such part more than it holds, so that most stores write to no shared count.
const SLACK_PART: u64 = 64;

/// When the sweeper is to drop it.
#[inline]
pub(super) fn deadline_of(entry: &Entry) -> Time {
    if entry.validity().is_invalidated() { Time::ZERO } else { entry.kept_until() }
}

impl<O, E: Eviction> Tier<O, E> {
    /// Detaches the key's flights and runs `write`, as one step.
    pub fn overwrite(&self, key: &Key, write: impl FnOnce(&mut Slot<'_, '_, O, E>)) {
        let hash = self.hash(key.as_ref());
        let mut removed = Removed::default();
        let mut slot = self.slot_for(hash, &mut removed);
        slot.flights().detach(hash, key);
        write(&mut slot);
        slot.unlock();
        self.sampler.forget(key);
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
            let mut slot = self.slot(shard, 0, removed);
            order.evict(slot.in_shard(kind), reprieves == 0);
            slot.settle();
            drop(slot);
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
                slot.remove_by_id(id, Removal::Invalidation, &should_go);
            }
        }
        self.sampler.forget_all();
    }

    /// Detaches every flight, and removes every entry.
    pub fn clear(&self) {
        self.orders.iter().for_each(E::begin_clear);
        // Dropped at the end, so that a slow `Drop` keeps no other shard's entries in use.
        let take = |number| {
            let mut shard = self.shards.lock(number);
            let (entries, Private { flights, queues, expiry, endings, reserved }) = shard.change();
            flights.detach_all();
            *expiry = Expiry::default();
            endings.invalidated += entries.len() as u64;
            self.reserve(reserved, 0);
            for (order, queues) in self.orders.iter().zip(queues) {
                order.clear_shard(queues);
            }
            std::mem::take(entries)
        };
        let tables: Vec<Entries> = (0..self.shards.len()).map(take).collect();
        self.sampler.forget_all();
        drop(tables.into_iter().flat_map(Entries::into_values).collect::<Removed>());
    }

    fn reserve(&self, reserved: &mut u64, bytes: u64) {
        let before = std::mem::replace(reserved, bytes);
        self.reserved.fetch_add(bytes.wrapping_sub(before), Relaxed);
        self.budget.reserve(before, bytes);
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
        let (queues, evictions) = (&mut private.queues[kind], &mut private.endings.evicted);
        InShard { number, entries, queues, removed: self.removed, evictions }
    }

    /// Looks at one candidate, and evicts it for the budget unless it is spared.
    pub(super) fn shed(&mut self, kind: usize, must_evict: bool) {
        let (order, evictions) = (&self.tier.orders[kind], &mut 0);
        order.shed(InShard { evictions, ..self.in_shard(kind) }, must_evict);
        self.shard.private().endings.over_budget += *evictions;
        self.settle();
    }

    /// Brings the shard's reservation in the budget close to what it holds.
    #[inline]
    fn settle(&mut self) {
        let bytes = self.shard.data().bytes();
        let (slack, reserved) = (bytes / SLACK_PART, &mut self.shard.private().reserved);
        if !(bytes..=bytes + 2 * slack).contains(reserved) {
            self.tier.reserve(reserved, bytes + slack);
        }
    }

    #[inline]
    fn find(&self, key: &Key) -> Option<(Bucket, &Arc<Entry>)> {
        self.shard.data().find(self.hash as u32, |entry| entry.key() == key.as_ref())
    }

    /// Stores a new entry, which has been weighed, in place of its key's old one. One that can't fit only removes that.
    #[inline]
    pub fn store(&mut self, key: &Key, entry: Arc<Entry>) {
        let Tier { orders, inbox, .. } = self.tier;
        if !self.tier.fits(&entry) {
            self.removed.push(entry);
            return self.remove_if(key, |_| true);
        }
        let kind = kind(&entry);
        let deadline = deadline_of(&entry);
        let dependencies = entry.validity().dependencies.clone();
        let reloaded = self.find(key).is_some().then(|| self.replace_or_remove(key, &entry));
        let hash = self.hash as u32;
        let id = reloaded
            .flatten()
            .unwrap_or_else(|| orders[kind].insert(self.in_shard(kind), hash, entry));
        self.stored_kind = Some(kind);
        self.settle();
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
            self.remove_at(bucket, Removal::Replacement);
            return None;
        }
        let old = self.shard.change().0.replace(bucket, Arc::clone(new))?;
        self.tier.orders[kind(new)].replace(self.in_shard(kind(new)), bucket.id, &old, new);
        self.discard(old, Removal::Replacement);
        Some(bucket.id)
    }

    pub fn remove_if(&mut self, key: &Key, should_go: impl FnOnce(&Entry) -> bool) {
        if let Some((bucket, _)) = self.find(key).filter(|(_, entry)| should_go(entry)) {
            self.remove_at(bucket, Removal::Invalidation);
        }
    }

    pub(super) fn remove_by_id(
        &mut self,
        id: EntryId,
        removal: Removal,
        should_go: impl FnOnce(&Entry) -> bool,
    ) {
        if let Some((bucket, _)) = self.shard.data().find_id(id).filter(|(_, it)| should_go(it)) {
            self.remove_at(bucket, removal);
        }
    }

    fn remove_at(&mut self, bucket: Bucket, removal: Removal) {
        if let Some(entry) = self.shard.change().0.remove(bucket) {
            self.tier.orders[kind(&entry)].remove(self.in_shard(kind(&entry)), bucket.id, &entry);
            self.discard(entry, removal);
            self.settle();
        }
    }

    fn discard(&mut self, entry: Arc<Entry>, removal: Removal) {
        self.shard.private().endings.count(&entry, removal, self.tier.clock.recent());
        self.removed.push(entry);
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
