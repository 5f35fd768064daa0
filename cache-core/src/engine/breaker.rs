//! A function's circuit breaker, over a sliding window.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::clock::Time;
use crate::stats::BreakerState;
use cache_policy::Breaker;

/// The window slides in steps of this share of itself.
const BUCKETS: u32 = 60;

/// Leave to load.
pub(super) enum Ticket {
    Ordinary,
    Probe,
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
    limits: Breaker,
    state: Mutex<State>,
}

impl CircuitBreaker {
    pub fn new(cache: &Arc<str>, limits: Breaker) -> Self {
        Self { cache: Arc::clone(cache), limits, state: Mutex::new(State::Closed(VecDeque::new())) }
    }

    pub fn state(&self, now: Time) -> BreakerState {
        match *self.state.lock() {
            State::Closed(_) => BreakerState::Closed,
            State::Open { until, .. } if now < until => BreakerState::Open,
            State::Open { .. } => BreakerState::HalfOpen,
        }
    }

    pub fn is_open(&self, now: Time) -> bool {
        self.state(now) == BreakerState::Open
    }

    pub fn admit(&self, now: Time) -> Option<Ticket> {
        match &mut *self.state.lock() {
            State::Closed(_) => Some(Ticket::Ordinary),
            State::Open { until, probing } => {
                (now >= *until && !std::mem::replace(probing, true)).then_some(Ticket::Probe)
            }
        }
    }

    /// Gives back a ticket whose load did not finish.
    pub fn withdraw(&self, ticket: Ticket) {
        if let (Ticket::Probe, State::Open { probing, .. }) = (ticket, &mut *self.state.lock()) {
            *probing = false;
        }
    }

    pub fn record(&self, ticket: Ticket, failed: bool, now: Time) {
        let open = State::Open { until: now + self.limits.open_for, probing: false };
        let mut state = self.state.lock();
        match (ticket, &mut *state) {
            (Ticket::Probe, _) if failed => *state = open,
            (Ticket::Probe, _) => {
                *state = State::Closed(VecDeque::new());
                tracing::info!(cache = &*self.cache, "the breaker closed");
            }
            (Ticket::Ordinary, State::Closed(window)) => {
                if self.is_tripped_by(window, failed, now) {
                    *state = open;
                    tracing::warn!(cache = &*self.cache, "the breaker opened; loads are refused");
                }
            }
            (Ticket::Ordinary, State::Open { .. }) => {}
        }
    }

    fn is_tripped_by(&self, window: &mut VecDeque<Bucket>, failed: bool, now: Time) -> bool {
        let limits = &self.limits;
        window.retain(|bucket| now - bucket.began_at < limits.window);
        match window.back_mut() {
            Some(last) if now - last.began_at < limits.window / BUCKETS => {
                last.loads += 1;
                last.failures += u64::from(failed);
            }
            _ => window.push_back(Bucket { began_at: now, loads: 1, failures: failed.into() }),
        }
        let loads: u64 = window.iter().map(|bucket| bucket.loads).sum();
        let failures: u64 = window.iter().map(|bucket| bucket.failures).sum();
        loads >= limits.min_calls.into() && failures as f64 / loads as f64 >= limits.failure_rate
    }
}
