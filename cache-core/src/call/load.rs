//! What the caller that loads a key holds: the key's flight, and perhaps its lease.

use std::sync::Arc;
use std::time::Duration;

use super::engine::Engine;
use super::outcome::Outcome;
use super::request::Request;
use crate::client::HeldLease;
use crate::clock::Time;
use crate::entry::Entry;
use crate::flight::Leader;
use crate::hooks::{AnyValueHooks, Cacheable};
use crate::key::Key;

/// Dropping it, on cancellation or a panic, hands the key to a waiter, here or elsewhere.
pub(super) struct Load<'a> {
    pub engine: &'a Engine,
    pub values: &'a dyn AnyValueHooks,
    pub key: Key,
    /// `None` for a load that stores nothing and answers nobody else.
    pub flight: Option<Leader<'a, Outcome>>,
    pub lease: Option<Box<Lease>>,
    pub began_at: Time,
}

/// The right to store in the backend.
pub(super) struct Lease {
    pub held: HeldLease,
    /// The digest of the key's tags from before the load.
    pub stamp: u64,
}

/// What landing a flight does to the key's local copy.
pub(super) enum Copy<'e> {
    Leave,
    Remove,
    Store(&'e Arc<Entry>),
}

impl<'a> Load<'a> {
    pub fn new(request: &Request<'a>, flight: Option<Leader<'a, Outcome>>, now: Time) -> Self {
        let (engine, values) = (&**request.engine, &**request.values);
        Self { engine, values, key: request.key.clone(), flight, lease: None, began_at: now }
    }

    pub fn stale(&self) -> Option<Arc<Entry>> {
        self.flight.as_ref()?.stale()
    }

    pub fn set_stale(&mut self, stale: Option<Arc<Entry>>) {
        if let Some(flight) = &mut self.flight {
            flight.set_stale(stale);
        }
    }

    /// Keeps others waiting through a wait of the leader's own, and one load after it.
    pub fn extend(&self, wait: Duration) {
        self.set_overdue_at(self.engine.clock().now() + wait + self.engine.policy.load_timeout);
    }

    pub fn set_overdue_at(&self, time: Time) {
        if let Some(flight) = &self.flight {
            flight.set_overdue_at(time);
        }
        if let Some(lease) = &self.lease {
            lease.held.renew_until(time);
        }
    }

    /// The entry for the value that this load gave, unless the load stores nothing.
    pub fn entry<V: Cacheable>(&self, value: &V, now: Time) -> Option<Arc<Entry>> {
        let (tags, lifetimes) = (self.flight.as_ref()?.tags.clone(), &self.engine.lifetimes);
        let mut meta = lifetimes.of_value(&self.values.judge(value), now);
        meta.tags = tags;
        meta.checked_until.set(lifetimes.checked_until(self.began_at));
        Some(Entry::new(self.key.clone(), meta, value.clone()))
    }

    /// Ends the flight, and gives any waiters the outcome. Returns false, and leaves the local
    /// copy alone, if an invalidation has overtaken the load.
    pub fn land(&mut self, outcome: impl FnOnce() -> Outcome, copy: Copy<'_>) -> bool {
        let Self { engine, key, flight: Some(flight), .. } = self else {
            return true;
        };
        if let Copy::Store(entry) = copy {
            engine.check_weight(entry);
        }
        let write = || match copy {
            Copy::Leave => Default::default(),
            Copy::Remove => engine.set_copy(key, None),
            Copy::Store(entry) => engine.set_copy(key, Some(entry)),
        };
        // What the write removed is dropped here, outside the flight's lock.
        flight.land(|| Some(outcome()), write).is_some()
    }
}
