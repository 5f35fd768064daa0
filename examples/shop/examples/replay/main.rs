//! Replays a trace against a running shop, and checks every answer against its database.

use std::collections::HashMap;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use serde_json::{Value, json};
use sqlx::ConnectOptions;
use sqlx::sqlite::SqliteConnectOptions;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Asks a running shop for each id in a trace, and checks the answers against its database.
#[derive(Parser)]
struct Arguments {
    /// A UTF-8 text file with one shop id on each line. Without it, 20,000 skewed ids are made up.
    trace: Option<PathBuf>,
    /// The shop's port on 127.0.0.1.
    #[arg(long, default_value_t = 3000)]
    port: u16,
    /// The shop's SQLite file.
    #[arg(long, default_value = "shop.db")]
    database: PathBuf,
}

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

fn read_trace(trace: &Path) -> Result<Vec<i64>> {
    let text = std::fs::read_to_string(trace).map_err(|it| format!("{}: {it}", trace.display()))?;
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
    let ids = lines.filter(|(line, _)| !line.is_empty()).map(|(line, number)| {
        line.parse().map_err(|_| format!("line {number} of {} is no id", trace.display()).into())
    });
    ids.collect()
}

fn replay(Arguments { trace, port, database }: Arguments) -> Result<()> {
    let ids = match trace {
        Some(trace) => read_trace(&trace)?,
        None => (0..20_000).map(|_| 30_000f64.powf(fastrand::f64()) as i64).collect(),
    };
    if ids.is_empty() {
        return Err("the trace has no ids".into());
    }
    let rows = rows(database)?;

    let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
    let agent = agent.build().new_agent();
    let get = |path: String| -> Result<(u16, Value)> {
        let mut response = agent.get(format!("http://127.0.0.1:{port}{path}")).call()?;
        Ok((response.status().as_u16(), serde_json::from_reader(response.body_mut().as_reader())?))
    };
    let queries = || get("/status".into()).map(|(_, it)| it["queries"].as_u64().unwrap_or(0));
    let before = queries()?;
    for id in &ids {
        match (get(format!("/shops/{id}"))?, rows.get(id)) {
            ((200, answer), Some(row)) if answer == *row => {}
            ((404, _), None) => {}
            ((status, answer), _) => return Err(format!("shop {id} gave {status} {answer}").into()),
        }
    }
    println!("{} requests, all right, made {} database queries", ids.len(), queries()? - before);
    Ok(())
}

fn main() -> ExitCode {
    let outcome = replay(Arguments::parse()).inspect_err(|error| eprintln!("error: {error}"));
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
