//! What the common scenarios need of PostgreSQL. MySQL's `dialect` has the same names.

use database_tests::eventually;
pub use database_tests::postgres::{pool, run, unhurried};
pub use seawall::postgres::{Connection, Db, DbBuilder, Error, Transaction};
pub use sqlx::Postgres as Driver;
use sqlx::QueryBuilder;
pub use test_servers::Postgres as DatabaseServer;

macro_rules! parameter {
    () => {
        "$1"
    };
}

pub const TABLES: &str = "
    CREATE TABLE owners (id int8 PRIMARY KEY, email text UNIQUE, note text);
    CREATE TABLE shops (id int PRIMARY KEY, owner int8 REFERENCES owners ON DELETE CASCADE, name text);
    INSERT INTO owners VALUES (1, 'ann@example.com'), (2, 'bo@example.com');
    INSERT INTO shops VALUES (1, 1, 'Tea'), (2, 2, 'Books'), (3, 2, 'Maps');";
/// What qualifies a table's name, unless its database does.
pub const SCHEMA: Option<&str> = Some("public");

/// A table that is not followed.
pub const NOTES: &str =
    "CREATE TABLE notes (id int PRIMARY KEY, text text); INSERT INTO notes VALUES (1, 'old')";
pub const WHY_NOT_NOTES: &str = "\"notes\" is not watched";

/// Makes polls fail, until `MEND`.
pub const DEAFEN: &str = "ALTER FUNCTION seawall.poll RENAME TO no_poll";
pub const MEND: &str = "ALTER FUNCTION seawall.no_poll RENAME TO poll";
pub const DROP_OWN_TABLES: &str = "DROP SCHEMA seawall CASCADE";

pub const RENAMERS: &str = "
    CREATE FUNCTION rename(new text) RETURNS int LANGUAGE plpgsql AS
      $$ BEGIN UPDATE shops SET name = new WHERE id = 1; RETURN 1; END $$;
    CREATE VIEW renaming AS SELECT rename('view');
    CREATE PROCEDURE half_done() LANGUAGE plpgsql AS
      $$ BEGIN PERFORM rename('error'); COMMIT; RAISE 'too late'; END $$";
/// A name, and a way to give it to the first shop.
pub const RENAMINGS: [(&str, &str); 7] = [
    ("plain", "UPDATE shops SET name = 'plain' WHERE id = 1"),
    ("with", "WITH x AS (UPDATE shops SET name = 'with' RETURNING 1) SELECT * FROM x"),
    ("function", "SELECT rename('function')"),
    ("view", "TABLE renaming"),
    ("second", "SELECT 1; UPDATE shops SET name = 'second'"),
    ("explain", "EXPLAIN ANALYZE UPDATE shops SET name = 'explain'"),
    ("error", "CALL half_done()"),
];

pub const BEGIN_WITH_SNAPSHOT: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ";
pub const WIPE: &str = "CREATE FUNCTION wipe() RETURNS void LANGUAGE sql AS 'DELETE FROM shops'";
pub const ADD_SHOP: &str = "CREATE FUNCTION add_shop(int8) RETURNS text LANGUAGE sql AS
    $$ INSERT INTO shops VALUES ($1, 1, 'uncommitted') RETURNING name $$";
/// Each adds a shop, and gives its name.
pub const ADDITIONS: [&str; 2] =
    ["INSERT INTO shops VALUES ($1, 1, 'uncommitted') RETURNING name", "SELECT add_shop($1)"];

/// Text that gives no rows of an integer column.
pub const ONE_AS_TEXT: &str = "01";
pub const DECLARED_IDS: [i32; 2] = [1, 2];

/// Names every shop "new", and writes no row.
pub const MIGRATE_NAMES: &str = "ALTER TABLE shops ALTER name TYPE text USING 'new'";
pub const HARMLESS_TO_OWNERS: [&str; 2] = [
    "CREATE TABLE unrelated (id int); CREATE TEMP TABLE owners ()",
    "VACUUM ANALYZE public.owners",
];
pub const KEY_CHANGES: [&str; 3] = [
    "ALTER TABLE shops RENAME owner TO keeper",
    "ALTER TABLE shops DROP keeper; ALTER TABLE shops ADD owner json",
    "ALTER TABLE shops ALTER id TYPE numeric(4, 1)",
];
pub const CHANGES_AT_A_NEW_VIEW: u64 = 0;
pub const RESETS_AT_A_NEW_VIEW: u64 = 1;

pub async fn watch_and_follow(url: &str) -> Db {
    let outside = pool(url);
    seawall::postgres::watch(&outside, ["shops", "owners"]).await.unwrap();
    let db = unhurried(pool(url)).follow().await.unwrap();
    // Any transaction on the server that was open when the log began resets it as it ends, also one
    // of another test.
    let sql = "SELECT NOT EXISTS (SELECT FROM seawall.changes WHERE relation = 0 \
               AND NOT pg_visible_in_snapshot(xid, pg_current_snapshot()))";
    let is_settled = async || sqlx::query_scalar(sql).fetch_one(&outside).await.unwrap();
    eventually("older transactions to end", is_settled).await;
    db.sync().await.unwrap();
    db
}

pub async fn begin_read_committed(db: &Db) -> Transaction {
    db.begin().await.unwrap()
}

pub fn names_of(ids: &[i32]) -> QueryBuilder<Driver> {
    let mut query = QueryBuilder::new("SELECT id, name FROM shops WHERE id = ANY(");
    query.push_bind(ids).push(")");
    query
}

pub fn replica_of(primary: &DatabaseServer) -> DatabaseServer {
    primary.standby()
}

/// Ends the followers' connections, and leaves the pools'.
pub fn end_polls(server: &DatabaseServer, database: &str) {
    let sql = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
               WHERE query LIKE '%READ ONLY; SET LOCAL%' AND pid <> pg_backend_pid()";
    server.run(database, sql);
}
