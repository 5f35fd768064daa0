//! A process keeps its entries while it can go on from its place in the binlog, and no longer.

use database_tests::eventually;
use database_tests::mysql::run;
use seawall::Mode;
use test_servers::MySql;

use super::steps::{READS_BINLOG, end_of_binlog, kill};
use super::world::{NAME, OWNER, World, hear, hit, loaded};

#[tokio::test]
async fn a_broken_connection_or_a_rotation_ends_only_what_has_changed() {
    let server = MySql::start();
    let world = World::on(&server, Mode::Tiered).await;
    let kill_reader = || kill(&server, READS_BINLOG);
    let kill_all = || kill(&server, "user = 'root'");
    let rotate = || _ = server.run("", "FLUSH BINARY LOGS; FLUSH BINARY LOGS");
    let kill_and_rotate = || (kill_reader(), rotate()).1;
    let faults: [&dyn Fn(); 4] = [&kill_reader, &kill_all, &rotate, &kill_and_rotate];
    world.store(OWNER).await;
    for (round, fault) in faults.into_iter().enumerate() {
        world.ask(NAME, 1).await;
        world.ask(NAME, 2).await;
        run(&world.outside, &format!("UPDATE shops SET name = 'before {round}' WHERE id = 1"))
            .await;
        fault();
        run(&world.outside, &format!("UPDATE shops SET name = 'after {round}' WHERE id = 2")).await;
        hear(&world.db).await;
        assert_eq!(world.ask(NAME, 1).await, loaded(&format!("before {round}")));
        assert_eq!(world.ask(NAME, 2).await, loaded(&format!("after {round}")));
        assert_eq!(world.ask(OWNER, 1).await, hit("ann@example.com"), "round {round}");
    }
    assert_eq!(world.peer().await.ask(OWNER, 1).await, hit("ann@example.com"));
    assert_eq!(world.db.stats().resets, 0);
}

#[tokio::test]
async fn a_purge_or_a_reset_ends_every_entry() {
    let server = MySql::start();
    after_a_purge(&server).await;
    for is_connected in [false, true] {
        for sign in [Sign::Nothing, Sign::Marker, Sign::Growth, Sign::NextFile] {
            after_a_reset(&server, is_connected, sign).await;
        }
    }
}

async fn after_a_purge(server: &MySql) {
    let world = World::on(server, Mode::Tiered).await;
    world.store(NAME).await;
    world.ask(NAME, 2).await;
    kill(server, READS_BINLOG);
    run(&world.outside, "UPDATE shops SET name = 'purged'").await;
    server.purge_binlog();
    assert_eq!(world.peer().await.ask(NAME, 2).await, loaded("purged"));
    hear(&world.db).await;
    assert_eq!(world.ask(NAME, 1).await, loaded("purged"));
    assert_eq!(world.db.stats().resets, 1);
    world.assert_ends(NAME, "UPDATE shops SET name = 'later'", "later").await;
}

/// All that tells the new binlog from the old.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Sign {
    Nothing,
    Marker,
    Growth,
    NextFile,
}

/// The new binlog has the old one's name, and an event that ends just where that did.
async fn after_a_reset(server: &MySql, is_connected: bool, sign: Sign) {
    let world = World::on(server, Mode::Tiered).await;
    run(&world.outside, "CREATE TABLE padding (bytes blob)").await;
    let pad = async |length: u64| {
        run(&world.outside, &format!("INSERT INTO padding VALUES (repeat('x', {length}))")).await;
        end_of_binlog(server).1
    };
    server.reset_binlog();
    pad(9_000).await;
    hear(&world.db).await;
    // A poll may save a checkpoint after it has answered, so the next one waits for that.
    world.db.sync().await.unwrap();
    world.store(NAME).await;
    let (place, resets) = (end_of_binlog(server), world.db.stats().resets);
    if !is_connected {
        kill(server, READS_BINLOG);
    }

    server.reset_binlog();
    run(&world.outside, "UPDATE shops SET name = 'new'").await;
    if sign == Sign::Marker {
        world.peer().await.db.sync().await.unwrap();
    }
    let (before, after) = (end_of_binlog(server).1, pad(1_000).await);
    let overhead = after - before - 1_000;
    pad(place.1 - after - overhead).await;
    assert_eq!(end_of_binlog(server), place);
    match sign {
        Sign::Nothing => {
            let is_noticed =
                async || world.db.sync().await.is_ok() && world.db.stats().resets > resets;
            eventually("the check of the server", is_noticed).await;
        }
        Sign::Marker => {}
        Sign::Growth => _ = pad(1).await,
        Sign::NextFile => _ = server.run("", "FLUSH BINARY LOGS"),
    }
    hear(&world.db).await;
    assert_eq!(world.ask(NAME, 1).await, loaded("new"), "{is_connected} {sign:?}");
    assert_eq!(world.db.stats().resets, resets + 1);
    assert_eq!(world.peer().await.ask(NAME, 1).await.0, "new");
}
