//! The options in force, and their defaults.

use std::time::Duration;

use crate::bloom::Bloom;
use crate::breaker::Breaker;
use crate::options::Options;
use crate::strategy::Strategy;

pub(crate) const DEFAULT_LOAD_TIMEOUT: Duration = Duration::from_secs(30);

/// A cache's options with every default filled in.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Policy {
    /// What happens on a miss and past `ttl`.
    pub strategy: Strategy,
    /// How long a value is fresh. `Duration::MAX` is forever.
    pub ttl: Duration,
    /// How long an entry lasts that nobody reads.
    pub idle: Option<Duration>,
    /// The most that is taken off `ttl` at random.
    pub jitter: Duration,
    /// How long an absence is remembered.
    pub null_ttl: Duration,
    /// How long past `ttl` a value is kept. `Duration::MAX` is forever.
    pub max_stale: Duration,
    /// How long after its last read `refresh_ahead` still reloads a key.
    pub keep_warm: Duration,
    /// With two tiers, the longest that a copy is used without asking the backend.
    pub local_ttl: Duration,
    /// Whether values never leave the process.
    pub local_only: bool,
    /// The number of values in the local tier, or their total weight.
    pub capacity: u64,
    /// Whether `capacity` is a weight.
    pub weighted: bool,
    /// The most memory that the local tier uses. If it is set, `capacity` is not used.
    pub max_bytes: Option<u64>,
    /// The number in the key that tells value shapes apart.
    pub version: Option<u32>,
    /// Whether a digest stands in for each key.
    pub hash_key: bool,
    /// The Bloom filter's size.
    pub bloom: Option<Bloom>,
    /// The most loads at once in one process.
    pub max_loads: Option<usize>,
    /// The age at which a load stops holding others back.
    pub load_timeout: Duration,
    /// How long a caller waits for a load before it takes a stale value or its fallback.
    pub soft_timeout: Option<Duration>,
    /// The longest that a caller waits for another's load or for a permit.
    pub max_wait: Option<Duration>,
    /// The circuit breaker's thresholds.
    pub breaker: Option<Breaker>,
    /// Whether large values are compressed in the backend.
    pub compress: bool,
    /// Whether the audit, if the process has one, may run its body again.
    pub audit: bool,
    #[doc(hidden)]
    pub has_ttl_from: bool,
}

impl Options {
    /// Fills in the defaults.
    pub fn into_policy(self) -> Policy {
        let ttl = self.ttl.unwrap_or_default();
        let default_max_stale = match self.strategy.plan().reloads_in_background {
            true => Duration::from_secs(24 * 60 * 60),
            false => Duration::ZERO,
        };
        let most_jitter = if ttl == Duration::MAX { Duration::ZERO } else { ttl / 2 };
        let keep_warm = self.keep_warm.unwrap_or(ttl.saturating_mul(10));
        Policy {
            strategy: self.strategy,
            ttl,
            idle: self.idle,
            jitter: self.jitter.unwrap_or(ttl / 10).min(most_jitter),
            null_ttl: self.null_ttl.unwrap_or(ttl.min(Duration::from_secs(120))),
            max_stale: self.max_stale.unwrap_or(default_max_stale),
            keep_warm: keep_warm.min(self.idle.unwrap_or(Duration::MAX)),
            local_ttl: self.local_ttl.unwrap_or(Duration::from_secs(10)),
            local_only: self.local_only,
            capacity: self.capacity.unwrap_or(10_000),
            weighted: self.has_weigher && self.max_bytes.is_none(),
            max_bytes: self.max_bytes,
            version: self.version,
            hash_key: self.hash_key,
            bloom: self.bloom,
            // With no permit at all, every call would hang.
            max_loads: self.max_loads.map(|most| most.max(1)),
            load_timeout: self.load_timeout.unwrap_or(DEFAULT_LOAD_TIMEOUT),
            soft_timeout: self.soft_timeout,
            max_wait: self.max_wait,
            breaker: self.breaker,
            compress: self.compress,
            audit: self.audit.unwrap_or(true),
            has_ttl_from: self.has_ttl_from,
        }
    }
}
