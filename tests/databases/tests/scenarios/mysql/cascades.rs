//! InnoDB changes a child's rows without a word in the binlog.

use test_servers::MySql;

use super::world::{NAME, World};

once! {
    a_parents_delete_or_new_key_ends_its_children,
    a_parents_other_writes_end_nothing,
    a_cascade_goes_on_to_grandchildren,
    a_table_may_be_its_own_parent,
    a_parent_may_be_in_another_database,
    a_foreign_key_counts_from_when_it_is_added,
}

const CHILD: &str =
    "SELECT concat(name, ' of ', coalesce(parent, 'none')) FROM children WHERE id = ?";

/// The child 1 has the parent with the code 7, which is not the parent's primary key.
fn family(parents: &str, rule: &str) -> String {
    format!(
        "DROP TABLE IF EXISTS children, {parents};
         CREATE TABLE {parents} (id int PRIMARY KEY, code int UNIQUE, note text);
         CREATE TABLE children (id int PRIMARY KEY, parent int, name text,
           FOREIGN KEY (parent) REFERENCES {parents} (code) {rule});
         INSERT INTO {parents} VALUES (1, 7, ''), (2, 9, ''); INSERT INTO children VALUES (1, 7, 'Kim')"
    )
}

async fn a_parents_delete_or_new_key_ends_its_children(world: World) {
    let (delete, update) = ("DELETE FROM parents", "UPDATE parents SET code = 8 WHERE id = 1");
    for (rule, write, after) in [
        ("ON DELETE CASCADE", delete, ""),
        ("ON DELETE SET NULL", delete, "Kim of none"),
        ("ON UPDATE CASCADE", update, "Kim of 8"),
        ("ON UPDATE SET NULL", update, "Kim of none"),
        ("ON DELETE CASCADE", "REPLACE INTO parents VALUES (1, 8, 'new')", ""),
    ] {
        world.write(&family("parents", rule)).await;
        world.assert_ends(CHILD, write, after).await;
    }
}

async fn a_parents_other_writes_end_nothing(world: World) {
    world.write(&family("parents", "ON DELETE CASCADE ON UPDATE CASCADE")).await;
    world.assert_stays(CHILD, "INSERT INTO parents VALUES (3, 3, '')").await;
    world.assert_stays(CHILD, "UPDATE parents SET note = 'new'").await;
    world.write(&family("parents", "ON DELETE RESTRICT")).await;
    world.assert_stays(CHILD, "DELETE FROM parents WHERE id = 2").await;
}

async fn a_cascade_goes_on_to_grandchildren(world: World) {
    world
        .write(
            "CREATE TABLE items (code varchar(9) PRIMARY KEY, shop int,
               FOREIGN KEY (shop) REFERENCES shops (id) ON DELETE CASCADE);
             CREATE TABLE tags (id int PRIMARY KEY, item varchar(9),
               FOREIGN KEY (item) REFERENCES items (code) ON DELETE SET NULL ON UPDATE CASCADE);
             INSERT INTO items VALUES ('green', 1); INSERT INTO tags VALUES (1, 'green')",
        )
        .await;
    let sql = "SELECT item FROM tags WHERE id = ?";
    // The collation takes both for one key, and InnoDB doesn't.
    world.assert_ends(sql, "UPDATE items SET code = 'GREEN'", "GREEN").await;
    world.assert_ends(sql, "DELETE FROM owners WHERE id = 1", "").await;
}

async fn a_table_may_be_its_own_parent(world: World) {
    world
        .write(
            "CREATE TABLE folders (id int PRIMARY KEY, parent int, name text,
               FOREIGN KEY (parent) REFERENCES folders (id) ON DELETE CASCADE);
             INSERT INTO folders VALUES (3, NULL, 'root'), (2, 3, 'branch'), (1, 2, 'leaf')",
        )
        .await;
    let sql = "SELECT name FROM folders WHERE id = ?";
    world.assert_stays(sql, "UPDATE folders SET name = 'top' WHERE id = 3").await;
    world.assert_ends(sql, "DELETE FROM folders WHERE id = 3", "").await;
}

async fn a_parent_may_be_in_another_database(world: World) {
    let parents = format!("{}.parents", MySql::shared().create_database());
    world.write(&family(&parents, "ON DELETE CASCADE ON UPDATE CASCADE")).await;
    world
        .assert_ends(CHILD, &format!("UPDATE {parents} SET code = 8 WHERE id = 1"), "Kim of 8")
        .await;
    world.assert_ends(CHILD, &format!("DELETE FROM {parents}"), "").await;
}

async fn a_foreign_key_counts_from_when_it_is_added(world: World) {
    world
        .write("CREATE TABLE towns (id bigint PRIMARY KEY); INSERT INTO towns VALUES (1), (2), (3)")
        .await;
    world.assert_stays(NAME, "DELETE FROM towns WHERE id = 3").await;
    // It names only the shops' parent, which is not what the query reads.
    world
        .write("ALTER TABLE owners ADD FOREIGN KEY (id) REFERENCES towns (id) ON DELETE CASCADE")
        .await;
    world.assert_ends(NAME, "DELETE FROM towns WHERE id = 1", "").await;
}
