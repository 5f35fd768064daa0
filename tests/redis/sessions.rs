//! What Redis sees of `idle`, `hash_key` and a `ttl` of forever. These are golden tests too.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use seawall::{Mode, cached};
use serde::Serialize;
use test_servers::{Proxy, Server};
use tokio::time::{Instant, sleep};

use crate::format::{FOREVER, outline, plant};
use crate::format_3::UNIT_SIGNED;
use crate::patient;
use crate::support::{Db, Logs, Row, ms, row, start, until};

/// SHA-256 of `hunter2`.
const SESSION_KEY: &str =
    "cache:session:#sha256-f52fbd32b2b3b86ff88ef6c490628285f482af15ddcb29541f94bcf526a3f6c7";

#[cached(name = "session", ttl = "forever", idle = "20m", hash_key, skip(db), handle = sessions)]
async fn session(db: &Db, _token: &str) -> Row {
    db.read(1).await
}

#[tokio::test]
async fn entries_are_written_as_pinned() {
    #[cached(name = "lasting", ttl = "forever")]
    async fn lasting() -> u8 {
        7
    }
    #[cached(name = "bounded", ttl = "1h", jitter = "0s", idle = "20m", max_stale = "1m")]
    async fn bounded() -> u8 {
        7
    }
    let (server, db) = (Server::start(), Db::new());
    let _process = start(patient(server.url())).await.isolate();
    assert_eq!(
        (session(&db, "hunter2").await, lasting().await, bounded().await),
        (row("old"), 7, 7)
    );
    assert_eq!(
        outline(&server, SESSION_KEY),
        "sw1 - value extjson +24m +24m 0 TOKEN 0 idle=forever,forever sig=9815f46d-951e7dc3.GENERATION\n\"old\""
    );
    assert_eq!(
        outline(&server, "cache:bounded:()"),
        format!("sw1 - value extjson +24m +24m 0 TOKEN 0 idle=2160000,2220000 {UNIT_SIGNED}\n7")
    );
    assert_eq!(
        outline(&server, "cache:lasting:()"),
        format!("sw1 - value extjson {FOREVER} {FOREVER} 0 TOKEN 0 {UNIT_SIGNED}\n7")
    );
    let life = |key| server.query::<i64>(&["TTL", key]);
    assert!(life("cache:lasting:()") == -1 && (1400..=1440).contains(&life(SESSION_KEY)));
}

#[tokio::test]
async fn pinned_entries_keep_opening_and_sliding() {
    let (server, db) = (Server::start(), Db::new());
    let _process = start(patient(server.url()).mode(Mode::Redis)).await.isolate();
    plant(&server, SESSION_KEY, "value json", "0", b"\"from before `idle`\"");
    assert_eq!(session(&db, "hunter2").await, row("from before `idle`"));

    let ends = (server.query::<(u64, u64)>(&["TIME"]).0 + 300) * 1000;
    let entry = format!(
        "sw1 - value extjson {ends} {ends} 0 00000000000000a1 0 idle=600000,600000\n\"kept\""
    );
    server.set(SESSION_KEY, entry.as_bytes());
    assert_eq!(session(&db, "hunter2").await, row("kept"));
    seawall::shutdown().await.unwrap();
    let at_its_ttl = "sw1 - value extjson +15m +15m 0 TOKEN 0 idle=0,0\n\"kept\"";
    assert_eq!((&*outline(&server, SESSION_KEY), db.queries()), (at_its_ttl, 0));
}

#[tokio::test]
async fn an_entry_that_is_expired_by_hand_stays_stale_within_max_stale_and_idle() {
    #[cached(name = "short", ttl = "forever", idle = "20m", max_stale = "5m", skip(db), handle = short)]
    async fn shorter(db: &Db) -> Row {
        db.read(1).await
    }
    #[cached(name = "long", ttl = "1h", idle = "20m", max_stale = "forever", skip(db), handle = long)]
    async fn longer(db: &Db) -> Row {
        db.read(1).await
    }
    let (server, db) = (Server::start(), Db::new());
    let _process = start(patient(server.url()).mode(Mode::Redis)).await.isolate();
    tokio::try_join!(shorter(&db), longer(&db), session(&db, "hunter2")).unwrap();
    tokio::try_join!(short().expire(&()), long().expire(&()), sessions().expire("hunter2"))
        .unwrap();
    db.fail(Some(crate::support::DbError::Down));
    assert_eq!([shorter(&db).await, longer(&db).await], [row("old"), row("old")]);
    seawall::shutdown().await.unwrap();
    let minutes = |key| (server.query::<i64>(&["TTL", key]) + 30) / 60;
    assert_eq!(["cache:short:()", "cache:long:()", SESSION_KEY].map(minutes), [5, 24, 0]);
}

#[tokio::test]
async fn no_part_of_a_hashed_key_reaches_redis() {
    #[derive(Clone, Hash, Serialize)]
    struct Token(&'static str);
    #[cached(name = "bearer", ttl = "1h", hash_key, bloom(capacity = 10), handle = users)]
    async fn user(_token: Token) -> Option<u8> {
        Some(7)
    }
    #[cached(name = "page", ttl = "1h")]
    async fn page() -> Option<u8> {
        user(Token("hunter2")).await
    }
    let server = Server::start();
    let _process = start(patient(server.url())).await.isolate();
    let mut monitor = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
    monitor.write_all(b"MONITOR\r\n").unwrap();
    let mut lines = BufReader::new(monitor).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "+OK");

    let keys = || futures_util::stream::iter([Ok::<_, std::convert::Infallible>(Token("hunter2"))]);
    users().rebuild_bloom(keys).await.unwrap();
    assert_eq!(page().await, Some(7));
    let entry = server.get(&SESSION_KEY.replace("session", "bearer")).unwrap();
    assert!(entry.contains(" digest=5b9b98e96d25a545 ") && entry.ends_with("\n7"), "{entry}");
    assert!(server.keys().contains(&"cache:#bloom:{bearer}:sha256".to_owned()));
    seawall::refresh(user(Token("hunter2"))).await;
    users().expire(&Token("hunter2")).await.unwrap();
    users().put(&Token("hunter2"), None).await.unwrap();
    seawall::cache("bearer").unwrap().invalidate("hunter2").await.unwrap();
    server.run("ECHO done");
    let sent: String = lines.take_while(|line| !line.contains("\"done\"")).collect();
    assert!(sent.contains("sw1 invalidated") && !sent.contains("hunter2"));
}

#[tokio::test]
async fn few_reads_of_a_hot_key_write() {
    #[cached(name = "hot", ttl = "1h", idle = "1s", skip(db))]
    async fn hot(db: &Db) -> Row {
        db.read(1).await
    }
    // An extension is two writes, once in each fifth of `idle`. With no local copy, reads that are
    // on their way meanwhile find the old end, and ask for up to two more.
    for (mode, most_writes) in [(Mode::Tiered, 30), (Mode::Redis, 3 * 30)] {
        let (server, db) = (Server::start(), Db::new());
        let proxy = Proxy::to(server.port);
        proxy.delay_replies(ms(2));
        let _process = start(patient(proxy.url()).mode(mode)).await.isolate();
        hot(&db).await.unwrap();
        let (began, before, mut reads) =
            (Instant::now(), server.count("rdb_changes_since_last_save"), 0);
        while began.elapsed() < ms(2500) {
            futures_util::future::join_all((0..50).map(|_| hot(&db))).await;
            reads += 50;
            sleep(ms(1)).await;
        }
        let writes = server.count("rdb_changes_since_last_save") - before;
        assert_eq!(db.queries(), 1);
        assert!(writes <= most_writes && writes * 100 <= reads, "{writes} for {reads}");
    }
}

#[tokio::test]
async fn a_gap_in_notices_is_logged_as_the_cause() {
    let (server, db) = (Server::start(), Db::new());
    let _process = start(patient(server.url())).await.isolate();
    session(&db, "hunter2").await.unwrap();
    let logs = Logs::capture(tracing::Level::DEBUG);
    server.run("CLIENT KILL TYPE pubsub");
    until(async || logs.count(r#"invalidated every local copy cache="session" cause=gap"#) > 0)
        .await;
}
