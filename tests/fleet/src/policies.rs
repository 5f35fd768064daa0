//! What the checker needs of each cache's policy.

use std::time::Duration;

use seawall::{Policy, Strategy};

use crate::caches::{VERSIONED_LOCAL_TTL, VERSIONED_TTL, annotated};
use crate::derived;
use crate::history::{Kind, ROWS_PER_CACHE, SHORTEST_OWN_TTL, late_tag};

/// A batch can give a row both. The first use of each may cost one more load.
const LATE_TAGS: usize = 2;
const LONGER_THAN_ANY_RUN: Duration = Duration::from_secs(3600);
/// Stands for "forever", so that sums don't overflow.
const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// That of the one cache whose loads outlast their callers.
pub const SOFT_TIMEOUT: Duration = Duration::from_millis(30);

#[derive(Clone, Copy, Default)]
pub struct Lifetimes {
    /// How long after a load no other is due.
    pub quiet: Duration,
    pub ttl: Duration,
    pub has_ttl_from: bool,
    pub max_stale: Duration,
    pub local: Duration,
    /// Whether a process has no room for all the rows.
    pub evicts: bool,
    pub serves_stale: bool,
    pub loads_per_process: bool,
    pub loads_per_release: bool,
    /// Whether its loads name tags.
    pub has_late_tags: bool,
    /// How many more loads than one it may take to store a value.
    pub spare_loads: usize,
    pub idle: Option<Duration>,
    /// Whether a load is stored though its caller has left.
    pub outlasts_callers: bool,
    pub max_loads: Option<usize>,
    pub load_timeout: Duration,
}

impl Lifetimes {
    fn of(policy: &Policy) -> Self {
        let shortest = policy.ttl.min(policy.null_ttl).min(policy.idle.unwrap_or(Duration::MAX));
        let shortest = if policy.has_ttl_from { SHORTEST_OWN_TTL } else { shortest };
        Self {
            quiet: (shortest / 2).min((policy.ttl - policy.jitter) / 4 * 3),
            ttl: policy.ttl.min(YEAR),
            has_ttl_from: policy.has_ttl_from,
            idle: policy.idle,
            outlasts_callers: policy.soft_timeout.is_some(),
            max_stale: policy.max_stale,
            local: if policy.local_only { LONGER_THAN_ANY_RUN } else { policy.local_ttl },
            evicts: policy.capacity < ROWS_PER_CACHE as u64,
            serves_stale: matches!(
                policy.strategy,
                Strategy::LogicalExpire | Strategy::RefreshAhead
            ),
            loads_per_process: policy.strategy == Strategy::PassThrough,
            max_loads: policy.max_loads,
            load_timeout: policy.load_timeout,
            ..Self::default()
        }
    }

    pub fn of_kind(kind: Kind) -> Self {
        Self::of(&derived::cache_of(kind).policy())
    }

    pub fn of_row(row: usize) -> Self {
        match annotated(row) {
            Some(cache) => {
                let has_late_tags = late_tag(row).is_some();
                let spare_loads = if has_late_tags { LATE_TAGS } else { 0 };
                Self { has_late_tags, spare_loads, ..Self::of(&cache.policy()) }
            }
            None => Self {
                quiet: VERSIONED_TTL / 2,
                ttl: VERSIONED_TTL,
                local: VERSIONED_LOCAL_TTL,
                loads_per_release: true,
                ..Self::default()
            },
        }
    }
}
