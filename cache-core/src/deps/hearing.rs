//! Until when a process counts as knowing one database's changes.

use std::time::Duration;

use parking_lot::Mutex;

use crate::clock::{AtomicTime, Clock, Time};
use crate::rows::ChangeCount;

pub(crate) struct Hearing {
    /// The feed's, which a test's paused clock doesn't move.
    pub clock: Clock,
    pub until: AtomicTime,
    /// When it last came back from a lapse.
    resumed: Mutex<ChangeCount>,
}

#[cfg_attr(not(feature = "databases"), allow(dead_code))]
impl Hearing {
    pub fn new(clock: Clock) -> Self {
        Self { clock, until: Time::ZERO.into(), resumed: Mutex::default() }
    }

    pub fn extend_to(&self, until: Time) {
        let mut resumed = self.resumed.lock();
        let had_lapsed_by = self.until.get();
        self.until.set(until);
        if had_lapsed_by <= self.clock.now() {
            *resumed = ChangeCount::next();
        }
    }

    /// Whether it has been lapsed at any time since `count`.
    pub fn has_lapsed_since(&self, count: ChangeCount) -> bool {
        let resumed = self.resumed.lock();
        *resumed > count || self.lapsed_for().is_some()
    }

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
