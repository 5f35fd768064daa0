//! Steps that MySQL's own scenarios share.

use database_tests::mysql::unhurried;
use seawall::mysql::Db;
use sqlx::mysql::MySqlPoolOptions;
use sqlx::{AssertSqlSafe, Connection, MySqlConnection, MySqlPool};
use test_servers::{MySql, wait_for};

use super::world::{World, hit, loaded};

impl World {
    /// A `Db` whose every statement meets the state that the test leaves in this pool.
    pub async fn on_one_connection(&self) -> (MySqlPool, Db) {
        let pool = MySqlPoolOptions::new().max_connections(1).connect_lazy(&self.url).unwrap();
        (pool.clone(), unhurried(pool).follow().await.unwrap())
    }

    /// Like `write`, on a connection whose state nothing else gets.
    pub async fn write_apart(&self, sql: &str) {
        let mut connection = MySqlConnection::connect(&self.url).await.unwrap();
        let done = sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await;
        done.unwrap_or_else(|error| panic!("{sql}: {error}"));
        connection.close().await.unwrap();
        self.db.sync().await.unwrap();
    }

    /// Has the query's answer for the id 1 stored.
    pub async fn store(&self, sql: &str) -> String {
        let (answer, _) = self.ask(sql, 1).await;
        assert_eq!(self.ask(sql, 1).await, hit(&answer), "{sql}");
        answer
    }

    /// Another database is followed from the poll after its first use.
    pub async fn store_from_elsewhere(&self, sql: &str) {
        self.ask(sql, 1).await;
        self.db.sync().await.unwrap();
        self.store(sql).await;
    }

    /// The query's entry for the id 1 ends at `write`, which changes its answer to `after`.
    pub async fn assert_ends(&self, sql: &str, write: &str, after: &str) {
        assert_ne!(self.store(sql).await, after, "{sql} before {write}");
        self.write_apart(write).await;
        assert_eq!(self.ask(sql, 1).await, loaded(after), "{sql} after {write}");
    }

    /// The query's entry for the id 1 outlasts `write`.
    pub async fn assert_stays(&self, sql: &str, write: &str) {
        let before = self.store(sql).await;
        self.write_apart(write).await;
        assert_eq!(self.ask(sql, 1).await, hit(&before), "{sql} after {write}");
    }
}

/// The file and the offset.
pub fn end_of_binlog(server: &MySql) -> (String, u64) {
    let files = server.run("", "SHOW BINARY LOGS");
    let mut columns = files.lines().last().unwrap().split('|');
    (columns.next().unwrap().to_owned(), columns.next().unwrap().parse().unwrap())
}

/// The ids of the connections that meet a condition on the process list.
pub fn connections(server: &MySql, condition: &str) -> Vec<String> {
    let sql = format!(
        "SELECT id FROM information_schema.processlist WHERE id <> connection_id() AND ({condition})"
    );
    server.run("", &sql).lines().map(str::to_owned).collect()
}

pub const READS_BINLOG: &str = "command LIKE 'Binlog Dump%'";

/// Ends those connections, of which there must be one.
pub fn kill(server: &MySql, condition: &str) {
    let ids = connections(server, condition);
    assert!(!ids.is_empty(), "no connection has {condition}");
    for id in &ids {
        // One that its client has closed may have gone meanwhile.
        let mut client = std::process::Command::new(MySql::client_path());
        client.args(["--no-defaults", "--user=root", "--host=127.0.0.1"]);
        client.args([format!("--port={}", server.port), format!("--execute=KILL {id}")]);
        client.output().unwrap();
    }
    let is_left = format!("id IN ({})", ids.join(", "));
    wait_for("the connections to end", || connections(server, &is_left).is_empty());
}
