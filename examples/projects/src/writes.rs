//! The one write. It knows nothing of what is cached.

use crate::database::{Db, INSERT_EVENT, insert_project};
use crate::reads::Project;

/// Once it has returned, no call in this process gets a list or a dashboard from before it.
pub async fn create_project(
    db: &Db,
    tenant: i64,
    login: &str,
    name: &str,
) -> sqlx::Result<Project> {
    let mut tx = db.begin().await?;
    let id = insert_project(&mut tx, tenant, name).await?;
    sqlx::query(INSERT_EVENT)
        .bind(tenant)
        .bind(format!("{login} created {name}"))
        .execute(&mut *tx)
        .await?;
    tx.commit().await?;
    Ok(Project { id, name: name.into() })
}
