//! A call for one key that missed the fast path.
//!
//! Generated code takes two steps, `decide` and `run`, so that the caller still owns its arguments when
//! it is refused, and gives them up only to a load. `background.rs` has the same two for a body that
//! can outlive its call.

use std::borrow::Cow;
use std::convert::Infallible;
use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::Pin;
use std::sync::Arc;

use super::audited::{self, AuditedHit};
use super::shape::{Returns, Shape, Step};
use crate::audit::{Audit, Hit};
use crate::engine::{CallKey, Engine, Outcome, Query};
use crate::entry::Entry;
use crate::error::Refusal;
use crate::hooks::{AnyValueHooks, Cacheable};
use crate::load::{self, Admitted, Committed, Failed, One};
use crate::read::{self, Answer, Caller, Next, Read, Retry};

/// What the fast path leaves to the slow one.
pub struct Miss<'f> {
    /// Outside tests it is borrowed, so that calls on different threads write to no common count.
    pub(crate) engine: Cow<'f, Arc<Engine>>,
    pub(crate) values: &'f Arc<dyn AnyValueHooks>,
    pub(crate) call_key: CallKey,
}

pub struct Call<'a, S: Shape> {
    pub(super) caller: Caller<'a>,
    pub(super) returns: Returns<S>,
    /// An audit that wants another run of the body.
    unfinished: Option<Box<AuditedHit<S::Value>>>,
}

/// What the body is wanted for. `B` is a use of it in the background.
pub struct Run<'a, V, B = Infallible>(pub(super) Result<Work<'a, V>, B>);

/// A use of the body that needs no task.
pub(super) enum Work<'a, V> {
    Load(Admitted<'a, One<'a>>),
    Audit(Box<AuditedHit<V>>),
}

impl<V> Run<'_, V> {
    /// Says that the body will be offered [`again`](Call::again), if its arguments have spares.
    #[inline]
    pub fn allow_repeat(&mut self) {
        if let Ok(Work::Audit(hit)) = &mut self.0 {
            hit.audit.can_repeat = true;
        }
    }

    /// A copy of an argument, if the body may run again and there is a way to `copy` it.
    #[inline]
    pub fn spare<T>(&mut self, argument: &T, copy: Option<fn(&T) -> T>) -> Option<T> {
        let Ok(Work::Audit(hit)) = &mut self.0 else { return None };
        hit.audit.can_repeat &= copy.is_some();
        copy.filter(|_| hit.audit.can_repeat).map(|copy| copy(argument))
    }
}

/// What a driver makes of a read, before the usual is done with it.
pub(super) enum Diverted<'a, B> {
    No(Read<'a>),
    To(B),
    ReadAgain,
}

impl Miss<'_> {
    #[inline(always)]
    pub fn call<S: Shape>(&mut self, returns: Returns<S>, tags: Vec<String>) -> Call<'_, S> {
        if !tags.is_empty() {
            self.call_key.set_tags(&tags, self.engine.keys);
        }
        Call::new(
            Query { engine: &self.engine, values: self.values, call_key: &self.call_key },
            returns,
        )
    }
}

impl<'a, S: Shape> Call<'a, S> {
    #[inline(always)]
    pub(crate) fn new(query: Query<'a>, returns: Returns<S>) -> Self {
        Self { caller: Caller::new(query), returns, unfinished: None }
    }
}

impl<'a, S: Shape<Value: Cacheable>> Call<'a, S> {
    /// The first step, for a body that runs only in its caller. Such a call loads in place of
    /// returning a stale value. Without `fallback` it is never refused.
    #[inline]
    pub fn decide<R>(
        &mut self,
        fallback: Option<impl FnMut(Refusal) -> Option<R>>,
    ) -> impl Future<Output = Step<S::Output, R, Run<'a, S::Value>>> {
        if fallback.is_some() {
            self.caller.allow_refusal();
        }
        self.decide_with(fallback, |_, read| Diverted::No(read))
    }

    /// Reads until the call has its result, or needs the body. Waits and round trips are boxed, so that
    /// a plain miss in memory has a small future.
    pub(super) async fn decide_with<R, B>(
        &mut self,
        mut fallback: Option<impl FnMut(Refusal) -> Option<R>>,
        mut divert: impl FnMut(&mut Caller<'a>, Read<'a>) -> Diverted<'a, B>,
    ) -> Step<S::Output, R, Run<'a, S::Value, B>> {
        let engine = self.caller.query.engine;
        loop {
            let read = match read::begin(&mut self.caller) {
                Next::Done(read) => read,
                next => Box::pin(read::read(&mut self.caller, next, None)).await,
            };
            if let Read::Ready(outcome) = &read
                && let Some(hit) = Hit::pick(&self.caller, outcome, self.returns.none)
                && let Some(audited) = self.begin_audit(hit, outcome)
            {
                return Step::Run(Run(Ok(Work::Audit(audited))));
            }
            let outcome = match divert(&mut self.caller, read) {
                Diverted::To(background) => return Step::Run(Run(Err(background))),
                Diverted::ReadAgain => continue,
                Diverted::No(Read::Ready(outcome)) => outcome,
                Diverted::No(Read::Load(guard)) => match load::admit_at_once(guard) {
                    Ok(admitted) => return Step::Run(Run(Ok(Work::Load(admitted)))),
                    Err(guard) => {
                        match Box::pin(load::admit(engine, [guard], self.caller.wait)).await {
                            Ok(admitted) => return Step::Run(Run(Ok(Work::Load(admitted)))),
                            Err(refused) => refused.outcome(),
                        }
                    }
                },
            };
            let retry = match self.answer(outcome, &mut fallback) {
                Break(Ok(output)) => return Step::Done(output),
                Break(Err(result)) => return Step::Refused(result),
                Continue(retry) => retry,
            };
            retry.wait(engine).await;
        }
    }

    #[cold]
    fn begin_audit(&mut self, hit: Hit, outcome: &Outcome) -> Option<Box<AuditedHit<S::Value>>> {
        let (value, entry) = (hit.entry.cloned()?, Arc::clone(&hit.entry));
        let audit = Audit::begin(vec![hit])?;
        self.caller.note_outcome(outcome);
        Some(Box::new(AuditedHit { audit, entry, value }))
    }

    /// `Break` has the call's result, or else that of its fallback.
    pub(super) fn answer<R>(
        &mut self,
        outcome: Outcome,
        fallback: &mut Option<impl FnMut(Refusal) -> Option<R>>,
    ) -> ControlFlow<Result<S::Output, R>, Retry> {
        let Returns { shape, errors, none } = self.returns;
        match self.caller.answer(outcome, errors, none, |refusal| fallback.as_mut()?(refusal)) {
            Answer::Value(value) => Break(Ok(shape.join(Ok(value)))),
            Answer::Error(error) => Break(Ok(shape.join(Err(error)))),
            Answer::Fallback(result) => Break(Err(result)),
            Answer::Retry(retry) => Continue(retry),
        }
    }

    /// The second step.
    #[inline]
    pub async fn run(
        &mut self,
        Run(Ok(work)): Run<'a, S::Value>,
        body: Pin<&mut impl Future<Output = S::Output>>,
    ) -> S::Output {
        match work {
            Work::Load(admitted) => self.load(admitted, body, |_, _| {}).await,
            Work::Audit(hit) => Box::pin(self.audit(hit, body)).await,
        }
    }

    /// After [`Call::run`]: the same step once more, if an audit wants that.
    #[inline]
    pub fn again(&mut self) -> Option<Run<'a, S::Value>> {
        self.unfinished.take().map(|hit| Run(Ok(Work::Audit(hit))))
    }

    async fn audit(
        &mut self,
        mut hit: Box<AuditedHit<S::Value>>,
        body: Pin<&mut impl Future<Output = S::Output>>,
    ) -> S::Output {
        if audited::run_once(&mut hit.audit, self.returns, body).await {
            let value = self.unfinished.insert(hit).value.clone();
            return self.returns.shape.join(Ok(value));
        }
        hit.audit.finish().await;
        self.returns.shape.join(Ok(hit.value))
    }

    /// Runs the body and commits its value. `on_stored` is shown the new entry.
    pub(super) async fn load(
        &mut self,
        admitted: Admitted<'a, One<'a>>,
        body: Pin<&mut impl Future<Output = S::Output>>,
        on_stored: impl FnOnce(Query<'_>, &Entry),
    ) -> S::Output {
        let Returns { shape, errors, .. } = self.returns;
        let (value, uncommitted) = {
            let mut running = admitted.start(self.caller.query.engine, None);
            let output = running.body(body).await;
            match running.finish(shape.split(output), errors) {
                Ok((value, loaded)) => {
                    let uncommitted = loaded.with_value(&value);
                    (value, uncommitted)
                }
                Err(failed) => return self.after_failure(failed),
            }
        };
        let committed = match uncommitted.commit_at_once() {
            Ok(committed) => committed,
            Err(uncommitted) => Box::pin(uncommitted.commit()).await,
        };
        if self.after_commit(committed, on_stored) {
            let entry = Box::pin(read::read_after_refresh(&mut self.caller)).await;
            return shape.join(Ok(entry.and_then(|entry| entry.cloned()).unwrap_or(value)));
        }
        shape.join(Ok(value))
    }

    /// True if the call is to go on to [`read::read_after_refresh`].
    #[inline]
    pub(super) fn after_commit(
        &mut self,
        committed: Committed,
        on_stored: impl FnOnce(Query<'_>, &Entry),
    ) -> bool {
        self.caller.note_own_load(&committed);
        let Some(entry) = committed.stored() else { return false };
        on_stored(self.caller.query, entry);
        self.caller.has_deferred_dependency()
    }

    #[cold]
    pub(super) fn after_failure(&mut self, Failed { error, keys }: Failed<S::Error>) -> S::Output {
        let stale = keys.first().and_then(|failure| {
            self.caller.note_own_failure(failure);
            self.caller.serve_stale(failure.stale.as_ref())
        });
        self.returns.shape.join(stale.ok_or(error))
    }
}
