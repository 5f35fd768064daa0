//! The servers and tables that all sections share.

use std::time::Duration;

use seawall::postgres::watch;
use seawall::{Config, Mode};
use sqlx::postgres::PgPoolOptions;
use sqlx::{PgPool, Postgres as Driver};
use test_servers::{Postgres, Server};
use tokio::runtime::Runtime;

/// Measurements use the shops up to this id. As many again are for the background writes.
pub const SHOPS: i64 = 100_000;
pub const NAMESPACE: &str = "cache";

pub struct Lab {
    pub pool: PgPool,
    pub runtime: Runtime,
    pub postgres: Postgres,
    pub redis: Server,
    quick: bool,
}

/// sqlx's default pool, with a connection for each of the most callers that a section has.
pub fn pool_options() -> sqlx::pool::PoolOptions<Driver> {
    PgPoolOptions::new().max_connections(16)
}

/// A machine that the writers saturate must not look like a sick Redis.
pub fn patient(config: Config) -> Config {
    config.timeout(Duration::from_secs(5))
}

fn tables() -> String {
    let rows = 2 * SHOPS;
    format!(
        "CREATE TABLE owners (id int8 PRIMARY KEY, rating int8 NOT NULL);
         CREATE TABLE shops (id int8 PRIMARY KEY, owner int8 NOT NULL, name text, visits int8 NOT NULL);
         INSERT INTO owners SELECT n, n % 5 FROM generate_series(0, {rows} / 10) n;
         INSERT INTO shops SELECT n, n / 10, 'Shop ' || n, 0 FROM generate_series(0, {rows}) n;
         CREATE INDEX ON shops (owner);
         CREATE TABLE unwatched_shops (LIKE shops INCLUDING ALL);
         INSERT INTO unwatched_shops TABLE shops;
         ALTER TABLE shops ADD FOREIGN KEY (owner) REFERENCES owners;
         ALTER TABLE unwatched_shops ADD FOREIGN KEY (owner) REFERENCES owners;
         VACUUM ANALYZE;
         CHECKPOINT;"
    )
}

impl Lab {
    pub fn start(quick: bool) -> Self {
        let postgres = Postgres::with_settings(&["fsync=on", "synchronous_commit=on"]);
        postgres.run("postgres", &tables());
        let (redis, runtime) = (Server::start(), Runtime::new().unwrap());
        let pool = runtime.block_on(async {
            let config = Config::new().mode(Mode::Tiered).redis_url(redis.url());
            seawall::init(patient(config).namespace(NAMESPACE)).await.unwrap();
            let pool = pool_options().connect(&postgres.url("postgres")).await.unwrap();
            watch(&pool, ["shops", "owners"]).await.unwrap();
            pool
        });
        Self { pool, runtime, postgres, redis, quick }
    }

    pub fn url(&self) -> String {
        self.postgres.url("postgres")
    }

    /// As the server reports it.
    pub fn description(&self) -> String {
        let show = |name| self.postgres.run("postgres", &format!("SHOW {name}"));
        format!(
            "PostgreSQL {}, fsync {}, synchronous_commit {}, data under {}. All share {} cores.",
            show("server_version"),
            show("fsync"),
            show("synchronous_commit"),
            std::env::temp_dir().display(),
            std::thread::available_parallelism().unwrap(),
        )
    }

    pub fn rounds(&self, rounds: u16) -> u16 {
        if self.quick { 2 } else { rounds }
    }

    /// A number of calls, keys or milliseconds, which `--quick` cuts down.
    pub fn size(&self, size: i64) -> i64 {
        if self.quick { (size / 20).max(5) } else { size }
    }
}
