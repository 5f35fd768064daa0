//! Until when a process counts as having heard its notices. `invalidate/freeze.rs` moves that on.

use tokio::sync::Notify;

use crate::clock::{AtomicTime, Clock, Time};

pub(crate) struct Awake {
    /// Forever in a process that has no backend, and in a test's, whose clock can jump.
    until: AtomicTime,
    extended: Notify,
    /// Notified by a caller that has found it lapsed.
    pub is_awaited: Notify,
}

impl Default for Awake {
    fn default() -> Self {
        Self { until: Time::NEVER.into(), extended: Notify::new(), is_awaited: Notify::new() }
    }
}

impl Awake {
    #[inline]
    pub fn until(&self) -> Time {
        self.until.get()
    }

    #[inline]
    pub fn has_lapsed(&self, now: Time) -> bool {
        self.until() <= now
    }

    pub fn extend_to(&self, time: Time) {
        self.until.set(time);
        self.extended.notify_waiters();
    }

    /// Waits until it has not lapsed. False if `deadline` comes first.
    pub async fn wait(&self, clock: &Clock, deadline: Time) -> bool {
        let extended = self.extended.notified();
        !self.has_lapsed(clock.now()) || {
            self.is_awaited.notify_one();
            clock.before(deadline, extended).await.is_some()
        }
    }
}
