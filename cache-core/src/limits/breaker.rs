//! A function's circuit breaker, over a sliding window.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::clock::{Clock, Time};
use crate::stats::BreakerState;
use cache_policy::Breaker;

/// The window slides in steps of this share of itself.
const BUCKETS: u32 = 60;

/// The breaker's permission to run one load.
pub(super) struct Pass<'a> {
    breaker: &'a CircuitBreaker,
    /// The one load that a half-open breaker lets through. Its result decides.
    is_probe: bool,
}

struct Bucket {
    began_at: Time,
    loads: u64,
    failures: u64,
}

enum State {
    Closed(VecDeque<Bucket>),
    Open { until: Time, probing: bool },
}

pub(super) struct CircuitBreaker {
    cache: Arc<str>,
    thresholds: Breaker,
    state: Mutex<State>,
    probe_ended: Notify,
}

impl CircuitBreaker {
    pub fn new(cache: &Arc<str>, thresholds: Breaker) -> Self {
        let state = Mutex::new(State::Closed(VecDeque::new()));
        Self { cache: Arc::clone(cache), thresholds, state, probe_ended: Notify::new() }
    }

    pub fn state(&self, now: Time) -> BreakerState {
        match *self.state.lock() {
            State::Closed(_) => BreakerState::Closed,
            State::Open { until, .. } if now < until => BreakerState::Open,
            State::Open { .. } => BreakerState::HalfOpen,
        }
    }

    pub fn admit(&self, now: Time) -> Option<Pass<'_>> {
        let is_probe = match &mut *self.state.lock() {
            State::Closed(_) => false,
            State::Open { until, probing } if now >= *until && !*probing => {
                *probing = true;
                true
            }
            State::Open { .. } => return None,
        };
        Some(Pass { breaker: self, is_probe })
    }

    pub async fn wait_until_admitting(&self, clock: &Clock) {
        loop {
            let probe_ended = self.probe_ended.notified();
            let until = match *self.state.lock() {
                State::Open { probing: true, .. } => Time::NEVER,
                State::Open { until, .. } if clock.now() < until => until,
                _ => return,
            };
            clock.before(until, probe_ended).await;
        }
    }

    fn record(&self, is_probe: bool, failed: bool, now: Time) {
        let open = State::Open { until: now + self.thresholds.open_for, probing: false };
        let mut state = self.state.lock();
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
    pub fn record(mut self, failed: bool, now: Time) {
        let is_probe = std::mem::take(&mut self.is_probe);
        self.breaker.record(is_probe, failed, now);
        if is_probe {
            self.breaker.probe_ended.notify_waiters();
        }
    }
}

/// A probe that did not finish leaves its turn to the next load.
impl Drop for Pass<'_> {
    fn drop(&mut self) {
        if self.is_probe {
            if let State::Open { probing, .. } = &mut *self.breaker.state.lock() {
                *probing = false;
            }
            self.breaker.probe_ended.notify_waiters();
        }
    }
}
