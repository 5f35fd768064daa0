//! The drills on MySQL. Several share their servers and processes, and are judged one by one.

use database_tests::mysql::pool;
use seawall::mysql::watch;
use test_servers::MySql;

use crate::database::DATABASE;
use crate::drill::Drill;
use crate::faults::{self, MILLION, RAISE_ALL};
use crate::report::{ROWS, ROWS_PER_SHELF, SHELVES};

fn create_shop() -> MySql {
    let server = MySql::start();
    server.run("", &format!("CREATE DATABASE {DATABASE}"));
    let rows: Vec<_> = (0..ROWS).map(|id| format!("({id}, {}, 0)", id / ROWS_PER_SHELF)).collect();
    let tables = format!(
        "CREATE TABLE items (id BIGINT PRIMARY KEY, shelf BIGINT, version BIGINT, KEY (shelf));
         INSERT INTO items VALUES {};
         CREATE VIEW stock AS SELECT id, shelf, version FROM items;
         CREATE TABLE new_versions AS SELECT 0 AS lowest",
        rows.join(", ")
    );
    server.run(DATABASE, &tables);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        watch(&pool(&server.url(DATABASE))).await.unwrap();
    });
    server
}

/// `lose` takes a write from the binlog before a reader has been sent it.
fn lose_unsent_write(drill: &Drill, server: &MySql, lose: fn(&MySql)) {
    drill.readers[0].signal("STOP");
    let streams = "SELECT id FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'";
    let streams = server.run("", streams);
    assert!(!streams.is_empty(), "nobody reads the binlog");
    streams.lines().for_each(|id| drop(server.run("", &format!("KILL {id}"))));
    server.run(DATABASE, RAISE_ALL);
    lose(server);
    drill.readers[0].signal("CONT");
}

#[test]
fn a_writer_a_reader_and_redis_fail() {
    let mut server = create_shop();
    let mut drill = Drill::start(&server, server.port);
    faults::kill_writer_after_commit(&mut drill, &server);
    drill.judge("`kill -9` of a writer after its commit", &server);
    faults::freeze_reader(&mut drill, &mut server);
    drill.judge("A reader is frozen for 2.5 s", &server);
    faults::roll_redis_back(&mut drill, &server);
    drill.finish("Redis restarts from a snapshot that is 2 s old", &server);
}

#[test]
fn the_binlog_is_purged_and_reset_and_its_server_crashes() {
    let mut server = create_shop();
    let mut drill = Drill::start(&server, server.port);
    // While the first file is in use, so that the new one has the same name.
    lose_unsent_write(&drill, &server, MySql::reset_binlog);
    drill.judge("The binlog is reset, with a write that a reader has not seen", &server);
    lose_unsent_write(&drill, &server, MySql::purge_binlog);
    drill.judge("The binlog is purged, with a write that a reader has not seen", &server);
    faults::crash_database(&mut drill, &mut server);
    drill.finish("MySQL crashes", &server);
}

#[test]
fn a_replica_that_lags_is_promoted() {
    let old = create_shop();
    let new = old.replica();
    faults::fail_over(old, &new);
}

#[test]
fn rows_change_with_no_event_of_their_own() {
    let server = create_shop();
    let copy = server.create_database();
    server.run(&copy, &server.dump(DATABASE));
    // Only the shelf that nobody writes to has a parent.
    let parent = format!(
        "CREATE TABLE racks (id INT, version BIGINT, PRIMARY KEY (id, version));
         INSERT INTO racks VALUES (1, 0);
         ALTER TABLE items ADD rack INT,
           ADD FOREIGN KEY (rack, version) REFERENCES racks (id, version) ON UPDATE CASCADE;
         UPDATE items SET rack = 1 WHERE shelf = {SHELVES} - 1"
    );
    server.run(DATABASE, &parent);
    let mut drill = Drill::start(&server, server.port);
    server.run(DATABASE, "UPDATE racks SET version = 1");
    assert_eq!(server.run(DATABASE, "SELECT MIN(version) FROM items WHERE rack = 1"), "1");
    drill.judge("A cascade changes rows", &server);

    let swap = |table| format!("{table} TO old_{table}, {copy}.{table} TO {table}");
    let swap = format!("RENAME TABLE {}, {}", swap("items"), swap("new_versions"));
    drill.replace_tables(&server, &copy, || drop(server.run(DATABASE, &swap)));
    drill.finish("`RENAME` swaps the table for an older copy", &server);
}

#[test]
fn a_million_rows_are_updated_at_once() {
    let server = create_shop();
    // A process would read these rows as it starts, and its memory would have grown already.
    let more_rows = format!(
        "SET sql_log_bin = 0;
         CREATE TABLE numbers (n INT PRIMARY KEY) WITH RECURSIVE up (n) AS
           (SELECT 0 UNION ALL SELECT n + 1 FROM up WHERE n < 999) SELECT n FROM up;
         INSERT INTO items SELECT id, FLOOR(id / {ROWS_PER_SHELF}), 0
           FROM (SELECT 1000 * a.n + b.n + {ROWS} - {MILLION} AS id FROM numbers a, numbers b) ids
           WHERE id < 0 ORDER BY id"
    );
    server.run(DATABASE, &more_rows);
    faults::update_a_million_rows(&server);
}
