//! A Cluster of which one master fails, while the others go on.

use std::collections::HashSet;

use futures_util::future::join_all;
use seawall::{BreakerState, Mode, cached};
use test_servers::{Cluster, Server};

use crate::patient;
use crate::support::{Db, Process, Row, ms, on_redis, row, start, until};

#[cached(name = "masters.shop", ttl = "1h", null_ttl = "1h", skip(db), handle = shops)]
async fn shop(db: &Db, id: u64) -> Row {
    db.read(id).await
}

const KEYS: u64 = 600;

/// The rows, all in Redis, and those of them that are on this master.
async fn filled(cluster: &Cluster, master: usize) -> (Db, HashSet<u64>) {
    let db = Db::new();
    (0..KEYS).for_each(|id| db.set(id, "old"));
    start(patient(cluster.url())).await.run(join_all((0..KEYS).map(|id| shop(&db, id)))).await;
    let keys = cluster.nodes[master].entry_keys();
    (db, keys.iter().map(|key| key["cache:masters.shop:".len()..].parse().unwrap()).collect())
}

/// With Redis alone, so that each call shows what Redis gives.
async fn reader(cluster: &Cluster) -> Process {
    start(on_redis(cluster.url()).mode(Mode::Redis).timeout(ms(1_000))).await
}

/// The keys that were loaded, among reads of all.
async fn loads(process: &Process, db: &Db, expected: &str) -> HashSet<u64> {
    let before = db.queries();
    let rows = process.run(join_all((0..KEYS).map(|id| shop(db, id)))).await;
    assert_eq!(rows.iter().filter(|it| **it != row(expected)).count(), 0);
    db.log()[before..].concat().into_iter().collect()
}

fn notices(nodes: &[Server]) -> u64 {
    nodes.iter().map(|node| node.count("cmdstat_publish")).sum()
}

#[tokio::test]
async fn only_the_keys_of_a_dead_master_are_loaded_whichever_it_is() {
    for master in 0..3 {
        let mut cluster = Cluster::start();
        let (db, lost) = filled(&cluster, master).await;
        let old = reader(&cluster).await;
        cluster.nodes[master].kill();
        for process in [old, reader(&cluster).await] {
            for _ in 0..3 {
                assert_eq!(loads(&process, &db, "old").await, lost);
            }
            assert_eq!(process.enter(|| shops().stats()).backend_breaker, BreakerState::Open);
        }
    }
}

#[tokio::test]
async fn beside_a_dead_master_the_others_take_invalidations_once_and_keep_their_leases() {
    let mut cluster = Cluster::start();
    let (db, lost) = filled(&cluster, 0).await;
    let (writer, other) = (reader(&cluster).await, reader(&cluster).await);
    cluster.nodes[0].run("SAVE");
    cluster.nodes[0].kill();
    for id in 0..KEYS {
        db.set(id, "new");
        assert_eq!(writer.run(shops().invalidate(&id)).await.is_err(), lost.contains(&id), "{id}");
    }
    let sent = notices(&cluster.nodes[1..]);
    assert_eq!(loads(&writer, &db, "new").await.len() as u64, KEYS);
    let kept = (0..KEYS).find(|id| !lost.contains(id)).unwrap();
    writer.run(shops().put(&kept, Some("new".into()))).await.unwrap();
    let sent_with_put = notices(&cluster.nodes[1..]);
    // Retries come five times a second, and the subscriptions' heartbeats once each.
    let pings = || cluster.nodes[1..].iter().map(|node| node.count("cmdstat_ping")).sum::<u64>();
    let goal = pings() + 4;
    until(async || pings() >= goal).await;
    for process in [&writer, &other] {
        assert_eq!(loads(process, &db, "new").await, lost);
    }
    assert!(sent_with_put <= sent + 4 && notices(&cluster.nodes[1..]) == sent_with_put);

    cluster.nodes[0].restart();
    until(async || writer.enter(|| shops().stats()).pending_invalidations == 0).await;
    assert_eq!(loads(&reader(&cluster).await, &db, "new").await, lost);
}

#[tokio::test]
async fn a_queue_that_overflows_clears_only_its_own_master() {
    let cluster = Cluster::start();
    let (db, frozen) = filled(&cluster, 1).await;
    let (writer, other) = (reader(&cluster).await, reader(&cluster).await);
    cluster.nodes[1].freeze();
    until(async || writer.enter(|| shops().stats()).backend_breaker == BreakerState::Open).await;
    (0..KEYS).for_each(|id| db.set(id, "new"));
    assert!(writer.run(shops().invalidate_many((0..21_000).rev())).await.is_err());
    let stats = || writer.enter(|| shops().stats());
    assert!(stats().forced_clears == 1 && stats().pending_invalidations < 10_000);
    assert_eq!(loads(&other, &db, "new").await.len() as u64, KEYS);

    cluster.nodes[1].thaw();
    until(async || stats().pending_invalidations == 0).await;
    cluster.wait_until_ok();
    assert_eq!(loads(&reader(&cluster).await, &db, "new").await, frozen);
}

#[tokio::test]
async fn a_master_that_is_cut_off_from_its_cluster_counts_as_down() {
    let mut cluster = Cluster::start();
    let (db, own) = filled(&cluster, 0).await;
    cluster.nodes[0].run("CONFIG SET cluster-allow-reads-when-down yes");
    let process = reader(&cluster).await;
    cluster.nodes[1..].iter_mut().for_each(Server::kill);
    let id = *own.iter().next().unwrap();
    db.set(id, "new");
    until(async || process.run(shop(&db, id)).await == row("new")).await;
}

#[tokio::test]
async fn a_filter_on_a_dead_master_hides_nothing_and_spares_the_others_hits() {
    #[cached(name = "known", ttl = "1h", bloom(capacity = 1000), skip(db), handle = known)]
    async fn get(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    let (mut cluster, db) = (Cluster::start(), Db::new());
    let _process = reader(&cluster).await.isolate();
    let ids = || futures_util::stream::iter((0..100).map(Ok::<u64, std::io::Error>));
    known().rebuild_bloom(ids).await.unwrap();
    let (_, master) = cluster.place_of("cache:#bloom:{known}");
    let elsewhere = |id: &u64| cluster.place_of(&format!("cache:known:{id}")).1 != master;
    let (old, new) = ((0..100).find(elsewhere).unwrap(), (100..).find(elsewhere).unwrap());
    get(&db, old).await.unwrap();
    cluster.nodes[master].run("SAVE");
    cluster.nodes[master].kill();

    assert_eq!((get(&db, old).await, db.queries()), (row("old"), 1));
    db.set(new, "new");
    assert!(known().invalidate(&new).await.is_err());
    cluster.nodes[master].restart();
    until(async || known().stats().pending_invalidations == 0).await;
    assert_eq!(reader(&cluster).await.run(get(&db, new)).await, row("new"));
}

#[tokio::test]
async fn many_tags_in_an_outage_leave_other_caches_their_entries() {
    #[cached(name = "masters.tagged", ttl = "1h", tags = [id], skip(db))]
    async fn tagged(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    let (server, db) = (Server::start(), Db::new());
    let other = start(patient(server.url()).mode(Mode::Redis)).await;
    let read_all = || other.run(join_all((0..100).map(|id| tagged(&db, id))));
    read_all().await;
    let proxy = test_servers::Proxy::to(server.port);
    let _writer = start(on_redis(proxy.url())).await.isolate();
    proxy.cut();
    for id in 99..10_200 {
        assert!(seawall::invalidate_tag(id).await.is_err());
    }
    proxy.mend();
    seawall::shutdown().await.unwrap();
    read_all().await;
    assert_eq!(db.log()[100..], [[99]]);
}
