//! A load under `soft_timeout`, which is stored though its caller has left.
//!
//! The caller decides as usual. Once it is to load, it hands its flights and leases to a future that
//! borrows nothing, and waits for that as a waiter would. That future runs in a task. Only an error
//! that isn't `Send` can't come back from one, so then the caller polls it, and spawns it on leaving.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::{Pin, pin};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either, OptionFuture};
use tokio::runtime::Handle;
use tokio::task::JoinError;
use tracing::Instrument;

use super::shape::{Carrier, Shape};
use crate::clock::Time;
use crate::context::Enclosing;
use crate::engine::{Engine, Outcome};
use crate::entry::Entry;
use crate::error::Refusal;
use crate::hooks::{Cacheable, ErrorHooks};
use crate::limits::WaitLimits;
use crate::load::{self, Committed, Failed, LoadGuard, ParkedLoad};
use crate::process::Process;
use crate::read::Caller;
use crate::reload::Handover;

/// How a detached load ended for its caller. Each list has one item for each key.
pub(super) enum Ended<V, E> {
    /// A batch may have no value for a key.
    Loaded(Vec<Option<V>>, Vec<Committed>),
    Failed(Failed<E>),
    /// It was not admitted, or it goes on past the caller's `soft_timeout`.
    Refused(Vec<Outcome>),
    /// It was cancelled at `load_timeout`. A caller with nothing else to return must load for itself,
    /// or it could start such loads for ever.
    TimedOut(Vec<Outcome>),
    /// The caller is to load itself. If the body can't run in a task, it gets its keys back. If it has
    /// panicked there, they are gone, and the caller reads again.
    LeftToCaller(Vec<ParkedLoad>),
}

/// A body that borrows nothing.
pub(super) struct Work<S: Shape, Body, Split> {
    pub shape: S,
    pub errors: ErrorHooks<S::Error>,
    /// Tells whether the body would mean the same in a task.
    pub can_move: BoxFuture<'static, bool>,
    pub body: Body,
    /// Gives the value for each key.
    pub split: Split,
}

/// Whether a load of these keys can go on without its caller.
pub(super) fn is_possible(callers: &[Caller<'_>], guards: &[LoadGuard<'_>]) -> bool {
    let Some(Caller { query, wait, .. }) = callers.first() else { return false };
    let engine = query.engine;
    let can_all_leave =
        || callers.iter().zip(guards).all(|(it, guard)| can_leave(it, &guard.stale()));
    // Such a load goes without a permit of its own, and only the one around it keeps their number down.
    let needs_outer_permit =
        wait.must_not_wait && engine.limits.has_no_free_permit() && !can_all_leave();
    guards.iter().any(|guard| guard.flight.is_some())
        && !needs_outer_permit
        && !engine.reloads.are_left_to_callers()
        && Handle::try_current().is_ok()
        && guards
            .iter()
            .all(|it| engine.reloads.falls_to_caller(it.query.key()) != Some(Handover::Asked))
}

/// Whether it has something to return at its `soft_timeout`.
fn can_leave(caller: &Caller<'_>, stale: &Option<Arc<Entry>>) -> bool {
    caller.soft_deadline < Time::NEVER
        && (caller.wait.can_be_refused || stale.as_ref().is_some_and(|it| caller.may_serve(it)))
}

/// Takes these callers' keys through every step of `load`, from their admission on.
pub(super) async fn run<S, V, Held>(
    engine: &Arc<Engine>,
    callers: &[Caller<'_>],
    guards: Vec<LoadGuard<'_>>,
    work: Work<
        S,
        impl Future<Output = S::Output> + Send + 'static,
        impl FnOnce(S::Value) -> Vec<Option<V>> + Send + 'static,
    >,
    carrier: Carrier<S::Error, Held>,
) -> Ended<V, S::Error>
where
    S: Shape + 'static,
    V: Cacheable,
    Held: Send + 'static,
{
    let Some(&Caller { mut wait, .. }) = callers.first() else {
        return Ended::LeftToCaller(Vec::new());
    };
    let stale: Vec<_> = guards.iter().map(|guard| guard.stale()).collect();
    let soft_deadline = callers.iter().map(|it| it.soft_deadline).min().unwrap_or_default();
    let can_all_leave = || callers.iter().zip(&stale).all(|(it, stale)| can_leave(it, stale));
    // A caller that will leave holds no permit for long, so its load can wait for one.
    wait.must_not_wait &= !can_all_leave();
    let loads = guards.into_iter().map(|guard| guard.park()).collect();
    let caller = Arc::new(());
    let load = work.run(Arc::clone(engine), loads, wait, Arc::downgrade(&caller)).in_current_span();
    let load = engine.task_locals.capture().scope(load);
    let mut running = pin!(match carrier.is_usable {
        true => Either::Left(in_task(&engine.process, load, Arc::downgrade(&caller), carrier)),
        false => Either::Right(SpawnOnDrop::new(&engine.process, Box::pin(load))),
    });
    if let Some(ended) = engine.clock().before(soft_deadline, &mut running).await {
        return ended;
    }
    if can_all_leave() {
        let refused = |stale| Outcome::Refused(Refusal::WaitedTooLong, stale);
        return Ended::Refused(stale.into_iter().map(refused).collect());
    }
    running.await
}

impl<S, Body, Split, V> Work<S, Body, Split>
where
    S: Shape,
    Body: Future<Output = S::Output>,
    Split: FnOnce(S::Value) -> Vec<Option<V>>,
    V: Cacheable,
{
    async fn run(
        self,
        engine: Arc<Engine>,
        mut loads: Vec<ParkedLoad>,
        mut wait: WaitLimits,
        caller: Weak<()>,
    ) -> Ended<V, S::Error> {
        let Self { shape, errors, can_move, body, split } = self;
        if !can_move.await {
            return Ended::LeftToCaller(loads);
        }
        let clock = engine.clock();
        // Callers leave, so without a limit the queue for permits could grow for ever.
        wait.deadline = wait.deadline.min(clock.now() + engine.policy.load_timeout);
        let guards: Vec<_> = loads.iter_mut().map(ParkedLoad::resume).collect();
        let admitted = match load::admit(&engine, guards, wait).await {
            Ok(admitted) => admitted,
            Err(refused) => return Ended::Refused(refused.outcomes()),
        };
        let warn_if_alone = || {
            if caller.strong_count() == 0 {
                engine.report.failed_in_background();
            }
        };
        let (values, loaded) = {
            let deadline = clock.now() + engine.policy.load_timeout;
            let body = pin!(clock.before(deadline, AssertUnwindSafe(body).catch_unwind()));
            let mut running = admitted.start(&engine, None);
            let ended = running.body(body).await;
            match ended {
                Some(Ok(output)) => match running.finish(shape.split(output), errors) {
                    Ok((value, loaded)) => (split(value), loaded),
                    Err(failed) => {
                        failed.is_failure().then(warn_if_alone);
                        return Ended::Failed(failed);
                    }
                },
                // It may lack something that its caller's task has, so a caller runs it there.
                Some(Err(_panic)) => {
                    engine.report.panicked_in_background();
                    running.abandon(|key| engine.reloads.leave_to_caller(key));
                    return Ended::LeftToCaller(Vec::new());
                }
                None => {
                    warn_if_alone();
                    return Ended::TimedOut(running.time_out());
                }
            }
        };
        let committed = loaded.commit_each(&values).await;
        Ended::Loaded(values, committed)
    }
}

impl<V, E> Ended<V, E> {
    fn map_error<Other>(self, convert: impl FnOnce(E) -> Option<Other>) -> Ended<V, Other> {
        match self {
            Self::Loaded(values, committed) => Ended::Loaded(values, committed),
            Self::Failed(Failed { error, keys }) => match convert(error) {
                Some(error) => Ended::Failed(Failed { error, keys }),
                None => Ended::LeftToCaller(Vec::new()),
            },
            Self::Refused(outcomes) => Ended::Refused(outcomes),
            Self::TimedOut(outcomes) => Ended::TimedOut(outcomes),
            Self::LeftToCaller(loads) => Ended::LeftToCaller(loads),
        }
    }
}

/// Spawns the load now. A panic outside its body, as in a weigher, goes on in its caller.
fn in_task<V: Cacheable, E: 'static, Held: Send + 'static>(
    process: &Arc<Process>,
    load: impl Future<Output = Ended<V, E>> + Send + 'static,
    caller: Weak<()>,
    Carrier { pack, unpack, .. }: Carrier<E, Held>,
) -> impl Future<Output = Ended<V, E>> {
    let enclosing = Enclosing::of_caller();
    let mut load = Box::pin(load);
    let task = poll_fn(move |context| match caller.strong_count() {
        0 => load.as_mut().poll(context),
        _ => enclosing.around(|| load.as_mut().poll(context)),
    });
    let task = process.spawn_here(task.map(move |ended| ended.map_error(|it| pack(it).ok())));
    async move {
        match OptionFuture::from(task).await.map(|joined| joined.map_err(JoinError::try_into_panic))
        {
            Some(Ok(ended)) => ended.map_error(|held| Some(unpack(held))),
            Some(Err(Ok(panic))) => std::panic::resume_unwind(panic),
            // There is no runtime, or it has ended.
            Some(Err(Err(_))) | None => Ended::LeftToCaller(Vec::new()),
        }
    }
}

/// Polls a future, which goes on in a task if this is dropped first.
struct SpawnOnDrop<T: 'static> {
    /// `None` once it has ended or panicked.
    future: Option<BoxFuture<'static, T>>,
    process: Arc<Process>,
    runtime: Option<Handle>,
}

impl<T> SpawnOnDrop<T> {
    fn new(process: &Arc<Process>, future: BoxFuture<'static, T>) -> Self {
        Self {
            future: Some(future),
            process: Arc::clone(process),
            runtime: Handle::try_current().ok(),
        }
    }
}

impl<T> Future for SpawnOnDrop<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let Some(mut future) = self.future.take() else { return Poll::Pending };
        let polled = future.as_mut().poll(context);
        self.future = polled.is_pending().then_some(future);
        polled
    }
}

impl<T> Drop for SpawnOnDrop<T> {
    fn drop(&mut self) {
        if let Some(future) = self.future.take() {
            let _inside = self.runtime.as_ref().map(Handle::enter);
            self.process.spawn_here(future.map(drop));
        }
    }
}
