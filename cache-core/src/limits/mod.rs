//! What may hold a load back: the permits of `max_loads`, the function's breaker, and the pace of
//! rechecks.

mod breaker;
mod permits;
mod rechecks;
#[cfg(test)]
mod tests;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use cache_policy::Policy;
use tokio::sync::futures::Notified;

use self::breaker::{CircuitBreaker, Pass};
use self::permits::{Permit, Permits};
use self::rechecks::Rechecks;
use crate::clock::{Clock, Time};
use crate::error::Refusal;
use crate::stats::BreakerState;

/// Wait limits for one call.
#[derive(Clone, Copy)]
pub(crate) struct WaitLimits {
    /// False for a call with no fallback. It ignores the breaker, and has no deadline.
    pub can_be_refused: bool,
    /// When `max_wait` runs out.
    pub deadline: Time,
    /// True inside a load that holds a permit. Waiting for another permit, or for a flight that
    /// needs one, could deadlock.
    pub must_not_wait: bool,
}

pub(crate) struct Limits {
    clock: Clock,
    permits: Option<Permits>,
    breaker: Option<CircuitBreaker>,
    pub rechecks: Rechecks,
    /// Limits rechecks in a cache that has no `max_loads`.
    recheck_permits: Permits,
}

/// The permission to run one load. It lapses at `load_timeout`. Dropping it frees the permit, and
/// counts as neither a success nor a failure for the breaker.
#[derive(Default)]
pub(crate) struct Admission<'a> {
    permit: Option<Permit<'a>>,
    /// Kept apart from `permit`, since no load ever waits for a recheck's permit.
    recheck_permit: Option<Permit<'a>>,
    pass: Option<Pass<'a>>,
}

/// A permit that no caller needed, and that is to be dropped as soon as one does.
pub(crate) struct SparePermit<'a> {
    _permit: Permit<'a>,
    wanted: Pin<Box<Notified<'a>>>,
}

impl SparePermit<'_> {
    pub fn poll_wanted(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.wanted.as_mut().poll(context)
    }
}

impl Limits {
    pub fn new(cache: &Arc<str>, policy: &Policy, clock: Clock) -> Self {
        let timeout = policy.load_timeout;
        Self {
            permits: policy.max_loads.map(|most| Permits::new(most, timeout, clock.clone())),
            breaker: policy.breaker.map(|it| CircuitBreaker::new(cache, it, timeout)),
            rechecks: Rechecks::default(),
            recheck_permits: Permits::new(rechecks::MOST_AT_ONCE, timeout, clock.clone()),
            clock,
        }
    }

    /// Whether every load is admitted at once.
    #[inline]
    pub fn is_unlimited(&self) -> bool {
        self.permits.is_none() && self.breaker.is_none()
    }

    pub fn has_no_free_permit(&self) -> bool {
        self.permits.as_ref().is_some_and(Permits::are_all_taken)
    }

    pub fn breaker_state(&self) -> BreakerState {
        self.breaker.as_ref().map_or(BreakerState::Closed, |it| it.state(self.clock.now()))
    }

    /// Waits for a permit, and then asks the breaker. While it waits it calls `still_waiting`
    /// regularly, with the longest time until the next call.
    pub async fn admit(
        &self,
        wait: WaitLimits,
        still_waiting: impl Fn(Duration),
    ) -> Result<Admission<'_>, Refusal> {
        let mut admission = Admission::default();
        if let Some(permits) = &self.permits {
            if wait.can_be_refused && self.breaker_state() == BreakerState::Open {
                return Err(Refusal::BreakerOpen);
            }
            admission.permit = permits.try_take();
            if admission.permit.is_none() && !wait.must_not_wait {
                let queued = permits.wait(wait.deadline, still_waiting);
                admission.permit = Some(queued.await.ok_or(Refusal::Overloaded)?);
            }
        }
        if let Some(breaker) = &self.breaker {
            admission.pass = breaker.admit(self.clock.now());
            if admission.pass.is_none() && wait.can_be_refused {
                return Err(Refusal::BreakerOpen);
            }
        }
        Ok(admission)
    }

    /// As [`Limits::admit`], but it never waits, since the caller has a copy to return instead.
    pub fn admit_recheck(&self) -> Result<Admission<'_>, Refusal> {
        let mut admission = Admission::default();
        let (permits, permit) = match &self.permits {
            Some(permits) => (permits, &mut admission.permit),
            None => (&self.recheck_permits, &mut admission.recheck_permit),
        };
        *permit = Some(permits.try_take().ok_or(Refusal::Overloaded)?);
        if let Some(breaker) = &self.breaker {
            admission.pass = Some(breaker.admit(self.clock.now()).ok_or(Refusal::BreakerOpen)?);
        }
        Ok(admission)
    }

    /// For an audit, which runs only while the origin is well and has room. The breaker never hears of it.
    pub fn admit_spare(&self) -> Result<Admission<'_>, Refusal> {
        if self.breaker_state() != BreakerState::Closed {
            return Err(Refusal::BreakerOpen);
        }
        let permit = self.permits.as_ref().map(|it| it.try_take().ok_or(Refusal::Overloaded));
        Ok(Admission { permit: permit.transpose()?, ..Admission::default() })
    }

    /// The same, with a permit that tells when it is wanted. There is none without `max_loads`.
    pub fn admit_audit(&self) -> Result<Option<SparePermit<'_>>, Refusal> {
        // Made first, so that it hears of every caller that finds the permit taken.
        let wanted = self.permits.as_ref().map(|permits| Box::pin(permits.wanted.notified()));
        let permit = self.admit_spare()?.permit;
        Ok(permit.zip(wanted).map(|(_permit, wanted)| SparePermit { _permit, wanted }))
    }

    /// Waits until the breaker would admit a load.
    pub async fn wait_for_breaker(&self) {
        if let Some(breaker) = &self.breaker {
            breaker.wait_until_admitting(&self.clock).await;
        }
    }
}

impl Admission<'_> {
    #[inline]
    pub fn has_permit(&self) -> bool {
        self.permit.is_some()
    }

    /// Whether another load could be waiting for what it holds.
    pub fn holds_anything(&self) -> bool {
        self.permit.is_some() || self.pass.is_some()
    }

    /// Whether the breaker should count it as failed if its caller gives up now.
    pub fn is_hanging(&self, now: Time) -> bool {
        self.pass.as_ref().is_some_and(|pass| pass.is_hanging(now))
    }

    /// Tells the breaker how the load went, and frees the permit.
    #[inline]
    pub fn finish(&mut self, failed: bool, now: Time) {
        if let Some(pass) = self.pass.take() {
            pass.record(failed, now);
        }
        self.permit = None;
        self.recheck_permit = None;
    }
}
