//! What limits a Redis that is slow, endless or holds a lease for ever.

use std::io::{Read, Write};
use std::net::TcpListener;

use futures_util::future::join_all;
use seawall::{Mode, cached, cached_batch};
use test_servers::{Proxy, Server};
use tokio::time::timeout;

use crate::patient;
use crate::support::{Db, DbError, Row, ms, on_redis, row, secs, start, until};

#[cached(name = "bounds.soft", ttl = "1h", soft_timeout = "100ms", fallback = |_| row("fallback"), skip(db), handle = softs)]
async fn soft(db: Db, id: u64) -> Row {
    db.read(id).await
}

#[cached(name = "bounds.brief", ttl = "1h", max_wait = "0s", fallback = |why| Err(DbError::Refused(why)), skip(db), handle = briefs)]
async fn brief(db: &Db, id: u64) -> Row {
    db.read(id).await
}

#[cached_batch(briefs, keys = ids, skip(db), fallback = |why| Err(DbError::Refused(why)))]
async fn many(db: &Db, ids: &[u64]) -> Result<std::collections::HashMap<u64, String>, DbError> {
    db.read_many(ids).await
}

#[tokio::test]
async fn a_callers_deadline_covers_a_redis_that_has_yet_to_answer() {
    let (server, db) = (Server::start(), Db::new());
    let _process = start(on_redis(server.url()).timeout(secs(600))).await.isolate();
    server.freeze();
    let refusal = DbError::Refused(seawall::Refusal::WaitedTooLong);
    let calls = async {
        assert_eq!(soft(db.clone(), 1).await, row("fallback"));
        assert_eq!(brief(&db, 1).await, Err(refusal));
        assert_eq!(many(&db, &[1, 2]).await, Err(refusal));
    };
    timeout(secs(20), calls).await.expect("they wait for Redis");
    server.thaw();
    // The key is fetched and loaded though its caller has left.
    until(async || softs().peek(&1).await.is_some()).await;
}

#[tokio::test]
async fn replies_that_flow_too_slowly_hold_no_caller_past_its_deadline() {
    let (server, db) = (Server::start(), Db::new());
    let (writer, proxy) = (start(patient(server.url())).await, Proxy::to(server.port));
    for id in 0..100 {
        writer.run(softs().put(&id, Some("x".repeat(200_000)))).await.unwrap();
    }
    let _process = start(patient(proxy.url()).mode(Mode::Redis)).await.isolate();
    // All of them would take 100 s.
    proxy.limit_bandwidth(200_000);
    let calls = join_all((0..100).map(|id| soft(db.clone(), id)));
    assert!(timeout(secs(20), calls).await.unwrap().iter().all(|it| *it == row("fallback")));
}

/// Logs a client in, and answers its next request with `start` and then `item` again and again.
fn endless_server(start: &'static str, item: Vec<u8>, pause: std::time::Duration) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten().take(16) {
            let item = item.clone();
            std::thread::spawn(move || -> std::io::Result<()> {
                let mut request = [0; 1024];
                for reply in ["*2\r\n$1\r\n1\r\n$1\r\n0\r\n*0\r\n", "$0\r\n\r\n"] {
                    let _ = client.read(&mut request)?;
                    client.write_all(reply.as_bytes())?;
                }
                client.write_all(start.as_bytes())?;
                // More than any limit, and then it stops by itself.
                for _ in 0..1_000 {
                    client.write_all(&item)?;
                    std::thread::sleep(pause);
                }
                Ok(())
            });
        }
    });
    url
}

#[tokio::test]
async fn a_reply_that_never_ends_is_refused() {
    let megabyte = format!("${0}\r\n{1}\r\n", 1 << 20, "x".repeat(1 << 20)).into_bytes();
    let cases = [
        ("*999999999999\r\n", b":1\r\n".repeat(100_000), ms(0), "more items"),
        ("*1\r\n*1\r\n", b"*1\r\n".to_vec(), ms(0), "more items"),
        ("$500000000\r\n", megabyte, ms(0), "over 64 MiB"),
        ("$1000000\r\n", b"x".to_vec(), ms(50), "no answer"),
    ];
    for (start, item, pause, reason) in cases {
        let config = on_redis(endless_server(start, item, pause)).timeout(ms(500));
        let backend = config.into_settings().unwrap().backend.unwrap();
        let error = timeout(secs(20), backend.read("cache:a:1")).await.unwrap().unwrap_err();
        assert!(error.to_string().contains(reason), "{start}: {error}");
    }
}

#[tokio::test]
async fn a_lease_that_would_never_end_holds_no_load_past_load_timeout() {
    #[cached(name = "bounds.held", ttl = "1h", load_timeout = "300ms", skip(db))]
    async fn get(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    let (server, db) = (Server::start(), Db::new());
    let _process = start(patient(server.url()).lease(ms(200))).await.isolate();
    let (now, _): (u64, u64) = server.query(&["TIME"]);
    let (soon, never) = ((now + 600) * 1000, 9_007_199_254_740_991_u64);
    let cells = [
        format!("sw1 L none - 0 0 {never} 00000000000000ff 0 "),
        format!("sw1 W none - 0 0 {soon} 00000000000000ff 0 "),
        format!("sw1 L value json 0 {never} {never} 00000000000000ff 0 \"stale\""),
        format!("sw1 L value json 0 {never} {soon} 00000000000000ff 0 \"stale\""),
    ];
    for (id, cell) in (0..).zip(cells) {
        let key = format!("cache:bounds.held:{id}");
        server.set(&key, cell.as_bytes());
        assert_eq!(timeout(secs(20), get(&db, id)).await.unwrap(), row("old"), "{cell}");
        assert!(
            server.get(&key).unwrap().starts_with("sw1 - value"),
            "it has stored under a lease"
        );
    }
}
