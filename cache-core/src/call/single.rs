//! A call for one key that missed the fast path.
//!
//! It has two steps, `decide` and `run`, so that the caller still owns its arguments when it is
//! refused, and gives them up only to a load.

use std::pin::{Pin, pin};
use std::slice;
use std::sync::Arc;

use tracing::Span;

use super::attempt::Attempt;
use super::background::{self, Reload};
use super::engine::EngineRef;
use super::outcome::{Decision, Outcome, Step};
use super::recheck::Recheck;
use super::request::{Request, Want};
use super::shape::{Returns, Shape};
use super::subject::Subject;
use super::{context, patience, read, usage};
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
    /// Without `can_reload`, the call loads in place of returning a stale value.
    #[inline(always)]
    pub fn call<S: Shape>(
        &mut self,
        returns: Returns<S>,
        tags: Vec<String>,
        can_reload: bool,
    ) -> Call<'_, S> {
        let engine = &*self.engine;
        if !tags.is_empty() {
            self.subject.set_tags(&tags, engine.keys);
        }
        let mut request = Request::new(engine, self.values, &self.subject);
        request.enter_context();
        // A reload would copy arguments that may hold the transaction.
        let can_reload = can_reload && request.transaction.is_none();
        if can_reload && engine.reloads_in_background() {
            request.want = Want::Kept;
        }
        // Otherwise the fast path may have passed over a copy that would do.
        request.has_just_missed = request.want == Want::Fresh
            && engine.client().is_none()
            && context::is_plain()
            && !usage::is_followed(engine);
        Call { request, returns, attempt: Attempt::new(engine), served: None }
    }
}

impl<S: Shape<Value: Cacheable>> Call<'_, S> {
    /// The first step. Without `fallback` the call is never refused.
    pub async fn decide<R>(
        &mut self,
        mut fallback: Option<impl FnMut(Refusal) -> Option<R>>,
    ) -> Step<S::Output, R, ()> {
        if fallback.is_some() {
            self.request.allow_refusal();
        }
        loop {
            let outcome = match read::decide(&mut self.request).await {
                Decision::Answer(Outcome::Stale(_)) if self.must_reload_itself() => continue,
                Decision::Answer(outcome) => outcome,
                Decision::Busy => continue,
                Decision::Load => {
                    match read::admit(&mut self.attempt, slice::from_ref(&self.request)).await {
                        Ok(()) => return Step::Run(()),
                        Err(refusal) => read::refuse(&mut self.request, refusal),
                    }
                }
            };
            if let Some(step) = self.answer(outcome, |refusal| fallback.as_mut()?(refusal)) {
                return step;
            }
            read::pause(&mut self.request).await;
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
        let step = read::answer(&mut self.request, outcome, (errors, none), fallback);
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
            if background::needs_warming(request, entry) {
                let make_job = move || background::job(returns, for_later.clone());
                background::keep_warm(request, entry, Box::new(make_job));
            }
        };
        match self.served.take() {
            Some(served) => {
                keep_warm(&self.request, &served.entry);
                self.serve(served, body).await
            }
            None => {
                self.run_then(pin!(async move { body(Recheck::default()).await }), keep_warm).await
            }
        }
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
            match read::load(&mut self.attempt, requests, (shape, errors), body, None).await {
                Ok(loaded) => loaded,
                Err(failure) => {
                    let stale = read::serve_stale(&self.request, failure.stale);
                    return shape.join(stale.ok_or(failure.error));
                }
            };
        if let Some(entry) = self.request.entry(&value, now) {
            read::store(&mut self.request, &entry, now).await;
            then(&self.request, &entry);
        }
        shape.join(Ok(value))
    }
}
