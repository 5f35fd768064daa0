//! All that is PostgreSQL's own. `mysql.rs` has the same names.

pub use seawall::postgres::Db;
pub use sqlx::postgres::PgConnectOptions as ConnectOptions;
pub use sqlx::{PgConnection as Connection, PgPool as Pool, Postgres as Driver};
pub use test_servers::Postgres as Server;

pub const VISITS: &str = "SELECT visits FROM shops WHERE id = $1";
pub const VISIT: &str = "UPDATE shops SET visits = visits + 1 WHERE id = $1";
pub const VISIT_ALL: &str = "UPDATE shops SET visits = visits + 1 WHERE id < $1";
pub const BASELINE_VISITS: &str = "SELECT visits FROM baseline_shops WHERE id = $1";
pub const BASELINE_VISIT: &str = "UPDATE baseline_shops SET visits = visits + 1 WHERE id = $1";
pub const BASELINE_VISIT_ALL: &str = "UPDATE baseline_shops SET visits = visits + 1 WHERE id < $1";
pub const RATING: &str =
    "SELECT o.rating FROM shops s JOIN owners o ON o.id = s.owner WHERE s.id = $1";

pub fn start_durable() -> Server {
    Server::with_settings(&["fsync=on", "synchronous_commit=on"])
}

/// As the server reports it.
pub fn description(server: &Server) -> String {
    let show = |name| format!("{name} {}", server.run("postgres", &format!("SHOW {name}")));
    format!(
        "PostgreSQL, {}",
        ["server_version", "fsync", "synchronous_commit"].map(show).join(", ")
    )
}

/// `baseline_shops` gets no triggers.
pub async fn watch(pool: &Pool) {
    seawall::postgres::watch(pool, ["shops", "owners"]).await.unwrap();
    // Otherwise the new tables would be flushed during a measurement.
    sqlx::raw_sql("CHECKPOINT").execute(pool).await.unwrap();
}

/// So that a measurement doesn't pay for the writes before it.
pub fn tidy(server: &Server, database: &str) {
    server.run(database, "VACUUM ANALYZE");
}
