//! One run of a function's body, for one key or a batch: timed, traced, counted, and watched for
//! `load_timeout`.

use std::pin::Pin;
use std::sync::Arc;
use std::task::Context;

use tokio::time::Sleep;
use tracing::Span;

use super::context::{Frame, Load};
use super::engine::Engine;
use super::grant::Vouching;
use super::request::Request;
use crate::clock::Time;
use crate::deps::{Lineage, Moment};
use crate::limits::Admission;

pub(super) struct Attempt<'a> {
    pub engine: &'a Engine,
    pub admission: Admission<'a>,
    /// Set while the body runs.
    started_at: Option<Time>,
    /// When the body last began.
    pub began: Moment,
    timeout: Option<Pin<Box<Sleep>>>,
}

/// The frame of a body. If that is cancelled, the tasks that it has spawned are outside it from then on.
struct Running(Frame);

impl Drop for Running {
    #[inline]
    fn drop(&mut self) {
        if let Some(lineage) = self.0.lineage().filter(|lineage| !lineage.is_finished()) {
            lineage.finish();
        }
    }
}

impl<'a> Attempt<'a> {
    #[inline]
    pub fn new(engine: &'a Engine) -> Self {
        Self {
            engine,
            admission: Admission::default(),
            started_at: None,
            began: Moment::default(),
            timeout: None,
        }
    }

    /// Runs the body for these requests. A background load names the call that it is `caused_by`.
    /// Call [`Attempt::finish`] next.
    pub fn run<F: Future>(
        &mut self,
        requests: &mut [Request<'_>],
        mut body: Pin<&mut F>,
        caused_by: Option<&Span>,
    ) -> impl Future<Output = F::Output> {
        let span = self.start(requests, caused_by);
        let keys = requests.iter().map(|request| Some(request.flight.as_ref()?.key_hash()));
        let holds = (self.admission.has_permit(), requests.iter().any(|it| it.lease.is_some()));
        let mut frame = Running(Frame::Load(Load::new(self.engine, keys, holds, self.began)));
        // The requests of one run are made in one task, so all or none have a partition.
        let has_partitions = requests.first().is_some_and(|it| it.subject.has_partition());
        let mut has_lineage = false;
        std::future::poll_fn(move |context| {
            let polled = frame.0.around(|| {
                let _inside = span.as_deref().map(Span::enter);
                body.as_mut().poll(context)
            });
            if let Some(lineage) = frame.0.lineage() {
                if !std::mem::replace(&mut has_lineage, true) && !has_partitions {
                    requests.iter_mut().for_each(|request| request.rest_on(lineage));
                }
                if polled.is_ready() {
                    self.finish_lineage(lineage, requests);
                }
            }
            if polled.is_ready() && has_partitions {
                self.finish_partitions(frame.0.lineage(), requests);
            }
            if polled.is_pending() {
                self.watch_timeout(requests, context);
            }
            polled
        })
    }

    fn finish_lineage(&self, lineage: &Lineage, requests: &mut [Request<'_>]) {
        lineage.finish();
        self.engine.lifetimes.count_derived(lineage.is_provisional());
        if lineage.is_cut_short() {
            self.engine.report.too_many_dependencies();
        }
        lineage.add_entries(requests.len());
        let (keys, mut shared) = (requests.len(), None);
        let new = || Arc::new(Vouching { keys, answer: Default::default() });
        for grant in requests.iter_mut().filter_map(|request| request.lease.as_mut()) {
            grant.vouching = Some(Arc::clone(shared.get_or_insert_with(new)));
        }
    }

    fn finish_partitions(&self, lineage: Option<&Arc<Lineage>>, requests: &mut [Request<'_>]) {
        let keys = requests.len();
        for request in requests {
            request.finish_partition(lineage, self.began);
            if let Some(grant) = &mut request.lease {
                grant.vouching = Some(Arc::new(Vouching { keys, answer: Default::default() }));
            }
        }
    }

    /// Returns the load's span, unless nobody listens for it.
    fn start(&mut self, requests: &[Request<'_>], caused_by: Option<&Span>) -> Option<Box<Span>> {
        let engine = self.engine;
        let time = match requests {
            // With no backend or limit to wait for, no time has passed since its flight began.
            [only] if engine.client().is_none() && engine.limits.is_unlimited() => only.began_at,
            _ => {
                let now = engine.clock().now();
                requests.iter().for_each(|it| it.set_overdue_at(now + engine.policy.load_timeout));
                now
            }
        };
        self.started_at = Some(time);
        self.began = Moment { time, serial: engine.process.flags.serial() };
        engine.report.counts().loads.increment();
        let (cache, keys, background) = (&*engine.report.name, requests.len(), caused_by.is_some());
        let span = tracing::info_span!("seawall.load", cache, keys, background);
        if let Some(cause) = caused_by {
            span.follows_from(cause);
        }
        (!span.is_none()).then(|| Box::new(span))
    }

    /// Past `load_timeout` the body goes on, but gives up all that others could be waiting for.
    fn watch_timeout(&mut self, requests: &mut [Request<'_>], context: &mut Context<'_>) {
        let has_lease = || requests.iter().any(|request| request.lease.is_some());
        let holds_anything = self.admission.holds_anything() || has_lease();
        if !holds_anything {
            return;
        }
        if self.timeout.is_none() {
            let deadline = self.started_at.unwrap_or_default() + self.engine.policy.load_timeout;
            self.timeout = self.engine.clock().timer(deadline).map(Box::pin);
        }
        if self.timeout.as_mut().is_some_and(|timeout| timeout.as_mut().poll(context).is_ready()) {
            requests.iter_mut().for_each(|request| request.lease = None);
            self.finish(true);
        }
    }

    /// Counts the run and frees its permit. Returns the time.
    #[inline]
    pub fn finish(&mut self, failed: bool) -> Time {
        let (report, now) = (&self.engine.report, self.engine.clock().now());
        if let Some(started_at) = self.started_at.take() {
            let counts = report.counts();
            counts.load_nanos.add(now.nanos_since(started_at));
            counts.load_failures.add(failed.into());
            #[cfg(feature = "metrics")]
            metrics::histogram!("seawall_load_duration_seconds", "cache" => report.name.clone())
                .record(now - started_at);
        }
        self.admission.finish(failed, now);
        self.timeout = None;
        now
    }
}

impl Drop for Attempt<'_> {
    #[inline]
    fn drop(&mut self) {
        let Some(started_at) = self.started_at else { return };
        let now = self.engine.clock().now();
        let is_overdue = now - started_at >= self.engine.policy.load_timeout;
        if std::thread::panicking() || is_overdue || self.admission.is_hanging(now) {
            self.finish(true);
        }
    }
}
