//! Background reloads: one for each key, a few at once, and rarer while they fail.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::pin;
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
/// The pause after finding that another caller or process is already loading the key.
const BUSY_PAUSE: Duration = Duration::from_millis(100);
/// A runtime that leaves a task unpolled for this long is assumed to be stalled, as one is between
/// two calls of `block_on`.
const STALLED_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Backoff {
    /// `NEVER` while a reload is queued or running.
    not_before: Time,
    failures: u32,
    left_to_caller: Option<Handover>,
    /// Set while the key has a reservation: the time by which its task will be polled again, unless
    /// its runtime is stalled.
    polled_by: Option<Arc<AtomicTime>>,
}

/// Why a key is reloaded by a caller, in the foreground.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Handover {
    /// Its background reload asked for that.
    Asked,
    /// Its reload's runtime has ended, or is stalled.
    NoRuntime,
}

pub(crate) struct Reloads {
    clock: Clock,
    keys: Mutex<HashMap<Key, Backoff>>,
    next_purge: AtomicTime,
    permits: Semaphore,
    are_left_to_callers: AtomicBool,
    /// The longest that a running reload goes without a poll, since its timeout wakes it.
    longest_gap: Duration,
    /// The time by which some running reload will be polled again. After that, all that hold a
    /// permit are stalled.
    any_polled_by: AtomicTime,
}

/// How a reload ended, which decides when its key may be reloaded again.
#[derive(Clone, Copy)]
pub(crate) enum Ending {
    /// It may be reloaded again at once.
    Done,
    /// Another caller or process is loading it. It is retried after a short pause.
    Busy,
    /// It is retried after a pause that doubles with each failure.
    Failed,
    /// Its next caller reloads it, in the foreground.
    LeftToCaller,
    /// Both `Failed` and `LeftToCaller`. It ran on the arguments of an earlier caller, and they may
    /// be why it failed.
    FailedOnOldArguments,
}

/// The right to run the one reload of a key. Dropping it counts as a failure.
pub(crate) struct Reservation {
    reloads: Arc<Reloads>,
    key: Key,
    /// What dropping it records. `None` while its task runs, so that a task that is dropped with
    /// its runtime doesn't count as a failure.
    ending: Option<Ending>,
    polled_by: Arc<AtomicTime>,
}

impl Reloads {
    pub fn new(max_loads: Option<usize>, load_timeout: Duration, clock: Clock) -> Arc<Self> {
        let permits = Semaphore::new(max_loads.unwrap_or(MOST_AT_ONCE).min(Semaphore::MAX_PERMITS));
        Arc::new(Self {
            clock,
            keys: Mutex::default(),
            next_purge: AtomicTime::default(),
            permits,
            are_left_to_callers: AtomicBool::new(false),
            longest_gap: load_timeout.saturating_add(2 * STALLED_AFTER),
            any_polled_by: AtomicTime::from(Time::NEVER),
        })
    }

    /// Stops background reloads, for a function that panics outside its caller's task and would do
    /// so again.
    pub fn leave_all_to_callers(&self) {
        self.are_left_to_callers.store(true, Relaxed);
    }

    pub fn are_left_to_callers(&self) -> bool {
        self.are_left_to_callers.load(Relaxed)
    }

    /// `Some` if this caller must reload the key itself, in the foreground.
    pub fn falls_to_caller(&self, key: &Key) -> Option<Handover> {
        let now = self.clock.now();
        if self.permits.available_permits() == 0 && now > self.any_polled_by.get() {
            return Some(Handover::NoRuntime);
        }
        let mut keys = self.keys.lock();
        let backoff = keys.get_mut(key)?;
        if backoff.polled_by.as_ref().is_some_and(|time| now > time.get()) {
            keys.remove(key);
            return Some(Handover::NoRuntime);
        }
        // The backoff stays, so that handing over doesn't add requests to an origin that is down.
        backoff.left_to_caller.take()
    }

    /// Has the key's next caller reload it, after a background load that had no reservation.
    pub fn leave_to_caller(&self, key: &Key) {
        let mut keys = self.keys.lock();
        if keys.len() < MOST_KEYS {
            keys.entry(key.clone()).or_default().left_to_caller = Some(Handover::Asked);
        }
    }

    /// A caller has loaded the key, so its next reload need not wait.
    pub fn end_backoff(&self, key: &Key) {
        let mut keys = self.keys.lock();
        if keys.get(key).is_some_and(|backoff| backoff.polled_by.is_none()) {
            keys.remove(key);
        }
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
        let polled_by = Arc::new(AtomicTime::from(now + STALLED_AFTER));
        backoff.not_before = Time::NEVER;
        backoff.polled_by = Some(Arc::clone(&polled_by));
        Some(Reservation {
            reloads: Arc::clone(self),
            key: key.clone(),
            ending: Some(Ending::Failed),
            polled_by,
        })
    }
}

impl Reservation {
    /// Waits until fewer than the most reloads are running, and then runs `reload`.
    pub fn run(mut self, reload: impl Future<Output = Ending>) -> impl Future<Output = ()> {
        self.ending = None;
        async move {
            let mut reload = pin!(reload);
            let mut this = self;
            let reloads = Arc::clone(&this.reloads);
            this.polled_by.set(Time::NEVER);
            let _permit = reloads.permits.acquire().await;
            let watched = poll_fn(|context| {
                let next = reloads.clock.now() + reloads.longest_gap;
                this.polled_by.set(next);
                reloads.any_polled_by.set(next);
                reload.as_mut().poll(context)
            });
            this.ending = Some(watched.await);
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let now = self.reloads.clock.now();
        let mut keys = self.reloads.keys.lock();
        let is_own = |it: &mut Arc<AtomicTime>| Arc::ptr_eq(it, &self.polled_by);
        let Some(backoff) = keys.get_mut(&self.key) else { return };
        if backoff.polled_by.take_if(is_own).is_none() {
            return;
        }
        let Some(ending) = self.ending.or(std::thread::panicking().then_some(Ending::Failed))
        else {
            backoff.not_before = now;
            backoff.left_to_caller = Some(Handover::NoRuntime);
            return;
        };
        match ending {
            Ending::Done => drop(keys.remove(&self.key)),
            Ending::Busy => backoff.not_before = now + BUSY_PAUSE,
            Ending::LeftToCaller => {
                backoff.not_before = now;
                backoff.left_to_caller = Some(Handover::Asked);
            }
            Ending::Failed | Ending::FailedOnOldArguments => {
                let is_left = matches!(ending, Ending::FailedOnOldArguments);
                backoff.left_to_caller = is_left.then_some(Handover::Asked);
                let pause = FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(backoff.failures));
                backoff.not_before = now + pause.min(LONGEST_BACKOFF);
                backoff.failures = backoff.failures.saturating_add(1);
            }
        }
    }
}
