//! The two steps of a call whose body can outlive it: to reload a stale value, to keep a key warm, or
//! to go on past `soft_timeout`.

use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::pin;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use tracing::Span;

use super::audited::{self, AuditedHit, Body};
use super::detached::{self, Ended};
use super::key_check::KeyCheck;
use super::reload::{self, Job, Reload};
use super::shape::{Carrier, Returns, Shape, Step};
use super::single::{Call, Diverted, Run, Work};
use crate::context::Status;
use crate::engine::{Outcome, Query};
use crate::entry::Entry;
use crate::error::Refusal;
use crate::hooks::Cacheable;
use crate::load::{self, LoadGuard};
use crate::read::{self, Accept, Answer, Caller, Read};
use crate::reload::{Handover, Reservation};

/// How long a load waits for one stale input's reload. After a wait in vain it waits for no other.
const LONGEST_WAIT_FOR_INPUT: Duration = Duration::from_secs(1);

/// The call has its value, and wants the body only to reload the entry, now or ahead of its end.
pub struct Served<V>(Box<ServedEntry<V>>);

struct ServedEntry<V> {
    value: V,
    entry: Arc<Entry>,
    reload: Option<(Reservation, Waiting)>,
}

/// Whether the call waits for the reload that it starts, for the sake of the load around it.
#[derive(PartialEq)]
enum Waiting {
    No,
    ForReload,
}

pub type RunOrServe<'a, V> = Run<'a, V, Served<V>>;
pub type RunAnywhere<'a, V> = Run<'a, V, Background<'a, V>>;

pub struct Background<'a, V>(Use<'a, V>);

enum Use<'a, V> {
    Served(Served<V>),
    /// It is to load in a task, under `soft_timeout`.
    Detached(LoadGuard<'a>),
    /// Its `soft_timeout` has passed before the backend answered, so a task is to fetch the key.
    Left(Outcome, Reservation),
}

/// Where a call's loads run. A reload that has panicked in a task is left to a caller.
#[derive(Clone, Copy, PartialEq)]
enum Placement {
    Caller,
    Task,
}

impl<'a, V, B> Run<'a, V, B> {
    /// For a function whose policy only run time knows: `Ok` if the body need not be kept.
    pub fn in_foreground<S: Shape>(
        self,
        call: &Call<'_, S>,
        can_move: bool,
    ) -> Result<Run<'a, V>, Self> {
        let keeps_warm = can_move && call.caller.query.engine.policy.strategy.plan().keeps_warm;
        match self.0 {
            Ok(Work::Audit(hit)) if can_move && hit.audit.belongs_in_task() => {
                Err(Self(Ok(Work::Audit(hit))))
            }
            Ok(work) if !keeps_warm => Ok(Run(Ok(work))),
            other => Err(Self(other)),
        }
    }
}

/// Serves an entry that needs the body for the background. Any other read is left as it is.
fn divert_to_reload<'a, V: Cacheable>(
    caller: &mut Caller<'a>,
    read: Read<'a>,
    placement: &mut Placement,
) -> Diverted<'a, Served<V>> {
    let Query { engine, .. } = caller.query;
    let key = caller.query.key();
    let (entry, reservation) = match &read {
        _ if !caller.accept.takes_stale() => return Diverted::No(read),
        Read::Ready(Outcome::Fresh(entry)) => (entry, None),
        Read::Ready(Outcome::Stale(entry)) => {
            // If the key can't be reloaded in the background, the call waits for a fresh value.
            if let Some(handover) = engine.reloads.falls_to_caller(key) {
                match handover {
                    Handover::NoRuntime => engine.report.reload_without_runtime(),
                    Handover::Asked => *placement = Placement::Caller,
                }
                caller.accept = Accept::Fresh;
                return Diverted::ReadAgain;
            }
            (entry, engine.reloads.reserve(key))
        }
        _ => return Diverted::No(read),
    };
    if !reload::needs_warming(caller.query, entry) && reservation.is_none() {
        return Diverted::No(read);
    }
    let entry = Arc::clone(entry);
    let waiting = if caller.awaits_stale_inputs() { Waiting::ForReload } else { Waiting::No };
    let reload = reservation.map(|reservation| (reservation, waiting));
    let Read::Ready(outcome) = read else { return Diverted::No(read) };
    // The load around it is told what it has read only after that wait.
    let value = if matches!(reload, Some((_, Waiting::ForReload))) {
        entry.cloned().inspect(|_| caller.note_entry(&entry, Status::Stale))
    } else {
        match caller.answer::<V, (), ()>(outcome.clone(), Default::default(), None, |_| None) {
            Answer::Value(value) => Some(value),
            _ => return Diverted::ReadAgain,
        }
    };
    match value {
        Some(value) => Diverted::To(Served(Box::new(ServedEntry { value, entry, reload }))),
        None => Diverted::No(Read::Ready(outcome)),
    }
}

/// Without it, a backend that is always slower than `soft_timeout` would never be heard.
fn reserve_fetch(query: Query<'_>) -> Option<Reservation> {
    let reloads = &query.engine.reloads;
    (!reloads.are_left_to_callers()).then(|| reloads.reserve(query.key()))?
}

impl<'a, S: Shape<Value: Cacheable>> Call<'a, S> {
    /// Lets the call take a stale value, and tells whether its body may move at all.
    fn allow_background(&mut self, has_fallback: bool) -> bool {
        let caller = &mut self.caller;
        // A reload would copy arguments that may hold the transaction.
        let can_move = caller.transaction().is_none();
        if can_move && caller.accept == Accept::Fresh && caller.query.engine.reloads_in_background()
        {
            caller.accept = Accept::Stale;
        }
        if has_fallback {
            caller.allow_refusal();
        }
        can_move
    }

    /// The first step for `logical_expire` and `refresh_ahead`.
    pub fn decide_or_serve<R>(
        &mut self,
        fallback: Option<impl FnMut(Refusal) -> Option<R>>,
    ) -> impl Future<Output = Step<S::Output, R, RunOrServe<'a, S::Value>>> {
        self.allow_background(fallback.is_some());
        self.decide_with(fallback, |caller, read| {
            divert_to_reload(caller, read, &mut Placement::Caller)
        })
    }

    /// The first step for any policy, `soft_timeout` too.
    pub fn decide_anywhere<R>(
        &mut self,
        fallback: Option<impl FnMut(Refusal) -> Option<R>>,
    ) -> impl Future<Output = Step<S::Output, R, RunAnywhere<'a, S::Value>>> {
        let detaches = self.allow_background(fallback.is_some())
            && self.caller.query.engine.policy.soft_timeout.is_some();
        self.decide_in(if detaches { Placement::Task } else { Placement::Caller }, fallback)
    }

    fn decide_in<R>(
        &mut self,
        mut placement: Placement,
        fallback: Option<impl FnMut(Refusal) -> Option<R>>,
    ) -> impl Future<Output = Step<S::Output, R, RunAnywhere<'a, S::Value>>> {
        self.decide_with(fallback, move |caller, read| {
            match divert_to_reload(caller, read, &mut placement) {
                Diverted::No(Read::Load(guard)) if placement == Placement::Task => {
                    if detached::is_possible(slice::from_ref(caller), slice::from_ref(&guard)) {
                        return Diverted::To(Background(Use::Detached(guard)));
                    }
                    placement = Placement::Caller;
                    Diverted::No(Read::Load(guard))
                }
                Diverted::No(Read::Ready(outcome))
                    if std::mem::take(&mut caller.has_left_backend)
                        && placement == Placement::Task
                        && let Some(reservation) = reserve_fetch(caller.query) =>
                {
                    Diverted::To(Background(Use::Left(outcome, reservation)))
                }
                Diverted::No(read) => Diverted::No(read),
                Diverted::To(served) => Diverted::To(Background(Use::Served(served))),
                Diverted::ReadAgain => Diverted::ReadAgain,
            }
        })
    }

    /// The second step for `logical_expire`, whose body runs once, here or in the background.
    pub async fn run_or_reload<B, F>(
        &mut self,
        run: RunOrServe<'a, S::Value>,
        body: Body<B>,
    ) -> S::Output
    where
        S: 'static,
        B: FnOnce(KeyCheck) -> F + Send + 'static,
        F: Future<Output = S::Output> + Send,
    {
        match run.0 {
            Err(served) => self.serve(served, |returns| reload::job(returns, body.body)).await,
            Ok(Work::Audit(hit)) => Box::pin(self.audit_anywhere(*hit, body)).await,
            Ok(Work::Load(admitted)) => {
                let body = body.body;
                self.load(admitted, pin!(async move { body(KeyCheck::default()).await }), |_, _| {})
                    .await
            }
        }
    }

    /// The second step for `refresh_ahead`, which runs the body again and again.
    pub async fn run_or_keep_warm<B, F>(
        &mut self,
        run: RunOrServe<'a, S::Value>,
        body: B,
    ) -> S::Output
    where
        S: 'static,
        B: FnOnce(KeyCheck) -> F + Clone + Send + 'static,
        F: Future<Output = S::Output> + Send,
    {
        let returns = self.returns;
        match run.0 {
            Err(served) => {
                reload::keep_warm(self.caller.query, &served.0.entry, returns, body.clone());
                self.serve(served, |returns| reload::job(returns, body)).await
            }
            Ok(Work::Audit(hit)) => {
                reload::keep_warm(self.caller.query, &hit.entry, returns, body.clone());
                Box::pin(self.audit_anywhere(*hit, Body::repeatable(body))).await
            }
            Ok(Work::Load(admitted)) => {
                let for_later = body.clone();
                let keep_warm = move |query: Query<'_>, entry: &Entry| {
                    if query.engine.policy.strategy.plan().keeps_warm {
                        query.engine.reloads.end_backoff(query.key());
                    }
                    reload::keep_warm(query, entry, returns, for_later);
                };
                self.load(admitted, pin!(async move { body(KeyCheck::default()).await }), keep_warm)
                    .await
            }
        }
    }

    /// The second step for any policy. The error is the result of `fallback`, which is the same as in
    /// the first step.
    pub async fn run_anywhere<B, F, R, Held>(
        &mut self,
        mut run: RunAnywhere<'a, S::Value>,
        body: B,
        mut fallback: Option<impl FnMut(Refusal) -> Option<R>>,
        carrier: Carrier<S::Error, Held>,
    ) -> Result<S::Output, R>
    where
        S: 'static,
        B: FnOnce(KeyCheck) -> F + Clone + Send + 'static,
        F: Future<Output = S::Output> + Send,
        Held: Send + 'static,
    {
        let engine = self.caller.query.engine;
        let run = loop {
            let (read, placement) = match run.0 {
                Ok(work) => break Ok(work),
                Err(Background(Use::Served(served))) => break Err(served),
                Err(Background(Use::Detached(guard))) => {
                    match Box::pin(self.run_detached(guard, body.clone(), carrier)).await {
                        Break(output) => return Ok(output),
                        Continue(unfinished) => unfinished,
                    }
                }
                Err(Background(Use::Left(outcome, reservation))) => {
                    let (fetch, job) =
                        (Reload::of(self.caller.query), reload::job(self.returns, body.clone()));
                    drop(fetch.spawn(engine, Accept::Fresh, reservation, job, Span::current()));
                    (Some(Read::Ready(outcome)), Placement::Task)
                }
            };
            let outcome = match read {
                Some(Read::Ready(outcome)) => Some(outcome),
                Some(Read::Load(guard)) => {
                    match Box::pin(load::admit(engine, [guard], self.caller.wait)).await {
                        Ok(admitted) => break Ok(Work::Load(admitted)),
                        Err(refused) => Some(refused.outcome()),
                    }
                }
                None => None,
            };
            if let Some(outcome) = outcome {
                let retry = match self.answer(outcome, &mut fallback) {
                    Break(result) => return result,
                    Continue(retry) => retry,
                };
                retry.wait(engine).await;
            }
            run = match Box::pin(self.decide_in(placement, fallback.as_mut())).await {
                Step::Done(output) => return Ok(output),
                Step::Refused(result) => return Err(result),
                Step::Run(run) => run,
            };
        };
        Ok(self.run_or_keep_warm(Run(run), body).await)
    }

    /// `Continue` has what a caller with no result goes on from, and where its next load runs.
    async fn run_detached<B, F, Held>(
        &mut self,
        guard: LoadGuard<'a>,
        body: B,
        carrier: Carrier<S::Error, Held>,
    ) -> ControlFlow<S::Output, (Option<Read<'a>>, Placement)>
    where
        S: 'static,
        B: FnOnce(KeyCheck) -> F + Clone + Send + 'static,
        F: Future<Output = S::Output> + Send,
        Held: Send + 'static,
    {
        let returns @ Returns { shape, errors, .. } = self.returns;
        let query = self.caller.query;
        let own = body.clone();
        let work = detached::Work {
            shape,
            errors,
            can_move: reload::can_move(query, body.clone()),
            body: async move { own(KeyCheck::default()).await },
            split: |value| vec![Some(value)],
        };
        let callers = slice::from_ref(&self.caller);
        let loaded = match detached::run(query.engine, callers, vec![guard], work, carrier).await {
            Ended::Loaded(mut values, mut committed) => values.pop().flatten().zip(committed.pop()),
            Ended::Failed(failed) => return Break(self.after_failure(failed)),
            Ended::Refused(mut outcomes) => {
                return Continue((outcomes.pop().map(Read::Ready), Placement::Task));
            }
            Ended::TimedOut(mut outcomes) => {
                return Continue((outcomes.pop().map(Read::Ready), Placement::Caller));
            }
            Ended::LeftToCaller(mut loads) => {
                let read = loads.pop().map(|parked| Read::Load(parked.give_back(query)));
                return Continue((read, Placement::Caller));
            }
        };
        let Some((mut value, committed)) = loaded else {
            return Continue((None, Placement::Caller));
        };
        if self
            .after_commit(committed, |query, entry| reload::keep_warm(query, entry, returns, body))
        {
            let entry = read::read_after_refresh(&mut self.caller).await;
            value = entry.and_then(|entry| entry.cloned()).unwrap_or(value);
        }
        Break(shape.join(Ok(value)))
    }

    async fn audit_anywhere<B, F>(&mut self, hit: AuditedHit<S::Value>, body: Body<B>) -> S::Output
    where
        S: 'static,
        B: FnOnce(KeyCheck) -> F + Send + 'static,
        F: Future<Output = S::Output> + Send,
    {
        audited::run_anywhere(self.caller.query, hit.audit, self.returns, body).await;
        self.returns.shape.join(Ok(hit.value))
    }

    /// Returns the known value, and starts its reload if one is reserved.
    async fn serve(
        &mut self,
        Served(served): Served<S::Value>,
        job: impl FnOnce(Returns<S>) -> Job,
    ) -> S::Output {
        let ServedEntry { mut value, entry, reload } = *served;
        if let Some((reservation, waiting)) = reload {
            let query = self.caller.query;
            let job = job(self.returns);
            let ended = Reload::of(query).spawn(
                query.engine,
                Accept::Fresh,
                reservation,
                job,
                Span::current(),
            );
            if waiting == Waiting::ForReload {
                let entry = Box::pin(after_reload(&mut self.caller, ended, entry)).await;
                value = entry.cloned().unwrap_or(value);
            }
        }
        self.returns.shape.join(Ok(value))
    }
}

/// The entry that the reload has stored, or else `stale`. The load around the call depends on it.
async fn after_reload(
    caller: &mut Caller<'_>,
    ended: impl Future,
    stale: Arc<Entry>,
) -> Arc<Entry> {
    let clock = caller.query.engine.clock();
    clock.before(clock.now() + LONGEST_WAIT_FOR_INPUT, ended).await;
    let (entry, is_fresh) = match read::peek(caller).await {
        Some(Outcome::Fresh(entry)) => (entry, true),
        _ => (stale, false),
    };
    caller.track(&entry, is_fresh);
    entry
}
