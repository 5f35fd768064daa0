//! Golden tests of a record of MySQL's rows in Redis, and of format 1 of `seawall_marker`.

use database_tests::mysql::{pool, run, unhurried};
use database_tests::{config, start};
use seawall::mysql::{Db, watch};
use seawall::{Mode, cached};
use test_servers::{MySql, Server};

/// What `watch_sql` gave when the format was fixed.
const FORMAT_1: &str = "CREATE TABLE IF NOT EXISTS seawall_marker (
    slot SMALLINT UNSIGNED NOT NULL PRIMARY KEY,
    marker BIGINT UNSIGNED NOT NULL,
    gaps BIGINT UNSIGNED NOT NULL DEFAULT 0,
    binlog_file INT UNSIGNED NOT NULL DEFAULT 0,
    binlog_offset BIGINT UNSIGNED NOT NULL DEFAULT 0,
    event_digest BIGINT UNSIGNED NOT NULL DEFAULT 0
) ENGINE = InnoDB COMMENT = 'seawall 1'";
const TABLE: &str = "CREATE TABLE pinned (id mediumint PRIMARY KEY,
    name varchar(9) COLLATE utf8mb4_general_ci UNIQUE, code varchar(9) COLLATE utf8mb4_bin UNIQUE,
    token binary(2) UNIQUE)";
/// The table's digest, and the keys of the query below.
const ROWS: &str = "6940f2706074e8b6,b2252132f58b201,4bbe74bae1b3bac3,a0157cdf1382e9c0,af3b0f1aca75cb81,ed2ea254347f7402";

#[cached(name = "pinned", ttl = "1h", skip(db))]
async fn pinned(db: &Db, _key: i64) -> sqlx::Result<i64> {
    let sql = "SELECT count(*) FROM pinned WHERE id = -2 OR name = 'Ann ' OR code = ? OR token = ?";
    sqlx::query_scalar(sql).bind("É ").bind(&[1_u8, 0][..]).fetch_one(db).await
}

#[tokio::test]
async fn a_record_and_a_marker_are_written_as_pinned_and_keep_opening() {
    let (server, redis) = (MySql::shared(), Server::start());
    server.run("", "CREATE DATABASE golden");
    let pool = pool(&server.url("golden"));
    // A marker from the far future, so that the next ones are known.
    run(
        &pool,
        &format!("{TABLE}; {FORMAT_1}; INSERT INTO seawall_marker VALUES (0, 1 << 60, 0, 0, 0, 0)"),
    )
    .await;
    watch(&pool).await.unwrap();
    let process = start(config(Mode::Redis).redis_url(redis.url()).namespace("cache")).await;
    let db = process.run(unhurried(pool.clone()).follow()).await.unwrap();
    assert_eq!(process.run(pinned(&db, 1)).await.unwrap(), 0);
    let record = redis.get("cache:pinned:1").unwrap();
    let (epoch, rest) = record.split_once(" rows=").unwrap().1.split_once('.').unwrap();
    let stamped = format!("1000000000000002.1000000000000003/{ROWS}");
    assert_eq!(rest, format!("{stamped}\n0"));

    // The epoch belongs to this run of the server, and all else is written by hand.
    let header = "sw1 - value extjson 9007199254740991 9007199254740991 0 00000000000000a1 0";
    let signature = record.split(' ').find(|word| word.starts_with("sig=")).unwrap();
    redis.set(
        "cache:pinned:9",
        format!("{header} {signature} rows={epoch}.{stamped}\n7").as_bytes(),
    );
    assert_eq!(process.run(pinned(&db, 9)).await.unwrap(), 7);
    run(&pool, "INSERT INTO pinned (id, code) VALUES (5, 'É')").await;
    db.sync().await.unwrap();
    assert_eq!(process.run(pinned(&db, 9)).await.unwrap(), 1);
    let markers =
        server.run("golden", "SELECT slot, marker - (1 << 60) FROM seawall_marker ORDER BY slot");
    assert_eq!(markers, "0|3\n181|2");
}
