//! What a request does while it leads its key's flight.

use std::sync::Arc;
use std::time::Duration;

use super::observer::Status;
use super::outcome::{Loaded, Outcome};
use super::request::Request;
use crate::clock::Time;
use crate::deps::{Basis, Lineage, Moment};
use crate::entry::Entry;

/// What landing a flight does to the key's local copy.
pub(super) enum LocalCopy<'e> {
    Leave,
    Remove,
    Store(&'e Arc<Entry>),
    /// As a `put` does: what was computed from the old copy ends too.
    Replace(&'e Arc<Entry>),
}

impl Request<'_> {
    pub(super) fn stale(&self) -> Option<Arc<Entry>> {
        self.flight.as_ref()?.stale()
    }

    pub(super) fn set_stale(&mut self, stale: Option<Arc<Entry>>) {
        if let Some(flight) = &mut self.flight {
            flight.set_stale(stale);
        }
    }

    /// Keeps its flight and its lease through a wait of this length, and one load after it.
    pub(super) fn hold_through(&self, wait: Duration) {
        self.set_overdue_at(self.engine.clock().now() + wait + self.engine.policy.load_timeout);
    }

    pub(super) fn set_overdue_at(&self, time: Time) {
        if let Some(flight) = &self.flight {
            flight.set_overdue_at(time);
        }
        if let Some(lease) = &self.lease {
            lease.held.renew_until(time);
        }
    }

    /// Once its load has made a cached call, later callers must not join after that one's
    /// invalidation.
    pub(super) fn rest_on(&mut self, lineage: &Arc<Lineage>) {
        self.basis = Some(Basis::with_lineage(self.basis.as_deref(), lineage, self.began_at));
        if let Some(flight) = &self.flight {
            flight.set_basis(self.basis.clone());
        }
    }

    /// Its body has ended.
    #[inline]
    pub(super) fn end_load(&mut self, began: Moment, has_failed: bool) {
        self.began_at = began.time;
        if let Some(grant) = &self.lease {
            self.basis = self.basis_with(&grant.tag_tokens);
        }
        self.keep_load_private();
        if let Some(tracker) = &self.tracker {
            if self.engine.client().is_none() && self.engine.scope.in_backend {
                // No record will show how old its value is, to the loads that read it later.
                self.basis = Some(Basis::changed(self.basis.as_deref(), began.time, |it| {
                    it.began_at = began.time
                }));
            }
            tracker.loaded(&self.loaded(began, has_failed));
        }
        if self.observed.is_some() {
            let is_unused = self.bypasses_cache || self.is_private() || !self.engine.is_enabled();
            self.observe(if is_unused { Status::Bypassed } else { Status::Loaded }, None);
        }
    }

    pub(super) fn loaded(&self, began: Moment, has_failed: bool) -> Loaded {
        let (basis, record) = (self.basis.clone(), self.short_token());
        Loaded { began, basis, record, has_failed, deadline: Time::NEVER }
    }

    #[inline]
    pub(super) fn short_token(&self) -> u32 {
        self.lease.as_ref().map_or(0, |grant| grant.held.token().short())
    }

    /// Ends the flight, gives any waiters the outcome, and lets the lease go. Returns false only
    /// if an invalidation has overtaken the flight, and then leaves the local copy alone.
    #[inline]
    pub(super) fn land(&mut self, outcome: impl FnOnce() -> Outcome, copy: LocalCopy<'_>) -> bool {
        let Self { engine, key, flight: Some(flight), .. } = self else {
            return true;
        };
        if let LocalCopy::Store(entry) | LocalCopy::Replace(entry) = copy {
            engine.check_weight(entry);
        }
        // Dropped when this returns, outside the flight's lock.
        let mut removed = Default::default();
        let write = || match copy {
            LocalCopy::Leave => {}
            LocalCopy::Remove => engine.set_copy(key, None, &mut removed),
            LocalCopy::Store(entry) => engine.set_copy(key, Some(entry), &mut removed),
            LocalCopy::Replace(entry) => engine.replace_copy(entry, &mut removed),
        };
        let was_attached = flight.land(|| Some(outcome()), write);
        self.let_go();
        was_attached
    }

    /// Gives up the flight and the lease. If the flight has not landed, a waiter takes over.
    #[inline]
    pub(super) fn let_go(&mut self) {
        (self.flight, self.lease) = (None, None);
    }
}
