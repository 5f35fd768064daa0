//! Installs and removes what the database needs.

use sqlx::{AssertSqlSafe, PgPool};

use crate::error::{Error, OLDEST_VERSION, code};
use crate::lexer::literal;

/// The version of the schema `seawall`.
pub(crate) const FORMAT: i32 = 1;

/// Every instance of a service may call `watch` as it starts, so they take turns.
const TAKE_TURN: &str = "PERFORM pg_advisory_xact_lock(hashtext('seawall'), 0);";
const IS_INSTALLED: &str = "EXISTS (SELECT FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace \
                            WHERE n.nspname = 'seawall' AND p.proname = 'version')";

/// Has the database log every change to these tables, so that a [`Db`](crate::Db) can follow them.
///
/// Call it as the tables' owner. It needs no superuser and no setting. A name is text, never SQL:
/// `shops`, `sales.orders` or `Order Items`. Tables that were watched before stay so.
///
/// It changes nothing and locks no table if all is in place, so it can run at every start. Call it
/// again after adding an index or a foreign key, whose columns it then follows by row.
pub async fn watch(
    pool: &PgPool,
    tables: impl IntoIterator<Item = impl AsRef<str>>,
) -> Result<(), Error> {
    let tables = owned(tables);
    check_server(pool).await?;
    run(pool, watch_sql([""; 0]), "seawall").await?;
    // One transaction each, so that busy tables need not all be free at one moment.
    for table in &tables {
        run(pool, watch_sql([table]), table).await?;
    }
    Ok(())
}

/// What [`watch`] runs, as the text of a migration. It can be run twice.
pub fn watch_sql(tables: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let (log, triggers) = (include_str!("sql/log.sql"), include_str!("sql/triggers.sql"));
    let tables: Vec<_> = owned(tables).iter().map(|table| literal(table)).collect();
    format!(
        "DO $seawall$ BEGIN\n{TAKE_TURN}\nIF NOT {IS_INSTALLED} THEN\n\n{log}\n{triggers}\nEND IF;\n\
         END $seawall$;\n\nSELECT seawall.watch(VARIADIC ARRAY[{}]::text[]);\n",
        tables.join(", ")
    )
}

/// Undoes [`watch`] for these tables. With the last one, the schema `seawall` goes too.
pub async fn unwatch(
    pool: &PgPool,
    tables: impl IntoIterator<Item = impl AsRef<str>>,
) -> Result<(), Error> {
    let tables = owned(tables);
    check_server(pool).await?;
    for table in &tables {
        let call = format!("PERFORM seawall.unwatch({});", literal(table));
        run(pool, if_installed(&call), table).await?;
    }
    let drop_if_unused = "IF NOT EXISTS (SELECT FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid \
                          WHERE p.pronamespace = 'seawall'::regnamespace) THEN \
                          SET LOCAL lock_timeout = '1500ms'; SET LOCAL client_min_messages = warning; \
                          DROP SCHEMA seawall CASCADE; END IF;";
    run(pool, if_installed(drop_if_unused), "seawall.changes").await
}

fn if_installed(statements: &str) -> String {
    let block = format!("BEGIN {TAKE_TURN} IF {IS_INSTALLED} THEN {statements} END IF; END");
    format!("DO {}", literal(&block))
}

/// A file of names may have blank lines.
fn owned(tables: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    let names = tables.into_iter().map(|table| table.as_ref().to_owned());
    names.filter(|name| !name.trim().is_empty()).collect()
}

async fn run(pool: &PgPool, sql: String, table: &str) -> Result<(), Error> {
    // After waiting for its turn, it must see what the one before has done.
    let sql = format!("SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {sql}");
    let Err(error) = sqlx::raw_sql(AssertSqlSafe(sql)).execute(pool).await else { return Ok(()) };
    let message = error.as_database_error().map(|it| it.message().to_owned());
    Err(match code::of(&error).as_str() {
        code::LOCK_NOT_AVAILABLE => Error::Busy(table.to_owned()),
        code::NO_SUCH_TABLE => Error::NoSuchTable(table.to_owned()),
        code::INSUFFICIENT_PRIVILEGE => Error::NotOwner(message.unwrap_or_default()),
        _ => Error::Database(error),
    })
}

/// The server's major version, if it is a primary that Seawall supports.
pub(crate) async fn check_server(pool: &PgPool) -> Result<i32, Error> {
    let sql = "SELECT current_setting('server_version_num')::int / 10000, pg_is_in_recovery()";
    match sqlx::query_as(sql).fetch_one(pool).await? {
        (version @ ..OLDEST_VERSION, _) => Err(Error::UnsupportedVersion(version)),
        (_, true) => Err(Error::Standby),
        (version, false) => Ok(version),
    }
}
