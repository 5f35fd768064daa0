//! Makes a loaded value an entry, stores that under the lease and then locally, and answers the waiters.

use std::sync::Arc;

use futures_util::future::join_all;

use super::admit::{Many, One};
use super::guard::{KeyLoad, LoadGuard, Purpose};
use super::refresh;
use crate::clock::Time;
use crate::deps::{Dependencies, Evidence, Moment, Proof, Validity};
use crate::engine::{CopyChange, Lifetimes, LoadReport, Outcome, usage};
use crate::entry::{Entry, Meta, Value};
use crate::hooks::Cacheable;
use crate::records::{SharedValidation, Stored};

/// Bounds a batch's calls in flight. Where each has a deadline, more would spend it queueing.
pub(crate) const AT_ONCE: usize = 1024;

#[derive(Clone, Copy)]
pub(super) struct Timing {
    pub began: Moment,
    pub ended: Time,
}

/// Keys whose body has given their values.
pub(crate) struct Loaded<K> {
    pub(super) keys: K,
    pub(super) timing: Timing,
}

/// One key, with its entry unless its load stores nothing.
pub(crate) struct Uncommitted<'a> {
    guard: LoadGuard<'a>,
    entry: Option<Arc<Entry>>,
    report: Option<Box<LoadReport>>,
    now: Time,
}

/// How one key's load has ended.
pub(crate) struct Committed {
    /// `None` for a caller that has no frames to tell.
    pub report: Option<Box<LoadReport>>,
    pub entry: Option<Arc<Entry>>,
    /// Whether later calls may get that entry. They don't if it was fenced, or has no lifetime.
    is_stored: bool,
}

impl Committed {
    #[inline]
    pub fn stored(&self) -> Option<&Arc<Entry>> {
        self.entry.as_ref().filter(|_| self.is_stored)
    }
}

impl<'a> Loaded<One<'a>> {
    #[inline(always)]
    pub fn with_value<V: Cacheable>(self, value: &V) -> Uncommitted<'a> {
        let [guard] = self.keys;
        Uncommitted::new(guard, self.timing, Some(value))
    }
}

impl<'a> Loaded<Many<'a>> {
    /// A key with no value stores nothing, and a caller that waits for it loads for itself.
    pub async fn commit_each<V: Cacheable>(self, values: &[Option<V>]) -> Vec<Committed> {
        let shared = SharedValidation::for_keys(values.len());
        let mut guards = self.keys.into_iter();
        let mut committed = Vec::with_capacity(values.len());
        for values in values.chunks(AT_ONCE) {
            let mut commits = Vec::with_capacity(values.len());
            for (value, guard) in values.iter().zip(&mut guards) {
                commits.push(
                    Uncommitted::new(guard, self.timing, value.as_ref()).commit_with(&shared),
                );
            }
            committed.extend(join_all(commits).await);
        }
        committed
    }
}

impl<'a> Uncommitted<'a> {
    #[inline(always)]
    fn new<V: Cacheable>(mut guard: LoadGuard<'a>, timing: Timing, value: Option<&V>) -> Self {
        let mut report = None;
        let draft = guard.describe(value.map(|value| value as &Value), timing, &mut report);
        let entry = draft.zip(value).map(|((meta, validity), value)| {
            Entry::new(guard.query.key(), meta, validity, value.clone())
        });
        Self { guard, entry, report, now: timing.ended }
    }

    /// [`Uncommitted::commit`] with no await, where the backend has no part in it.
    #[inline(always)]
    pub fn commit_at_once(self) -> Result<Committed, Self> {
        match self.guard.lease.is_some() || self.guard.purpose == Purpose::Refresh {
            true => Err(self),
            false => Ok(self.commit_locally(Stored::No)),
        }
    }

    pub async fn commit(self) -> Committed {
        self.commit_with(&SharedValidation::for_keys(1)).await
    }

    async fn commit_with(mut self, shared: &SharedValidation) -> Committed {
        if self.guard.purpose == Purpose::Refresh {
            let replace = refresh::replace(self.guard, self.entry.as_ref(), shared, self.now);
            let is_stored = Box::pin(replace).await;
            return Committed { report: self.report, entry: self.entry, is_stored };
        }
        let stored = match self.entry.as_ref().filter(|_| self.guard.lease.is_some()) {
            Some(entry) => Box::pin(self.guard.store_in_backend(entry, shared, self.now)).await,
            None => Stored::No,
        };
        self.commit_locally(stored)
    }

    #[inline(always)]
    fn commit_locally(self, in_backend: Stored) -> Committed {
        let Self { guard, entry, report, now } = self;
        let is_stored =
            entry.as_ref().is_some_and(|entry| guard.store_locally(entry, in_backend, now));
        Committed { report, entry, is_stored }
    }
}

impl KeyLoad<'_> {
    /// Ends its flight. True if later calls may get the entry.
    fn store_locally(self, entry: &Arc<Entry>, in_backend: Stored, now: Time) -> bool {
        let engine = self.query.engine;
        let is_fenced = matches!(in_backend, Stored::Fenced | Stored::Overtaken);
        let is_kept = entry.is_kept(now) && !is_fenced;
        let change = if is_kept { CopyChange::Store(entry) } else { CopyChange::Remove };
        let was_attached = self.complete(|| Outcome::Fresh(Arc::clone(entry)), change);
        if !was_attached || is_fenced {
            engine.report.counts().fenced_stores.increment();
        }
        was_attached && is_kept
    }

    /// Its body has ended. A load that must stay private gives up its flight and its lease here.
    #[inline(always)]
    pub(super) fn finish_and_report(&mut self, timing: Timing, has_failed: bool) -> LoadReport {
        self.began_at = timing.began.time;
        let dependencies = match self.dependencies.is_empty() {
            true => None,
            false => self.finish_dependencies(timing.began),
        };
        let is_private = self.query.is_held(dependencies.as_ref());
        if is_private {
            self.flight = None;
            self.lease = None;
        }
        let record = self.lease.as_ref().map_or(0, |lease| lease.held.token().short());
        LoadReport {
            began: timing.began,
            dependencies,
            deadline: Time::NEVER,
            record,
            has_failed,
            is_private,
        }
    }

    /// Notes which state of its declared dependencies the body has seen, and joins them to its inputs.
    fn finish_dependencies(&self, began: Moment) -> Option<Arc<Dependencies>> {
        let as_of_start = Proof::AsOf(began, Evidence::None);
        if let Some(tags) = &self.dependencies.tags {
            let tokens = self.lease.as_ref().map_or(&[][..], |lease| &lease.tag_tokens);
            tags.set_proofs(|place| {
                tokens.get(place).map_or(as_of_start.clone(), |it| Proof::Token(*it))
            });
        }
        if let Some(key) =
            self.dependencies.plain_key.as_ref().filter(|_| self.query.engine.scope.in_backend)
        {
            key.set_proofs(|_| as_of_start.clone());
        }
        self.dependencies.union()
    }

    /// All of the value's entry but the value, unless this load stores nothing. A caller that has
    /// frames gets a report `for_frames`.
    fn describe(
        &mut self,
        value: Option<&Value>,
        timing: Timing,
        for_frames: &mut Option<Box<LoadReport>>,
    ) -> Option<(Meta, Validity)> {
        let mut report = self.finish_and_report(timing, false);
        let has_read_rows = report.dependencies.as_ref().is_some_and(|it| it.follows_rows());
        self.query.engine.note_row_use(has_read_rows);
        let draft = value.and_then(|value| self.draft(value, &mut report, timing.ended));
        if self.surroundings.is_some() {
            *for_frames = Some(Box::new(report));
        }
        draft
    }

    /// It also tells `report` the value's own deadline.
    #[inline(always)]
    fn draft(&self, value: &Value, report: &mut LoadReport, now: Time) -> Option<(Meta, Validity)> {
        let engine = self.query.engine;
        let is_nested = self.surroundings.as_ref().is_some_and(|it| it.is_nested);
        if self.flight.is_none() && !(is_nested && engine.policy.has_ttl_from) {
            return None;
        }
        let verdict = self.query.values.judge(value);
        report.deadline = Lifetimes::own_deadline(&verdict, now);
        self.flight.as_ref()?;

        let mut meta = engine.lifetimes.of_value(&verdict, now);
        let mut validity = self.query.validity(report.dependencies.clone());
        meta.record = report.record;
        if engine.process.client.is_some() {
            meta.checked_until.set(self.checked_until(&validity));
            let has_no_record = engine.client().is_none() && engine.scope.in_backend;
            if has_no_record && (is_nested || !validity.is_empty()) {
                validity.details_mut().began_at = self.began_at;
            }
        }
        if validity.is_provisional() {
            Lifetimes::make_provisional(&meta, now);
        }
        let of_inputs = report.dependencies.as_ref().map_or(Time::NEVER, |it| it.deadline.get());
        let deadline = of_inputs.min(report.deadline);
        if deadline < Time::NEVER {
            engine.lifetimes.end_by(&meta, &mut validity, deadline);
        }
        if usage::is_followed(engine) {
            usage::follow(engine, &meta, &mut validity, self.idle_until(now));
        }
        Some((meta, validity))
    }

    /// Until when its value may be used, unless the backend confirms it. It is no more current than
    /// the copies that it was computed from.
    fn checked_until(&self, validity: &Validity) -> Time {
        let engine = self.query.engine;
        let relies_on_backend = engine.client().is_some()
            || (engine.process.outbox.holders.has_lost_notices()
                && engine.relies_on_notices(validity));
        if !relies_on_backend {
            return Time::NEVER;
        }
        let of_inputs =
            validity.dependencies.as_ref().map_or(Time::NEVER, |it| it.checked_until.get());
        of_inputs.min(self.began_at + engine.policy.local_ttl)
    }

    fn idle_until(&self, now: Time) -> Time {
        let engine = self.query.engine;
        let Purpose::Ahead { last_read, .. } = self.purpose else {
            return usage::idle_after(engine, now);
        };
        // No read has caused this reload, so the entry goes idle when the old one would have.
        let old = self.stale().into_iter().chain(self.query.local_copy(now));
        let ends = old.map(|old| old.validity().idle_until()).filter(|end| *end < Time::NEVER);
        ends.fold(usage::idle_after(engine, last_read), Time::max)
    }
}
