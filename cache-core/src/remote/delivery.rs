//! What each kind of invalidation does in the backend.

use std::sync::Arc;

use futures_util::future::{join, try_join_all};

use super::link::{BULK_TIMEOUT, Link};
use crate::backend::{BackendError, Change, Fence, Notice, ONLY_LOADED, Prefix, Result};
use crate::codec::{Extras, Origin};
use crate::deps::Source;
use crate::scope::{Action, Target};

impl Link {
    pub fn notice(&self, target: &Target) -> Notice {
        let mut notice =
            Notice { origin: self.origin, ..Notice::new(target.change(), target.address()) };
        // Any other cache has its values in the backend, and loses nothing by dropping a copy.
        if target.scope.is_local_only && matches!(target.action, Action::RemoveLoaded(_)) {
            notice.key.push_str(ONLY_LOADED);
        }
        notice
    }

    /// Sends one invalidation, to its own version and the neighbouring ones.
    pub async fn deliver(&self, target: &Target) -> Result<()> {
        self.deliver_with(target, &self.notice(target)).await
    }

    /// The same for one that was queued. Readers go on using the backend while one that spares puts
    /// is queued, so this process must hear its notice too.
    pub async fn deliver_queued(&self, target: &Target) -> Result<()> {
        let mut notice = self.notice(target);
        if target.action.spares_puts() {
            notice.origin = 0;
        }
        self.deliver_with(target, &notice).await
    }

    async fn deliver_with(&self, target: &Target, notice: &Notice) -> Result<()> {
        match target.action {
            Action::Clear if target.scope.is_local_only => {
                self.publish_removal(notice).await?;
                self.end_dependents(target, notice).await
            }
            Action::Clear => Box::pin(self.clear(target)).await,
            Action::ClearLoaded | Action::ClearAbsences => {
                Box::pin(self.clear_by_generation(target, notice)).await
            }
            Action::RemoveLoaded(_) if target.is_tag() => {
                self.fence(notice, &[Fence { cell: None, tag: target.address() }]).await
            }
            _ if target.is_tag() => self.publish_removal(notice).await,
            // The filter comes first. Otherwise a load could be told that the row is absent after the
            // key's token was removed, and store that under the next token.
            _ => match self.announce_to_filter(target).await {
                Err(silent @ BackendError::Unavailable(_)) => Err(silent),
                announced => self.fence_key(target, notice, fences(target)).await.and(announced),
            },
        }
    }

    /// The rest of an invalidation whose own cell has been seized.
    pub async fn deliver_after_seizing(&self, target: &Target) -> Result<()> {
        let mut fences = fences(target);
        if let Some(own) = fences.first_mut() {
            own.cell = None;
        }
        self.fence_key(target, &self.notice(target), fences).await
    }

    async fn fence_key(
        &self,
        target: &Target,
        notice: &Notice,
        mut fences: Vec<Fence>,
    ) -> Result<()> {
        if target.action.spares_puts() {
            Box::pin(try_join_all(fences.iter_mut().map(|fence| self.spare_put(fence)))).await?;
        }
        join(self.fence(notice, &fences), self.reach_other_signatures(&target.scope)).await.0
    }

    /// A `put` has fenced the loads before it, so its cell needs no fence.
    async fn spare_put(&self, fence: &mut Fence) -> Result<()> {
        let Some(cell) = &fence.cell else { return Ok(()) };
        let found = self.call_within(self.timeout, self.backend.read(cell)).await?;
        let extras = found.and_then(|mut found| Extras::take_from(&mut found.record));
        fence.cell.take_if(|_| extras.is_some_and(|extras| extras.origin == Origin::Put));
        Ok(())
    }

    async fn fence(&self, notice: &Notice, fences: &[Fence]) -> Result<()> {
        self.call_within(self.timeout, self.backend.invalidate_all(notice, fences)).await
    }

    async fn publish_removal(&self, notice: &Notice) -> Result<()> {
        self.call_within(self.timeout, self.backend.invalidate(notice)).await
    }

    async fn clear(&self, target: &Target) -> Result<()> {
        // Checked first, so that a dead backend fails the clear at once, not in ten minutes.
        self.call_within(self.timeout, self.backend.check()).await?;
        self.announce_to_filter(target).await?;
        let keys = Prefix::of_versions(&target.scope.versions);
        let notice = self.notice(target);
        self.call_within(BULK_TIMEOUT, self.backend.clear(&keys, &notice)).await?;
        self.end_dependents(target, &notice).await
    }

    pub(super) async fn clear_by_generation(&self, target: &Target, notice: &Notice) -> Result<()> {
        if target.action == Action::ClearAbsences {
            self.announce_to_filter(target).await?;
            self.end_absences(&target.scope).await?;
        }
        self.publish_removal(notice).await?;
        target.scope.generation.forget();
        self.end_dependents(target, notice).await
    }

    /// Ends the entries that were computed from any key of the target's cache.
    async fn end_dependents(&self, target: &Target, notice: &Notice) -> Result<()> {
        match &fences(target)[..] {
            fences @ [own, ..] if !target.is_tag() => {
                self.fence(&notice.about(Change::Invalidated, &own.tag), fences).await
            }
            _ => Ok(()),
        }
    }

    /// Tells the cache's Bloom filter, if it has one, that the target may exist now.
    pub async fn announce_to_filter(&self, target: &Target) -> Result<()> {
        let scope = &target.scope;
        let Some(filters) = self.backend.filters() else { return Ok(()) };
        let Some(filter_key) = &scope.filter_key else { return Ok(()) };
        let told = match target.action.key().and_then(|key| scope.filter_entry(key)) {
            Some((_, hash)) => filters.add(filter_key, hash),
            None => filters.remove(filter_key),
        };
        self.call_within(self.timeout, told).await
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
