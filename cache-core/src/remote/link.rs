//! Calls to the backend, each behind a deadline and the backend's breaker.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::deadline::Deadlines;
use super::health::Health;
use crate::backend::{Backend, BackendError, Result};
use crate::environment::Environment;
use crate::scope::Scope;

/// The deadline of work that grows with the data: a clear, or a filter's upload.
pub(super) const BULK_TIMEOUT: Duration = Duration::from_secs(10 * 60);
const PROBE_INTERVAL: Duration = Duration::from_millis(250);
/// More calls at once than this could spend their deadline queueing behind each other.
const AT_ONCE: usize = 128;
/// The same for a backend that times itself, where only their memory sets a bound.
const AT_ONCE_UNTIMED: usize = 16_384;

pub(crate) struct Link {
    pub(super) backend: Arc<dyn Backend>,
    pub timeout: Duration,
    /// Marks this process's notices, which it has no need to apply again.
    pub origin: u64,
    pub health: Health,
    pub env: Arc<Environment>,
    /// `None` if the backend times itself.
    deadlines: Option<Deadlines>,
    /// The caches that have had an invalidation since their signature was last checked.
    pub(super) unchecked: Mutex<BTreeMap<Arc<str>, Arc<Scope>>>,
    pub(super) has_unchecked: Notify,
}

impl Link {
    pub fn new(backend: Arc<dyn Backend>, timeout: Duration, env: Arc<Environment>) -> Self {
        Self {
            origin: env.random().max(1),
            deadlines: (!backend.times_itself()).then(Deadlines::default),
            health: Health::default(),
            unchecked: Mutex::default(),
            has_unchecked: Notify::new(),
            backend,
            timeout,
            env,
        }
    }

    /// How many calls a large job makes at once.
    pub fn at_once(&self) -> usize {
        if self.deadlines.is_none() && self.health.is_up() { AT_ONCE_UNTIMED } else { AT_ONCE }
    }

    /// Makes a call that somebody waits for.
    pub(super) async fn call<T>(&self, operation: impl Future<Output = Result<T>>) -> Result<T> {
        self.health.require_up()?;
        self.call_within(self.timeout, operation).await.inspect_err(|error| {
            // A mistake that only some calls meet may never open the breaker, which would log it.
            if matches!(error, BackendError::Misconfigured(_)) && self.health.is_up() {
                self.health.warn_of_refusal(error, &self.env.clock);
            }
        })
    }

    /// Makes a call whether or not the breaker is open.
    pub(super) async fn call_within<T>(
        &self,
        timeout: Duration,
        operation: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let guarded = AssertUnwindSafe(operation).catch_unwind();
        let answer = match &self.deadlines {
            None => Some(guarded.await),
            Some(_) if tokio::runtime::Handle::try_current().is_err() => {
                return Err(BackendError::Refused("there is no tokio runtime".into()));
            }
            Some(deadlines) => Box::pin(deadlines.run(&self.env.clock, timeout, guarded)).await,
        };
        let unavailable = |why: String| Err(BackendError::Unavailable(why));
        let result = match answer {
            Some(Ok(result)) => result,
            Some(Err(_)) => unavailable("it panicked".into()),
            None => unavailable(format!("no answer within {timeout:?}")),
        };
        self.health.record(result.as_ref().err(), &self.env.clock);
        result
    }

    /// Closes the breaker each time the backend answers again.
    pub(super) async fn keep_probing(&self) {
        loop {
            self.health.opened().await;
            while !self.health.is_up() {
                tokio::time::sleep(PROBE_INTERVAL).await;
                match self.call_within(self.timeout, self.backend.check()).await {
                    Ok(()) | Err(BackendError::Refused(_)) => self.health.close(),
                    Err(error) => self.health.report_cause(&error),
                }
            }
        }
    }
}
