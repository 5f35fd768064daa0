//! Writes that the binlog shows in another way than as full rows, or not at all.

use seawall::Mode;
use test_servers::{MySql, wait_for};

use super::dialect::{MIGRATE_NAMES, RENAMERS};
use super::steps::{connections, end_of_binlog};
use super::world::{NAME, OWNER, World, hit, insert_shops, loaded};

once! {
    a_minimal_image_ends_its_table,
    a_partial_json_update_is_heard,
    savepoints_end_nothing_more,
    a_session_without_the_binlog_is_not_heard,
    rows_that_are_not_as_the_catalog_has_them_end_their_table,
}

async fn a_minimal_image_ends_its_table(world: World) {
    world.store(OWNER).await;
    let of_owner = "SELECT name FROM shops WHERE owner = ? ORDER BY id";
    for (image, write, after) in [
        ("MINIMAL", "UPDATE shops SET name = 'new' WHERE id = 1", "new"),
        ("MINIMAL", "UPDATE shops SET owner = 1 WHERE id = 2", "new,Books"),
        ("MINIMAL", "DELETE FROM shops WHERE id = 1", "Books"),
        ("NOBLOB", "UPDATE shops SET name = 'Atlases' WHERE id = 2", "Atlases"),
    ] {
        world
            .assert_ends(of_owner, &format!("SET binlog_row_image = {image}; {write}"), after)
            .await;
    }
    assert_eq!(world.ask(OWNER, 1).await, hit("ann@example.com"));
    let delete_owner = "SET binlog_row_image = MINIMAL; DELETE FROM owners WHERE id = 1";
    world.assert_ends(of_owner, delete_owner, "").await;
}

async fn a_partial_json_update_is_heard(world: World) {
    world
        .write(
            "CREATE TABLE documents (body json, id int PRIMARY KEY);
             INSERT INTO documents VALUES (json_object('title', 'old', 'text', repeat('x', 999)), 1)",
        )
        .await;
    // MariaDB always logs the whole value.
    let option = if MySql::shared().is_mariadb() {
        ""
    } else {
        "SET binlog_row_value_options = PARTIAL_JSON;"
    };
    let write = format!("{option} UPDATE documents SET body = json_set(body, '$.title', 'new')");
    let sql = "SELECT CAST(json_unquote(json_extract(body, '$.title')) AS char) FROM documents WHERE id = ?";
    world.assert_ends(sql, &write, "new").await;
}

async fn savepoints_end_nothing_more(world: World) {
    let write = "BEGIN; UPDATE shops SET name = 'kept' WHERE id = 2; SAVEPOINT shops;
                 UPDATE shops SET name = 'undone' WHERE id = 1; ROLLBACK TO shops; COMMIT";
    world.ask(NAME, 2).await;
    world.assert_stays(NAME, write).await;
    assert_eq!(world.ask(NAME, 2).await, loaded("kept"));
}

/// The manual gives this as a limit.
async fn rows_that_are_not_as_the_catalog_has_them_end_their_table(world: World) {
    world.write_apart("SET sql_log_bin = 0; ALTER TABLE shops MODIFY id bigint").await;
    world.assert_ends(NAME, "UPDATE shops SET name = 'new' WHERE id = 1", "new").await;
}

async fn a_session_without_the_binlog_is_not_heard(world: World) {
    world.assert_stays(NAME, "SET sql_log_bin = 0; UPDATE shops SET name = 'unheard'").await;
    world.assert_ends(NAME, "UPDATE shops SET owner = 2 WHERE id = 1", "unheard").await;
    let announced =
        "SET sql_log_bin = 0; UPDATE shops SET name = 'told'; DELETE FROM seawall_marker";
    world.assert_ends(NAME, announced, "told").await;
}

#[tokio::test]
async fn statements_xa_compression_and_floods_are_heard() {
    let server = MySql::start();
    statements_end_everything(&server).await;
    xa_is_heard_at_its_commit(&server).await;
    too_many_keys_end_their_table(&server).await;
    compressed_events_give_rows(&server).await;
}

async fn statements_end_everything(server: &MySql) {
    let world = World::on(server, Mode::Tiered).await;
    world.write(RENAMERS).await;
    let database = &world.database;
    let writes = [
        ("plain", "UPDATE shops SET name = 'plain'".to_owned()),
        ("function", "SELECT retitle('function')".to_owned()),
        ("trigger", "INSERT INTO titles VALUES ('trigger')".to_owned()),
        ("elsewhere", format!("USE mysql; UPDATE {database}.shops SET name = 'elsewhere'")),
    ];
    // MySQL refuses this one.
    let in_ddl = ("created", "CREATE TABLE made SELECT retitle('created') AS done".to_owned());
    for (name, write) in writes.into_iter().chain(server.is_mariadb().then_some(in_ddl)) {
        let resets = world.db.stats().resets;
        world.assert_ends(NAME, &format!("SET binlog_format = STATEMENT; {write}"), name).await;
        assert!(world.db.stats().resets > resets, "{write}");
    }
}

async fn xa_is_heard_at_its_commit(server: &MySql) {
    let world = World::on(server, Mode::Tiered).await;
    let write = |name: &str| format!("XA START 'x'; UPDATE shops SET name = '{name}'; XA END 'x'");
    // Its rows are logged here, long before they are visible.
    let prepare = format!("SELECT connection_id(); {}; XA PREPARE 'x'", write("two phases"));
    let session = server.run(&world.database, &prepare);
    wait_for("its session to end", || connections(server, &format!("id = {session}")).is_empty());
    world.db.sync().await.unwrap();
    world.assert_ends(NAME, "XA COMMIT 'x'", "two phases").await;
    let in_one = format!("{}; XA COMMIT 'x' ONE PHASE", write("one phase"));
    world.assert_ends(NAME, &in_one, "one phase").await;
}

async fn compressed_events_give_rows(server: &MySql) {
    let world = World::on(server, Mode::Tiered).await;
    let (compress, event) = match server.is_mariadb() {
        true => (
            "SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10",
            "_compressed",
        ),
        false => ("SET GLOBAL binlog_transaction_compression = ON", "Transaction_payload"),
    };
    server.run("", compress);
    let (file, start) = end_of_binlog(server);
    let long = "x".repeat(99);
    world.assert_stays(NAME, &insert_shops(10..=999)).await;
    world
        .assert_ends(NAME, &format!("UPDATE shops SET name = '{long}' WHERE id < 500"), &long)
        .await;
    world.assert_stays(NAME, "DELETE FROM shops WHERE id > 500").await;
    world.assert_ends(NAME, MIGRATE_NAMES, "new").await;
    world.assert_ends(NAME, "DELETE FROM owners", "").await;
    // A new process compresses its marker too.
    assert_eq!(world.peer().await.ask(NAME, 1).await, hit(""));
    assert_eq!(world.db.stats().resets, 0);
    assert!(
        server.run("", &format!("SHOW BINLOG EVENTS IN '{file}' FROM {start}")).contains(event)
    );
}

async fn too_many_keys_end_their_table(server: &MySql) {
    let world = World::on(server, Mode::Tiered).await;
    world.write(&insert_shops(10..=519)).await;
    world.write("CREATE TABLE numbers (id int PRIMARY KEY)").await;
    world.store(OWNER).await;
    let sql = "SELECT concat(id) FROM numbers WHERE id = ?";
    let flood = "BEGIN; INSERT INTO numbers SELECT a.id * 1000 + b.id FROM shops a, shops b;
                 INSERT INTO numbers VALUES (1); COMMIT";
    world.ask(sql, 2).await;
    world.assert_ends(sql, flood, "1").await;
    assert_eq!(world.ask(sql, 2).await, loaded(""));
    assert_eq!(world.ask(OWNER, 1).await, hit("ann@example.com"));
}
