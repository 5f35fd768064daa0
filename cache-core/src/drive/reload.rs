//! Reloads in a task of their own: of a stale entry, or of a key that `refresh_ahead` keeps warm.

use std::ops::ControlFlow::{self, Break, Continue};
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tracing::Span;

use super::key_check::{KeyCheck, Panicked};
use super::shape::{Returns, Shape};
use crate::engine::{CallKey, Engine, Outcome, Query, Trouble, WarmJob};
use crate::entry::Entry;
use crate::hooks::{AnyValueHooks, Cacheable};
use crate::load::{self, Admitted, One};
use crate::read::{self, Accept, Caller, OnBusy, Read};
use crate::reload::{Due, Ending, Next, Reservation};
use crate::task_locals::Captured;

/// Reloads a caller's key with a copy of the body. The span is that of the call that caused it.
pub(super) type Job = Box<dyn for<'a> FnOnce(Caller<'a>, Span) -> BoxFuture<'a, Reloaded> + Send>;

/// The key's newest entry, if it has one, or else how the reload ended.
type Reloaded = Result<Option<Arc<Entry>>, Ending>;

pub(super) fn job<S, B, F>(Returns { shape, errors, .. }: Returns<S>, body: B) -> Job
where
    S: Shape<Value: Cacheable> + 'static,
    B: FnOnce(KeyCheck) -> F + Send + 'static,
    F: Future<Output = S::Output> + Send,
{
    Box::new(move |caller, caused_by| {
        Box::pin(async move {
            let query = caller.query;
            let engine = query.engine;
            let check = KeyCheck::against(query);
            let given = check.clone();
            let mut body = pin!(async move { body(given).await });
            if !means_the_same(engine, check.passes(body.as_mut()).await) {
                engine.schedule.set_due(query.key(), None);
                return Err(Ending::LeftToCaller);
            }
            let admitted = match prepare(caller).await {
                Continue(admitted) => admitted,
                Break(reloaded) => return reloaded,
            };
            let reload = async {
                let uncommitted = {
                    let mut running = admitted.start(engine, Some(&caused_by));
                    let output = running.body(body).await;
                    match running.finish(shape.split(output), errors) {
                        Ok((value, loaded)) => loaded.with_value(&value),
                        Err(failed) if failed.is_failure() => return Err(Ending::Failed),
                        Err(_) => return Ok(None),
                    }
                };
                Ok(uncommitted.commit().await.entry)
            };
            let deadline = engine.clock().now() + engine.policy.load_timeout;
            engine.clock().before(deadline, reload).await.unwrap_or(Err(Ending::Failed))
        })
    })
}

/// The steps before a load, for a caller that waits for nobody.
async fn prepare(mut caller: Caller<'_>) -> ControlFlow<Reloaded, Admitted<'_, One<'_>>> {
    let engine = caller.query.engine;
    let next = read::begin(&mut caller);
    Break(match read::finish(&mut caller, next, OnBusy::Return, None).await {
        // One that has ended on its way from the backend would take the key off the schedule.
        Some(Read::Ready(Outcome::Fresh(entry))) if entry.is_kept(engine.clock().now()) => {
            Ok(Some(entry))
        }
        Some(Read::Ready(Outcome::Filtered)) => Ok(None),
        Some(Read::Ready(_)) | None => Err(Ending::Busy),
        Some(Read::Load(_)) if !engine.is_enabled() => Ok(None),
        Some(Read::Load(guard)) => match load::admit(engine, [guard], caller.wait).await {
            Ok(admitted) => return Continue(admitted),
            Err(_) => Err(Ending::Failed),
        },
    })
}

/// Runs `body` in a task as far as its key check, and tells whether it passed.
pub(super) fn can_move<F: Future + Send>(
    query: Query<'_>,
    body: impl FnOnce(KeyCheck) -> F + Send + 'static,
) -> BoxFuture<'static, bool> {
    let engine = Arc::clone(query.engine);
    let check = KeyCheck::against(query);
    let task =
        query.engine.process.spawn_here(query.engine.task_locals.capture().scope(async move {
            let given = check.clone();
            means_the_same(&engine, check.passes(pin!(async move { body(given).await })).await)
        }));
    Box::pin(async { OptionFuture::from(task).await.is_some_and(|passed| passed.unwrap_or(false)) })
}

/// Reports a key check that has not passed.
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

/// Notes a read for `refresh_ahead`. True if the key is to be kept warm with this caller's arguments.
pub(super) fn needs_warming(query: Query<'_>, entry: &Entry) -> bool {
    let engine = query.engine;
    engine.policy.strategy.plan().keeps_warm && {
        let now = engine.clock().now();
        engine.schedule.wants_job(query.key(), now)
            && engine.is_enabled()
            && engine.reloads_in_background()
            && Due::of(entry, engine.lifetimes.ttl(), now).is_some()
    }
}

/// What a task needs to read a caller's key. It lacks the engine, whose schedule keeps it.
#[derive(Clone)]
pub(super) struct Reload {
    values: Arc<dyn AnyValueHooks>,
    call_key: CallKey,
    task_locals: Captured,
}

impl Reload {
    pub fn of(query: Query<'_>) -> Self {
        Self {
            values: Arc::clone(query.values),
            call_key: query.call_key.clone(),
            task_locals: query.engine.task_locals.capture(),
        }
    }

    /// The result completes when the reload has ended.
    pub fn spawn(
        self,
        engine: &Arc<Engine>,
        accept: Accept,
        reservation: Reservation,
        job: Job,
        caused_by: Span,
    ) -> oneshot::Receiver<()> {
        let (running, ended) = oneshot::channel();
        let reload = self.run(Arc::clone(engine), accept, job, caused_by);
        engine.process.spawn_until_shutdown(reservation.run(reload).map(|()| drop(running)));
        ended
    }

    async fn run(self, engine: Arc<Engine>, accept: Accept, job: Job, caused_by: Span) -> Ending {
        let query = Query { engine: &engine, values: &self.values, call_key: &self.call_key };
        let reloaded = AssertUnwindSafe(job(Caller::for_reload(query, accept), caused_by));
        let Ok(reloaded) = self.task_locals.scope(reloaded.catch_unwind()).await else {
            engine.report.panicked_in_background();
            engine.schedule.set_due(query.key(), None);
            return Ending::LeftToCaller;
        };
        match reloaded {
            // Its inputs are likely to be stale or refused for a while yet.
            Ok(Some(entry)) if entry.validity().is_provisional() => Ending::Failed,
            Ok(entry) => {
                let due =
                    entry.and_then(|it| Due::of(&it, engine.lifetimes.ttl(), engine.clock().now()));
                engine.schedule.set_due(query.key(), due);
                Ending::Done
            }
            Err(Ending::Failed) => {
                engine.report.failed_in_background();
                match accept {
                    Accept::Successor(_) => Ending::FailedOnOldArguments,
                    _ => Ending::Failed,
                }
            }
            Err(ending) => ending,
        }
    }
}

/// Under `refresh_ahead`, has the key reloaded with this body from now on, unless a recent one will do.
pub(super) fn keep_warm<S, B, F>(query: Query<'_>, entry: &Entry, returns: Returns<S>, body: B)
where
    S: Shape<Value: Cacheable> + 'static,
    B: FnOnce(KeyCheck) -> F + Clone + Send + 'static,
    F: Future<Output = S::Output> + Send,
{
    if needs_warming(query, entry) {
        schedule(query, entry, Box::new(move || job(returns, body.clone())));
    }
}

/// Puts a key on the schedule with this caller's job, and starts the schedule's task if none is running.
fn schedule(query: Query<'_>, entry: &Entry, make_job: Box<dyn Fn() -> Job + Send>) {
    let engine = query.engine;
    let now = engine.clock().now();
    let Some(due) = Due::of(entry, engine.lifetimes.ttl(), now) else { return };
    let reload = Reload::of(query);
    let make_job = Mutex::new(make_job);
    let start: WarmJob = Arc::new(move |engine, planned| {
        if let Some(reservation) = engine.reloads.reserve(&reload.call_key.key) {
            let job = make_job.lock()();
            reload.clone().spawn(
                engine,
                Accept::Successor(planned),
                reservation,
                job,
                Span::none(),
            );
        }
    });
    if engine.schedule.add(query.key(), start, due, now) {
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
        let engine = &self.engine;
        let schedule = &engine.schedule;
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
