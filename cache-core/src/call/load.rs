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
    if let Some(first) = requests.first()
        && !engine.limits.is_unlimited()
        && engine.is_enabled()
        && first.transaction.is_none()
    {
        let still_waiting = |wait| requests.iter().for_each(|request| request.hold_through(wait));
        attempt.admission = Box::pin(engine.limits.admit(first.wait, still_waiting)).await?;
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
    requests.iter_mut().for_each(|request| request.end_load(attempt.began));
    let error = match result {
        Ok(value) => return Ok((value, now)),
        Err(error) => error,
    };
    let (shared, mut stale) = (errors.share(&error), None);
    for request in requests {
        // A failure leaves the old value to be served. Any other error shows that it is out of date.
        stale = request.stale().filter(|_| is_failure);
        let load = Arc::new(request.loaded(attempt.began));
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
    let lifetimes = request.flight.as_ref().map(|_| &request.engine.lifetimes)?;
    let (key, value) = (request.key.clone(), value.clone());
    let meta = lifetimes.of_value(&request.values.judge(&value), now);
    if request.basis.as_ref().is_some_and(|basis| basis.is_provisional()) {
        Lifetimes::make_provisional(&meta, now);
    }
    let (basis, record) = (request.basis.clone(), request.short_token());
    let checked_until = lifetimes.checked_until(request.began_at).into();
    let mut meta = Meta { basis, record, checked_until, ..meta };
    usage::follow_new(request, &mut meta, now);
    Some(Entry::new(key, meta, value))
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
                    Box::pin(store::in_backend(request, entry, now)).await,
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

/// As [`store`], for one value for each request.
pub(super) async fn store_each<V: Cacheable>(
    requests: &mut [Request<'_>],
    values: &[V],
    now: Time,
) -> Vec<Option<Arc<Entry>>> {
    let mut entries = Vec::with_capacity(values.len());
    for (requests, values) in requests.chunks_mut(AT_ONCE).zip(values.chunks(AT_ONCE)) {
        let mut stores = Vec::with_capacity(values.len());
        for (request, value) in requests.iter_mut().zip(values) {
            let entry = entry(request, value, now);
            stores.push(store(request, entry, now));
        }
        entries.extend(join_all(stores).await);
    }
    entries
}
