//! Entries that have left the tier, on their way to being dropped.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::entry::Entry;

/// Drop it outside every lock, since a value's `Drop` may be slow or use the cache. If that panics,
/// the call or the invalidation that removed the value goes on.
#[derive(Default)]
pub(crate) struct Removed {
    /// Most stores evict one entry, which then needs no allocation.
    first: Option<Arc<Entry>>,
    others: Option<Vec<Arc<Entry>>>,
}

impl Removed {
    #[inline]
    pub(super) fn push(&mut self, entry: Arc<Entry>) {
        match self.first {
            None => self.first = Some(entry),
            Some(_) => self.others.get_or_insert_default().push(entry),
        }
    }
}

impl FromIterator<Arc<Entry>> for Removed {
    fn from_iter<I: IntoIterator<Item = Arc<Entry>>>(entries: I) -> Self {
        Self { first: None, others: Some(entries.into_iter().collect()) }
    }
}

impl Drop for Removed {
    #[inline(always)]
    fn drop(&mut self) {
        self.first.take().into_iter().for_each(discard);
        if let Some(others) = self.others.take() {
            others.into_iter().for_each(discard);
        }
    }
}

#[inline]
fn discard(entry: Arc<Entry>) {
    let _ = catch_unwind(AssertUnwindSafe(|| drop(entry)));
}
