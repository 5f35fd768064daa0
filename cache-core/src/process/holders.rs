//! Who in this process holds values under which scope, so that an invalidation can reach them.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::RwLock;

use crate::dependency::Flags;
use crate::key::Key;
use crate::scope::{Action, Scope};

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
        let mut all = self.by_prefix.write();
        all.retain(|_, holders| {
            holders.retain(|holder| holder.strong_count() > 0);
            !holders.is_empty()
        });
        all.entry(Arc::clone(&scope.prefix)).or_default().push(holder);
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
        let (shared, private): (Vec<_>, _) = holders.iter().partition(|it| it.scope().in_backend);
        shared.iter().for_each(|holder| holder.apply_gap());
        let has = |holders: &[&Arc<dyn Holder>], prefix: &str| {
            holders.iter().any(|it| *it.scope().prefix == *prefix)
        };
        self.flags.after_gap(|prefix| has(&shared, prefix) || !has(&private, prefix));
    }
}

fn alive<'a>(holders: impl Iterator<Item = &'a WeakHolder>) -> Vec<Arc<dyn Holder>> {
    holders.filter_map(Weak::upgrade).collect()
}
