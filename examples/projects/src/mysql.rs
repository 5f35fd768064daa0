//! The imports and the SQL for MySQL and MariaDB. `postgres.rs` has the same names.

pub use seawall::mysql::Db;
use seawall::mysql::{Error, Transaction, watch};
pub use sqlx::{MySqlConnection as Connection, MySqlPool as Pool};

pub const SCHEMES: [&str; 2] = ["mysql://", "mariadb://"];

pub const MEMBER: &str = "SELECT id FROM members WHERE tenant = ? AND login = ?";
pub const ACTIONS: &str = "SELECT action FROM permissions WHERE member = ?";
pub const PROJECTS: &str =
    "SELECT id, name FROM projects WHERE tenant = ? AND id > ? ORDER BY id LIMIT ?";
pub const DASHBOARD: &str = "
    SELECT name AS tenant,
        (SELECT count(*) FROM members WHERE tenant = t.id) AS members,
        (SELECT count(*) FROM projects WHERE tenant = t.id) AS projects,
        (SELECT description FROM project_events WHERE tenant = t.id ORDER BY id DESC LIMIT 1) AS latest
    FROM tenants t WHERE id = ?";
pub const INSERT_EVENT: &str = "INSERT INTO project_events (tenant, description) VALUES (?, ?)";

/// Gives its id.
pub async fn insert_project(tx: &mut Transaction, tenant: i64, name: &str) -> sqlx::Result<i64> {
    let sql = "INSERT INTO projects (tenant, name) VALUES (?, ?)";
    let inserted = sqlx::query(sql).bind(tenant).bind(name).execute(&mut **tx).await?;
    Ok(inserted.last_insert_id().cast_signed())
}

pub async fn create_missing_tables(connection: &mut Connection) -> sqlx::Result<()> {
    // Instances that start together take turns. The lock goes with the connection.
    sqlx::raw_sql("DO GET_LOCK('projects', 60)").execute(&mut *connection).await?;
    let last_table = sqlx::raw_sql("SHOW TABLES LIKE 'project_events'");
    if last_table.fetch_all(&mut *connection).await?.is_empty() {
        sqlx::raw_sql(include_str!("mysql.sql")).execute(connection).await?;
    }
    Ok(())
}

pub async fn follow(pool: Pool) -> Result<Db, Error> {
    watch(&pool).await?;
    Db::follow(pool).await
}
