//! Asks a running shop for ids, and checks every answer against its database.

use std::collections::HashMap;
use std::error::Error;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use sqlx::ConnectOptions;
use sqlx::sqlite::SqliteConnectOptions;

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[tokio::main(flavor = "current_thread")]
async fn rows(database: PathBuf) -> Result<HashMap<i64, Value>> {
    let mut db = SqliteConnectOptions::new().filename(database).read_only(true).connect().await?;
    let query = sqlx::query_as("SELECT id, name, type_id, brand_id, region_id FROM shops");
    let rows: Vec<(i64, String, u32, u32, u32)> = query.fetch_all(&mut db).await?;
    let shop = |(id, name, kind, brand, region)| {
        (
            id,
            json!({ "id": id, "name": name, "type_id": kind, "brand_id": brand, "region_id": region }),
        )
    };
    Ok(rows.into_iter().map(shop).collect())
}

pub fn read_trace(trace: &Path) -> Result<Vec<i64>> {
    let text = std::fs::read_to_string(trace).map_err(|it| format!("{}: {it}", trace.display()))?;
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
    let ids = lines.filter(|(line, _)| !line.is_empty()).map(|(line, number)| {
        line.parse().map_err(|_| format!("line {number} of {} is no id", trace.display()).into())
    });
    ids.collect()
}

/// Returns the number of database queries that the shop made.
pub fn replay(url: &str, database: PathBuf, ids: &[i64]) -> Result<u64> {
    let rows = rows(database)?;

    let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
    let agent = agent.build().new_agent();
    let get = |path: String| -> Result<(u16, Value)> {
        let mut response = agent.get(format!("{url}{path}")).call()?;
        Ok((response.status().as_u16(), serde_json::from_reader(response.body_mut().as_reader())?))
    };
    let queries = || get("/status".into()).map(|(_, it)| it["queries"].as_u64().unwrap_or(0));
    let before = queries()?;
    for id in ids {
        match (get(format!("/shops/{id}"))?, rows.get(id)) {
            ((200, answer), Some(row)) if answer == *row => {}
            ((404, _), None) => {}
            ((status, answer), _) => return Err(format!("shop {id} gave {status} {answer}").into()),
        }
    }
    Ok(queries()? - before)
}
