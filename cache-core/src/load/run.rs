//! One run of a function's body: timed, traced, counted, and watched for `load_timeout`.

use std::pin::Pin;
use std::sync::Arc;
use std::task::Context;

use tokio::time::Sleep;
use tracing::{Level, Span};

use super::admit::{Admitted, Keys};
use super::commit::{Loaded, Timing};
use super::guard::{KeyLoad, LoadGuard, Purpose};
use super::refresh;
use crate::clock::Time;
use crate::context::{KeyHashes, Load, LoadFacts};
use crate::deps::{Dependencies, Moment};
use crate::engine::{CopyChange, Engine, Failure, Outcome, UNFOLLOWED_FOR};
use crate::hooks::{ErrorHooks, SharedError};
use crate::key::Key;
use crate::limits::Admission;
use crate::rows::ChangeCount;

/// The bookkeeping of one run. If it is dropped uncounted, the body was cancelled or has panicked.
struct Attempt<'a> {
    engine: &'a Engine,
    admission: Option<Box<Admission<'a>>>,
    /// A run counts once: at its end, or at `load_timeout`.
    is_counted: bool,
    timeout: Option<Pin<Box<Sleep>>>,
    span: Option<Box<Span>>,
    /// What the body's own cached calls find around them.
    frame: Load,
}

/// Keys whose body has begun.
pub(crate) struct Running<'a, K> {
    attempt: Attempt<'a>,
    keys: K,
}

/// A body's error. Each key's flight has ended, and its waiters have the same [`Failure`].
pub(crate) struct Failed<E> {
    pub error: E,
    pub keys: Vec<Arc<Failure>>,
}

impl<E> Failed<E> {
    /// False for an error that `failure_if` doesn't count.
    pub fn is_failure(&self) -> bool {
        self.keys.iter().any(|key| key.load.has_failed)
    }
}

impl<'a, K: Keys<'a>> Admitted<'a, K> {
    /// A background load names the call that it is `caused_by`.
    #[inline(always)]
    pub fn start(self, engine: &'a Engine, caused_by: Option<&Span>) -> Running<'a, K> {
        let attempt = Attempt::start(engine, self.admission, self.keys.as_ref(), caused_by);
        Running { attempt, keys: self.keys }
    }
}

impl<'a, K: Keys<'a>> Running<'a, K> {
    #[inline(always)]
    pub fn body<F: Future>(&mut self, mut body: Pin<&mut F>) -> impl Future<Output = F::Output> {
        std::future::poll_fn(move |context| {
            let Attempt { frame, span, .. } = &mut self.attempt;
            let polled = frame.around(|| {
                let _inside = span.as_deref().map(Span::enter);
                body.as_mut().poll(context)
            });
            if polled.is_pending() {
                self.attempt.wait(self.keys.as_mut(), context);
            }
            polled
        })
    }

    /// An error ends the flights with no await, so that the caller's future stays `Send` when the
    /// error is not.
    #[inline(always)]
    pub fn finish<V, E>(
        mut self,
        result: Result<V, E>,
        errors: ErrorHooks<E>,
    ) -> Result<(V, Loaded<K>), Failed<E>> {
        match result {
            Ok(value) => {
                let timing = self.attempt.end(self.keys.as_mut(), false);
                Ok((value, Loaded { keys: self.keys, timing }))
            }
            Err(error) => {
                let keys = self.fail(errors.is_failure(&error), errors.share(&error));
                Err(Failed { error, keys })
            }
        }
    }

    /// For a body that was cancelled at `load_timeout`: a failure with no error to share.
    pub fn time_out(self) -> Vec<Outcome> {
        self.fail(true, None).into_iter().map(Outcome::Failed).collect()
    }

    /// For a body that has panicked. `before` is shown each key, and then a waiter takes it over.
    pub fn abandon(mut self, before: impl Fn(&Key)) {
        self.attempt.count(true);
        self.keys.as_ref().iter().for_each(|guard| before(guard.query.key()));
    }

    #[cold]
    fn fail(mut self, is_failure: bool, error: Option<SharedError>) -> Vec<Arc<Failure>> {
        let timing = self.attempt.end(self.keys.as_mut(), is_failure);
        let fail = |guard: LoadGuard<'_>| guard.fail(timing, is_failure, error.clone());
        self.keys.into_iter().map(fail).collect()
    }
}

impl KeyLoad<'_> {
    /// A failure leaves the old value to be served. Any other error shows that it is out of date.
    fn fail(
        mut self: Box<Self>,
        timing: Timing,
        is_failure: bool,
        error: Option<SharedError>,
    ) -> Arc<Failure> {
        let load = self.finish_and_report(timing, is_failure);
        let failure = Arc::new(Failure { error, stale: self.stale().filter(|_| is_failure), load });
        let outcome = || Outcome::Failed(Arc::clone(&failure));
        if is_failure {
            self.complete(outcome, CopyChange::Leave);
            return failure;
        }
        if let Some(lease) = self.lease.take() {
            lease.held.discard_record();
        }
        let invalidation = (self.purpose == Purpose::Refresh).then(|| refresh::invalidation(&self));
        self.complete(outcome, CopyChange::Remove);
        drop(invalidation);
        failure
    }
}

impl<'a> Attempt<'a> {
    #[inline(always)]
    fn start(
        engine: &'a Engine,
        admission: Option<Box<Admission<'a>>>,
        guards: &[LoadGuard<'_>],
        caused_by: Option<&Span>,
    ) -> Self {
        let time = match guards {
            // With no backend or limit to wait for, no time has passed since its flight began.
            [only] if engine.client().is_none() && engine.limits.is_unlimited() => only.began_at,
            _ => {
                let now = engine.clock().now();
                guards.iter().for_each(|it| it.hold_until(now + engine.policy.load_timeout));
                now
            }
        };
        let began = Moment { time, serial: engine.process.sources.serial() };
        engine.report.counts().loads.increment();
        let facts = LoadFacts {
            engine: engine.address(),
            began,
            changes_before: ChangeCount::now(),
            holds_permit: admission.as_ref().is_some_and(|it| it.has_permit()),
            has_lease: guards.iter().any(|guard| guard.lease.is_some()),
            awaits_stale_inputs: engine.lifetimes.should_await_stale_inputs(),
        };
        let keys = KeyHashes::new(guards.iter().map(|it| Some(it.flight.as_ref()?.key_hash())));
        let frame = Load { facts, keys, inputs: None };
        let is_traced = tracing::level_enabled!(Level::INFO);
        let span = is_traced.then(|| span_of_load(engine, guards.len(), caused_by)).flatten();
        Self { engine, admission, is_counted: false, timeout: None, span, frame }
    }

    /// The body is waiting. Past `load_timeout` it goes on, but gives up all that others could be
    /// waiting for.
    fn wait(&mut self, guards: &mut [LoadGuard<'_>], context: &mut Context<'_>) {
        if let Some(inputs) = self.frame.inputs.as_ref() {
            share_inputs(inputs, guards, true);
        }
        let holds_anything = self.admission.as_ref().is_some_and(|it| it.holds_anything())
            || guards.iter().any(|guard| guard.lease.is_some());
        if !holds_anything {
            return;
        }
        if self.timeout.is_none() {
            let deadline = self.frame.facts.began.time + self.engine.policy.load_timeout;
            self.timeout = self.engine.clock().timer(deadline).map(Box::pin);
        }
        if self.timeout.as_mut().is_some_and(|timeout| timeout.as_mut().poll(context).is_ready()) {
            guards.iter_mut().for_each(|guard| guard.lease = None);
            self.count(true);
        }
    }

    #[inline]
    fn end(&mut self, guards: &mut [LoadGuard<'_>], has_failed: bool) -> Timing {
        if let Some(inputs) = self.frame.inputs.as_ref() {
            self.finish_inputs(inputs, guards);
        }
        Timing { began: self.frame.facts.began, ended: self.count(has_failed) }
    }

    fn finish_inputs(&self, inputs: &Arc<Dependencies>, guards: &mut [LoadGuard<'_>]) {
        // A flight is told its inputs only if a store in the backend will keep it open.
        share_inputs(inputs, guards, guards.iter().any(|guard| guard.lease.is_some()));
        if inputs.finish_for(guards.len()) {
            self.engine.report.too_many_dependencies();
            // A provisional value would still be served when stale, past any change to a row that it lacks.
            if inputs.follows_rows() {
                inputs.deadline.lower(self.engine.clock().now() + UNFOLLOWED_FOR);
            }
        }
        self.engine.lifetimes.count_derived(inputs.is_provisional());
    }

    /// Counts the run and frees its permit. Returns the time.
    #[inline]
    fn count(&mut self, has_failed: bool) -> Time {
        let report = &self.engine.report;
        let now = self.engine.clock().now();
        if !std::mem::replace(&mut self.is_counted, true) {
            let counts = report.counts();
            counts.load_nanos.add(now.nanos_since(self.frame.facts.began.time));
            counts.load_failures.add(has_failed.into());
            #[cfg(feature = "metrics")]
            metrics::histogram!("seawall_load_duration_seconds", "cache" => report.name.clone())
                .record(now - self.frame.facts.began.time);
        }
        if let Some(mut admission) = self.admission.take() {
            admission.finish(has_failed, now);
        }
        now
    }

    #[cold]
    fn cut_off(&mut self) {
        let now = self.engine.clock().now();
        let is_overdue = now - self.frame.facts.began.time >= self.engine.policy.load_timeout;
        let is_hanging = self.admission.as_ref().is_some_and(|it| it.is_hanging(now));
        if std::thread::panicking() || is_overdue || is_hanging {
            self.count(true);
        }
    }
}

/// `None` if nobody listens for it.
fn span_of_load(engine: &Engine, keys: usize, caused_by: Option<&Span>) -> Option<Box<Span>> {
    let cache = &*engine.report.name;
    let span = tracing::info_span!("seawall.load", cache, keys, background = caused_by.is_some());
    if let Some(cause) = caused_by {
        span.follows_from(cause);
    }
    (!span.is_none()).then(|| Box::new(span))
}

/// Once the body has made a cached call, each key depends on what it reads.
fn share_inputs(inputs: &Arc<Dependencies>, guards: &mut [LoadGuard<'_>], tells_flights: bool) {
    for guard in guards.iter_mut().take_while(|guard| guard.dependencies.inputs.is_none()) {
        guard.dependencies.inputs = Some(Arc::clone(inputs));
        if let Some(flight) = guard.flight.as_ref().filter(|_| tells_flights) {
            flight.set_inputs(inputs);
        }
    }
}

impl Drop for Attempt<'_> {
    #[inline]
    fn drop(&mut self) {
        // The tasks that a cancelled body has spawned are outside it from now on.
        if let Some(inputs) = self.frame.inputs.as_ref().filter(|inputs| !inputs.is_finished()) {
            inputs.finish();
        }
        if !self.is_counted {
            self.cut_off();
        }
    }
}
