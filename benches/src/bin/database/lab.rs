//! The servers and tables that all sections share.

use std::time::Duration;

use seawall::{Config, Mode};
use sqlx::pool::PoolOptions;
use test_servers::Server;
use tokio::runtime::Runtime;

use crate::dialect::{self, Driver, Pool};

/// Measurements use the shops up to this id. As many again are for the background writes.
pub const SHOPS: i64 = 100_000;
pub const NAMESPACE: &str = "cache";

pub struct Lab {
    pub pool: Pool,
    pub runtime: Runtime,
    pub server: dialect::Server,
    pub redis: Server,
    database: String,
    quick: bool,
}

/// sqlx's default pool, with a connection for each of the most callers that a section has.
pub fn pool_options() -> PoolOptions<Driver> {
    PoolOptions::new().max_connections(16)
}

/// A machine that the writers saturate must not look like a sick Redis.
pub fn patient(config: Config) -> Config {
    config.timeout(Duration::from_secs(5))
}

/// `baseline_shops` is a twin of `shops`, for the contenders that follow nothing.
fn tables() -> String {
    let shops = |name: &str| {
        format!(
            "CREATE TABLE {name} (
                id bigint PRIMARY KEY, owner bigint NOT NULL, name text, visits bigint NOT NULL,
                FOREIGN KEY (owner) REFERENCES owners (id)
            );
            CREATE INDEX {name}_by_owner ON {name} (owner);
            INSERT INTO {name} SELECT n, floor(n / 10), concat('Shop ', n), 0 FROM numbers ORDER BY n;"
        )
    };
    let (rows, shops) = (2 * SHOPS, ["shops", "baseline_shops"].map(shops).concat());
    format!(
        "CREATE TABLE thousand (n bigint);
        INSERT INTO thousand
            WITH RECURSIVE up (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM up WHERE n < 999) SELECT n FROM up;
        CREATE VIEW numbers AS
            SELECT a.n * 1000 + b.n AS n FROM thousand a, thousand b WHERE a.n * 1000 + b.n <= {rows};
        CREATE TABLE owners (id bigint PRIMARY KEY, rating bigint NOT NULL);
        INSERT INTO owners SELECT n, n % 5 FROM numbers WHERE n <= {rows} / 10 ORDER BY n;
        {shops}"
    )
}

impl Lab {
    pub fn start(quick: bool) -> Self {
        let server = dialect::start_durable();
        let database = server.create_database();
        server.run(&database, &tables());
        let (redis, runtime) = (Server::start(), Runtime::new().unwrap());
        let pool = runtime.block_on(async {
            let config = Config::new().mode(Mode::Tiered).redis_url(redis.url());
            seawall::init(patient(config).namespace(NAMESPACE)).await.unwrap();
            let pool = pool_options().connect(&server.url(&database)).await.unwrap();
            dialect::watch(&pool).await;
            pool
        });
        Self { pool, runtime, server, redis, database, quick }
    }

    pub fn url(&self) -> String {
        self.server.url(&self.database)
    }

    pub fn tidy(&self) {
        dialect::tidy(&self.server, &self.database);
    }

    pub fn description(&self) -> String {
        format!(
            "{}, data under {}. All share {} cores.",
            dialect::description(&self.server),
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
