//! Failovers and slot migration under load, and `clear` among other keys.

use seawall::cached;
use test_servers::{Cluster, Sentinels, Server};

use crate::patient;
use crate::support::{start, until};
use crate::traffic::Traffic;

fn is_master(server: &Server) -> bool {
    server.info("replication").contains("role:master")
}

#[tokio::test]
async fn sentinel_replaces_a_dead_master() {
    let mut servers = Sentinels::start();
    servers.wait_until_ready_to_fail_over();
    let mut traffic = Traffic::start(servers.url()).await;
    servers.master.kill();
    traffic.write("new").await;
    traffic.expect_recovery("new").await;
    assert!(servers.replica.get("cache:row:1").unwrap().ends_with("\"new\""));
}

#[tokio::test]
async fn sentinel_is_followed_while_the_old_master_still_takes_writes() {
    let servers = Sentinels::start();
    servers.wait_until_ready_to_fail_over();
    let mut traffic = Traffic::start(servers.url()).await;
    let fail_over = || servers.sentinels[0].try_run::<()>(&["SENTINEL", "FAILOVER", "main"]);
    until(async || fail_over().is_ok()).await;
    until(async || is_master(&servers.replica)).await;
    let listeners = || servers.replica.query(&["PUBSUB", "NUMSUB", "cache:#notices:0"]);
    until(async || matches!(listeners(), (String { .. }, 2))).await;
    traffic.write("new").await;
    traffic.expect_recovery("new").await;
    assert!(servers.replica.get("cache:row:1").unwrap().ends_with("\"new\""));
}

#[tokio::test]
async fn a_cluster_replaces_a_dead_master() {
    let mut cluster = Cluster::start();
    let (_, master) = cluster.place_of("cache:row:1");
    cluster.add_replica_of(master);
    let mut traffic = Traffic::start(cluster.url()).await;
    cluster.nodes[master].kill();
    traffic.write("new").await;
    until(async || is_master(&cluster.nodes[3])).await;
    traffic.expect_recovery("new").await;
    assert!(cluster.nodes[3].get("cache:row:1").unwrap().ends_with("\"new\""));
}

#[tokio::test]
async fn a_slot_migrates_under_load() {
    let cluster = Cluster::start();
    let mut traffic = Traffic::start(cluster.url()).await;
    let (slot, from) = cluster.place_of("cache:row:1");
    let to = (from + 1) % 3;
    for (step, text) in [
        (Cluster::begin_migration as fn(&Cluster, _, _, _), "begun"),
        (Cluster::move_keys, "moved"),
        (Cluster::end_migration, "ended"),
    ] {
        step(&cluster, slot, from, to);
        traffic.write(text).await;
        traffic.expect_recovery(text).await;
    }
    assert!(cluster.nodes[to].get("cache:row:1").unwrap().ends_with("\"ended\""));
}

#[tokio::test]
async fn clear_touches_only_its_own_cache_on_every_node() {
    #[cached(name = "s*[a]?", ttl = "1h", handle = starred)]
    async fn star(key: &str) -> usize {
        key.len()
    }
    let cluster = Cluster::start();
    let _process = start(patient(cluster.url())).await.isolate();
    let others = ["cache:shay:1", "cache:s*[a]?:v2:1", "cache:s*[a]?s:1", "other:s*[a]?:1"];
    for key in others {
        cluster.nodes[cluster.place_of(key).1].set(key, b"kept");
    }
    let awkward = ["", "v2", "a:b", "*", "{x}", "}{", "two words", "line\n", "茶馆"];
    for key in awkward.map(String::from).into_iter().chain((0..300).map(|id| id.to_string())) {
        star(&key).await;
    }
    let keys = || cluster.nodes.iter().flat_map(Server::entry_keys).collect::<Vec<_>>();
    assert_eq!(keys().len(), 4 + 9 + 300);
    starred().clear().await.unwrap();
    assert!(keys().len() == 4 && others.iter().all(|key| keys().contains(&key.to_string())));
}
