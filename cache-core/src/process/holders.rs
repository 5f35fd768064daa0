//! Who in this process holds values under which scope, so that an invalidation can reach them.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Weak};

use crate::dependency::Flags;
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

    fn scope(&self) -> &Scope;
}

type WeakHolder = Weak<dyn Holder>;

/// The caches, and the flags of whatever rests on their keys or on tags.
pub(crate) struct Holders {
    by_prefix: RwLock<BTreeMap<Arc<str>, Vec<WeakHolder>>>,
    pub flags: Arc<Flags>,
}

impl Holders {
    pub fn new(flags: Arc<Flags>) -> Self {
        Self { by_prefix: RwLock::default(), flags }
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

    /// The flags come last. A load takes a key's flag and then its copy, so with the other order it
    /// could get a new flag and the old copy.
    pub fn apply(&self, prefix: &str, action: &Action) {
        let holders = alive(self.by_prefix.read().get(prefix).into_iter().flatten());
        holders.iter().for_each(|holder| holder.apply(action));
        self.flags.apply(prefix, action);
    }

    pub fn drop_copies(&self, prefix: &str, key: &Key) {
        let holders = alive(self.by_prefix.read().get(prefix).into_iter().flatten());
        holders.iter().for_each(|holder| holder.drop_copy(key));
    }

    pub fn after_gap(&self) {
        let holders = alive(self.by_prefix.read().values().flatten());
        let prefixes = |in_backend| -> HashSet<&str> {
            let scopes = holders.iter().map(|holder| holder.scope());
            scopes.filter(|it| it.in_backend == in_backend).map(|it| &*it.prefix).collect()
        };
        let (shared, private) = (prefixes(true), prefixes(false));
        for holder in holders.iter().filter(|holder| holder.scope().in_backend) {
            Action::Clear.log(&holder.scope().prefix, Cause::Gap);
            holder.apply_gap();
        }
        self.flags.after_gap(|prefix| shared.contains(prefix) || !private.contains(prefix));
    }
}

fn alive<'a>(holders: impl Iterator<Item = &'a WeakHolder>) -> Vec<Arc<dyn Holder>> {
    holders.filter_map(Weak::upgrade).collect()
}
