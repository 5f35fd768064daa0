//! Single flight, which is also the fence within a process.
//!
//! A flight is **attached** while the table holds it. Only then can callers join it, and only then
//! may it write to the local tier. An invalidation detaches it. Each of these steps holds the key's
//! lock, so this can't happen:
//!
//! ```text
//! load: still attached? yes                               insert old value
//! write:                     detach, remove copy, return
//! ```

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use foldhash::fast::RandomState;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::turn::SharedError;
use crate::clock::{AtomicTime, Clock, Time};
use crate::entry::Entry;
use crate::error::Refusal;
use crate::key::Key;
use crate::tags::TagSet;

const SHARDS: usize = 32;

/// How a flight ended, and so what its waiters do next.
#[derive(Clone)]
pub(crate) enum Outcome {
    /// Return it.
    Value(Arc<Entry>),
    /// Return it if a stale value will do, else try again.
    Stale(Arc<Entry>),
    /// Return `None`.
    Filtered,
    /// Return the stale value, else the error, else the fallback, else retry in growing numbers.
    Failed(Option<SharedError>),
    /// An error that is the function's answer: return it, else retry in growing numbers.
    Answered(Option<SharedError>),
    /// Return the stale value, else the fallback. A caller that has none tries again.
    Refused(Refusal),
    /// The leader left. Try again, and one will lead.
    Abandoned,
}

pub(crate) struct Flight {
    pub tags: Option<Arc<TagSet>>,
    /// Its leader loads even if there is a stale value, so a caller that takes one need not wait.
    pub passes_over_stale: bool,
    /// Its leader is asking the backend, and will take a stale value. A caller that wants a fresh
    /// one replaces it, or steady readers would keep a reload out for good.
    pub gives_way: AtomicBool,
    /// When it stops holding others back.
    pub overdue_at: AtomicTime,
    /// What its callers get if it fails, or if they are refused.
    pub stale: Mutex<Option<Arc<Entry>>>,
    extra_loaders: AtomicUsize,
    outcome: OnceLock<Outcome>,
    landed: Notify,
}

impl Flight {
    pub fn new(tags: Option<Arc<TagSet>>, passes_over_stale: bool, overdue_at: Time) -> Self {
        Self {
            tags,
            passes_over_stale,
            gives_way: AtomicBool::new(false),
            overdue_at: AtomicTime::new(overdue_at),
            stale: Mutex::new(None),
            extra_loaders: AtomicUsize::new(0),
            outcome: OnceLock::new(),
            landed: Notify::new(),
        }
    }

    pub fn has_invalidated_tag(&self) -> bool {
        self.tags.as_ref().is_some_and(|tags| tags.is_invalidated())
    }

    fn can_be_joined(&self, wants_fresh: bool, now: Time) -> bool {
        now < self.overdue_at.get()
            && !self.has_invalidated_tag()
            && !(wants_fresh && self.gives_way.load(Ordering::Relaxed))
    }

    /// Whether a caller that has seen `failures` loads fail may load beside the leader. The number
    /// that do doubles with each failure, so a crowd drains quickly and never stampedes.
    pub fn admits_extra_loader(&self, failures: u32) -> bool {
        failures > 1
            && self.extra_loaders.fetch_add(1, Ordering::Relaxed) + 1
                < 2usize.saturating_pow(failures - 1)
    }

    /// `None` when `deadline` comes first, or the flight is overdue.
    pub async fn outcome(&self, clock: &Clock, deadline: Time) -> Option<&Outcome> {
        loop {
            let landed = self.landed.notified();
            let until = deadline.min(self.overdue_at.get());
            if self.outcome.get().is_some() || clock.now() >= until {
                return self.outcome.get();
            }
            clock.before(until, landed).await;
        }
    }
}

pub(crate) enum Role {
    Leader(Arc<Flight>),
    Waiter(Arc<Flight>),
}

type Shard = HashMap<Key, Arc<Flight>, RandomState>;

pub(crate) struct Flights {
    shards: Box<[Mutex<Shard>]>,
    hasher: RandomState,
}

impl Flights {
    pub fn new() -> Self {
        Self {
            shards: (0..SHARDS).map(|_| Mutex::default()).collect(),
            hasher: RandomState::default(),
        }
    }

    fn lock(&self, key: &Key) -> MutexGuard<'_, Shard> {
        self.shards[self.hasher.hash_one(key) as usize % SHARDS].lock()
    }

    /// Joins the key's flight, or attaches a new one.
    pub fn join(
        &self,
        key: &Key,
        wants_fresh: bool,
        now: Time,
        start: impl FnOnce() -> Flight,
    ) -> Role {
        let mut shard = self.lock(key);
        match shard.get(key) {
            Some(flight) if flight.can_be_joined(wants_fresh, now) => {
                Role::Waiter(Arc::clone(flight))
            }
            _ => {
                let flight = Arc::new(start());
                shard.insert(key.clone(), Arc::clone(&flight));
                Role::Leader(flight)
            }
        }
    }

    /// Ends a flight. `write` runs only if it was still attached, which the result tells.
    pub fn land(
        &self,
        key: &Key,
        flight: &Arc<Flight>,
        outcome: Outcome,
        write: impl FnOnce(),
    ) -> bool {
        let mut shard = self.lock(key);
        let attached = shard.get(key).is_some_and(|held| Arc::ptr_eq(held, flight));
        if attached {
            shard.remove(key);
            write();
            if shard.is_empty() {
                shard.shrink_to(32);
            }
        }
        drop(shard);
        let _ = flight.outcome.set(outcome);
        flight.landed.notify_waiters();
        attached
    }

    /// Detaches the key's flight and runs `write`, as one step.
    pub fn detach(&self, key: &Key, write: impl FnOnce()) {
        let mut shard = self.lock(key);
        shard.remove(key);
        write();
    }

    /// Runs `write` while no flight of the key can land.
    pub fn exclude(&self, key: &Key, write: impl FnOnce()) {
        let _shard = self.lock(key);
        write();
    }

    pub fn detach_all(&self) {
        self.shards.iter().for_each(|shard| shard.lock().clear());
    }
}
