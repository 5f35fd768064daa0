//! The rows that all real processes share.

use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use fleet::{Event, ROWS, Surroundings};
use redis::aio::MultiplexedConnection;

/// A second Redis, which no fault strikes, stands in for the database.
pub struct Database(MultiplexedConnection);

impl Database {
    pub async fn open(url: &str) -> redis::RedisResult<Self> {
        let config = redis::AsyncConnectionConfig::new().set_response_timeout(None);
        redis::Client::open(url)?
            .get_multiplexed_async_connection_with_config(&config)
            .await
            .map(Self)
    }

    pub async fn run<T: redis::FromRedisValue>(&self, line: String) -> T {
        let mut command = redis::Cmd::new();
        command.arg(line.split(' ').collect::<Vec<_>>());
        command.query_async(&mut self.0.clone()).await.unwrap()
    }
}

#[async_trait]
impl Surroundings for Database {
    fn now(&self) -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap()
    }

    fn record(&self, event: Event) {
        println!("{}", serde_json::to_string(&event).unwrap());
    }

    async fn versions(&self) -> Vec<u64> {
        let rows: String = (0..ROWS).map(|row| format!(" {row}")).collect();
        let versions: Vec<Option<u64>> = self.run(format!("MGET{rows}")).await;
        versions.into_iter().map(Option::unwrap_or_default).collect()
    }

    async fn begin_write(&self, row: usize) -> bool {
        self.run::<Option<String>>(format!("SET writer:{row} 1 NX EX 20")).await.is_some()
    }

    async fn commit(&self, row: usize) -> u64 {
        self.run(format!("INCR {row}")).await
    }

    async fn end_write(&self, row: usize) {
        self.run(format!("DEL writer:{row}")).await
    }
}
