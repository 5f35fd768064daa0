//! What makes a transaction on PostgreSQL private.

use sqlx::Executor;

use super::world::{World, loaded};

once! {
    a_fixed_snapshot_or_a_changed_session_is_private,
    seawall_takes_no_snapshot_before_the_user_does,
}

async fn a_fixed_snapshot_or_a_changed_session_is_private(world: World) {
    let db = &world.db;
    let mut by_begin = db.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ").await.unwrap();
    by_begin.execute("SELECT 1").await.unwrap();
    let mut by_set = db.begin().await.unwrap();
    by_set.execute("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE").await.unwrap();
    by_set.execute("SELECT 1").await.unwrap();
    let mut with_setting = db.begin().await.unwrap();
    with_setting.execute("SELECT set_config('app.user', '1', true)").await.unwrap();
    world.write("UPDATE shops SET name = 'new'").await;
    for (mut transaction, name) in [(by_begin, "Tea"), (by_set, "Tea"), (with_setting, "new")] {
        assert_eq!(world.name_in(&mut transaction).await, loaded(name));
        assert_eq!(world.name_in(&mut transaction).await, loaded(name));
    }
    assert_eq!(world.name_in(&mut db.begin().await.unwrap()).await, loaded("new"));
}

async fn seawall_takes_no_snapshot_before_the_user_does(world: World) {
    let mut transaction = world.db.begin().await.unwrap();
    for sql in [
        "SET LOCAL lock_timeout = '1s'",
        "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE",
        "LOCK owners",
    ] {
        transaction.execute(sql).await.unwrap();
    }
    world.write("UPDATE shops SET name = 'new'").await;
    assert_eq!(world.name_in(&mut transaction).await, loaded("new"));
}
