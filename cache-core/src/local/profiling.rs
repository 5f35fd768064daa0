//! What the tier tells its sampler, for the profile.

use std::sync::atomic::Ordering::Relaxed;

use super::entries::Entries;
use super::eviction::Eviction;
use super::sampling::Room;
use super::tier::Tier;
use crate::entry::Entry;

impl<O, E: Eviction> Tier<O, E> {
    pub fn start_profile(&self, serves_stale: bool) {
        self.sampler.start_profile(self.room(), serves_stale);
        self.offer_entries_to_profile();
        // They were drawn for the audit alone, and may be long.
        self.shards.all_views().for_each(|view| view.until_sample.store(0, Relaxed));
    }

    fn offer_entries_to_profile(&self) {
        self.entries(|_| true).iter().for_each(|entry| self.sampler.take_in(entry, false));
    }

    /// Call it after each store, under no lock.
    #[inline]
    pub fn after_store(&self, entry: &Entry) {
        self.budget.enforce();
        if self.sampler.is_profiling() {
            self.sampler.take_in(entry, !entry.meta.is_put());
            if self.sampler.follow_room(|| self.room()) {
                self.offer_entries_to_profile();
            }
        }
    }

    /// Its capacity, as far as the budget could hold that. While the budget takes room from it, it is
    /// what it has.
    fn room(&self) -> Room {
        let weight = self.sum(Entries::weight_of_values);
        let (len, bytes) = (self.len() as u64, self.sum(Entries::bytes));
        let budget = self.budget.read();
        let is_squeezed = self.is_squeezed.load(Relaxed)
            && budget.bytes > budget.max_bytes - budget.max_bytes / 8;
        let capacity = self.capacity;
        if weight == 0 {
            let weight = [capacity.values, capacity.absences];
            return Room { weight, entries: capacity.expected_entries() };
        }
        let growth = if is_squeezed { 1.0 } else { self.budget.for_entries as f64 / bytes as f64 };
        let values = capacity.values.min((weight as f64 * growth) as u64);
        let entries = (len as f64 * values as f64 / weight as f64) as u64;
        Room { weight: [values, capacity.absences], entries }
    }
}
