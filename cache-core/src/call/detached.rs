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
use futures_util::future::{BoxFuture, Either};
use tokio::runtime::Handle;
use tracing::Instrument;

use super::attempt::Attempt;
use super::context::Enclosing;
use super::engine::Engine;
use super::failed;
use super::lead::Lead;
use super::leading::LocalCopy;
use super::load::{self, Failure};
use super::observer::Status;
use super::outcome::{Loaded, Outcome};
use super::request::Request;
use super::shape::{Carrier, Shape};
use crate::clock::Time;
use crate::entry::Entry;
use crate::error::Refusal;
use crate::hooks::{Cacheable, ErrorHooks};
use crate::process::Process;
use crate::reload::Handover;

/// How a detached load ended for its caller. Each list has one item for each request.
pub(super) enum Ended<V, E> {
    /// The values, and the entries of those that were stored. A batch may have none for a key.
    Loaded(Vec<Option<V>>, Vec<Option<Arc<Entry>>>),
    Failed(Failure<E>),
    /// It was not admitted, or it goes on past the caller's `soft_timeout`.
    Refused(Vec<Outcome>),
    /// At `load_timeout`. A caller with nothing else to return must load for itself, or it could
    /// start such loads for ever.
    Cancelled(Vec<Outcome>),
    /// It can't run in a task, or has panicked there. The caller decides again, and loads itself.
    LeftToCaller,
}

/// What the load sends its caller.
struct Report<V, E> {
    ended: Ended<V, E>,
    /// What each result rests on, if the body ended.
    loads: Vec<Loaded>,
    unused: Vec<Lead>,
}

/// A load that borrows nothing.
pub(super) struct Work<S: Shape, Body, Split> {
    pub hooks: (S, ErrorHooks<S::Error>),
    /// Tells whether the body would mean the same in a task.
    pub can_move: BoxFuture<'static, bool>,
    pub body: Body,
    /// Gives the value for each request.
    pub split: Split,
}

/// Whether a load for these requests can go on without its caller.
pub(super) fn is_possible(requests: &[Request<'_>]) -> bool {
    let Some(first) = requests.iter().find(|request| request.flight.is_some()) else {
        return false;
    };
    // Such a load goes without a permit of its own, and only the one around it keeps their number down.
    let rests_on_outer_permit = first.wait.must_not_wait
        && first.engine.limits.has_no_free_permit()
        && !requests.iter().all(|request| can_leave(request, &request.stale()));
    !rests_on_outer_permit
        && !first.engine.reloads.are_left_to_callers()
        && Handle::try_current().is_ok()
        && requests
            .iter()
            .all(|it| it.engine.reloads.falls_to_caller(it.key) != Some(Handover::Asked))
}

/// Whether it has something to return at its `soft_timeout`.
fn can_leave(request: &Request<'_>, stale: &Option<Arc<Entry>>) -> bool {
    request.soft_deadline < Time::NEVER
        && (request.wait.can_be_refused || stale.as_ref().is_some_and(|it| request.may_serve(it)))
}

/// Loads for requests that have decided to, and have not been admitted yet.
pub(super) async fn run<S, V, Held>(
    engine: &Arc<Engine>,
    requests: &mut [Request<'_>],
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
    let stale: Vec<_> = requests.iter().map(Request::stale).collect();
    let soft_deadline = requests.iter().map(|it| it.soft_deadline).min().unwrap_or_default();
    let can_all_leave = |requests: &[Request<'_>]| {
        requests.iter().zip(&stale).all(|(it, stale)| can_leave(it, stale))
    };
    // A caller that will leave holds no permit for long, so its load can wait for one.
    let may_wait = can_all_leave(requests);
    let take_lead = |request| Lead::take_from(request, may_wait);
    let (caller, leads) = (Arc::new(()), requests.iter_mut().map(take_lead).collect());
    let load = work.run(Arc::clone(engine), leads, Arc::downgrade(&caller)).in_current_span();
    let load = engine.task_locals.capture().scope(load);
    let mut running = pin!(match carrier.is_usable {
        true => Either::Left(in_task(&engine.process, (load, Arc::downgrade(&caller)), carrier)),
        false => Either::Right(SpawnOnDrop::new(&engine.process, Box::pin(load))),
    });
    if let Some(report) = engine.clock().before(soft_deadline, &mut running).await {
        return report.hand_to(requests);
    }
    if can_all_leave(requests) {
        let refused = |stale| Outcome::Refused(Refusal::WaitedTooLong, stale);
        return Ended::Refused(stale.into_iter().map(refused).collect());
    }
    running.await.hand_to(requests)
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
        mut leads: Vec<Lead>,
        caller: Weak<()>,
    ) -> Report<V, S::Error> {
        let Self { hooks, can_move, body, split } = self;
        if !can_move.await {
            return Report { unused: leads, ..Report::new(Ended::LeftToCaller) };
        }
        let (clock, timeout) = (engine.clock(), engine.policy.load_timeout);
        let requests = &mut leads.iter_mut().map(Lead::request).collect::<Vec<_>>()[..];
        let mut attempt = Attempt::new(&engine);
        // Callers leave, so without a limit the queue for permits could grow for ever.
        let give_up_at = clock.now() + timeout;
        requests.iter_mut().for_each(|it| it.wait.deadline = it.wait.deadline.min(give_up_at));
        if let Err(refusal) = load::admit(&mut attempt, requests).await {
            let refused = requests.iter_mut().map(|request| load::refuse(request, refusal));
            return Report::new(Ended::Refused(refused.collect()));
        }

        let warn_if_alone =
            || (caller.strong_count() == 0).then(|| engine.report.failed_in_background());
        let loads_of = |requests: &[Request<'_>], attempt: &Attempt<'_>, has_failed| -> Vec<_> {
            requests.iter().map(|request| request.loaded(attempt.began, has_failed)).collect()
        };
        let (values, now) = {
            let body = pin!(body);
            let run = AssertUnwindSafe(load::run(&mut attempt, requests, hooks, body, None))
                .catch_unwind();
            match clock.before(clock.now() + timeout, run).await {
                Some(Ok(Ok((value, now)))) => (split(value), now),
                // It may lack something that its caller's task has, so a caller runs it there.
                Some(Err(_panic)) => {
                    attempt.finish(true);
                    engine.report.panicked_in_background();
                    requests.iter().for_each(|request| engine.reloads.leave_to_caller(request.key));
                    return Report::new(Ended::LeftToCaller);
                }
                Some(Ok(Err(failure))) => {
                    failure.is_failure.then(warn_if_alone);
                    return Report {
                        loads: loads_of(requests, &attempt, failure.is_failure),
                        ..Report::new(Ended::Failed(failure))
                    };
                }
                None => {
                    warn_if_alone();
                    return Report::new(Ended::Cancelled(cancel(&mut attempt, requests)));
                }
            }
        };
        let mut loads = loads_of(requests, &attempt, false);
        for ((load, request), value) in loads.iter_mut().zip(&*requests).zip(&values) {
            load.deadline =
                value.as_ref().map_or(Time::NEVER, |it| load::deadline(request, it, now));
        }
        let entries = load::store_each(requests, &values, now).await;
        Report { loads, ..Report::new(Ended::Loaded(values, entries)) }
    }
}

/// Ends the flights as a failure would, though there is no error to share.
fn cancel(attempt: &mut Attempt<'_>, requests: &mut [Request<'_>]) -> Vec<Outcome> {
    attempt.finish(true);
    let fail = |request: &mut Request<'_>| {
        let (stale, load) = (request.stale(), Arc::new(request.loaded(attempt.began, true)));
        let outcome = Outcome::Failed { error: None, is_failure: true, stale, load };
        request.land(|| outcome.clone(), LocalCopy::Leave);
        outcome
    };
    requests.iter_mut().map(fail).collect()
}

impl<V, E> Report<V, E> {
    fn new(ended: Ended<V, E>) -> Self {
        Self { ended, loads: Vec::new(), unused: Vec::new() }
    }

    fn map_error<Other>(self, convert: impl FnOnce(E) -> Option<Other>) -> Report<V, Other> {
        let ended = match self.ended {
            Ended::Loaded(values, entries) => Ended::Loaded(values, entries),
            Ended::Failed(Failure { error, is_failure, stale }) => convert(error)
                .map_or(Ended::LeftToCaller, |error| {
                    Ended::Failed(Failure { error, is_failure, stale })
                }),
            Ended::Refused(outcomes) => Ended::Refused(outcomes),
            Ended::Cancelled(outcomes) => Ended::Cancelled(outcomes),
            Ended::LeftToCaller => Ended::LeftToCaller,
        };
        Report { ended, loads: self.loads, unused: self.unused }
    }

    /// Tells the caller's context what a load in its own future would have.
    fn hand_to(self, requests: &mut [Request<'_>]) -> Ended<V, E> {
        self.unused.into_iter().zip(&mut *requests).for_each(|(lead, it)| lead.give_back(it));
        failed::note(matches!(self.ended, Ended::Failed(Failure { is_failure: true, .. })));
        let entries = if let Ended::Loaded(_, entries) = &self.ended { &entries[..] } else { &[] };
        for (place, (request, load)) in requests.iter_mut().zip(&self.loads).enumerate() {
            request.tracker.iter().for_each(|tracker| tracker.loaded(load));
            request.observe(Status::Loaded, entries.get(place).and_then(Option::as_deref));
        }
        self.ended
    }
}

/// Spawns the load now. A panic outside its body, as in a weigher, goes on in its caller.
fn in_task<V: Cacheable, E: 'static, Held: Send + 'static>(
    process: &Arc<Process>,
    (load, caller): (impl Future<Output = Report<V, E>> + Send + 'static, Weak<()>),
    Carrier { pack, unpack, .. }: Carrier<E, Held>,
) -> impl Future<Output = Report<V, E>> {
    let (enclosing, mut load) = (Enclosing::of_caller(), Box::pin(load));
    let task = poll_fn(move |context| match caller.strong_count() {
        0 => load.as_mut().poll(context),
        _ => enclosing.around(|| load.as_mut().poll(context)),
    });
    let task = process.spawn_here(task.map(move |report| report.map_error(|it| pack(it).ok())));
    async move {
        let Some(task) = task else { return Report::new(Ended::LeftToCaller) };
        match task.await.map_err(|error| error.try_into_panic()) {
            Ok(report) => report.map_error(|held| Some(unpack(held))),
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            Err(Err(_runtime_has_ended)) => Report::new(Ended::LeftToCaller),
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
