//! The two parts in a flight: its leader, who loads, and its waiters.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::eviction::{Chosen, Eviction};
use super::flights::{Flight, FlightId, FlightTerms, Waiters};
use super::removed::Removed;
use super::slot::Slot;
use super::tier::Tier;
use crate::clock::{Clock, Time};
use crate::deps::{Dependencies, Serial};
use crate::entry::Entry;
use crate::key::Key;

pub(crate) enum Start<'a, O, E: Eviction = Chosen> {
    /// The key's copy will do.
    Found(Arc<Entry>),
    Wait(Waiter<'a, O, E>),
    Lead {
        flight: FlightGuard<'a, O, E>,
        /// The copy that would not do.
        copy: Option<Arc<Entry>>,
        /// Whether the key has a flight for another digest or function too.
        has_rival: bool,
    },
}

impl<O, E: Eviction> Tier<O, E> {
    /// Finds the key's copy if that `is_usable`, or else joins its flight, or else starts one. It is
    /// one step, so no flight can end between the look at the copy and the start.
    #[inline(always)]
    pub fn start(
        &self,
        key: &Key,
        terms: FlightTerms,
        now: Time,
        is_usable: impl FnOnce(&Entry) -> bool,
    ) -> Start<'_, O, E> {
        let hash = self.hash(key.as_ref());
        let mut shard = self.lock(hash);
        let found = shard.data().find(hash as u32, |entry| entry.key() == key.as_ref());
        let copy = match found.map(|(bucket, entry)| (bucket.id, Arc::clone(entry))) {
            Some((id, entry)) if is_usable(&entry) => {
                drop(shard);
                self.note_read(hash, id, &entry);
                return Start::Found(entry);
            }
            unusable => unusable.map(|(_, entry)| entry),
        };
        let flights = &mut shard.private().flights;
        let mut has_rival = false;
        if !flights.is_empty() {
            if let Some(flight) = flights.joinable(hash, key, &terms, now) {
                let (id, waiters) = flight.join();
                let FlightTerms { wants_fresh, refresh, .. } = flight.terms;
                return Start::Wait(Waiter {
                    tier: self,
                    id,
                    waiters,
                    leader_wants_fresh: wants_fresh,
                    leader_refresh: refresh,
                });
            }
            has_rival = flights.has(hash, key);
        }
        let flight = FlightGuard { tier: self, id: flights.start(hash, key, terms), stale: None };
        Start::Lead { flight, copy, has_rival }
    }

    /// `None` once the flight has left its shard.
    fn with_flight<R>(&self, id: FlightId, visit: impl FnOnce(&mut Flight<O>) -> R) -> Option<R> {
        self.lock(id.hash).private().flights.get(id).map(visit)
    }

    /// `write` is given the key's slot only if the flight may store.
    #[inline]
    fn end_flight(
        &self,
        id: FlightId,
        outcome: impl FnOnce() -> Option<O>,
        write: impl FnOnce(&mut Slot<'_, '_, O, E>) -> bool,
    ) -> bool {
        // Dropped last, so that a value's slow `Drop` holds up no waiter.
        let mut removed = Removed::default();
        let mut slot = self.slot_for(id.hash, &mut removed);
        let Some(flight) = slot.flights().get(id) else { return false };
        let may_write = flight.is_attached && !flight.terms.dependencies.have_changed();
        let waiters = flight.waiters.take().inspect(|waiters| {
            // Set under the lock, so that a waiter finds either the flight or its outcome.
            waiters.outcome.get_or_init(outcome);
            waiters.last_stale.get_or_init(|| flight.stale.take());
        });
        slot.flights().remove(id);
        let has_written = may_write && write(&mut slot);
        slot.unlock();
        if let Some(waiters) = waiters {
            waiters.completed.notify_waiters();
        }
        has_written
    }
}

/// The right to load a key for all callers in this process. Dropping it, on cancellation or a panic,
/// makes the waiters start again, and one of them leads.
pub(crate) struct FlightGuard<'a, O, E: Eviction = Chosen> {
    tier: &'a Tier<O, E>,
    id: FlightId,
    stale: Option<Arc<Entry>>,
}

/// A [`FlightGuard`] that borrows nothing, on its way to another task. Its flight goes on until it is
/// resumed.
pub(crate) struct ParkedFlight {
    id: FlightId,
    stale: Option<Arc<Entry>>,
}

impl ParkedFlight {
    pub fn resume<O>(self, tier: &Tier<O>) -> FlightGuard<'_, O> {
        FlightGuard { tier, id: self.id, stale: self.stale }
    }
}

impl<O, E: Eviction> FlightGuard<'_, O, E> {
    #[inline]
    pub fn park(mut self) -> ParkedFlight {
        let parked = ParkedFlight { id: self.id, stale: self.stale.take() };
        // It owns nothing more, and its `Drop` would end the flight.
        std::mem::forget(self);
        parked
    }

    /// Its key's [`Tier::hash`].
    #[inline]
    pub fn key_hash(&self) -> u64 {
        self.id.hash
    }

    /// What its callers get if the load fails, or if they are refused.
    #[inline]
    pub fn stale(&self) -> Option<&Arc<Entry>> {
        self.stale.as_ref()
    }

    pub fn set_stale(&mut self, stale: Option<Arc<Entry>>) {
        if stale.is_some() || self.stale.is_some() {
            self.tier.with_flight(self.id, |flight| flight.stale.clone_from(&stale));
            self.stale = stale;
        }
    }

    /// Once its load has made a cached call, nobody may join it after that one's invalidation.
    pub fn set_inputs(&self, inputs: &Arc<Dependencies>) {
        let inputs = Some(Arc::clone(inputs));
        self.tier.with_flight(self.id, |flight| flight.terms.dependencies.inputs = inputs);
    }

    pub fn set_accepts_stale(&self, accepts_stale: bool) {
        self.tier.with_flight(self.id, |flight| flight.accepts_stale = accepts_stale);
    }

    pub fn set_overdue_at(&self, time: Time) {
        self.tier.with_flight(self.id, |flight| flight.terms.overdue_at = time);
    }

    /// Ends the flight, and gives any waiters the `outcome`. `write` runs in the same step, unless an
    /// invalidation has overtaken the flight. The result is that of `write`, or false.
    #[inline]
    pub fn complete(
        self,
        outcome: impl FnOnce() -> O,
        write: impl FnOnce(&mut Slot<'_, '_, O, E>) -> bool,
    ) -> bool {
        let tier = self.tier;
        let parked = self.park();
        tier.end_flight(parked.id, || Some(outcome()), write)
    }
}

impl<O, E: Eviction> Drop for FlightGuard<'_, O, E> {
    fn drop(&mut self) {
        self.tier.end_flight(self.id, || None, |_| true);
    }
}

/// A caller that has joined another's flight.
pub(crate) struct Waiter<'a, O, E: Eviction = Chosen> {
    tier: &'a Tier<O, E>,
    id: FlightId,
    waiters: Arc<Waiters<O>>,
    pub leader_wants_fresh: bool,
    pub leader_refresh: Option<Serial>,
}

impl<O: Clone, E: Eviction> Waiter<'_, O, E> {
    /// `None` if the leader leaves, the flight becomes overdue, or `deadline` comes first.
    pub async fn outcome(&self, clock: &Clock, deadline: Time) -> Option<O> {
        loop {
            let completed = self.waiters.completed.notified();
            if let Some(outcome) = self.waiters.outcome.get() {
                return outcome.clone();
            }
            let Some(overdue_at) = self.tier.with_flight(self.id, |it| it.terms.overdue_at) else {
                return self.waiters.outcome.get()?.clone();
            };
            let until = deadline.min(overdue_at);
            if clock.now() >= until {
                return None;
            }
            clock.before(until, completed).await;
        }
    }

    /// The leader's stale value.
    pub fn stale(&self) -> Option<Arc<Entry>> {
        let in_flight = self.tier.with_flight(self.id, |flight| flight.stale.clone());
        in_flight.or_else(|| self.waiters.last_stale.get().cloned())?
    }

    /// Whether a caller that has seen `failures` loads fail may load beside the leader. The number
    /// that do doubles with each failure, so a crowd drains quickly and never stampedes.
    pub fn may_load_too(&self, failures: u32) -> bool {
        failures > 1
            && self.waiters.extra_loaders.fetch_add(1, Relaxed) + 1
                < 2usize.saturating_pow(failures - 1)
    }
}
