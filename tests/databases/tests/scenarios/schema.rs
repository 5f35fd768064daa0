//! A change of schema ends the entries that it could affect, and fails no write.

use sqlx::Executor;

use crate::world::{NAME, World, hit, loaded};

everywhere! { a_migration_ends_the_entries_of_its_table, }

once! {
    views_functions_and_shadowing_tables_count_too,
    a_key_column_may_be_renamed_retyped_or_dropped,
    writes_behind_disabled_triggers_are_not_missed,
    a_poll_finds_it_without_being_asked,
}

const EMAIL: &str = "SELECT email FROM owners WHERE id = $1";

async fn a_migration_ends_the_entries_of_its_table(world: World) {
    world.ask(NAME, 1).await;
    world.ask(EMAIL, 1).await;
    world.db.execute("ALTER TABLE shops ALTER name TYPE text USING upper(name)").await.unwrap();
    world.write("CREATE TABLE unrelated (id int); CREATE TEMP TABLE owners ()").await;
    world.write("VACUUM ANALYZE public.owners").await;
    assert_eq!(world.peer().await.ask(NAME, 1).await, loaded("TEA"));
    assert_eq!(world.ask(NAME, 1).await.0, "TEA");
    assert_eq!(world.ask(EMAIL, 1).await, hit("ann@example.com"));
}

async fn views_functions_and_shadowing_tables_count_too(world: World) {
    let function = |body| {
        format!(
            "CREATE OR REPLACE FUNCTION shown(text) RETURNS text STABLE LANGUAGE sql AS 'SELECT {body}'"
        )
    };
    world
        .write(&format!(
            "{}; CREATE TYPE mood AS ENUM ('glad'); CREATE VIEW v AS SELECT id, name FROM shops",
            function("$1")
        ))
        .await;
    let in_view = "SELECT shown(name) FROM v WHERE id = $1";
    for (sql, change, after) in [
        (
            in_view,
            "CREATE OR REPLACE VIEW v AS SELECT id::int, email AS name FROM owners",
            "ann@example.com",
        ),
        (in_view, &function("left($1, 3)"), "ann"),
        (
            "SELECT enum_first(NULL::mood)::text WHERE $1 > 0",
            "ALTER TYPE mood RENAME VALUE 'glad' TO 'sad'",
            "sad",
        ),
        (
            NAME,
            "CREATE SCHEMA postgres; CREATE TABLE postgres.shops AS SELECT 1 id, 'mine' AS name",
            "mine",
        ),
    ] {
        world.ask(sql, 1).await;
        assert!(!world.ask(sql, 1).await.1);
        world.write(change).await;
        assert_eq!(world.ask(sql, 1).await, loaded(after));
    }
}

async fn a_key_column_may_be_renamed_retyped_or_dropped(world: World) {
    for (round, change) in [
        "ALTER TABLE shops RENAME owner TO keeper",
        "ALTER TABLE shops DROP keeper; ALTER TABLE shops ADD owner json",
        "ALTER TABLE shops ALTER id TYPE numeric(4, 1)",
    ]
    .into_iter()
    .enumerate()
    {
        world.write(change).await;
        world.ask(NAME, 1).await;
        world.write(&format!("UPDATE shops SET name = '{round}' WHERE id = 1")).await;
        assert_eq!(world.ask(NAME, 1).await, loaded(&round.to_string()));
    }
}

async fn writes_behind_disabled_triggers_are_not_missed(world: World) {
    world.ask(NAME, 1).await;
    world.write("SET LOCAL session_replication_role = replica; UPDATE shops SET name = 'a'").await;
    assert_eq!(world.ask(NAME, 1).await, loaded("a"));
    let quietly = "ALTER TABLE shops DISABLE TRIGGER seawall_update; UPDATE shops SET name = 'b';
                   ALTER TABLE shops ENABLE ALWAYS TRIGGER seawall_update";
    world.write(quietly).await;
    assert_eq!(world.ask(NAME, 1).await, loaded("b"));
    world.write("ALTER TABLE shops DISABLE TRIGGER USER").await;
    assert!(!world.db.explain(NAME).await.unwrap().is_followed());
    world.watch(&["shops"]).await;
    assert!(world.db.explain(NAME).await.unwrap().is_followed());
}

async fn a_poll_finds_it_without_being_asked(world: World) {
    let peer = world
        .peer_on(seawall::postgres::Db::builder(database_tests::postgres::pool(&world.url)))
        .await;
    peer.ask(NAME, 1).await;
    database_tests::postgres::run(
        &world.outside,
        "ALTER TABLE shops ALTER name TYPE text USING 'new'",
    )
    .await;
    database_tests::eventually("the poll", async || peer.ask(NAME, 1).await.0 == "new").await;
}
