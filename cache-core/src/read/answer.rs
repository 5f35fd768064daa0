//! Turns an outcome into the function's own types, and tells the caller's frames what it has got.

use std::sync::Arc;

use super::accept::Accept;
use super::caller::Caller;
use super::tracker::Tracker;
use crate::clock::Time;
use crate::context::{self, Status, warming};
use crate::engine::{Engine, Failure, Outcome, Trouble, usage};
use crate::entry::Entry;
use crate::error::Refusal;
use crate::hooks::{Cacheable, ErrorHooks, MakeNone};

pub(crate) enum Answer<V, E, R> {
    Value(V),
    Error(E),
    Fallback(R),
    /// The caller has nothing to return, and reads again.
    Retry(Retry),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Retry {
    Now,
    /// Once the breaker would admit a load. The caller must lead no flight meanwhile.
    AfterBreaker,
}

impl Retry {
    pub async fn wait(self, engine: &Engine) {
        if self == Self::AfterBreaker {
            Box::pin(engine.limits.wait_for_breaker()).await;
        }
    }
}

impl Caller<'_> {
    /// `none` makes the value for a key that the Bloom filter rejects.
    pub fn answer<V: Cacheable, E, R>(
        &mut self,
        outcome: Outcome,
        errors: ErrorHooks<E>,
        none: Option<MakeNone<V>>,
        fallback: impl FnOnce(Refusal) -> Option<R>,
    ) -> Answer<V, E, R> {
        self.note_outcome(&outcome);
        match outcome {
            Outcome::Fresh(entry) | Outcome::Stale(entry) => self.value_or_bypass(entry.cloned()),
            Outcome::Filtered => self.value_or_bypass(none.and_then(|none| none())),
            Outcome::Failed(failure) => {
                let own_error = || failure.error.as_ref().and_then(|error| errors.receive(error));
                let can_be_refused = failure.load.has_failed && self.wait.can_be_refused;
                (self.serve_stale(failure.stale.as_ref()).map(Answer::Value))
                    .or_else(|| own_error().map(Answer::Error))
                    .or_else(|| {
                        can_be_refused.then(|| self.refuse(Refusal::LoadFailed, None, fallback))?
                    })
                    .unwrap_or(Answer::Retry(Retry::Now))
            }
            Outcome::Refused(refusal, stale) => {
                let answer = self.refuse(refusal, stale.as_ref(), fallback);
                answer.unwrap_or_else(|| Answer::Retry(self.wait_instead(refusal)))
            }
        }
    }

    /// There is no value if the entry has another type, as when `f::<A>` and `f::<B>` share a name.
    fn value_or_bypass<V, E, R>(&mut self, value: Option<V>) -> Answer<V, E, R> {
        value.map(Answer::Value).unwrap_or_else(|| {
            self.accept = Accept::Nothing;
            Answer::Retry(Retry::Now)
        })
    }

    fn refuse<V: Cacheable, E, R>(
        &mut self,
        refusal: Refusal,
        stale: Option<&Arc<Entry>>,
        fallback: impl FnOnce(Refusal) -> Option<R>,
    ) -> Option<Answer<V, E, R>> {
        let is_failing = matches!(refusal, Refusal::BreakerOpen | Refusal::LoadFailed);
        let stale = stale.filter(|stale| is_failing || self.may_serve(stale));
        let answer = self.serve_stale(stale).map(Answer::Value).or_else(|| {
            let result = fallback(refusal)?;
            self.observe(Status::Refused, None);
            Some(Answer::Fallback(result))
        })?;
        self.query.engine.report.counts().refused(refusal);
        Some(answer)
    }

    /// The old value in place of a load that has failed or was refused, if the caller may have that.
    pub fn serve_stale<V: Cacheable>(&mut self, stale: Option<&Arc<Entry>>) -> Option<V> {
        let stale = stale.filter(|stale| self.may_serve_after_failure(stale))?;
        let value = stale.cloned()?;
        self.note_entry(stale, Status::Stale);
        self.track(stale, false);
        self.query.engine.report.counts().stale_hits.increment();
        Some(value)
    }

    pub fn note_outcome(&mut self, outcome: &Outcome) {
        let engine = self.query.engine;
        let status = if self.waits.is_some() { Status::Coalesced } else { Status::Hit };
        let mut has_failed = false;
        match outcome {
            Outcome::Fresh(entry) => {
                self.note_entry(entry, status);
                self.track(entry, true);
            }
            Outcome::Stale(entry) => {
                self.note_entry(entry, Status::Stale);
                self.track(entry, false);
            }
            Outcome::Filtered => {
                self.observe(status, None);
                if let Some(tracker) = self.tracker() {
                    tracker.note_filtered(engine);
                }
            }
            Outcome::Failed(failure) => {
                has_failed = failure.load.has_failed;
                self.observe(status, None);
                self.begin_waiting().failures += 1;
                if let Some(tracker) = self.tracker() {
                    tracker.note_load(&failure.load);
                }
            }
            Outcome::Refused(..) => has_failed = true,
        }
        warming::note(has_failed);
    }

    /// Tells `observe`, `idle` and `refresh_ahead` that it returns this entry.
    pub fn note_entry(&mut self, entry: &Entry, status: Status) {
        self.observe(status, Some(entry));
        usage::note_read(self.query, entry);
    }

    /// Tells the load around it the same.
    pub fn track(&mut self, entry: &Entry, is_fresh: bool) {
        let engine = self.query.engine;
        if let Some(tracker) = self.tracker() {
            tracker.note_entry(engine, entry, is_fresh);
        }
    }

    /// Whether the load around it would rather wait for a reload than get a stale value.
    pub fn awaits_stale_inputs(&mut self) -> bool {
        self.tracker().is_some_and(|tracker| tracker.awaits_stale_inputs())
    }

    /// Whether it is a refresh inside another load, and so must go on to `read_after_refresh`.
    #[inline]
    pub fn has_deferred_dependency(&mut self) -> bool {
        self.frames().is_some_and(|frames| frames.deferred.is_some())
    }

    /// Its own load has given an error.
    pub fn note_own_failure(&mut self, failure: &Failure) {
        warming::note(failure.load.has_failed);
        self.tell_frames_of_load(&failure.load, None);
        // A failed refresh has ended nothing, so a load that gets over it depends on the key as usual.
        let query = self.query;
        if let Some(frames) = self.frames().filter(|_| failure.load.has_failed)
            && let Some(deferred) = frames.deferred.take()
        {
            frames.tracker = Some(Tracker::new(deferred.outer.clone(), query));
            deferred.mark_linked();
        }
    }

    /// A refused caller with no stale value and no fallback can't return, and must not load either.
    fn wait_instead(&mut self, refusal: Refusal) -> Retry {
        let engine = self.query.engine;
        if self.wait.can_be_refused {
            let message = "a refused call waits instead, since the fallback needs more than the key, or \
                           gives another error type than the loader's";
            engine.report.warn(Trouble::UnusableFallback, message);
        }
        self.wait.deadline = Time::NEVER;
        self.soft_deadline = Time::NEVER;
        if refusal != Refusal::BreakerOpen {
            return Retry::Now;
        }
        // A call inside the breaker's probe would wait for itself, and outside tokio no timer runs.
        self.wait.can_be_refused = !self.wait.must_not_wait
            && !context::is_inside_load_of(engine.address())
            && tokio::runtime::Handle::try_current().is_ok();
        if self.wait.can_be_refused { Retry::AfterBreaker } else { Retry::Now }
    }
}
