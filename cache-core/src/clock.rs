//! Monotonic time. Wall clocks decide nothing in the engine.

use std::ops::{Add, Sub};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// Nanoseconds since a clock's origin. Arithmetic saturates, so `Duration::MAX` means forever.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(u64);

impl Time {
    pub const ZERO: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);

    pub fn next_whole_second(self) -> Self {
        Self(self.0.div_ceil(1_000_000_000).saturating_mul(1_000_000_000))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    #[inline]
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(nanos(span)))
    }
}

impl Sub for Time {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        match self {
            Self::NEVER => Duration::MAX,
            _ => Duration::from_nanos(self.0.saturating_sub(earlier.0)),
        }
    }
}

#[inline]
pub(crate) fn nanos(span: Duration) -> u64 {
    u64::try_from(span.as_nanos()).unwrap_or(u64::MAX)
}

#[derive(Debug, Default)]
pub(crate) struct AtomicTime(AtomicU64);

impl AtomicTime {
    pub fn new(time: Time) -> Self {
        Self(AtomicU64::new(time.0))
    }

    #[inline]
    pub fn get(&self) -> Time {
        Time(self.0.load(Ordering::Acquire))
    }

    #[inline]
    pub fn set(&self, time: Time) {
        self.0.store(time.0, Ordering::Release);
    }

    /// True for one caller in each `period`.
    pub fn claim_period(&self, now: Time, period: Duration) -> bool {
        let due = self.get();
        let next = (now + period).0;
        due <= now
            && self.0.compare_exchange(due.0, next, Ordering::AcqRel, Ordering::Acquire).is_ok()
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Clock {
    /// The CPU's counter, which costs a third of `Instant::now`.
    Counter { clock: quanta::Clock, origin: u64, nanos_per_2_32_ticks: u64 },
    /// Tokio's clock, which tests can pause and advance.
    #[cfg(feature = "testing")]
    Tokio { origin: tokio::time::Instant },
}

impl Clock {
    pub fn counter() -> Self {
        let clock = quanta::Clock::new();
        let origin = clock.raw();
        Self::Counter { nanos_per_2_32_ticks: clock.delta_as_nanos(0, 1 << 32), clock, origin }
    }

    #[inline]
    pub fn now(&self) -> Time {
        match self {
            Self::Counter { clock, origin, nanos_per_2_32_ticks } => {
                let ticks = u128::from(clock.raw().saturating_sub(*origin));
                Time(((ticks * u128::from(*nanos_per_2_32_ticks)) >> 32) as u64)
            }
            #[cfg(feature = "testing")]
            Self::Tokio { origin } => Time::ZERO + origin.elapsed(),
        }
    }

    /// Runs `future` until `deadline`. Outside tokio there are no timers, and so no deadline.
    pub async fn before<F: Future>(&self, deadline: Time, future: F) -> Option<F::Output> {
        if deadline == Time::NEVER || tokio::runtime::Handle::try_current().is_err() {
            return Some(future.await);
        }
        tokio::time::timeout(deadline - self.now(), future).await.ok()
    }
}
