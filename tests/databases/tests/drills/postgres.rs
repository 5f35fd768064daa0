//! The drills on PostgreSQL.

use database_tests::eventually;
use database_tests::postgres::pool;
use seawall::postgres::watch;
use sqlx::AssertSqlSafe;
use test_servers::Postgres;

use crate::database::DATABASE;
use crate::drill::Drill;
use crate::faults::{self, MILLION, RAISE_ALL};
use crate::report::{ROWS, ROWS_PER_SHELF, SHELVES};

/// No process reads or writes the `more_rows`.
fn create_shop(more_rows: i64) -> Postgres {
    let server = Postgres::start();
    server.run("postgres", &format!("CREATE DATABASE {DATABASE}"));
    // With room in each page, an update leaves the indexes alone.
    let tables = format!(
        "CREATE TABLE items WITH (fillfactor = 45) AS
           SELECT id::int8, floor(id / {ROWS_PER_SHELF}::float8)::int8 AS shelf, 0::int8 AS version
           FROM generate_series(-{more_rows}, {ROWS} - 1) id;
         ALTER TABLE items ADD PRIMARY KEY (id);
         CREATE INDEX ON items (shelf);
         CREATE VIEW stock AS SELECT id, shelf, version FROM items;
         CREATE TABLE new_versions AS SELECT 0::int8 AS lowest"
    );
    server.run(DATABASE, &tables);
    watch_items(&server);
    server
}

/// It gives up a lock that it can't get soon, which may happen on a busy machine.
fn watch_items(server: &Postgres) {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let pool = pool(&server.url(DATABASE));
        eventually("`watch`", async || watch(&pool, ["items"]).await.is_ok()).await;
    });
}

#[test]
fn a_writer_is_killed_after_its_commit() {
    let server = create_shop(0);
    let mut drill = Drill::start(&server, server.port);
    faults::kill_writer_after_commit(&mut drill, &server);
    drill.finish("`kill -9` of a writer after its commit", &server);
}

#[test]
fn a_reader_is_frozen() {
    let mut server = create_shop(0);
    let mut drill = Drill::start(&server, server.port);
    faults::freeze_reader(&mut drill, &mut server);
    drill.finish("A reader is frozen for 2.5 s", &server);
}

#[test]
fn the_database_crashes() {
    let mut server = create_shop(0);
    let mut drill = Drill::start(&server, server.port);
    faults::crash_database(&mut drill, &mut server);
    drill.finish("PostgreSQL crashes", &server);
}

#[test]
fn a_standby_that_lags_is_promoted() {
    let old = create_shop(0);
    let new = old.standby();
    faults::fail_over(old, &new);
}

#[test]
fn a_dump_is_restored() {
    let server = create_shop(0);
    let mut drill = Drill::start(&server, server.port);
    let (dump, copy) = (server.dump(DATABASE), server.create_database());
    server.run(&copy, &dump);
    server.run(DATABASE, RAISE_ALL);
    drill.wait_for_work();
    drill.replace_database(&server, &copy, || {
        let swap =
            format!("DROP DATABASE {DATABASE} (FORCE); ALTER DATABASE {copy} RENAME TO {DATABASE}");
        server.run("postgres", &swap);
    });
    drill.finish("An older dump is restored", &server);
}

#[test]
fn redis_goes_back_to_a_snapshot() {
    let server = create_shop(0);
    let mut drill = Drill::start(&server, server.port);
    faults::roll_redis_back(&mut drill, &server);
    drill.finish("Redis restarts from a snapshot that is 2 s old", &server);
}

#[test]
fn a_migration_rewrites_the_table() {
    let server = create_shop(0);
    let drill = Drill::start(&server, server.port);
    // It changes every row, and fires no trigger.
    let migration = "BEGIN;
        DROP VIEW stock;
        ALTER TABLE items ADD note text, ALTER version TYPE int8 USING version + 1;
        CREATE VIEW stock AS SELECT id, shelf, version FROM items;
        COMMIT";
    server.run(DATABASE, migration);
    drill.finish("A migration rewrites the table", &server);
}

#[test]
fn a_migration_renames_a_key_column() {
    let server = create_shop(0);
    let mut drill = Drill::start(&server, server.port);
    server.run(DATABASE, "ALTER TABLE items RENAME shelf TO rack");
    // The triggers still name the old column.
    drill.wait_for_writes();
    server.run(DATABASE, RAISE_ALL);
    drill.outlast_max_lag(&server);
    watch_items(&server);
    drill.finish("A migration renames a key column, and `watch` comes later", &server);
}

#[test]
fn a_transaction_is_left_open() {
    let server = create_shop(0);
    let mut drill = Drill::start(&server, server.port);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let transaction = runtime.block_on(async {
        let mut transaction = pool(&server.url(DATABASE)).begin().await.unwrap();
        let write = AssertSqlSafe(format!("{RAISE_ALL} WHERE shelf = {}", SHELVES - 1));
        sqlx::query(write).execute(&mut *transaction).await.unwrap();
        transaction
    });
    drill.outlast_max_lag(&server);
    drill.wait_for_work();
    runtime.block_on(transaction.commit()).unwrap();
    drill.finish("A transaction stays open for longer than `max_lag`", &server);
}

#[test]
fn a_million_rows_are_updated_at_once() {
    faults::update_a_million_rows(&create_shop(MILLION - ROWS));
}
