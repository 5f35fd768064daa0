//! Tenants, members, permissions and projects, cached with no invalidation. Start at `reads.rs`.

mod http;
mod reads;
mod trial;
mod writes;

use std::process::ExitCode;

use clap::Parser;
use seawall::postgres::{Db, watch};
use seawall::{Config, Mode};
use sqlx::{Connection, PgConnection, PgPool};
use tokio::net::TcpListener;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// A service whose cached queries follow their rows. Built with `--features redis`, it also needs
/// REDIS_URL and SEAWALL_NAMESPACE.
#[derive(Parser)]
struct Arguments {
    /// The port on 127.0.0.1, or 0 for any free one.
    #[arg(long, default_value_t = 3000)]
    port: u16,
    /// Where it creates its tables. Without one, it starts a PostgreSQL of its own.
    #[arg(long, env = "DATABASE_URL", hide_env_values = true)]
    database_url: Option<String>,
}

/// Creates the tables if they are missing, and follows them.
async fn open(url: &str) -> Result<Db> {
    if !["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme)) {
        return Err("DATABASE_URL must look like postgres://user@host/database".into());
    }
    // A pool would try for 30 seconds, and then hide the cause.
    let connected = PgConnection::connect(url).await;
    let mut connection = connected.map_err(|error| format!("can't use DATABASE_URL: {error}"))?;
    let created = sqlx::raw_sql(include_str!("schema.sql")).execute(&mut connection).await;
    created.map_err(|error| format!("can't create the tables: {error}"))?;
    connection.close().await?;

    let pool = PgPool::connect(url).await?;
    watch(&pool, ["tenants", "members", "permissions", "projects", "project_events"]).await?;
    Ok(Db::follow(pool).await?)
}

/// Any crate in a build can turn on Seawall's `redis`, so this goes by the example's own feature.
fn cache_config() -> Result<Config> {
    Ok(if cfg!(feature = "redis") { Config::from_env()? } else { Config::new().mode(Mode::Memory) })
}

async fn run(Arguments { port, database_url }: Arguments) -> Result<()> {
    seawall::init(cache_config()?).await?;
    let listener = TcpListener::bind(("127.0.0.1", port)).await;
    let listener = listener.map_err(|error| format!("can't use --port {port}: {error}"))?;
    let own_server;
    let db = match database_url.as_deref().map(str::trim) {
        None | Some("") => {
            own_server = trial::start_postgres()?;
            open(&own_server.url("postgres")).await?
        }
        Some(url) => open(url).await?,
    };
    let address = listener.local_addr()?;
    println!("It is listening. Try:\n");
    println!("  curl -i -H 'X-User: bo' http://{address}/tenants/1/dashboard");
    Ok(axum::serve(listener, http::routes(db)).await?)
}

#[tokio::main]
async fn main() -> ExitCode {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let outcome = run(Arguments::parse()).await.inspect_err(|error| eprintln!("error: {error}"));
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
