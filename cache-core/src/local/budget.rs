//! How much the local tier may hold, and what one entry costs.

use cache_policy::Policy;

use crate::entry::Entry;
use crate::key::Key;

/// The budget for absences where `capacity` is a weight and so says nothing about their number.
const WEIGHTED_ABSENCES: u64 = 10_000;

/// Values and absences have separate capacities, so that a scan of absent keys evicts no value.
#[derive(Clone, Copy)]
pub(super) struct Budget {
    pub values: u64,
    pub absences: u64,
}

impl Budget {
    pub fn of(policy: &Policy) -> Self {
        let absences = if policy.weighted { WEIGHTED_ABSENCES } else { policy.capacity };
        Self {
            values: policy.capacity,
            absences: absences.min(policy.capacity.saturating_mul(u64::MAX)),
        }
    }

    pub fn expected_entries(self) -> u64 {
        self.values
    }

    pub fn weigh(self, entry: &Entry, _eviction_bytes: u64) -> u64 {
        let _: &Key = &entry.key;
        entry.meta.weight()
    }
}
