//! Golden tests of stored format 3: values that were loaded, and their caches' generations.

use std::time::Duration;

use seawall::{Mode, cached};
use serde::{Deserialize, Serialize};
use test_servers::Server;

use crate::format::{FOREVER, outline, plant};
use crate::patient;
use crate::support::{Db, Row, begin, row, start};

const ID_SIGNATURE: &str = "7f5aadec-1560df26";
pub const ID_SIGNED: &str = "sig=7f5aadec-1560df26.GENERATION";
pub const UNIT_SIGNED: &str = "sig=f9c05c03-1.GENERATION";
const MENU_SIGNATURE: &str = "2b531cc3-681529e2";
const OMISSIONS: &str = "f0d042c4077d39cf";
const FUNCTION: &str = "9aefe6dd8ab456f4";
const PARTITION: &str = "#in-38aa85e76ebd3ee42076fe4fd9058b09";

#[cached(name = "stall", ttl = "1h", jitter = "0s", skip(db), handle = stalls)]
async fn stall(db: Db, id: u64) -> Row {
    db.read(id).await
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Member {
    id: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    banned_at: Option<u64>,
}

#[cached(name = "member", ttl = "1h", jitter = "0s")]
async fn member(id: u64) -> Member {
    Member { id, banned_at: None }
}

#[cached(ttl = "1h", jitter = "0s")]
async fn unnamed(id: u64) -> u64 {
    id
}

const UNNAMED: &str = "cache:redis.format_3.unnamed:1";

#[cached(name = "link", ttl = "1h", jitter = "0s", ttl_from = |_| Duration::from_secs(7_200))]
async fn link(id: u64) -> u64 {
    id
}

tokio::task_local!(static TENANT: u32);

#[tokio::test]
async fn entries_are_written_as_pinned() {
    #[cached(
        name = "menu",
        version = 2,
        strategy = "logical_expire",
        ttl = "5m",
        jitter = "0s",
        max_stale = "forever"
    )]
    async fn menu(city: &str, page: u32) -> Vec<String> {
        vec![format!("{city} {page}")]
    }
    let (server, db) = (Server::start(), Db::new());
    let _process = start(patient(server.url())).await.isolate();
    stall(db.clone(), 1).await.unwrap();
    stall(db.clone(), 404).await.unwrap();
    stalls().put(&3, Some("put".into())).await.unwrap();
    menu("北京", 3).await;
    member(1).await;
    unnamed(1).await;
    link(1).await;
    let _gate = db.gate();
    let _loading = begin(stall(db.clone(), 2)).await;
    db.reaches(3).await;

    let header = "sw1 - value extjson +60m +60m 0 TOKEN 0";
    let menu_header = format!("sw1 - value extjson +5m {FOREVER} 0 TOKEN 0");
    let pinned = [
        ("cache:link:1", format!("{header} {ID_SIGNED} ends=3600000\n1")),
        ("cache:member:1", format!("{header} {ID_SIGNED} omits={OMISSIONS}\n{{\"id\":1}}")),
        (
            "cache:menu:v2:北京:3",
            format!("{menu_header} sig={MENU_SIGNATURE}.GENERATION\n[\"北京 3\"]"),
        ),
        (UNNAMED, format!("{header} {ID_SIGNED} by={FUNCTION}\n1")),
        ("cache:stall:1", format!("{header} {ID_SIGNED}\n\"old\"")),
        ("cache:stall:2", "sw1 L none - 0 0 +0m TOKEN 0 ".into()),
        ("cache:stall:3", format!("{header} idle=0,0\n\"put\"")),
        ("cache:stall:404", format!("sw1 - absent extjson +2m +2m 0 TOKEN 0 {ID_SIGNED}\nnull")),
    ];
    let found = pinned.each_ref().map(|(key, _)| (*key, outline(&server, key)));
    assert_eq!(found, pinned);
    assert_eq!(server.entry_keys(), pinned.map(|(key, _)| key));
    assert!((3_590..=3_600).contains(&server.query::<i64>(&["TTL", "cache:stall:1"])));
    assert_eq!(server.query::<i64>(&["TTL", "cache:menu:v2:北京:3"]), -1);
}

#[tokio::test]
async fn a_generation_is_written_as_pinned() {
    let (server, db) = (Server::start(), Db::new());
    let _process = start(patient(server.url())).await.isolate();
    stall(db.clone(), 1).await.unwrap();
    stall(db.clone(), 404).await.unwrap();

    let generation = outline(&server, "cache:#generation:stall");
    let payload = generation.strip_prefix("sw1 - value generation +121m +121m 0 TOKEN 0 ");
    let words: Vec<_> = payload.expect(&generation).split(' ').collect();
    let [id, absences, signature] = words[..] else { panic!("{generation}") };
    let [id, absences] = [id, absences].map(|hex| u64::from_str_radix(hex, 16).unwrap());
    assert_eq!(signature, ID_SIGNATURE);
    for (key, recorded) in [("cache:stall:1", id), ("cache:stall:404", id ^ absences)] {
        let entry = server.get(key).unwrap();
        assert!(entry.contains(&format!(" sig={ID_SIGNATURE}.{recorded:x}\n")), "{entry}");
    }
}

#[tokio::test]
async fn the_key_under_a_task_local_is_pinned() {
    let (server, db) = (Server::start(), Db::new());
    let _process = start(patient(server.url()).task_local(&TENANT)).await.isolate();
    TENANT.scope(7, stall(db, 1)).await.unwrap();
    let keys: Vec<_> =
        server.keys().into_iter().filter(|key| !key.starts_with("cache:#")).collect();
    assert_eq!(keys, [format!("cache:stall:1{PARTITION}")]);
}

#[tokio::test]
async fn pinned_entries_keep_opening() {
    let (server, db) = (Server::start(), Db::new());
    let put = |key: &str, kind: &str, payload: String| {
        plant(&server, key, kind, "0", payload.as_bytes());
    };
    for name in ["stall", "member", "link", "redis.format_3.unnamed"] {
        let key = format!("cache:#generation:{name}");
        put(&key, "value generation", format!("a0 0b {ID_SIGNATURE}"));
    }
    let signed = format!("sig={ID_SIGNATURE}.a0");
    put("cache:stall:1", "value extjson", format!("{signed}\n\"kept\""));
    put("cache:stall:2", "absent extjson", format!("sig={ID_SIGNATURE}.ab\nnull"));
    put("cache:stall:3", "value extjson", "idle=0,0\n\"put\"".into());
    put(
        "cache:stall:4",
        "value extjson",
        format!("sig={ID_SIGNATURE}.a1\n\"of another generation\""),
    );
    put("cache:member:1", "value extjson", format!("{signed} omits={OMISSIONS}\n{{\"id\":9}}"));
    put(UNNAMED, "value extjson", format!("{signed} by={FUNCTION}\n9"));
    put("cache:link:1", "value extjson", format!("{signed} ends=0\n9"));

    let _process = start(patient(server.url()).mode(Mode::Redis)).await.isolate();
    for (id, expected) in [(1, row("kept")), (2, Ok(None)), (3, row("put")), (4, row("old"))] {
        assert_eq!(stall(db.clone(), id).await, expected);
    }
    assert_eq!([member(1).await.id, unnamed(1).await, link(1).await], [9; 3]);
}
