//! One caller's request for one key: what it wants, how far it has come, and what it holds.

use std::sync::Arc;
use std::time::Duration;

use super::context;
use super::engine::Engine;
use super::outcome::Outcome;
use crate::client::{Client, HeldLease};
use crate::clock::Time;
use crate::entry::{Entry, Meta};
use crate::flight::Leader;
use crate::hooks::{AnyValueHooks, Cacheable};
use crate::key::{Key, KeyError, encode};
use crate::limits::WaitLimits;

/// A key and its tags, encoded. A request borrows them.
#[derive(Clone)]
pub(crate) struct Subject {
    pub key: Result<Key, KeyError>,
    /// Sorted.
    tags: Vec<Key>,
}

impl Subject {
    #[inline]
    pub fn new(key: Result<Key, KeyError>) -> Self {
        Self { key, tags: Vec::new() }
    }

    /// A tag that can't be encoded makes the key unusable too.
    pub fn set_tags(&mut self, tags: &[String], limit: usize) {
        match tags.iter().map(|tag| encode(tag, limit)).collect() {
            Ok(tags) => self.tags = tags,
            Err(error) => self.key = Err(error),
        }
        self.tags.sort();
        self.tags.dedup();
    }
}

/// Which entries answer a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Want {
    Fresh,
    /// One that `refresh_ahead` need not reload yet: it stays fresh for longer than this.
    FreshFor(Duration),
    /// A stale one too.
    Kept,
}

impl Want {
    pub fn is_met_by(self, meta: &Meta, now: Time) -> bool {
        match self {
            Self::Fresh => meta.is_fresh(now),
            Self::FreshFor(margin) => meta.is_fresh(now + margin),
            Self::Kept => meta.is_kept(now),
        }
    }
}

/// Where an answer came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Local,
    Backend,
    /// Another caller's flight.
    Flight,
}

/// The right to store in the backend.
pub(super) struct StampedLease {
    pub held: HeldLease,
    /// The digest of the key's tags from before the load.
    pub stamp: u64,
}

/// What landing a flight does to the key's local copy.
pub(super) enum LocalCopy<'e> {
    Leave,
    Remove,
    Store(&'e Arc<Entry>),
}

/// Dropping it, on cancellation or a panic, hands the key to a waiter, here or elsewhere.
pub(crate) struct Request<'a> {
    pub engine: &'a Arc<Engine>,
    pub values: &'a Arc<dyn AnyValueHooks>,
    pub key: &'a Key,
    pub tags: &'a [Key],
    pub want: Want,
    pub(super) wait: WaitLimits,
    /// If not, it gets `Decision::Busy` where it would wait for another's load.
    pub(super) waits_for_others: bool,

    /// It runs the body, and neither reads nor stores an entry.
    pub(super) bypasses_cache: bool,
    /// The fast path has just found no local copy that would answer it.
    pub(super) has_just_missed: bool,
    /// An open breaker refused it, and it had nothing to return.
    pub(super) waits_for_breaker: bool,
    /// How many loads it has waited for in vain.
    pub(super) failures: u32,
    /// A call counts once in the stats, however often it has to decide again.
    pub(super) is_counted: bool,
    /// When it last began to decide. What it loads is no older than this.
    pub(super) began_at: Time,

    /// Set while it leads the key's flight. A load without one stores nothing.
    pub(super) flight: Option<Leader<'a, Outcome>>,
    pub(super) lease: Option<Box<StampedLease>>,
}

impl<'a> Request<'a> {
    /// A request for a fresh value, which can't be refused. With an unusable key it is reported,
    /// and bypasses the cache.
    #[inline(always)]
    pub fn new(
        engine: &'a Arc<Engine>,
        values: &'a Arc<dyn AnyValueHooks>,
        subject: &'a Subject,
    ) -> Self {
        static UNUSED: Key = Key::Number(0);
        let key = subject.key.as_ref().inspect_err(|error| engine.report.unusable_key(error));
        let must_not_wait = context::holds_permit();
        Self {
            engine,
            values,
            key: key.unwrap_or(&UNUSED),
            tags: &subject.tags,
            want: Want::Fresh,
            wait: WaitLimits { can_be_refused: false, deadline: Time::NEVER, must_not_wait },
            waits_for_others: true,
            bypasses_cache: key.is_err(),
            has_just_missed: false,
            waits_for_breaker: false,
            failures: 0,
            is_counted: key.is_err(),
            began_at: Time::ZERO,
            flight: None,
            lease: None,
        }
    }

    pub(super) fn subject(&self) -> Subject {
        Subject { key: Ok(self.key.clone()), tags: self.tags.to_vec() }
    }

    /// For a caller that has a fallback. `max_wait` counts from now.
    pub(super) fn allow_refusal(&mut self) {
        self.wait.can_be_refused = true;
        if let Some(max_wait) = self.engine.policy.max_wait {
            self.wait.deadline = self.engine.clock().now() + max_wait;
        }
    }

    /// The backend, unless it is down or lacks an invalidation that this process made.
    #[inline]
    pub(super) fn trusted_client(&self) -> Option<&'a Client> {
        let Engine { scope, process, .. } = &**self.engine;
        self.engine.client().filter(|client| {
            client.is_trusted_for(scope, self.key)
                && self.tags.iter().all(|tag| client.is_trusted_for(&process.tag_scope, tag))
        })
    }

    /// Counts the call by the outcome that ends its first wait.
    pub(super) fn count(&mut self, outcome: &Outcome, source: Source) {
        if std::mem::replace(&mut self.is_counted, true) {
            return;
        }
        let counts = self.engine.report.counts();
        match outcome {
            Outcome::Stale(_) => counts.stale_hits.increment(),
            Outcome::Fresh(entry) if entry.meta.absent && source != Source::Flight => {
                counts.absence_hits.increment();
            }
            _ => {}
        }
        let (counter, what) = match outcome {
            Outcome::Refused(..) => (&counts.misses, "miss"),
            Outcome::Filtered => (&counts.bloom_rejections, "rejected by the Bloom filter"),
            Outcome::Fresh(_) | Outcome::Stale(_) | Outcome::Failed { .. } => match source {
                Source::Local => (&counts.local_hits, "local hit"),
                Source::Backend => (&counts.backend_hits, "backend hit"),
                Source::Flight => (&counts.coalesced, "coalesced"),
            },
        };
        counter.increment();
        self.engine.report.trace(self.key.as_ref(), what);
    }

    #[inline]
    pub(super) fn count_miss(&mut self) {
        if !std::mem::replace(&mut self.is_counted, true) {
            self.engine.report.counts().misses.increment();
            self.engine.report.trace(self.key.as_ref(), "miss");
        }
    }
}

/// What a request does while it leads.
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

    /// The entry for the value that its load gave, unless that load stores nothing.
    #[inline]
    pub(super) fn entry<V: Cacheable>(&self, value: &V, now: Time) -> Option<Arc<Entry>> {
        let (tags, lifetimes) = (self.flight.as_ref()?.tags.clone(), &self.engine.lifetimes);
        let (key, value) = (self.key.clone(), value.clone());
        let checked_until = lifetimes.checked_until(self.began_at).into();
        let meta = lifetimes.of_value(&self.values.judge(&value), now);
        Some(Entry::new(key, Meta { tags, checked_until, ..meta }, value))
    }

    /// Ends the flight, gives any waiters the outcome, and lets the lease go. Returns false only
    /// if an invalidation has overtaken the flight, and then leaves the local copy alone.
    #[inline]
    pub(super) fn land(&mut self, outcome: impl FnOnce() -> Outcome, copy: LocalCopy<'_>) -> bool {
        let Self { engine, key, flight: Some(flight), .. } = self else {
            return true;
        };
        if let LocalCopy::Store(entry) = copy {
            engine.check_weight(entry);
        }
        // Dropped when this returns, outside the flight's lock.
        let mut removed = Default::default();
        let write = || match copy {
            LocalCopy::Leave => {}
            LocalCopy::Remove => engine.set_copy(key, None, &mut removed),
            LocalCopy::Store(entry) => engine.set_copy(key, Some(entry), &mut removed),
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
