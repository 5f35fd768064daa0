//! Background reloads: one for each key, a few at once, and rarer while they fail.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::clock::{AtomicTime, Clock, Time};
use crate::key::Key;

/// The most keys that are queued, running or backing off. Others stay stale until there is room.
const MOST_KEYS: usize = 10_000;
/// The most that run at once, without `max_loads`.
const MOST_AT_ONCE: usize = 10;
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// The pause after finding that another is already reloading.
const BUSY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Backoff {
    /// `NEVER` while a reload is queued or running.
    not_before: Time,
    failures: u32,
    is_left_to_caller: bool,
}

pub(crate) struct Reloads {
    clock: Clock,
    keys: Mutex<HashMap<Key, Backoff>>,
    next_purge: AtomicTime,
    permits: Semaphore,
    are_left_to_callers: AtomicBool,
}

/// How a reload ended, which decides when its key may be reloaded again.
#[derive(Clone, Copy)]
pub(crate) enum Ending {
    /// At once.
    Done,
    /// After a short pause: another caller or process is loading it.
    Busy,
    /// After a pause that doubles with each failure.
    Failed,
    /// By its next caller, in the foreground.
    LeftToCaller,
}

/// The right to run the one reload of a key. Dropping it counts as a failure.
pub(crate) struct Reservation {
    reloads: Arc<Reloads>,
    key: Key,
    ending: Ending,
}

impl Reloads {
    pub fn new(max_loads: Option<usize>, clock: Clock) -> Arc<Self> {
        let permits = Semaphore::new(max_loads.unwrap_or(MOST_AT_ONCE).min(Semaphore::MAX_PERMITS));
        Arc::new(Self {
            clock,
            keys: Mutex::default(),
            next_purge: AtomicTime::default(),
            permits,
            are_left_to_callers: AtomicBool::new(false),
        })
    }

    /// For a function that panics outside its caller's task, which need not be seen twice.
    pub fn leave_all_to_callers(&self) {
        self.are_left_to_callers.store(true, Relaxed);
    }

    pub fn are_left_to_callers(&self) -> bool {
        self.are_left_to_callers.load(Relaxed)
    }

    /// True for the next caller after a reload that ended with [`Ending::LeftToCaller`].
    pub fn falls_to_caller(&self, key: &Key) -> bool {
        let mut keys = self.keys.lock();
        keys.get(key).is_some_and(|it| it.is_left_to_caller) && keys.remove(key).is_some()
    }

    /// `None` if the key is being reloaded already, or is backing off.
    pub fn reserve(self: &Arc<Self>, key: &Key) -> Option<Reservation> {
        let now = self.clock.now();
        let mut keys = self.keys.lock();
        if keys.len() >= MOST_KEYS && !keys.contains_key(key) {
            if self.next_purge.claim_period(now, Duration::from_secs(1)) {
                keys.retain(|_, backoff| now < backoff.not_before);
            }
            if keys.len() >= MOST_KEYS {
                return None;
            }
        }
        let backoff = keys.entry(key.clone()).or_default();
        if now < backoff.not_before {
            return None;
        }
        if now - backoff.not_before > LONGEST_BACKOFF {
            backoff.failures = 0;
        }
        (backoff.not_before, backoff.is_left_to_caller) = (Time::NEVER, false);
        Some(Reservation { reloads: Arc::clone(self), key: key.clone(), ending: Ending::Failed })
    }
}

impl Reservation {
    /// Runs `reload` once fewer than the most are running.
    pub async fn run(mut self, reload: impl Future<Output = Ending>) {
        let _permit = self.reloads.permits.acquire().await;
        self.ending = reload.await;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let now = self.reloads.clock.now();
        let mut keys = self.reloads.keys.lock();
        let Some(backoff) = keys.get_mut(&self.key) else {
            return;
        };
        match self.ending {
            Ending::Done => drop(keys.remove(&self.key)),
            Ending::Busy => backoff.not_before = now + BUSY_PAUSE,
            Ending::LeftToCaller => (backoff.not_before, backoff.is_left_to_caller) = (now, true),
            Ending::Failed => {
                let pause = FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(backoff.failures));
                backoff.not_before = now + pause.min(LONGEST_BACKOFF);
                backoff.failures = backoff.failures.saturating_add(1);
            }
        }
    }
}
