//! The right to load one key, and what is done with the result.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Engine;
use super::enter::answer;
use super::flight::{Flight, Outcome};
use super::turn::{Request, SharedError, Source, Turn, ValueRules};
use crate::client::HeldLease;
use crate::clock::Time;
use crate::entry::{Entry, Meta, Value};
use crate::error::Refusal;
use crate::key::Key;
use crate::local::{Local, Removed};
use crate::tags::TagSet;

/// Dropping it, on cancellation or a panic, hands the key to a waiter.
pub(crate) struct Load {
    engine: Arc<Engine>,
    rules: Arc<dyn ValueRules>,
    /// `None` for a load that stores nothing and answers nobody else.
    flight: Option<(Key, Arc<Flight>)>,
    /// The lease, with the tags' stamp from before the load.
    lease: Option<(HeldLease, u64)>,
    began_at: Time,
}

impl Load {
    pub fn alone(engine: &Arc<Engine>, rules: &Arc<dyn ValueRules>) -> Self {
        Self {
            engine: Arc::clone(engine),
            rules: Arc::clone(rules),
            flight: None,
            lease: None,
            began_at: Time::ZERO,
        }
    }

    pub(super) fn leading(
        engine: &Arc<Engine>,
        request: &Request,
        flight: Arc<Flight>,
        now: Time,
    ) -> Self {
        let mut load = Self::alone(engine, &request.rules);
        load.flight = Some((request.key.clone(), flight));
        load.began_at = now;
        load
    }

    pub fn key(&self) -> Option<&Key> {
        self.flight.as_ref().map(|(key, _)| key)
    }

    pub(super) fn tags(&self) -> Option<Arc<TagSet>> {
        self.flight.as_ref()?.1.tags.clone()
    }

    pub(super) fn set_stale(&self, stale: Option<Arc<Entry>>) {
        if let Some((_, flight)) = &self.flight {
            *flight.stale.lock() = stale;
        }
    }

    pub(super) fn give_way(&self, gives_way: bool) {
        if let Some((_, flight)) = &self.flight {
            flight.gives_way.store(gives_way, Ordering::Relaxed);
        }
    }

    pub fn stale(&self) -> Option<Arc<Entry>> {
        let stale = self.flight.as_ref()?.1.stale.lock().clone()?;
        stale.meta.is_kept(self.engine.clock.now()).then_some(stale)
    }

    pub(super) fn hold(&mut self, lease: HeldLease, stamp: u64) {
        self.lease = Some((lease, stamp));
    }

    pub(super) fn has_lease(&self) -> bool {
        self.lease.is_some()
    }

    pub(super) fn give_up_lease(&mut self) {
        self.lease = None;
    }

    /// Keeps others waiting through a wait of the leader's own, and one load after it.
    pub(super) fn extend(&self, wait: Duration) {
        self.set_overdue_at(self.engine.clock.now() + wait + self.engine.policy.load_timeout);
    }

    pub(super) fn set_overdue_at(&self, time: Time) {
        if let Some((_, flight)) = &self.flight {
            flight.overdue_at.set(time);
        }
        if let Some((lease, _)) = &self.lease {
            lease.renew_until(time);
        }
    }

    /// Ends the flight. `write` runs only if it is still attached, which the result tells.
    fn land(&mut self, outcome: Outcome, write: impl FnOnce(&Local, &Key) -> Removed) -> bool {
        let Some((key, flight)) = self.flight.take() else {
            return true;
        };
        let engine = &self.engine;
        let mut removed = Removed::new();
        engine.flights.land(&key, &flight, outcome, || {
            if let Some(local) = engine.local.as_ref().filter(|_| engine.is_enabled()) {
                removed = write(local, &key);
            }
        }) && !flight.has_invalidated_tag()
    }

    /// Ends the flight with an entry that was found, not loaded.
    pub(super) fn share(mut self, entry: Arc<Entry>, source: Source, now: Time) -> Turn {
        let outcome = match entry.meta.is_fresh(now) {
            true => Outcome::Value(Arc::clone(&entry)),
            false => Outcome::Stale(Arc::clone(&entry)),
        };
        if let Source::Backend = source {
            self.land(outcome, |local, _| local.insert(&entry));
        } else {
            self.land(outcome, |_, _| Removed::new());
        }
        answer(entry, source, now)
    }

    pub(super) fn filtered(mut self) -> Turn {
        self.land(Outcome::Filtered, Local::remove);
        Turn::Filtered
    }

    /// The lifetime of the value that this load gave.
    pub fn describe(&self, value: &Value, now: Time) -> Meta {
        let mut meta = self.engine.describe(&*self.rules, value, now);
        meta.tags = self.tags();
        meta.checked_until.set(self.engine.checked_until(self.began_at));
        meta
    }

    /// Stores a loaded value under the lease, then locally, and answers the waiters.
    ///
    /// This ends the load, but only borrows it: taking `self` would copy it into the future again.
    pub async fn store(&mut self, entry: &Arc<Entry>, now: Time) {
        let worth_keeping = entry.meta.is_kept(now);
        let mut fenced = false;
        if let Some((lease, stamp)) = self.lease.take() {
            match worth_keeping.then(|| self.engine.record(&*self.rules, entry)).flatten() {
                Some(mut record) => {
                    record.stamp = stamp;
                    self.extend(self.engine.process.settings.timeout);
                    // A tag's invalidation leaves the lease alone, so the store proves nothing
                    // about tags.
                    let vouched_at = if stamp == 0 { now } else { self.began_at };
                    match Box::pin(lease.store(&record)).await {
                        Ok(true) => {
                            entry.meta.checked_until.set(self.engine.checked_until(vouched_at));
                        }
                        Ok(false) => fenced = true,
                        Err(_) => self.engine.counters().backend_errors.increment(),
                    }
                }
                None => lease.discard_record(),
            }
        }
        let keeps = worth_keeping && !fenced;
        let attached = self.land(Outcome::Value(Arc::clone(entry)), |local, key| {
            if keeps { local.insert(entry) } else { local.remove(key) }
        });
        if fenced || !attached {
            self.engine.counters().fenced_stores.increment();
        }
    }

    /// Ends a load that gave an error, and returns the stale value to serve in its place.
    ///
    /// It awaits nothing, so the caller's future stays `Send` when the error is not.
    pub fn fail(mut self, error: Option<SharedError>, is_failure: bool) -> Option<Arc<Entry>> {
        if is_failure {
            let stale = self.stale();
            self.land(Outcome::Failed(error), |_, _| Removed::new());
            return stale;
        }
        if let Some((lease, _)) = self.lease.take() {
            lease.discard_record();
        }
        self.land(Outcome::Answered(error), Local::remove);
        None
    }

    /// Ends a load that was not let in, and returns the stale value to serve in its place.
    pub fn refuse(mut self, refusal: Refusal) -> Option<Arc<Entry>> {
        let stale = self.stale();
        // The waiters would be refused too, one round trip at a time. A deadline is each one's own.
        if refusal == Refusal::BreakerOpen {
            self.land(Outcome::Refused(refusal), |_, _| Removed::new());
        }
        stale
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.land(Outcome::Abandoned, |_, _| Removed::new());
    }
}
