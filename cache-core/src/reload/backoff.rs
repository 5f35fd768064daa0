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
/// The pause after finding that another is already reloading.
const BUSY_PAUSE: Duration = Duration::from_millis(100);
/// A runtime that leaves a task unpolled for this long is taken to be resting.
const RESTING_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Backoff {
    /// `NEVER` while a reload is queued or running.
    not_before: Time,
    failures: u32,
    left_to_caller: Option<Handover>,
    /// Set while there is a reservation: by when its task will have been polled again, if it runs.
    polled_by: Option<Arc<AtomicTime>>,
}

/// Why a key is reloaded by a caller, in the foreground.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Handover {
    /// Its reload asked for that.
    Asked,
    /// Its reload's runtime has ended, or is resting.
    NoRuntime,
}

pub(crate) struct Reloads {
    clock: Clock,
    keys: Mutex<HashMap<Key, Backoff>>,
    next_purge: AtomicTime,
    permits: Semaphore,
    are_left_to_callers: AtomicBool,
    /// The longest that a running reload goes without a poll, as its timeout causes one.
    longest_gap: Duration,
    /// By when one of those that have a permit will have been polled again.
    any_polled_by: AtomicTime,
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
    /// Both: it ran on the arguments of a caller that may be long gone, and they may be why it failed.
    FailedOnOldArguments,
}

/// The right to run the one reload of a key. Dropping it counts as a failure.
pub(crate) struct Reservation {
    reloads: Arc<Reloads>,
    key: Key,
    /// `None` while it is in a task's hands.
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
            longest_gap: load_timeout.saturating_add(2 * RESTING_AFTER),
            any_polled_by: AtomicTime::from(Time::NEVER),
        })
    }

    /// For a function that panics outside its caller's task, which need not be seen twice.
    pub fn leave_all_to_callers(&self) {
        self.are_left_to_callers.store(true, Relaxed);
    }

    pub fn are_left_to_callers(&self) -> bool {
        self.are_left_to_callers.load(Relaxed)
    }

    /// `Some` for the one caller that is to reload the key itself.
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
        // The pause stays, so that an origin that is down is not asked ever more often.
        backoff.left_to_caller.take()
    }

    /// For a load in the background that had no reservation.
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
        let polled_by = Arc::new(AtomicTime::from(now + RESTING_AFTER));
        backoff.not_before = Time::NEVER;
        backoff.polled_by = Some(Arc::clone(&polled_by));
        let (reloads, key) = (Arc::clone(self), key.clone());
        Some(Reservation { reloads, key, ending: Some(Ending::Failed), polled_by })
    }
}

impl Reservation {
    /// Runs `reload` once fewer than the most are running.
    pub fn run(mut self, reload: impl Future<Output = Ending>) -> impl Future<Output = ()> {
        self.ending = None;
        async move {
            let (mut this, mut reload) = (self, pin!(reload));
            let reloads = Arc::clone(&this.reloads);
            this.polled_by.set(Time::NEVER);
            let _permit = reloads.permits.acquire().await;
            let watched = poll_fn(|context| {
                let next = reloads.clock.now() + reloads.longest_gap;
                [&*this.polled_by, &reloads.any_polled_by].iter().for_each(|time| time.set(next));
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
            (backoff.not_before, backoff.left_to_caller) = (now, Some(Handover::NoRuntime));
            return;
        };
        match ending {
            Ending::Done => drop(keys.remove(&self.key)),
            Ending::Busy => backoff.not_before = now + BUSY_PAUSE,
            Ending::LeftToCaller => {
                (backoff.not_before, backoff.left_to_caller) = (now, Some(Handover::Asked));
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
