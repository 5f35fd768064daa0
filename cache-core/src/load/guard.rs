//! One key that is about to be loaded, with all that its load holds.

use std::sync::Arc;
use std::time::Duration;

use crate::clock::Time;
use crate::context::AuditNotes;
use crate::deps::{DependencyGroups, WatchedSource};
use crate::engine::{CopyChange, Outcome, OwnedQuery, Query};
use crate::entry::Entry;
use crate::error::Refusal;
use crate::invalidate::Transaction;
use crate::local::{FlightGuard, ParkedFlight};
use crate::records::{LeaseGuard, SharedValidation, Stored};

/// Dropping it, on cancellation or a panic, hands the key to a waiter, here or in another process.
///
/// It is boxed, since every step moves it.
pub(crate) type LoadGuard<'a> = Box<KeyLoad<'a>>;

pub(crate) struct KeyLoad<'a> {
    pub query: Query<'a>,
    /// A load without one stores nothing, and answers nobody else.
    pub flight: Option<FlightGuard<'a, Outcome>>,
    /// A load without one stores only locally.
    pub lease: Option<Box<LeaseGuard>>,
    pub dependencies: DependencyGroups,
    /// Its value will be no older than this.
    pub began_at: Time,
    pub purpose: Purpose,
    pub surroundings: Option<Box<Surroundings>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// A caller has found nothing that it accepts.
    Miss,
    /// The backend is down and can't confirm the flight's stale value, so the origin is asked instead.
    /// Its caller has that copy to return, so it is paced, and waits for no permit.
    Recheck,
    /// `seawall::refresh`.
    Refresh,
    /// `refresh_ahead`, for a key that was last read then. It may be a recheck too.
    Ahead { last_read: Time, is_recheck: bool },
}

/// What a load must know of the frames around its caller.
pub(crate) struct Surroundings {
    pub transaction: Option<Arc<Transaction>>,
    /// Whether another load depends on it.
    pub is_nested: bool,
    pub audit: Option<Arc<AuditNotes>>,
    /// Sources of that load, whose tokens no claim has taken.
    pub lacking_tokens: Vec<Arc<WatchedSource>>,
}

impl KeyLoad<'_> {
    pub fn stale(&self) -> Option<Arc<Entry>> {
        self.flight.as_ref()?.stale().cloned()
    }

    #[inline]
    pub fn is_recheck(&self) -> bool {
        matches!(self.purpose, Purpose::Recheck | Purpose::Ahead { is_recheck: true, .. })
    }

    pub(super) fn transaction(&self) -> Option<&Arc<Transaction>> {
        self.surroundings.as_ref()?.transaction.as_ref()
    }

    /// Keeps its flight and its lease through a wait of this length, and one load after it.
    pub(super) fn hold_through(&self, wait: Duration) {
        let engine = self.query.engine;
        self.hold_until(engine.clock().now() + wait + engine.policy.load_timeout);
    }

    pub(super) fn hold_until(&self, time: Time) {
        if let Some(flight) = &self.flight {
            flight.set_overdue_at(time);
        }
        if let Some(lease) = &self.lease {
            lease.held.renew_until(time);
        }
    }

    /// Ends its flight, and lets its lease go. False if an invalidation has overtaken the flight.
    #[inline]
    pub(super) fn complete(
        self,
        outcome: impl FnOnce() -> Outcome,
        change: CopyChange<'_>,
    ) -> bool {
        let Some(flight) = self.flight else { return true };
        self.query.engine.complete(flight, self.query.key(), outcome, change)
    }

    /// Uses up its lease.
    pub(super) async fn store_in_backend(
        &mut self,
        entry: &Entry,
        shared: &SharedValidation,
        now: Time,
    ) -> Stored {
        let engine = self.query.engine;
        self.hold_through(engine.process.settings.timeout);
        let Some(lease) = self.lease.take() else { return Stored::No };
        let stored = lease.store(self.query, entry, &self.dependencies, shared, now).await;
        // The store shows that the key was not invalidated until now. A dependency may have been, since
        // that takes no lease away, so a copy that has any still counts from the start of its load.
        if stored == Stored::Yes {
            let confirmed_at = if self.dependencies.is_empty() { now } else { self.began_at };
            entry.meta.checked_until.set(engine.lifetimes.checked_until(confirmed_at));
        }
        stored
    }

    /// For a load that was not admitted.
    pub(super) fn refuse(self, refusal: Refusal) -> Outcome {
        let outcome = Outcome::Refused(refusal, self.stale());
        // Otherwise each waiter in turn would lead, ask the backend, and meet the same open breaker.
        if refusal == Refusal::BreakerOpen {
            self.complete(|| outcome.clone(), CopyChange::Leave);
        }
        outcome
    }

    pub fn park(self) -> ParkedLoad {
        ParkedLoad {
            query: self.query.to_owned(),
            held: Held {
                flight: self.flight.map(FlightGuard::park),
                lease: self.lease,
                dependencies: self.dependencies,
                began_at: self.began_at,
                purpose: self.purpose,
                surroundings: self.surroundings,
            },
        }
    }
}

/// A [`LoadGuard`] that borrows nothing, on its way to another task. Dropping it does the same.
pub(crate) struct ParkedLoad {
    query: OwnedQuery,
    held: Held,
}

struct Held {
    flight: Option<ParkedFlight>,
    lease: Option<Box<LeaseGuard>>,
    dependencies: DependencyGroups,
    began_at: Time,
    purpose: Purpose,
    surroundings: Option<Box<Surroundings>>,
}

impl Held {
    fn take<'a>(&mut self, query: Query<'a>) -> LoadGuard<'a> {
        Box::new(KeyLoad {
            query,
            flight: self.flight.take().map(|parked| parked.resume(&query.engine.local)),
            lease: self.lease.take(),
            dependencies: std::mem::take(&mut self.dependencies),
            began_at: self.began_at,
            purpose: self.purpose,
            surroundings: self.surroundings.take(),
        })
    }
}

impl ParkedLoad {
    /// The guard takes all that this holds.
    pub fn resume(&mut self) -> LoadGuard<'_> {
        self.held.take(self.query.query())
    }

    /// The same for the call that parked it.
    pub fn give_back<'a>(mut self, query: Query<'a>) -> LoadGuard<'a> {
        self.held.take(query)
    }
}

impl Drop for ParkedLoad {
    fn drop(&mut self) {
        drop(self.resume());
    }
}
