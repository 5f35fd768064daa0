//! The backend as a cache uses it: behind a deadline and a breaker, with its leases kept alive.

mod deadline;
mod delivery;
mod extensions;
mod generations;
mod health;
mod jobs;
mod leases;
mod link;
mod lists;
mod reads;
mod renewal;
#[cfg(test)]
pub(crate) mod tests;
mod wakeups;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join3;

pub(crate) use self::extensions::Extension;
use self::extensions::Extensions;
pub(crate) use self::jobs::Jobs;
pub(crate) use self::leases::HeldLease;
use self::leases::Leases;
use self::link::Link;
pub(crate) use self::wakeups::LONGEST_PAUSE;
use self::wakeups::Wakeups;
use crate::backend::{Backend, BackendError, Event, Result};
use crate::environment::Environment;
use crate::settings::Settings;

/// One process's use of its backend. All of its caches share it.
pub(crate) struct Client {
    pub link: Arc<Link>,
    pub leases: Arc<Leases>,
    pub extensions: Arc<Extensions>,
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
            wakeups: Wakeups::new(Arc::clone(env)),
            subscription_failures: AtomicU64::new(0),
            link,
        }
    }

    /// Makes the first call. Only a mistake in the settings is an error, since an outage may pass.
    pub async fn connect(&self, timeout: Duration) -> Result<()> {
        match self.link.call_within(timeout, self.link.backend.check()).await {
            Err(error @ BackendError::Misconfigured(_)) => return Err(error),
            Err(error @ BackendError::Unavailable(_)) => self.link.health.open(&error),
            Ok(()) | Err(BackendError::Refused(_)) => {}
        }
        Ok(())
    }

    /// Subscribes to notices, and tells why that has ended. `None` if the backend panicked.
    pub async fn listen(&self, report: &(dyn Fn(Event) + Send + Sync)) -> Option<BackendError> {
        AssertUnwindSafe(self.link.backend.listen(report)).catch_unwind().await.ok()
    }

    /// Runs for as long as the process uses the backend.
    pub async fn maintain(self: Arc<Self>) {
        let link = &self.link;
        join3(link.keep_probing(), self.leases.keep_renewing(), link.keep_checking_signatures())
            .await;
    }
}
