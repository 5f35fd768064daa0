//! What the common scenarios need of MySQL. PostgreSQL's `dialect` has the same names.

pub use database_tests::mysql::{pool, run, unhurried};
pub use seawall::mysql::{Connection, Db, DbBuilder, Error, Transaction};
pub use sqlx::MySql as Driver;
use sqlx::QueryBuilder;
pub use test_servers::MySql as DatabaseServer;

use super::steps::{READS_BINLOG, kill};

macro_rules! parameter {
    () => {
        "?"
    };
}

pub const TABLES: &str = "
    CREATE TABLE owners (id bigint PRIMARY KEY, email varchar(99) UNIQUE, note text);
    CREATE TABLE shops (id int PRIMARY KEY, owner bigint, name varchar(99),
      CONSTRAINT owned FOREIGN KEY (owner) REFERENCES owners (id) ON DELETE CASCADE);
    INSERT INTO owners (id, email) VALUES (1, 'ann@example.com'), (2, 'bo@example.com');
    INSERT INTO shops VALUES (1, 1, 'Tea'), (2, 2, 'Books'), (3, 2, 'Maps');";
/// What qualifies a table's name, unless its database does.
pub const SCHEMA: Option<&str> = None;

/// A table that is not followed.
pub const NOTES: &str = "CREATE TABLE notes (id int PRIMARY KEY, text text) ENGINE = MyISAM;
    INSERT INTO notes VALUES (1, 'old')";
pub const WHY_NOT_NOTES: &str = "no plain InnoDB table";

/// Makes polls fail, until `MEND`.
pub const DEAFEN: &str = "RENAME TABLE seawall_marker TO no_marker";
pub const MEND: &str = "RENAME TABLE no_marker TO seawall_marker";
pub const DROP_OWN_TABLES: &str = "DROP TABLE seawall_marker";

/// With a binlog, a function must claim to be deterministic.
pub const RENAMERS: &str = "
    CREATE FUNCTION retitle(title text) RETURNS int DETERMINISTIC
      BEGIN UPDATE shops SET name = title WHERE id = 1; RETURN 1; END;
    CREATE VIEW renaming AS SELECT retitle('view') AS done;
    CREATE PROCEDURE half_done() BEGIN DO retitle('error'); COMMIT; SIGNAL SQLSTATE '45000'; END;
    CREATE TABLE titles (title text);
    CREATE TRIGGER titled AFTER INSERT ON titles FOR EACH ROW DO retitle(NEW.title)";
/// A name, and a way to give it to the first shop.
pub const RENAMINGS: [(&str, &str); 9] = [
    ("plain", "UPDATE shops SET name = 'plain' WHERE id = 1"),
    ("replace", "REPLACE INTO shops VALUES (1, 1, 'replace')"),
    ("function", "SELECT retitle('function')"),
    ("view", "SELECT * FROM renaming"),
    ("second", "SELECT 1; UPDATE shops SET name = 'second'"),
    ("comment", "SELECT 1 /*! + retitle('comment') */"),
    ("set", "SET @done = retitle('set')"),
    ("trigger", "INSERT INTO titles VALUES ('trigger')"),
    ("error", "CALL half_done()"),
];

pub const BEGIN_WITH_SNAPSHOT: &str = "START TRANSACTION WITH CONSISTENT SNAPSHOT";
pub const WIPE: &str =
    "CREATE FUNCTION wipe() RETURNS int DETERMINISTIC BEGIN DELETE FROM shops; RETURN 1; END";
pub const ADD_SHOP: &str = "CREATE FUNCTION add_shop(id int) RETURNS text DETERMINISTIC
    BEGIN INSERT INTO shops VALUES (id, 1, 'uncommitted'); RETURN 'uncommitted'; END";
/// Each adds a shop, and gives its name.
pub const ADDITIONS: [&str; 1] = ["SELECT add_shop(?)"];

/// Text that gives no rows of an integer column.
pub const ONE_AS_TEXT: &str = "1.0";
pub const DECLARED_IDS: i32 = 1;

/// Names every shop "new", and writes no row.
pub const MIGRATE_NAMES: &str = "ALTER TABLE shops DROP name, ADD name varchar(98) DEFAULT 'new'";
pub const HARMLESS_TO_OWNERS: [&str; 2] = [
    "CREATE TABLE unrelated (id int); CREATE TEMPORARY TABLE owners (id int);
     DROP TEMPORARY TABLE owners",
    "ANALYZE TABLE owners",
];
pub const KEY_CHANGES: [&str; 3] = [
    "ALTER TABLE shops RENAME COLUMN owner TO keeper",
    "ALTER TABLE shops DROP FOREIGN KEY owned; ALTER TABLE shops DROP keeper, ADD owner json",
    "ALTER TABLE shops MODIFY id decimal(4, 1)",
];
pub const CHANGES_AT_A_NEW_VIEW: u64 = 1;
pub const RESETS_AT_A_NEW_VIEW: u64 = 0;

pub async fn watch_and_follow(url: &str) -> Db {
    seawall::mysql::watch(&pool(url)).await.unwrap();
    unhurried(pool(url)).follow().await.unwrap()
}

pub async fn begin_read_committed(db: &Db) -> Transaction {
    db.begin_with("SET TRANSACTION ISOLATION LEVEL READ COMMITTED; BEGIN").await.unwrap()
}

pub fn names_of(ids: &[i32]) -> QueryBuilder<Driver> {
    let mut query = QueryBuilder::new("SELECT id, name FROM shops WHERE id IN (");
    let mut list = query.separated(", ");
    ids.iter().for_each(|id| _ = list.push_bind(*id));
    query.push(")");
    query
}

pub fn replica_of(primary: &DatabaseServer) -> DatabaseServer {
    primary.replica()
}

/// Ends the followers' connections, and leaves the pools'.
pub fn end_polls(server: &DatabaseServer, _database: &str) {
    kill(server, READS_BINLOG);
}
