//! A call for one key that missed the fast path.
//!
//! It has two steps, `decide` and `run`, so that the caller still owns its arguments when it is
//! refused, and gives them up only to a load.

use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::{Pin, pin};
use std::slice;
use std::sync::Arc;

use tracing::Span;

use super::attempt::Attempt;
use super::background::{self, Reload};
use super::detached::{self, Ended, Work};
use super::engine::EngineRef;
use super::load::Failure;
use super::outcome::{Decision, Outcome, Step};
use super::recheck::Recheck;
use super::request::Request;
use super::shape::{Carrier, Returns, Shape};
use super::subject::Subject;
use super::want::Want;
use super::{answer, context, late_link, load, patience, read, usage};
use crate::entry::Entry;
use crate::error::Refusal;
use crate::hooks::{AnyValueHooks, Cacheable};
use crate::reload::{Handover, Reservation};

/// What the fast path leaves to the slow one.
pub struct Miss<'f> {
    pub(crate) engine: EngineRef<'f>,
    pub(crate) values: &'f Arc<dyn AnyValueHooks>,
    pub(crate) subject: Subject,
}

pub struct Call<'a, S: Shape> {
    /// Dropped before the request, so that a waiter who takes over finds the breaker's probe free.
    attempt: Attempt<'a>,
    request: Request<'a>,
    returns: Returns<S>,
    /// Set if the answer is known, and the body is wanted only for the background.
    served: Option<Box<Served<S::Value>>>,
    /// Whether its load is to go on if it leaves, as under `soft_timeout`.
    detaches: bool,
}

struct Served<V> {
    value: V,
    entry: Arc<Entry>,
    /// Set if this call is to reload the entry now.
    reservation: Option<Reservation>,
    /// Whether it waits for that reload.
    is_patient: bool,
}

impl Miss<'_> {
    /// Without `can_reload` the body runs only in the call's own future, so the call loads in place
    /// of returning a stale value.
    #[inline(always)]
    pub fn call<S: Shape>(
        &mut self,
        returns: Returns<S>,
        tags: Vec<String>,
        can_reload: bool,
    ) -> Call<'_, S> {
        if !tags.is_empty() {
            self.subject.set_tags(&tags, self.engine.keys);
        }
        Call::new(Request::new(&self.engine, self.values, &self.subject), returns, can_reload)
    }
}

impl<'a, S: Shape> Call<'a, S> {
    #[inline(always)]
    pub(crate) fn new(mut request: Request<'a>, returns: Returns<S>, can_reload: bool) -> Self {
        let engine = request.engine;
        request.enter_context();
        request.start_soft_timeout(engine.policy.soft_timeout);
        // A reload would copy arguments that may hold the transaction.
        let can_reload = can_reload && request.transaction.is_none();
        if can_reload && request.want == Want::Fresh && engine.reloads_in_background() {
            request.want = Want::Kept;
        }
        // Otherwise the fast path may have passed over a copy that would do.
        request.has_just_missed = request.want == Want::Fresh
            && engine.client().is_none()
            && context::is_plain()
            && !usage::is_followed(engine)
            && request.subject.is_plain();
        let detaches = can_reload && engine.policy.soft_timeout.is_some();
        Call { request, returns, attempt: Attempt::new(engine), served: None, detaches }
    }

    /// After the first step: whether the second may keep the body past the call.
    pub fn may_keep_body(&self) -> bool {
        let policy = &self.request.engine.policy;
        self.served.is_some() || self.detaches || policy.strategy.plan().keeps_warm
    }
}

impl<S: Shape<Value: Cacheable>> Call<'_, S> {
    /// The first step. Without `fallback` the call is never refused.
    pub fn decide<R>(
        &mut self,
        fallback: Option<impl FnMut(Refusal) -> Option<R>>,
    ) -> impl Future<Output = Step<S::Output, R, ()>> {
        if fallback.is_some() {
            self.request.allow_refusal();
        }
        self.decide_again(fallback)
    }

    async fn decide_again<R>(
        &mut self,
        mut fallback: Option<impl FnMut(Refusal) -> Option<R>>,
    ) -> Step<S::Output, R, ()> {
        loop {
            let outcome = match read::decide(&mut self.request).await {
                Decision::Answer(Outcome::Stale(_)) if self.must_reload_itself() => continue,
                Decision::Answer(outcome) => outcome,
                Decision::Busy => continue,
                Decision::Load => {
                    let requests = slice::from_ref(&self.request);
                    self.detaches = self.detaches && detached::is_possible(requests);
                    if self.detaches {
                        return Step::Run(());
                    }
                    match load::admit(&mut self.attempt, requests).await {
                        Ok(()) => return Step::Run(()),
                        Err(refusal) => load::refuse(&mut self.request, refusal),
                    }
                }
            };
            if let Some(step) = self.answer(outcome, |refusal| fallback.as_mut()?(refusal)) {
                return step;
            }
            answer::pause(&mut self.request).await;
        }
    }

    /// If the key can't be reloaded in the background, the call waits for a fresh value from now on.
    fn must_reload_itself(&mut self) -> bool {
        let request = &mut self.request;
        let handover = (request.want == Want::Kept)
            .then(|| request.engine.reloads.falls_to_caller(request.key))
            .flatten();
        if handover == Some(Handover::NoRuntime) {
            request.engine.report.reload_without_runtime();
        }
        self.detaches &= handover != Some(Handover::Asked);
        handover.inspect(|_| request.want = Want::Fresh).is_some()
    }

    fn answer<R>(
        &mut self,
        outcome: Outcome,
        fallback: impl FnOnce(Refusal) -> Option<R>,
    ) -> Option<Step<S::Output, R, ()>> {
        let Returns { shape, errors, none } = self.returns;
        let for_background = background::needs_body(&self.request, &outcome);
        let starts_reload = matches!(for_background, Some((_, Some(_))));
        // A patient load is told what it has read only after the reload.
        let patient = self.request.tracker.take_if(|it| starts_reload && it.is_patient());
        let step = answer::answer(&mut self.request, outcome, (errors, none), fallback);
        let is_patient = patient.map(|tracker| self.request.tracker = Some(tracker)).is_some();
        Some(match (step?, for_background) {
            // Only the second step gets the body. It starts the reload, and returns this value.
            (Step::Done(Ok(value)), Some((entry, reservation))) => {
                self.served = Some(Box::new(Served { value, entry, reservation, is_patient }));
                Step::Run(())
            }
            (step, _) => step.map(|result| shape.join(result)),
        })
    }

    /// The second step, for a body that runs only in the foreground.
    pub async fn run(&mut self, body: Pin<&mut impl Future<Output = S::Output>>) -> S::Output {
        self.run_then(body, |_, _| {}).await
    }

    /// The second step for `logical_expire`, whose body runs once, here or in the background.
    pub async fn run_or_reload<B, F>(&mut self, body: B) -> S::Output
    where
        S: 'static,
        B: FnOnce(Recheck) -> F + Send + 'static,
        F: Future<Output = S::Output> + Send,
    {
        match self.served.take() {
            Some(served) => self.serve(served, body).await,
            None => self.run(pin!(async move { body(Recheck::default()).await })).await,
        }
    }

    /// The second step for any strategy, `refresh_ahead` too, which runs the body again and again.
    pub async fn run_or_keep_warm<B, F>(&mut self, body: B) -> S::Output
    where
        S: 'static,
        B: FnOnce(Recheck) -> F + Clone + Send + 'static,
        F: Future<Output = S::Output> + Send,
    {
        let (returns, for_later) = (self.returns, body.clone());
        let keep_warm = move |request: &Request<'_>, entry: &Entry| {
            background::keep_warm(request, entry, returns, for_later);
        };
        match self.served.take() {
            Some(served) => {
                keep_warm(&self.request, &served.entry);
                self.serve(served, body).await
            }
            None => {
                let loaded = |request: &Request<'_>, entry: &Entry| {
                    if request.engine.policy.strategy.plan().keeps_warm {
                        request.engine.reloads.end_backoff(request.key);
                    }
                    keep_warm(request, entry);
                };
                self.run_then(pin!(async move { body(Recheck::default()).await }), loaded).await
            }
        }
    }

    /// The second step for any policy, `soft_timeout` too. The error is the result of `fallback`,
    /// which is the same as in the first step.
    pub async fn run_anywhere<B, F, R, Held>(
        &mut self,
        body: B,
        mut fallback: Option<impl FnMut(Refusal) -> Option<R>>,
        carrier: Carrier<S::Error, Held>,
    ) -> Result<S::Output, R>
    where
        S: 'static,
        B: FnOnce(Recheck) -> F + Clone + Send + 'static,
        F: Future<Output = S::Output> + Send,
        Held: Send + 'static,
    {
        while self.detaches && self.served.is_none() {
            let outcome = match Box::pin(self.run_detached(body.clone(), carrier)).await {
                Break(output) => return Ok(output),
                Continue(outcome) => outcome,
            };
            if let Some(result) = outcome
                .and_then(|it| self.answer(it, |refusal| fallback.as_mut()?(refusal))?.result())
            {
                return result;
            }
            answer::pause(&mut self.request).await;
            if let Some(result) = self.decide_again(fallback.as_mut()).await.result() {
                return result;
            }
        }
        Ok(self.run_or_keep_warm(body).await)
    }

    /// `Continue` has the outcome, if any, of a caller that has got no result from its load.
    async fn run_detached<B, F, Held>(
        &mut self,
        body: B,
        carrier: Carrier<S::Error, Held>,
    ) -> ControlFlow<S::Output, Option<Outcome>>
    where
        S: 'static,
        B: FnOnce(Recheck) -> F + Clone + Send + 'static,
        F: Future<Output = S::Output> + Send,
        Held: Send + 'static,
    {
        let (Returns { shape, errors, .. }, own) = (self.returns, body.clone());
        let work = Work {
            hooks: (shape, errors),
            can_move: background::can_move(&self.request, body.clone()),
            body: async move { own(Recheck::default()).await },
            split: |value| vec![Some(value)],
        };
        let (engine, requests) = (self.request.engine, slice::from_mut(&mut self.request));
        self.detaches = false;
        let (value, entry) = match detached::run(engine, requests, work, carrier).await {
            Ended::Loaded(mut values, mut entries) => {
                (values.pop().flatten(), entries.pop().flatten())
            }
            Ended::Failed(failure) => return Break(self.after_failure(failure)),
            Ended::Refused(mut outcomes) => {
                self.detaches = true;
                return Continue(outcomes.pop());
            }
            Ended::Cancelled(mut outcomes) => return Continue(outcomes.pop()),
            Ended::LeftToCaller => return Continue(None),
        };
        let Some(mut value) = value else { return Continue(None) };
        if let Some(entry) = entry {
            background::keep_warm(&self.request, &entry, self.returns, body);
            value = late_link::value_after(&mut self.request, value).await;
        }
        Break(shape.join(Ok(value)))
    }

    /// Returns the known answer, and starts its reload if one is reserved.
    async fn serve<B, F>(&mut self, mut served: Box<Served<S::Value>>, body: B) -> S::Output
    where
        S: 'static,
        B: FnOnce(Recheck) -> F + Send + 'static,
        F: Future<Output = S::Output> + Send,
    {
        if let Some(reservation) = served.reservation.take() {
            let (job, request) = (background::job(self.returns, body), &self.request);
            let reload = Reload::of(request);
            let start =
                |job| reload.spawn(request.engine, Want::Fresh, reservation, job, Span::current());
            if served.is_patient {
                let (job, ended) = patience::watched(job);
                start(job);
                let entry = Box::pin(patience::reloaded(request, ended, served.entry)).await;
                served.value = entry.cloned().unwrap_or(served.value);
            } else {
                start(job);
            }
        }
        self.returns.shape.join(Ok(served.value))
    }

    /// Loads and stores, and shows `then` the new entry.
    async fn run_then(
        &mut self,
        body: Pin<&mut impl Future<Output = S::Output>>,
        then: impl FnOnce(&Request<'_>, &Entry),
    ) -> S::Output {
        let Returns { shape, errors, .. } = self.returns;
        let requests = slice::from_mut(&mut self.request);
        let (value, now) =
            match load::run(&mut self.attempt, requests, (shape, errors), body, None).await {
                Ok(loaded) => loaded,
                Err(failure) => return self.after_failure(failure),
            };
        let entry = load::entry(&self.request, &value, now);
        let Some(entry) = load::store(&mut self.request, entry, now).await else {
            return shape.join(Ok(value));
        };
        then(&self.request, &entry);
        shape.join(Ok(late_link::value_after(&mut self.request, value).await))
    }

    fn after_failure(&mut self, failure: Failure<S::Error>) -> S::Output {
        if failure.is_failure {
            late_link::after_failure(&mut self.request);
        }
        let stale = answer::serve_stale(&mut self.request, failure.stale);
        self.returns.shape.join(stale.ok_or(failure.error))
    }
}
