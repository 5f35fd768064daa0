//! Three real processes read through both tiers and eight writers write, while something is struck.
//! No read gets a value that was overwritten `max_lag` before it, and no write fails while the database
//! is up. Each drill prints its counts as a table's row, which `--nocapture` shows.

mod drill;
mod process;
#[path = "../../src/bin/drill_process/report.rs"]
mod report;
mod truth;
mod verdict;

use std::thread::sleep;

use database_tests::postgres::pool;
use sqlx::AssertSqlSafe;
use test_servers::{Proxy, wait_for};

use crate::drill::{DATABASE, Drill, MAX_LAG, create_shop, watch_items};
use crate::report::{ROWS, SHELVES};

const RAISE_ALL: &str = "UPDATE items SET version = version + 1";

#[test]
fn a_writer_is_killed_after_its_commit() {
    let server = create_shop(0);
    let mut drill = Drill::start(&server, server.port);
    // The sleep keeps its call from returning, so it can have told nobody.
    drill.db_writers.run(&format!("BEGIN; {RAISE_ALL}; COMMIT; SELECT pg_sleep(600)"));
    let sleepers = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    wait_for("the commit", || server.run(DATABASE, sleepers) == "1");
    drill.kill_and_replace_db_writers();
    drill.finish("`kill -9` of a writer after its commit", &server);
}

#[test]
fn a_reader_is_frozen() {
    let server = create_shop(0);
    let mut drill = Drill::start(&server, server.port);
    drill.readers[0].signal("STOP");
    server.run(DATABASE, RAISE_ALL);
    drill.look_at(&server);
    sleep(MAX_LAG * 5 / 4);
    drill.readers[0].signal("CONT");
    drill.finish("A reader is frozen for 2.5 s", &server);
}

#[test]
fn the_database_crashes() {
    let mut server = create_shop(0);
    let mut drill = Drill::start(&server, server.port);
    // The crash empties the log, so the frozen reader never finds this write in it.
    drill.readers[0].signal("STOP");
    server.run(DATABASE, RAISE_ALL);
    drill.look_at(&server);
    drill.take_down(|| server.restart());
    drill.readers[0].signal("CONT");
    drill.finish("PostgreSQL crashes", &server);
}

#[test]
fn a_standby_that_lags_is_promoted() {
    let mut old = create_shop(0);
    let (new, proxy) = (old.standby(), Proxy::to(old.port));
    let mut drill = Drill::start(&old, proxy.port);
    new.promote();
    old.run(DATABASE, RAISE_ALL);
    drill.wait_for_work();
    drill.replace_database(&new, DATABASE, || {
        old.crash();
        proxy.redirect(new.port);
        proxy.reset();
    });
    drill.finish("A standby that lacks the last writes is promoted", &new);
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
    drill.redis.run("SAVE");
    server.run(DATABASE, RAISE_ALL);
    drill.look_at(&server);
    // Any of the snapshot's records is then too old to be served.
    sleep(MAX_LAG);
    drill.redis.restart();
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
    let server = create_shop(1_000_000 - ROWS);
    let drill = Drill::start(&server, server.port);
    server.run(DATABASE, RAISE_ALL);
    drill.finish("One statement updates a million rows", &server);
}
