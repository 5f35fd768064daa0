//! A tier's part in the budget of its process: what it reserves, and how it gives room back.

use std::sync::atomic::Ordering::Relaxed;

use super::capacity::ABSENCES_SHARE;
use super::entries::Entries;
use super::eviction::Eviction;
use super::removed::Removed;
use super::slot::MOST_REPRIEVES;
use super::tier::Tier;
use crate::budget::Member;

impl<O: Send + Sync, E: Eviction> Member for Tier<O, E> {
    fn reserved_bytes(&self) -> u64 {
        self.reserved.load(Relaxed)
    }

    fn hits(&self) -> u64 {
        self.shards.all_views().map(|it| it.hits[0].get() + it.hits[1].get() + it.uses.get()).sum()
    }

    fn is_mostly_irreplaceable(&self) -> bool {
        self.has_only_copies.load(Relaxed)
            && self.sum(Entries::put_bytes) > self.reserved_bytes() / 2
    }

    /// The shards take turns, one candidate each, so that none has to evict an entry in use.
    fn give_up(&self, bytes: u64) {
        self.is_squeezed.store(true, Relaxed);
        let mut removed = Removed::default();
        let (mut freed, mut reprieves, mut empty_in_a_row) = (0, MOST_REPRIEVES, 0);
        while freed < bytes && empty_in_a_row < self.shards.len() {
            let shard = self.next_to_give_up.fetch_add(1, Relaxed) % self.shards.len();
            let mut slot = self.slot(shard, 0, &mut removed);
            let entries = slot.shard.data();
            let before = entries.bytes();
            if before == 0 {
                empty_in_a_row += 1;
                continue;
            }
            let kind = usize::from(entries.bytes_of(1) > before / ABSENCES_SHARE);
            slot.shed(kind, reprieves == 0);
            let shed = before - slot.shard.data().bytes();
            reprieves = if shed > 0 { MOST_REPRIEVES } else { reprieves.saturating_sub(1) };
            (freed, empty_in_a_row) = (freed + shed, 0);
        }
    }
}
