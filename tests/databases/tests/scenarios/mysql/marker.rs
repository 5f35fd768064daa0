//! The marker is written only when a change needs it, and shows a restore that the binlog doesn't.

use database_tests::mysql::run;
use futures_util::future::join_all;
use seawall::Mode;
use test_servers::MySql;

use super::steps::end_of_binlog;
use super::world::{NAME, World, hear, hit, loaded};

with_redis! { a_restore_past_the_binlog_ends_every_entry, }

#[tokio::test]
async fn an_idle_database_gets_no_marker_and_a_change_gets_one_for_all() {
    // Its own server, since another test's GRANT has every process write a marker.
    let server = MySql::start();
    let world = World::on(&server, Mode::Memory).await;
    let peers = join_all((0..5).map(|_| world.peer())).await;
    let poll_in_turn = async || {
        for peer in &peers {
            peer.db.sync().await.unwrap();
            // A poll may save a checkpoint after it has answered, so the next one waits for that.
            peer.db.sync().await.unwrap();
        }
    };
    let ask_all = async || join_all(peers.iter().map(|peer| peer.ask(NAME, 1))).await;
    let elsewhere = server.create_database();
    server.run(&elsewhere, "CREATE TABLE shops (id int PRIMARY KEY)");
    world.db.sync().await.unwrap();
    poll_in_turn().await;
    ask_all().await;

    for write in ["DO 0", "INSERT INTO shops VALUES (1)", "ALTER TABLE shops ADD name text"] {
        server.run(&elsewhere, write);
        let end = end_of_binlog(&server);
        poll_in_turn().await;
        assert_eq!(end_of_binlog(&server), end, "{write}");
    }
    assert_eq!(ask_all().await, vec![hit("Tea"); 5]);

    let marker = || server.run(&world.database, "SELECT marker FROM seawall_marker WHERE slot = 0");
    let before = marker();
    run(&world.outside, "UPDATE shops SET name = 'new'").await;
    peers[0].db.sync().await.unwrap();
    let after_one = marker();
    assert_ne!(after_one, before);
    poll_in_turn().await;
    assert_eq!(marker(), after_one);
    assert_eq!(ask_all().await, vec![loaded("new"); 5]);
}

/// A dump from a server with GTIDs begins by turning `sql_log_bin` off.
async fn a_restore_past_the_binlog_ends_every_entry(world: World) {
    let (server, peer) = (MySql::shared(), world.peer().await);
    let dump = server.dump(&world.database);
    world.write("UPDATE shops SET name = 'since'").await;
    peer.db.sync().await.unwrap();
    for id in 1..=3 {
        assert_eq!(world.ask(NAME, id).await, loaded("since"));
    }
    server.run(&world.database, &format!("SET sql_log_bin = 0;\n{dump}"));
    hear(&world.db).await;
    assert_eq!(world.ask(NAME, 1).await, loaded("Tea"));
    // By now the marker has been raised again, so these learn of it from the binlog alone.
    hear(&peer.db).await;
    assert_eq!(peer.ask(NAME, 2).await, loaded("Books"));
    assert_eq!(world.peer().await.ask(NAME, 3).await, loaded("Maps"));
    world.assert_ends(NAME, "UPDATE shops SET name = 'later'", "later").await;
}
