//! A hit writes nothing, so it goes on while writes are paused. A server that refuses invalidations
//! has to be noticed in another way.

use std::convert::Infallible;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use seawall::{BreakerState, Error, Mode, cached};
use test_servers::{Cluster, Proxy, Server};

use crate::patient;
use crate::support::{Db, Logs, Row, ms, row, secs, start, until};
use crate::traffic::{cache, get};

#[cached(
    name = "guarded",
    ttl = "24h",
    null_ttl = "5s",
    tags = [format!("row:{id}")],
    bloom(capacity = 1000, error_rate = 0.000001),
    skip(db),
    handle = guarded_rows,
)]
async fn guarded(db: &Db, id: u64) -> Row {
    db.read(id).await
}

#[cached(ttl = "1h", skip(db))]
async fn derived(db: &Db, id: u64) -> Row {
    guarded(db, id).await
}

async fn build_filter() {
    guarded_rows().rebuild_bloom(|| stream::iter(0..=100).map(Ok::<_, Infallible>)).await.unwrap();
}

/// One of each kind of read.
async fn read_each_way(db: &Db) -> Vec<Row> {
    let mut rows = vec![get(db, 1).await, guarded(db, 1).await, derived(db, 1).await];
    rows.extend(join_all((1..10).map(|id| get(db, id))).await);
    rows
}

#[tokio::test]
async fn hits_write_nothing_and_go_on_while_writes_are_paused() {
    let (server, db) = (Server::start(), Db::new());
    let config = patient(server.url()).mode(Mode::Redis).timeout(secs(1));
    let _process = start(config).await.isolate();
    build_filter().await;
    read_each_way(&db).await;
    let writes = || ["rdb_changes_since_last_save", "cmdstat_evalsha"].map(|it| server.count(it));
    let before = (db.queries(), writes());
    read_each_way(&db).await;
    assert_eq!((db.queries(), writes()), before);

    server.run("CLIENT PAUSE 60000 WRITE");
    let misses = join_all((20..30).map(|id| get(&db, id)));
    let hits = async {
        while db.queries() == before.0 {
            assert_eq!(read_each_way(&db).await, vec![row("old"); 12]);
            assert_eq!(guarded(&db, 404).await, Ok(None));
        }
    };
    assert_eq!(tokio::join!(misses, hits).0, vec![row("old"); 10]);
    assert!(matches!(cache().invalidate(&99).await, Err(Error::Queued(_))));
    read_each_way(&db).await;
    assert_eq!(
        (db.queries(), cache().stats().backend_breaker),
        (before.0 + 10, BreakerState::Closed)
    );
    server.run("CLIENT UNPAUSE");
    until(async || cache().stats().pending_invalidations == 0).await;
}

#[tokio::test]
async fn a_server_that_refuses_invalidations_is_trusted_for_no_kind_of_read() {
    let silent_master = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let demote = format!("REPLICAOF 127.0.0.1 {}", silent_master.local_addr().unwrap().port());
    for (harm, mend, code) in [
        (&*demote, "REPLICAOF NO ONE", "READONLY"),
        ("CONFIG SET min-replicas-to-write 1", "CONFIG SET min-replicas-to-write 0", "NOREPLICAS"),
        ("ACL SETUSER default -del", "ACL SETUSER default +del", "NOPERM"),
    ] {
        let (server, db, logs) = (Server::start(), Db::new(), Logs::capture(tracing::Level::WARN));
        let _process = start(patient(server.url()).mode(Mode::Redis)).await.isolate();
        read_each_way(&db).await;
        server.run(harm);
        (0..10).for_each(|id| db.set(id, "new"));
        // Nothing but reads is sent, and the first one that knows speaks for all.
        until(async || get(&db, 1).await == row("new")).await;
        assert_eq!(read_each_way(&db).await, vec![row("new"); 12]);
        assert!(cache().peek(&1).await.is_none() && logs.count(code) > 0, "{}", logs.text());
        server.run(mend);
        until(async || cache().peek(&1).await.is_some()).await;
    }
}

#[tokio::test]
async fn reads_follow_the_writes_when_the_name_leads_to_a_new_master() {
    let (old, new, db) = (Server::start(), Server::start(), Db::new());
    let name = Proxy::to(old.port);
    let _process = start(patient(name.url()).mode(Mode::Redis).timeout(secs(1))).await.isolate();
    read_each_way(&db).await;
    // The old master goes on answering reads, so only the connection for writes is given up.
    old.run("CLIENT PAUSE 60000 WRITE");
    name.redirect(new.port);
    db.set(1, "new");
    until(async || get(&db, 1).await == row("new")).await;
}

#[tokio::test]
async fn a_connection_that_leads_to_a_replica_is_not_read_from() {
    let (master, replica, db) = (Server::start(), Server::start(), Db::new());
    start(patient(replica.url())).await.run(get(&db, 1)).await.unwrap();
    let silent_master = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    replica.run(&format!("REPLICAOF 127.0.0.1 {}", silent_master.local_addr().unwrap().port()));
    db.set(1, "new");
    let name = Proxy::to(master.port);
    let _process = start(patient(name.url()).mode(Mode::Redis)).await.isolate();
    get(&db, 2).await.unwrap();
    name.redirect(replica.port);
    let clients: String = master.query(&["CLIENT", "LIST", "TYPE", "normal"]);
    let writes =
        |line: &&str| ["cmd=eval", "cmd=del", "cmd=client"].iter().any(|it| line.contains(it));
    for reader in clients.lines().filter(|line| !writes(line)) {
        let _ =
            master.try_run::<()>(&["CLIENT", "KILL", "ID", &reader[3..reader.find(' ').unwrap()]]);
    }
    assert_eq!(get(&db, 1).await, row("new"));
}

#[tokio::test]
async fn the_first_read_after_a_rest_waits_for_the_probe() {
    let (cluster, db) = (Cluster::start(), Db::new());
    let _process = start(patient(cluster.url()).mode(Mode::Redis)).await.isolate();
    let master = &cluster.nodes[cluster.place_of("cache:row:1").1];
    // A probe is waited for only briefly, which a loaded machine may miss now and then.
    until(async || {
        master.run("CONFIG SET min-replicas-to-write 0");
        until(async || get(&db, 1).await.is_ok() && cache().peek(&1).await.is_some()).await;
        master.run("CONFIG SET min-replicas-to-write 1");
        tokio::time::sleep(ms(600)).await;
        cache().peek(&1).await.is_none()
    })
    .await;
}

#[tokio::test]
async fn a_rejected_key_and_a_peek_leave_nothing_and_an_absences_tag_is_brief() {
    let (server, db) = (Server::start(), Db::new());
    let _process = start(patient(server.url())).await.isolate();
    build_filter().await;
    join_all((1_000..2_000).map(|id| guarded(&db, id))).await;
    join_all((0..100).map(async |id| assert_eq!(guarded_rows().peek(&id).await, None))).await;
    assert_eq!((server.entry_keys(), db.queries()), (vec!["cache:#bloom:{guarded}".to_owned()], 0));

    assert_eq!([guarded(&db, 1).await, guarded(&db, 100).await], [row("old"), Ok(None)]);
    let life = |key: &str| server.query::<u64>(&["TTL", key]);
    assert!(life("cache:#tag:row%3A1") >= life("cache:guarded:1"));
    assert!((life("cache:guarded:100")..120).contains(&life("cache:#tag:row%3A100")));
}

#[tokio::test]
async fn a_lost_filter_is_logged_and_counted() {
    let (server, db, logs) = (Server::start(), Db::new(), Logs::capture(tracing::Level::WARN));
    let _process = start(patient(server.url())).await.isolate();
    guarded(&db, 403).await.unwrap();
    build_filter().await;
    assert_eq!((guarded(&db, 404).await, logs.text()), (Ok(None), String::new()));
    server.run("DEL cache:#bloom:{guarded}");
    join_all((405..410).map(|id| guarded(&db, id))).await;
    let stats = guarded_rows().stats();
    assert_eq!([stats.bloom_rejections, stats.lost_filters, stats.unfiltered_misses], [1, 1, 6]);
    assert_eq!(logs.count("Bloom filter is gone"), 1);
}
