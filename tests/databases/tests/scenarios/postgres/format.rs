//! Golden tests of stored format 5 in Redis, and of format 1 of the schema `seawall`.

use database_tests::postgres::{pool, run, unhurried};
use database_tests::{config, start};
use seawall::postgres::{Db, watch};
use seawall::{Mode, cached};
use sqlx::Executor;
use test_servers::{Postgres, Server};

use super::dialect::TABLES;
use super::world::{NAME, World, query};

/// The keys of shop 1, as its `id` and its `owner` give them.
const SHOP_KEYS: &str = "{2126083263040241216,2126083263040241217}";

#[cached(name = "pinned", ttl = "1h", skip(db))]
async fn pinned(db: &Db, id: i64) -> sqlx::Result<String> {
    query(db, NAME, id).await
}

#[tokio::test]
async fn a_record_is_written_as_pinned_and_keeps_opening() {
    let (world, redis) = (World::new(Mode::Memory).await, Server::start());
    let process = start(config(Mode::Redis).redis_url(redis.url()).namespace("cache")).await;
    let db = process.run(unhurried(pool(&world.url)).follow()).await.unwrap();
    process.run(pinned(&db, 1)).await.unwrap();
    let record = redis.get("cache:pinned:1").unwrap();
    let (_, rows) = record.split_once(" rows=").unwrap();
    let (stamp, table) = rows.split_once('/').unwrap();
    let (table, rest) = table.split_once(',').unwrap();
    assert_eq!(rest, "1d815d76986abe40\n\"Tea\"");

    // The epoch and the table's digest belong to this database, and all else is written by hand.
    let epoch = stamp.split('.').next().unwrap();
    let now = "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::int8";
    let now: i64 = sqlx::query_scalar(now).fetch_one(&world.outside).await.unwrap();
    let line = format!("rows={epoch}.{now:x}.{now:x}/{table},1d815d76986abe40");
    let header = "sw1 - value extjson 9007199254740991 9007199254740991 0 00000000000000a1 0";
    let signature = record.split(' ').find(|word| word.starts_with("sig=")).unwrap();
    redis.set("cache:pinned:9", format!("{header} {signature} {line}\n\"planted\"").as_bytes());
    assert_eq!(process.run(pinned(&db, 9)).await.unwrap(), "planted");
    db.execute("UPDATE shops SET name = 'new' WHERE id = 1").await.unwrap();
    assert_eq!(process.run(pinned(&db, 9)).await.unwrap(), "");
}

/// `format_1.sql` is what `watch_sql(["shops"])` gave when the format was fixed.
#[tokio::test]
async fn a_database_in_format_1_keeps_being_followed() {
    let _guard = seawall::testing::isolate();
    let server = Postgres::shared();
    let pool = pool(&server.url(&server.create_database()));
    run(&pool, TABLES).await;
    run(&pool, include_str!("format_1.sql")).await;
    let db = unhurried(pool.clone()).follow().await.unwrap();
    for name in ["before", "after"] {
        pinned(&db, 1).await.unwrap();
        let write = sqlx::query("UPDATE shops SET name = $1 WHERE id = 1").bind(name);
        write.execute(&db).await.unwrap();
        assert_eq!(pinned(&db, 1).await.unwrap(), name);
        watch(&pool, ["shops", "owners"]).await.unwrap();
    }
    let logged =
        "SELECT DISTINCT keys[1:2]::text FROM seawall.changes WHERE relation = 'shops'::regclass";
    assert_eq!(
        sqlx::query_scalar::<_, String>(logged).fetch_all(&pool).await.unwrap(),
        [SHOP_KEYS]
    );
    assert_eq!(db.stats().statements_unfollowed, 0);
}
