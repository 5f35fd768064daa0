//! The cached queries. Each entry ends when a row that it could have read changes, whoever writes it.

use seawall::cached;
use serde::{Deserialize, Serialize};
use sqlx::FromRow;

use crate::database::{ACTIONS, DASHBOARD, Db, MEMBER, PROJECTS};

const PAGE_SIZE: usize = 3;

#[derive(Clone, PartialEq, Serialize, Deserialize, FromRow)]
pub struct Project {
    pub id: i64,
    pub name: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Page {
    projects: Vec<Project>,
    /// The `after` of the next page, if there is one.
    next: Option<i64>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, FromRow)]
pub struct Dashboard {
    tenant: String,
    members: i64,
    projects: i64,
    latest: Option<String>,
}

/// It runs no query of its own, and follows the rows of the two functions that it calls.
#[cached(ttl = "1h")]
pub async fn may(db: &Db, tenant: i64, login: &str, action: &str) -> sqlx::Result<bool> {
    let Some(member) = member(db, tenant, login).await? else { return Ok(false) };
    Ok(actions(db, member).await?.iter().any(|granted| granted == action))
}

/// An absence is cached too, until such a row is inserted.
#[cached(ttl = "1h")]
async fn member(db: &Db, tenant: i64, login: &str) -> sqlx::Result<Option<i64>> {
    sqlx::query_scalar(MEMBER).bind(tenant).bind(login).fetch_optional(db).await
}

#[cached(ttl = "1h")]
async fn actions(db: &Db, member: i64) -> sqlx::Result<Vec<String>> {
    sqlx::query_scalar(ACTIONS).bind(member).fetch_all(db).await
}

/// A change to one of a tenant's projects ends all of its pages, and no other tenant's.
#[cached(ttl = "1h")]
pub async fn page(db: &Db, tenant: i64, after: i64) -> sqlx::Result<Page> {
    // One row more tells whether there is a next page.
    let query = sqlx::query_as(PROJECTS).bind(tenant).bind(after).bind(PAGE_SIZE as i64 + 1);
    let mut projects: Vec<Project> = query.fetch_all(db).await?;
    let next = (projects.len() > PAGE_SIZE).then(|| projects[PAGE_SIZE - 1].id);
    projects.truncate(PAGE_SIZE);
    Ok(Page { projects, next })
}

#[cached(ttl = "1h")]
pub async fn dashboard(db: &Db, tenant: i64) -> sqlx::Result<Option<Dashboard>> {
    sqlx::query_as(DASHBOARD).bind(tenant).fetch_optional(db).await
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A query that is followed by table is still right, but any tenant's write would end its entries.
    #[tokio::test]
    async fn every_query_is_followed_by_rows() {
        let server = crate::trial::Server::start();
        seawall::init(seawall::Config::new().mode(seawall::Mode::Memory)).await.unwrap();
        let db = crate::open(&server.url(&server.create_database())).await.unwrap();
        for sql in [MEMBER, ACTIONS, PROJECTS, DASHBOARD] {
            let explanation = db.explain(sql).await.unwrap();
            assert!(explanation.is_followed(), "{sql}\n{explanation}");
            assert_eq!(explanation.whole_tables().count(), 0, "{sql}\n{explanation}");
        }
    }
}
