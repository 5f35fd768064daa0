//! Who in this process holds values under which scope, so that an invalidation can reach them.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::deps::Sources;
use crate::key::Key;
use crate::scope::{Action, Cause, Scope};
use crate::sync::RwLock;

/// A cache in this process.
pub(crate) trait Holder: Send + Sync {
    fn apply(&self, action: &Action);

    /// Drops the key's local copy, and leaves its flight alone.
    fn drop_copy(&self, key: &Key);

    /// Drops every copy, since a missed notice could have been about any.
    fn apply_gap(&self);
    /// The same, but each copy that the backend may confirm lasts until a time of its own within `span`.
    fn phase_out(&self, span: Duration);

    /// Notices have stopped, so no copy that relies on them may be used for long.
    fn lose_notices(&self);

    fn scope(&self) -> &Arc<Scope>;
}

type WeakHolder = Weak<dyn Holder>;

/// The caches, and the sources that anything depends on.
pub(crate) struct Holders {
    by_prefix: RwLock<BTreeMap<Arc<str>, Vec<WeakHolder>>>,
    pub sources: Arc<Sources>,
    has_lost_notices: AtomicBool,
}

impl Holders {
    pub fn new(sources: Arc<Sources>) -> Self {
        Self { by_prefix: RwLock::default(), sources, has_lost_notices: AtomicBool::new(false) }
    }

    /// Has invalidations in `scope`, from this process or another, applied to `holder`.
    pub fn register(&self, scope: &Scope, holder: WeakHolder) {
        self.by_prefix.write().entry(Arc::clone(&scope.prefix)).or_default().push(holder);
    }

    /// Call it when a holder in `scope` is dropped.
    pub fn forget_dropped(&self, scope: &Scope) {
        let mut all = self.by_prefix.write();
        let Some(holders) = all.get_mut(&scope.prefix) else { return };
        holders.retain(|holder| holder.strong_count() > 0);
        if holders.is_empty() {
            all.remove(&scope.prefix);
        }
    }

    /// The sources come last. A load watches a key and then takes its copy, so with the other order it
    /// could watch it anew and still get the old copy.
    pub fn apply(&self, prefix: &str, action: &Action) {
        let holders = alive(self.by_prefix.read().get(prefix).into_iter().flatten());
        holders.iter().for_each(|holder| holder.apply(action));
        self.sources.apply(prefix, action);
    }

    /// As [`Holders::apply`], for each version of a cache, whose prefixes all start alike.
    pub fn apply_to_versions(&self, start: &str, action: &Action) {
        let by_prefix = self.by_prefix.read();
        let prefixes: Vec<_> =
            by_prefix.keys().filter(|it| it.starts_with(start)).cloned().collect();
        drop(by_prefix);
        prefixes.iter().for_each(|prefix| self.apply(prefix, action));
    }

    /// True from the end of a subscription until the next has begun.
    #[inline]
    pub fn has_lost_notices(&self) -> bool {
        self.has_lost_notices.load(SeqCst)
    }

    pub fn lose_notices(&self) {
        if !self.has_lost_notices.swap(true, SeqCst) {
            let holders = alive(self.by_prefix.read().values().flatten());
            holders.iter().for_each(|holder| holder.lose_notices());
        }
    }

    /// The scope of a cache that this process uses.
    pub fn scope_of(&self, prefix: &str) -> Option<Arc<Scope>> {
        let holders = alive(self.by_prefix.read().get(prefix).into_iter().flatten());
        holders.first().map(|holder| Arc::clone(holder.scope()))
    }

    pub fn drop_copies(&self, prefix: &str, key: &Key) {
        let holders = alive(self.by_prefix.read().get(prefix).into_iter().flatten());
        holders.iter().for_each(|holder| holder.drop_copy(key));
    }

    /// [`Holders::after_gap`] must follow at the end of `span`.
    pub fn phase_out(&self, span: Duration) {
        let holders = alive(self.by_prefix.read().values().flatten());
        holders.iter().filter(|it| it.scope().in_backend).for_each(|it| it.phase_out(span));
    }

    pub fn after_gap(&self) {
        self.drop_all_copies();
        self.has_lost_notices.store(false, SeqCst);
    }

    pub fn drop_all_copies(&self) {
        let holders = alive(self.by_prefix.read().values().flatten());
        let prefixes = |in_backend| -> HashSet<&str> {
            let scopes = holders.iter().map(|holder| holder.scope());
            scopes.filter(|it| it.in_backend == in_backend).map(|it| &*it.prefix).collect()
        };
        let shared = prefixes(true);
        let private = prefixes(false);
        for holder in holders.iter().filter(|holder| holder.scope().in_backend) {
            Action::Clear.log(&holder.scope().prefix, Cause::Gap);
            holder.apply_gap();
        }
        self.sources.after_gap(|prefix| shared.contains(prefix) || !private.contains(prefix));
    }
}

fn alive<'a>(holders: impl Iterator<Item = &'a WeakHolder>) -> Vec<Arc<dyn Holder>> {
    holders.filter_map(Weak::upgrade).collect()
}
