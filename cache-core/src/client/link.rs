//! Calls to the backend, each behind a deadline and the backend's breaker.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join_all, try_join_all};

use super::health::Health;
use crate::backend::{Backend, BackendError, Change, Notice, Prefix, Result};
use crate::dependency::Source;
use crate::environment::Environment;
use crate::scope::{Action, Target, is_tag_prefix};

/// The deadline of work that grows with the data: a clear, or a filter's upload.
pub(crate) const BULK_TIMEOUT: Duration = Duration::from_secs(10 * 60);
const PROBE_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) struct Link {
    pub backend: Arc<dyn Backend>,
    pub timeout: Duration,
    /// Marks this process's notices, which it has no need to apply again.
    pub origin: u64,
    pub health: Health,
    pub env: Arc<Environment>,
}

impl Link {
    pub fn new(backend: Arc<dyn Backend>, timeout: Duration, env: Arc<Environment>) -> Self {
        Self { backend, timeout, origin: env.random().max(1), health: Health::default(), env }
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
        self.health.record(result.as_ref().err(), &self.env.clock);
        result
    }

    pub fn notice(&self, target: &Target) -> Notice {
        Notice { origin: self.origin, ..Notice::new(target.action.change(), target.address()) }
    }

    /// Sends one invalidation, to its own version and the neighbouring ones.
    pub async fn deliver(&self, target: &Target) -> Result<()> {
        let Target { scope, action } = target;
        if let Action::Clear = action {
            return self.clear(target).await;
        } else if is_tag_prefix(&scope.prefix) {
            let notice = self.notice(target);
            return self.call_within(self.timeout, self.backend.invalidate(&notice)).await;
        }
        // The filter comes first. Otherwise a load could be told that the row is absent after the
        // key's token was removed, and store that under the next token.
        match self.announce_to_filter(target).await {
            Err(silent @ BackendError::Unavailable(_)) => Err(silent),
            announced => self.fence(&scope.versions, action).await.and(announced),
        }
    }

    /// Invalidates one key, and what depends on it, under each of the prefixes.
    pub async fn fence(&self, prefixes: &[Arc<str>], action: &Action) -> Result<()> {
        let fence = async |prefix: &Arc<str>| {
            let source = Source { prefix: Arc::clone(prefix), key: action.key().cloned() };
            let notice = Notice::new(action.change(), source.address());
            let notice = Notice { origin: self.origin, ..notice };
            self.backend.invalidate_with_tag(&notice, &source.token_key()).await
        };
        let all = async { join_all(prefixes.iter().map(fence)).await.into_iter().collect() };
        self.call_within(self.timeout, all).await
    }

    /// Ends what depends on a source whose entries are already gone.
    pub async fn remove_token(&self, source: &Source) -> Result<()> {
        let notice = Notice::new(Change::Invalidated, source.token_key());
        let notice = Notice { origin: self.origin, ..notice };
        self.call_within(self.timeout, self.backend.invalidate(&notice)).await
    }

    async fn clear(&self, target: &Target) -> Result<()> {
        // Checked first, so that a dead backend fails the clear at once, not in ten minutes.
        self.call_within(self.timeout, self.backend.check()).await?;
        self.announce_to_filter(target).await?;
        let versions = &target.scope.versions;
        let (keys, notice) = (Prefix::of_versions(versions), self.notice(target));
        self.call_within(BULK_TIMEOUT, self.backend.clear(&keys, &notice)).await?;
        let caches = versions.iter().filter(|prefix| !is_tag_prefix(prefix));
        let caches: Vec<_> =
            caches.map(|it| Source { prefix: Arc::clone(it), key: None }).collect();
        try_join_all(caches.iter().map(|cache| self.remove_token(cache))).await.map(drop)
    }

    /// Tells the cache's Bloom filter, if it has one, that the target may exist now.
    pub async fn announce_to_filter(&self, target: &Target) -> Result<()> {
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

    /// Closes the breaker each time the backend answers again.
    pub(super) async fn keep_probing(&self) {
        loop {
            self.health.opened().await;
            while !self.health.is_up() {
                tokio::time::sleep(PROBE_INTERVAL).await;
                let answer = self.call_within(self.timeout, self.backend.check()).await;
                if let Ok(()) | Err(BackendError::Refused(_)) = answer {
                    self.health.close();
                }
            }
        }
    }
}
