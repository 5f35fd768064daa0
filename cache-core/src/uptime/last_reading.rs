//! Makes the time cheap to read on Linux.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

/// For how many nanoseconds one exact reading stands for the time.
const REUSED_FOR: u64 = 50_000_000;

/// The last exact reading. Linux has no cheap clock that counts a suspension, except the wall
/// clock. So that tells whether the reading is still recent: a step either way causes a new one.
#[repr(align(128))]
pub(super) struct LastReading {
    wall: AtomicU64,
    uptime: AtomicU64,
}

impl LastReading {
    pub const fn new() -> Self {
        Self { wall: AtomicU64::new(u64::MAX / 2), uptime: AtomicU64::new(0) }
    }

    #[inline]
    pub fn recent(&self, wall: u64, exact: fn() -> u64) -> u64 {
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
