//! Whether a server's entries can be believed.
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
const TRUSTED_FOR: Duration = Duration::from_millis(500);
/// How much longer than the read it may take. Past that, writes are taken to be paused.
const GRACE: Duration = Duration::from_millis(50);

pub(crate) type Probe = Shared<BoxFuture<'static, ()>>;

pub(crate) struct Trust {
    origin: Instant,
    /// Microseconds from `origin`.
    probe_at: AtomicU64,
    /// Lets reads skip the lock.
    is_refused: AtomicBool,
    state: Mutex<State>,
}

struct State {
    refusal: Option<BackendError>,
    trusted_until: Instant,
    running: Option<(Probe, Instant)>,
}

/// A probe that a read is to wait for, once it has its own reply.
pub(crate) struct Doubt {
    probe: Probe,
    probed_at: Instant,
    read_at: Instant,
}

impl Trust {
    pub fn new() -> Self {
        let origin = Instant::now();
        let state = State { refusal: None, trusted_until: origin, running: None };
        Self { origin, probe_at: 0.into(), is_refused: false.into(), state: state.into() }
    }

    fn micros(&self, time: Instant) -> u64 {
        time.saturating_duration_since(self.origin).as_micros() as u64
    }

    /// Whether a read needs neither a probe nor a verdict.
    pub fn is_sure(&self) -> bool {
        !self.is_refused.load(Relaxed) && self.micros(Instant::now()) < self.probe_at.load(Relaxed)
    }

    /// Call it with any other read. If a probe is due it calls `probe`, which must end with [`Self::note`].
    pub fn doubt(&self, probe: impl FnOnce() -> Probe) -> Option<Doubt> {
        let now = Instant::now();
        if self.micros(now) < self.probe_at.load(Relaxed) {
            return None;
        }
        let mut state = self.state.lock();
        let (probe, probed_at) = state.running.get_or_insert_with(|| (probe(), now)).clone();
        let is_due = now >= state.trusted_until;
        is_due.then_some(Doubt { probe, probed_at, read_at: now })
    }

    /// Takes the outcome of a probe that was sent at `probed_at`.
    pub fn note(&self, outcome: &Result<Reply>, probed_at: Instant) {
        let mut state = self.state.lock();
        state.running = None;
        if let Ok(reply) = outcome {
            state.refusal =
                reply.error().filter(|it| is_refusal(it)).map(|it| refused(&it.words()));
            self.is_refused.store(state.refusal.is_some(), Relaxed);
        }
        let (pause, trusted_for) = match state.refusal {
            Some(_) => (GRACE, Duration::ZERO),
            None => (PROBE_AFTER, TRUSTED_FOR),
        };
        // With no answer, writes are taken to be paused, and reads don't wait for the next probe.
        state.trusted_until =
            if outcome.is_ok() { probed_at } else { Instant::now() } + trusted_for;
        self.probe_at.store(self.micros(Instant::now() + pause), Relaxed);
    }

    /// For a write that was refused, which shows it sooner than a probe would.
    pub fn refuse(&self, words: &str) {
        let mut state = self.state.lock();
        state.refusal = Some(refused(words));
        state.trusted_until = self.origin;
        self.is_refused.store(true, Relaxed);
    }

    pub fn verdict(&self) -> Result<()> {
        let refusal = self.is_refused.load(Relaxed).then(|| self.state.lock().refusal.clone());
        refusal.flatten().map_or(Ok(()), Err)
    }
}

/// A redirect tells nothing, reads fail by themselves in a passing state, and a full Redis deletes.
fn is_refusal(error: &ErrorReply) -> bool {
    error.refuses_writes()
        || !(error.is_passing() || matches!(error.code(), "MOVED" | "ASK" | "TRYAGAIN" | "OOM"))
}

fn refused(words: &str) -> BackendError {
    unavailable(format!("it refuses invalidations, so its entries aren't trusted ({words})"))
}

impl Doubt {
    pub async fn settle(self) {
        if self.probe.peek().is_none() {
            let patience = GRACE + 2 * self.read_at.elapsed();
            thread::within(patience.saturating_sub(self.probed_at.elapsed()), self.probe).await;
        }
    }
}
