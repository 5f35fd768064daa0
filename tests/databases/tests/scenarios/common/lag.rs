//! A process that doesn't hear from the database takes its entries for misses.

use std::time::Duration;

use database_tests::eventually;
use seawall::cached;
use sqlx::Executor;

use super::dialect::{DEAFEN, Db, MEND, pool, run, unhurried};
use super::world::{NAME, Peer, World, hear, loaded, query};

everywhere! {
    after_max_lag_an_entry_only_answers_a_load_that_fails,
    a_write_that_is_not_heard_ends_every_entry,
}

once! { a_db_that_has_gone_holds_up_no_other, }

#[cached(name = "lagging", strategy = "logical_expire", ttl = "1h", max_stale = "1h", skip(fails))]
async fn name(db: &Db, id: i64, fails: bool) -> sqlx::Result<String> {
    if fails { Err(sqlx::Error::PoolTimedOut) } else { query(db, NAME, id).await }
}

#[cached(name = "strict", ttl = "1h", max_stale = "0s", skip(fails))]
async fn strict_name(db: &Db, fails: bool) -> sqlx::Result<String> {
    name(db, 1, false)
        .await
        .and_then(|it| if fails { Err(sqlx::Error::PoolTimedOut) } else { Ok(it) })
}

async fn after_max_lag_an_entry_only_answers_a_load_that_fails(world: World) {
    let max_lag = Duration::from_millis(700);
    let Peer { process, db, .. } =
        world.peer_on(Db::builder(pool(&world.url)).max_lag(max_lag)).await;
    process
        .run(async {
            assert_eq!(strict_name(&db, false).await.unwrap(), "Tea");
            assert_eq!(name(&db, 2, false).await.unwrap(), "Books");
            run(&world.outside, DEAFEN).await;
            assert!(db.sync().await.is_err());
            run(&world.outside, "UPDATE shops SET name = 'unheard'").await;
            eventually("the lag", async || db.stats().lag > max_lag).await;
            assert_eq!(name(&db, 2, true).await.unwrap(), "Books");
            assert!(strict_name(&db, true).await.is_err());
            assert_eq!(strict_name(&db, false).await.unwrap(), "unheard");
            run(&world.outside, "UPDATE shops SET name = 'again'").await;
            assert_eq!(strict_name(&db, false).await.unwrap(), "again");

            run(&world.outside, MEND).await;
            hear(&db).await;
            assert_eq!(name(&db, 2, false).await.unwrap(), "again");
            assert!(db.stats().failed_polls > 0);
        })
        .await;
}

async fn a_write_that_is_not_heard_ends_every_entry(world: World) {
    let db = &world.db;
    assert_eq!(name(db, 1, false).await.unwrap(), "Tea");
    run(&world.outside, DEAFEN).await;
    db.execute("UPDATE shops SET name = 'own'").await.unwrap();
    assert!(name(db, 1, true).await.is_err());
    assert_eq!(name(db, 1, false).await.unwrap(), "own");
    run(&world.outside, MEND).await;
    hear(db).await;
    assert_eq!(world.ask(NAME, 1).await.0, "own");
    assert!(!world.ask(NAME, 1).await.1);
}

async fn a_db_that_has_gone_holds_up_no_other(world: World) {
    let own_pool = pool(&world.url);
    let closed = unhurried(own_pool.clone()).follow().await.unwrap();
    own_pool.close().await;
    eventually("its polls to end", async || closed.sync().await.is_err()).await;
    drop(unhurried(pool(&world.url)).follow().await.unwrap());
    world.ask(NAME, 1).await;
    world.db.execute("UPDATE shops SET name = 'new'").await.unwrap();
    assert_eq!(world.ask(NAME, 1).await, loaded("new"));
}
