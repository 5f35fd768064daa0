//! The backend as the engine uses it: behind a deadline and a breaker, with its leases kept alive
//! and its missed invalidations retried.

mod backlog;
mod health;
mod leases;
mod wakeups;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join;

pub(crate) use self::leases::{Access, HeldLease};
use crate::backend::{Backend, BackendError, Notice, Result};
use crate::environment::Environment;
use crate::key::Key;
use crate::scope::{Action, Scope, Target};
use crate::settings::Settings;

/// The deadline of work that grows with the data: a clear, or a filter's upload.
pub(crate) const BULK_TIMEOUT: Duration = Duration::from_secs(10 * 60);

pub(crate) struct Remote {
    pub backend: Arc<dyn Backend>,
    pub timeout: Duration,
    pub lease: Duration,
    /// Marks this process's notices, which it has no need to apply again.
    pub origin: u64,
    pub health: health::Health,
    pub backlog: backlog::Backlog,
    pub wakeups: Arc<wakeups::Wakeups>,
    leases: leases::Leases,
    env: Arc<Environment>,
}

impl Remote {
    pub fn new(backend: Arc<dyn Backend>, settings: &Settings, env: Arc<Environment>) -> Self {
        Self {
            backend,
            timeout: settings.timeout,
            lease: settings.lease,
            origin: env.random().max(1),
            health: health::Health::default(),
            backlog: backlog::Backlog::default(),
            wakeups: Arc::default(),
            leases: leases::Leases::default(),
            env,
        }
    }

    /// Whether the backend is up, and has every invalidation of `key` that this process made.
    pub fn is_trusted_for(&self, scope: &Scope, key: &Key) -> bool {
        self.health.is_up() && !self.backlog.covers(scope, key)
    }

    /// Makes a call that somebody waits for.
    pub async fn call<T>(&self, operation: impl Future<Output = Result<T>>) -> Result<T> {
        self.health.require_up()?;
        self.call_within(self.timeout, operation).await
    }

    /// Makes a call whether or not the breaker is open.
    pub async fn call_within<T>(
        &self,
        timeout: Duration,
        operation: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        if tokio::runtime::Handle::try_current().is_err() {
            return Err(BackendError::Refused("there is no tokio runtime".into()));
        }
        let unavailable = |why: String| Err(BackendError::Unavailable(why));
        let guarded = AssertUnwindSafe(operation).catch_unwind();
        let result = match tokio::time::timeout(timeout, guarded).await {
            Ok(Ok(result)) => result,
            Ok(Err(_)) => unavailable("it panicked".into()),
            Err(_) => unavailable(format!("no answer within {timeout:?}")),
        };
        self.health.record(result.as_ref().err(), &self.env);
        result
    }

    pub fn notice(&self, target: &Target) -> Notice {
        Notice { origin: self.origin, ..Notice::new(target.action.change(), target.address()) }
    }

    /// Sends one invalidation.
    pub async fn deliver(&self, target: &Target) -> Result<()> {
        let notice = self.notice(target);
        if let Action::Clear = target.action {
            // A silent backend is found out by the short deadline, not by the long one.
            self.call_within(self.timeout, self.backend.check()).await?;
            self.announce(target).await?;
            let cleared = self.backend.clear(&target.scope.prefix, &notice);
            return self.call_within(BULK_TIMEOUT, cleared).await;
        }
        let fenced = self.call_within(self.timeout, self.backend.invalidate(&notice));
        let (announced, fenced) = join(self.announce(target), fenced).await;
        fenced.and(announced)
    }

    /// Tells the cache's Bloom filter, if it has one, that the target may exist now.
    pub async fn announce(&self, target: &Target) -> Result<()> {
        let scope = &target.scope;
        let (Some(filters), Some(filter_key)) = (self.backend.filters(), &scope.filter_key) else {
            return Ok(());
        };
        let told = match target.action.key().and_then(|key| scope.filter_entry(key)) {
            Some((_, hash)) => filters.add(filter_key, hash),
            None => filters.remove(filter_key),
        };
        self.call_within(self.timeout, told).await
    }

    /// Runs for as long as the process uses the backend.
    pub async fn maintain(self: Arc<Self>) {
        let (probe, retry) = (self.probe_while_down(), self.retry_backlog());
        join(join(probe, retry), self.renew_leases()).await;
    }
}
