//! Whether something has changed, passed on to all that was computed from it.
//!
//! A change is pushed to its dependents at once, so that a hit reads one signal however many
//! dependencies its entry has.

use std::collections::HashSet;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Arc, Weak};

use crate::clock::{AtomicTime, Time};
use crate::sync::Mutex;
use crate::sync::atomic::AtomicU64;

/// Numbers events within one process, which the clock can't order when they are close.
pub(crate) type Serial = u64;

const UNCHANGED: Serial = Serial::MAX;

pub(crate) struct Signal {
    /// The first invalidation that reached it.
    invalidated: AtomicU64,
    /// The first `expire` that reached it.
    expired: AtomicU64,
    expired_at: AtomicTime,
    dependents: Mutex<Vec<Weak<Signal>>>,
}

impl Default for Signal {
    fn default() -> Self {
        Self {
            invalidated: UNCHANGED.into(),
            expired: UNCHANGED.into(),
            expired_at: Time::NEVER.into(),
            dependents: Mutex::default(),
        }
    }
}

impl Signal {
    #[inline]
    pub fn invalidated(&self) -> Option<Serial> {
        Some(self.invalidated.load(Acquire)).filter(|serial| *serial != UNCHANGED)
    }

    #[inline]
    pub fn expired(&self) -> Option<(Serial, Time)> {
        let serial = self.expired.load(Acquire);
        (serial != UNCHANGED).then(|| (serial, self.expired_at.get()))
    }

    /// Passes later changes on to `dependent`, and an invalidation that has already come. Nothing
    /// may depend on `dependent` yet.
    pub(super) fn add_dependent(&self, dependent: &Arc<Self>) {
        let mut dependents = self.dependents.lock();
        if dependents.len() == dependents.capacity() {
            dependents.retain(|it| it.strong_count() > 0);
            let alive = dependents.len();
            dependents.reserve(alive);
        }
        dependents.push(Arc::downgrade(dependent));
        drop(dependents);
        // Read last. An invalidation marks first and then takes the list, so one finds the other.
        if let Some(serial) = self.invalidated() {
            dependent.invalidated.fetch_min(serial, AcqRel);
        }
    }

    /// Marks it and all that depends on it. A loop, since a chain may be thousands deep.
    pub(super) fn invalidate(&self, serial: Serial) {
        let mark = |signal: &Self| {
            signal.invalidated.fetch_min(serial, AcqRel);
            std::mem::take(&mut *signal.dependents.lock())
        };
        let mut open = mark(self);
        while let Some(next) = open.pop() {
            open.extend(next.upgrade().iter().flat_map(|signal| mark(signal)));
        }
    }

    pub(super) fn expire(&self, serial: Serial, now: Time) {
        if self.expired().is_none() {
            self.expired_at.set(now);
        }
        self.expired.fetch_min(serial, AcqRel);
    }

    /// Marks all that depends on it as expired. They stay linked, for a later invalidation.
    pub(super) fn expire_dependents(&self, serial: Serial, now: Time) {
        let (mut open, mut seen) = (self.dependents.lock().clone(), HashSet::new());
        // Kept alive to the end, so that no address in `seen` is used again.
        let mut visited = Vec::new();
        while let Some(next) = open.pop() {
            if let Some(signal) = next.upgrade().filter(|it| seen.insert(Arc::as_ptr(it))) {
                signal.expire(serial, now);
                open.extend_from_slice(&signal.dependents.lock());
                visited.push(signal);
            }
        }
    }
}
