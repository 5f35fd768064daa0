//! `watch`, `watch_sql`, `unwatch`, and the errors of a server that is not ready.

use std::time::Duration;

use database_tests::eventually;
use database_tests::mysql::{pool, run};
use futures_util::future::join_all;
use seawall::Mode;
use seawall::mysql::{Db, Error, unwatch, watch, watch_sql};
use sqlx::Executor;
use sqlx::mysql::MySqlPoolOptions;
use test_servers::MySql;

use super::world::{NAME, World, hear, hit, loaded};

once! {
    watching_again_ends_nothing,
    unwatch_leaves_nothing_behind,
    a_mistaken_pool_or_option_is_refused,
    a_marker_outside_innodb_is_refused_until_watch_has_run,
    a_newer_format_is_refused,
}

async fn watching_again_ends_nothing(world: World) {
    world.store(NAME).await;
    MySql::shared().run(&world.database, &watch_sql());
    watch(&world.outside).await.unwrap();
    world.db.sync().await.unwrap();
    assert_eq!(world.ask(NAME, 1).await, hit("Tea"));
    assert_eq!(world.peer().await.ask(NAME, 1).await, hit("Tea"));
}

async fn unwatch_leaves_nothing_behind(world: World) {
    for _ in 0..2 {
        unwatch(&world.outside).await.unwrap();
    }
    assert!(!MySql::shared().dump(&world.database).contains("seawall"));
    assert!(world.db.sync().await.unwrap_err().to_string().contains("seawall::mysql::watch"));
    assert!(matches!(Db::follow(pool(&world.url)).await, Err(Error::NotInstalled)));
    join_all((0..4).map(async |_| watch(&world.outside).await.unwrap())).await;
    hear(&world.db).await;
    world.assert_ends(NAME, "UPDATE shops SET name = 'new'", "new").await;
}

async fn a_mistaken_pool_or_option_is_refused(world: World) {
    let nowhere = pool(&MySql::shared().url(""));
    assert!(matches!(watch(&nowhere).await, Err(Error::NoDatabase)));
    assert!(matches!(Db::follow(nowhere).await, Err(Error::NoDatabase)));
    let hasty = Db::builder(pool(&world.url)).max_lag(Duration::from_millis(50)).follow().await;
    assert!(matches!(hasty, Err(Error::InvalidOption(_))));
    for (change, setting) in
        [("SET sql_log_bin = 0", "sql_log_bin"), ("SET autocommit = 0", "autocommit")]
    {
        let changed = MySqlPoolOptions::new().after_connect(move |connection, _| {
            Box::pin(async move { connection.execute(change).await.map(drop) })
        });
        let error = Db::follow(changed.connect_lazy(&world.url).unwrap()).await.unwrap_err();
        assert!(matches!(&error, Error::Settings(text) if text.contains(setting)), "{error}");
    }
}

async fn a_marker_outside_innodb_is_refused_until_watch_has_run(world: World) {
    run(&world.outside, "ALTER TABLE seawall_marker ENGINE = MyISAM").await;
    assert!(matches!(Db::follow(pool(&world.url)).await, Err(Error::NotInstalled)));
    watch(&world.outside).await.unwrap();
    Db::follow(pool(&world.url)).await.unwrap();
}

async fn a_newer_format_is_refused(world: World) {
    run(&world.outside, "ALTER TABLE seawall_marker COMMENT = 'seawall 2'").await;
    assert!(matches!(Db::follow(pool(&world.url)).await, Err(Error::NewerFormat(2))));
    assert!(matches!(watch(&world.outside).await, Err(Error::NewerFormat(2))));
}

/// What `follow` says of the server's settings.
async fn wrong_settings(server: &MySql, database: &str) -> String {
    watch(&pool(&server.url(database))).await.unwrap();
    match Db::follow(pool(&server.url(database))).await {
        Err(Error::Settings(fixes)) => fixes,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn a_binlog_that_is_off_or_filtered_is_refused() {
    let _guard = seawall::testing::isolate();
    for (setting, name) in [
        ("log_bin=OFF", "log_bin"),
        ("binlog_ignore_db=shop", "binlog-ignore-db"),
        ("binlog_do_db=other", "binlog-do-db"),
    ] {
        let server = MySql::with_settings(&[setting]);
        server.run("", "CREATE DATABASE shop");
        let fixes = wrong_settings(&server, "shop").await;
        assert!(fixes.contains(name), "{fixes}");
    }
}

#[tokio::test]
async fn a_wrong_setting_or_a_replica_is_refused_with_the_statements_that_mend_it() {
    let server = MySql::start();
    let world = World::on(&server, Mode::Tiered).await;
    a_replica_is_refused(&server, &world).await;
    wrong_settings_are_refused(&server, &world).await;
    a_spell_under_a_wrong_setting_ends_every_entry(&server, &world).await;
}

async fn a_replica_is_refused(primary: &MySql, world: &World) {
    let replica = primary.replica();
    let follow = async || Db::follow(pool(&replica.url(&world.database))).await;
    let error = follow().await.unwrap_err();
    assert!(matches!(error, Error::Replica), "{error}");
    for half in ["SET GLOBAL read_only = OFF", "STOP REPLICA; SET GLOBAL read_only = ON"] {
        replica.run("", half);
        assert!(matches!(follow().await, Err(Error::Replica)), "{half}");
    }
    replica.run("", "START REPLICA");
    replica.run("", error.to_string().split_once("run: ").unwrap().1);
    assert_ne!(follow().await.unwrap(), world.db);
}

async fn wrong_settings_are_refused(server: &MySql, world: &World) {
    let mut settings = vec!["binlog_format = MIXED", "binlog_row_image = MINIMAL"];
    // MariaDB always orders its commits.
    settings.extend((!server.is_mariadb()).then_some("binlog_order_commits = OFF"));
    server.run("", &format!("SET GLOBAL {}", settings.join(", GLOBAL ")));
    let fixes = wrong_settings(server, &world.database).await;
    assert_eq!(fixes.split("; ").count(), settings.len(), "{fixes}");
    for fix in fixes.split("; ") {
        server.run("", fix.strip_prefix("run ").unwrap().split(", and").next().unwrap());
    }
    assert_eq!(Db::follow(pool(&world.url)).await.unwrap(), world.db);
}

/// While a setting is wrong the binlog may miss a write, as it does here.
async fn a_spell_under_a_wrong_setting_ends_every_entry(server: &MySql, world: &World) {
    for (name, wrong, right, words) in [
        ("replicated", "read_only = ON", "read_only = OFF", "read-only"),
        ("unlogged", "binlog_format = STATEMENT", "binlog_format = 'ROW'", "binlog_format"),
    ] {
        world.store(NAME).await;
        world.ask(NAME, 2).await;
        server.run("", &format!("SET GLOBAL {wrong}"));
        let is_refused =
            async || world.db.sync().await.is_err_and(|it| it.to_string().contains(words));
        eventually("a poll to fail", is_refused).await;
        let write = format!("SET sql_log_bin = 0; UPDATE shops SET name = '{name}'");
        server.run(&world.database, &format!("{write}; SET GLOBAL {right}"));
        hear(&world.db).await;
        assert_eq!(world.ask(NAME, 1).await, loaded(name));
        assert_eq!(world.peer().await.ask(NAME, 2).await, loaded(name));
    }
}
