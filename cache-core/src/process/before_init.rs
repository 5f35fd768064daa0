//! The invalidations that are made before `init`, in a program that has the feature `redis`. Other
//! processes may hold what they name, so they wait for the process that `init` starts.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use crate::backend::BackendError;
use crate::clock::{AtomicTime, Clock};
use crate::remote::Backlog;
use crate::scope::Target;

type Successor = Box<dyn Fn(Target) + Send + Sync>;

#[derive(Default)]
pub(crate) struct BeforeInit {
    queue: Backlog,
    successor: OnceLock<Successor>,
    next_log: AtomicTime,
}

/// Why nothing reaches the backend.
pub(crate) fn missing_init() -> BackendError {
    let problem = "`seawall::init` has not been called; call it first in `main`, as in \
                   `seawall::init(seawall::Config::from_env()?).await?`";
    BackendError::Misconfigured(problem.into())
}

impl BeforeInit {
    pub(super) fn add(&self, target: &Target) {
        if let Some(successor) = self.successor.get() {
            return successor(target.clone());
        } else if !target.scope.in_backend {
            return;
        }
        self.queue.push(target.clone(), false);
        if self.next_log.claim_period(Clock::System.now(), Duration::from_secs(60)) {
            let error = missing_init();
            tracing::error!(%error, "an invalidation is queued, and no other process has heard it");
        }
        // `init` may have emptied the queue just before the push.
        self.send_queue();
    }

    /// From now on each invalidation goes to `send`, with its scope in `namespace`.
    pub(super) fn hand_over(
        &self,
        namespace: String,
        has_backend: bool,
        send: impl Fn(Target) + Send + Sync + 'static,
    ) {
        self.successor.get_or_init(|| {
            let moved = Mutex::new(HashMap::new());
            Box::new(move |Target { scope, action }| {
                let in_backend = has_backend && scope.in_backend;
                let new = || Arc::new(scope.moved_to(&namespace, in_backend));
                let scope =
                    Arc::clone(moved.lock().entry(scope.prefix.clone()).or_insert_with(new));
                send(Target { scope, action });
            })
        });
        self.send_queue();
    }

    fn send_queue(&self) {
        if let Some(successor) = self.successor.get() {
            self.queue.take_all().into_iter().for_each(successor);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }
}
