//! Until when a process counts as knowing one database's changes.

use std::time::Duration;

use crate::clock::{AtomicTime, Clock, Time};

pub(crate) struct Hearing {
    /// The feed's, which a test's paused clock doesn't move.
    pub clock: Clock,
    pub until: AtomicTime,
}

impl Hearing {
    /// `recent` is a reading of `clock`, which spares another if the two are one.
    #[inline]
    pub fn is_current(&self, clock: &Clock, recent: Time) -> bool {
        let is_same = matches!((&self.clock, clock), (Clock::System, Clock::System));
        self.clock.is_before(self.until.get(), if is_same { recent } else { self.clock.recent() })
    }

    /// How long ago it lapsed, if it has.
    pub fn lapsed_for(&self) -> Option<Duration> {
        let (until, now) = (self.until.get(), self.clock.now());
        (until <= now).then(|| now - until)
    }
}
