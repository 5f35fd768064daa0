//! One run of a function's body, for one key or a batch: let in by the breaker and `max_loads`,
//! watched for `load_timeout`, and counted.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Sleep;
use tracing::{Instrument, Span};

use super::breaker::Ticket;
use super::load::Load;
use super::turn::Patience;
use super::{Engine, nesting};
use crate::clock::{Time, nanos};
use crate::error::Refusal;

/// How often a wait for a slot tells the flight's waiters that it is alive.
const SLOT_HEARTBEAT: Duration = Duration::from_secs(1);

pub(crate) struct Attempt {
    engine: Arc<Engine>,
    pub loads: SmallVec<[Load; 1]>,
    /// The call that caused a background load.
    pub caused_by: Option<Span>,
    slot: Option<OwnedSemaphorePermit>,
    ticket: Option<Ticket>,
    /// Set while the body runs.
    started_at: Option<Time>,
    overdue: Option<Pin<Box<Sleep>>>,
}

impl Attempt {
    pub fn new(engine: &Arc<Engine>, loads: impl IntoIterator<Item = Load>) -> Self {
        Self {
            engine: Arc::clone(engine),
            loads: loads.into_iter().collect(),
            caused_by: None,
            slot: None,
            ticket: None,
            started_at: None,
            overdue: None,
        }
    }

    pub async fn admit(&mut self, patience: Patience) -> Result<(), Refusal> {
        let engine = &self.engine;
        if !engine.is_enabled() {
            return Ok(());
        }
        let breaker = engine.breaker.as_ref();
        if let Some(slots) = &engine.slots {
            if patience.refusable && breaker.is_some_and(|it| it.is_open(engine.clock.now())) {
                return Err(Refusal::BreakerOpen);
            }
            self.slot = match Arc::clone(slots).try_acquire_owned() {
                Ok(slot) => Some(slot),
                Err(_) if patience.must_not_wait => None,
                Err(_) => Some(Box::pin(self.wait_for_slot(slots, patience.deadline)).await?),
            };
        }
        if let Some(breaker) = breaker {
            self.ticket = breaker.admit(engine.clock.now());
            if self.ticket.is_none() && patience.refusable {
                return Err(Refusal::BreakerOpen);
            }
        }
        Ok(())
    }

    async fn wait_for_slot(
        &self,
        slots: &Arc<Semaphore>,
        deadline: Time,
    ) -> Result<OwnedSemaphorePermit, Refusal> {
        let clock = &self.engine.clock;
        let mut in_line = pin!(Arc::clone(slots).acquire_owned());
        while clock.now() < deadline {
            self.loads.iter().for_each(|load| load.extend(SLOT_HEARTBEAT));
            let until = deadline.min(clock.now() + SLOT_HEARTBEAT);
            if let Some(slot) = clock.before(until, &mut in_line).await {
                return slot.map_err(|_| Refusal::Overloaded);
            }
        }
        Err(Refusal::Overloaded)
    }

    /// Runs the body. Call [`Attempt::finish`] next.
    pub async fn run<F: Future>(&mut self, body: Pin<&mut F>) -> F::Output {
        let (frame, span) = self.start();
        let mut body = pin!(frame.enclose(body).instrument(span));
        std::future::poll_fn(|context| {
            let polled = body.as_mut().poll(context);
            if polled.is_pending() {
                self.watch_timeout(context);
            }
            polled
        })
        .await
    }

    fn start(&mut self) -> (nesting::Frame, Span) {
        let engine = &self.engine;
        let now = engine.clock.now();
        self.started_at = Some(now);
        engine.counters().loads.increment();
        for load in &self.loads {
            load.set_overdue_at(now + engine.policy.load_timeout);
        }
        let (cache, keys) = (&*engine.name, self.loads.len());
        let background = self.caused_by.is_some();
        let span = tracing::info_span!("seawall.load", cache, keys, background);
        if let Some(cause) = self.caused_by.take() {
            span.follows_from(&cause);
        }
        let keys = self.loads.iter().filter_map(Load::key).cloned();
        (nesting::Frame::new(engine, keys, self.slot.is_some()), span)
    }

    /// Past `load_timeout` the body goes on, but gives up all that others could be waiting for.
    fn watch_timeout(&mut self, context: &mut Context<'_>) {
        let holds_something =
            self.slot.is_some() || self.ticket.is_some() || self.loads.iter().any(Load::has_lease);
        if !holds_something || tokio::runtime::Handle::try_current().is_err() {
            return;
        }
        let (engine, started_at) = (&self.engine, self.started_at.unwrap_or_default());
        let overdue = self.overdue.get_or_insert_with(|| {
            let left = (started_at + engine.policy.load_timeout) - engine.clock.now();
            Box::pin(tokio::time::sleep(left))
        });
        if overdue.as_mut().poll(context).is_ready() {
            self.loads.iter_mut().for_each(Load::give_up_lease);
            self.finish(true);
        }
    }

    /// Counts the run and frees its slot. Returns the time.
    pub fn finish(&mut self, failed: bool) -> Time {
        let engine = &self.engine;
        let now = engine.clock.now();
        if let Some(started_at) = self.started_at.take() {
            let took = now - started_at;
            engine.counters().load_nanos.add(nanos(took));
            if failed {
                engine.counters().load_failures.increment();
            }
            #[cfg(feature = "metrics")]
            metrics::histogram!("seawall_load_duration_seconds", "cache" => engine.name.clone())
                .record(took);
        }
        if let (Some(breaker), Some(ticket)) = (&engine.breaker, self.ticket.take()) {
            breaker.record(ticket, failed, now);
        }
        self.slot = None;
        now
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        let engine = &self.engine;
        let is_overdue = |start: Time| engine.clock.now() - start >= engine.policy.load_timeout;
        if self.started_at.is_some_and(|start| std::thread::panicking() || is_overdue(start)) {
            self.finish(true);
        } else if let (Some(breaker), Some(ticket)) = (&engine.breaker, self.ticket.take()) {
            // A cancelled load says nothing about the function.
            breaker.withdraw(ticket);
        }
    }
}
