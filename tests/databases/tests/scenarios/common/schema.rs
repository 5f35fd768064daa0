//! A change of schema ends the entries that it could affect, and fails no write.

use sqlx::Executor;

use super::dialect::{self, Db, pool, run};
use super::world::{NAME, OWNER, World, hit, loaded};

everywhere! { a_migration_ends_the_entries_of_its_table, }

once! {
    a_key_column_may_be_renamed_retyped_or_dropped,
    a_poll_finds_it_without_being_asked,
}

async fn a_migration_ends_the_entries_of_its_table(world: World) {
    world.ask(NAME, 1).await;
    world.ask(OWNER, 1).await;
    world.db.execute(dialect::MIGRATE_NAMES).await.unwrap();
    for statements in dialect::HARMLESS_TO_OWNERS {
        world.write(statements).await;
    }
    assert_eq!(world.peer().await.ask(NAME, 1).await, loaded("new"));
    assert_eq!(world.ask(NAME, 1).await.0, "new");
    assert_eq!(world.ask(OWNER, 1).await, hit("ann@example.com"));
}

async fn a_key_column_may_be_renamed_retyped_or_dropped(world: World) {
    for (round, change) in dialect::KEY_CHANGES.into_iter().enumerate() {
        world.write(change).await;
        world.ask(NAME, 1).await;
        world.write(&format!("UPDATE shops SET name = '{round}' WHERE id = 1")).await;
        assert_eq!(world.ask(NAME, 1).await, loaded(&round.to_string()));
    }
}

async fn a_poll_finds_it_without_being_asked(world: World) {
    let peer = world.peer_on(Db::builder(pool(&world.url))).await;
    peer.ask(NAME, 1).await;
    run(&world.outside, dialect::MIGRATE_NAMES).await;
    database_tests::eventually("the poll", async || peer.ask(NAME, 1).await.0 == "new").await;
}
