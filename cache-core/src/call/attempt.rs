//! One run of a function's body, for one key or a batch: timed, traced, counted, and watched for
//! `load_timeout`.

use std::pin::Pin;
use std::task::Context;

use smallvec::SmallVec;
use tokio::time::Sleep;
use tracing::Span;

use super::context::Frame;
use super::engine::Engine;
use super::load::Load;
use crate::clock::{Time, nanos};
use crate::limits::Admission;

pub(super) struct Attempt<'a> {
    pub engine: &'a Engine,
    pub loads: SmallVec<[Load<'a>; 1]>,
    pub admission: Admission<'a>,
    /// Set while the body runs.
    started_at: Option<Time>,
    timeout: Option<Pin<Box<Sleep>>>,
}

impl<'a> Attempt<'a> {
    pub fn new(engine: &'a Engine) -> Self {
        let (loads, admission) = (SmallVec::new(), Admission::default());
        Self { engine, loads, admission, started_at: None, timeout: None }
    }

    /// Runs the body. A background load names the call that it is `caused_by`. Call
    /// [`Attempt::finish`] next.
    pub fn run<F: Future>(
        &mut self,
        mut body: Pin<&mut F>,
        caused_by: Option<&Span>,
    ) -> impl Future<Output = F::Output> {
        let (mut frame, span) = self.start(caused_by);
        std::future::poll_fn(move |context| {
            let polled = {
                let _inside = (frame.enter(), span.enter());
                body.as_mut().poll(context)
            };
            if polled.is_pending() {
                self.watch_timeout(context);
            }
            polled
        })
    }

    fn start(&mut self, caused_by: Option<&Span>) -> (Frame, Span) {
        let engine = self.engine;
        self.started_at = Some(self.start_clock());
        engine.report.counts().loads.increment();
        let (cache, keys, background) =
            (&*engine.report.name, self.loads.len(), caused_by.is_some());
        let span = tracing::info_span!("seawall.load", cache, keys, background);
        if let Some(cause) = caused_by {
            span.follows_from(cause);
        }
        let leading = self.loads.iter().filter(|load| load.flight.is_some());
        let keys = leading.map(|load| load.key.clone());
        (Frame::new(engine, keys, self.admission.has_permit()), span)
    }

    /// Returns the time from which `load_timeout` counts.
    fn start_clock(&self) -> Time {
        let engine = self.engine;
        match &self.loads[..] {
            // With no backend or limit to wait for, no time has passed since its flight began.
            [only] if engine.client().is_none() && engine.limits.is_unlimited() => only.began_at,
            loads => {
                let now = engine.clock().now();
                loads.iter().for_each(|load| load.set_overdue_at(now + engine.policy.load_timeout));
                now
            }
        }
    }

    /// Past `load_timeout` the body goes on, but gives up all that others could be waiting for.
    fn watch_timeout(&mut self, context: &mut Context<'_>) {
        let has_lease = || self.loads.iter().any(|load| load.lease.is_some());
        let holds_anything = self.admission.holds_anything() || has_lease();
        if !holds_anything || tokio::runtime::Handle::try_current().is_err() {
            return;
        }
        let (engine, started_at) = (self.engine, self.started_at.unwrap_or_default());
        let timeout = self.timeout.get_or_insert_with(|| {
            let left = (started_at + engine.policy.load_timeout) - engine.clock().now();
            Box::pin(tokio::time::sleep(left))
        });
        if timeout.as_mut().poll(context).is_ready() {
            self.loads.iter_mut().for_each(|load| load.lease = None);
            self.finish(true);
        }
    }

    /// Counts the run and frees its permit. Returns the time.
    pub fn finish(&mut self, failed: bool) -> Time {
        let (report, now) = (&self.engine.report, self.engine.clock().now());
        if let Some(started_at) = self.started_at.take() {
            let (took, counts) = (now - started_at, report.counts());
            counts.load_nanos.add(nanos(took));
            counts.load_failures.add(failed.into());
            #[cfg(feature = "metrics")]
            metrics::histogram!("seawall_load_duration_seconds", "cache" => report.name.clone())
                .record(took);
        }
        self.admission.finish(failed, now);
        self.timeout = None;
        now
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        let engine = self.engine;
        let is_overdue = |start: Time| engine.clock().now() - start >= engine.policy.load_timeout;
        if self.started_at.is_some_and(|start| std::thread::panicking() || is_overdue(start)) {
            self.finish(true);
        }
    }
}
