//! An entry ends when its rows change, and only then.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::TryStreamExt;
use futures_util::future::join;
use seawall::{cached, cached_batch};
use sqlx::{AssertSqlSafe, Executor, QueryBuilder};
use tokio::sync::Barrier;

use super::dialect::{self, DatabaseServer, Db, TABLES, pool, run, unhurried, watch_and_follow};
use super::world::{
    EMAIL, Loads, NAME, OWNER, SHOPS_OF, World, ask, hit, insert_shops, loaded, query,
};

everywhere! {
    an_entry_follows_its_row_and_those_joined_to_it,
    a_list_follows_rows_that_come_move_and_go,
    a_write_through_the_db_is_seen_at_once,
    a_load_that_a_write_overtakes_is_not_stored,
    a_caller_after_a_write_does_not_share_an_older_load,
    outer_entries_inherit_the_rows,
    a_batch_follows_all_of_its_rows,
    two_databases_share_nothing,
}

once! {
    a_write_through_one_db_is_seen_through_another,
    streams_and_built_queries_are_followed,
    bulk_writes_and_truncation_end_the_tables_entries,
    entries_end_with_their_db,
}

async fn an_entry_follows_its_row_and_those_joined_to_it(world: World) {
    assert_eq!(world.ask(EMAIL, 1).await, loaded("ann@example.com"));
    assert_eq!(world.ask(EMAIL, 2).await, loaded("bo@example.com"));
    world.write("UPDATE owners SET email = 'ann@example.org' WHERE id = 1").await;
    assert_eq!(world.ask(EMAIL, 1).await, loaded("ann@example.org"));
    assert_eq!(world.ask(EMAIL, 1).await, hit("ann@example.org"));
    assert_eq!(world.ask(EMAIL, 2).await, hit("bo@example.com"));
    world.write("UPDATE shops SET owner = 2 WHERE id = 1").await;
    assert_eq!(world.ask(EMAIL, 1).await, loaded("bo@example.com"));
    world.write("BEGIN; DELETE FROM owners; ROLLBACK").await;
    assert_eq!(world.ask(EMAIL, 1).await, hit("bo@example.com"));
}

async fn a_list_follows_rows_that_come_move_and_go(world: World) {
    assert_eq!(world.ask(NAME, 4).await, loaded(""));
    for (write, first, second) in [
        ("INSERT INTO shops VALUES (4, 1, 'Hats')", "Tea,Hats", "Books,Maps"),
        ("UPDATE shops SET owner = 1 WHERE id = 3", "Tea,Maps,Hats", "Books"),
        ("DELETE FROM owners WHERE id = 2", "Tea,Maps,Hats", ""),
    ] {
        world.ask(SHOPS_OF, 1).await;
        world.ask(SHOPS_OF, 2).await;
        world.write(write).await;
        assert_eq!(world.ask(SHOPS_OF, 1).await.0, first);
        assert_eq!(world.ask(SHOPS_OF, 2).await.0, second);
    }
    assert_eq!(world.ask(NAME, 4).await, loaded("Hats"));
}

async fn a_write_through_the_db_is_seen_at_once(world: World) {
    world.write(dialect::RENAMERS).await;
    for (name, write) in dialect::RENAMINGS {
        world.ask(NAME, 1).await;
        assert_eq!(world.db.fetch_optional(AssertSqlSafe(write)).await.is_err(), name == "error");
        assert_eq!(world.ask(NAME, 1).await, loaded(name));
    }
}

async fn a_write_through_one_db_is_seen_through_another(world: World) {
    let writer = unhurried(pool(&world.url)).follow().await.unwrap();
    assert_eq!(writer, world.db);
    world.ask(NAME, 1).await;
    writer.execute("UPDATE shops SET name = 'new'").await.unwrap();
    assert_eq!(world.ask(NAME, 1).await, loaded("new"));
}

/// With a gate, it waits there twice after its query.
#[cached(ttl = "1h", skip(gate))]
async fn gated_name(db: &Db, gate: Option<Arc<Barrier>>) -> sqlx::Result<String> {
    let name = query(db, NAME, 1).await?;
    for gate in [&gate, &gate].into_iter().flatten() {
        gate.wait().await;
    }
    Ok(name)
}

async fn a_load_that_a_write_overtakes_is_not_stored(world: World) {
    let gate = Arc::new(Barrier::new(2));
    let write = async {
        gate.wait().await;
        world.write("UPDATE shops SET name = 'new'").await;
        gate.wait().await;
    };
    assert_eq!(join(gated_name(&world.db, Some(gate.clone())), write).await.0.unwrap(), "Tea");
    assert_eq!(gated_name(&world.db, None).await.unwrap(), "new");
    let peer = world.peer().await;
    assert_eq!(peer.process.run(gated_name(&peer.db, None)).await.unwrap(), "new");
}

async fn a_caller_after_a_write_does_not_share_an_older_load(world: World) {
    let gate = Arc::new(Barrier::new(2));
    let later = async {
        gate.wait().await;
        world.db.execute("UPDATE shops SET name = 'new'").await.unwrap();
        join(gated_name(&world.db, None), gate.wait()).await.0
    };
    assert_eq!(join(gated_name(&world.db, Some(gate.clone())), later).await.1.unwrap(), "new");
}

struct Service {
    db: Db,
    loads: Loads,
}

impl Service {
    #[cached(ttl = "1h", skip(self))]
    async fn card(&self, id: i64) -> sqlx::Result<String> {
        self.loads.add();
        let (db, inner) = (self.db.clone(), Loads::default());
        let email = tokio::spawn(async move { ask(&db, &inner, EMAIL, id).await });
        Ok(format!(
            "{} {}",
            ask(&self.db, &Loads::default(), NAME, id).await?,
            email.await.unwrap()?
        ))
    }
}

async fn outer_entries_inherit_the_rows(world: World) {
    let service = Service { db: world.db.clone(), loads: Loads::default() };
    // One input is a hit, and the other a load.
    world.ask(NAME, 1).await;
    assert_eq!(service.card(1).await.unwrap(), "Tea ann@example.com");
    world.write("UPDATE shops SET name = 'Coffee' WHERE id = 1").await;
    assert_eq!(service.card(1).await.unwrap(), "Coffee ann@example.com");
    world.write("UPDATE owners SET email = 'a' WHERE id = 1").await;
    assert_eq!(service.card(1).await.unwrap(), "Coffee a");
    service.loads.take();
    world.write("UPDATE owners SET email = 'b' WHERE id = 2").await;
    assert_eq!((service.card(1).await.unwrap().as_str(), service.loads.take()), ("Coffee a", 0));
}

#[cached(name = "shop_name", ttl = "1h", skip(loads), handle = shop_names)]
async fn shop_name(db: &Db, loads: &Loads, id: i32) -> sqlx::Result<Option<String>> {
    loads.add();
    sqlx::query_scalar(NAME).bind(id).fetch_optional(db).await
}

#[cached_batch(shop_names, keys = ids, skip(loads))]
async fn many_names(db: &Db, loads: &Loads, ids: &[i32]) -> sqlx::Result<HashMap<i32, String>> {
    loads.add();
    Ok(dialect::names_of(ids).build_query_as().fetch_all(db).await?.into_iter().collect())
}

async fn a_batch_follows_all_of_its_rows(world: World) {
    let World { db, loads, .. } = &world;
    // The second has a list that its records share, and the third too many keys to hash.
    for (first, count) in [(10, 5), (100, 200), (1_000, 2_100)] {
        let ids: Vec<i32> = (first..first + count).collect();
        assert!(many_names(db, loads, &ids).await.unwrap().is_empty());
        loads.take();
        world.write(&format!("UPDATE shops SET name = '{first}' WHERE id = 1")).await;
        assert_eq!(shop_name(db, loads, first + 1).await.unwrap(), None);
        assert_eq!(loads.take(), u32::from(count > 2_048));
        world.write(&format!("INSERT INTO shops VALUES ({first}, 1, 'new')")).await;
        assert_eq!(shop_name(db, loads, first).await.unwrap().as_deref(), Some("new"));
    }
}

async fn two_databases_share_nothing(world: World) {
    let server = DatabaseServer::shared();
    let url = server.url(&server.create_database());
    run(&pool(&url), &format!("{TABLES} UPDATE shops SET name = 'other'")).await;
    let other = watch_and_follow(&url).await;
    assert_eq!(world.ask(NAME, 1).await, loaded("Tea"));
    assert_eq!(ask(&other, &Loads::default(), NAME, 1).await.unwrap(), "other");
    other.execute("UPDATE shops SET name = 'again'").await.unwrap();
    assert_eq!(ask(&other, &Loads::default(), NAME, 1).await.unwrap(), "again");
    assert_eq!(world.ask(NAME, 1).await, hit("Tea"));
}

#[cached(ttl = "1h", skip(loads))]
async fn first_of(db: &Db, loads: &Loads, ids: Vec<i32>) -> sqlx::Result<Option<String>> {
    loads.add();
    let mut builder = QueryBuilder::new("SELECT name FROM shops WHERE id IN (");
    let mut list = builder.separated(", ");
    ids.iter().for_each(|id| _ = list.push_bind(*id));
    builder.push(") ORDER BY id").build_query_scalar().fetch(db).try_next().await
}

async fn streams_and_built_queries_are_followed(world: World) {
    let first = async || first_of(&world.db, &world.loads, vec![0, 2, 3]).await.unwrap().unwrap();
    assert_eq!(first().await, "Books");
    world.write("DELETE FROM shops WHERE id = 1").await;
    assert_eq!((first().await.as_str(), world.loads.take()), ("Books", 1));
    world.write("INSERT INTO shops VALUES (0, 1, 'Zero')").await;
    assert_eq!(first().await, "Zero");
}

async fn bulk_writes_and_truncation_end_the_tables_entries(world: World) {
    world.ask(OWNER, 1).await;
    world.ask(NAME, 3_000).await;
    world.write(&insert_shops(10..=3_000)).await;
    assert_eq!(world.ask(NAME, 3_000).await, loaded("many"));
    world.write("TRUNCATE shops").await;
    assert_eq!(world.ask(NAME, 3_000).await, loaded(""));
    assert_eq!(world.ask(OWNER, 1).await, hit("ann@example.com"));
}

async fn entries_end_with_their_db(world: World) {
    let peer = world.peer().await;
    let card = async |db| {
        let service = Service { db, loads: Loads::default() };
        peer.process.run(service.card(1)).await.unwrap()
    };
    let follow = async || peer.process.run(unhurried(pool(&world.url)).follow()).await.unwrap();
    drop(peer.db);
    assert_eq!(card(follow().await).await, "Tea ann@example.com");
    world.write("UPDATE shops SET name = 'new'").await;
    assert_eq!(card(follow().await).await, "new ann@example.com");
}
