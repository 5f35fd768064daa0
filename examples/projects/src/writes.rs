//! The one write. It knows nothing of what is cached.

use seawall::postgres::Db;

use crate::reads::Project;

/// Once it has returned, no call in this process gets a list or a dashboard from before it.
pub async fn create_project(
    db: &Db,
    tenant: i64,
    login: &str,
    name: &str,
) -> sqlx::Result<Project> {
    let mut tx = db.begin().await?;
    let project =
        sqlx::query_as("INSERT INTO projects (tenant, name) VALUES ($1, $2) RETURNING id, name")
            .bind(tenant)
            .bind(name)
            .fetch_one(&mut *tx)
            .await?;
    sqlx::query("INSERT INTO project_events (tenant, description) VALUES ($1, $2)")
        .bind(tenant)
        .bind(format!("{login} created {name}"))
        .execute(&mut *tx)
        .await?;
    tx.commit().await?;
    Ok(project)
}
