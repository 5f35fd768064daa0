//! What the catalog holds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cache_core::database::{Table, TableId};
use cache_sql::bounds::BoundColumn;
use cache_sql::dialect::schema_as_table;

use crate::keys::Class;
use crate::lexer::is_among;

/// It is never followed itself, or two processes would answer each other's markers for ever.
pub(crate) const MARKER_TABLE: &str = "seawall_marker";
const SERVERS_OWN: &str = "mysql information_schema performance_schema sys";

/// A database and something in it, each as [`Catalog::fold`] gives it.
pub(crate) type Name = (String, String);

#[derive(Default)]
pub(crate) struct Catalog {
    /// Whether the server takes the names of databases and tables in any case.
    pub folds_names: bool,
    /// Those that were read. They need not exist.
    pub databases: BTreeSet<String>,
    pub relations: BTreeMap<Name, Arc<Relation>>,
    /// The bodies of stored functions, by their names in lower case. A hidden one is empty.
    pub functions: BTreeMap<Name, String>,
}

#[derive(Default)]
pub(crate) struct Relation {
    pub id: TableId,
    pub database: String,
    pub name: String,
    /// Its name for a person.
    pub shown: String,
    pub body: Body,
    pub columns: Vec<Column>,
    pub cascades: Cascades,
}

#[derive(Default, PartialEq)]
pub(crate) enum Body {
    #[default]
    Table,
    /// With its query, which is empty if it is hidden.
    View(String),
    /// A table whose changes the binlog may miss, or report too soon. With the cause and the fix.
    Unreported(String),
}

/// The tables that a write to this one may change with no event of their own, at any depth.
#[derive(Default)]
pub(crate) struct Cascades {
    pub on_delete: BTreeSet<TableId>,
    /// When one of the `referenced` columns changes.
    pub on_update: BTreeSet<TableId>,
    /// By their positions.
    pub referenced: BTreeSet<usize>,
}

#[derive(Clone)]
pub(crate) struct Column {
    pub name: Arc<str>,
    /// Among the table's columns, from 0.
    pub position: usize,
    /// `None` if its values can't be hashed.
    pub class: Option<Class>,
    pub collation: Arc<str>,
    /// Its place among the table's key columns, if it is one.
    pub key_place: Option<usize>,
    pub rank: u8,
    /// `*` leaves it out.
    pub is_invisible: bool,
    pub is_readable: bool,
}

impl BoundColumn for Column {
    fn name(&self) -> &str {
        &self.name
    }

    fn rank(&self) -> u8 {
        self.rank
    }

    fn is_readable(&self) -> bool {
        self.is_readable
    }
}

impl Column {
    /// Whether two columns are compared as they are, with neither converted.
    pub fn compares_as(&self, other: &Self) -> bool {
        match (self.class, other.class) {
            (Some(Class::Integer(_)), Some(Class::Integer(_))) => true,
            (own, others) => own.is_some() && own == others && self.collation == other.collation,
        }
    }
}

impl Relation {
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name.to_lowercase() == name.to_lowercase())
    }

    /// In the order of their places.
    pub fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| column.key_place.is_some())
    }

    pub fn is_followed(&self) -> bool {
        !matches!(self.body, Body::Unreported(_))
    }
}

impl Catalog {
    /// A database's or table's name, as it compares on this server.
    pub fn fold(&self, name: &str) -> String {
        if self.folds_names { name.to_lowercase() } else { name.to_owned() }
    }

    pub fn name(&self, database: &str, table: &str) -> Name {
        (self.fold(database), self.fold(table))
    }

    pub fn relation(&self, database: &str, table: &str) -> Option<&Arc<Relation>> {
        self.relations.get(&self.name(database, table))
    }

    pub fn function(&self, database: &str, name: &str) -> Option<&str> {
        self.functions.get(&(self.fold(database), name.to_lowercase())).map(String::as_str)
    }

    /// Whether a database could be followed, but has not been read.
    pub fn lacks(&self, database: &str) -> bool {
        // No name has other characters, and the catalog can't even be asked for one that does.
        let is_possible = database.chars().all(|c| matches!(c, '\u{1}'..='\u{ffff}'));
        is_possible
            && !is_among(database, SERVERS_OWN)
            && !self.databases.contains(&self.fold(database))
    }

    /// For the feed. A view is among them, so that a change to its definition ends what has read it.
    pub fn tables(&self) -> Vec<Table> {
        let followed = self.relations.values().filter(|relation| relation.is_followed());
        let table = |relation: &Arc<Relation>| Table {
            id: relation.id,
            name: relation.shown.clone(),
            key_columns: relation.key_columns().map(|column| column.name.to_string()).collect(),
        };
        followed.map(table).chain([schema_as_table()]).collect()
    }
}
