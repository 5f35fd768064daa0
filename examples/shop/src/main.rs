//! A shop directory behind Seawall. `reads.rs` and `writes.rs` are the part to copy.

mod admin_token;
mod audit;
mod db;
mod error;
mod http;
mod lab;
mod lifecycle;
mod model;
mod outbox;
mod ratings;
mod reads;
mod serve;
mod sessions;
mod settings;
mod writes;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A shop directory behind Seawall. Built with `--features redis`, it uses REDIS_URL.
#[derive(Parser)]
struct Arguments {
    /// The port on 127.0.0.1, or 0 for any free one.
    #[arg(long, default_value_t = 3000)]
    port: u16,
    /// The SQLite file. It is created and filled if it is missing.
    #[arg(long, default_value = "shop.db", global = true)]
    database: PathBuf,
    /// The token for admin actions. Without one, a random one is printed.
    #[arg(long, env = "SHOP_ADMIN_TOKEN", hide_env_values = true)]
    admin_token: Option<String>,
    /// How long a session lasts that nobody uses.
    #[arg(long, default_value = "20m")]
    session_idle: humantime::Duration,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Measures each failure with and without its defence.
    Lab {
        /// Runs the experiments at a fiftieth of their size, or less.
        #[arg(long)]
        quick: bool,
    },
}

#[tokio::main]
async fn main() -> ExitCode {
    let Arguments { port, database, admin_token, session_idle, command } = Arguments::parse();
    let outcome = match command {
        Some(Command::Lab { quick }) => lab::run(&database, quick).await,
        None => serve::run(&database, port, admin_token, session_idle.into()).await,
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
