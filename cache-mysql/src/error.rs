//! What can go wrong between Seawall and the database. Each message names its fix.

use std::fmt;

use cache_sql::dialect::DialectError;

/// Why a database can't be watched, followed or asked.
///
/// It converts to `sqlx::Error`, so `?` works in a function that returns `sqlx::Result`.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The database has no marker table.
    #[error(
        "this database has no InnoDB table `seawall_marker`; call `seawall::mysql::watch`, or run \
         the migration that `watch_sql` gives"
    )]
    NotInstalled,
    /// The pool's connections have no default database.
    #[error("the pool has no database; name one in its URL, as in mysql://user@host/app")]
    NoDatabase,
    /// The binlog would miss changes. This says how to mend each setting.
    #[error("the server's settings would hide changes from the binlog; {0}")]
    Settings(String),
    /// The user lacks a privilege. This is the statement that gives it.
    #[error("the user lacks a privilege; run: {0}")]
    MissingGrant(String),
    /// The pool connects to a replica.
    #[error(
        "the pool points at a server that is read-only or replicates from another; point it at the \
         primary. To make this server the primary, run: STOP REPLICA; SET GLOBAL read_only = OFF"
    )]
    Replica,
    /// The server has this version.
    #[error("the server {0:?} is not supported; use MySQL 8.0 or MariaDB 10.11, or a later one")]
    UnsupportedVersion(String),
    /// A later release has written Seawall's table, in this format.
    #[error("`seawall_marker` has format {0}, which is from a later release; upgrade Seawall")]
    NewerFormat(i32),
    /// The user sees no table with this name.
    #[error(
        "there is no table {0:?} that the user may read; give its name as the catalog has it, or as \
         `database.table`. For a view, name the tables that it reads"
    )]
    NoSuchTable(String),
    /// The table has no such column.
    #[error("the table {table:?} has no column {column:?}")]
    #[allow(missing_docs)]
    NoSuchColumn { table: String, column: String },
    /// The binlog can't be relied on for a table. This is the cause and the fix.
    #[error("{0}")]
    NotFollowed(String),
    /// The builder's options contradict each other.
    #[error("{0}")]
    InvalidOption(&'static str),
    /// No poll succeeded within `max_lag`. This is the last one's cause.
    #[error("the database's changes could not be read: {0}")]
    Unheard(String),
    /// The connection that reads the binlog has failed. This is the cause.
    #[error("the connection that reads the binlog failed: {0}")]
    Binlog(String),
    /// Anything else that the driver reports.
    #[error(transparent)]
    Database(#[from] sqlx::Error),
}

/// The message, since that is what a `main` that returns it should print.
impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl From<Error> for sqlx::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Database(error) => error,
            Error::Unheard(_) | Error::Binlog(_) => Self::Io(std::io::Error::other(error)),
            other => Self::Configuration(Box::new(other)),
        }
    }
}

impl DialectError for Error {
    fn invalid_option(message: &'static str) -> Self {
        Self::InvalidOption(message)
    }

    fn unheard(cause: String) -> Self {
        Self::Unheard(cause)
    }
}

/// For an answer that no supported server gives.
pub(crate) fn unreadable(what: &str) -> sqlx::Error {
    sqlx::Error::Protocol(format!("Seawall can't read {what}"))
}

/// The numbers of the errors that Seawall tells apart.
pub(crate) mod code {
    use sqlx::mysql::MySqlDatabaseError;

    pub const ACCESS_DENIED: u16 = 1045;
    pub const TABLE_DENIED: u16 = 1142;
    pub const NO_SUCH_TABLE: u16 = 1146;
    pub const LOCK_TIMEOUT: u16 = 1205;
    pub const DEADLOCK: u16 = 1213;
    pub const PRIVILEGE_NEEDED: u16 = 1227;
    pub const IN_TRANSACTION: u16 = 1568;

    /// `None` unless the server has refused a statement.
    pub fn of(error: &sqlx::Error) -> Option<u16> {
        Some(error.as_database_error()?.try_downcast_ref::<MySqlDatabaseError>()?.number())
    }
}
