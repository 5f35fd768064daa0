//! Each reason why a statement on PostgreSQL is not followed.

use super::dialect::NOTES;
use super::world::World;

once! { each_cause_is_logged_with_its_fix, }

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
        ("SELECT text FROM notes WHERE id = $1", "the table \"notes\" is not watched"),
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
        world.assert_unfollowed(sql, words).await;
    }
    let stats = world.db.stats();
    assert_eq!((stats.statements_unfollowed, stats.statements_private), (16, 4));
}
