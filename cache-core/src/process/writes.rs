//! The invalidations of a write that has begun, which must be made however it ends.

use std::sync::Arc;
use std::time::Duration;

use super::state::Process;
use crate::scope::Target;

/// How long a commit may still be on its way after its caller has gone.
const AGAIN_AFTER_DROP: Duration = Duration::from_secs(5);

/// If it is dropped with targets in it, the write panicked or its caller left.
pub(crate) struct Write {
    pub process: Arc<Process>,
    pub targets: Vec<Target>,
    pub again_after: Option<Duration>,
}

impl Write {
    pub fn new(process: Arc<Process>, again_after: Option<Duration>) -> Self {
        Self { process, targets: Vec::new(), again_after }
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

    /// Has them made a second time, since nobody saw the write end.
    pub fn expect_late_commit(&mut self) {
        self.again_after = self.again_after.or(Some(AGAIN_AFTER_DROP));
    }

    fn take_targets(&mut self) -> Vec<Target> {
        if let Some(delay) = self.again_after {
            for target in &self.targets {
                self.process.invalidate_after(delay, target.clone());
            }
        }
        std::mem::take(&mut self.targets)
    }
}

impl Drop for Write {
    fn drop(&mut self) {
        self.expect_late_commit();
        self.defer();
    }
}
