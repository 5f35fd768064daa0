//! How much the local tier may hold, and what one entry costs.

use cache_policy::Policy;

use crate::entry::Entry;

/// The budget for absences where `capacity` is a weight and so says nothing about their number.
const WEIGHTED_ABSENCES: u64 = 10_000;
/// Absences get this share of `max_bytes`, or more in a cache so small that it would hold too few.
const ABSENCES_SHARE: u64 = 32;
const FEWEST_ABSENCE_BYTES: u64 = 4096;

/// What an entry takes besides itself: its `Arc`'s counts, the allocator's header, and its share
/// of the index and of the gaps in the heap. The last is from the benchmark `max-bytes`.
const BYTES_PER_ENTRY: usize = 16 + 16 + 56;
/// A tag's or a dependency's flag and its place in the table of flags, if no other entry has it.
const BYTES_PER_FLAG: usize = 320;
const BYTES_PER_BASIS: usize = 144;

/// Values and absences have separate capacities, so that a scan of absent keys evicts no value.
#[derive(Clone, Copy)]
pub(super) struct Budget {
    pub values: u64,
    pub absences: u64,
    is_in_bytes: bool,
}

impl Budget {
    /// `None` if it has room for nothing, which only run time can ask of a function.
    pub fn of(policy: &Policy) -> Option<Self> {
        let (values, absences) = match policy.max_bytes {
            Some(bytes) => {
                let absences = (bytes / ABSENCES_SHARE).max(FEWEST_ABSENCE_BYTES).min(bytes / 2);
                (bytes - absences, absences)
            }
            None if policy.weighted => (policy.capacity, WEIGHTED_ABSENCES),
            None => (policy.capacity, policy.capacity),
        };
        (values > 0).then_some(Self { values, absences, is_in_bytes: policy.max_bytes.is_some() })
    }

    /// A guess, for the number of shards.
    pub fn expected_entries(self) -> u64 {
        if self.is_in_bytes { self.values / 1024 } else { self.values }
    }

    /// The weight of an entry that is not stored yet. The eviction order uses `eviction_bytes`.
    #[inline]
    pub fn weigh(self, entry: &Entry, eviction_bytes: u64) -> u64 {
        if !self.is_in_bytes {
            return entry.meta.weight();
        }
        let basis = entry.meta.basis.as_ref().map_or(0, |basis| {
            let lineage = basis
                .lineage
                .as_ref()
                .map_or(0, |it| (it.dependencies_per_entry() + 1) * BYTES_PER_FLAG);
            BYTES_PER_BASIS + basis.tags.len() * BYTES_PER_FLAG + lineage
        });
        let overhead = size_of_val(entry) + BYTES_PER_ENTRY + entry.key.heap_bytes() + basis;
        entry.meta.weight() + overhead as u64 + eviction_bytes
    }
}
