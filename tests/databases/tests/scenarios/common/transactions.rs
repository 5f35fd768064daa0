//! A transaction caches as usual, until it may see something that others don't.

use seawall::{Cache, cached};
use sqlx::Executor;
use sqlx::pool::PoolOptions;

use super::dialect::{self, Connection, Db, Driver, Transaction, begin_read_committed, unhurried};
use super::world::{Loads, NAME, World, hit, loaded, query};

everywhere! {
    it_caches_until_it_has_written,
    a_commit_is_seen_at_once,
}

once! {
    an_executor_of_any_type_is_taken_for_the_worst,
    a_transaction_that_no_type_shows_stores_nothing,
    a_load_may_have_a_snapshot_of_its_own,
    it_needs_no_second_connection_of_the_pool,
    a_first_write_inside_a_load_is_not_shared,
}

#[cached(ttl = "1h", skip(transaction, loads))]
async fn name_in(transaction: &mut Transaction, loads: &Loads) -> sqlx::Result<String> {
    loads.add();
    query(&mut **transaction, NAME, 1).await
}

impl World {
    pub async fn name_in(&self, transaction: &mut Transaction) -> (String, bool) {
        (name_in(transaction, &self.loads).await.unwrap(), self.loads.take() > 0)
    }
}

async fn it_caches_until_it_has_written(world: World) {
    let mut transaction = begin_read_committed(&world.db).await;
    assert_eq!(world.name_in(&mut transaction).await, loaded("Tea"));
    transaction.execute("SELECT 1").await.unwrap();
    assert_eq!(world.name_in(&mut transaction).await, hit("Tea"));
    transaction.execute("UPDATE shops SET name = 'uncommitted'").await.unwrap();
    // In another task, where only the argument itself can tell.
    let loads = world.loads.clone();
    let moved = async move { (name_in(&mut transaction, &loads).await.unwrap(), transaction) };
    let (name, mut transaction) = tokio::spawn(moved).await.unwrap();
    assert_eq!(name, "uncommitted");
    assert_eq!(world.name_in(&mut transaction).await, loaded("uncommitted"));
    transaction.rollback().await.unwrap();
    assert_eq!(world.name_in(&mut world.db.begin().await.unwrap()).await, hit("Tea"));
}

async fn a_commit_is_seen_at_once(world: World) {
    world.write(dialect::WIPE).await;
    for (write, name) in [("UPDATE shops SET name = 'new'", "new"), ("SELECT wipe()", "")] {
        let before = world.ask(NAME, 1).await.0;
        let mut transaction = world.db.begin().await.unwrap();
        transaction.execute(write).await.unwrap();
        assert_eq!(world.ask(NAME, 1).await, hit(&before));
        transaction.commit().await.unwrap();
        assert_eq!(world.ask(NAME, 1).await, loaded(name));
    }
}

#[cached(ttl = "1h", skip(executor))]
async fn name_through(executor: impl Executor<'_, Database = Driver>) -> sqlx::Result<String> {
    query(executor, NAME, 1).await
}

#[cached(cache = names, skip(connection))]
async fn name_on(
    names: &Cache<i64, String>,
    connection: &mut Connection,
    id: i64,
) -> sqlx::Result<String> {
    query(connection, NAME, id).await
}

async fn an_executor_of_any_type_is_taken_for_the_worst(world: World) {
    let names = Cache::local().ttl(database_tests::HOUR).build().unwrap();
    let mut transaction = begin_read_committed(&world.db).await;
    assert_eq!(name_through(&world.db).await.unwrap(), "Tea");
    assert_eq!(name_through(&mut *transaction).await.unwrap(), "Tea");
    assert_eq!(name_on(&names, &mut transaction, 1).await.unwrap(), "Tea");
    assert!(names.peek(&1).await.is_some());
    transaction.execute("UPDATE shops SET name = 'uncommitted'").await.unwrap();
    let moved = tokio::spawn(async move {
        assert_eq!(name_on(&names, &mut transaction, 1).await.unwrap(), "uncommitted");
        assert_eq!(name_through(&mut *transaction).await.unwrap(), "uncommitted");
    });
    moved.await.unwrap();
    assert_eq!(name_through(&world.db).await.unwrap(), "Tea");
}

struct Request(tokio::sync::Mutex<Transaction>);

#[cached(ttl = "1h", skip(request))]
async fn name_for(request: &Request, is_tracked: bool) -> sqlx::Result<String> {
    let read = async { query(&mut **request.0.lock().await, NAME, 1).await };
    if is_tracked { read.await } else { seawall::untracked(read).await }
}

#[cached(ttl = "1h", skip(request))]
async fn page_for(request: &Request, is_tracked: bool) -> sqlx::Result<String> {
    seawall::untracked(name_for(request, is_tracked)).await
}

async fn a_transaction_that_no_type_shows_stores_nothing(world: World) {
    for is_tracked in [true, false] {
        let mut transaction = world.db.begin().await.unwrap();
        transaction.execute("UPDATE shops SET name = 'uncommitted'").await.unwrap();
        assert_eq!(
            page_for(&Request(transaction.into()), is_tracked).await.unwrap(),
            "uncommitted"
        );
        let request = Request(world.db.begin().await.unwrap().into());
        assert_eq!(page_for(&request, is_tracked).await.unwrap(), "Tea");
    }
}

#[cached(ttl = "1h", skip(loads, between))]
async fn in_one_snapshot(
    db: &Db,
    loads: &Loads,
    between: impl Future<Output = ()>,
) -> sqlx::Result<String> {
    loads.add();
    let mut transaction = db.begin_with(dialect::BEGIN_WITH_SNAPSHOT).await?;
    query(&mut *transaction, NAME, 2).await?;
    between.await;
    query(&mut *transaction, NAME, 1).await
}

async fn a_load_may_have_a_snapshot_of_its_own(world: World) {
    let ask = async |write: &str| {
        let name = in_one_snapshot(&world.db, &world.loads, world.write(write)).await.unwrap();
        (name, world.loads.take() > 0)
    };
    assert_eq!(ask("UPDATE shops SET name = 'new' WHERE id = 1").await, loaded("Tea"));
    assert_eq!(ask("SELECT 1").await, loaded("new"));
    assert_eq!(ask("SELECT 1").await, hit("new"));
}

async fn it_needs_no_second_connection_of_the_pool(world: World) {
    let pool = PoolOptions::new().max_connections(1).connect_lazy(&world.url);
    let db = unhurried(pool.unwrap()).follow().await.unwrap();
    let mut transaction = db.begin().await.unwrap();
    assert_eq!(world.name_in(&mut transaction).await, loaded("Tea"));
    transaction.execute("SAVEPOINT earlier; ").await.unwrap();
    assert!(transaction.execute("SELECT nothing").await.is_err());
    transaction.execute("ROLLBACK TO earlier").await.unwrap();
    transaction.execute("UPDATE shops SET name = 'new'").await.unwrap();
    transaction.commit().await.unwrap();
    assert_eq!(world.name_in(&mut db.begin().await.unwrap()).await, loaded("new"));
}

#[cached(name = "first_write", ttl = "1h", skip(transaction), handle = first_writes)]
async fn first_write(transaction: &mut Transaction, sql: &str) -> sqlx::Result<String> {
    query(transaction, sql, 9).await
}

async fn a_first_write_inside_a_load_is_not_shared(world: World) {
    world.write(dialect::ADD_SHOP).await;
    for sql in dialect::ADDITIONS {
        let mut transaction = world.db.begin().await.unwrap();
        assert_eq!(first_write(&mut transaction, sql).await.unwrap(), "uncommitted");
        transaction.rollback().await.unwrap();
        assert_eq!(first_writes().peek(sql).await, None);
    }
}
