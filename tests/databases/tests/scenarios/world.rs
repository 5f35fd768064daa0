//! One test's database, with a shop's tables, and a cached function that runs any query on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use database_tests::postgres::{pool, run, unhurried};
use database_tests::{config, start};
use seawall::postgres::{Db, watch};
use seawall::testing::{Isolation, Process};
use seawall::{Config, Mode, cached};
use sqlx::{AssertSqlSafe, PgPool};
use test_servers::Postgres;

pub const TABLES: &str = "
    CREATE TABLE owners (id int8 PRIMARY KEY, email text UNIQUE, note text);
    CREATE TABLE shops (id int PRIMARY KEY, owner int8 REFERENCES owners ON DELETE CASCADE, name text);
    INSERT INTO owners VALUES (1, 'ann@example.com'), (2, 'bo@example.com');
    INSERT INTO shops VALUES (1, 1, 'Tea'), (2, 2, 'Books'), (3, 2, 'Maps');";
pub const NAME: &str = "SELECT name FROM shops WHERE id = $1";
pub const EMAIL: &str =
    "SELECT o.email FROM shops s JOIN owners o ON o.id = s.owner WHERE s.id = $1";
pub const SHOPS_OF: &str = "SELECT name FROM shops WHERE owner = $1 ORDER BY id";

/// Counts the runs of a body.
#[derive(Clone, Default)]
pub struct Loads(Arc<AtomicU32>);

impl Loads {
    pub fn add(&self) {
        self.0.fetch_add(1, SeqCst);
    }

    /// How many there have been since the last call.
    pub fn take(&self) -> u32 {
        self.0.swap(0, SeqCst)
    }
}

/// The first column of each row, joined with commas.
pub async fn query(db: impl sqlx::PgExecutor<'_>, sql: &str, id: i64) -> sqlx::Result<String> {
    let rows: Vec<Option<String>> =
        sqlx::query_scalar(AssertSqlSafe(sql)).bind(id).fetch_all(db).await?;
    Ok(rows.into_iter().map(Option::unwrap_or_default).collect::<Vec<_>>().join(","))
}

#[cached(name = "ask", ttl = "1h", skip(loads), handle = answers)]
pub async fn ask(db: &Db, loads: &Loads, sql: &str, id: i64) -> sqlx::Result<String> {
    loads.add();
    query(db, sql, id).await
}

/// The test's runtime is one process. `peer` starts others on the same backend.
pub struct World {
    pub db: Db,
    /// For writes that Seawall knows nothing of.
    pub outside: PgPool,
    pub database: String,
    pub url: String,
    pub loads: Loads,
    pub config: Config,
    _isolation: Isolation,
}

pub struct Peer {
    pub process: Process,
    pub db: Db,
    pub loads: Loads,
}

impl World {
    pub async fn new(mode: Mode) -> Self {
        Self::on(Postgres::shared(), mode).await
    }

    pub async fn on(server: &Postgres, mode: Mode) -> Self {
        let database = server.create_database();
        let (url, config) = (server.url(&database), config(mode));
        let outside = pool(&url);
        run(&outside, TABLES).await;
        watch(&outside, ["shops", "owners"]).await.unwrap();
        let _isolation = start(config.clone()).await.isolate();
        let db = unhurried(pool(&url)).follow().await.unwrap();
        let world =
            Self { db, outside, database, url, loads: Loads::default(), config, _isolation };
        world.settle().await;
        world
    }

    /// Any transaction on the server that was open when the log began resets it as it ends, also one
    /// of another test. This waits for those.
    pub async fn settle(&self) {
        let sql = "SELECT NOT EXISTS (SELECT FROM seawall.changes WHERE relation = 0 \
                   AND NOT pg_visible_in_snapshot(xid, pg_current_snapshot()))";
        let is_settled = async || sqlx::query_scalar(sql).fetch_one(&self.outside).await.unwrap();
        database_tests::eventually("older transactions to end", is_settled).await;
        self.db.sync().await.unwrap();
    }

    /// Writes behind its back, and has this process hear of it.
    pub async fn write(&self, sql: &str) {
        run(&self.outside, sql).await;
        self.db.sync().await.unwrap();
    }

    pub async fn watch(&self, tables: &[&str]) {
        watch(&self.outside, tables).await.unwrap();
        self.db.sync().await.unwrap();
    }

    /// The answer, and whether it took a load.
    pub async fn ask(&self, sql: &str, id: i64) -> (String, bool) {
        (ask(&self.db, &self.loads, sql, id).await.unwrap(), self.loads.take() > 0)
    }

    pub async fn peer(&self) -> Peer {
        self.peer_on(unhurried(pool(&self.url))).await
    }

    pub async fn peer_on(&self, builder: seawall::postgres::DbBuilder) -> Peer {
        let process = start(self.config.clone()).await;
        let db = process.run(builder.follow()).await.unwrap();
        Peer { process, db, loads: Loads::default() }
    }
}

impl Peer {
    pub async fn ask(&self, sql: &str, id: i64) -> (String, bool) {
        let answer = self.process.run(ask(&self.db, &self.loads, sql, id)).await;
        (answer.unwrap(), self.loads.take() > 0)
    }
}

pub fn loaded(answer: &str) -> (String, bool) {
    (answer.to_owned(), true)
}

pub fn hit(answer: &str) -> (String, bool) {
    (answer.to_owned(), false)
}

/// Makes each function a test in each of these modes.
macro_rules! suite {
    ($modes:tt: $($test:ident,)*) => {$(
        mod $test {
            suite!(@each $test $modes);
        }
    )*};
    (@each $test:ident [$($name:ident $mode:ident),*]) => {$(
        #[tokio::test]
        async fn $name() {
            super::$test(crate::world::World::new(seawall::Mode::$mode).await).await;
        }
    )*};
}

macro_rules! everywhere {
    ($($test:ident,)*) => { suite!([memory Memory, redis Redis, tiered Tiered]: $($test,)*); };
}

macro_rules! with_redis {
    ($($test:ident,)*) => { suite!([redis Redis, tiered Tiered]: $($test,)*); };
}

/// For what no backend has a part in.
macro_rules! once {
    ($($test:ident,)*) => { suite!([tiered Tiered]: $($test,)*); };
}
