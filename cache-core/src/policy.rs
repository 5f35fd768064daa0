//! A cache's options, and their defaults.

use std::f64::consts::LN_2;
use std::time::Duration;

/// What a cache does on a miss and past `ttl`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Strategy {
    /// One caller among all processes loads, and the others wait for it.
    #[default]
    Mutex,
    /// One caller in each process loads. Nobody waits for another process.
    PassThrough,
    /// As `Mutex`, but an expired value is returned at once and reloaded in the background.
    LogicalExpire,
    /// As `LogicalExpire`, and keys in use are reloaded before they expire.
    RefreshAhead,
}

impl Strategy {
    /// The strategy as the attribute spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Mutex => "mutex",
            Self::PassThrough => "pass_through",
            Self::LogicalExpire => "logical_expire",
            Self::RefreshAhead => "refresh_ahead",
        }
    }

    pub(crate) fn reloads_in_background(self) -> bool {
        matches!(self, Self::LogicalExpire | Self::RefreshAhead)
    }
}

/// The size of a Bloom filter.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Bloom {
    /// How many keys it is made for.
    pub capacity: u64,
    /// The share of absent keys that pass when it holds that many.
    pub error_rate: f64,
}

impl Bloom {
    /// The size that it needs, unless its numbers are out of range.
    pub(crate) fn bits(self) -> Option<u64> {
        let bits = (self.bits_per_key() * self.capacity as f64).ceil();
        (self.error_rate < 1.0 && (1.0..=f64::from(1u32 << 31)).contains(&bits))
            .then_some(bits as u64)
    }

    pub(crate) fn bits_per_key(self) -> f64 {
        -self.error_rate.ln() / (LN_2 * LN_2)
    }

    /// A filter for `capacity` keys that lets `error_rate` of absent ones through.
    pub fn new(capacity: u64, error_rate: f64) -> Self {
        Self { capacity, error_rate }
    }
}

/// When a function's circuit breaker opens, and for how long.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Breaker {
    /// The share of failed loads that opens it. The default is 0.3.
    pub failure_rate: f64,
    /// How far back loads count. The default is 60 s.
    pub window: Duration,
    /// How long it refuses loads before it lets one probe through. The default is 30 s.
    pub open_for: Duration,
    /// The fewest loads in the window that can open it. The default is 20.
    pub min_calls: u32,
}

impl Default for Breaker {
    fn default() -> Self {
        Self {
            failure_rate: 0.3,
            window: Duration::from_secs(60),
            open_for: Duration::from_secs(30),
            min_calls: 20,
        }
    }
}

impl Breaker {
    /// Sets the share of failed loads that opens it.
    #[must_use]
    pub fn failure_rate(mut self, failure_rate: f64) -> Self {
        self.failure_rate = failure_rate;
        self
    }

    /// Sets how far back loads count.
    #[must_use]
    pub fn window(mut self, window: Duration) -> Self {
        self.window = window;
        self
    }

    /// Sets how long it stays open.
    #[must_use]
    pub fn open_for(mut self, open_for: Duration) -> Self {
        self.open_for = open_for;
        self
    }

    /// Sets the fewest loads in the window that can open it.
    #[must_use]
    pub fn min_calls(mut self, min_calls: u32) -> Self {
        self.min_calls = min_calls;
        self
    }
}

/// A cache's options with every default filled in.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Policy {
    /// What happens on a miss and past `ttl`.
    pub strategy: Strategy,
    /// How long a value is fresh.
    pub ttl: Duration,
    /// The most that is added to `ttl` at random.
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
    /// The number in the key that tells value shapes apart.
    pub version: Option<u32>,
    /// The Bloom filter's size.
    pub bloom: Option<Bloom>,
    /// The most loads at once in one process.
    pub max_loads: Option<usize>,
    /// The age at which a load stops holding others back.
    pub load_timeout: Duration,
    /// The longest that a caller waits for another's load or for a slot.
    pub max_wait: Option<Duration>,
    /// The circuit breaker's thresholds.
    pub breaker: Option<Breaker>,
    /// Whether large values are compressed in the backend.
    pub compress: bool,
}

/// The options as they were written. The macro and the builder both fill this in.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct Options {
    pub strategy: Strategy,
    pub ttl: Option<Duration>,
    pub jitter: Option<Duration>,
    pub null_ttl: Option<Duration>,
    pub max_stale: Option<Duration>,
    pub keep_warm: Option<Duration>,
    pub local_ttl: Option<Duration>,
    pub local_only: bool,
    pub capacity: Option<u64>,
    pub weighted: bool,
    pub version: Option<u32>,
    pub bloom: Option<Bloom>,
    pub max_loads: Option<usize>,
    pub load_timeout: Option<Duration>,
    pub max_wait: Option<Duration>,
    pub breaker: Option<Breaker>,
    pub compress: bool,
}

impl Options {
    /// The first thing that is wrong. The macro finds these at compile time where it has literals.
    pub(crate) fn problem(&self) -> Option<&'static str> {
        let bad_breaker = |breaker: Breaker| {
            !(breaker.failure_rate > 0.0 && breaker.failure_rate <= 1.0)
                || breaker.window.is_zero()
                || breaker.open_for.is_zero()
                || breaker.min_calls == 0
        };
        let checks = [
            (self.ttl.is_none(), "`ttl` is required"),
            (self.ttl == Some(Duration::ZERO), "`ttl` must be longer than zero"),
            (self.load_timeout == Some(Duration::ZERO), "`load_timeout` must be longer than zero"),
            (self.capacity == Some(0), "`capacity` must be at least 1"),
            (self.max_loads == Some(0), "`max_loads` must be at least 1"),
            (
                self.keep_warm.is_some() && self.strategy != Strategy::RefreshAhead,
                "`keep_warm` needs the strategy `refresh_ahead`",
            ),
            (
                self.max_stale == Some(Duration::ZERO) && self.strategy == Strategy::LogicalExpire,
                "`logical_expire` serves stale values, so `max_stale` can't be zero",
            ),
            (
                self.local_only && (self.local_ttl.is_some() || self.compress),
                "`local_ttl` and `compress` mean nothing with `local_only`",
            ),
            (
                self.bloom.is_some_and(|bloom| bloom.bits().is_none()),
                "`bloom` needs a capacity of at least 1 and an error rate between 0 and 1, \
                 and must fit in 256 MiB",
            ),
            (
                self.breaker.is_some_and(bad_breaker),
                "`breaker` needs a `failure_rate` above 0 and at most 1, \
                 and `window`, `open_for` and `min_calls` above zero",
            ),
        ];
        checks.into_iter().find_map(|(wrong, why)| wrong.then_some(why))
    }

    pub(crate) fn into_policy(self) -> Policy {
        let ttl = self.ttl.unwrap_or_default();
        let default_max_stale = match self.strategy.reloads_in_background() {
            true => Duration::from_secs(24 * 60 * 60),
            false => Duration::ZERO,
        };
        Policy {
            strategy: self.strategy,
            ttl,
            jitter: self.jitter.unwrap_or(ttl / 10),
            null_ttl: self.null_ttl.unwrap_or(ttl.min(Duration::from_secs(120))),
            max_stale: self.max_stale.unwrap_or(default_max_stale),
            keep_warm: self.keep_warm.unwrap_or(ttl.saturating_mul(10)),
            local_ttl: self.local_ttl.unwrap_or(Duration::from_secs(10)),
            local_only: self.local_only,
            capacity: self.capacity.unwrap_or(10_000).max(1),
            weighted: self.weighted,
            version: self.version,
            bloom: self.bloom,
            max_loads: self.max_loads.map(|most| most.max(1)),
            load_timeout: self.load_timeout.unwrap_or(Duration::from_secs(30)),
            max_wait: self.max_wait,
            breaker: self.breaker,
            compress: self.compress,
        }
    }
}
