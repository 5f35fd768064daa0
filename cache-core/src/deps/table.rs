//! One shard of the table that finds a watched source by its name. It keeps none of them alive.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use super::recent::RecentTags;
use crate::key::Key;
use crate::sync::RandomState;

/// A source's name within its cache.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Name {
    pub key: Option<Key>,
    /// Values that were put watch a source of their own, which an invalidation can spare.
    pub is_for_puts: bool,
}

pub(super) type ByName<T> = HashMap<Name, Weak<T>, RandomState>;

pub(super) struct Table<T> {
    pub by_prefix: HashMap<Arc<str>, ByName<T>, RandomState>,
    pub recent_tags: RecentTags,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { by_prefix: HashMap::default(), recent_tags: RecentTags::default() }
    }
}

impl<T> Table<T> {
    /// Call it when a source is dropped. A newer one may have taken its name.
    pub fn forget_dropped(&mut self, prefix: &str, name: &Name) {
        let Some(by_name) = self.by_prefix.get_mut(prefix) else { return };
        if by_name.get(name).is_some_and(|source| source.strong_count() == 0) {
            by_name.remove(name);
        }
        if by_name.is_empty() {
            self.by_prefix.remove(prefix);
        } else if by_name.len() * 8 < by_name.capacity() {
            by_name.shrink_to(by_name.len() * 2);
        }
    }
}
