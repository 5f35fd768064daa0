//! The system's clock, in nanoseconds. It never goes back, and it counts the time for which the
//! machine was suspended, or entries would not age meanwhile.

pub(crate) use system::{exact, recent};

#[cfg(unix)]
#[inline]
fn read(clock: rustix::time::ClockId) -> u64 {
    let time = rustix::time::clock_gettime(clock);
    (time.tv_sec as u64).wrapping_mul(1_000_000_000).wrapping_add(time.tv_nsec as u64)
}

#[cfg(target_os = "linux")]
mod system {
    use std::sync::atomic::AtomicU64;
    use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

    use rustix::time::ClockId;

    use super::read;

    /// For how many nanoseconds one exact reading stands for the time.
    const REUSED_FOR: u64 = 50_000_000;

    /// The last exact reading. Linux has no cheap clock that counts a suspension, except the wall
    /// clock. So that tells whether the reading is still recent: a step either way causes a new one.
    #[repr(align(128))]
    struct LastReading {
        wall: AtomicU64,
        uptime: AtomicU64,
    }

    impl LastReading {
        const fn new() -> Self {
            Self { wall: AtomicU64::new(u64::MAX / 2), uptime: AtomicU64::new(0) }
        }

        #[inline]
        fn recent(&self, wall: u64, exact: fn() -> u64) -> u64 {
            match wall.wrapping_sub(self.wall.load(Acquire)) < REUSED_FOR {
                true => self.uptime.load(Acquire),
                false => self.renew(wall, exact),
            }
        }

        #[cold]
        fn renew(&self, wall: u64, exact: fn() -> u64) -> u64 {
            let uptime = exact();
            self.uptime.fetch_max(uptime, AcqRel);
            self.wall.store(wall, Release);
            uptime
        }
    }

    #[inline]
    pub fn exact() -> u64 {
        read(ClockId::Boottime)
    }

    /// It lags by 60 ms at most, and costs a fifth as much to read.
    #[inline]
    pub fn recent() -> u64 {
        static LAST: LastReading = LastReading::new();
        LAST.recent(read(ClockId::RealtimeCoarse), exact)
    }

    #[cfg(test)]
    mod tests {
        use super::*;

        const HOUR: u64 = 3_600_000_000_000;

        #[test]
        fn the_first_reading_after_a_suspension_has_counted_it() {
            let last = LastReading::new();
            assert_eq!(last.recent(5 * HOUR, || 7), 7);
            assert_eq!(last.recent(5 * HOUR + 1, || 8), 7);
            assert_eq!(last.recent(6 * HOUR, || HOUR + 7), HOUR + 7);
        }

        #[test]
        fn a_step_of_the_wall_clock_changes_no_reading() {
            let last = LastReading::new();
            assert_eq!(last.recent(5 * HOUR, || 7), 7);
            assert_eq!(last.recent(HOUR, || 8), 8);
            assert_eq!(last.recent(9 * HOUR, || 9), 9);
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub use self::exact as recent;

    /// On macOS this counts a suspension, and `Instant` does not.
    #[cfg(unix)]
    pub fn exact() -> u64 {
        super::read(rustix::time::ClockId::Monotonic)
    }

    #[cfg(not(unix))]
    pub fn exact() -> u64 {
        use std::sync::LazyLock;
        use std::time::Instant;

        static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
        ORIGIN.elapsed().as_nanos() as u64
    }
}
