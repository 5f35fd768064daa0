//! What can go wrong between Seawall and the database. Each message names its fix.

use std::fmt;

use cache_sql::dialect::DialectError;

pub(crate) const OLDEST_VERSION: i32 = 14;

/// Why a database can't be watched, followed or asked.
///
/// It converts to `sqlx::Error`, so `?` works in a function that returns `sqlx::Result`.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No table of this database is watched.
    #[error(
        "no table of this database is watched; call `seawall::postgres::watch` as the tables' owner, \
         or run the migration that `watch_sql` gives"
    )]
    NotInstalled,
    /// This table is not.
    #[error("the table {0:?} is not watched; add it to `seawall::postgres::watch`")]
    NotWatched(String),
    /// No table has this name.
    #[error(
        "there is no table {0:?}; give its name as the catalog has it, or as `schema.table`. For a \
         view, name the tables that it reads"
    )]
    NoSuchTable(String),
    /// The table has no such column.
    #[error("the table {table:?} has no column {column:?}")]
    #[allow(missing_docs)]
    NoSuchColumn { table: String, column: String },
    /// The role may not use Seawall's schema. This is its name in SQL.
    #[error("the role may not read the log of changes; run: GRANT USAGE ON SCHEMA seawall TO {0}")]
    MissingGrant(String),
    /// The role may not install or remove triggers. This is the server's message.
    #[error(
        "{0}; run `watch` and `unwatch` as the role that owns the tables. The first `watch` also needs \
         GRANT CREATE ON DATABASE"
    )]
    NotOwner(String),
    /// A lock on this table could not be had.
    #[error(
        "the table {0:?} stayed locked; end the transaction that has written it, and try again"
    )]
    Busy(String),
    /// The pool connects to a standby.
    #[error(
        "the pool points at a standby, which has no log of changes; point it at the primary, and give \
         the standby to `Db::builder(primary).replica(standby)`"
    )]
    Standby,
    /// The server has this major version.
    #[error("PostgreSQL {0} is not supported; upgrade the server to {OLDEST_VERSION} or later")]
    UnsupportedVersion(i32),
    /// A later release has written Seawall's tables, in this format.
    #[error("the schema `seawall` has format {0}, which is from a later release; upgrade Seawall")]
    NewerFormat(i32),
    /// The builder's options contradict each other.
    #[error("{0}")]
    InvalidOption(&'static str),
    /// No poll succeeded within `max_lag`. This is the last one's cause.
    #[error("the database's changes could not be read: {0}")]
    Unheard(String),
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
            Error::Unheard(_) => Self::Io(std::io::Error::other(error)),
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

/// The codes that Seawall tells apart.
pub(crate) mod code {
    pub const INSUFFICIENT_PRIVILEGE: &str = "42501";
    pub const LOCK_NOT_AVAILABLE: &str = "55P03";
    pub const NO_SUCH_FUNCTION: &str = "42883";
    pub const NO_SUCH_SCHEMA: &str = "3F000";
    pub const NO_SUCH_TABLE: &str = "42P01";
    pub const READ_ONLY: &str = "25006";

    /// Empty unless the server has refused a statement.
    pub fn of(error: &sqlx::Error) -> String {
        error.as_database_error().and_then(|it| it.code()).unwrap_or_default().into_owned()
    }
}

impl Error {
    /// For a call into Seawall's schema, by the role with this name in SQL.
    pub(crate) fn of_own_schema(error: sqlx::Error, role: &str) -> Self {
        match code::of(&error).as_str() {
            code::NO_SUCH_SCHEMA | code::NO_SUCH_FUNCTION => Self::NotInstalled,
            code::INSUFFICIENT_PRIVILEGE => Self::MissingGrant(role.to_owned()),
            code::READ_ONLY => Self::Standby,
            _ => Self::Database(error),
        }
    }

    /// For an answer that no supported server gives.
    pub(crate) fn unreadable(what: &str) -> Self {
        Self::Database(sqlx::Error::Protocol(format!("Seawall can't read {what}")))
    }
}
