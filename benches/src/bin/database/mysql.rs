//! All that is MySQL's own. `postgres.rs` has the same names.

pub use seawall::mysql::Db;
pub use sqlx::mysql::MySqlConnectOptions as ConnectOptions;
pub use sqlx::{MySql as Driver, MySqlConnection as Connection, MySqlPool as Pool};
pub use test_servers::MySql as Server;

pub const VISITS: &str = "SELECT visits FROM shops WHERE id = ?";
pub const VISIT: &str = "UPDATE shops SET visits = visits + 1 WHERE id = ?";
pub const VISIT_ALL: &str = "UPDATE shops SET visits = visits + 1 WHERE id < ?";
pub const BASELINE_VISITS: &str = "SELECT visits FROM baseline_shops WHERE id = ?";
pub const BASELINE_VISIT: &str = "UPDATE baseline_shops SET visits = visits + 1 WHERE id = ?";
pub const BASELINE_VISIT_ALL: &str = "UPDATE baseline_shops SET visits = visits + 1 WHERE id < ?";
pub const RATING: &str =
    "SELECT o.rating FROM shops s JOIN owners o ON o.id = s.owner WHERE s.id = ?";

pub fn start_durable() -> Server {
    Server::durable()
}

/// As the server reports it.
pub fn description(server: &Server) -> String {
    let show = |name| format!("{name} {}", server.run("", &format!("SELECT @@{name}")));
    let settings = ["version", "sync_binlog", "innodb_flush_log_at_trx_commit"].map(show);
    format!("{}, {}", if server.is_mariadb() { "MariaDB" } else { "MySQL" }, settings.join(", "))
}

/// Every table is followed, `baseline_shops` too, for as long as there is a `Db`.
pub async fn watch(pool: &Pool) {
    seawall::mysql::watch(pool).await.unwrap();
}

/// So that a measurement doesn't pay for the writes before it, which a new `Db` would replay.
pub fn tidy(server: &Server, database: &str) {
    server.run(database, "ANALYZE TABLE owners, shops, baseline_shops");
    server.purge_binlog();
}
