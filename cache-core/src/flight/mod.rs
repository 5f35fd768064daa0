//! Single flight, which is also the fence within a process.
//!
//! A flight is **attached** from its start until its key is invalidated. Only while it is attached
//! can callers join it, and only then may it write to the local tier. The check and the write hold
//! one lock, so this can't happen:
//!
//! ```text
//! load:       still attached? yes                               store the old value
//! invalidate:                     detach, remove copy, return
//! ```
//!
//! Callers whose keys encode alike, but who differ in their digest or function, get a flight each.
//!
//! A flight lives in its table, and allocates nothing until a second caller joins it.

#[cfg(test)]
mod tests;

use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock};

use hashbrown::HashTable;
use tokio::sync::Notify;

use crate::clock::{Clock, Time};
use crate::deps::{Basis, Serial};
use crate::entry::Entry;
use crate::key::Key;
use crate::sync::atomic::{AtomicUsize, Ordering};
use crate::sync::{Mutex, RandomState};

const SHARDS: usize = 8;

/// One cache's flights. `O` is the outcome that a leader gives its waiters.
pub(crate) struct Flights<O> {
    shards: Box<[Shard<O>]>,
    hasher: RandomState,
}

#[repr(align(64))]
struct Shard<O>(Mutex<Table<O>>);

struct Table<O> {
    /// Attached flights, and detached ones that have waiters.
    flights: HashTable<Flight<O>>,
    last_id: u64,
}

struct Flight<O> {
    key: Key,
    id: u64,
    is_attached: bool,
    terms: Terms,
    /// True while the leader asks the backend, and would accept a stale value from it. A reload
    /// must replace this flight, not join it, or constant reads would starve the reload.
    accepts_stale: bool,
    /// What a waiter gets if it is refused. The leader owns it too, so its value is never dropped
    /// under the table's lock.
    stale: Option<Arc<Entry>>,
    waiters: Option<Arc<Waiters<O>>>,
}

/// What a flight starts with.
pub(crate) struct Terms {
    /// Once this has changed, the flight counts as detached.
    pub basis: Option<Arc<Basis>>,
    /// False for a caller under a background strategy, which takes a stale value if there is one.
    pub wants_fresh: bool,
    /// For a refresh, the process's event at its start. It joins only another refresh.
    pub refresh: Option<Serial>,
    /// When it stops holding others back.
    pub overdue_at: Time,
}

struct Waiters<O> {
    /// `None` inside if the leader left.
    outcome: OnceLock<Option<O>>,
    /// The flight's stale value when it ended, for a waiter whose deadline came with the leader's.
    last_stale: OnceLock<Option<Arc<Entry>>>,
    landed: Notify,
    extra_loaders: AtomicUsize,
}

pub(crate) enum Role<'a, O> {
    Leader(Leader<'a, O>),
    Waiter(Waiter<'a, O>),
}

impl<O> Flights<O> {
    pub fn new() -> Self {
        let shard = |_| Shard(Mutex::new(Table { flights: HashTable::new(), last_id: 0 }));
        Self { shards: (0..SHARDS).map(shard).collect(), hasher: RandomState::default() }
    }

    #[inline]
    pub fn hash(&self, key: &Key) -> u64 {
        self.hasher.hash_one(key)
    }

    #[inline]
    fn locate(&self, key: &Key) -> (&Mutex<Table<O>>, u64) {
        let hash = self.hash(key);
        (self.shard(hash), hash)
    }

    #[inline]
    fn shard(&self, hash: u64) -> &Mutex<Table<O>> {
        &self.shards[(hash >> 32) as usize % SHARDS].0
    }

    pub fn unpark(&self, Parked { hash, id, stale }: Parked) -> Leader<'_, O> {
        let place = Place { shard: self.shard(hash), hash, id };
        Leader { place, has_rival: false, stale, is_over: false }
    }

    /// Joins the key's flight, or starts one on these terms.
    #[inline]
    pub fn join(&self, key: Key, terms: Terms, now: Time) -> Role<'_, O> {
        let (shard, hash) = self.locate(&key);
        let mut table = shard.lock();
        let mut has_rival = false;
        if !table.flights.is_empty() {
            if let Some(waiter) = table.join(&key, (shard, hash), &terms, now) {
                return Role::Waiter(waiter);
            }
            has_rival = table.flights.find(hash, |it| it.is_attached && it.key == key).is_some();
        }
        table.last_id += 1;
        let id = table.last_id;
        let flight = Flight {
            key,
            id,
            is_attached: true,
            terms,
            accepts_stale: false,
            stale: None,
            waiters: None,
        };
        table.flights.insert_unique(hash, flight, |it| self.hash(&it.key));
        Role::Leader(Leader {
            place: Place { shard, hash, id },
            has_rival,
            stale: None,
            is_over: false,
        })
    }

    pub fn has(&self, key: &Key) -> bool {
        let (shard, hash) = self.locate(key);
        shard.lock().flights.find(hash, |it| it.is_attached && it.key == *key).is_some()
    }

    /// Detaches the key's flights and runs `write`, as one step.
    pub fn detach(&self, key: &Key, write: impl FnOnce()) {
        let (shard, hash) = self.locate(key);
        let mut table = shard.lock();
        table.detach(hash, |flight| flight.key == *key);
        write();
    }

    /// Runs `write` under the key's lock, and leaves its flights alone.
    pub fn hold(&self, key: &Key, write: impl FnOnce()) {
        let _table = self.locate(key).0.lock();
        write();
    }

    pub fn detach_all(&self) {
        for Shard(shard) in &self.shards {
            shard.lock().flights.retain(|flight| {
                flight.is_attached = false;
                flight.waiters.is_some()
            });
        }
    }
}

impl Terms {
    fn has_changed(&self) -> bool {
        self.basis.as_ref().is_some_and(|basis| basis.has_changed())
    }

    /// Whether the two callers want the same value.
    fn is_for(&self, other: &Self) -> bool {
        let (own, other) = (self.basis.as_deref(), other.basis.as_deref());
        Basis::function_of(own) == Basis::function_of(other)
            && own.is_none_or(|own| own.is_for(|| other?.digest))
    }
}

impl<O> Table<O> {
    /// Joins the key's flight. One that can't be joined is detached, to be replaced.
    fn join<'a>(
        &mut self,
        key: &Key,
        (shard, hash): (&'a Mutex<Self>, u64),
        terms: &Terms,
        now: Time,
    ) -> Option<Waiter<'a, O>> {
        let is_same = |it: &Flight<O>| it.key == *key && it.terms.is_for(terms);
        let flight = self.flights.find_mut(hash, |it| it.is_attached && is_same(it))?;
        let is_overdue = now >= flight.terms.overdue_at;
        let wants_less = (terms.wants_fresh && flight.accepts_stale)
            || (terms.refresh.is_some() && flight.terms.refresh.is_none());
        if is_overdue || flight.terms.has_changed() || wants_less {
            self.detach(hash, is_same);
            return None;
        }
        Some(Waiter {
            place: Place { shard, hash, id: flight.id },
            waiters: Arc::clone(flight.waiters.get_or_insert_with(Waiters::new)),
            leader_wants_fresh: flight.terms.wants_fresh,
            leader_refresh: flight.terms.refresh,
        })
    }

    fn detach(&mut self, hash: u64, matches: impl Fn(&Flight<O>) -> bool) {
        while let Ok(mut found) = self.flights.find_entry(hash, |it| it.is_attached && matches(it))
        {
            match found.get().waiters {
                Some(_) => found.get_mut().is_attached = false,
                None => drop(found.remove()),
            }
        }
    }
}

impl<O> Waiters<O> {
    fn new() -> Arc<Self> {
        let (outcome, last_stale, landed) = (OnceLock::new(), OnceLock::new(), Notify::new());
        Arc::new(Self { outcome, last_stale, landed, extra_loaders: AtomicUsize::new(0) })
    }
}

/// Where one flight is in the table.
struct Place<'a, O> {
    shard: &'a Mutex<Table<O>>,
    hash: u64,
    id: u64,
}

impl<O> Place<'_, O> {
    /// `None` once the flight has left the table.
    fn with<R>(&self, visit: impl FnOnce(&mut Flight<O>) -> R) -> Option<R> {
        self.shard.lock().flights.find_mut(self.hash, |flight| flight.id == self.id).map(visit)
    }
}

/// The guard of the caller that loads. Dropping it, on cancellation or a panic, makes the waiters
/// join again, and one of them leads.
pub(crate) struct Leader<'a, O> {
    place: Place<'a, O>,
    /// Whether the key had a flight for another digest when this one began.
    pub has_rival: bool,
    stale: Option<Arc<Entry>>,
    is_over: bool,
}

/// A [`Leader`] that borrows nothing, on its way to another task. Its flight goes on until it is
/// given to [`Flights::unpark`].
pub(crate) struct Parked {
    hash: u64,
    id: u64,
    stale: Option<Arc<Entry>>,
}

impl<O> Leader<'_, O> {
    pub fn park(mut self) -> Parked {
        self.is_over = true;
        Parked { hash: self.place.hash, id: self.place.id, stale: self.stale.take() }
    }

    /// Its key's [`Flights::hash`].
    #[inline]
    pub fn key_hash(&self) -> u64 {
        self.place.hash
    }

    /// What its callers get if the load fails, or if they are refused.
    pub fn stale(&self) -> Option<Arc<Entry>> {
        self.stale.clone()
    }

    pub fn set_stale(&mut self, stale: Option<Arc<Entry>>) {
        if stale.is_some() || self.stale.is_some() {
            self.place.with(|flight| flight.stale.clone_from(&stale));
            self.stale = stale;
        }
    }

    pub fn set_basis(&self, basis: Option<Arc<Basis>>) {
        self.place.with(|flight| flight.terms.basis = basis);
    }

    pub fn set_accepts_stale(&self, accepts_stale: bool) {
        self.place.with(|flight| flight.accepts_stale = accepts_stale);
    }

    pub fn set_overdue_at(&self, time: Time) {
        self.place.with(|flight| flight.terms.overdue_at = time);
    }

    /// Ends the flight, and gives any waiters the `outcome`. `write` runs only if the flight is
    /// still attached and its basis has not changed, which the result tells.
    #[inline]
    pub fn land(&mut self, outcome: impl FnOnce() -> Option<O>, write: impl FnOnce()) -> bool {
        self.is_over = true;
        let Place { shard, hash, id } = self.place;
        let mut table = shard.lock();
        let Ok(found) = table.flights.find_entry(hash, |it| it.id == id) else {
            return false;
        };
        let (flight, _) = found.remove();
        let may_write = flight.is_attached && !flight.terms.has_changed();
        if may_write {
            write();
        }
        if table.flights.is_empty() && table.flights.capacity() > 32 {
            table.flights = HashTable::new();
        }
        if let Some(waiters) = &flight.waiters {
            // Set under the lock, so that a waiter finds either the flight or its outcome.
            waiters.outcome.get_or_init(outcome);
            waiters.last_stale.get_or_init(|| flight.stale);
            drop(table);
            waiters.landed.notify_waiters();
        }
        may_write
    }
}

impl<O> Drop for Leader<'_, O> {
    #[inline]
    fn drop(&mut self) {
        if !self.is_over {
            self.land(|| None, || ());
        }
    }
}

/// A caller that has joined another's flight.
pub(crate) struct Waiter<'a, O> {
    place: Place<'a, O>,
    waiters: Arc<Waiters<O>>,
    pub leader_wants_fresh: bool,
    pub leader_refresh: Option<Serial>,
}

impl<O: Clone> Waiter<'_, O> {
    /// `None` if the leader leaves, the flight becomes overdue, or `deadline` comes first.
    pub async fn outcome(&self, clock: &Clock, deadline: Time) -> Option<O> {
        loop {
            let landed = self.waiters.landed.notified();
            if let Some(outcome) = self.waiters.outcome.get() {
                return outcome.clone();
            }
            let Some(overdue_at) = self.place.with(|flight| flight.terms.overdue_at) else {
                return self.waiters.outcome.get()?.clone();
            };
            let until = deadline.min(overdue_at);
            if clock.now() >= until {
                return None;
            }
            clock.before(until, landed).await;
        }
    }

    /// The leader's stale value.
    pub fn stale(&self) -> Option<Arc<Entry>> {
        let in_flight = self.place.with(|flight| flight.stale.clone());
        in_flight.or_else(|| self.waiters.last_stale.get().cloned())?
    }

    /// Whether a caller that has seen `failures` loads fail may load beside the leader. The number
    /// that do doubles with each failure, so a crowd drains quickly and never stampedes.
    pub fn may_load_too(&self, failures: u32) -> bool {
        failures > 1
            && self.waiters.extra_loaders.fetch_add(1, Ordering::Relaxed) + 1
                < 2usize.saturating_pow(failures - 1)
    }
}
