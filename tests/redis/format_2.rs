//! Golden tests of stored format 2: the entries that need more than format 1 has.

use std::marker::PhantomData;

use seawall::{Mode, cached, depends_on};
use serde::Serialize;
use test_servers::Server;

use crate::format::{outline, plant};
use crate::format_3::{ID_SIGNED, UNIT_SIGNED};
use crate::patient;
use crate::support::{Db, Row, row, start};

#[cached(name = "role", version = 2, ttl = "1h", jitter = "0s", max_stale = "1h", tags = ["eu west"], skip(db), handle = roles)]
async fn role(db: &Db, id: u64) -> Row {
    db.read(id).await
}

#[cached(name = "can", ttl = "1h", jitter = "0s", max_stale = "1h", skip(db), handle = answers)]
async fn can(db: &Db, id: u64) -> Row {
    role(db, id).await
}

#[derive(Hash, Serialize)]
struct Query {
    #[serde(skip)]
    tenant: u32,
    text: &'static str,
}

#[cached(name = "search", ttl = "1h", jitter = "0s")]
async fn search(query: Query) -> u32 {
    query.tenant
}

struct Repo<T>(PhantomData<T>);

impl<T> Repo<T> {
    #[cached(name = "size", ttl = "1h", jitter = "0s")]
    async fn size() -> usize {
        size_of::<T>()
    }
}

#[cached(name = "sizes", ttl = "1h", jitter = "0s", skip(_left, _right))]
async fn sizes<L, R>(_left: &Repo<L>, _right: &Repo<R>) -> usize {
    size_of::<L>() + size_of::<R>()
}

async fn sizes_of_u8_and_u16() -> usize {
    sizes(&Repo::<u8>(PhantomData), &Repo::<u16>(PhantomData)).await
}

const TOKENS: [(&str, &str); 3] = [
    ("cache:#dep:{cache:role:v2:}", "00000000000000c1"),
    ("cache:#dep:{cache:role:v2:1}", "00000000000000d1"),
    ("cache:#tag:eu%20west", "00000000000000e1"),
];
const DEPENDENCIES: &str = "cache:role:v2:=c1 cache:role:v2:1=d1 cache:#tag:eu%20west=e1";
const QUERY_DIGEST: &str = "cbd9f5c69bfcee86";
const IMPLEMENTOR_DIGEST: &str = "9ced214ff696047c";
const INSTANTIATION_DIGEST: &str = "dacaeff349b7eaa9";

fn plant_tokens(server: &Server) {
    TOKENS.iter().for_each(|(key, token)| server.set(key, token.as_bytes()));
}

#[tokio::test]
async fn entries_are_written_as_pinned() {
    #[cached(name = "user", ttl = "1h", jitter = "0s")]
    async fn user() -> u8 {
        depends_on("user:7").await;
        7
    }
    let (server, db) = (Server::start(), Db::new());
    let _process = start(patient(server.url())).await.isolate();
    plant_tokens(&server);
    can(&db, 1).await.unwrap();
    search(Query { tenant: 1, text: "tea" }).await;
    Repo::<u16>::size().await;
    sizes_of_u8_and_u16().await;
    user().await;

    let late_token = server.get("cache:#tag:user%3A7").unwrap();
    let (seconds, _): (u64, u64) = server.query(&["TIME"]);
    let made_at = u64::from_str_radix(&late_token[..13], 16).unwrap() / 1_000_000;
    assert!(late_token.len() == 16 && (seconds - 60..=seconds).contains(&made_at));
    let late_token = late_token.trim_start_matches('0');
    let header = "sw1 - value extjson +60m +60m 0 TOKEN 0";
    for (key, pinned) in [
        (
            "cache:can:1",
            format!("sw1 - value extjson +60m +120m 0 TOKEN 0 {ID_SIGNED} {DEPENDENCIES}\n\"old\""),
        ),
        (
            "cache:search:(text=tea)",
            format!("{header} digest={QUERY_DIGEST} sig=8ebd8e49-18d2ffba.GENERATION\n1"),
        ),
        ("cache:size:()", format!("{header} digest={IMPLEMENTOR_DIGEST} {UNIT_SIGNED}\n2")),
        ("cache:sizes:()", format!("{header} digest={INSTANTIATION_DIGEST} {UNIT_SIGNED}\n3")),
        (
            "cache:user:()",
            format!(
                "sw1 - value extjson +0m +60m 0 TOKEN 0 {UNIT_SIGNED} hint cache:#tag:user%3A7={late_token}\n"
            ),
        ),
    ] {
        assert_eq!(outline(&server, key), pinned);
    }
    let inner = outline(&server, "cache:role:v2:1");
    assert!(inner.ends_with(&format!(" {ID_SIGNED}\n\"old\"")), "it lists nothing: {inner}");
    assert!(
        server.query::<i64>(&["TTL", TOKENS[1].0]) > 2 * 3600,
        "a token outlasts what rests on it"
    );

    roles().expire(&1).await.unwrap();
    let expired = server.get(TOKENS[1].0).unwrap();
    assert!(expired.starts_with("00000000000000d1 ") && expired.len() == 33, "{expired}");
    db.fail(Some(crate::support::DbError::Down));
    can(&db, 1).await.unwrap();
    let provisional = outline(&server, "cache:can:1");
    let expiry = expired[17..].trim_start_matches('0');
    let line = format!(
        " 0 {ID_SIGNED} provisional {}\n",
        DEPENDENCIES.replace("=d1", &format!("=d1.{expiry}"))
    );
    assert!(provisional.contains(&line), "{provisional}");
}

#[tokio::test]
async fn pinned_entries_keep_opening() {
    #[cached(name = "zipped", ttl = "1h", codec = "bincode", version = 1, compress)]
    async fn packed() -> (u32, String) {
        (0, String::new())
    }
    let (server, db) = (Server::start(), Db::new());
    plant_tokens(&server);
    let put = |key, payload: String| plant(&server, key, "value extjson", "0", payload.as_bytes());
    put("cache:can:1", format!("{DEPENDENCIES}\n\"kept\""));
    put("cache:can:2", "provisional\n\"kept\"".into());
    put("cache:search:(text=tea)", format!("digest={QUERY_DIGEST}\n9"));
    put("cache:size:()", format!("digest={IMPLEMENTOR_DIGEST}\n9"));
    put("cache:sizes:()", format!("digest={INSTANTIATION_DIGEST}\n9"));
    plant(&server, "cache:search:(text=old)", "value json", "0", b"9");
    let frame = b"\n\x28\xb5\x2f\xfd\x20\x07\x39\x00\x00\xfb\x2c\x01\x03tea";
    plant(
        &server,
        "cache:zipped:v1:()",
        "value extbincode+zstd",
        "0",
        &[DEPENDENCIES.as_bytes(), frame].concat(),
    );

    let _process = start(patient(server.url()).mode(Mode::Redis)).await.isolate();
    assert_eq!([can(&db, 1).await, can(&db, 2).await], [row("kept"), row("kept")]);
    assert_eq!((packed().await, Repo::<u16>::size().await), ((300, "tea".into()), 9));
    assert_eq!(sizes_of_u8_and_u16().await, 9);
    assert_eq!(search(Query { tenant: 1, text: "tea" }).await, 9);
    assert_eq!(
        search(Query { tenant: 2, text: "old" }).await,
        9,
        "an entry with no digest is a hit"
    );
    assert_eq!(search(Query { tenant: 2, text: "tea" }).await, 2);
}

#[tokio::test]
async fn a_line_that_cannot_be_trusted_is_a_miss() {
    let (server, db) = (Server::start(), Db::new());
    plant_tokens(&server);
    let _process = start(patient(server.url()).mode(Mode::Redis)).await.isolate();
    let lines = [
        "",
        "future\n",
        "cache:role:v2:1=xyz\n",
        "other:role:1=d1\n",
        "cache:=1\n",
        "hint\n",
        "cache:role:v2:1=d2\n",
        "cache:role:v2:9=d1\n",
    ];
    for (line, id) in lines.into_iter().zip(10..) {
        plant(
            &server,
            &format!("cache:can:{id}"),
            "value extjson",
            "0",
            format!("{line}\"kept\"").as_bytes(),
        );
        assert_eq!(can(&db, id).await, row("old"), "{line}");
    }
    assert_eq!(answers().stats().decode_failures, 5);
    assert!(server.keys().iter().all(|key| key.starts_with("cache:") && !key.contains("other")));
}
