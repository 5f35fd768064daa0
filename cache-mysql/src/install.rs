//! Creates and removes the one table that Seawall keeps in a database.

use sqlx::{MySqlConnection, MySqlPool};

use crate::catalog::MARKER_TABLE;
use crate::error::{Error, code};
use crate::server::Flavor;
use crate::session::Session;
use crate::text::{ask, qualified, texts};

/// The version of the marker table, which its comment has.
const FORMAT: i32 = 1;

/// Creates the small table `seawall_marker` in the pool's database, so that a [`Db`](crate::Db) can
/// follow all of its InnoDB tables.
///
/// It changes nothing and needs no CREATE privilege if that is in place, so it can run at every start.
pub async fn watch(pool: &MySqlPool) -> Result<(), Error> {
    let mut connection = pool.acquire().await?;
    let session = session_of(&mut connection).await?;
    match check_installed(&mut connection, &session).await {
        Err(Error::NotInstalled | Error::MissingGrant(_)) => {
            run(&mut connection, &session, watch_sql(), "CREATE, SELECT, INSERT, UPDATE").await?;
            // One that was there may have been given another engine.
            if let Err(Error::NotInstalled) = check_installed(&mut connection, &session).await {
                let sql = format!("ALTER TABLE {MARKER_TABLE} ENGINE = InnoDB");
                run(&mut connection, &session, sql, "ALTER, CREATE, INSERT").await?;
            }
            Ok(())
        }
        other => other,
    }
}

/// What [`watch`] runs, as the text of a migration. It can be run twice.
pub fn watch_sql() -> String {
    format!(
        "CREATE TABLE IF NOT EXISTS {MARKER_TABLE} (
    slot SMALLINT UNSIGNED NOT NULL PRIMARY KEY,
    marker BIGINT UNSIGNED NOT NULL,
    gaps BIGINT UNSIGNED NOT NULL DEFAULT 0,
    binlog_file INT UNSIGNED NOT NULL DEFAULT 0,
    binlog_offset BIGINT UNSIGNED NOT NULL DEFAULT 0,
    event_digest BIGINT UNSIGNED NOT NULL DEFAULT 0
) ENGINE = InnoDB COMMENT = 'seawall {FORMAT}';\n"
    )
}

/// Undoes [`watch`]. A process that still follows the database takes its entries for misses.
pub async fn unwatch(pool: &MySqlPool) -> Result<(), Error> {
    let mut connection = pool.acquire().await?;
    let session = session_of(&mut connection).await?;
    run(&mut connection, &session, format!("DROP TABLE IF EXISTS {MARKER_TABLE}"), "DROP").await
}

async fn session_of(connection: &mut MySqlConnection) -> Result<Session, Error> {
    let flavor = Flavor::read(connection).await?;
    let session = Session::of(connection, flavor).await?;
    if session.database.is_empty() { Err(Error::NoDatabase) } else { Ok(session) }
}

async fn run(
    connection: &mut MySqlConnection,
    session: &Session,
    sql: String,
    privileges: &str,
) -> Result<(), Error> {
    let done = ask(connection, sql).await;
    done.map(drop).map_err(|error| of_marker_table(error, session, privileges))
}

/// For a statement on the marker table, which needs these privileges.
pub(crate) fn of_marker_table(error: sqlx::Error, session: &Session, privileges: &str) -> Error {
    let table = qualified(&session.database, MARKER_TABLE);
    match code::of(&error) {
        Some(code::NO_SUCH_TABLE) => Error::NotInstalled,
        Some(code::TABLE_DENIED) => session.missing_grant(&format!("{privileges} ON {table}")),
        _ => Error::Database(error),
    }
}

pub(crate) async fn check_installed(
    connection: &mut MySqlConnection,
    session: &Session,
) -> Result<(), Error> {
    let sql = format!(
        "SELECT 1 FROM {MARKER_TABLE} LIMIT 0; SELECT engine, table_comment FROM \
         information_schema.tables WHERE table_schema = DATABASE() AND table_name = '{MARKER_TABLE}'"
    );
    let answers = ask(connection, sql).await;
    let mut answers =
        answers.map_err(|error| of_marker_table(error, session, "SELECT, INSERT, UPDATE"))?;
    answers.skip()?;
    let [engine, comment] = texts(&answers.row()?)?;
    match comment.strip_prefix("seawall ").and_then(|format| format.parse().ok()) {
        Some(format) if format > FORMAT => Err(Error::NewerFormat(format)),
        _ if engine == "InnoDB" => Ok(()),
        _ => Err(Error::NotInstalled),
    }
}
