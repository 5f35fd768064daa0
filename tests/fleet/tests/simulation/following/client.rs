//! What one process's callers do: read through the caches, write, and `sync`.

use std::sync::Arc;
use std::time::Duration;

use cache_core::database::{self, Depth, Feed, Reader, TableId};
use fastrand::Rng;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::caches::Function;
use super::coverage::Case;
use super::database::{Logged, ROWS, Seen, TABLES, Value, hash_of, rows_of, table_of};
use super::history::{Cause, Event, History, Moment, Read};
use super::line::{Failed, Line};
use super::poller::MAX_LAG;

/// One run's workload. The shares are in percent.
#[derive(Clone)]
pub struct Mix {
    pub functions: Vec<Function>,
    /// Most reads and some writes are of these.
    pub hot_rows: Vec<usize>,
    pub own_writes: u8,
    pub syncs: u8,
    /// Loads that go on for longer than `max_lag` after their read.
    pub slow_loads: u8,
}

impl Mix {
    pub fn row(&self, random: &mut Rng, hot_share: u8) -> usize {
        match random.u8(..100) < hot_share {
            true => self.hot_rows[random.usize(..self.hot_rows.len())],
            false => random.usize(..ROWS),
        }
    }
}

#[derive(Clone)]
pub struct Client {
    pub process: u32,
    pub feed: Arc<Feed>,
    /// As the poller last found them.
    pub tables: Arc<Mutex<[TableId; TABLES]>>,
    pub line: Arc<Line>,
    pub history: History,
    pub mix: Arc<Mix>,
    pub random: Arc<Mutex<Rng>>,
}

impl Client {
    pub fn note(&self, case: Case) {
        self.history.note(Some(self.process), case);
    }

    pub fn note_caught_up(&self, cause: Cause, depth: Depth, as_of: Moment) {
        self.history.record(Event::CaughtUp { process: self.process, cause, depth, as_of });
    }

    fn chance(&self, percent: u8) -> bool {
        self.random.lock().u8(..100) < percent
    }

    fn up_to(&self, span: Duration) -> Duration {
        Duration::from_millis(self.random.lock().u64(..=span.as_millis() as u64))
    }

    pub async fn step(&self) {
        sleep(Duration::from_millis(1) + self.up_to(Duration::from_millis(50))).await;
        let row = self.mix.row(&mut self.random.lock(), 85);
        if self.chance(self.mix.own_writes) {
            self.write(row).await;
        } else if self.chance(self.mix.syncs) {
            self.sync().await;
        }
        let function = *self.random.lock().choice(&self.mix.functions).unwrap();
        match self.chance(3) {
            true => _ = timeout(self.up_to(MAX_LAG / 10), self.read(function, row)).await,
            false => self.read(function, row).await,
        }
    }

    async fn read(&self, function: Function, row: usize) {
        if !self.feed.is_current() {
            self.note(Case::ReadDuringLapse);
        }
        let began = self.history.now();
        if let Ok(seen) = function.call(self, row).await {
            self.history.record(Event::Read(Read { process: self.process, function, began, seen }));
        }
    }

    async fn write(&self, row: usize) {
        let depth = if self.chance(3) { Depth::Definitions } else { Depth::Rows };
        let written = self.line.ask(|database| {
            if depth == Depth::Definitions {
                database.migrate(Some(table_of(row)));
            } else {
                let transaction = database.begin(vec![row]);
                database.commit(transaction, Logged::Rows);
            }
            self.history.now()
        });
        let Ok(committed) = written.await else { return };
        database::sync_after_write(&self.feed, depth).await;
        if !self.feed.is_current() {
            self.note(Case::UnheardWrite);
        }
        self.note_caught_up(Cause::OwnWrite, depth, committed);
    }

    async fn sync(&self) {
        let called = self.history.now();
        if database::sync(&self.feed).await.is_ok() {
            self.note_caught_up(Cause::Sync, Depth::Definitions, called);
        }
    }

    pub async fn select_one(&self, row: usize) -> Result<Value, Failed> {
        Ok(self.select(&[row]).await?.0[0].1)
    }

    /// The rows are of one table.
    pub async fn select(&self, rows: &[usize]) -> Result<Seen, Failed> {
        let hashes: Vec<_> = rows.iter().copied().map(hash_of).collect();
        self.query(rows, Some(&hashes)).await
    }

    pub async fn scan(&self, table: usize) -> Result<Seen, Failed> {
        self.query(&rows_of(table).collect::<Vec<_>>(), None).await
    }

    /// It names its rows before it reads them, as a `Db` does, or afterwards, as `depends_on_row` may.
    async fn query(&self, rows: &[usize], hashes: Option<&[u64]>) -> Result<Seen, Failed> {
        let declare = || {
            let table = self.tables.lock()[table_of(rows[0])];
            let reader = Reader::of_caller(&self.feed).expect("a load");
            reader.depend_on(&self.feed, table, hashes);
        };
        let declares_first = self.chance(60);
        if declares_first {
            declare();
        }
        let seen = self.line.ask(|database| database.read(rows)).await.inspect_err(|_| {
            self.history.record(Event::LoadFailed { process: self.process, rows: rows.to_vec() });
        })?;
        let longest = if self.chance(self.mix.slow_loads) { 4 * MAX_LAG } else { MAX_LAG / 10 };
        sleep(self.up_to(longest)).await;
        if !declares_first {
            declare();
        }
        Ok(seen)
    }
}
