//! Standbys and a pooler.

use database_tests::eventually;
use database_tests::postgres::{pool, run, unhurried};
use seawall::Mode;
use seawall::postgres::watch;
use sqlx::Executor;
use test_servers::{PgBouncer, Postgres};

use super::world::{EMAIL, NAME, World, loaded};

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
