//! One run of a body for the audit. It stores nothing, tells the breaker nothing, and gives way.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::Sleep;

use crate::clock::Time;
use crate::context::{AuditNotes, Frame, KeyHashes, Load, LoadFacts};
use crate::deps::Moment;
use crate::engine::Engine;
use crate::limits::SparePermit;
use crate::rows::ChangeCount;

/// How long a caller is held up by the audit, unless its body usually takes longer.
pub(super) const LONGEST_IN_CALLER: Duration = Duration::from_secs(1);

/// When a run is given up.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Patience {
    /// A caller waits for it.
    Brief,
    /// It has a task of its own.
    UntilLoadTimeout,
    /// It was handed a connection, which a cancelled statement could leave unusable. Or it is a test's.
    Endless,
}

pub(super) struct Rerun<'a> {
    engine: &'a Engine,
    patience: Patience,
    audit_began: Time,
    permit: Option<SparePermit<'a>>,
    timer: Option<Pin<Box<Sleep>>>,
    notes: Arc<AuditNotes>,
    /// What the body's cached calls and statements find around them, as in any load.
    load: Load,
}

impl<'a> Rerun<'a> {
    /// `None` if the origin has no room for it.
    pub fn start(engine: &'a Engine, patience: Patience, audit_began: Time) -> Option<Self> {
        let permit = match engine.process.is_audited_strictly() {
            true => None,
            false => engine.limits.admit_audit().ok()?,
        };
        let facts = LoadFacts {
            engine: engine.address(),
            began: Moment { time: engine.clock().now(), serial: engine.process.sources.serial() },
            changes_before: ChangeCount::now(),
            holds_permit: permit.is_some(),
            has_lease: false,
            awaits_stale_inputs: false,
        };
        let load = Load { facts, keys: KeyHashes::One(None), inputs: None };
        Some(Self {
            engine,
            patience,
            audit_began,
            permit,
            timer: None,
            notes: Arc::default(),
            load,
        })
    }

    pub fn began(&self) -> Time {
        self.load.facts.began.time
    }

    /// Ready with true if the body has ended, and had all its inputs.
    pub fn poll(
        &mut self,
        context: &mut Context<'_>,
        body: &mut dyn FnMut(&mut Context<'_>) -> Poll<()>,
    ) -> Poll<bool> {
        let frame = Frame::Audit(Arc::clone(&self.notes));
        let poll = AssertUnwindSafe(|| frame.around(|| self.load.around(|| body(context))));
        let Ok(polled) = catch_unwind(poll) else { return Poll::Ready(false) };
        if let Some(reason) = self.notes.reason_to_abandon() {
            tracing::debug!(
                cache = &*self.engine.report.name,
                "an audit was given up, since {reason}"
            );
            return Poll::Ready(false);
        }
        match polled {
            Poll::Ready(()) => {
                Poll::Ready(self.load.inputs.as_ref().is_none_or(|it| !it.is_provisional()))
            }
            Poll::Pending => self.poll_for_end(context).map(|()| false),
        }
    }

    /// Ready once a caller waits for its permit, or its time is up.
    fn poll_for_end(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let is_wanted = self.permit.take_if(|it| it.poll_wanted(context).is_ready()).is_some();
        if self.patience == Patience::Endless {
            return Poll::Pending;
        } else if self.timer.is_none() {
            self.timer = self.engine.clock().timer(self.audit_began + self.longest()).map(Box::pin);
        }
        match &mut self.timer {
            Some(timer) if !is_wanted => {
                std::pin::pin!(tokio::task::unconstrained(timer)).poll(context)
            }
            _ => Poll::Ready(()),
        }
    }

    fn longest(&self) -> Duration {
        let policy = &self.engine.policy;
        if self.patience == Patience::UntilLoadTimeout {
            return policy.load_timeout;
        }
        let usual = self.engine.scope.counters.read().mean_load_time();
        let brief = LONGEST_IN_CALLER.max(usual.saturating_mul(2)).min(policy.load_timeout);
        brief.min(policy.soft_timeout.unwrap_or(Duration::MAX))
    }
}

impl Drop for Rerun<'_> {
    fn drop(&mut self) {
        // The tasks that its body has spawned are outside it from now on.
        self.load.inputs.iter().for_each(|inputs| inputs.finish());
    }
}
