//! One shard's flights. A flight is one key's load in progress, which other callers wait for.
//!
//! It is also the fence within a process. A flight is **attached** until its key is invalidated. Only
//! then can callers join it, and only then may it store. The check and the store hold one lock, so
//! this can't happen:
//!
//! ```text
//! load:       still attached? yes                               store the old value
//! invalidate:                     detach, remove copy, return
//! ```
//!
//! A flight allocates nothing until a second caller joins it.

use std::sync::{Arc, OnceLock};

use hashbrown::HashTable;
use tokio::sync::Notify;

use crate::clock::Time;
use crate::deps::{DependencyGroups, Serial};
use crate::entry::Entry;
use crate::key::{FunctionId, Key};
use crate::sync::atomic::AtomicUsize;

/// `O` is the outcome that a leader gives its waiters.
pub(super) struct Flights<O> {
    /// Attached flights, and detached ones that have waiters. A shard seldom has two, and the first
    /// is quicker to start and end outside the table.
    first: Option<Flight<O>>,
    others: HashTable<Flight<O>>,
    last_number: u64,
}

/// Finds one flight.
#[derive(Clone, Copy)]
pub(super) struct FlightId {
    /// Of its key.
    pub hash: u64,
    number: u64,
}

pub(super) struct Flight<O> {
    id: FlightId,
    key: Key,
    pub is_attached: bool,
    pub terms: FlightTerms,
    /// True while the leader asks the backend, and would accept a stale value from it. A reload
    /// must replace this flight, not join it, or constant reads would starve the reload.
    pub accepts_stale: bool,
    /// What a waiter gets if it is refused. The leader owns it too, so its value is never dropped
    /// under the lock.
    pub stale: Option<Arc<Entry>>,
    pub waiters: Option<Arc<Waiters<O>>>,
}

/// What decides whether one caller may join another's flight.
pub(crate) struct FlightTerms {
    /// Callers whose keys encode alike, but who differ in one of these two, get a flight each.
    pub digest: Option<u64>,
    pub function: FunctionId,
    /// Once one of them has changed, the flight counts as detached.
    pub dependencies: DependencyGroups,
    /// False for a caller under a background strategy, which takes a stale value if there is one.
    pub wants_fresh: bool,
    /// For a refresh, the process's event at its start. It joins only another refresh.
    pub refresh: Option<Serial>,
    /// When it stops holding others back.
    pub overdue_at: Time,
}

pub(super) struct Waiters<O> {
    /// `None` inside if the leader left.
    pub outcome: OnceLock<Option<O>>,
    /// The flight's stale value when it ended, for a waiter whose deadline came with the leader's.
    pub last_stale: OnceLock<Option<Arc<Entry>>>,
    pub completed: Notify,
    pub extra_loaders: AtomicUsize,
}

impl FlightTerms {
    fn wants_same_value_as(&self, other: &Self) -> bool {
        self.function == other.function
            && self.digest.zip(other.digest).is_none_or(|(own, other)| own == other)
    }
}

impl<O> Flight<O> {
    fn is_attached_for(&self, key: &Key) -> bool {
        self.is_attached && self.key == *key
    }

    /// True if it has no waiters, and so can be forgotten.
    fn detach(&mut self) -> bool {
        self.is_attached = false;
        self.waiters.is_none()
    }

    /// Adds a waiter.
    pub fn join(&mut self) -> (FlightId, Arc<Waiters<O>>) {
        let waiters = self.waiters.get_or_insert_with(|| {
            Arc::new(Waiters {
                outcome: OnceLock::new(),
                last_stale: OnceLock::new(),
                completed: Notify::new(),
                extra_loaders: AtomicUsize::new(0),
            })
        });
        (self.id, Arc::clone(waiters))
    }
}

impl<O> Default for Flights<O> {
    fn default() -> Self {
        Self { first: None, others: HashTable::new(), last_number: 0 }
    }
}

impl<O> Flights<O> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.first.is_none() && self.others.is_empty()
    }

    #[inline]
    fn find(&mut self, hash: u64, matches: impl Fn(&Flight<O>) -> bool) -> Option<&mut Flight<O>> {
        match &mut self.first {
            Some(first) if matches(first) => Some(first),
            _ => self.others.find_mut(hash, matches),
        }
    }

    pub fn has(&mut self, hash: u64, key: &Key) -> bool {
        self.find(hash, |flight| flight.is_attached_for(key)).is_some()
    }

    /// The flight that a caller on these terms is to join. One that won't do is detached, to be replaced.
    pub fn joinable(
        &mut self,
        hash: u64,
        key: &Key,
        terms: &FlightTerms,
        now: Time,
    ) -> Option<&mut Flight<O>> {
        let is_same =
            |it: &Flight<O>| it.is_attached_for(key) && it.terms.wants_same_value_as(terms);
        let flight = self.find(hash, is_same)?;
        let wants_less = (terms.wants_fresh && flight.accepts_stale)
            || (terms.refresh.is_some() && flight.terms.refresh.is_none());
        if now >= flight.terms.overdue_at || flight.terms.dependencies.have_changed() || wants_less
        {
            self.detach_matching(hash, is_same);
        }
        self.find(hash, is_same)
    }

    #[inline(always)]
    pub fn start(&mut self, hash: u64, key: &Key, terms: FlightTerms) -> FlightId {
        self.last_number += 1;
        let id = FlightId { hash, number: self.last_number };
        let flight = Flight {
            id,
            key: key.clone(),
            is_attached: true,
            terms,
            accepts_stale: false,
            stale: None,
            waiters: None,
        };
        match &mut self.first {
            Some(_) => _ = self.others.insert_unique(hash, flight, |flight| flight.id.hash),
            first => _ = first.get_or_insert(flight),
        }
        id
    }

    /// `None` once the flight has ended, or was detached with no waiters.
    #[inline]
    pub fn get(&mut self, id: FlightId) -> Option<&mut Flight<O>> {
        self.find(id.hash, |flight| flight.id.number == id.number)
    }

    #[inline]
    pub fn remove(&mut self, id: FlightId) {
        match &self.first {
            Some(first) if first.id.number == id.number => self.first = None,
            _ => self.remove_other(id),
        }
    }

    fn remove_other(&mut self, id: FlightId) {
        if let Ok(found) = self.others.find_entry(id.hash, |flight| flight.id.number == id.number) {
            found.remove();
        }
        if self.others.is_empty() && self.others.capacity() > 32 {
            self.others = HashTable::new();
        }
    }

    pub fn detach(&mut self, hash: u64, key: &Key) {
        self.detach_matching(hash, |flight| flight.is_attached_for(key));
    }

    fn detach_matching(&mut self, hash: u64, is_attached_match: impl Fn(&Flight<O>) -> bool) {
        while let Some(flight) = self.find(hash, &is_attached_match) {
            if flight.detach() {
                let id = flight.id;
                self.remove(id);
            }
        }
    }

    pub fn detach_all(&mut self) {
        self.first.take_if(Flight::detach);
        self.others.retain(|flight| !flight.detach());
    }
}
