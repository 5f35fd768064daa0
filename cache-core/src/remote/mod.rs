//! The backend as a cache uses it: behind a deadline and a breaker, with its leases kept alive and
//! its missed invalidations retried.

mod backlog;
mod deadline;
mod delivery;
mod extensions;
mod generations;
mod health;
mod jobs;
mod leases;
mod link;
mod renewal;
#[cfg(test)]
mod tests;
mod wakeups;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use futures_util::future::join4;

pub(crate) use self::backlog::Backlog;
pub(crate) use self::extensions::Extension;
use self::extensions::Extensions;
pub(crate) use self::leases::HeldLease;
use self::leases::Leases;
pub(crate) use self::link::BULK_TIMEOUT;
use self::link::Link;
pub(crate) use self::wakeups::LONGEST_PAUSE;
use self::wakeups::Wakeups;
use crate::backend::{Backend, Result};
use crate::environment::Environment;
use crate::key::Key;
use crate::scope::{Scope, Target};
use crate::settings::Settings;

/// One process's use of its backend. All of its caches share it.
pub(crate) struct Client {
    pub link: Arc<Link>,
    pub leases: Arc<Leases>,
    pub extensions: Arc<Extensions>,
    pub backlog: Backlog,
    pub wakeups: Wakeups,
    pub subscription_failures: AtomicU64,
}

impl Client {
    pub fn new(backend: Arc<dyn Backend>, settings: &Settings, env: &Arc<Environment>) -> Self {
        let link = Arc::new(Link::new(backend, settings.timeout, Arc::clone(env)));
        let leases = Arc::new(Leases::new(Arc::clone(&link), settings.lease));
        Self {
            extensions: Extensions::new(Arc::clone(&link), Arc::clone(&leases)),
            leases,
            backlog: Backlog::default(),
            wakeups: Wakeups::new(Arc::clone(env)),
            subscription_failures: AtomicU64::new(0),
            link,
        }
    }

    /// Whether the backend is up, and has every invalidation of `key` that this process made.
    pub fn is_trusted_for(&self, scope: &Scope, key: &Key) -> bool {
        self.link.health.is_up() && !self.backlog.covers(scope, key)
    }

    pub fn queue(&self, target: Target) {
        self.backlog.push(target, self.link.health.is_up());
    }

    pub async fn send_backlog(&self) -> Result<()> {
        self.backlog.send(&self.link).await.and(self.link.check_signatures().await)
    }

    /// Runs for as long as the process uses the backend.
    pub async fn maintain(self: Arc<Self>) {
        let (probe, retry) = (self.link.keep_probing(), self.backlog.keep_retrying(&self.link));
        join4(probe, retry, self.leases.keep_renewing(), self.link.keep_checking_signatures())
            .await;
    }
}
