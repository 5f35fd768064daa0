//! The backend as a cache uses it: behind a deadline and a breaker, with its leases kept alive.

mod deadline;
mod delivery;
mod extensions;
mod foresight;
mod generations;
mod health;
mod jobs;
mod journal;
mod leases;
mod link;
mod lists;
mod marks;
mod part;
mod reads;
mod renewal;
mod replay;
#[cfg(test)]
pub(crate) mod tests;
mod trust;
mod wakeups;
mod watch;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join3;

pub(crate) use self::extensions::Extension;
use self::extensions::Extensions;
pub(crate) use self::health::breaker_is_open;
pub(crate) use self::jobs::Jobs;
pub(crate) use self::journal::ReplayCount;
pub(crate) use self::leases::HeldLease;
use self::leases::Leases;
pub(crate) use self::link::Link;
pub(crate) use self::part::{Part, Reach};
pub(crate) use self::wakeups::LONGEST_PAUSE;
use self::wakeups::Wakeups;
use crate::backend::{Backend, BackendError, Change, Event, Notice, Result, Shard};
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
        match self.link.run_within(timeout, self.link.backend.check()).await {
            Err(error @ BackendError::Misconfigured(_)) => return Err(error),
            Err(error @ BackendError::Unavailable(_)) => {
                self.link.health.open(&Shard::WHOLE, &error)
            }
            Err(error) => self.link.health.warn_of_refusal(&error, &self.link.env.clock),
            Ok(()) => {}
        }
        Ok(())
    }

    /// Subscribes to notices, and tells why that has ended. `None` if the backend panicked.
    pub async fn listen(&self, report: &(dyn Fn(Event) + Send + Sync)) -> Option<BackendError> {
        AssertUnwindSafe(self.link.backend.listen(report)).catch_unwind().await.ok()
    }

    /// Publishes a notice that means nothing, and waits until it is heard, after all earlier ones.
    pub async fn echo(&self, namespace: &str) {
        let link = &self.link;
        let shards = link.shards();
        let anchor = shards.iter().find(|it| !link.health.is_open(it)).map_or("", Shard::anchor);
        let key: Arc<str> = format!("{namespace}:#echo:{:x}{anchor}", link.env.random()).into();
        let notice = Notice { origin: link.origin, ..Notice::new(Change::Invalidated, &*key) };
        let mut watch = self.wakeups.watch(&key);
        let heard = watch.subscribe();
        let _ = link.call(link.slot_of(&key), link.backend.invalidate(&notice)).await;
        heard.notified().await;
    }

    /// Waits for the work that clears have left to the backend.
    pub async fn finish_clears(&self) {
        if let Some(servers) = self.link.backend.servers() {
            servers.finish_clears().await;
        }
    }

    /// Runs for as long as the process uses the backend.
    pub async fn maintain(self: Arc<Self>, namespace: String) {
        let link = &self.link;
        join3(
            link.keep_watching(&namespace),
            self.leases.keep_renewing(),
            link.keep_checking_signatures(),
        )
        .await;
    }
}
