//! Rows on their way into a record, and out of one.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow::Continue;
use std::sync::Arc;

use super::feed::Feed;
use super::feeds;
use crate::deps::{Dependencies, Proof, Sources};
use crate::rows::{RowHash, RowsRead, TableId, WHOLE_TABLE};

/// A record with more rows of one table depends on all of it.
const MOST_ROWS_OF_TABLE: usize = 2_048;

/// The rows that a value has read, at every depth, each database's with its present cursor.
///
/// A cursor is published once its changes have ended what watched them. So the value is right as of
/// these stamps if `dependencies` are found unchanged after this call. `None` if a feed has no cursor.
pub(crate) fn list_rows(process: u64, dependencies: &Arc<Dependencies>) -> Option<Vec<RowsRead>> {
    if !dependencies.follows_rows() {
        return Some(Vec::new());
    }
    let mut by_feed = BTreeMap::<u64, BTreeMap<TableId, BTreeSet<RowHash>>>::new();
    let _ = dependencies.try_visit(|dependency, _| {
        if let Proof::Row(followed, row) = &dependency.proof {
            let tables = by_feed.entry(followed.feed).or_default();
            tables.entry(followed.table.id).or_default().insert(*row);
        }
        Continue(())
    });
    let shortened = |(table, rows): (TableId, BTreeSet<RowHash>)| {
        let is_whole = rows.len() > MOST_ROWS_OF_TABLE || rows.contains(&WHOLE_TABLE);
        (table, if is_whole { vec![WHOLE_TABLE] } else { rows.into_iter().collect() })
    };
    let stamped = |(id, tables): (u64, BTreeMap<_, _>)| {
        let feed = feeds::of_process(process).find(|feed| feed.id == id)?;
        let state = feed.state.read();
        let tables = tables.into_iter().map(shortened).collect();
        Some(RowsRead { epoch: state.epoch, stamp: state.cursor.clone()?, tables })
    };
    by_feed.into_iter().map(stamped).collect()
}

/// Of the feeds that can judge such a record, the one that has heard last.
fn feed_for(process: u64, read: &RowsRead) -> Option<Arc<Feed>> {
    let feeds = feeds::of_process(process).filter(|feed| feed.state.read().epoch == read.epoch);
    // Those of two users may know different tables.
    let knows_all = |feed: &Feed| {
        let history = &feed.state.read().history;
        read.tables.iter().all(|(table, _)| history.table(*table).is_some())
    };
    feeds.max_by_key(|feed| (knows_all(feed), feed.hearing.until.get()))
}

impl Feed {
    fn knows_no_change(&self, read: &RowsRead, table: TableId, row: RowHash) -> bool {
        let state = self.state.read();
        state.epoch == read.epoch
            && state.incomplete_until.is_none()
            && state.history.is_seen_by(table, row, &read.stamp)
    }
}

/// Has `dependencies` watch a record's rows. False if one has changed in a way that its stamp
/// doesn't see, or if this process can't tell.
pub(crate) fn check_rows(
    process: u64,
    sources: &Arc<Sources>,
    read: &RowsRead,
    dependencies: &Arc<Dependencies>,
) -> bool {
    let Some(feed) = feed_for(process, read) else { return false };
    dependencies.add_hearing(&feed.hearing);
    read.tables.iter().all(|(table, rows)| {
        feed.watch(sources, *table, rows, |watched, proof| dependencies.push(watched, proof))
            && rows.iter().all(|row| feed.knows_no_change(read, *table, *row))
    })
}

/// For `explain`: each of a record's rows and whether it has changed, and whether the feed has lapsed.
pub(crate) fn describe_rows(process: u64, read: &RowsRead) -> (Vec<(String, bool)>, bool) {
    let Some(feed) = feed_for(process, read) else {
        return (vec![("a database that is not followed here, or was reset".into(), true)], false);
    };
    let describe = |table: TableId, row: RowHash| {
        let name = feed.state.read().history.table(table).map(|it| it.table.describe(row));
        let name = name.unwrap_or_else(|| "a table whose definition has changed".into());
        (name, !feed.knows_no_change(read, table, row))
    };
    let rows = read.tables.iter().flat_map(|(table, rows)| rows.iter().map(|row| (*table, *row)));
    (rows.map(|(table, row)| describe(table, row)).collect(), feed.hearing.lapsed_for().is_some())
}
