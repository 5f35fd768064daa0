//! Reloads in a task of their own: of a stale entry, or of a key that `refresh_ahead` keeps warm.

use std::pin::pin;
use std::slice;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tracing::Span;

use super::attempt::Attempt;
use super::engine::{Engine, WarmJob};
use super::outcome::{Decision, Outcome};
use super::read;
use super::request::{Request, Subject, Want};
use super::shape::{Returns, Shape};
use crate::clock::Time;
use crate::entry::Entry;
use crate::hooks::{AnyValueHooks, Cacheable};
use crate::reload::{Ending, Next, Reservation, due_time, lead_time};

/// Runs a copy of the body for a request, and stores its value.
pub(super) type Job = Box<
    dyn for<'r, 'a> FnOnce(&'r mut Request<'a>, Attempt<'a>, Span) -> BoxFuture<'r, Reloaded>
        + Send,
>;

/// The key's newest entry, if it has one, or else how the reload ended.
type Reloaded = Result<Option<Arc<Entry>>, Ending>;

pub(super) fn job<S, B, F>(Returns { shape, errors, .. }: Returns<S>, body: B) -> Job
where
    S: Shape<Value: Cacheable> + 'static,
    B: FnOnce() -> F + Send + 'static,
    F: Future<Output = S::Output> + Send,
{
    Box::new(move |request, mut attempt, caused_by| {
        Box::pin(async move {
            let (body, requests) = (pin!(async move { body().await }), slice::from_mut(request));
            let (value, now) =
                match read::load(&mut attempt, requests, (shape, errors), body, Some(&caused_by))
                    .await
                {
                    Ok(loaded) => loaded,
                    Err(failure) if failure.is_failure => return Err(Ending::Failed),
                    Err(_) => return Ok(None),
                };
            let Some(entry) = request.entry(&value, now) else { return Ok(None) };
            read::store(request, &entry, now).await;
            Ok(Some(entry))
        })
    })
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

/// Notes a read for `refresh_ahead`. True if the key is to be kept warm, and is not yet.
pub(super) fn needs_warming(Request { engine, key, .. }: &Request<'_>, entry: &Entry) -> bool {
    engine.policy.strategy.plan().keeps_warm && {
        let now = engine.clock().now();
        engine.schedule.note_read(key, now)
            && engine.is_enabled()
            && due_time(&entry.meta, engine.lifetimes.ttl(), now).is_some()
    }
}

/// What a task needs to make a request of its own for a caller's key.
#[derive(Clone)]
pub(super) struct Reload {
    values: Arc<dyn AnyValueHooks>,
    subject: Subject,
}

impl Reload {
    pub fn of(request: &Request<'_>) -> Self {
        Self { values: Arc::clone(request.values), subject: request.subject() }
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
            match reload(&mut request, job, caused_by).await {
                Ok(entry) => {
                    let (ttl, now) = (owned.lifetimes.ttl(), owned.clock().now());
                    let due = entry.and_then(|entry| due_time(&entry.meta, ttl, now));
                    owned.schedule.set_due(request.key, due);
                    Ending::Done
                }
                Err(ending) => ending,
            }
        };
        engine.process.spawn_here(reservation.run(reload));
    }
}

/// The steps of a read, for a caller that waits for nobody.
async fn reload(request: &mut Request<'_>, job: Job, caused_by: Span) -> Reloaded {
    let engine = request.engine;
    let mut attempt = Attempt::new(engine);
    match read::decide(request).await {
        Decision::Answer(Outcome::Fresh(entry)) => return Ok(Some(entry)),
        Decision::Answer(Outcome::Filtered) => return Ok(None),
        Decision::Answer(Outcome::Stale(_) | Outcome::Failed { .. } | Outcome::Refused(..))
        | Decision::Busy => return Err(Ending::Busy),
        Decision::Load if !engine.is_enabled() => return Ok(None),
        Decision::Load => {}
    }
    read::admit(&mut attempt, slice::from_ref(request)).await.map_err(|_| Ending::Failed)?;
    let loaded =
        tokio::time::timeout(engine.policy.load_timeout, job(request, attempt, caused_by)).await;
    loaded.unwrap_or(Err(Ending::Failed))
}

/// Puts a key on the schedule, and starts the schedule's task if none is running.
pub(super) fn keep_warm(
    request: &Request<'_>,
    entry: &Entry,
    make_job: Box<dyn Fn() -> Job + Send>,
) {
    let (engine, now) = (request.engine, request.engine.clock().now());
    let Some(due) = due_time(&entry.meta, engine.lifetimes.ttl(), now) else { return };
    let (key, reload, make_job) = (request.key.clone(), Reload::of(request), Mutex::new(make_job));
    let start: WarmJob = Arc::new(move |engine| {
        if let Some(reservation) = engine.reloads.reserve(&key) {
            let (want, job) =
                (Want::FreshFor(lead_time(engine.lifetimes.ttl())), make_job.lock()());
            reload.clone().spawn(engine, want, reservation, job, Span::none());
        }
    });
    if engine.schedule.add(request.key, &start, due, now) {
        let task = ScheduleTask { engine: Arc::clone(engine), has_stopped: false };
        engine.process.spawn_here(task.run());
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
                    let copy = engine.local.as_ref().and_then(|local| local.get(&key));
                    let last_hit = copy.map_or(Time::ZERO, |copy| copy.meta.last_read.get());
                    if let Some(start) =
                        schedule.take_job(&key, last_hit, engine.lifetimes.ttl(), now)
                    {
                        start(engine);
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
    }
}
