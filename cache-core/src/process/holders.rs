//! Who in this process holds values under which scope, so that an invalidation can reach them.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::RwLock;

use crate::scope::{Action, Scope};
use crate::tags::TagTable;

/// Something in this process that holds values under a scope: a cache, or the table of tags.
pub(crate) trait Holder: Send + Sync {
    fn apply(&self, action: &Action);

    /// Drops whatever a missed notice could have been about.
    fn after_gap(&self);
}

impl Holder for TagTable {
    fn apply(&self, action: &Action) {
        self.invalidate(action.key());
    }

    fn after_gap(&self) {
        self.invalidate(None);
    }
}

/// The holders, by their scope's prefix.
#[derive(Default)]
pub(crate) struct Holders(RwLock<BTreeMap<String, Vec<Weak<dyn Holder>>>>);

impl Holders {
    /// Has invalidations in `scope`, from this process or another, applied to `holder`.
    pub fn register(&self, scope: &Scope, holder: Weak<dyn Holder>) {
        let mut all = self.0.write();
        all.retain(|_, holders| {
            holders.retain(|holder| holder.strong_count() > 0);
            !holders.is_empty()
        });
        all.entry(scope.prefix.as_str().to_owned()).or_default().push(holder);
    }

    pub fn apply(&self, prefix: &str, action: &Action) {
        let holders = alive(self.0.read().get(prefix).into_iter().flatten());
        holders.iter().for_each(|holder| holder.apply(action));
    }

    pub fn after_gap(&self) {
        let holders = alive(self.0.read().values().flatten());
        holders.iter().for_each(|holder| holder.after_gap());
    }
}

fn alive<'a>(holders: impl Iterator<Item = &'a Weak<dyn Holder>>) -> Vec<Arc<dyn Holder>> {
    holders.filter_map(Weak::upgrade).collect()
}
