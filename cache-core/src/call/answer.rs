//! Turns the outcome of a caller that doesn't load into the function's own types.

use std::sync::Arc;

use super::observer::Status;
use super::outcome::{Outcome, Step};
use super::report::Trouble;
use super::request::Request;
use super::{context, failed, usage};
use crate::clock::Time;
use crate::entry::Entry;
use crate::error::Refusal;
use crate::hooks::{Cacheable, ErrorHooks, MakeNone};

/// With no result, the caller calls [`pause`] and then decides again.
pub(super) fn answer<V: Cacheable, E, R, L>(
    request: &mut Request<'_>,
    outcome: Outcome,
    (errors, none): (ErrorHooks<E>, Option<MakeNone<V>>),
    fallback: impl FnOnce(Refusal) -> Option<R>,
) -> Option<Step<Result<V, E>, R, L>> {
    let done = |value| Step::Done(Ok(value));
    let stale_or_fallback = |request: &mut Request<'_>, refusal, stale| {
        let step = serve_stale(request, stale).map(done);
        let step = step.or_else(|| {
            let fallback = fallback(refusal)?;
            request.observe(Status::Refused, None);
            Some(Step::Refused(fallback))
        })?;
        request.engine.report.counts().refused(refusal);
        Some(step)
    };
    failed::note(matches!(
        outcome,
        Outcome::Failed { is_failure: true, .. } | Outcome::Refused(..)
    ));
    track(request, &outcome);
    request.observe_outcome(&outcome);
    let value = match outcome {
        Outcome::Fresh(entry) | Outcome::Stale(entry) => {
            entry.cloned().inspect(|_| usage::note_read(request, &entry))
        }
        Outcome::Filtered => none.and_then(|none| none()),
        Outcome::Failed { error, is_failure, stale, .. } => {
            request.failures += 1;
            let own_error = || error.and_then(|error| errors.receive(&error));
            let can_be_refused = is_failure && request.wait.can_be_refused;
            return (serve_stale(request, stale).map(done))
                .or_else(|| own_error().map(|error| Step::Done(Err(error))))
                .or_else(|| {
                    can_be_refused.then(|| stale_or_fallback(request, Refusal::LoadFailed, None))?
                });
        }
        Outcome::Refused(refusal, stale) => {
            let step = stale_or_fallback(request, refusal, stale);
            if step.is_none() {
                wait_instead(request, refusal);
            }
            return step;
        }
    };
    // The entry has another type, as when `f::<A>` and `f::<B>` share one cache name.
    request.bypasses_cache = value.is_none();
    value.map(done)
}

/// Tells the load around the call what its answer rests on.
pub(crate) fn track(Request { engine, tracker, .. }: &Request<'_>, outcome: &Outcome) {
    let Some(tracker) = tracker else { return };
    match outcome {
        Outcome::Fresh(entry) => tracker.read(engine, entry, true),
        Outcome::Stale(entry) => tracker.read(engine, entry, false),
        Outcome::Filtered => tracker.filtered(engine),
        Outcome::Failed { load, .. } => tracker.loaded(load),
        Outcome::Refused(..) => {}
    }
}

pub(super) fn serve_stale<V: Cacheable>(
    request: &mut Request<'_>,
    stale: Option<Arc<Entry>>,
) -> Option<V> {
    let stale = stale.filter(|stale| request.may_serve(stale))?;
    let value = stale.cloned()?;
    usage::note_read(request, &stale);
    request.observe(Status::Stale, Some(&stale));
    request.engine.report.counts().stale_hits.increment();
    track(request, &Outcome::Stale(stale));
    Some(value)
}

/// A refused caller with no stale value and no fallback can't return, and must not load either.
fn wait_instead(request: &mut Request<'_>, refusal: Refusal) {
    let message = "a refused call waits instead, since the fallback needs more than the key, or \
                   gives another error type than the loader's";
    if request.wait.can_be_refused {
        request.engine.report.warn(Trouble::UnusableFallback, message);
    }
    (request.wait.deadline, request.soft_deadline) = (Time::NEVER, Time::NEVER);
    if refusal == Refusal::BreakerOpen {
        // A call inside the breaker's probe would wait for itself, and outside tokio no timer runs.
        let can_wait = !request.wait.must_not_wait
            && !context::is_inside_load_of(request.engine)
            && tokio::runtime::Handle::try_current().is_ok();
        (request.waits_for_breaker, request.wait.can_be_refused) = (can_wait, can_wait);
    }
}

/// The pause before a caller decides again. It must lead no flight meanwhile.
pub(super) async fn pause(request: &mut Request<'_>) {
    if std::mem::take(&mut request.waits_for_breaker) {
        Box::pin(request.engine.limits.wait_for_breaker()).await;
    }
}
