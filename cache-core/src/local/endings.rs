//! Why entries leave the local tier.

use serde::Serialize;

use crate::clock::Time;
use crate::entry::Entry;

/// How many entries have left a cache's local tier, for each reason.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Endings {
    /// Evicted under the cache's own `capacity` or `max_bytes`.
    pub evicted: u64,
    /// Evicted under the budget of the process.
    pub over_budget: u64,
    /// Past `ttl`, `local_ttl` or `idle`.
    pub expired: u64,
    /// Their key was invalidated, or the cache was cleared.
    pub invalidated: u64,
    /// A tag, a row or a cached value that they depended on has changed.
    pub dependency_changed: u64,
    /// Replaced while they were fresh: by a `put`, a refresh or `refresh_ahead`.
    pub replaced: u64,
}

/// What takes an entry out, other than an eviction.
#[derive(Clone, Copy)]
pub(super) enum Removal {
    Invalidation,
    Replacement,
    Sweep,
}

impl Endings {
    /// An entry that had ended already counts for that reason.
    pub(super) fn count(&mut self, entry: &Entry, removal: Removal, now: Time) {
        *match removal {
            _ if entry.validity().is_invalidated() => &mut self.dependency_changed,
            _ if !entry.is_fresh(now) || !entry.meta.is_checked(now) => &mut self.expired,
            Removal::Sweep => &mut self.expired,
            Removal::Invalidation => &mut self.invalidated,
            Removal::Replacement => &mut self.replaced,
        } += 1;
    }

    /// Applies `operation` to each pair of counts.
    pub(crate) fn combine(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        Self {
            evicted: operation(self.evicted, other.evicted),
            over_budget: operation(self.over_budget, other.over_budget),
            expired: operation(self.expired, other.expired),
            invalidated: operation(self.invalidated, other.invalidated),
            dependency_changed: operation(self.dependency_changed, other.dependency_changed),
            replaced: operation(self.replaced, other.replaced),
        }
    }
}
