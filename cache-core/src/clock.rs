//! Monotonic time. Wall clocks decide nothing in the engine.

use std::ops::{Add, Sub};
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use tokio::time::Sleep;

use crate::sync::atomic::{AtomicU64, Ordering};
use crate::threads::UPKEEP;
use crate::uptime;

/// How far [`Clock::recent`] is taken to lag at most.
const LONGEST_LAG: Duration = Duration::from_millis(100);

/// Nanoseconds since a clock's origin. Arithmetic saturates, so `Duration::MAX` means forever.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Time(u64);

impl Time {
    pub const ZERO: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);

    /// As `+`, without the cost of making a `Duration`.
    #[inline]
    pub fn plus_nanos(self, nanos: u64) -> Self {
        Self(self.0.saturating_add(nanos))
    }

    pub fn minus(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(span)))
    }

    #[inline]
    pub fn nanos_since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    /// The first multiple of `step` that is not before it.
    pub fn rounded_up(self, step: Duration) -> Self {
        let step = nanos(step).max(1);
        Self(self.0.div_ceil(step).saturating_mul(step))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    #[inline]
    fn add(self, span: Duration) -> Self {
        self.plus_nanos(nanos(span))
    }
}

impl Sub for Time {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        match self {
            Self::NEVER => Duration::MAX,
            _ => Duration::from_nanos(self.nanos_since(earlier)),
        }
    }
}

#[inline]
pub(crate) fn nanos(span: Duration) -> u64 {
    u64::try_from(span.as_nanos()).unwrap_or(u64::MAX)
}

#[derive(Debug, Default)]
pub(crate) struct AtomicTime(AtomicU64);

impl From<Time> for AtomicTime {
    #[inline]
    fn from(time: Time) -> Self {
        Self(AtomicU64::new(time.0))
    }
}

impl Clone for AtomicTime {
    fn clone(&self) -> Self {
        self.get().into()
    }
}

impl AtomicTime {
    #[inline]
    pub fn get(&self) -> Time {
        Time(self.0.load(Ordering::Acquire))
    }

    #[inline]
    pub fn set(&self, time: Time) {
        self.0.store(time.0, Ordering::Release);
    }

    /// Moves it to `time`, unless it is later already.
    pub fn raise(&self, time: Time) {
        self.0.fetch_max(time.0, Ordering::AcqRel);
    }

    /// Moves it to `time`, unless it is earlier already.
    pub fn lower(&self, time: Time) {
        self.0.fetch_min(time.0, Ordering::AcqRel);
    }

    /// True for one caller in each `period`.
    pub fn claim_period(&self, now: Time, period: Duration) -> bool {
        let due = self.get();
        let next = (now + period).0;
        due <= now
            && self.0.compare_exchange(due.0, next, Ordering::AcqRel, Ordering::Acquire).is_ok()
    }
}

/// An optional time in five bytes, which is the room that an entry has: milliseconds, up to 34 years.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ShortTime([u8; 5]);

impl ShortTime {
    #[inline]
    pub fn new(time: Time) -> Self {
        let [bytes @ .., _, _, _] = (time.0 / 1_000_000 + 1).to_le_bytes();
        Self(bytes)
    }

    pub fn get(self) -> Option<Time> {
        let mut bytes = [0; 8];
        bytes[..5].copy_from_slice(&self.0);
        Some(Time(u64::from_le_bytes(bytes).checked_sub(1)? * 1_000_000))
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Clock {
    System,
    /// Tokio's clock, which tests can pause and advance.
    #[cfg(any(test, feature = "testing"))]
    Tokio {
        origin: tokio::time::Instant,
    },
}

impl Clock {
    #[inline]
    pub fn now(&self) -> Time {
        self.read(uptime::exact)
    }

    /// A cheap time that is a little behind [`Clock::now`].
    #[inline]
    pub fn recent(&self) -> Time {
        self.read(uptime::recent)
    }

    #[inline]
    fn read(&self, system: impl FnOnce() -> u64) -> Time {
        match self {
            Self::System => Time(system()),
            #[cfg(any(test, feature = "testing"))]
            Self::Tokio { origin } => Time::ZERO + origin.elapsed(),
        }
    }

    /// Whether `deadline` is still ahead. It reads the exact time only when `recent` is close.
    #[inline]
    pub fn is_before(&self, deadline: Time, recent: Time) -> bool {
        recent + LONGEST_LAG < deadline || self.now() < deadline
    }

    /// Runs `future` until `deadline`. Where there are no timers, there is no deadline.
    pub async fn before<F: Future>(&self, deadline: Time, future: F) -> Option<F::Output> {
        let Some(timer) = self.timer(deadline) else { return Some(future.await) };
        // Unconstrained, or a future that uses up the task's budget would keep it from ever firing.
        match select(pin!(future), pin!(tokio::task::unconstrained(timer))).await {
            Either::Left((output, _)) => Some(output),
            Either::Right(_) => None,
        }
    }

    pub async fn sleep_until(&self, deadline: Time) {
        if let Some(timer) = self.timer(deadline) {
            timer.await;
        }
    }

    /// `None` for a time that never comes, and where no runtime has timers to give.
    pub fn timer(&self, deadline: Time) -> Option<Sleep> {
        if deadline == Time::NEVER {
            return None;
        }
        // The system's clock has timers of its own, since a caller's runtime may have none.
        let _inside = match self {
            Self::System => Some(UPKEEP.as_ref()?.enter()),
            #[cfg(any(test, feature = "testing"))]
            Self::Tokio { .. } => tokio::runtime::Handle::try_current().ok().map(|_| None)?,
        };
        Some(tokio::time::sleep(deadline - self.now()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lagging_tick_never_extends_a_deadline() {
        let clock = Clock::System;
        let (recent, passed) = (clock.recent(), clock.now());
        assert!(!clock.is_before(passed, recent));
        assert!(clock.is_before(passed + Duration::from_secs(3600), recent));
    }

    #[test]
    fn the_cheap_time_follows_the_exact_one() {
        let clock = Clock::System;
        std::thread::sleep(2 * LONGEST_LAG);
        let (before, recent, after) = (clock.now(), clock.recent(), clock.now());
        assert!(before < recent + LONGEST_LAG && recent < after + LONGEST_LAG);
        assert!(!clock.is_before(before, Time::ZERO + (before - Time::ZERO - LONGEST_LAG)));
    }
}
