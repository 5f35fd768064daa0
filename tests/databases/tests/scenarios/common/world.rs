//! One test's database, with a shop's tables, and a cached function that runs any query on it.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use database_tests::{config, eventually, start};
use seawall::testing::{Isolation, Process};
use seawall::{Config, Mode, cached};
use sqlx::{AssertSqlSafe, Executor, Pool};
use tracing::Level;

use super::dialect::{
    DatabaseServer, Db, DbBuilder, Driver, TABLES, pool, run, unhurried, watch_and_follow,
};
use crate::logs::Logs;

pub const NAME: &str = concat!("SELECT name FROM shops WHERE id = ", parameter!());
pub const EMAIL: &str = concat!(
    "SELECT o.email FROM shops s JOIN owners o ON o.id = s.owner WHERE s.id = ",
    parameter!()
);
pub const SHOPS_OF: &str =
    concat!("SELECT name FROM shops WHERE owner = ", parameter!(), " ORDER BY id");
pub const OWNER: &str = concat!("SELECT email FROM owners WHERE id = ", parameter!());

/// One statement that gives the first owner these shops, all named "many".
pub fn insert_shops(ids: RangeInclusive<i32>) -> String {
    let rows: Vec<_> = ids.map(|id| format!("({id}, 1, 'many')")).collect();
    format!("INSERT INTO shops VALUES {}", rows.join(", "))
}

/// Waits for a poll that succeeds.
pub async fn hear(db: &Db) {
    eventually("a poll", async || db.sync().await.is_ok()).await;
}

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
pub async fn query(
    db: impl Executor<'_, Database = Driver>,
    sql: &str,
    id: i64,
) -> sqlx::Result<String> {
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
    pub outside: Pool<Driver>,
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
        Self::on(DatabaseServer::shared(), mode).await
    }

    pub async fn on(server: &DatabaseServer, mode: Mode) -> Self {
        let database = server.create_database();
        let (url, config) = (server.url(&database), config(mode));
        let outside = pool(&url);
        run(&outside, TABLES).await;
        let _isolation = start(config.clone()).await.isolate();
        let db = watch_and_follow(&url).await;
        Self { db, outside, database, url, loads: Loads::default(), config, _isolation }
    }

    /// Writes behind its back, and has this process hear of it.
    pub async fn write(&self, sql: &str) {
        run(&self.outside, sql).await;
        self.db.sync().await.unwrap();
    }

    /// The answer, and whether it took a load.
    pub async fn ask(&self, sql: &str, id: i64) -> (String, bool) {
        (ask(&self.db, &self.loads, sql, id).await.unwrap(), self.loads.take() > 0)
    }

    /// The statement is logged once with these words, and never with the word "secret" in it.
    pub async fn assert_unfollowed(&self, sql: &str, words: &str) {
        let logs = Logs::capture(Level::WARN);
        self.ask(sql, 1).await;
        self.ask(sql, 2).await;
        assert_eq!(logs.count(words), 1, "{sql}: {}", logs.text());
        assert_eq!(logs.count("secret"), 0);
        assert!(self.db.explain(sql).await.unwrap().to_string().contains(words), "{sql}");
    }

    pub async fn peer(&self) -> Peer {
        self.peer_on(unhurried(pool(&self.url))).await
    }

    pub async fn peer_on(&self, builder: DbBuilder) -> Peer {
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
