//! Crashes, failovers and copies.

use database_tests::eventually;
use seawall::Mode;
use sqlx::Executor;
use sqlx::pool::PoolOptions;
use test_servers::Proxy;

use super::dialect::{self, DatabaseServer, Driver, pool, run, unhurried};
use super::world::{NAME, World, ask, hear, hit, loaded};

#[tokio::test]
async fn a_crash_ends_every_entry() {
    let mut server = DatabaseServer::start();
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
    let old = DatabaseServer::start();
    let world = World::on(&old, Mode::Tiered).await;
    let (new, proxy) = (dialect::replica_of(&old), Proxy::to(old.port));
    let url = world.url.replace(&old.port.to_string(), &proxy.port.to_string());
    let peer = world.peer_on(unhurried(pool(&url))).await;
    peer.ask(NAME, 2).await;
    new.promote();
    new.run(&world.database, "UPDATE shops SET name = 'promoted'");
    proxy.redirect(new.port);
    // Only the follower's connection ends, so the pool keeps those to the old primary.
    dialect::end_polls(&old, &world.database);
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
    let (server, world) = (DatabaseServer::shared(), World::new(Mode::Tiered).await);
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
        &format!("{}; DROP TABLE shops, owners;\n{dump}", dialect::DROP_OWN_TABLES),
    );
    hear(&world.db).await;
    assert_eq!(world.ask(NAME, 1).await, loaded("Tea"));
}

#[tokio::test]
async fn the_follower_goes_where_the_pool_does() {
    let old = DatabaseServer::start();
    let world = World::on(&old, Mode::Memory).await;
    let (new, proxy) = (dialect::replica_of(&old), Proxy::to(old.port));
    new.promote();
    new.run(&world.database, "UPDATE shops SET name = 'promoted'");
    let url = world.url.replace(&old.port.to_string(), &proxy.port.to_string());
    let short_lived =
        PoolOptions::<Driver>::new().after_release(|_, _| Box::pin(async { Ok(false) }));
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
