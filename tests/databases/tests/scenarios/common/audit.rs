//! The audit of values that follow their rows.

use std::time::Duration;

use database_tests::{eventually, start};
use seawall::cached;
use sqlx::Pool;

use super::dialect::{DEAFEN, Db, Driver, pool, run};
use super::world::{NAME, World, query};

everywhere! {
    a_change_that_is_yet_to_be_heard_is_no_mismatch_but_a_query_past_the_db_is_one,
}

#[cached(name = "audit.followed", ttl = "1h", handle = followed_cache)]
async fn followed(db: &Db) -> sqlx::Result<String> {
    query(db, NAME, 1).await
}

#[cached(name = "audit.bare", ttl = "1h", skip(pool), handle = bare_cache)]
async fn bare(pool: &Pool<Driver>) -> sqlx::Result<String> {
    query(pool, NAME, 1).await
}

async fn a_change_that_is_yet_to_be_heard_is_no_mismatch_but_a_query_past_the_db_is_one(
    world: World,
) {
    let process =
        start(world.config.clone().audit(1.0).audit_grace(Duration::from_millis(100))).await;
    let scenario = async {
        let db =
            Db::builder(pool(&world.url)).max_lag(Duration::from_secs(60)).follow().await.unwrap();
        let read = async || (followed(&db).await.unwrap(), bare(&world.outside).await.unwrap());
        read().await;
        run(&world.outside, DEAFEN).await;
        run(&world.outside, "UPDATE shops SET name = 'new'").await;
        // The followed one differs first, and so would be the first to be judged.
        eventually("the mismatch", async || read().await.1 == "new").await;
        eventually("a second one", async || {
            run(&world.outside, "UPDATE shops SET name = 'newer' WHERE name = 'new'").await;
            read().await.1 == "newer"
        })
        .await;
        assert_eq!(read().await.0, "Tea");
        let (followed, bare) = (followed_cache().stats(), bare_cache().stats());
        assert!(followed.audited > 0);
        assert_eq!((followed.audit_mismatches, bare.audit_mismatches), (0, 2));
    };
    process.run(scenario).await;
}
