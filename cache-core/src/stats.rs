//! What a cache counts.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use thread_local::ThreadLocal;

use crate::error::Refusal;

/// The state of a circuit breaker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum BreakerState {
    /// Calls go through.
    #[default]
    Closed,
    /// Calls are refused.
    Open,
    /// One probe may go through, and decides.
    HalfOpen,
}

macro_rules! counts {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// A cache's counts in this process since it started, and its present state.
        ///
        /// A call counts once, in `local_hits`, `backend_hits`, `coalesced`, `bloom_rejections` or
        /// `misses`, unless `valid_if` rejects it or its key is unusable. A batch counts once for
        /// each key.
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Stats {
            $($(#[$doc])* pub $name: u64,)*
            /// The time that all finished loads took together.
            pub load_time: Duration,
            /// Invalidations that are waiting for the backend now.
            pub pending_invalidations: u64,
            /// How often this process's subscription to notices failed, ended or was impaired.
            pub subscription_failures: u64,
            /// Values and absences in the local tier now.
            pub entries: u64,
            /// The memory that those take, as far as it can be told.
            pub bytes: u64,
            /// Entries that were evicted, under the cache's own capacity or the budget of the process.
            pub evictions: u64,
            /// The state of the function's own breaker.
            pub breaker: BreakerState,
            /// The state of the breaker that guards the backend.
            pub backend_breaker: BreakerState,
        }

        /// One thread's share of a cache's counts, on cache lines of its own.
        #[derive(Default)]
        #[repr(align(64))]
        pub(crate) struct Counts {
            $(pub $name: Counter,)*
            pub load_nanos: Counter,
        }

        impl Counts {
            fn add_to(&self, stats: &mut Stats) {
                $(stats.$name += self.$name.get();)*
                stats.load_time += Duration::from_nanos(self.load_nanos.get());
            }
        }
    };
}

counts! {
    /// Calls answered by the local tier.
    local_hits,
    /// Calls answered by the backend.
    backend_hits,
    /// Calls answered with a value past its `ttl`.
    stale_hits,
    /// Hits that found a remembered absence.
    absence_hits,
    /// Calls that waited for another caller in this process, and shared its outcome.
    coalesced,
    /// Calls that found nothing, and went on to load or be refused.
    misses,
    /// Runs of the function's body, in the background too.
    loads,
    /// Loads that failed, panicked or passed `load_timeout`. Under `breaker`, also those that hung until
    /// their caller gave up.
    load_failures,
    /// Calls refused with [`Refusal::BreakerOpen`].
    refused_breaker_open,
    /// Calls refused with [`Refusal::WaitedTooLong`].
    refused_waited_too_long,
    /// Calls refused with [`Refusal::Overloaded`].
    refused_overloaded,
    /// Calls refused with [`Refusal::LoadFailed`].
    refused_load_failed,
    /// Calls that the Bloom filter answered.
    bloom_rejections,
    /// Loaded values that were not stored, because an invalidation overtook their load.
    fenced_stores,
    /// Entries in the backend that could not be read.
    decode_failures,
    /// Values kept from a tier, because they were too large or could not be encoded whole.
    unstorable_values,
    /// Calls that bypassed the cache, because their key was too long or failed to serialize.
    unusable_keys,
    /// Calls that found their key's entry or load to be for other arguments, or another implementor.
    key_clashes,
    /// Loads that had more dependencies than are tracked.
    dependency_overflows,
    /// Background reloads that were left to a caller, since their key or tags came out differently, or
    /// their runtime did not run them.
    reloads_left_to_callers,
    /// Calls to the backend that failed or timed out.
    backend_errors,
    /// Invalidations left to the background: the backend failed, or their caller was dropped.
    queued_invalidations,
    /// Clears that took the place of more waiting invalidations than are kept, or of those that would miss
    /// another release's keys.
    forced_clears,
    /// How often a Bloom filter that this process had used was found to be gone from the backend.
    lost_filters,
    /// Misses that passed unchecked, because the backend had no Bloom filter for the cache.
    unfiltered_misses,
    /// Hits whose value the audit has compared with a new run of the body.
    audited,
    /// Entries that the audit has found to be wrong, and has invalidated.
    audit_mismatches,
}

impl Stats {
    /// The share of calls that needed no load of their own, or 0 before the first call.
    pub fn hit_ratio(&self) -> f64 {
        let spared = self.calls_without_load();
        spared as f64 / (spared + self.misses).max(1) as f64
    }

    pub(crate) fn calls_without_load(&self) -> u64 {
        self.local_hits + self.backend_hits + self.coalesced + self.bloom_rejections
    }

    pub(crate) fn mean_load_time(&self) -> Duration {
        self.load_time.div_f64(self.loads.max(1) as f64)
    }
}

/// Only one thread writes it, so it needs no locked instruction.
#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.store(self.get().wrapping_add(amount), Relaxed);
    }

    #[inline]
    pub fn increment(&self) {
        self.add(1);
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

impl Counts {
    pub fn refused(&self, refusal: Refusal) {
        match refusal {
            Refusal::BreakerOpen => &self.refused_breaker_open,
            Refusal::WaitedTooLong => &self.refused_waited_too_long,
            Refusal::Overloaded => &self.refused_overloaded,
            Refusal::LoadFailed => &self.refused_load_failed,
        }
        .increment();
    }
}

/// A cache's counts, kept for each thread so that calls write to no shared memory.
#[derive(Default)]
pub(crate) struct Counters {
    by_thread: ThreadLocal<Counts>,
    /// What each `metrics` recorder was last given, by its address.
    #[cfg(feature = "metrics")]
    published: parking_lot::Mutex<std::collections::BTreeMap<usize, Stats>>,
}

impl Counters {
    /// This thread's counts. Don't hold them across an await.
    #[inline]
    pub fn own(&self) -> &Counts {
        self.by_thread.get().unwrap_or_else(|| self.make_own())
    }

    #[cold]
    fn make_own(&self) -> &Counts {
        self.by_thread.get_or_default()
    }

    /// What `recorder` was last given, and the stats that it is given now.
    #[cfg(feature = "metrics")]
    pub fn publish_to(&self, recorder: usize, stats: impl FnOnce() -> Stats) -> (Stats, Stats) {
        let mut published = self.published.lock();
        let stats = stats();
        (published.insert(recorder, stats.clone()).unwrap_or_default(), stats)
    }

    pub fn read(&self) -> Stats {
        let mut stats = Stats::default();
        self.by_thread.iter().for_each(|counts| counts.add_to(&mut stats));
        stats
    }
}
