//! What a crate for one database gives. The rest of `Db` is the same for all.
#![allow(missing_docs)]

use std::collections::BTreeSet;
use std::sync::Arc;

use cache_core::database::{RowHash, Table, TableId};
use sqlx::pool::PoolConnection;
use sqlx::{Database, Pool};

use crate::doubt::Doubt;
use crate::explanation::StatementExplanation;
use crate::polling::{FeedLimits, Poller, Subscription};
use crate::statement::{Changes, Kind, Statement};

/// Stands for the schema itself, for a statement that reads no table.
pub const NO_TABLE: TableId = 0;
/// A longer statement is not analysed.
pub const LONGEST_STATEMENT: usize = 256 << 10;
pub const TOO_LONG: &str = "a statement of more than 256 KiB";

/// The table with the id [`NO_TABLE`], which every feed must have.
pub fn schema_as_table() -> Table {
    Table { id: NO_TABLE, name: "the schema".into(), key_columns: Vec::new() }
}

pub type BareConnection<D> = <<D as Dialect>::Driver as Database>::Connection;

/// One followed database of one kind.
pub trait Dialect: Sized + Send + Sync + 'static {
    type Driver: Database<Arguments: Sync>;
    type Error: DialectError;
    type Poller: Poller<Error = Self::Error>;
    /// What decides a statement's meaning on a connection, with the settings that a load has set.
    type Session: Clone + Send + Sync;
    /// What a probe needs to know of a query.
    type Plan: Send + Sync;

    /// Whether a statement that changes a definition commits the transaction around it.
    const COMMITS_IMPLICITLY: bool;

    /// Checks the database. It has not been polled yet.
    fn connect(
        pool: Pool<Self::Driver>,
        replica: Option<Pool<Self::Driver>>,
        limits: FeedLimits,
    ) -> impl Future<Output = Result<Connected<Self>, Self::Error>> + Send;

    fn kind_of(sql: &str) -> Kind;

    /// The start of a statement, for a log. Its strings and numbers could be secrets, and are left out.
    fn outline(sql: &str) -> String;

    /// That of a transaction which this statement begins.
    fn isolation_after(&self, begin: &str) -> Isolation;

    /// That of the pool's connections.
    fn session(&self) -> &Self::Session;

    /// That of a transaction which has changed it, and has set `settings`.
    fn read_session(
        &self,
        connection: &mut BareConnection<Self>,
        settings: &BTreeSet<String>,
    ) -> impl Future<Output = Result<Self::Session, Self::Error>> + Send;

    /// What a query may change and read. It takes none of the user's connections.
    fn analyse(
        &self,
        query: &Statement<Self::Driver>,
        session: &Self::Session,
        goal: Goal,
    ) -> impl Future<Output = Analysed<Self::Plan>> + Send;

    /// A connection to a replica that has every change which this process has applied.
    fn acquire_replica(
        &self,
        _plan: &Self::Plan,
    ) -> impl Future<Output = Option<PoolConnection<Self::Driver>>> + Send {
        async { None }
    }

    /// Finds the rows that a query will read, on the connection that it is about to run on.
    fn probe(
        &self,
        plan: &Self::Plan,
        session: &Self::Session,
        connection: &mut BareConnection<Self>,
        query: &mut Statement<Self::Driver>,
        place: Place,
    ) -> impl Future<Output = sqlx::Result<Probed>> + Send;

    fn explain_query(
        &self,
        sql: &str,
    ) -> impl Future<Output = Result<StatementExplanation, Self::Error>> + Send;

    /// What a user means by a table's name, with or without one of its keys.
    fn rows_named(
        &self,
        table: &str,
        key: Option<KeyValue<'_, Self::Driver>>,
    ) -> impl Future<Output = Result<Vec<TableRows>, Self::Error>> + Send;
}

/// A dialect that implements [`Dialect::acquire_replica`].
pub trait ReadsReplicas: Dialect {}

pub trait DialectError: From<sqlx::Error> + Into<sqlx::Error> + Send + 'static {
    fn invalid_option(message: &'static str) -> Self;
    fn unheard(cause: String) -> Self;
}

pub struct Connected<D: Dialect> {
    pub dialect: D,
    pub poller: D::Poller,
    pub subscription: Arc<Subscription<D::Driver>>,
    /// A digest of the pool's session. It is part of keys, so it is the same in every release.
    pub identity: u64,
}

/// What a transaction's statements see.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Isolation {
    LatestCommits,
    /// The latest commits as of its first statement.
    SnapshotAtFirstRead,
    Snapshot,
    /// Rows that are not committed, or rows that a probe would lock.
    Unshareable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Goal {
    /// Outside a load, it matters only what a statement changes.
    Effects,
    Reads,
}

pub struct Analysed<P> {
    pub changes: Changes,
    pub doubts: Vec<Doubt>,
    /// `None` if a doubt makes its value private anyway, or no reads were asked for.
    pub plan: Option<P>,
}

/// Where a query runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Pool,
    Replica,
    Transaction,
}

#[derive(Default)]
pub struct Probed {
    pub tables: Vec<TableRows>,
    pub doubts: Vec<Doubt>,
}

pub struct TableRows {
    pub table: TableId,
    /// `None` for all.
    pub rows: Option<Vec<RowHash>>,
}

/// One column's value.
pub struct KeyValue<'a, DB: Database> {
    pub column: &'a str,
    /// It is their only one.
    pub arguments: DB::Arguments,
    /// `None` if it could not be encoded.
    pub type_info: Option<DB::TypeInfo>,
}
