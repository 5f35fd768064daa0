//! How much the local tier may hold, and what one entry costs.

use cache_policy::Policy;

use crate::deps::{Details, Validity};
use crate::entry::Entry;

/// The capacity for absences where `capacity` is a weight and so says nothing about their number.
const WEIGHTED_ABSENCES: u64 = 10_000;
/// Absences get this share of `max_bytes`, or more in a cache so small that it would hold too few.
pub(super) const ABSENCES_SHARE: u64 = 32;
const FEWEST_ABSENCE_BYTES: u64 = 4096;

/// What an entry takes besides itself: its `Arc`'s counts, the allocator's header, and its share
/// of the table and of the gaps in the heap. The last is from the benchmark `max-bytes`.
const BYTES_PER_ENTRY: usize = 16 + 16 + 44;
const BYTES_PER_DETAILS: usize = size_of::<Details>() + 16;

/// Values and absences have separate capacities, so that a scan of absent keys evicts no value.
#[derive(Clone, Copy)]
pub(super) struct Capacity {
    pub values: u64,
    pub absences: u64,
    is_in_bytes: bool,
}

impl Capacity {
    pub fn of(policy: &Policy) -> Self {
        let (values, absences) = match policy.max_bytes {
            Some(bytes) => {
                let absences = (bytes / ABSENCES_SHARE).max(FEWEST_ABSENCE_BYTES).min(bytes / 2);
                (bytes - absences, absences)
            }
            None if policy.weighted => (policy.capacity, WEIGHTED_ABSENCES),
            None => (policy.capacity, policy.capacity),
        };
        Self { values, absences, is_in_bytes: policy.max_bytes.is_some() }
    }

    /// A guess, for the number of shards.
    pub fn expected_entries(self) -> u64 {
        if self.is_in_bytes { self.values / 1024 } else { self.values }
    }

    /// The weight and the bytes of an entry that is not stored yet. The eviction order uses `eviction_bytes`.
    #[inline]
    pub fn weigh(self, entry: &Entry, eviction_bytes: u64) -> (u64, u64) {
        let Validity { dependencies, details } = entry.validity();
        let overhead = size_of_val(entry)
            + BYTES_PER_ENTRY
            + entry.key().heap_bytes()
            + dependencies.as_ref().map_or(0, |it| it.bytes_per_entry())
            + details.as_ref().map_or(0, |_| BYTES_PER_DETAILS);
        let bytes = entry.meta.bytes() + overhead as u64 + eviction_bytes;
        (if self.is_in_bytes { bytes } else { entry.meta.weight() }, bytes)
    }

    #[inline]
    pub fn for_kind_of(self, entry: &Entry) -> u64 {
        if entry.meta.is_absent() { self.absences } else { self.values }
    }
}
