//! Golden tests of stored format 1, and what happens to keys that are not in it.

use std::convert::Infallible;

use futures_util::stream;
use seawall::{Mode, cached};
use serde::{Deserialize, Serialize};
use test_servers::Server;

use crate::patient;
use crate::support::{Db, Logs, Row, begin, row, start};

pub const FOREVER: &str = "9007199254740991";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Shop {
    id: u64,
    name: String,
}

#[cached(name = "shop", ttl = "1h", jitter = "0s", skip(db), handle = shops)]
async fn shop(db: Db, id: u64) -> Option<Shop> {
    db.read(id).await.unwrap().map(|name| Shop { id, name })
}

fn named(id: u64, name: &str) -> Option<Shop> {
    Some(Shop { id, name: name.into() })
}

/// The entry, with its deadlines as whole minutes from now, and its token and generation hidden.
pub fn outline(server: &Server, key: &str) -> String {
    let (now, _): (u64, u64) = server.query(&["TIME"]);
    let text = server.get(key).unwrap();
    let fields = text.splitn(10, ' ').enumerate().map(|(place, field)| match place {
        4..=6 if field != "0" && field != FOREVER => {
            format!("+{}m", (field.parse::<u64>().unwrap() / 1000 + 30 - now) / 60)
        }
        7 if field.len() == 16 && u64::from_str_radix(field, 16).is_ok() => "TOKEN".into(),
        _ => field.to_owned(),
    });
    let text = fields.collect::<Vec<_>>().join(" ");
    let Some(start) = text.find("sig=").map(|at| at + text[at..].find('.').unwrap() + 1) else {
        return text;
    };
    let end = start + text[start..].find([' ', '\n']).unwrap();
    format!("{}GENERATION{}", &text[..start], &text[end..])
}

pub fn plant(server: &Server, key: &str, kind: &str, stamp: &str, payload: &[u8]) {
    let header = format!("sw1 - {kind} {FOREVER} {FOREVER} 0 00000000000000a1 {stamp} ");
    server.set(key, &[header.as_bytes(), payload].concat());
}

#[tokio::test]
async fn pinned_entries_keep_opening() {
    #[cached(name = "tagged", ttl = "1h", tags = ["eu west", "all"])]
    async fn tagged() -> u32 {
        0
    }
    #[cached(name = "packed", ttl = "1h", codec = "bincode", version = 1, compress)]
    async fn packed(id: u8) -> (u32, String) {
        (id.into(), String::new())
    }
    let (server, db) = (Server::start(), Db::new());
    plant(&server, "cache:shop:1", "value json", "0", br#"{"id":1,"name":"kept"}"#);
    plant(&server, "cache:shop:2", "absent json", "0", b"null");
    server.run("SET cache:#tag:all 00000000000000b1");
    server.run("SET cache:#tag:eu%20west 00000000000000b2");
    plant(&server, "cache:tagged:()", "value json", "5a981719cf5ab8da", b"7");
    let plain = b"\xfb\x2c\x01\x03tea";
    plant(&server, "cache:packed:v1:1", "value bincode", "0", plain);
    let frame = [b"\x28\xb5\x2f\xfd\x20\x07\x39\x00\x00", &plain[..]].concat();
    plant(&server, "cache:packed:v1:2", "value bincode+zstd", "0", &frame);

    let _process = start(patient(server.url())).await.isolate();
    assert_eq!([shop(db.clone(), 1).await, shop(db.clone(), 2).await], [named(1, "kept"), None]);
    assert_eq!([packed(1).await, packed(2).await], [(300, "tea".into()), (300, "tea".into())]);
    assert_eq!(tagged().await, 7, "{:?}", server.get("cache:tagged:()"));
}

#[cached(name = "few", version = 3, ttl = "1h", bloom(capacity = 10, error_rate = 0.01), skip(db), handle = few)]
async fn filtered(db: &Db, id: u64) -> Row {
    db.read(id).await
}

#[tokio::test]
async fn the_bloom_filter_is_pinned_and_keeps_its_own_shape() {
    #[cached(name = "many", ttl = "1h", bloom(capacity = 100_000, error_rate = 0.001), skip(db))]
    async fn resized(db: &Db, id: u64) -> Row {
        db.read(id).await
    }
    const BITS: &[u8] = b"\x08\x00I\xa6\xb3\x18B\x00\x00\x00\x00\x04\x00 \x01\x00";
    let (server, db) = (Server::start(), Db::new());
    let _process = start(patient(server.url())).await.isolate();
    few().rebuild_bloom(|| stream::iter([1, 2, 3].map(Ok::<_, Infallible>))).await.unwrap();
    assert_eq!(server.entry_keys(), ["cache:#bloom:{few}"]);
    let stored: Vec<u8> = server.query(&["GET", "cache:#bloom:{few}"]);
    assert!(stored.starts_with(b"sw1 bloom 128 7 "));
    assert_eq!(stored[64..].escape_ascii().to_string(), BITS.escape_ascii().to_string());

    let header = format!("{:64}", "sw1 bloom 128 7 00000000000000c1");
    server.set("cache:#bloom:{many}", &[header.as_bytes(), BITS].concat());
    for id in 1..=9 {
        assert_eq!(resized(&db, id).await.unwrap().is_some(), id <= 3);
    }
}

#[tokio::test]
async fn a_filter_that_is_lost_or_damaged_hides_nothing() {
    let (mut server, db) = (Server::start(), Db::new());
    let _process = start(patient(server.url())).await.isolate();
    let rebuild = || few().rebuild_bloom(|| stream::iter([Ok::<_, Infallible>(0)]));
    let harms = ["DEL cache:#bloom:{few}", "FLUSHALL", "SET cache:#bloom:{few} rubbish", "kill"];
    for (harm, id) in harms.into_iter().zip(1..) {
        rebuild().await.unwrap();
        assert_eq!(filtered(&db, id).await, Ok(None), "the row was never announced");
        if harm == "kill" {
            server.kill()
        } else {
            server.run(harm)
        }
        // An announcement must not bring a filter with one key into being.
        assert_eq!(few().invalidate(&99).await.is_ok(), harm != "kill");
        assert_eq!(filtered(&db, id).await, row("old"), "{harm}");
    }
}

#[tokio::test]
async fn what_cannot_be_read_is_one_counted_miss_and_is_replaced() {
    let (server, db) = (Server::start(), Db::new());
    plant(&server, "cache:shop:0", "value json", "0", br#"{"id":0,"title":"secret"}"#);
    plant(&server, "cache:shop:1", "value json", "0", b"\xff\xfe");
    plant(&server, "cache:shop:2", "value bincode", "0", b"\x01\x02\x00");
    plant(&server, "cache:shop:3", "value json+zstd", "0", b"not a frame");
    server.run("SET cache:shop:4 foreign");
    server.run("LPUSH cache:shop:5 item");
    server.run("HSET cache:shop:6 field value");
    server.set("cache:shop:7", b"sw2 - value json 1 1 0 1 0 {}");
    server.set("cache:shop:8", b"");
    let logs = Logs::capture(tracing::Level::INFO);
    let _process = start(patient(server.url()).mode(Mode::Redis)).await.isolate();
    for id in 0..9 {
        for _ in 0..2 {
            assert_eq!(shop(db.clone(), id).await, named(id, "old"));
        }
        let stats = shops().stats();
        assert_eq!([stats.decode_failures, stats.misses, stats.backend_hits], [id + 1; 3]);
    }
    assert_eq!((logs.count("can't be decoded"), logs.count("secret")), (1, 0));
}

#[tokio::test]
async fn del_forces_a_reload_and_fences_a_load() {
    let (server, db) = (Server::start(), Db::new());
    let _process = start(patient(server.url()).mode(Mode::Redis)).await.isolate();
    let gate = db.gate();
    let loader = begin(shop(db.clone(), 1)).await;
    db.reaches(1).await;
    server.run("DEL cache:shop:1");
    drop(gate);
    assert_eq!((loader.await.unwrap(), server.get("cache:shop:1")), (named(1, "old"), None));

    shop(db.clone(), 1).await;
    db.set(1, "new");
    server.run("DEL cache:shop:1");
    assert_eq!(shop(db.clone(), 1).await, named(1, "new"));
}
