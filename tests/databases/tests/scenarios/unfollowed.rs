//! What can't be followed lasts a second, and says why.

use std::time::Duration;

use seawall::cached;
use seawall::postgres::Db;
use tracing::Level;

use crate::logs::Logs;
use crate::world::{Loads, World, query};

everywhere! { its_value_lasts_a_second_under_any_strategy, }

once! {
    each_cause_is_logged_with_its_fix,
    untracked_leaves_a_statement_to_the_ttl,
}

const UNWATCHED: &str = "SELECT text FROM notes WHERE id = $1";
const NOTES: &str =
    "CREATE TABLE notes (id int PRIMARY KEY, text text); INSERT INTO notes VALUES (1, 'old')";

#[cached(name = "note", strategy = "logical_expire", ttl = "1h")]
async fn note(db: &Db) -> sqlx::Result<String> {
    query(db, UNWATCHED, 1).await
}

#[cached(name = "page", strategy = "logical_expire", ttl = "1h")]
async fn page(db: &Db) -> sqlx::Result<String> {
    note(db).await
}

async fn its_value_lasts_a_second_under_any_strategy(world: World) {
    world.write(NOTES).await;
    assert_eq!(page(&world.db).await.unwrap(), "old");
    world.write("UPDATE notes SET text = 'new'").await;
    // Redis's clock can't be paused.
    tokio::time::sleep(Duration::from_millis(1_050)).await;
    assert_eq!(page(&world.db).await.unwrap(), "new");
}

async fn each_cause_is_logged_with_its_fix(world: World) {
    world
        .write(&format!(
            "{NOTES}; CREATE MATERIALIZED VIEW frozen AS TABLE shops;
             CREATE FUNCTION hidden() RETURNS int STABLE LANGUAGE plpgsql AS
               $$ BEGIN RETURN (SELECT count(*) FROM shops); END $$;
             CREATE VIEW paged AS SELECT name FROM shops LIMIT hidden();
             CREATE FUNCTION same(int8, text) RETURNS bool STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN true; END $$;
             CREATE OPERATOR === (FUNCTION = same, LEFTARG = int8, RIGHTARG = text)"
        ))
        .await;
    for (sql, words) in [
        (UNWATCHED, "the table \"notes\" is not watched"),
        ("SELECT name FROM frozen WHERE id = $1", "\"frozen\" is no table that can be watched"),
        ("SELECT relname::text FROM pg_class WHERE oid = $1", "\"pg_class\" is no table"),
        (
            "SELECT hidden()::text || 'secret' WHERE $1 > 0",
            "the function \"hidden\" hides what it reads",
        ),
        ("SELECT name FROM paged WHERE $1 > 0", "the function \"hidden\""),
        ("SELECT v::text FROM (VALUES (hidden()), ($1)) x (v)", "the function \"hidden\""),
        ("SELECT name FROM shops WHERE $1 === name", "the function \"===\""),
        ("SELECT query_to_xml('TABLE shops', $1 > 0, true, '')::text", "\"query_to_xml\""),
        ("UPDATE owners SET note = 'a' WHERE id = $1 RETURNING note", "it writes"),
        ("SELECT (pg_backend_pid() + $1)::text", "reads the state of its connection"),
    ] {
        let logs = Logs::capture(Level::WARN);
        world.ask(sql, 1).await;
        world.ask(sql, 2).await;
        assert_eq!(logs.count(words), 1, "{sql}: {}", logs.text());
        assert_eq!(logs.count("secret"), 0);
        assert!(world.db.explain(sql).await.unwrap().to_string().contains(words), "{sql}");
    }
    let stats = world.db.stats();
    assert_eq!((stats.statements_unfollowed, stats.statements_private), (16, 4));
}

#[cached(name = "untracked_note", ttl = "1h", jitter = "0s", handle = untracked_notes, skip(loads))]
async fn untracked_note(db: &Db, loads: &Loads) -> sqlx::Result<String> {
    loads.add();
    seawall::untracked(query(db, UNWATCHED, 1)).await
}

async fn untracked_leaves_a_statement_to_the_ttl(world: World) {
    world.write(NOTES).await;
    let logs = Logs::capture(Level::WARN);
    untracked_note(&world.db, &world.loads).await.unwrap();
    let explained = serde_json::to_value(untracked_notes().explain(&world.db).await).unwrap();
    assert!(
        explained["local"]["entry"]["fresh_for_ms"].as_u64().unwrap() > 3_000_000,
        "{explained}"
    );
    assert_eq!(logs.text(), "");
}
