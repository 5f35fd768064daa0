//! The invalidations of a write that has begun, which must be made however it ends.

use std::sync::Arc;
use std::time::Duration;

use super::state::Process;
use crate::scope::Target;

/// How long a commit is usually on its way at most, after its caller has gone.
const AGAIN_AFTER_DROP: Duration = Duration::from_secs(5);
/// For a commit that takes longer still, as one that waits for a lock does.
const LATER_AFTER_DROP: [Duration; 2] = [Duration::from_secs(30), Duration::from_secs(5 * 60)];
/// How long the targets of a write are held, whose transaction is still open.
const HELD_FOR: Duration = Duration::from_secs(10);
/// For such a transaction that takes longer.
const LATER_AFTER_HOLD: Duration = Duration::from_secs(30);

/// If it is dropped with targets in it, the write panicked or its caller left.
pub(crate) struct Write {
    pub process: Arc<Process>,
    pub targets: Vec<Target>,
    pub again_after: Option<Duration>,
    /// Nobody saw it end, so its commit may still come.
    pub was_cut_off: bool,
    /// It may be part of a transaction that commits after it has ended.
    pub may_be_uncommitted: bool,
}

impl Write {
    pub fn new(process: Arc<Process>, again_after: Option<Duration>) -> Self {
        Self {
            process,
            targets: Vec::new(),
            again_after,
            was_cut_off: false,
            may_be_uncommitted: false,
        }
    }

    /// For a write that has yet to run. Its body may read what it has written.
    pub fn add(&mut self, target: Target) {
        if self.may_be_uncommitted {
            self.process.hold(target.clone(), HELD_FOR);
        }
        self.targets.push(target);
    }

    /// Invalidates, and waits for the backend. What that doesn't take is queued and logged.
    pub async fn send(&mut self) {
        let targets = self.take_targets();
        let was_clear = self.process.client.as_ref().is_some_and(|it| it.backlog.is_empty());
        match self.process.invalidator.invalidate(targets).await {
            Err(error) if was_clear => tracing::warn!(%error, "invalidations are being queued"),
            Err(error) => tracing::debug!(%error, "another invalidation was queued"),
            Ok(()) => {}
        }
    }

    /// Invalidates in this process, and tells the backend in the background.
    pub fn defer(&mut self) {
        for target in self.take_targets() {
            self.process.invalidator.defer(target);
        }
    }

    /// Plans their repeats.
    fn take_targets(&mut self) -> Vec<Target> {
        let (process, lag) = (&self.process, self.again_after.unwrap_or_default());
        for target in &self.targets {
            if let Some(delay) = self.again_after {
                process.invalidate_after(delay, target.clone());
            }
            if self.was_cut_off {
                // For a tag or a whole cache, only a full one reaches the entries that have no signature.
                let is_key = target.action.key().is_some() && !target.is_tag();
                let again = if is_key { target.clone().sparing_puts() } else { target.clone() };
                process.invalidate_after(AGAIN_AFTER_DROP, again);
                for delay in LATER_AFTER_DROP {
                    process.invalidate_loaded_after(delay, target.clone());
                }
            }
            if self.may_be_uncommitted {
                process.hold(target.clone(), HELD_FOR.saturating_add(lag));
                process
                    .invalidate_loaded_after(LATER_AFTER_HOLD.saturating_add(lag), target.clone());
            }
        }
        std::mem::take(&mut self.targets)
    }
}

impl Drop for Write {
    fn drop(&mut self) {
        self.was_cut_off = true;
        self.defer();
    }
}
