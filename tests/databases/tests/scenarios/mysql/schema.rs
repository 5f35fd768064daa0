//! DDL ends the entries of what it names, and later rows are read under the new definition.

use database_tests::mysql::run;
use test_servers::MySql;

use super::world::{NAME, OWNER, World, ask, hit, loaded};

once! {
    rows_are_followed_after_columns_have_moved,
    a_write_on_either_side_of_a_migration_is_heard_in_one_poll,
    a_table_may_be_dropped_and_made_again,
    a_table_is_named_however_the_statement_spells_it,
    a_partition_may_be_emptied_or_exchanged,
    a_view_ends_with_its_definition_and_follows_its_rows,
    a_new_index_gives_rows_and_another_engine_gives_nothing,
    a_table_may_be_swapped_as_gh_ost_does,
    a_table_may_be_swapped_as_pt_online_schema_change_does,
    a_dropped_database_ends_the_entries_of_its_tables,
}

impl World {
    /// A write to the first shop ends its entry, and one to the second doesn't.
    async fn assert_shops_are_followed_by_row(&self, name: &str) {
        let rename = |id| format!("UPDATE shops SET name = '{name}' WHERE id = {id}");
        self.assert_stays(NAME, &rename(2)).await;
        self.assert_ends(NAME, &rename(1), name).await;
    }
}

async fn rows_are_followed_after_columns_have_moved(world: World) {
    world.store(OWNER).await;
    for (round, change) in [
        "ADD rating int DEFAULT 2 FIRST",
        // The types stay as they were, so only the statement tells of it.
        "MODIFY id int FIRST",
        "RENAME COLUMN id TO spare, RENAME COLUMN rating TO id",
    ]
    .into_iter()
    .enumerate()
    {
        world.store(NAME).await;
        world.write(&format!("ALTER TABLE shops {change}")).await;
        if round == 2 {
            world.write("UPDATE shops SET id = 4 - spare; CREATE INDEX by_id ON shops (id)").await;
        }
        assert!(world.ask(NAME, 1).await.1, "{change}");
        world.assert_shops_are_followed_by_row(&round.to_string()).await;
    }
    assert_eq!(world.ask(OWNER, 1).await, hit("ann@example.com"));
}

async fn a_write_on_either_side_of_a_migration_is_heard_in_one_poll(world: World) {
    let migrate = "UPDATE shops SET name = 'before' WHERE id = 1;
                   ALTER TABLE shops ADD filler text FIRST;
                   UPDATE shops SET name = concat(name, ' and after') WHERE id = 1;
                   ALTER TABLE shops DROP filler";
    world.assert_ends(NAME, migrate, "before and after").await;
    world.assert_shops_are_followed_by_row("later").await;
}

async fn a_table_may_be_dropped_and_made_again(world: World) {
    world.store(OWNER).await;
    world.store(NAME).await;
    world.write("DROP TABLE shops").await;
    assert!(ask(&world.db, &world.loads, NAME, 1).await.is_err());
    world
        .write("CREATE TABLE shops (name text, id int PRIMARY KEY) SELECT 'again' AS name, id FROM owners")
        .await;
    assert_eq!(world.ask(NAME, 1).await, loaded("again"));
    world.assert_shops_are_followed_by_row("later").await;
    assert_eq!(world.ask(OWNER, 1).await, hit("ann@example.com"));
}

async fn a_table_is_named_however_the_statement_spells_it(world: World) {
    let database = &world.database;
    world.write("CREATE TABLE `a ``b.c` (id int PRIMARY KEY, name text)").await;
    let sql = "SELECT name FROM `a ``b.c` WHERE id = ?";
    for empty in [
        "truncate `a ``b.c`".to_owned(),
        "/* TRUNCATE shops */ TRUNCATE -- owners\n TABLE # shops\n `a ``b.c`".to_owned(),
        "/*!50000 TRUNCATE TABLE `a ``b.c` */".to_owned(),
        "SET sql_mode = ANSI_QUOTES; TRUNCATE \"a `b.c\"".to_owned(),
        format!("USE mysql; TRUNCATE `{database}` . `a ``b.c`"),
    ] {
        world.write("INSERT INTO `a ``b.c` VALUES (1, 'full')").await;
        world.assert_ends(sql, &empty, "").await;
    }
}

async fn a_partition_may_be_emptied_or_exchanged(world: World) {
    world
        .write(
            "CREATE TABLE loose (id int PRIMARY KEY, name text); CREATE TABLE parts LIKE loose;
             ALTER TABLE parts PARTITION BY RANGE (id)
               (PARTITION low VALUES LESS THAN (10), PARTITION high VALUES LESS THAN MAXVALUE)",
        )
        .await;
    let [parts, loose] = ["parts", "loose"].map(|it| format!("SELECT name FROM {it} WHERE id = ?"));
    let exchange = "ALTER TABLE parts EXCHANGE PARTITION low WITH TABLE loose";
    world.assert_ends(&parts, "INSERT INTO parts VALUES (1, 'a')", "a").await;
    world.assert_stays(&parts, "INSERT INTO parts VALUES (11, 'b')").await;
    world.assert_ends(&loose, exchange, "a").await;
    world.assert_ends(&parts, exchange, "a").await;
    world.assert_ends(&parts, "ALTER TABLE parts TRUNCATE PARTITION low", "").await;
}

async fn a_view_ends_with_its_definition_and_follows_its_rows(world: World) {
    world
        .write(
            "CREATE VIEW below AS SELECT id, name FROM shops;
             CREATE VIEW above AS SELECT id, name FROM below;
             CREATE VIEW spare AS SELECT id, 'spare' AS name FROM shops",
        )
        .await;
    let sql = "SELECT name FROM above WHERE id = ?";
    world.assert_stays(sql, "UPDATE shops SET name = 'other' WHERE id = 2").await;
    for (change, after) in [
        ("UPDATE above SET name = 'new' WHERE id = 1", "new"),
        ("CREATE OR REPLACE VIEW below AS SELECT id, email AS name FROM owners", "ann@example.com"),
        ("UPDATE owners SET email = 'ann' WHERE id = 1", "ann"),
        ("ALTER VIEW above AS SELECT id, upper(name) AS name FROM below", "ANN"),
        ("RENAME TABLE below TO gone, spare TO below", "SPARE"),
        ("DROP VIEW above; CREATE TABLE above SELECT id, name FROM shops", "new"),
    ] {
        world.assert_ends(sql, change, after).await;
    }
}

async fn a_new_index_gives_rows_and_another_engine_gives_nothing(world: World) {
    let sql = "SELECT id FROM shops WHERE name = ?";
    let explain = async || {
        let explained = world.db.explain(sql).await.unwrap();
        (explained.is_followed(), explained.whole_tables().count())
    };
    assert_eq!(explain().await, (true, 1));
    world.write("CREATE INDEX by_name ON shops (name)").await;
    assert_eq!(explain().await, (true, 0));
    let named = "SELECT name FROM shops WHERE name = 'Hats' AND ? > 0";
    world.assert_stays(named, "UPDATE shops SET name = 'Caps' WHERE id = 2").await;
    world.assert_ends(named, "UPDATE shops SET name = 'Hats' WHERE id = 2", "Hats").await;
    world
        .assert_ends(named, "DROP INDEX by_name ON shops; DELETE FROM shops WHERE id = 2", "")
        .await;
    assert_eq!(explain().await, (true, 1));
    world
        .write("ALTER TABLE shops DROP FOREIGN KEY owned; ALTER TABLE shops ENGINE = MyISAM")
        .await;
    assert!(!explain().await.0);
}

async fn a_table_may_be_swapped_as_gh_ost_does(world: World) {
    world.store(OWNER).await;
    world.write("CREATE /* gh-ost */ TABLE _shops_gho LIKE shops").await;
    let copy = "ALTER /* gh-ost */ TABLE _shops_gho ADD rating int FIRST;
                INSERT INTO _shops_gho (id, owner, name) SELECT id, owner, upper(name) FROM shops;
                CREATE /* gh-ost */ TABLE _shops_del (id int PRIMARY KEY) COMMENT = 'ghost-cut-over-sentry';
                LOCK /* gh-ost */ TABLES shops WRITE, _shops_del WRITE;
                DROP /* gh-ost */ TABLE IF EXISTS _shops_del; UNLOCK TABLES";
    world.assert_stays(NAME, copy).await;
    let name = &world.database;
    let swap = format!(
        "rename /* gh-ost */ table `{name}`.`shops` to `{name}`.`_shops_del`,
           `{name}`.`_shops_gho` to `{name}`.`shops`"
    );
    world.assert_ends(NAME, &swap, "TEA").await;
    world.assert_stays(NAME, "DROP /* gh-ost */ TABLE IF EXISTS _shops_del").await;
    world.assert_shops_are_followed_by_row("later").await;
    assert_eq!(world.ask(OWNER, 1).await, hit("ann@example.com"));
}

async fn a_table_may_be_swapped_as_pt_online_schema_change_does(world: World) {
    world
        .write(
            "CREATE TABLE _shops_new (rating int, id int PRIMARY KEY, owner bigint, name text,
               CONSTRAINT _owned FOREIGN KEY (owner) REFERENCES owners (id) ON DELETE CASCADE);
             CREATE TRIGGER pt_osc_shops_upd AFTER UPDATE ON shops FOR EACH ROW
               REPLACE INTO _shops_new (id, owner, name) VALUES (NEW.id, NEW.owner, upper(NEW.name));
             INSERT IGNORE INTO _shops_new (id, owner, name) SELECT id, owner, name FROM shops",
        )
        .await;
    world.assert_shops_are_followed_by_row("copied").await;
    let swap = "RENAME TABLE shops TO _shops_old, _shops_new TO shops";
    world.assert_ends(NAME, swap, "COPIED").await;
    world.write("DROP TRIGGER pt_osc_shops_upd; DROP TABLE _shops_old").await;
    world.assert_shops_are_followed_by_row("later").await;
    world.assert_ends(NAME, "DELETE FROM owners WHERE id = 1", "").await;

    // Its other way, for a table that others refer to.
    world
        .write(
            "CREATE TABLE _owners_new LIKE owners; INSERT INTO _owners_new VALUES (1, 'new', '')",
        )
        .await;
    let swap = "SET foreign_key_checks = 0; DROP TABLE owners; RENAME TABLE _owners_new TO owners";
    world.assert_ends(OWNER, swap, "new").await;
    world
        .assert_ends(NAME, "INSERT INTO shops (id, owner, name) VALUES (1, 1, 'back')", "back")
        .await;
    world.assert_ends(NAME, "DELETE FROM owners", "").await;
}

async fn a_dropped_database_ends_the_entries_of_its_tables(world: World) {
    let other = MySql::shared().create_database();
    run(&world.outside, &format!("CREATE TABLE {other}.shops SELECT * FROM shops")).await;
    world.db.sync().await.unwrap();
    let sql = format!("SELECT name FROM {other}.shops WHERE id = ?");
    world.store_from_elsewhere(&sql).await;
    world.assert_stays(NAME, &format!("DROP DATABASE {other}")).await;
    assert!(ask(&world.db, &world.loads, &sql, 1).await.is_err());
}
