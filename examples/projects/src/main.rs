//! Tenants, members, permissions and projects, cached with no invalidation. Start at `reads.rs`.

#[cfg_attr(feature = "mysql", path = "mysql.rs")]
#[cfg_attr(not(feature = "mysql"), path = "postgres.rs")]
mod database;
mod http;
mod reads;
mod trial;
mod writes;

use std::process::ExitCode;

use clap::Parser;
use seawall::{Config, Mode};
use sqlx::Connection as _;
use tokio::net::TcpListener;

use crate::database::{Connection, Db, Pool, SCHEMES};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// A service whose cached queries follow their rows. It uses PostgreSQL, or MySQL if it is built
/// with `--features mysql`. With `--features redis`, it also needs REDIS_URL and SEAWALL_NAMESPACE.
#[derive(Parser)]
struct Arguments {
    /// The port on 127.0.0.1, or 0 for any free one.
    #[arg(long, default_value_t = 3000)]
    port: u16,
    /// Where it creates its tables. Without one, it starts a database server of its own.
    #[arg(long, env = "DATABASE_URL", hide_env_values = true)]
    database_url: Option<String>,
}

/// Creates the tables if they are missing, and follows them.
async fn open(url: &str) -> Result<Db> {
    if !SCHEMES.iter().any(|scheme| url.starts_with(scheme)) {
        return Err(format!("DATABASE_URL must look like {}user@host/database", SCHEMES[0]).into());
    }
    // A pool would try for 30 seconds, and then hide the cause.
    let connected = Connection::connect(url).await;
    let mut connection = connected.map_err(|error| format!("can't use DATABASE_URL: {error}"))?;
    let created = database::create_missing_tables(&mut connection).await;
    created.map_err(|error| format!("can't create the tables: {error}"))?;
    connection.close().await?;
    Ok(database::follow(Pool::connect(url).await?).await?)
}

/// Any crate in a build can turn on Seawall's `redis`, so this goes by the example's own feature.
fn cache_config() -> Result<Config> {
    Ok(if cfg!(feature = "redis") { Config::from_env()? } else { Config::new().mode(Mode::Memory) })
}

async fn run(Arguments { port, database_url }: Arguments) -> Result<()> {
    seawall::init(cache_config()?).await?;
    let listener = TcpListener::bind(("127.0.0.1", port)).await;
    let listener = listener.map_err(|error| format!("can't use --port {port}: {error}"))?;
    let trial;
    let db = match database_url.as_deref().map(str::trim) {
        None | Some("") => {
            trial = trial::start()?;
            open(&trial.url).await?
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
