//! Each process hears of changes itself, and Redis only shares what they load.

use database_tests::start;
use futures_util::future::join_all;
use seawall::Mode;
use test_servers::Server;

use super::dialect::{DatabaseServer, Db, pool, run, unhurried};
use super::world::{Loads, NAME, World, ask, hit, insert_shops, loaded};

with_redis! {
    one_load_serves_all_processes_after_a_write,
    a_new_process_uses_the_records_that_are_right,
    a_stamp_that_sees_a_change_passes_at_a_lower_position,
    a_history_that_has_forgotten_errs_towards_a_miss,
}

#[tokio::test]
async fn processes_without_redis_each_follow() {
    let world = World::new(Mode::Memory).await;
    let peer = world.peer_on(Db::builder(pool(&world.url))).await;
    assert_eq!(peer.ask(NAME, 1).await, loaded("Tea"));
    run(&world.outside, "UPDATE shops SET name = 'new'").await;
    database_tests::eventually("the poll", async || peer.ask(NAME, 1).await.0 == "new").await;
}

async fn one_load_serves_all_processes_after_a_write(world: World) {
    let peers = join_all((0..4).map(|_| world.peer())).await;
    for name in ["a", "b"] {
        world.write(&format!("UPDATE shops SET name = '{name}' WHERE id = 1")).await;
        join_all(peers.iter().map(async |peer| peer.db.sync().await.unwrap())).await;
        let answers = join_all(peers.iter().map(|peer| peer.ask(NAME, 1))).await;
        assert!(answers.iter().all(|(answer, _)| answer == name));
        assert_eq!(answers.iter().filter(|(_, has_loaded)| *has_loaded).count(), 1);
    }
}

async fn a_new_process_uses_the_records_that_are_right(world: World) {
    world.write("UPDATE shops SET name = 'before' WHERE id = 1").await;
    world.ask(NAME, 1).await;
    world.ask(NAME, 2).await;
    run(&world.outside, "UPDATE shops SET name = 'after' WHERE id = 2").await;
    let peer = world.peer().await;
    assert_eq!(peer.ask(NAME, 1).await, hit("before"));
    assert_eq!(peer.ask(NAME, 2).await, loaded("after"));
}

async fn a_stamp_that_sees_a_change_passes_at_a_lower_position(world: World) {
    let peer = world.peer().await;
    world.write("UPDATE shops SET name = 'new' WHERE id = 1").await;
    assert_eq!(world.ask(NAME, 1).await, loaded("new"));
    run(&world.outside, "UPDATE owners SET note = 'later'").await;
    peer.db.sync().await.unwrap();
    assert_eq!(peer.ask(NAME, 1).await, hit("new"));
}

async fn a_history_that_has_forgotten_errs_towards_a_miss(world: World) {
    let peer = world.peer_on(unhurried(pool(&world.url)).history_bytes(0)).await;
    world.ask(NAME, 1).await;
    for write in ["UPDATE shops SET name = 'new' WHERE id = 1", &insert_shops(10..=99)] {
        run(&world.outside, write).await;
        peer.db.sync().await.unwrap();
    }
    assert_eq!(peer.ask(NAME, 1).await, loaded("new"));
}

#[tokio::test]
async fn a_transaction_that_commits_late_is_heard() {
    // Its own server, since on PostgreSQL an open transaction holds up the other tests' set-up.
    let server = DatabaseServer::start();
    let world = World::on(&server, Mode::Redis).await;
    let mut early = world.outside.begin().await.unwrap();
    sqlx::query("UPDATE shops SET name = 'late' WHERE id = 1").execute(&mut *early).await.unwrap();
    world.write("UPDATE shops SET name = 'soon' WHERE id = 2").await;
    assert_eq!(world.ask(NAME, 1).await, loaded("Tea"));
    early.commit().await.unwrap();
    world.db.sync().await.unwrap();
    assert_eq!(world.ask(NAME, 1).await, loaded("late"));
}

#[tokio::test]
async fn a_redis_that_goes_back_in_time_serves_no_old_row() {
    let (world, mut redis) = (World::new(Mode::Memory).await, Server::start());
    let config = database_tests::config(Mode::Redis).redis_url(redis.url());
    let ask_in_new_process = async || {
        let (process, loads) = (start(config.clone()).await, Loads::default());
        let db = process.run(unhurried(pool(&world.url)).follow()).await.unwrap();
        (process.run(ask(&db, &loads, NAME, 1)).await.unwrap(), loads.take() > 0)
    };
    assert_eq!(ask_in_new_process().await, loaded("Tea"));
    redis.run("SAVE");
    redis.restart();
    assert_eq!(ask_in_new_process().await, hit("Tea"));
    world.write("UPDATE shops SET name = 'new'").await;
    assert_eq!(ask_in_new_process().await, loaded("new"));
    redis.restart();
    assert_eq!(ask_in_new_process().await, loaded("new"));
}
