//! Orderings of the protocol that need a look inside Redis, or a late reply from it.

use seawall::{Mode, cached};
use test_servers::{Proxy, Server};

use crate::patient;
use crate::support::{Db, Row, begin, ms, row, secs, start, until};

#[cached(
    name = "ordered",
    ttl = "1h",
    max_stale = "10m",
    jitter = "0s",
    local_ttl = "1h",
    tags = ["all"],
    skip(db),
    handle = cache,
)]
async fn get(db: Db, id: u64) -> Row {
    db.read(id).await
}

#[tokio::test]
async fn a_copy_from_redis_that_arrives_after_an_invalidation_is_not_kept() {
    let (server, db) = (Server::start(), Db::new());
    let writer = start(patient(server.url())).await;
    let _process = start(patient(server.url())).await.isolate();
    for id in 0..5 {
        writer.run(get(db.clone(), id)).await.unwrap();
        get(db.clone(), 99).await.unwrap();
        let reads = || server.count("keyspace_hits");
        // Polled by hand: Redis answers with the old row and its tag, and the replies are left lying.
        let (before, mut reader) = (reads(), Box::pin(get(db.clone(), id)));
        assert!(futures_util::FutureExt::now_or_never(&mut reader).is_none());
        until(async || reads() >= before + 2).await;
        db.set(id, "new");
        match id {
            0 => cache().invalidate(&id).await,
            1 => cache().put(&id, Some("new".into())).await,
            2 => cache().expire(&id).await,
            3 => cache().clear().await,
            _ => seawall::invalidate_tag("all").await,
        }
        .unwrap();
        assert_eq!(reader.await, row("old"));
        assert_eq!(get(db.clone(), id).await, row("new"), "write {id}");
    }
}

#[tokio::test]
async fn a_load_that_began_without_a_lease_stays_out_of_redis() {
    let (server, db) = (Server::start(), Db::new());
    let proxy = Proxy::to(server.port);
    let _process = start(patient(proxy.url()).timeout(ms(250))).await.isolate();
    proxy.cut();
    let gate = db.gate();
    let loader = begin(get(db.clone(), 1)).await;
    db.reaches(1).await;
    proxy.mend();
    until(async || cache().invalidate(&2).await.is_ok()).await;
    drop(gate);
    assert_eq!((loader.await.unwrap(), server.get("cache:ordered:1")), (row("old"), None));
}

#[tokio::test]
async fn a_lease_leaves_the_life_of_a_stale_value_alone() {
    let (server, db) = (Server::start(), Db::new());
    let _process = start(patient(server.url()).lease(secs(3600))).await.isolate();
    get(db.clone(), 1).await.unwrap();
    cache().expire(&1).await.unwrap();
    let ends_at = || server.query::<u64>(&["PEXPIRETIME", "cache:ordered:1"]);
    let (before, _gate) = (ends_at(), db.gate());
    let loader = begin(get(db.clone(), 1)).await;
    db.reaches(2).await;
    assert!(server.get("cache:ordered:1").unwrap().contains(&format!(" 0 {before} ")));
    loader.abort();
    until(async || ends_at() == before).await;
}

#[tokio::test]
async fn put_leaves_no_local_copy() {
    let server = Server::start();
    let _process = start(patient(server.url())).await.isolate();
    cache().put(&1, Some("put".into())).await.unwrap();
    assert_eq!(cache().stats().entries, 0);
    assert_eq!((get(Db::new(), 1).await, cache().stats().backend_hits), (row("put"), 1));
}

#[tokio::test]
async fn an_evicted_tag_invalidates_its_entries() {
    let (server, db) = (Server::start(), Db::new());
    let _process = start(patient(server.url()).mode(Mode::Redis)).await.isolate();
    get(db.clone(), 1).await.unwrap();
    db.set(1, "new");
    assert_eq!(get(db.clone(), 1).await, row("old"));
    server.run("DEL cache:#tag:all");
    assert_eq!(get(db.clone(), 1).await, row("new"));
}

#[tokio::test]
async fn notices_are_sent_for_absent_keys_and_to_waiters() {
    let (server, db) = (Server::start(), Db::new());
    let client = test_servers::redis::Client::open(server.url()).unwrap();
    let mut connection = client.get_connection().unwrap();
    let mut notices = connection.as_pubsub();
    notices.subscribe("cache:#notices:0").unwrap();
    notices.set_read_timeout(Some(secs(30))).unwrap();
    let mut next = || notices.get_message().unwrap().get_payload::<String>().unwrap();

    let (first, second) = (start(patient(server.url())).await, start(patient(server.url())).await);
    first.run(cache().invalidate(&404)).await.unwrap();
    let notice = next();
    assert!(notice.starts_with("sw1 invalidated ") && notice.ends_with(" cache:ordered:404"));

    let gate = db.gate();
    let loader = begin(first.run(get(db.clone(), 1))).await;
    db.reaches(1).await;
    let waiter = begin(second.run(get(db.clone(), 1))).await;
    until(async || server.get("cache:ordered:1").unwrap().starts_with("sw1 W")).await;
    drop(gate);
    assert_eq!([loader.await.unwrap(), waiter.await.unwrap()], [row("old"), row("old")]);
    assert_eq!(next(), "sw1 settled 0 cache:ordered:1");
    assert_eq!(second.enter(|| cache().stats()).entries, 1, "a wake-up detaches nothing");
}
