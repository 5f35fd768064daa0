//! The steps of a caller that is to load: [`admit`], [`run`] and [`store`].

use std::pin::Pin;
use std::sync::Arc;

use futures_util::future::join_all;
use tracing::Span;

use super::attempt::Attempt;
use super::leading::LocalCopy;
use super::lifetimes::Lifetimes;
use super::observer::Status;
use super::outcome::Outcome;
use super::request::Request;
use super::shape::Shape;
use super::store::{self, Stored};
use super::{failed, fetch, refresh, usage};
use crate::clock::Time;
use crate::entry::{Entry, Meta};
use crate::error::Refusal;
use crate::hooks::{Cacheable, ErrorHooks};

/// Bounds a batch's calls in flight. Where each has a deadline, more would spend it queueing.
pub(super) const AT_ONCE: usize = 1024;

/// Takes the requests that are to load past `max_loads` and the breaker. After a refusal, call
/// [`refuse`] for each.
pub(super) async fn admit(
    attempt: &mut Attempt<'_>,
    requests: &[Request<'_>],
) -> Result<(), Refusal> {
    let engine = attempt.engine;
    if requests.first().is_some_and(|first| first.tracker.is_some()) {
        Box::pin(fetch::take_tokens_of_lone_loads(engine, requests)).await;
    }
    let Some(first) = requests.first() else { return Ok(()) };
    if requests.iter().all(|request| request.rechecked_copy().is_some()) {
        attempt.admission = engine.limits.admit_recheck()?;
    } else if !engine.limits.is_unlimited() && engine.is_enabled() && first.transaction.is_none() {
        let still_waiting = |wait| requests.iter().for_each(|request| request.hold_through(wait));
        attempt.admission = Box::pin(engine.limits.admit(first.wait, still_waiting)).await?;
    }
    for request in requests.iter().filter(|request| request.rechecked_copy().is_some()) {
        engine.limits.rechecks.begin(request.key, engine.clock().now());
    }
    Ok(())
}

/// Ends the flight of a request that was not admitted.
pub(super) fn refuse(request: &mut Request<'_>, refusal: Refusal) -> Outcome {
    let outcome = Outcome::Refused(refusal, request.stale());
    // Otherwise each waiter in turn would lead, ask the backend, and meet the same open breaker.
    if refusal == Refusal::BreakerOpen {
        request.land(|| outcome.clone(), LocalCopy::Leave);
    }
    request.let_go();
    outcome
}

/// A body's error, with what the cache made of it.
pub(super) struct Failure<E> {
    pub error: E,
    pub is_failure: bool,
    /// What a single call returns in its place.
    pub stale: Option<Arc<Entry>>,
}

/// Runs the body. A value comes back with the time, for [`store`]. An error ends the flights, with
/// no await, so that the caller's future stays `Send` when the error is not.
pub(super) async fn run<S: Shape>(
    attempt: &mut Attempt<'_>,
    requests: &mut [Request<'_>],
    (shape, errors): (S, ErrorHooks<S::Error>),
    body: Pin<&mut impl Future<Output = S::Output>>,
    caused_by: Option<&Span>,
) -> Result<(S::Value, Time), Failure<S::Error>> {
    let result = shape.split(attempt.run(requests, body, caused_by).await);
    let is_failure = result.as_ref().is_err_and(|error| errors.is_failure(error));
    failed::note(is_failure);
    let now = attempt.finish(is_failure);
    requests.iter_mut().for_each(|request| request.end_load(attempt.began, is_failure));
    let error = match result {
        Ok(value) => return Ok((value, now)),
        Err(error) => error,
    };
    let (shared, mut stale) = (errors.share(&error), None);
    for request in requests {
        // A failure leaves the old value to be served. Any other error shows that it is out of date.
        stale = request.stale().filter(|_| is_failure);
        let load = Arc::new(request.loaded(attempt.began, is_failure));
        if let Some(lease) = request.lease.take_if(|_| !is_failure) {
            lease.held.discard_record();
        }
        let outcome =
            || Outcome::Failed { error: shared.clone(), is_failure, stale: stale.clone(), load };
        request.land(outcome, if is_failure { LocalCopy::Leave } else { LocalCopy::Remove });
        if request.is_refresh() && !is_failure {
            refresh::discard(request);
        }
    }
    Err(Failure { error, is_failure, stale })
}

/// The entry for the value that a request's load gave, unless that load stores nothing.
#[inline]
pub(super) fn entry<V: Cacheable>(
    request: &Request<'_>,
    value: &V,
    now: Time,
) -> Option<Arc<Entry>> {
    if let Some(tracker) = &request.tracker {
        tracker.end_by(deadline(request, value, now));
    }
    let lifetimes = request.flight.as_ref().map(|_| &request.engine.lifetimes)?;
    let (key, value) = (request.key.clone(), value.clone());
    let verdict = request.values.judge(&value);
    let (basis, record) = (request.basis.clone(), request.short_token());
    let checked_until = checked_until(request).into();
    let mut meta = Meta { basis, record, checked_until, ..lifetimes.of_value(&verdict, now) };
    if meta.is_provisional() {
        Lifetimes::make_provisional(&meta, now);
    }
    let of_inputs = request.lineage().map_or(Time::NEVER, |lineage| lineage.deadline.get());
    let deadline = of_inputs.min(Lifetimes::own_deadline(&verdict, now));
    if deadline < Time::NEVER {
        lifetimes.end_by(&mut meta, deadline, request.began_at);
    }
    usage::follow_new(request, &mut meta, now);
    Some(Entry::new(key, meta, value))
}

/// The `ttl_from` deadline of a value that the request has loaded, whether or not it is stored.
pub(super) fn deadline<V: Cacheable>(request: &Request<'_>, value: &V, now: Time) -> Time {
    match request.engine.policy.has_ttl_from {
        true => Lifetimes::own_deadline(&request.values.judge(value), now),
        false => Time::NEVER,
    }
}

/// Until when the value of the request's load may be used, unless the backend confirms it. It is no
/// more current than the copies that it was computed from.
#[inline]
fn checked_until(request: &Request<'_>) -> Time {
    let engine = request.engine;
    let relies_on_backend = engine.client().is_some()
        || (engine.process.outbox.holders.has_lost_notices()
            && engine.relies_on_notices(request.basis.as_deref()));
    if !relies_on_backend {
        return Time::NEVER;
    }
    let of_inputs = request.lineage().map_or(Time::NEVER, |lineage| lineage.checked_until.get());
    of_inputs.min(request.began_at + engine.policy.local_ttl)
}

/// Stores a loaded value under the lease, then locally, and answers the waiters. Returns its entry
/// if later calls may get that.
pub(super) async fn store(
    request: &mut Request<'_>,
    entry: Option<Arc<Entry>>,
    now: Time,
) -> Option<Arc<Entry>> {
    let is_stored = match &entry {
        _ if request.is_refresh() => Box::pin(refresh::replace(request, entry.as_ref(), now)).await,
        None => false,
        Some(entry) => {
            let is_fenced = request.lease.is_some()
                && matches!(
                    Box::pin(store_in_backend(request, entry, now)).await,
                    Stored::Fenced | Stored::Overtaken
                );
            let is_kept = entry.meta.is_kept(now) && !is_fenced;
            let copy = if is_kept { LocalCopy::Store(entry) } else { LocalCopy::Remove };
            let was_attached = request.land(|| Outcome::Fresh(Arc::clone(entry)), copy);
            if !was_attached || is_fenced {
                request.engine.report.counts().fenced_stores.increment();
            }
            was_attached && is_kept
        }
    };
    entry.filter(|_| is_stored).inspect(|entry| request.observe(Status::Loaded, Some(entry)))
}

/// If the call is dropped meanwhile, the load around it goes on without this value.
async fn store_in_backend(request: &mut Request<'_>, entry: &Entry, now: Time) -> Stored {
    request.tracker.iter().for_each(|tracker| tracker.not_answered_yet());
    let stored = store::in_backend(request, entry, now).await;
    request.tracker.iter().for_each(|tracker| tracker.answered());
    stored
}

/// As [`store`], for one value for each request. A request with no value stores nothing, and a caller
/// that waits for it loads for itself.
pub(super) async fn store_each<V: Cacheable>(
    requests: &mut [Request<'_>],
    values: &[Option<V>],
    now: Time,
) -> Vec<Option<Arc<Entry>>> {
    let mut entries = Vec::with_capacity(values.len());
    for (requests, values) in requests.chunks_mut(AT_ONCE).zip(values.chunks(AT_ONCE)) {
        let mut stores = Vec::with_capacity(values.len());
        for (request, value) in requests.iter_mut().zip(values) {
            let entry = value.as_ref().and_then(|value| entry(request, value, now));
            if value.is_none() {
                request.let_go();
            }
            stores.push(store(request, entry, now));
        }
        entries.extend(join_all(stores).await);
    }
    entries
}
