//! The system's clock, in nanoseconds. It never goes back, and it counts the time for which the
//! machine was suspended, or entries would not age meanwhile.

#[cfg(target_os = "linux")]
mod last_reading;

#[cfg(unix)]
use rustix::time::ClockId;

#[cfg(not(target_os = "linux"))]
pub(crate) use self::exact as recent;

#[cfg(unix)]
#[inline]
fn read(clock: ClockId) -> u64 {
    let time = rustix::time::clock_gettime(clock);
    (time.tv_sec as u64).wrapping_mul(1_000_000_000).wrapping_add(time.tv_nsec as u64)
}

#[cfg(target_os = "linux")]
#[inline]
pub(crate) fn exact() -> u64 {
    read(ClockId::Boottime)
}

/// It lags by 60 ms at most, and costs a fifth as much to read.
#[cfg(target_os = "linux")]
#[inline]
pub(crate) fn recent() -> u64 {
    static LAST: last_reading::LastReading = last_reading::LastReading::new();
    LAST.recent(read(ClockId::RealtimeCoarse), exact)
}

/// On macOS this counts a suspension, and `Instant` does not.
#[cfg(all(unix, not(target_os = "linux")))]
pub(crate) fn exact() -> u64 {
    read(ClockId::Monotonic)
}

#[cfg(not(unix))]
pub(crate) fn exact() -> u64 {
    use std::sync::LazyLock;
    use std::time::Instant;

    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    ORIGIN.elapsed().as_nanos() as u64
}
