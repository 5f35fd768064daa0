//! A value that rests on the state of a connection is shared only if its load has set that.

use database_tests::mysql::{pool, run, unhurried};
use seawall::cached;
use seawall::mysql::Db;
use sqlx::{Encode, Type};
use test_servers::MySql;

use super::world::{Loads, NAME, World, ask, hit, loaded, query};

once! {
    a_load_that_sets_its_tenant_is_cached_and_followed,
    a_connection_that_differs_from_the_pool_stores_nothing,
    a_variable_or_a_temporary_table_from_elsewhere_makes_a_value_private,
    another_time_zone_or_user_is_another_key,
    a_variable_is_not_taken_for_one_whose_name_begins_it,
    a_variable_gets_the_type_that_is_bound_each_time,
    a_statement_that_was_prepared_in_another_database_is_not_run_again,
}

const VISIBLE: &str = "SELECT name FROM shops WHERE owner = @tenant AND id >= ? ORDER BY id";

#[cached(ttl = "1h", skip(loads))]
async fn visible_to(db: &Db, loads: &Loads, tenant: i64) -> sqlx::Result<String> {
    loads.add();
    let mut transaction = db.begin().await?;
    sqlx::query("SET @tenant = ?").bind(tenant).execute(&mut *transaction).await?;
    query(&mut *transaction, VISIBLE, 0).await
}

async fn a_load_that_sets_its_tenant_is_cached_and_followed(world: World) {
    let ask = async |tenant| {
        (visible_to(&world.db, &world.loads, tenant).await.unwrap(), world.loads.take() > 0)
    };
    assert_eq!([ask(1).await, ask(2).await], [loaded("Tea"), loaded("Books,Maps")]);
    assert_eq!([ask(1).await, ask(2).await], [hit("Tea"), hit("Books,Maps")]);
    world.write("UPDATE shops SET owner = 1 WHERE id = 3").await;
    assert_eq!([ask(1).await, ask(2).await], [loaded("Tea,Maps"), loaded("Books")]);
}

async fn a_connection_that_differs_from_the_pool_stores_nothing(world: World) {
    let other = MySql::shared().create_database();
    world.write(&format!("CREATE TABLE {other}.shops SELECT 1 AS id, 'other' AS name")).await;
    let (one, db) = world.on_one_connection().await;
    let ask = async |id| (ask(&db, &world.loads, NAME, id).await.unwrap(), world.loads.take() > 0);
    // The statement is known by now, so only its connection can tell.
    assert_eq!([ask(2).await, ask(2).await], [loaded("Books"), hit("Books")]);
    for (change, name) in [
        (&*format!("USE {other}"), "other"),
        ("CREATE TEMPORARY TABLE shops SELECT 1 AS id, 'temporary' AS name", "temporary"),
        ("BEGIN; UPDATE shops SET name = 'uncommitted'", "uncommitted"),
        ("START TRANSACTION WITH CONSISTENT SNAPSHOT", "Tea"),
        ("SET autocommit = 0", "Tea"),
        ("SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED", "Tea"),
        ("SET sql_mode = 'ANSI'", "Tea"),
        ("SET time_zone = '+05:00'", "Tea"),
        ("SET collation_connection = utf8mb4_bin", "Tea"),
    ] {
        one.acquire().await.unwrap().close().await.unwrap();
        run(&one, change).await;
        assert_eq!([ask(1).await, ask(1).await], [loaded(name), loaded(name)], "{change}");
    }
    one.acquire().await.unwrap().close().await.unwrap();
    assert_eq!([ask(1).await, ask(1).await], [loaded("Tea"), hit("Tea")]);
}

async fn a_variable_or_a_temporary_table_from_elsewhere_makes_a_value_private(world: World) {
    world
        .write(
            "CREATE FUNCTION tenant() RETURNS int DETERMINISTIC RETURN @tenant;
             CREATE FUNCTION own(owner int) RETURNS int DETERMINISTIC RETURN owner = tenant();
             CREATE FUNCTION chosen() RETURNS int READS SQL DATA RETURN (SELECT id FROM choice);
             CREATE VIEW own_shops AS SELECT * FROM shops WHERE own(owner)",
        )
        .await;
    let (one, db) = world.on_one_connection().await;
    run(&one, "CREATE TEMPORARY TABLE choice SELECT 0 AS id").await;
    for sql in [
        VISIBLE,
        "SELECT name FROM shops WHERE owner = tenant() AND id >= ? ORDER BY id",
        "SELECT name FROM shops WHERE owner<@tenant+1 AND owner>@tenant-1 AND id >= ? ORDER BY id",
        "SELECT name FROM shops WHERE owner = chosen() AND id >= ? ORDER BY id",
        "SELECT name FROM own_shops WHERE id >= ? ORDER BY id",
    ] {
        for (tenant, names) in [(1, "Tea"), (2, "Books,Maps")] {
            run(&one, &format!("SET @tenant = {tenant}; UPDATE choice SET id = {tenant}")).await;
            assert_eq!(ask(&db, &world.loads, sql, 0).await.unwrap(), names, "{sql}");
        }
    }
    assert_eq!(db.stats().statements_private, 10);
}

async fn another_time_zone_or_user_is_another_key(world: World) {
    let follow = async |url: String| unhurried(pool(&url)).follow().await.unwrap();
    let user = format!("{}_admin", world.database);
    world.write(&format!("CREATE USER {user}; GRANT ALL ON *.* TO {user}")).await;
    assert_eq!(follow(world.url.clone()).await, world.db);
    assert_ne!(follow(format!("{}?timezone=%2B05:00", world.url)).await, world.db);
    assert_ne!(follow(MySql::shared().url_as(&user, &world.database)).await, world.db);
}

#[cached(ttl = "1h")]
async fn after_setting<T>(db: &Db, value: T, sql: &str) -> sqlx::Result<String>
where
    T: for<'v> Encode<'v, sqlx::MySql>
        + Type<sqlx::MySql>
        + Clone
        + Eq
        + std::hash::Hash
        + serde::Serialize
        + Send
        + Sync
        + 'static,
{
    let mut transaction = db.begin().await?;
    sqlx::query("SET @a = ?").bind(value).execute(&mut *transaction).await?;
    query(&mut *transaction, sql, 1).await
}

async fn a_variable_is_not_taken_for_one_whose_name_begins_it(world: World) {
    let (one, db) = world.on_one_connection().await;
    let sql = "SELECT name FROM shops WHERE id = @a.b AND ? > 0";
    for (id, name) in [(1, "Tea"), (2, "Books")] {
        run(&one, &format!("SET @a.b = {id}")).await;
        assert_eq!(after_setting(&db, 0, sql).await.unwrap(), name);
    }
}

async fn a_variable_gets_the_type_that_is_bound_each_time(world: World) {
    let (_, db) = world.on_one_connection().await;
    let show = |mark| format!("SELECT CAST(concat(@a, '{mark}') AS char) FROM owners WHERE id = ?");
    assert_eq!(after_setting(&db, 7, &show('!')).await.unwrap(), "7!");
    assert_eq!(after_setting(&db, "007abc".to_owned(), &show('.')).await.unwrap(), "007abc.");
}

#[cached(ttl = "1h")]
async fn first_name(db: &Db) -> sqlx::Result<String> {
    sqlx::query_scalar(FIRST_NAME).fetch_one(db).await
}

const FIRST_NAME: &str = "SELECT name FROM shops WHERE id = 1";

/// The server binds a prepared statement to the database of that moment.
async fn a_statement_that_was_prepared_in_another_database_is_not_run_again(world: World) {
    let other = MySql::shared().create_database();
    world.write(&format!("CREATE TABLE {other}.shops SELECT 1 AS id, 'other' AS name")).await;
    let (one, db) = world.on_one_connection().await;
    let through_db =
        async || [ask(&db, &world.loads, NAME, 1).await.unwrap(), first_name(&db).await.unwrap()];
    run(&one, &format!("USE {other}")).await;
    assert_eq!(query(&one, NAME, 1).await.unwrap(), "other");
    assert_eq!(query(&db, NAME, 1).await.unwrap(), "other");
    sqlx::query(FIRST_NAME).execute(&one).await.unwrap();
    sqlx::query(FIRST_NAME).execute(&db).await.unwrap();
    assert_eq!(through_db().await, ["other", "other"]);
    run(&one, &format!("USE {}", world.database)).await;
    assert_eq!(through_db().await, ["Tea", "Tea"]);
}
