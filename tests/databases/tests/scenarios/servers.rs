//! Crashes, failovers, copies, standbys and a pooler.

use database_tests::eventually;
use database_tests::postgres::{pool, run, unhurried};
use seawall::Mode;
use seawall::postgres::{Db, watch};
use sqlx::Executor;
use test_servers::{PgBouncer, Postgres, Proxy};

use crate::world::{EMAIL, NAME, World, ask, hit, loaded};

async fn hear(db: &Db) {
    eventually("a poll", async || db.sync().await.is_ok()).await;
}

#[tokio::test]
async fn a_crash_ends_every_entry() {
    let mut server = Postgres::start();
    let world = World::on(&server, Mode::Tiered).await;
    world.ask(NAME, 1).await;
    run(&world.outside, "UPDATE shops SET name = 'unheard'").await;
    server.restart();
    hear(&world.db).await;
    assert_eq!(world.ask(NAME, 1).await, loaded("unheard"));
    assert_eq!(world.peer().await.ask(NAME, 1).await, hit("unheard"));
    world.write("UPDATE shops SET name = 'after'").await;
    assert_eq!(world.ask(NAME, 1).await, loaded("after"));
}

#[tokio::test]
async fn after_a_failover_nothing_from_the_old_primary_is_stored() {
    let old = Postgres::start();
    let world = World::on(&old, Mode::Tiered).await;
    let (new, proxy) = (old.standby(), Proxy::to(old.port));
    let url = world.url.replace(&old.port.to_string(), &proxy.port.to_string());
    let peer = world.peer_on(unhurried(pool(&url))).await;
    peer.ask(NAME, 2).await;
    new.promote();
    new.run(&world.database, "UPDATE shops SET name = 'promoted'");
    proxy.redirect(new.port);
    // Only the follower's connection ends, so the pool keeps those to the old primary.
    let end_polls = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                     WHERE query LIKE '%READ ONLY; SET LOCAL%' AND pid <> pg_backend_pid()";
    old.run(&world.database, end_polls);
    eventually("the new epoch", async || {
        peer.db.sync().await.is_ok() && peer.db.stats().resets == 1
    })
    .await;
    assert_eq!(peer.ask(NAME, 2).await, loaded("Books"));
    eventually("a hit", async || !peer.ask(NAME, 2).await.1).await;
    assert_eq!(peer.ask(NAME, 2).await, hit("promoted"));
}

#[tokio::test]
async fn a_restored_dump_is_another_database() {
    let (server, world) = (Postgres::shared(), World::new(Mode::Tiered).await);
    let dump = server.dump(&world.database);
    world.write("UPDATE shops SET name = 'since'").await;
    world.ask(NAME, 1).await;
    let copy = server.create_database();
    server.run(&copy, &dump);
    let copy = unhurried(pool(&server.url(&copy))).follow().await.unwrap();
    assert_eq!(ask(&copy, &world.loads, NAME, 1).await.unwrap(), "Tea");
    copy.execute("UPDATE shops SET name = 'copy'").await.unwrap();
    assert_eq!(ask(&copy, &world.loads, NAME, 1).await.unwrap(), "copy");

    server.run(
        &world.database,
        &format!("DROP SCHEMA seawall CASCADE; DROP TABLE shops, owners;\n{dump}"),
    );
    hear(&world.db).await;
    assert_eq!(world.ask(NAME, 1).await, loaded("Tea"));
}

#[tokio::test]
async fn a_replica_answers_only_while_it_has_every_change() {
    let primary = Postgres::start();
    let world = World::on(&primary, Mode::Tiered).await;
    let mut standby = primary.standby();
    let replica = pool(&standby.url(&world.database));
    let peer = world.peer_on(unhurried(pool(&world.url)).replica(replica)).await;
    // The port tells who has answered.
    let sql = "SELECT name || inet_server_port() FROM shops WHERE id = 1 AND $1 > 0";
    let mut key = 0;
    eventually("the standby to answer", async || {
        key += 1;
        peer.ask(sql, key).await.0 == format!("Tea{}", standby.port)
    })
    .await;
    standby.run("postgres", "SELECT pg_wal_replay_pause()");
    let is_paused =
        async || standby.run("postgres", "SELECT pg_get_wal_replay_pause_state()") == "paused";
    eventually("the pause", is_paused).await;
    peer.db.execute("UPDATE shops SET name = 'new'").await.unwrap();
    assert_eq!(peer.ask(sql, key).await, loaded(&format!("new{}", primary.port)));
    standby.crash();
    assert_eq!(peer.ask(NAME, 1).await, loaded("new"));
}

#[tokio::test]
async fn all_of_it_works_through_pgbouncer() {
    let server = Postgres::start();
    let (world, bouncer) = (World::on(&server, Mode::Memory).await, PgBouncer::start(&server));
    assert!(bouncer.keeps_prepared_statements(), "sqlx needs PgBouncer 1.21; set PGBOUNCER to one");
    let pooled = pool(&bouncer.url(&world.database));
    run(&pooled, "CREATE TABLE notes (id int PRIMARY KEY)").await;
    watch(&pooled, ["notes"]).await.unwrap();
    let peer = world.peer_on(unhurried(pooled)).await;
    assert_eq!(peer.db, world.db);
    for round in 0..10 {
        let mut transaction = peer.db.begin().await.unwrap();
        let write = sqlx::query("UPDATE owners SET email = $1::text WHERE id = 1").bind(round);
        write.execute(&mut *transaction).await.unwrap();
        transaction.commit().await.unwrap();
        assert_eq!(peer.ask(EMAIL, 1).await, loaded(&round.to_string()));
        assert_eq!(peer.ask(EMAIL, 2).await.1, round == 0);
    }
}

#[tokio::test]
async fn the_follower_goes_where_the_pool_does() {
    let old = Postgres::start();
    let world = World::on(&old, Mode::Memory).await;
    let (new, proxy) = (old.standby(), Proxy::to(old.port));
    new.promote();
    new.run(&world.database, "UPDATE shops SET name = 'promoted'");
    let url = world.url.replace(&old.port.to_string(), &proxy.port.to_string());
    let short_lived =
        sqlx::postgres::PgPoolOptions::new().after_release(|_, _| Box::pin(async { Ok(false) }));
    let short_lived = short_lived.connect_lazy(&url).unwrap();
    let peer = world.peer_on(unhurried(short_lived.clone())).await;
    peer.ask(NAME, 1).await;
    // The name leads elsewhere, and a miss finds that out.
    proxy.redirect(new.port);
    peer.ask(NAME, 2).await;
    hear(&peer.db).await;
    assert_eq!(peer.ask(NAME, 1).await, loaded("promoted"));
    short_lived.set_connect_options(world.url.parse().unwrap());
    hear(&peer.db).await;
    assert_eq!(peer.ask(NAME, 1).await, loaded("Tea"));
}
