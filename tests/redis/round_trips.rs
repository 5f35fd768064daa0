//! How often a call waits for Redis, counted by a proxy.

use std::collections::HashMap;

use futures_util::future::join_all;
use seawall::{Mode, Status, cached, cached_batch};
use test_servers::{Proxy, Server};

use crate::patient;
use crate::support::{Db, DbError, Row, ms, secs, start, until};

#[cached(name = "round_trips.get", ttl = "1h", skip(db), handle = cache)]
async fn get(db: &Db, id: u64) -> Row {
    db.read(id).await
}

#[cached_batch(cache, keys = ids, skip(db))]
async fn get_many(db: &Db, ids: &[u64]) -> Result<HashMap<u64, String>, DbError> {
    db.read_many(ids).await
}

#[tokio::test]
async fn a_hit_takes_one_and_a_miss_or_a_batch_three() {
    let (server, db) = (Server::start(), Db::new());
    let proxy = Proxy::to(server.port);
    let _process = start(patient(proxy.url()).mode(Mode::Redis).lease(secs(60))).await.isolate();
    let ids: Vec<u64> = (0..100).collect();
    get_many(&db, &ids[10..]).await.unwrap();
    proxy.delay_replies(ms(150));

    let before = proxy.round_trips();
    get(&db, 50).await.unwrap();
    assert_eq!(proxy.round_trips() - before, 1);
    get(&db, 404).await.unwrap();
    assert_eq!(proxy.round_trips() - before, 1 + 3);
    assert_eq!(get_many(&db, &ids).await.unwrap().len(), 100);
    assert!(proxy.round_trips() - before <= 1 + 3 + 3);
    assert_eq!(db.log()[2..], [&ids[..10]]);
}

#[tokio::test]
async fn a_miss_that_can_be_foreseen_takes_two() {
    #[cached(name = "round_trips.stale", ttl = "1h", strategy = "logical_expire", skip(db), handle = stale)]
    async fn get_stale(db: Db, id: u64) -> Row {
        db.read(id).await
    }
    let (server, db) = (Server::start(), Db::new());
    let proxy = Proxy::to(server.port);
    let _process = start(patient(proxy.url()).lease(secs(60))).await.isolate();
    get(&db, 1).await.unwrap();
    get_stale(db.clone(), 1).await.unwrap();
    cache().invalidate(&2).await.unwrap();
    stale().expire(&1).await.unwrap();
    proxy.delay_replies(ms(150));

    let before = proxy.round_trips();
    get(&db, 2).await.unwrap();
    assert_eq!(proxy.round_trips() - before, 2, "a key that was just invalidated");
    let reload = async {
        get_stale(db.clone(), 1).await.unwrap();
        until(async || seawall::observe(get_stale(db.clone(), 1)).await.1[0].status == Status::Hit)
            .await;
    };
    reload.await;
    assert_eq!((proxy.round_trips() - before, db.queries()), (2 + 2, 4), "a reload");
}

#[tokio::test]
async fn a_refresh_of_a_fresh_entry_takes_as_many_as_documented() {
    let (server, db) = (Server::start(), Db::new());
    let proxy = Proxy::to(server.port);
    let _process = start(patient(proxy.url()).mode(Mode::Redis).lease(secs(60))).await.isolate();
    // The first one also loads the scripts.
    get(&db, 1).await.unwrap();
    seawall::refresh(get(&db, 1)).await.unwrap();
    proxy.delay_replies(ms(150));

    let before = proxy.round_trips();
    seawall::refresh(get(&db, 1)).await.unwrap();
    assert_eq!((proxy.round_trips() - before, db.queries()), (7, 3));
}

#[tokio::test]
async fn a_burst_of_hits_reads_the_generation_once() {
    let (server, db) = (Server::start(), Db::new());
    let config = || patient(server.url()).mode(Mode::Redis);
    let ids: Vec<u64> = (0..100).collect();
    start(config()).await.run(get_many(&db, &ids)).await.unwrap();
    let keys_read = || -> u64 {
        let stats: String = server.query(&["INFO", "stats"]);
        stats.lines().find_map(|it| it.strip_prefix("keyspace_hits:")).unwrap().parse().unwrap()
    };

    let _process = start(config()).await.isolate();
    let before = keys_read();
    join_all(ids.iter().map(|id| get(&db, *id))).await;
    assert_eq!((keys_read() - before, db.queries()), (100 + 1, 1));
}
