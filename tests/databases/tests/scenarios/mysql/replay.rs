//! A new process checks Redis's entries against events from before its start, which were written under
//! definitions that may have gone since.

use database_tests::mysql::run;

use super::world::{NAME, OWNER, World, hit, loaded};

suite! { [redis Redis]:
    entries_from_after_a_migration_are_used,
    a_write_under_another_order_of_columns_is_not_missed,
    a_cascade_that_has_gone_since_is_not_missed,
    a_table_of_another_database_is_replayed_too,
    a_write_from_before_a_table_was_known_is_not_missed,
}

async fn entries_from_after_a_migration_are_used(world: World) {
    world.store(OWNER).await;
    world.ask(NAME, 3).await;
    world
        .write("UPDATE shops SET name = 'first'; ALTER TABLE shops MODIFY id int AFTER name")
        .await;
    world.ask(NAME, 1).await;
    world.ask(NAME, 2).await;
    run(&world.outside, "UPDATE shops SET name = 'second' WHERE id = 2").await;
    let peer = world.peer().await;
    let answers = [peer.ask(NAME, 1).await, peer.ask(NAME, 2).await, peer.ask(NAME, 3).await];
    assert_eq!(answers, [hit("first"), loaded("second"), loaded("first")]);
    assert_eq!(peer.ask(OWNER, 1).await, hit("ann@example.com"));
}

async fn a_write_under_another_order_of_columns_is_not_missed(world: World) {
    // Both have one type, so the old event reads well under the new order, as that of row 7.
    world
        .write(
            "CREATE TABLE pairs (id int PRIMARY KEY, other int, name text);
             INSERT INTO pairs VALUES (1, 7, 'old')",
        )
        .await;
    let sql = "SELECT name FROM pairs WHERE id = ?";
    world.store(sql).await;
    run(&world.outside, "UPDATE pairs SET name = 'new'; ALTER TABLE pairs MODIFY other int FIRST")
        .await;
    assert_eq!(world.peer().await.ask(sql, 1).await, loaded("new"));
}

async fn a_cascade_that_has_gone_since_is_not_missed(world: World) {
    world
        .write(
            "CREATE TABLE items (id int PRIMARY KEY, shop int, name text,
               FOREIGN KEY (shop) REFERENCES shops (id) ON DELETE CASCADE);
             INSERT INTO items VALUES (1, 1, 'Green'), (2, 2, 'Novel')",
        )
        .await;
    let sql = "SELECT name FROM items WHERE id = ?";
    for (id, write) in [
        (1, "DELETE FROM owners WHERE id = 1; RENAME TABLE owners TO people"),
        (2, "DELETE FROM people WHERE id = 2; ALTER TABLE shops DROP FOREIGN KEY owned"),
    ] {
        world.db.sync().await.unwrap();
        assert_ne!(world.ask(sql, id).await.0, "");
        run(&world.outside, write).await;
        assert_eq!(world.peer().await.ask(sql, id).await, loaded(""), "{write}");
    }
}

async fn a_table_of_another_database_is_replayed_too(world: World) {
    let other = test_servers::MySql::shared().create_database();
    world
        .write(&format!(
            "CREATE TABLE {other}.shops LIKE shops; INSERT INTO {other}.shops SELECT * FROM shops"
        ))
        .await;
    let sql = format!("SELECT name FROM {other}.shops WHERE id = ?");
    world.store_from_elsewhere(&sql).await;
    world.ask(&sql, 2).await;
    run(&world.outside, &format!("UPDATE {other}.shops SET name = 'before' WHERE id = 1")).await;
    let peer = world.peer().await;
    assert_eq!(peer.ask(&sql, 1).await, loaded("before"));
    // A process may get such an entry from Redis, and never run its statement.
    let peer = world.peer().await;
    assert_eq!(peer.ask(&sql, 2).await.0, "Books");
    run(&world.outside, &format!("UPDATE {other}.shops SET name = 'after' WHERE id = 2")).await;
    peer.db.sync().await.unwrap();
    assert_eq!(peer.ask(&sql, 2).await, loaded("after"));
}

async fn a_write_from_before_a_table_was_known_is_not_missed(world: World) {
    let other = test_servers::MySql::shared().create_database();
    world
        .write(&format!("CREATE TABLE {other}.shops (PRIMARY KEY (id)) SELECT * FROM shops"))
        .await;
    let across = format!("SELECT name FROM {other}.shops WHERE id = ?");
    let peer = world.peer().await;
    peer.db.explain(&across).await.unwrap();
    assert_eq!(
        [peer.ask(&across, 1).await, peer.ask(&across, 1).await],
        [loaded("Tea"), hit("Tea")]
    );
    world.write(&format!("UPDATE {other}.shops SET name = 'new'")).await;
    world.db.explain(&across).await.unwrap();
    assert_eq!(world.ask(&across, 1).await, loaded("new"));
}
