//! How rows and changes to them are named, whatever the database.
#![allow(missing_docs)]

use std::fmt::{self, Display};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// Names a table as it is defined now. A change to its definition gives it another id.
pub type TableId = u64;

/// Stands for the rows of one table that have one value in one key column. The lowest
/// [`COLUMN_BITS`] are the column's place in [`Table::key_columns`], and the rest hash the value.
pub type RowHash = u64;

pub const COLUMN_BITS: u32 = 6;
/// The places above it are kept for the two hashes below.
pub const MOST_KEY_COLUMNS: usize = 32;
/// What depends on this ends at any write to the table.
pub(crate) const WHOLE_TABLE: RowHash = 0x3f;
/// What depends on this ends only when all of the table's rows count as changed.
pub(crate) const NO_ROW: RowHash = 0x3e;

/// A table whose changes a database reports.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Table {
    pub id: TableId,
    pub name: String,
    pub key_columns: Vec<String>,
}

/// A [`Table`] as one feed follows it.
pub(crate) struct FollowedTable {
    pub table: Table,
    pub feed: u64,
    /// The prefix of its rows among a process's sources.
    pub prefix: Arc<str>,
}

impl Table {
    /// A dependency as `explain` shows it. The key's value is not known, and could be a secret.
    pub(crate) fn describe(&self, row: RowHash) -> String {
        let name = self.name.escape_debug();
        match self.key_columns.get((row % (1 << COLUMN_BITS)) as usize) {
            Some(column) => format!("rows of {name} by {} #{row:016x}", column.escape_debug()),
            None if row == WHOLE_TABLE => format!("table {name}"),
            None => format!("definition of {name}"),
        }
    }
}

/// A state of a database: the commits that one poll has seen.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stamp {
    /// It rises with every commit, so of two stamps the higher sees all that the lower does.
    pub(crate) position: u64,
    /// It sees the transactions whose ids are below this, apart from the open ones.
    horizon: u64,
    open: Vec<u64>,
}

impl Stamp {
    /// A stamp with more is cut short, and then claims to see less than it does.
    const MOST_OPEN: usize = 8;

    /// Transactions' ids must be on the scale of positions. Where commits come in the order of their
    /// ids, `horizon` is the next one, and none is `open`.
    pub fn new(position: u64, horizon: u64, mut open: Vec<u64>) -> Self {
        open.sort_unstable();
        let horizon = open.get(Self::MOST_OPEN).copied().unwrap_or(horizon);
        open.truncate(Self::MOST_OPEN);
        Self { position, horizon, open }
    }

    /// One that is known only by its position.
    pub(crate) fn at(position: u64) -> Self {
        Self { position, ..Self::default() }
    }

    pub(crate) fn sees_all(&self, first: u64, last: u64) -> bool {
        last < self.horizon && !self.open.iter().any(|id| (first..=last).contains(id))
    }
}

/// What a record says that it has read from one database.
///
/// ```text
/// <epoch>.<position>.<horizon>[.<open>…]/<table>,<row>[,<row>…][/<table>,<row>…]
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RowsRead {
    pub epoch: u64,
    pub stamp: Stamp,
    pub tables: Vec<(TableId, Vec<RowHash>)>,
}

impl RowsRead {
    pub fn count(&self) -> usize {
        self.tables.iter().map(|(_, rows)| rows.len()).sum()
    }

    pub fn parse(text: &str) -> Option<Self> {
        let numbers = |part: &str, separator| -> Option<Vec<u64>> {
            part.split(separator).map(|digits| u64::from_str_radix(digits, 16).ok()).collect()
        };
        let (head, tables) = text.split_once('/')?;
        let [epoch, position, horizon, ref open @ ..] = numbers(head, '.')?[..] else {
            return None;
        };
        let table = |part| match numbers(part, ',')?[..] {
            [table, ref rows @ ..] if !rows.is_empty() => Some((table, rows.to_vec())),
            _ => None,
        };
        let tables = tables.split('/').map(table).collect::<Option<_>>()?;
        Some(Self { epoch, stamp: Stamp::new(position, horizon, open.to_vec()), tables })
    }
}

impl Display for RowsRead {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Stamp { position, horizon, open } = &self.stamp;
        write!(formatter, "{:x}.{position:x}.{horizon:x}", self.epoch)?;
        open.iter().try_for_each(|id| write!(formatter, ".{id:x}"))?;
        self.tables.iter().try_for_each(|(table, rows)| {
            write!(formatter, "/{table:x}")?;
            rows.iter().try_for_each(|row| write!(formatter, ",{row:x}"))
        })
    }
}

/// Counts what this program has heard from any database: batches of changes, and ends of lapses. A load
/// or a waiter notes it as it begins, when it is not yet known which database will be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ChangeCount(u64);

static CHANGE_COUNT: AtomicU64 = AtomicU64::new(0);

impl ChangeCount {
    #[inline]
    pub fn now() -> Self {
        Self(if cfg!(feature = "databases") { CHANGE_COUNT.load(SeqCst) } else { 0 })
    }

    pub fn next() -> Self {
        Self(CHANGE_COUNT.fetch_add(1, SeqCst) + 1)
    }
}

/// Whether a type's path is in one of Seawall's crates for a database.
pub(crate) fn is_database_type(path: &str) -> bool {
    path.starts_with("cache_sql::") || is_dialect(path)
}

/// Whether it is in the crate for one kind of database.
pub(crate) fn is_dialect(path: &str) -> bool {
    ["cache_postgres::", "cache_mysql::"].iter().any(|name| path.starts_with(name))
}

/// The paths in a type's name.
pub(crate) fn paths_in(type_name: &str) -> impl Iterator<Item = &str> {
    let words = type_name.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c));
    words.filter(|word| word.contains("::"))
}
