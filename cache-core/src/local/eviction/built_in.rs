//! The order of the feature `memory`: queues in each shard, and one total weight.
//!
//! The capacity is not divided among the shards, or a cache would evict before it is full, and could
//! not hold a value that is heavier than one shard's part. Usually a store evicts as much from its
//! own shard as it adds, and so only reads the total. A shard that has too little to choose from
//! leaves the eviction to the others, in turn.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::contract::{Eviction, InShard};
use super::queues::{self, Queues};
use crate::entry::Entry;
use crate::local::table::EntryId;
use crate::sync::atomic::{AtomicU64, AtomicUsize};

/// Among fewer, a shard would soon have to evict an entry that is in use.
const FEWEST_TO_CHOOSE_FROM: usize = 32;
/// Readers on other threads could keep every entry in use for ever, so each is spared only so often.
const MOST_ROUNDS: usize = 4;

#[repr(align(64))]
pub(crate) struct BuiltIn {
    capacity: u64,
    shards: usize,
    /// A shard that holds this much has nearly its part of the capacity.
    nearly_a_part: u64,
    /// Of all shards together.
    weight: AtomicU64,
    next_turn: AtomicUsize,
}

impl BuiltIn {
    /// Runs `change`, and adds what it does to the shard's weight to the total.
    #[inline(always)]
    fn accounting<R>(
        &self,
        mut shard: InShard<'_, Self>,
        change: impl FnOnce(&mut InShard<'_, Self>) -> R,
    ) -> R {
        let before = shard.queues.weight();
        let result = change(&mut shard);
        if shard.queues.weight() != before {
            self.weight.fetch_add(shard.queues.weight().wrapping_sub(before), Relaxed);
        }
        result
    }

    #[inline]
    fn must_make_room(&self, queues: &Queues, weight: u64, in_other_shards: u64) -> bool {
        let own = queues.weight() + weight;
        let has_its_part = own >= self.nearly_a_part && queues.len() >= FEWEST_TO_CHOOSE_FROM;
        own + if has_its_part { in_other_shards } else { 0 } > self.capacity && queues.len() > 0
    }
}

/// Looks at the next candidate, and evicts it unless it is spared.
#[inline(always)]
fn step(shard: &mut InShard<'_, BuiltIn>, must_evict: bool) {
    let entries = &*shard.entries;
    let mut candidate = None;
    let evicted = shard.queues.step(must_evict, |id| {
        let (bucket, entry) = entries.find_id(id)?;
        candidate = Some(bucket);
        Some((&entry.meta.marks, entry.meta.weight()))
    });
    if let Some(bucket) = evicted.and(candidate) {
        shard.evict(bucket);
    }
}

impl Eviction for BuiltIn {
    type Queues = Queues;

    const BYTES_PER_ENTRY: u64 = queues::BYTES_PER_ENTRY;

    fn new(capacity: u64, shards: usize) -> Self {
        let part = capacity / shards as u64;
        Self {
            capacity,
            shards,
            nearly_a_part: part - part / 8,
            weight: AtomicU64::new(0),
            next_turn: AtomicUsize::new(0),
        }
    }

    #[inline]
    fn note_read(&self, _: usize, _: EntryId, entry: &Entry) {
        Queues::note_read(&entry.meta.marks);
    }

    #[inline]
    fn insert(&self, shard: InShard<'_, Self>, hash: u32, entry: Arc<Entry>) -> EntryId {
        self.accounting(shard, |shard| {
            let weight = entry.meta.weight();
            let in_other_shards = self.weight.load(Relaxed).saturating_sub(shard.queues.weight());
            let mut reprieves = (shard.queues.len() + 1) * MOST_ROUNDS;
            while self.must_make_room(shard.queues, weight, in_other_shards) {
                step(shard, reprieves == 0);
                reprieves = reprieves.saturating_sub(1);
            }
            let (id, entry) = shard.entries.insert(hash, entry);
            match entry.meta.is_put() {
                true => shard.queues.add_to_main(id, &entry.meta.marks, weight),
                false => shard.queues.add(id, &entry.meta.marks, weight),
            }
            id
        })
    }

    fn replace(&self, shard: InShard<'_, Self>, _: EntryId, old: &Entry, new: &Entry) {
        self.accounting(shard, |InShard { queues, .. }| {
            queues.replace(&old.meta.marks, old.meta.weight(), &new.meta.marks, new.meta.weight());
        });
    }

    fn remove(&self, shard: InShard<'_, Self>, id: EntryId, entry: &Entry) {
        self.accounting(shard, |InShard { entries, queues, .. }| {
            queues.remove(id, &entry.meta.marks, entry.meta.weight());
            queues.compact(|id| entries.find_id(id).is_some());
        });
    }

    #[inline]
    fn shard_to_evict_from(&self, stored_in: usize) -> Option<usize> {
        // No shard holds more than the capacity by itself, so there is another.
        (self.weight.load(Relaxed) > self.capacity).then(|| {
            let turn = self.next_turn.fetch_add(1, Relaxed) % self.shards;
            if turn == stored_in { (turn + 1) % self.shards } else { turn }
        })
    }

    fn evict(&self, shard: InShard<'_, Self>, must_evict: bool) {
        // Another thread may have made the room meanwhile.
        if self.weight.load(Relaxed) > self.capacity {
            self.shed(shard, must_evict);
        }
    }

    fn shed(&self, shard: InShard<'_, Self>, must_evict: bool) {
        if shard.queues.len() > 0 {
            self.accounting(shard, |shard| step(shard, must_evict));
        }
    }

    fn clear_shard(&self, queues: &mut Queues) {
        self.weight.fetch_sub(std::mem::take(queues).weight(), Relaxed);
    }
}
