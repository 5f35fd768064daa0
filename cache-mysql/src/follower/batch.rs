//! The changes between two markers, in bounded memory.

use std::collections::{HashMap, HashSet};

use cache_core::database::{Change, Feed, RowHash, Stamp, TableId};

/// Past this, the table that is being written counts as changed in all of its rows.
const MOST_KEYS: usize = 250_000;

#[derive(Default)]
pub(super) struct Batch {
    /// `None` for all rows.
    tables: HashMap<TableId, Option<HashSet<RowHash>>>,
    keys: usize,
    pub ends_everything: bool,
    /// Whether the catalog may have changed.
    pub changes_catalog: bool,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.tables.is_empty() && !self.ends_everything && !self.changes_catalog
    }

    pub fn has_whole(&self, table: TableId) -> bool {
        self.tables.get(&table).is_some_and(Option::is_none)
    }

    pub fn add_rows(&mut self, table: TableId, hashes: Vec<RowHash>) {
        let Some(rows) = self.tables.entry(table).or_insert_with(|| Some(HashSet::new())) else {
            return;
        };
        self.keys -= rows.len();
        rows.extend(hashes);
        self.keys += rows.len();
        if self.keys > MOST_KEYS {
            self.add_whole([table]);
        }
    }

    pub fn add_whole(&mut self, tables: impl IntoIterator<Item = TableId>) {
        for table in tables {
            self.keys -= self.tables.insert(table, None).flatten().map_or(0, |rows| rows.len());
        }
    }

    /// Anything may have changed.
    pub fn add_unknown(&mut self) {
        self.ends_everything = true;
        self.changes_catalog = true;
    }

    pub fn apply(self, feed: &Feed, marker: u64) {
        let change = |table, rows| Change { table, rows, transactions: marker..=marker };
        let tables = self.tables.into_iter();
        let changes = tables.map(|(table, rows)| change(Some(table), rows.map(Vec::from_iter)));
        let changes = changes.chain(self.ends_everything.then(|| change(None, None)));
        let stamp = Stamp::new(marker, marker.saturating_add(1), Vec::new());
        feed.apply(&Vec::from_iter(changes), stamp);
    }
}
