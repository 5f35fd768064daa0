//! The imports and the SQL for PostgreSQL. `mysql.rs` has the same names.

pub use seawall::postgres::Db;
use seawall::postgres::{Error, Transaction, watch};
pub use sqlx::{PgConnection as Connection, PgPool as Pool};

pub const SCHEMES: [&str; 2] = ["postgres://", "postgresql://"];

pub const MEMBER: &str = "SELECT id FROM members WHERE tenant = $1 AND login = $2";
pub const ACTIONS: &str = "SELECT action FROM permissions WHERE member = $1";
pub const PROJECTS: &str =
    "SELECT id, name FROM projects WHERE tenant = $1 AND id > $2 ORDER BY id LIMIT $3";
pub const DASHBOARD: &str = "
    SELECT name AS tenant,
        (SELECT count(*) FROM members WHERE tenant = t.id) AS members,
        (SELECT count(*) FROM projects WHERE tenant = t.id) AS projects,
        (SELECT description FROM project_events WHERE tenant = t.id ORDER BY id DESC LIMIT 1) AS latest
    FROM tenants t WHERE id = $1";
pub const INSERT_EVENT: &str = "INSERT INTO project_events (tenant, description) VALUES ($1, $2)";

/// Gives its id.
pub async fn insert_project(tx: &mut Transaction, tenant: i64, name: &str) -> sqlx::Result<i64> {
    let sql = "INSERT INTO projects (tenant, name) VALUES ($1, $2) RETURNING id";
    sqlx::query_scalar(sql).bind(tenant).bind(name).fetch_one(&mut **tx).await
}

pub async fn create_missing_tables(connection: &mut Connection) -> sqlx::Result<()> {
    sqlx::raw_sql(include_str!("postgres.sql")).execute(connection).await?;
    Ok(())
}

pub async fn follow(pool: Pool) -> Result<Db, Error> {
    watch(&pool, ["tenants", "members", "permissions", "projects", "project_events"]).await?;
    Db::follow(pool).await
}
