//! Tags within one process. Entries and flights hold their tags' flags, so that marking one flag
//! invalidates them all in constant time.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::key::Key;

#[derive(Default)]
pub(crate) struct TagTable {
    flags: Mutex<HashMap<Key, Weak<Flag>>>,
    invalidations: watch::Sender<()>,
}

/// A tag from one invalidation to the next.
struct Flag {
    tag: Key,
    invalidated: AtomicBool,
    table: Weak<TagTable>,
}

pub(crate) struct TagSet(Box<[Arc<Flag>]>);

impl TagSet {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn is_invalidated(&self) -> bool {
        let mut flags = self.0.iter();
        flags.any(|flag| flag.invalidated.load(Ordering::Acquire))
    }
}

impl TagTable {
    /// The flags that the next invalidation of these tags will mark.
    #[inline]
    pub fn current(self: &Arc<Self>, tags: &[Key]) -> Option<Arc<TagSet>> {
        (!tags.is_empty()).then(|| self.flags_of(tags))
    }

    fn flags_of(self: &Arc<Self>, tags: &[Key]) -> Arc<TagSet> {
        Arc::new(TagSet(tags.iter().map(|tag| self.flag(tag)).collect()))
    }

    fn flag(self: &Arc<Self>, tag: &Key) -> Arc<Flag> {
        let mut flags = self.flags.lock();
        flags.get(tag).and_then(Weak::upgrade).unwrap_or_else(|| {
            let flag = Arc::new(Flag {
                tag: tag.clone(),
                invalidated: AtomicBool::new(false),
                table: Arc::downgrade(self),
            });
            flags.insert(tag.clone(), Arc::downgrade(&flag));
            flag
        })
    }

    /// Invalidates one tag, or with `None` all of them.
    pub fn invalidate(&self, tag: Option<&Key>) {
        let mut table = self.flags.lock();
        let removed: Vec<_> = match tag {
            Some(tag) => table.remove(tag).iter().filter_map(Weak::upgrade).collect(),
            None => table.drain().filter_map(|(_, flag)| flag.upgrade()).collect(),
        };
        // Marked under the lock, so that a second invalidation can't find the flag gone and
        // return while it is still unmarked.
        for flag in &removed {
            flag.invalidated.store(true, Ordering::Release);
        }
        // Released before `removed` drops, since dropping a flag's last owner takes the lock.
        drop(table);
        if !removed.is_empty() {
            self.invalidations.send_replace(());
        }
    }

    /// Changes whenever a tag that an entry or a flight holds is invalidated.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.invalidations.subscribe()
    }
}

impl Drop for Flag {
    fn drop(&mut self) {
        if let Some(table) = self.table.upgrade() {
            let mut flags = table.flags.lock();
            if flags.get(&self.tag).is_some_and(|flag| flag.strong_count() == 0) {
                flags.remove(&self.tag);
            }
        }
    }
}
