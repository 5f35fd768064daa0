//! The invalidations that are made before `init`, in a program that has the feature `redis`. Other
//! processes may hold what they name, so they stay queued for the process that `init` starts.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::outbox::Outbox;
use super::table::QUEUED;
use crate::backend::{BackendError, Shard};
use crate::scope::Target;

/// Why nothing reaches the backend.
pub(crate) fn missing_init() -> BackendError {
    let problem = "`seawall::init` has not been called; call it first in `main`, as in \
                   `seawall::init(seawall::Config::from_env()?).await?`";
    BackendError::Misconfigured(problem.into())
}

impl Outbox {
    /// Takes what `early` has queued, and whatever is still to come from it, into `namespace`.
    pub async fn take_over_from(self: &Arc<Self>, early: &Self, namespace: String) {
        let outbox = Arc::clone(self);
        let scopes = Mutex::new(HashMap::new());
        let queue = move |Target { scope, action }| {
            let in_backend = outbox.client.is_some() && scope.in_backend;
            let moved = || Arc::new(scope.moved_to(&namespace, in_backend));
            let scope = scopes.lock().entry(scope.prefix.clone()).or_insert_with(moved).clone();
            outbox.queue(&Target { scope, action });
        };
        early.pass_queue_on(early.successor.get_or_init(|| Box::new(queue)));
        if !self.is_down(&Shard::WHOLE) {
            // What fails is retried.
            let _ = self.flush().await;
        }
    }

    /// Call it after the target is queued. Then either this or `take_over_from` finds it there.
    pub(super) fn pass_on(&self, target: &Target) {
        match self.successor.get() {
            Some(successor) if target.scope.in_backend => self.pass_queue_on(successor),
            Some(successor) => successor(target.clone()),
            None if !target.scope.in_backend => {}
            None if self.next_error_log.claim_period(self.env.now(), Duration::from_secs(60)) => {
                let error = missing_init();
                tracing::error!(%error, "an invalidation is queued, and no other process has heard it");
            }
            None => {}
        }
    }

    fn pass_queue_on(&self, successor: impl Fn(Target)) {
        for row in self.table.queues(QUEUED).iter().flat_map(|id| self.table.rows(id)) {
            successor(row.part.target.clone());
            self.table.remove(&row);
        }
    }
}
