//! `depends_on_row` and `depends_on_table`, for a body that reads through another driver.

use seawall::cached;
use sqlx::pool::PoolOptions;

use super::dialect::{self, Db, Error, unhurried};
use super::world::{NAME, World, hit, loaded, query};

everywhere! { a_declared_row_is_followed_also_if_it_is_named_late, }

once! {
    what_is_no_key_gives_the_table,
    it_waits_for_no_connection_of_the_pool,
    a_mistake_is_an_error_and_stores_nothing,
}

#[cached(ttl = "1h", skip(world, between))]
async fn declared(world: &World, column: &str, between: &str) -> sqlx::Result<String> {
    world.loads.add();
    let name = query(&world.outside, NAME, 1).await?;
    if !between.is_empty() {
        world.write(between).await;
    }
    let qualified = format!(" {}.shops\r\n", dialect::SCHEMA.unwrap_or(&world.database));
    match column {
        "" => world.db.depends_on_table("shops").await?,
        "id as text" => world.db.depends_on_row("shops", "id", dialect::ONE_AS_TEXT).await?,
        _ => world.db.depends_on_row(&qualified, column, 1_i64).await?,
    }
    Ok(name)
}

impl World {
    async fn declared(&self, column: &str, between: &str) -> (String, bool) {
        (declared(self, column, between).await.unwrap(), self.loads.take() > 0)
    }
}

async fn a_declared_row_is_followed_also_if_it_is_named_late(world: World) {
    assert_eq!(
        world.declared("id", "UPDATE shops SET name = 'a' WHERE id = 1").await,
        loaded("Tea")
    );
    assert_eq!(world.declared("id", "UPDATE shops SET name = 'b' WHERE id = 2").await, loaded("a"));
    assert_eq!(world.declared("id", "").await, hit("a"));
    world.write("UPDATE shops SET name = 'c' WHERE id = 1").await;
    assert_eq!(world.declared("id", "").await, loaded("c"));
}

async fn what_is_no_key_gives_the_table(world: World) {
    for column in ["", "name", "id as text"] {
        assert_eq!(world.declared(column, "").await, loaded("Tea"));
        assert_eq!(world.declared(column, "").await, hit("Tea"));
        world.write("UPDATE shops SET name = concat(name, '!') WHERE id = 3").await;
        assert_eq!(world.declared(column, "").await, loaded("Tea"));
    }
}

#[cached(name = "mistaken", ttl = "1h", handle = mistakes)]
async fn mistaken(db: &Db, table: &str, column: &str) -> String {
    db.depends_on_row(table, column, 1).await.as_ref().map_err(Error::to_string).unwrap_err()
}

async fn a_mistake_is_an_error_and_stores_nothing(world: World) {
    world.write(dialect::NOTES).await;
    for (table, column, words) in [
        ("notes", "id", dialect::WHY_NOT_NOTES),
        ("shops; DROP TABLE shops", "id", "there is no table"),
        ("shops", "id = 1 OR true", "has no column"),
    ] {
        assert!(mistaken(&world.db, table, column).await.contains(words));
        assert_eq!(mistakes().peek(&(&world.db, table, column)).await, None);
    }
}

#[cached(ttl = "1h")]
async fn declared_in_transaction(db: &Db) -> sqlx::Result<()> {
    let _transaction = db.begin().await?;
    Ok(db.depends_on_row("shops", "id", dialect::DECLARED_IDS).await?)
}

async fn it_waits_for_no_connection_of_the_pool(world: World) {
    let pool = PoolOptions::new().max_connections(1).connect_lazy(&world.url);
    let db = unhurried(pool.unwrap()).follow().await.unwrap();
    declared_in_transaction(&db).await.unwrap();
}
