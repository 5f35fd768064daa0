//! The invalidations that a caller has in hand, which must be made however that caller ends.
//!
//! The backend comes first, and then this process. The other way round, a reader could copy the old
//! record between the two steps. If the backend fails, the outbox stands in for it: readers distrust
//! the backend for a key that is queued.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::before_init::missing_init;
use super::open_writes::OpenWrite;
use super::outbox::Outbox;
use super::table::Kind;
use crate::error::Error;
use crate::remote::breaker_is_open;
use crate::scope::{Scope, Target};

/// How long a commit may usually take after its caller was cancelled.
const AGAIN_AFTER_CUT_OFF: Duration = Duration::from_secs(5);
/// For a commit that takes longer still, as one that waits for a lock does.
const LATER_AFTER_CUT_OFF: [Duration; 2] = [Duration::from_secs(30), Duration::from_secs(5 * 60)];
/// How long a write's targets are held, if its transaction may still be open.
const HELD_FOR: Duration = Duration::from_secs(10);
/// For such a transaction that takes longer.
const LATER_AFTER_HOLD: Duration = Duration::from_secs(30);

/// The reasons to invalidate a write's targets again later.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Repeats {
    /// How far the database's replicas may lag.
    pub again_after: Option<Duration>,
    /// It panicked or was cancelled, so its commit may still come.
    pub was_cut_off: bool,
    /// It may be part of a transaction that commits after it has ended.
    pub may_be_uncommitted: bool,
}

/// Dropping it applies the targets that are left in this process, and queues them for the backend.
pub(crate) struct InvalidationGuard {
    pub(super) outbox: Arc<Outbox>,
    pub targets: Vec<Target>,
    pub repeats: Repeats,
    /// Its own, and those of the guards whose targets it has taken over.
    pub(super) open_writes: Vec<Arc<OpenWrite>>,
}

impl InvalidationGuard {
    pub fn new(outbox: &Arc<Outbox>, targets: Vec<Target>) -> Self {
        let open_writes = outbox.open_writes.open(&targets).into_iter().collect();
        Self { outbox: Arc::clone(outbox), targets, repeats: Repeats::default(), open_writes }
    }

    /// For a write that has yet to run. It is held from now, since its body may read what it writes.
    pub fn add(&mut self, target: Target) {
        if self.repeats.may_be_uncommitted {
            self.outbox.add(Kind::Held, &target, HELD_FOR);
        }
        self.open_writes.iter().for_each(|write| write.add(target.address()));
        self.targets.push(target);
    }

    /// For a write whose result will name keys or tags in `scope`.
    pub fn expect_any_in(&self, scope: &Scope) {
        self.open_writes.iter().for_each(|write| write.add(scope.prefix.to_string()));
    }

    /// Moves its targets to a new guard.
    pub fn take(&mut self) -> Self {
        let targets = std::mem::take(&mut self.targets);
        let open_writes = self.open_writes.clone();
        Self { outbox: Arc::clone(&self.outbox), targets, repeats: self.repeats, open_writes }
    }

    /// Invalidates, and waits for the backend. What that doesn't take is queued.
    pub async fn send(mut self) -> Result<(), Error> {
        self.schedule_repeats();
        let Self { outbox, targets, .. } = &mut self;
        for target in targets.extract_if(.., |target| !target.scope.in_backend) {
            outbox.apply(&target);
        }
        let mut outcome = Ok(());
        while !targets.is_empty() {
            let link = &outbox.client.as_ref().ok_or_else(|| Error::Queued(missing_init()))?.link;
            if link.is_all_down() {
                return Err(Error::Queued(breaker_is_open()));
            }
            // The group stays in the guard while it is sent, in case the caller leaves.
            let start = targets.len().saturating_sub(link.at_once());
            let sent = join_all(targets[start..].iter().map(|target| link.deliver(target))).await;
            let has_all_failed = sent.iter().all(Result::is_err);
            for (target, result) in targets.split_off(start).into_iter().zip(sent) {
                outbox.apply(&target);
                if let Err(error) = result {
                    target.scope.counters.own().backend_errors.increment();
                    target.scope.counters.own().queued_invalidations.increment();
                    outcome = Err(Error::Queued(error));
                }
            }
            if has_all_failed {
                break;
            }
        }
        outcome
    }

    /// As [`Self::send`], for a caller that can't return the error.
    pub async fn send_or_log(self) {
        let is_first = self.outbox.client.is_some() && !self.outbox.has_queued();
        match self.send().await {
            Err(error) if is_first => tracing::warn!(%error, "invalidations are being queued"),
            Err(error) => tracing::debug!(%error, "another invalidation was queued"),
            Ok(()) => {}
        }
    }

    /// For a cache whose values stay here, and that has the new one already. Other processes drop theirs.
    pub async fn send_to_others(mut self) -> Result<(), Error> {
        let mut outcome = Ok(());
        while let Some(target) = self.targets.last() {
            if target.scope.in_backend {
                let Some(client) = &self.outbox.client else { return self.send().await };
                if let Err(error) = client.link.deliver(target).await {
                    target.scope.counters.own().queued_invalidations.increment();
                    outcome = Err(Error::Queued(error));
                }
                // An entry that rests on the old value may have been copied from the backend meanwhile.
                self.outbox.holders.sources.apply(&target.scope.prefix, &target.action);
            }
            target.log();
            self.targets.pop();
        }
        outcome
    }

    /// For a caller that has told the backend itself.
    pub fn mark_sent(mut self) {
        for target in self.targets.drain(..) {
            self.outbox.apply(&target);
        }
    }

    /// Only the first call does anything.
    fn schedule_repeats(&mut self) {
        let repeats = std::mem::take(&mut self.repeats);
        let outbox = &self.outbox;
        for target in &self.targets {
            if let Some(delay) = repeats.again_after {
                outbox.add(Kind::Delayed, target, delay);
            }
            if repeats.was_cut_off {
                // For a tag or a whole cache, only one that ends puts too reaches entries with no signature.
                let is_key = target.action.key().is_some() && !target.is_tag();
                let first = if is_key { &target.clone().sparing_puts() } else { target };
                outbox.add(Kind::Delayed, first, AGAIN_AFTER_CUT_OFF);
                for delay in LATER_AFTER_CUT_OFF {
                    outbox.add(Kind::Precaution, target, delay);
                }
            }
            if repeats.may_be_uncommitted {
                let lag = repeats.again_after.unwrap_or_default();
                outbox.add(Kind::Held, target, HELD_FOR.saturating_add(lag));
                outbox.add(Kind::Precaution, target, LATER_AFTER_HOLD.saturating_add(lag));
            }
        }
    }
}

impl Drop for InvalidationGuard {
    fn drop(&mut self) {
        self.schedule_repeats();
        for target in &self.targets {
            target.scope.counters.own().queued_invalidations.add(target.scope.in_backend.into());
            self.outbox.queue(target);
        }
    }
}
