//! Checks that a server still takes writes, since its entries can't be used otherwise.
//!
//! A demoted master, or one that refuses writes, goes on answering reads with entries that nobody can
//! invalidate. So while there are reads, a `DEL` of a key that never exists is sent beside them now
//! and then. It changes nothing, and is refused whenever an invalidation would be.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use cache_core::backend::{BackendError, Result};
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;

use crate::error::{ErrorReply, unavailable};
use crate::reply::Reply;
use crate::thread;

const PROBE_AFTER: Duration = Duration::from_millis(250);
/// A read waits for the probe if the last one is older than this.
const VALID_FOR: Duration = Duration::from_millis(500);
/// How much longer than a read the probe may take. After that, writes are assumed to be paused.
const GRACE: Duration = Duration::from_millis(50);

pub(crate) type RunningProbe = Shared<BoxFuture<'static, ()>>;

pub(crate) struct WriteProbe {
    origin: Instant,
    /// When the next probe is due, in microseconds from `origin`.
    probe_at: AtomicU64,
    /// Whether `state` has a refusal. It lets reads skip the lock.
    is_refused: AtomicBool,
    state: Mutex<State>,
}

struct State {
    refusal: Option<BackendError>,
    valid_until: Instant,
    running: Option<(RunningProbe, Instant)>,
}

/// A probe that a read must wait for, once it has its own reply.
pub(crate) struct ProbeWait {
    probe: RunningProbe,
    probed_at: Instant,
    read_at: Instant,
}

impl WriteProbe {
    pub fn new() -> Self {
        let origin = Instant::now();
        let state = State { refusal: None, valid_until: origin, running: None };
        Self { origin, probe_at: 0.into(), is_refused: false.into(), state: state.into() }
    }

    fn micros(&self, time: Instant) -> u64 {
        time.saturating_duration_since(self.origin).as_micros() as u64
    }

    /// True if no probe is due and writes were not refused, so that a read needs no other check.
    pub fn is_up_to_date(&self) -> bool {
        !self.is_refused.load(Relaxed) && self.micros(Instant::now()) < self.probe_at.load(Relaxed)
    }

    /// Calls `probe` if one is due and none is running. That probe must end by calling
    /// [`Self::record_outcome`]. Returns `Some` if the last result is so old that the read must
    /// wait for the new one.
    pub fn start_if_due(&self, probe: impl FnOnce() -> RunningProbe) -> Option<ProbeWait> {
        let now = Instant::now();
        if self.micros(now) < self.probe_at.load(Relaxed) {
            return None;
        }
        let mut state = self.state.lock();
        let (probe, probed_at) = state.running.get_or_insert_with(|| (probe(), now)).clone();
        let must_wait = now >= state.valid_until;
        must_wait.then_some(ProbeWait { probe, probed_at, read_at: now })
    }

    /// Records the outcome of a probe that was sent at `probed_at`.
    pub fn record_outcome(&self, outcome: &Result<Reply>, probed_at: Instant) {
        let mut state = self.state.lock();
        state.running = None;
        if let Ok(reply) = outcome {
            state.refusal =
                reply.error().filter(|it| is_refusal(it)).map(|it| refused(&it.redacted()));
            self.is_refused.store(state.refusal.is_some(), Relaxed);
        }
        let (pause, valid_for) = match state.refusal {
            Some(_) => (GRACE, Duration::ZERO),
            None => (PROBE_AFTER, VALID_FOR),
        };
        // With no answer, writes are taken to be paused, and reads don't wait for the next probe.
        state.valid_until = if outcome.is_ok() { probed_at } else { Instant::now() } + valid_for;
        self.probe_at.store(self.micros(Instant::now() + pause), Relaxed);
    }

    /// Records that a real write was refused, without waiting for a probe to find that out.
    pub fn record_refusal(&self, message: &str) {
        let mut state = self.state.lock();
        state.refusal = Some(refused(message));
        state.valid_until = self.origin;
        self.is_refused.store(true, Relaxed);
    }

    pub fn ensure_writable(&self) -> Result<()> {
        let refusal = self.is_refused.load(Relaxed).then(|| self.state.lock().refusal.clone());
        refusal.flatten().map_or(Ok(()), Err)
    }
}

/// Whether the error shows that invalidations fail while reads work. A redirect says nothing about
/// that. In other transient states reads fail too, and a Redis that is out of memory still deletes.
fn is_refusal(error: &ErrorReply) -> bool {
    // A master that is cut off from its Cluster may be set to go on answering reads.
    error.refuses_writes()
        || error.code() == "CLUSTERDOWN"
        || !(error.is_transient() || matches!(error.code(), "MOVED" | "ASK" | "TRYAGAIN" | "OOM"))
}

fn refused(message: &str) -> BackendError {
    unavailable(format!("it refuses invalidations, so its entries aren't trusted ({message})"))
}

impl ProbeWait {
    pub async fn wait(self) {
        if self.probe.peek().is_none() {
            let limit = GRACE + 2 * self.read_at.elapsed();
            thread::within(limit.saturating_sub(self.probed_at.elapsed()), self.probe).await;
        }
    }
}
