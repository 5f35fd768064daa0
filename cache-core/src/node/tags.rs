//! Tags within one process. Entries and flights hold their tags' cells, so that marking one cell
//! invalidates them all in constant time.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Copies;
use crate::key::Key;
use crate::scope::Action;

#[derive(Default)]
pub(crate) struct TagTable(Mutex<HashMap<Key, Weak<Cell>>>);

/// A tag from one invalidation to the next.
struct Cell {
    tag: Key,
    invalidated: AtomicBool,
    table: Weak<TagTable>,
}

pub(crate) struct TagSet(Box<[Arc<Cell>]>);

impl TagSet {
    #[inline]
    pub fn is_invalidated(&self) -> bool {
        let mut cells = self.0.iter();
        cells.any(|cell| cell.invalidated.load(Ordering::Acquire))
    }
}

impl TagTable {
    pub fn current(self: &Arc<Self>, tags: &[Key]) -> Option<Arc<TagSet>> {
        let cells = tags.iter().map(|tag| self.cell(tag));
        (!tags.is_empty()).then(|| Arc::new(TagSet(cells.collect())))
    }

    fn cell(self: &Arc<Self>, tag: &Key) -> Arc<Cell> {
        let mut cells = self.0.lock();
        cells.get(tag).and_then(Weak::upgrade).unwrap_or_else(|| {
            let cell = Arc::new(Cell {
                tag: tag.clone(),
                invalidated: AtomicBool::new(false),
                table: Arc::downgrade(self),
            });
            cells.insert(tag.clone(), Arc::downgrade(&cell));
            cell
        })
    }
}

impl Copies for TagTable {
    fn apply(&self, action: &Action) {
        let mut table = self.0.lock();
        let removed: Vec<_> = match action.key() {
            Some(tag) => table.remove(tag).iter().filter_map(Weak::upgrade).collect(),
            None => table.drain().filter_map(|(_, cell)| cell.upgrade()).collect(),
        };
        // Marked under the lock, so that a second invalidation can't find the cell gone and
        // return while it is still unmarked.
        for cell in &removed {
            cell.invalidated.store(true, Ordering::Release);
        }
        // A cell's last owner takes the lock.
        drop(table);
    }

    fn after_gap(&self) {
        self.apply(&Action::Clear);
    }
}

impl Drop for Cell {
    fn drop(&mut self) {
        if let Some(table) = self.table.upgrade() {
            let mut cells = table.0.lock();
            if cells.get(&self.tag).is_some_and(|cell| cell.strong_count() == 0) {
                cells.remove(&self.tag);
            }
        }
    }
}
