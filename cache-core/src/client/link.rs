//! Calls to the backend, each behind a deadline and the backend's breaker.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;

use super::deadline::Deadlines;
use super::health::Health;
use crate::backend::{Backend, BackendError, Change, Fence, Notice, Prefix, Result};
use crate::dependency::Source;
use crate::environment::Environment;
use crate::scope::{Action, Target, is_tag_prefix};

/// The deadline of work that grows with the data: a clear, or a filter's upload.
pub(crate) const BULK_TIMEOUT: Duration = Duration::from_secs(10 * 60);
const PROBE_INTERVAL: Duration = Duration::from_millis(250);
/// More calls at once than this could spend their deadline queueing behind each other.
const AT_ONCE: usize = 128;
/// The same for a backend that times itself, where only their memory sets a bound.
const AT_ONCE_UNTIMED: usize = 16_384;

pub(crate) struct Link {
    pub backend: Arc<dyn Backend>,
    pub timeout: Duration,
    /// Marks this process's notices, which it has no need to apply again.
    pub origin: u64,
    pub health: Health,
    pub env: Arc<Environment>,
    /// `None` if the backend times itself.
    deadlines: Option<Deadlines>,
}

impl Link {
    pub fn new(backend: Arc<dyn Backend>, timeout: Duration, env: Arc<Environment>) -> Self {
        let (origin, deadlines) =
            (env.random().max(1), (!backend.times_itself()).then(Default::default));
        Self { backend, timeout, origin, health: Health::default(), env, deadlines }
    }

    /// How many calls a large job makes at once.
    pub fn at_once(&self) -> usize {
        if self.deadlines.is_none() && self.health.is_up() { AT_ONCE_UNTIMED } else { AT_ONCE }
    }

    /// Makes a call that somebody waits for.
    pub async fn call<T>(&self, operation: impl Future<Output = Result<T>>) -> Result<T> {
        self.health.require_up()?;
        self.call_within(self.timeout, operation).await.inspect_err(|error| {
            // A mistake that only some calls meet may never open the breaker, which would log it.
            if matches!(error, BackendError::Misconfigured(_)) && self.health.is_up() {
                self.health.warn_of_refusal(error, &self.env.clock);
            }
        })
    }

    /// Makes a call whether or not the breaker is open.
    pub async fn call_within<T>(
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
            announced => self.fence(&self.notice(target), &fences(target)).await.and(announced),
        }
    }

    /// The rest of an invalidation whose own cell has been seized.
    pub async fn deliver_after_seizing(&self, target: &Target) -> Result<()> {
        let mut fences = fences(target);
        fences.iter_mut().take(1).for_each(|own| own.cell = None);
        self.fence(&self.notice(target), &fences).await
    }

    async fn fence(&self, notice: &Notice, fences: &[Fence]) -> Result<()> {
        self.call_within(self.timeout, self.backend.invalidate_all(notice, fences)).await
    }

    async fn clear(&self, target: &Target) -> Result<()> {
        // Checked first, so that a dead backend fails the clear at once, not in ten minutes.
        self.call_within(self.timeout, self.backend.check()).await?;
        self.announce_to_filter(target).await?;
        let versions = &target.scope.versions;
        let (keys, notice) = (Prefix::of_versions(versions), self.notice(target));
        self.call_within(BULK_TIMEOUT, self.backend.clear(&keys, &notice)).await?;
        match &fences(target)[..] {
            fences @ [own, ..] if !is_tag_prefix(&target.scope.prefix) => {
                self.fence(&notice.about(Change::Invalidated, &own.tag), fences).await
            }
            _ => Ok(()),
        }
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
                match self.call_within(self.timeout, self.backend.check()).await {
                    Ok(()) | Err(BackendError::Refused(_)) => self.health.close(),
                    Err(error) => self.health.report_cause(&error),
                }
            }
        }
    }
}

/// One for each version, its own first. Those of a clear have only their cache's token.
fn fences(Target { scope, action }: &Target) -> Vec<Fence> {
    let fence = |prefix: &Arc<str>| {
        let source = Source { prefix: Arc::clone(prefix), key: action.key().cloned() };
        Fence { cell: source.key.is_some().then(|| source.address()), tag: source.token_key() }
    };
    scope.versions.iter().map(fence).collect()
}
