//! Reloads in a task of their own: of a stale entry, or of a key that `refresh_ahead` keeps warm.

use std::ops::ControlFlow::{self, Break, Continue};
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::slice;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use parking_lot::Mutex;
use tracing::Span;

use super::attempt::Attempt;
use super::engine::{Engine, WarmJob};
use super::outcome::{Decision, Outcome};
use super::recheck::{Panicked, Recheck};
use super::report::Trouble;
use super::request::Request;
use super::shape::{Returns, Shape};
use super::subject::Subject;
use super::want::Want;
use super::{load, read};
use crate::entry::Entry;
use crate::hooks::{AnyValueHooks, Cacheable};
use crate::reload::{Due, Ending, Next, Reservation};
use crate::task_locals::Captured;

/// Reloads a request's key with a copy of the body. The span is that of the call that caused it.
pub(super) type Job =
    Box<dyn for<'r, 'a> FnOnce(&'r mut Request<'a>, Span) -> BoxFuture<'r, Reloaded> + Send>;

/// The key's newest entry, if it has one, or else how the reload ended.
type Reloaded = Result<Option<Arc<Entry>>, Ending>;

pub(super) fn job<S, B, F>(Returns { shape, errors, .. }: Returns<S>, body: B) -> Job
where
    S: Shape<Value: Cacheable> + 'static,
    B: FnOnce(Recheck) -> F + Send + 'static,
    F: Future<Output = S::Output> + Send,
{
    Box::new(move |request, caused_by| {
        Box::pin(async move {
            let engine = request.engine;
            let recheck = Recheck::against(request.subject.clone(), engine.keys);
            let given = recheck.clone();
            let mut body = pin!(async move { body(given).await });
            if !means_the_same(engine, recheck.passes(body.as_mut()).await) {
                engine.schedule.set_due(request.key, None);
                return Err(Ending::LeftToCaller);
            }
            let mut attempt = Attempt::new(engine);
            if let Break(reloaded) = prepare(request, &mut attempt).await {
                return reloaded;
            }
            let reload = async {
                let (requests, hooks) = (slice::from_mut(request), (shape, errors));
                let (value, now) =
                    match load::run(&mut attempt, requests, hooks, body, Some(&caused_by)).await {
                        Ok(loaded) => loaded,
                        Err(failure) if failure.is_failure => return Err(Ending::Failed),
                        Err(_) => return Ok(None),
                    };
                let entry = load::entry(request, &value, now);
                load::store(request, entry.clone(), now).await;
                Ok(entry)
            };
            let deadline = engine.clock().now() + engine.policy.load_timeout;
            engine.clock().before(deadline, reload).await.unwrap_or(Err(Ending::Failed))
        })
    })
}

/// Runs `body` in a task as far as its recheck, and tells whether it passed.
pub(super) fn can_move<F: Future + Send>(
    request: &Request<'_>,
    body: impl FnOnce(Recheck) -> F + Send + 'static,
) -> BoxFuture<'static, bool> {
    let engine = Arc::clone(request.engine);
    let recheck = Recheck::against(request.subject.clone(), engine.keys);
    let task =
        request.engine.process.spawn_here(request.engine.task_locals.capture().scope(async move {
            let given = recheck.clone();
            means_the_same(&engine, recheck.passes(pin!(async move { body(given).await })).await)
        }));
    Box::pin(async { OptionFuture::from(task).await.is_some_and(|passed| passed.unwrap_or(false)) })
}

/// Reports a recheck that has not passed.
fn means_the_same(engine: &Engine, passed: Result<bool, Panicked>) -> bool {
    let passed = passed.inspect_err(|_| engine.reloads.leave_all_to_callers()).unwrap_or(false);
    if !passed {
        let message = "a call's `key` or `tags` come out differently in a background task, as when \
                       they read a task-local, so its next caller reloads it; register that with \
                       `Config::task_local`, or pass its value as an argument";
        engine.report.warn(Trouble::ReloadLeftToCaller, message);
    }
    passed
}

/// The entry of an outcome that needs the body for the background: to be kept warm, or, with a
/// reservation, to be reloaded now.
pub(super) fn needs_body(
    request: &Request<'_>,
    outcome: &Outcome,
) -> Option<(Arc<Entry>, Option<Reservation>)> {
    let (entry, reservation) = match outcome {
        _ if request.want != Want::Kept => return None,
        Outcome::Stale(entry) => (entry, request.engine.reloads.reserve(request.key)),
        Outcome::Fresh(entry) => (entry, None),
        _ => return None,
    };
    (needs_warming(request, entry) || reservation.is_some())
        .then(|| (Arc::clone(entry), reservation))
}

/// Notes a read for `refresh_ahead`. True if the key is to be kept warm with this caller's arguments.
fn needs_warming(Request { engine, key, .. }: &Request<'_>, entry: &Entry) -> bool {
    engine.policy.strategy.plan().keeps_warm && {
        let now = engine.clock().now();
        engine.schedule.wants_job(key, now)
            && engine.is_enabled()
            && engine.reloads_in_background()
            && Due::of(&entry.meta, engine.lifetimes.ttl(), now).is_some()
    }
}

/// What a task needs to make a request of its own for a caller's key.
#[derive(Clone)]
pub(super) struct Reload {
    values: Arc<dyn AnyValueHooks>,
    subject: Subject,
    task_locals: Captured,
}

impl Reload {
    pub fn of(request: &Request<'_>) -> Self {
        let (values, subject) = (Arc::clone(request.values), request.subject.clone());
        Self { values, subject, task_locals: request.engine.task_locals.capture() }
    }

    pub fn spawn(
        self,
        engine: &Arc<Engine>,
        want: Want,
        reservation: Reservation,
        job: Job,
        caused_by: Span,
    ) {
        let owned = Arc::clone(engine);
        let reload = async move {
            let mut request = Request::new(&owned, &self.values, &self.subject);
            request.want = want;
            request.wait.can_be_refused = true;
            (request.waits_for_others, request.is_counted) = (false, true);
            let reloaded = AssertUnwindSafe(job(&mut request, caused_by)).catch_unwind();
            let Ok(reloaded) = self.task_locals.scope(reloaded).await else {
                owned.report.panicked_in_background();
                owned.schedule.set_due(request.key, None);
                return Ending::LeftToCaller;
            };
            match reloaded {
                // Its inputs are likely to be stale or refused for a while yet.
                Ok(Some(entry)) if entry.meta.is_provisional() => Ending::Failed,
                Ok(entry) => {
                    let (ttl, now) = (owned.lifetimes.ttl(), owned.clock().now());
                    let due = entry.and_then(|entry| Due::of(&entry.meta, ttl, now));
                    owned.schedule.set_due(request.key, due);
                    Ending::Done
                }
                Err(Ending::Failed) => {
                    owned.report.failed_in_background();
                    if matches!(want, Want::Replacing(_)) {
                        Ending::FailedOnOldArguments
                    } else {
                        Ending::Failed
                    }
                }
                Err(ending) => ending,
            }
        };
        engine.process.spawn_until_shutdown(reservation.run(reload));
    }
}

/// The steps before a load, for a caller that waits for nobody. `Continue` if it is to load.
async fn prepare(request: &mut Request<'_>, attempt: &mut Attempt<'_>) -> ControlFlow<Reloaded> {
    match read::decide(request).await {
        // One that has ended on its way from the backend would take the key off the schedule.
        Decision::Answer(Outcome::Fresh(entry)) => {
            match entry.meta.is_kept(request.engine.clock().now()) {
                true => Break(Ok(Some(entry))),
                false => Break(Err(Ending::Busy)),
            }
        }
        Decision::Answer(Outcome::Filtered) => Break(Ok(None)),
        Decision::Answer(Outcome::Stale(_) | Outcome::Failed { .. } | Outcome::Refused(..))
        | Decision::Busy => Break(Err(Ending::Busy)),
        Decision::Load if !request.engine.is_enabled() => Break(Ok(None)),
        Decision::Load => match load::admit(attempt, slice::from_ref(request)).await {
            Ok(()) => Continue(()),
            Err(_) => Break(Err(Ending::Failed)),
        },
    }
}

/// Under `refresh_ahead`, has the key reloaded with this body from now on, unless a recent one will do.
pub(super) fn keep_warm<S, B, F>(request: &Request<'_>, entry: &Entry, returns: Returns<S>, body: B)
where
    S: Shape<Value: Cacheable> + 'static,
    B: FnOnce(Recheck) -> F + Clone + Send + 'static,
    F: Future<Output = S::Output> + Send,
{
    if needs_warming(request, entry) {
        schedule(request, entry, Box::new(move || job(returns, body.clone())));
    }
}

/// Puts a key on the schedule with this caller's job, and starts the schedule's task if none is running.
fn schedule(request: &Request<'_>, entry: &Entry, make_job: Box<dyn Fn() -> Job + Send>) {
    let (engine, now) = (request.engine, request.engine.clock().now());
    let Some(due) = Due::of(&entry.meta, engine.lifetimes.ttl(), now) else { return };
    let (key, reload, make_job) = (request.key.clone(), Reload::of(request), Mutex::new(make_job));
    let start: WarmJob = Arc::new(move |engine, planned| {
        if let Some(reservation) = engine.reloads.reserve(&key) {
            let (want, job) = (Want::Replacing(planned), make_job.lock()());
            reload.clone().spawn(engine, want, reservation, job, Span::none());
        }
    });
    if engine.schedule.add(request.key, start, due, now) {
        let task = ScheduleTask { engine: Arc::clone(engine), has_stopped: false };
        engine.process.spawn_until_shutdown(task.run());
    }
}

/// Starts each warm key's reload when it is due, for as long as there are any.
struct ScheduleTask {
    engine: Arc<Engine>,
    has_stopped: bool,
}

impl ScheduleTask {
    async fn run(mut self) {
        let (engine, schedule) = (&self.engine, &self.engine.schedule);
        loop {
            let now = engine.clock().now();
            match schedule.next(now) {
                Next::Due(key) => {
                    if let Some((start, planned)) =
                        schedule.take_job(&key, engine.lifetimes.ttl(), now)
                    {
                        start(engine, planned);
                    }
                    tokio::task::coop::consume_budget().await;
                }
                Next::WaitUntil(due) => {
                    engine.clock().before(due, schedule.changed.notified()).await;
                }
                Next::Stop => break,
            }
        }
        self.has_stopped = true;
    }
}

impl Drop for ScheduleTask {
    fn drop(&mut self) {
        if !self.has_stopped {
            self.engine.schedule.lose_task();
        }
        // The jobs hold callers' arguments, such as a pool that the program now wants to close.
        if self.engine.process.has_shut_down() {
            self.engine.schedule.clear();
        }
    }
}
