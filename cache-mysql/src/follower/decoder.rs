//! Turns events into changes. Whatever it can't read ends all that it could affect.

use std::collections::HashMap;
use std::sync::Arc;

use cache_core::database::RowHash;
use mysql_async::binlog::EventType::*;
use mysql_async::binlog::events::{Event, TableMapEvent};

use super::batch::Batch;
use super::marker::MarkerWrite;
use crate::binlog::{Effect, Image, Layout, LoggedStatement, RowsEvent, Verb};
use crate::catalog::{Catalog, MARKER_TABLE, Relation};

/// MariaDB's events for a statement's text, checkpoints, transactions' ids and encryption.
const MARIADB_NOTES: std::ops::RangeInclusive<u8> = 160..=164;

pub(super) struct Decoder {
    /// The database that has the marker.
    home: String,
    /// What each number stands for in this transaction.
    tables: HashMap<u64, Target>,
    /// The marker that this transaction has written.
    marker: Option<MarkerWrite>,
}

enum Target {
    Marker(Layout),
    /// With no layout if its rows can't be read, or are not as the catalog has them.
    Table(Arc<Relation>, Option<Layout>),
    Other,
}

impl Decoder {
    pub fn new(home: &str) -> Self {
        Self { home: home.to_owned(), tables: HashMap::new(), marker: None }
    }

    /// Adds the event's changes to `batch`. For the commit of a marker, it returns that.
    pub fn decode(
        &mut self,
        event: &Event,
        catalog: &Catalog,
        batch: &mut Batch,
    ) -> Option<MarkerWrite> {
        let header = event.header();
        let understood = match header.event_type() {
            Ok(XID_EVENT) => {
                self.tables.clear();
                return self.marker.take();
            }
            Ok(TABLE_MAP_EVENT) => event.read_event().ok().map(|map| self.add_map(&map, catalog)),
            Ok(
                FORMAT_DESCRIPTION_EVENT
                | PREVIOUS_GTIDS_EVENT
                | GTID_EVENT
                | ANONYMOUS_GTID_EVENT
                | GTID_TAGGED_LOG_EVENT
                | ROWS_QUERY_EVENT
                | IGNORABLE_EVENT
                | XA_PREPARE_LOG_EVENT
                | INTVAR_EVENT
                | RAND_EVENT
                | USER_VAR_EVENT
                | VIEW_CHANGE_EVENT
                | STOP_EVENT,
            ) => Some(()),
            _ if MARIADB_NOTES.contains(&header.event_type_raw()) => Some(()),
            _ => match RowsEvent::of(header.event_type_raw(), event.data()) {
                Some(rows) => self.add_rows(&rows, batch),
                None => LoggedStatement::of(header.event_type_raw(), event.data())
                    .map(|statement| add_statement(&statement, catalog, batch)),
            },
        };
        if understood.is_none() {
            batch.add_unknown();
        }
        None
    }

    fn add_map(&mut self, map: &TableMapEvent<'_>, catalog: &Catalog) {
        let name = catalog.name(&map.database_name(), &map.table_name());
        let target = match catalog.relations.get(&name) {
            Some(relation) if relation.is_followed() => {
                let is_as_known = |layout: &Layout| {
                    relation.columns.iter().all(|column| layout.has(column.position, column.class))
                };
                Target::Table(Arc::clone(relation), Layout::of(map).filter(is_as_known))
            }
            None if name.1 == MARKER_TABLE && name.0 == catalog.fold(&self.home) => {
                Layout::of(map).map_or(Target::Other, Target::Marker)
            }
            _ => Target::Other,
        };
        self.tables.insert(map.table_id(), target);
    }

    /// `None` if it is not known whose rows they are.
    fn add_rows(&mut self, rows: &RowsEvent<'_>, batch: &mut Batch) -> Option<()> {
        match self.tables.get(&rows.table)? {
            Target::Marker(layout) if rows.verb != Verb::Delete => {
                rows.for_each_row(layout, |first, second| {
                    self.marker = MarkerWrite::of(first, second).or(self.marker);
                    Some(())
                })?;
            }
            Target::Table(relation, layout) => {
                add_table_rows(relation, layout.as_ref(), rows, batch)
            }
            Target::Marker(_) | Target::Other => {}
        }
        Some(())
    }
}

fn add_table_rows(
    relation: &Relation,
    layout: Option<&Layout>,
    rows: &RowsEvent<'_>,
    batch: &mut Batch,
) {
    let cascades = &relation.cascades;
    let mut hashes = Vec::new();
    let mut changes_referenced = false;
    let needs_rows = !batch.has_whole(relation.id) || !cascades.referenced.is_empty();
    let read = layout.filter(|_| needs_rows).and_then(|layout| {
        rows.for_each_row(layout, |first, second| {
            add_hashes(relation, first, &mut hashes)?;
            let Some(second) = second else { return Some(()) };
            for position in &cascades.referenced {
                changes_referenced |= (*first.get(*position)?)? != (*second.get(*position)?)?;
            }
            add_hashes(relation, second, &mut hashes)
        })
    });
    match read {
        Some(()) => batch.add_rows(relation.id, hashes),
        None => batch.add_whole([relation.id]),
    }
    match rows.verb {
        Verb::Delete => batch.add_whole(cascades.on_delete.iter().copied()),
        Verb::Update if changes_referenced || read.is_none() => {
            batch.add_whole(cascades.on_update.iter().copied());
        }
        Verb::Update | Verb::Insert => {}
    }
}

/// `None` if the image lacks a key column.
fn add_hashes(relation: &Relation, image: &Image<'_>, hashes: &mut Vec<RowHash>) -> Option<()> {
    for column in relation.key_columns() {
        if let Some(stored) = (*image.get(column.position)?)? {
            hashes.push(column.class?.hash_stored(stored, column.key_place?));
        }
    }
    Some(())
}

fn add_statement(statement: &LoggedStatement, catalog: &Catalog, batch: &mut Batch) {
    match statement.effect() {
        Effect::Nothing => {}
        Effect::Privileges => batch.changes_catalog = true,
        Effect::AnyRow => batch.ends_everything = true,
        Effect::Anything => batch.add_unknown(),
        Effect::Named => {
            let default = catalog.fold(&statement.database);
            let is_meant =
                |database: &&String| **database == default || statement.may_name(database);
            let databases: Vec<_> = catalog.databases.iter().filter(is_meant).collect();
            batch.changes_catalog |= !databases.is_empty();
            for ((database, name), relation) in &catalog.relations {
                if databases.contains(&database) && statement.may_name(name) {
                    // It may have dropped a foreign key through which an earlier write has cascaded.
                    let children = relation.cascades.on_delete.union(&relation.cascades.on_update);
                    batch.add_whole(children.copied().chain([relation.id]));
                }
            }
        }
    }
}
