//! A function's circuit breaker, over a sliding window.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use crate::clock::{Clock, Time};
use crate::stats::BreakerState;
use cache_policy::Breaker;

/// The window is divided into this many buckets, and slides by one at a time.
const BUCKETS: u32 = 60;

/// A load that is cancelled sooner than this says nothing about the origin.
const SHORTEST_HANG: Duration = Duration::from_millis(10);

/// The breaker's permission to run one load.
pub(super) struct Pass<'a> {
    breaker: &'a CircuitBreaker,
    probe: Option<Probe>,
    admitted_at: Time,
}

/// The one load that a half-open breaker lets through. Its result decides.
#[derive(Clone, Copy, PartialEq)]
struct Probe {
    /// From then on it counts as failed, even if its future is no longer polled.
    lapses_at: Time,
}

struct Bucket {
    began_at: Time,
    loads: u64,
    failures: u64,
}

enum State {
    Closed(VecDeque<Bucket>),
    Open { until: Time, probe: Option<Probe> },
}

pub(super) struct CircuitBreaker {
    cache: Arc<str>,
    thresholds: Breaker,
    load_timeout: Duration,
    state: Mutex<State>,
    probe_ended: Notify,
    /// A moving average of how long the loads that succeed take.
    usual_load_time: Mutex<Option<Duration>>,
}

impl CircuitBreaker {
    pub fn new(cache: &Arc<str>, thresholds: Breaker, load_timeout: Duration) -> Self {
        Self {
            cache: Arc::clone(cache),
            thresholds,
            load_timeout,
            state: Mutex::new(State::Closed(VecDeque::new())),
            probe_ended: Notify::new(),
            usual_load_time: Mutex::default(),
        }
    }

    /// Locks the state, and first counts a probe that has lapsed as failed.
    fn lock(&self, now: Time) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        if let State::Open { probe: Some(Probe { lapses_at }), .. } = *state
            && lapses_at <= now
        {
            *state = self.opened_at(lapses_at);
        }
        state
    }

    fn opened_at(&self, time: Time) -> State {
        State::Open { until: time + self.thresholds.open_for, probe: None }
    }

    pub fn state(&self, now: Time) -> BreakerState {
        match *self.lock(now) {
            State::Closed(_) => BreakerState::Closed,
            State::Open { until, .. } if now < until => BreakerState::Open,
            State::Open { .. } => BreakerState::HalfOpen,
        }
    }

    pub fn admit(&self, now: Time) -> Option<Pass<'_>> {
        let probe = match &mut *self.lock(now) {
            State::Closed(_) => None,
            State::Open { until, probe: probe @ None } if now >= *until => {
                Some(*probe.insert(Probe { lapses_at: now + self.load_timeout }))
            }
            State::Open { .. } => return None,
        };
        Some(Pass { breaker: self, probe, admitted_at: now })
    }

    pub async fn wait_until_admitting(&self, clock: &Clock) {
        loop {
            let probe_ended = self.probe_ended.notified();
            let until = match *self.lock(clock.now()) {
                State::Open { probe: Some(probe), .. } => probe.lapses_at,
                State::Open { until, .. } if clock.now() < until => until,
                _ => return,
            };
            clock.before(until, probe_ended).await;
        }
    }

    fn record(&self, own_probe: Option<Probe>, failed: bool, now: Time) {
        let open = self.opened_at(now);
        let mut state = self.lock(now);
        let is_probe =
            matches!(*state, State::Open { probe, .. } if probe.is_some() && probe == own_probe);
        match &mut *state {
            _ if is_probe && failed => *state = open,
            _ if is_probe => {
                *state = State::Closed(VecDeque::new());
                tracing::info!(cache = &*self.cache, "the breaker closed");
            }
            State::Closed(window) => {
                if self.is_tripped_by(window, failed, now) {
                    *state = open;
                    tracing::warn!(cache = &*self.cache, "the breaker opened; loads are refused");
                }
            }
            State::Open { .. } => {}
        }
    }

    fn is_tripped_by(&self, window: &mut VecDeque<Bucket>, failed: bool, now: Time) -> bool {
        let thresholds = &self.thresholds;
        window.retain(|bucket| now - bucket.began_at < thresholds.window);
        match window.back_mut() {
            Some(last) if now - last.began_at < thresholds.window / BUCKETS => {
                last.loads += 1;
                last.failures += u64::from(failed);
            }
            _ => window.push_back(Bucket { began_at: now, loads: 1, failures: failed.into() }),
        }
        let loads: u64 = window.iter().map(|bucket| bucket.loads).sum();
        let failures: u64 = window.iter().map(|bucket| bucket.failures).sum();
        loads >= thresholds.min_calls.into()
            && failures as f64 / loads as f64 >= thresholds.failure_rate
    }
}

impl Pass<'_> {
    /// Whether its load has taken much longer than those that succeed. It is never true of a probe,
    /// or one caller that hangs up would keep the breaker open.
    pub fn is_hanging(&self, now: Time) -> bool {
        let usual = self.breaker.usual_load_time.lock().unwrap_or_default();
        self.probe.is_none() && now - self.admitted_at >= SHORTEST_HANG.max(usual.saturating_mul(2))
    }

    pub fn record(mut self, failed: bool, now: Time) {
        if !failed {
            let mut usual = self.breaker.usual_load_time.lock();
            let took = now - self.admitted_at;
            *usual = Some(usual.map_or(took, |usual| usual - usual / 8 + took / 8));
        }
        let probe = self.probe.take();
        self.breaker.record(probe, failed, now);
        if probe.is_some() {
            self.breaker.probe_ended.notify_waiters();
        }
    }
}

/// If a probe is cancelled, the next load becomes the probe.
impl Drop for Pass<'_> {
    fn drop(&mut self) {
        if let Some(own) = self.probe {
            if let State::Open { probe, .. } = &mut *self.breaker.state.lock() {
                probe.take_if(|probe| *probe == own);
            }
            self.breaker.probe_ended.notify_waiters();
        }
    }
}
