//! No strategy, filter or `put` leaves a value that follows nothing.

use database_tests::HOUR;
use futures_util::stream;
use seawall::{Cache, Strategy, cached};

use super::dialect::Db;
use super::world::{NAME, World, query};

everywhere! {
    no_strategy_serves_a_changed_row,
    a_bloom_filter_hides_no_new_row,
    a_put_only_invalidates,
    a_put_from_before_the_first_load_ends_with_it,
    a_cache_that_runs_no_statement_takes_puts,
}

#[cached(cache = names, skip(db))]
async fn name(names: &Cache<i64, String>, db: &Db, id: i64) -> sqlx::Result<String> {
    query(db, NAME, id).await
}

async fn no_strategy_serves_a_changed_row(world: World) {
    let strategies =
        [Strategy::PassThrough, Strategy::Mutex, Strategy::LogicalExpire, Strategy::RefreshAhead];
    for (round, strategy) in strategies.into_iter().enumerate() {
        let builder = Cache::builder(format!("names{round}")).strategy(strategy).ttl(HOUR);
        let names = builder.soft_timeout(HOUR / 3_600).build().unwrap();
        name(&names, &world.db, 1).await.unwrap();
        assert!(names.peek(&1).await.is_some());
        world.write(&format!("UPDATE shops SET name = '{round}'")).await;
        assert_eq!(names.peek(&1).await, None);
        assert_eq!(name(&names, &world.db, 1).await.unwrap(), round.to_string());
    }
}

#[cached(name = "filtered", ttl = "1h", null_ttl = "1h", bloom(capacity = 100), skip(db), handle = filtered)]
async fn filtered_name(db: &Db, id: i64) -> sqlx::Result<Option<String>> {
    sqlx::query_scalar(NAME).bind(id).fetch_optional(db).await
}

async fn a_bloom_filter_hides_no_new_row(world: World) {
    let ids = || stream::iter([1_i64, 2, 3].map(Ok::<_, sqlx::Error>));
    filtered().rebuild_bloom(ids).await.unwrap();
    for id in [4, 5] {
        world.write(&format!("INSERT INTO shops VALUES ({id}, 1, 'new')")).await;
        assert_eq!(filtered_name(&world.db, id).await.unwrap().as_deref(), Some("new"));
    }
}

#[cached(name = "put", ttl = "1h", skip(db), handle = put_names)]
async fn put_name(db: &Db, id: i64) -> sqlx::Result<String> {
    query(db, NAME, id).await
}

async fn a_put_only_invalidates(world: World) {
    // Before the first load, and after it.
    for name in ["a", "b"] {
        put_names().put(&1, "put".to_owned()).await.unwrap();
        world.write(&format!("UPDATE shops SET name = '{name}'")).await;
        assert_eq!(put_name(&world.db, 1).await.unwrap(), name);
    }
}

async fn a_put_from_before_the_first_load_ends_with_it(world: World) {
    let names = Cache::builder("built").ttl(HOUR).build().unwrap();
    names.put(&1, "put".to_owned()).await.unwrap();
    assert_eq!(name(&names, &world.db, 2).await.unwrap(), "Books");
    assert_eq!(name(&names, &world.db, 1).await.unwrap(), "Tea");
}

#[cached(name = "session", ttl = "1h", handle = sessions)]
async fn session(_id: u64) -> Option<String> {
    None
}

async fn a_cache_that_runs_no_statement_takes_puts(_world: World) {
    sessions().put(&1, Some("ann".to_owned())).await.unwrap();
    assert_eq!(session(1).await.as_deref(), Some("ann"));
}
