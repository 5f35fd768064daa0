//! Each reason why a statement on MySQL is not followed.

use super::dialect::NOTES;
use super::world::World;

once! { each_cause_is_logged_with_its_fix, }

async fn each_cause_is_logged_with_its_fix(world: World) {
    world
        .write(&format!(
            "{NOTES}; CREATE FUNCTION hidden() RETURNS int READS SQL DATA RETURN (SELECT count(*) FROM shops);
             CREATE VIEW counted AS SELECT concat(hidden()) AS count"
        ))
        .await;
    let for_a_second = [
        ("SELECT text FROM notes WHERE id = ?", "no plain InnoDB table"),
        ("SELECT concat(hidden(), 'secret', ?)", "the function \"hidden\""),
        ("SELECT count FROM counted WHERE ? > 0", "the function \"hidden\""),
    ];
    let private = [
        ("UPDATE owners SET note = 'a' WHERE id = ?", "it writes"),
        ("SELECT name FROM shops WHERE id = ? FOR UPDATE", "locks"),
        ("SELECT concat(@tenant + 0, ?)", "which the load has not set"),
        ("SELECT concat(@@wait_timeout, ?)", "\"@@wait_timeout\""),
        ("SELECT concat(last_insert_id(), ?)", "its connection"),
        (
            "SELECT concat(id) FROM information_schema.processlist WHERE id = ?",
            "is no table that can be followed",
        ),
        ("SELECT name FROM shops WHERE id = ? /*! OR id = 3 */", "not followed"),
    ];
    for (sql, words) in for_a_second.into_iter().chain(private) {
        world.assert_unfollowed(sql, words).await;
    }
    let stats = world.db.stats();
    assert_eq!((stats.statements_unfollowed, stats.statements_private), (6, 14));
    for (sql, _) in private {
        assert!(world.ask(sql, 1).await.1, "{sql}");
    }
}
