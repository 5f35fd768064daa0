//! What dependencies cost on a real Redis, and how they bear its faults.

use seawall::{Mode, cached};
use test_servers::{Proxy, Server};

use crate::patient;
use crate::support::{Db, Row, ms, on_redis, row, secs, start, until};

#[cached(name = "grant", ttl = "1h", local_ttl = "1h", skip(db), handle = roles)]
async fn role(db: &Db, id: u64) -> Row {
    db.read(id).await
}

#[cached(name = "all", ttl = "1h", local_ttl = "1h", skip(db), handle = lists)]
async fn all(db: &Db, count: u64) -> Row {
    for id in 1..count {
        role(db, id).await?;
    }
    role(db, 0).await
}

#[tokio::test]
async fn round_trips_do_not_grow_with_the_dependencies() {
    let (server, db) = (Server::start(), Db::new());
    let proxy = Proxy::to(server.port);
    let config = patient(proxy.url()).lease(secs(60));
    let (first, second) = (start(config.clone()).await, start(config).await);
    for id in 0..100 {
        first.run(role(&db, id)).await.unwrap();
    }
    second.run(role(&db, 0)).await.unwrap();
    first.run(roles().invalidate(&404)).await.unwrap();
    assert_eq!(server.entry_keys().len(), 100, "calls that nest nothing leave no other key");
    proxy.delay_replies(ms(150));

    let mut before = proxy.round_trips();
    let mut taken = || proxy.round_trips() - std::mem::replace(&mut before, proxy.round_trips());
    first.run(all(&db, 100)).await.unwrap();
    assert_eq!(taken(), 5 + 3, "a cache's first load also makes its generation");
    first.run(all(&db, 99)).await.unwrap();
    assert_eq!(taken(), 5, "the read, the lease, the tokens, the copies' records and the store");
    second.run(all(&db, 100)).await.unwrap();
    assert_eq!((taken(), second.enter(|| lists().stats().backend_hits)), (2, 1));
    first.run(roles().invalidate(&0)).await.unwrap();
    assert_eq!(taken(), 1);
    first.run(roles().expire(&1)).await.unwrap();
    assert_eq!(taken(), 1);
}

#[tokio::test]
async fn an_evicted_token_ends_what_rests_on_it() {
    let (server, db) = (Server::start(), Db::new());
    let _process = start(patient(server.url()).mode(Mode::Redis)).await.isolate();
    for token in ["cache:#dep:{cache:grant:0}", "cache:#dep:{cache:grant:}"] {
        all(&db, 1).await.unwrap();
        server.run("DEL cache:grant:0");
        assert!(lists().peek(&1).await.is_some(), "the inner entry's own eviction does not");
        server.run(&format!("DEL {token}"));
        assert_eq!(lists().peek(&1).await, None);
    }
}

#[tokio::test]
async fn an_invalidation_keeps_its_order_when_the_scripts_are_gone() {
    let (server, db) = (Server::start(), Db::new());
    let _process = start(patient(server.url()).mode(Mode::Redis)).await.isolate();
    for text in ["removed", "expired"] {
        all(&db, 1).await.unwrap();
        db.set(0, text);
        server.run("SCRIPT FLUSH");
        let written =
            if text == "removed" { roles().invalidate(&0).await } else { roles().expire(&0).await };
        assert_eq!((written.is_ok(), all(&db, 1).await), (true, row(text)));
    }
}

#[tokio::test]
async fn a_queued_invalidation_distrusts_what_depends_on_its_key() {
    let (server, db) = (Server::start(), Db::new());
    server.run("ACL SETUSER app on >secret ~* &* +@all");
    let url = server.url().replace("//", "//app:secret@");
    let writer = start(patient(&url).mode(Mode::Redis)).await;
    let other = start(patient(server.url()).mode(Mode::Redis)).await;
    writer.run(all(&db, 1)).await.unwrap();
    server.run("ACL SETUSER app -del");
    db.set(0, "new");
    assert!(writer.run(roles().invalidate(&0)).await.is_err());
    assert_eq!(other.run(all(&db, 1)).await, row("old"), "Redis has not taken it");
    assert_eq!(writer.run(all(&db, 1)).await, row("new"));
    server.run("ACL SETUSER app +del");
    until(async || other.run(all(&db, 1)).await == row("new")).await;
}

#[tokio::test]
async fn without_redis_a_local_copy_still_follows() {
    let (mut server, db) = (Server::start(), Db::new());
    let _process = start(on_redis(server.url())).await.isolate();
    server.kill();
    assert_eq!([all(&db, 1).await, all(&db, 1).await], [row("old"), row("old")]);
    db.set(0, "new");
    assert!(roles().invalidate(&0).await.is_err());
    assert_eq!((all(&db, 1).await, lists().stats().loads), (row("new"), 2));
}

#[tokio::test]
async fn the_records_of_a_batch_are_checked_once() {
    let (server, db) = (Server::start(), Db::new());
    let _process = start(patient(server.url()).mode(Mode::Redis)).await.isolate();
    let ids: Vec<u64> = (0..50).collect();
    let load = |ids: Vec<u64>| {
        let db = &db;
        async move {
            roles().get_many_or_load(&ids, |ids| async move { db.read_many(&ids).await }).await
        }
    };
    lists().get_many_or_load(&ids, load).await.unwrap();
    server.run("CONFIG RESETSTAT");
    assert_eq!(lists().get_many_or_load(&ids, load).await.unwrap().len(), 50);
    let stats = server.info("stats");
    let reads = stats.lines().find_map(|line| line.strip_prefix("keyspace_hits:")).unwrap();
    assert!(reads.trim().parse::<u32>().unwrap() < 200, "{reads}, where each alone makes 2,600");
}

#[tokio::test]
async fn a_token_that_has_timed_out_ends_only_what_rested_on_it() {
    #[cached(ttl = "1h", local_only, skip(db), handle = middles)]
    async fn middle(db: &Db, id: u64) -> Row {
        role(db, id).await
    }
    #[cached(name = "dependencies.outer", ttl = "1h", skip(db), handle = outers)]
    async fn outer(db: &Db) -> Row {
        middle(db, 1).await
    }
    let (server, db) = (Server::start(), Db::new());
    let _process = start(patient(server.url())).await.isolate();
    outer(&db).await.unwrap();
    middle(&db, 2).await.unwrap();
    server.run("DEL cache:#dep:{cache:grant:}");
    outers().invalidate(&()).await.unwrap();
    outer(&db).await.unwrap();
    assert_eq!((middles().peek(&2).await.is_some(), roles().stats().entries), (true, 2));
}
