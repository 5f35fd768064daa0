//! `watch`, `watch_sql`, `unwatch`, and the errors of a database that is not ready.

use std::time::Duration;

use database_tests::postgres::{pool, run};
use futures_util::future::join_all;
use seawall::postgres::{Db, Error, unwatch, watch, watch_sql};
use test_servers::Postgres;

use super::dialect::TABLES;
use super::world::{NAME, World, hit, loaded};

once! {
    watching_again_ends_nothing_and_finds_new_keys,
    names_are_text,
    unwatch_leaves_nothing_behind,
}

async fn watching_again_ends_nothing_and_finds_new_keys(world: World) {
    world.ask(NAME, 1).await;
    Postgres::shared().run(&world.database, &watch_sql(["shops", "owners"]));
    world.watch(&["shops"]).await;
    assert_eq!(world.ask(NAME, 1).await, hit("Tea"));
    world.write("CREATE INDEX ON shops (name)").await;
    let whole_tables = async || {
        world
            .db
            .explain("SELECT id FROM shops WHERE name = $1")
            .await
            .unwrap()
            .whole_tables()
            .count()
    };
    assert_eq!(whole_tables().await, 1);
    world.watch(&["shops"]).await;
    assert_eq!(whole_tables().await, 0);
}

async fn names_are_text(world: World) {
    let odd = "a'b\"; DROP TABLE shops; --$seawall$ %s \\";
    let quoted = format!("\"{}\"", odd.replace('"', "\"\""));
    world
        .write(&format!(
            "CREATE TABLE {quoted} ({quoted} int PRIMARY KEY, name text); CREATE SCHEMA \"My Sales\";
             CREATE TABLE \"My Sales\".\"Order Items\" (); CREATE TABLE notes (); CREATE VIEW v AS SELECT 1"
        ))
        .await;
    world
        .watch(&[odd, "My Sales.Order Items", "\"My Sales\".\"Order Items\"", " NOTES\r", ""])
        .await;
    let sql = format!("SELECT name FROM {quoted} WHERE {quoted} = $1");
    world.ask(&sql, 1).await;
    world
        .write(&format!("INSERT INTO {quoted} VALUES (1, 'a'); INSERT INTO notes DEFAULT VALUES"))
        .await;
    assert_eq!(world.ask(&sql, 1).await, loaded("a"));
    assert_eq!(world.db.stats().statements_by_rows, 2);
    for name in [
        "shop",
        "v",
        "a.b.c.d",
        "\"",
        "shops; SELECT 1",
        "a\0b",
        "seawall.changes",
        "nowhere.shops",
    ] {
        let error = watch(&world.outside, [name]).await.unwrap_err();
        assert!(matches!(&error, Error::NoSuchTable(given) if given == name), "{name}: {error}");
    }
}

async fn unwatch_leaves_nothing_behind(world: World) {
    world.ask(NAME, 1).await;
    unwatch(&world.outside, ["shops"]).await.unwrap();
    world.write("UPDATE shops SET name = 'new'").await;
    assert_eq!(world.ask(NAME, 1).await, loaded("new"));
    for _ in 0..2 {
        unwatch(&world.outside, ["shops", "owners"]).await.unwrap();
    }
    assert!(!Postgres::shared().dump(&world.database).contains("seawall"));
    assert!(world.db.sync().await.unwrap_err().to_string().contains("seawall::postgres::watch"));
}

#[tokio::test]
async fn an_ordinary_owner_can_watch_and_each_error_names_its_fix() {
    let _guard = seawall::testing::isolate();
    let server = Postgres::start();
    server.run(
        "postgres",
        "CREATE ROLE keeper LOGIN; CREATE ROLE \"App\" LOGIN; CREATE DATABASE shop OWNER keeper",
    );
    let [keeper, app] = ["keeper", "App"].map(|role| pool(&server.url_as(role, "shop")));
    run(&keeper, &format!("{TABLES} GRANT ALL ON shops, owners TO \"App\"")).await;
    let follow = async |pool| Db::follow(pool).await.map_err(|error| error.to_string());
    assert!(follow(app.clone()).await.unwrap_err().contains("call `seawall::postgres::watch`"));
    assert!(matches!(watch(&app, ["shops"]).await, Err(Error::NotOwner(_))));

    join_all((0..4).map(async |_| watch(&keeper, ["shops"]).await.unwrap())).await;
    let error = follow(app.clone()).await.unwrap_err();
    run(&keeper, error.split_once("run: ").unwrap().1).await;
    let db = follow(app.clone()).await.unwrap();
    assert!(matches!(watch(&app, ["owners"]).await, Err(Error::NotOwner(_))));
    sqlx::query("UPDATE shops SET name = 'new'").execute(&db).await.unwrap();
    assert_eq!(db.stats().changes, 1);

    let standby = server.standby();
    let on_standby = pool(&standby.url("shop"));
    assert!(follow(on_standby.clone()).await.unwrap_err().contains("point it at the primary"));
    assert!(matches!(watch(&on_standby, ["shops"]).await, Err(Error::Standby)));
    let hasty = Db::builder(app).max_lag(Duration::from_millis(50)).follow().await;
    assert!(matches!(hasty, Err(Error::InvalidOption(_))));
}

#[tokio::test]
async fn an_old_server_and_a_newer_format_are_refused() {
    let world = World::new(seawall::Mode::Memory).await;
    world
        .write(
            "CREATE FUNCTION public.current_setting(text) RETURNS text LANGUAGE sql AS $$ SELECT '130021' $$;
             CREATE OR REPLACE FUNCTION seawall.version() RETURNS int LANGUAGE sql AS 'SELECT 2'",
        )
        .await;
    let as_if_old = pool(&format!("{}?options=-c%20search_path%3Dpublic,pg_catalog", world.url));
    let error = Db::follow(as_if_old).await.unwrap_err().to_string();
    assert_eq!(error, "PostgreSQL 13 is not supported; upgrade the server to 14 or later");
    assert!(matches!(Db::follow(pool(&world.url)).await, Err(Error::NewerFormat(2))));
}

#[tokio::test]
async fn writes_outlast_the_login_that_ran_watch() {
    let server = Postgres::start();
    server.run("postgres", "CREATE ROLE keeper LOGIN; CREATE ROLE ann LOGIN IN ROLE keeper; CREATE DATABASE shop OWNER keeper");
    let [keeper, ann] = ["keeper", "ann"].map(|role| pool(&server.url_as(role, "shop")));
    run(&keeper, TABLES).await;
    watch(&keeper, ["owners"]).await.unwrap();
    watch(&ann, ["shops"]).await.unwrap();
    server.run("postgres", "REVOKE keeper FROM ann");
    let db = Db::follow(keeper).await.unwrap();
    sqlx::query("UPDATE shops SET name = 'new'").execute(&db).await.unwrap();
    assert_eq!(db.stats().changes, 1);
}

#[tokio::test]
async fn a_migration_deadlocks_no_writer() {
    let server = Postgres::with_settings(&["deadlock_timeout=100ms"]);
    let pool = pool(&server.url("postgres"));
    run(&pool, TABLES).await;
    let until_waiting = async |count: i64| {
        let sql = "SELECT count(*) FROM pg_locks WHERE NOT granted";
        let is_waiting = async || server.run("postgres", sql) == count.to_string();
        database_tests::eventually("a lock to be waited for", is_waiting).await;
    };
    let [mut first, mut second] = [pool.begin().await.unwrap(), pool.begin().await.unwrap()];
    sqlx::query("UPDATE shops SET name = 'a' WHERE id = 1").execute(&mut *first).await.unwrap();
    sqlx::query("UPDATE owners SET note = 'b'").execute(&mut *second).await.unwrap();
    let migrator = pool.clone();
    let migration =
        tokio::spawn(async move { run(&migrator, &watch_sql(["shops", "owners"])).await });
    until_waiting(1).await;
    let write = async {
        sqlx::query("UPDATE shops SET name = 'b' WHERE id = 2")
            .execute(&mut *second)
            .await
            .unwrap();
        second.commit().await.unwrap();
    };
    let release = async {
        until_waiting(2).await;
        first.commit().await.unwrap();
    };
    tokio::join!(write, release);
    migration.await.unwrap();
    assert_eq!(
        server.run("postgres", "SELECT deadlocks FROM pg_stat_database WHERE datname = 'postgres'"),
        "0"
    );
    assert!(
        Db::follow(pool).await.unwrap().explain(super::world::EMAIL).await.unwrap().is_followed()
    );
}
