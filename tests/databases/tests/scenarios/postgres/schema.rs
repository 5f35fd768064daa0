//! Changes of schema that only PostgreSQL has.

use super::world::{NAME, World, loaded};

once! {
    views_functions_and_shadowing_tables_count_too,
    writes_behind_disabled_triggers_are_not_missed,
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
