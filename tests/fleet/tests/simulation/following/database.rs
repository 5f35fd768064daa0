//! A database with PostgreSQL's transaction ids and snapshots, and a log of changes.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use cache_core::database::{COLUMN_BITS, Depth, RowHash, Stamp, TableId};
use serde::{Deserialize, Serialize};

use super::coverage::Case;
use super::history::{Event, History};

pub const TABLES: usize = 2;
/// More than one bucket of a feed's history holds.
pub const ROWS_PER_TABLE: usize = 16;
pub const ROWS: usize = TABLES * ROWS_PER_TABLE;
/// A reader that is further behind gets the changes up to a mark, and asks again.
const LONGEST_PAGE: u64 = 12;

/// Each write gives a new number, or deletes the row.
pub type Value = Option<u64>;

/// The rows that an answer was made from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Seen(pub Vec<(usize, Value)>);

pub fn table_of(row: usize) -> usize {
    row / ROWS_PER_TABLE
}

pub fn rows_of(table: usize) -> Range<usize> {
    table * ROWS_PER_TABLE..(table + 1) * ROWS_PER_TABLE
}

/// Rows of different tables share hashes, as equal keys do.
pub fn hash_of(row: usize) -> RowHash {
    ((row % ROWS_PER_TABLE) as u64) << COLUMN_BITS
}

#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    /// No transaction with this id or a higher one had ended.
    horizon: u64,
    open: Vec<u64>,
}

impl Snapshot {
    pub fn position(&self) -> u64 {
        self.horizon - self.open.len() as u64
    }

    pub fn stamp(&self) -> Stamp {
        Stamp::new(self.position(), self.horizon, self.open.clone())
    }

    fn sees(&self, id: u64) -> bool {
        id < self.horizon && !self.open.contains(&id)
    }
}

/// How much a transaction's triggers tell.
#[derive(Clone, Copy)]
pub enum Logged {
    Rows,
    /// As for a statement that writes many rows.
    Tables,
    /// As when the log has been abandoned for a while.
    Anything,
}

#[derive(Clone)]
pub struct LogEntry {
    pub transaction: u64,
    pub table: Option<usize>,
    pub rows: Option<Vec<RowHash>>,
}

pub struct Page {
    pub epoch: u64,
    pub floor: Snapshot,
    pub present: Snapshot,
    /// The entries are those that this sees, and the reader's snapshot does not.
    pub until: Snapshot,
    pub entries: Vec<LogEntry>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Schema {
    pub tables: [TableId; TABLES],
    /// Of what any statement may use, such as views.
    pub digest: u64,
}

#[derive(Clone, Copy)]
pub struct Transaction {
    epoch: u64,
    id: u64,
}

/// What a standby or a dump has.
#[derive(Clone)]
pub struct Backup {
    values: [Value; ROWS],
    horizon: u64,
}

pub struct Database {
    history: History,
    values: [Value; ROWS],
    last_number: u64,
    schema: Schema,
    epoch: u64,
    next_id: u64,
    horizon: u64,
    /// The rows that each open transaction has locked.
    open: BTreeMap<u64, Vec<usize>>,
    log: Vec<LogEntry>,
    marks: VecDeque<Snapshot>,
    floor: Snapshot,
}

impl Database {
    pub fn new(history: History, first_id: u64) -> Self {
        let mut database = Self {
            history,
            values: [None; ROWS],
            last_number: 0,
            schema: Schema { tables: std::array::from_fn(|table| table as u64 + 1), digest: 0 },
            epoch: 1,
            next_id: first_id,
            horizon: first_id,
            open: BTreeMap::new(),
            log: Vec::new(),
            marks: VecDeque::new(),
            floor: Snapshot { horizon: first_id, open: Vec::new() },
        };
        (0..ROWS).for_each(|row| database.overwrite(row, Depth::Rows));
        database
    }

    fn set(&mut self, row: usize, value: Value, depth: Depth) {
        self.values[row] = value;
        self.history.record(Event::Changed { row, value, depth });
    }

    fn overwrite(&mut self, row: usize, depth: Depth) {
        self.last_number += 1;
        let deletes = self.last_number.is_multiple_of(7) && self.values[row].is_some();
        self.set(row, (!deletes).then_some(self.last_number), depth);
    }

    pub fn read(&self, rows: &[usize]) -> Seen {
        Seen(rows.iter().map(|row| (*row, self.values[*row])).collect())
    }

    pub fn schema(&self) -> Schema {
        self.schema
    }

    fn snapshot(&self) -> Snapshot {
        let open = self.open.range(..self.horizon).map(|(id, _)| *id).collect();
        Snapshot { horizon: self.horizon, open }
    }

    /// It will write those of the rows that no other transaction has locked.
    pub fn begin(&mut self, mut rows: Vec<usize>) -> Transaction {
        rows.sort_unstable();
        rows.dedup();
        rows.retain(|row| !self.open.values().flatten().any(|locked| locked == row));
        let id = self.next_id;
        self.next_id += 1;
        self.open.insert(id, rows);
        Transaction { epoch: self.epoch, id }
    }

    /// Its rows, unless a crash has ended it already.
    pub fn abort(&mut self, Transaction { epoch, id }: Transaction) -> Option<Vec<usize>> {
        (epoch == self.epoch).then(|| {
            self.horizon = self.horizon.max(id + 1);
            self.open.remove(&id).unwrap()
        })
    }

    /// The rows that it has written.
    pub fn commit(&mut self, transaction: Transaction, logged: Logged) -> Option<Vec<usize>> {
        let is_overtaken = transaction.id < self.horizon;
        let rows = self.abort(transaction)?;
        if is_overtaken {
            self.history.note(None, Case::CommitOutOfOrder);
        }
        for row in &rows {
            self.overwrite(*row, Depth::Rows);
            let (table, rows) = match logged {
                Logged::Rows => (Some(table_of(*row)), Some(vec![hash_of(*row)])),
                Logged::Tables => (Some(table_of(*row)), None),
                Logged::Anything => (None, None),
            };
            self.log.push(LogEntry { transaction: transaction.id, table, rows });
        }
        Some(rows)
    }

    /// Changes what a table's rows read as, or with `None` every table's, and logs nothing.
    pub fn migrate(&mut self, table: Option<usize>) {
        let transaction = self.begin(Vec::new());
        self.abort(transaction);
        match table {
            Some(table) => self.schema.tables[table] += TABLES as u64,
            None => self.schema.digest += 1,
        }
        table.map_or(0..ROWS, rows_of).for_each(|row| self.overwrite(row, Depth::Definitions));
        self.history.note(None, Case::Migration);
    }

    pub fn back_up(&self) -> Backup {
        Backup { values: self.values, horizon: self.horizon }
    }

    /// A crash, a failover or a restore. The log is lost, and the ids since the backup are used again.
    pub fn go_back(&mut self, to: &Backup) {
        self.history.note(None, Case::NewEpoch);
        for (row, value) in to.values.into_iter().enumerate() {
            if self.values[row] != value {
                self.set(row, value, Depth::Rows);
                self.history.note(None, Case::LostCommit);
            }
        }
        self.epoch += 1;
        (self.next_id, self.horizon) = (to.horizon, to.horizon);
        self.open.clear();
        self.log.clear();
        self.marks.clear();
        self.floor = self.snapshot();
    }

    /// Makes a mark, and deletes what the marks before the last `kept` see.
    pub fn mark_and_prune(&mut self, kept: usize) {
        self.marks.push_back(self.snapshot());
        while self.marks.len() > kept {
            self.floor = self.marks.pop_front().unwrap();
            self.log.retain(|entry| !self.floor.sees(entry.transaction));
        }
    }

    /// `since` is the reader's epoch and snapshot.
    pub fn poll(&self, since: Option<(u64, &Snapshot)>) -> Page {
        let (epoch, floor, present) = (self.epoch, self.floor.clone(), self.snapshot());
        let Some((_, since)) = since.filter(|(own, _)| *own == epoch) else {
            return Page { epoch, floor, until: present.clone(), present, entries: Vec::new() };
        };
        let far_mark =
            self.marks.iter().find(|mark| mark.position() > since.position() + LONGEST_PAGE);
        let until = far_mark.unwrap_or(&present).clone();
        let is_new = |it: &&LogEntry| until.sees(it.transaction) && !since.sees(it.transaction);
        let entries = self.log.iter().filter(is_new).cloned().collect();
        Page { epoch, floor, present, until, entries }
    }
}
