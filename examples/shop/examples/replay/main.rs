//! Replays a trace against a running shop, and checks every answer against its database.

mod replay;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use crate::replay::{Result, read_trace, replay};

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

fn run(Arguments { trace, port, database }: Arguments) -> Result<()> {
    let ids = match trace {
        Some(trace) => read_trace(&trace)?,
        None => (0..20_000).map(|_| 30_000f64.powf(fastrand::f64()) as i64).collect(),
    };
    if ids.is_empty() {
        return Err("the trace has no ids".into());
    }
    let queries = replay(&format!("http://127.0.0.1:{port}"), database, &ids)?;
    println!("{} requests, all right, made {queries} database queries", ids.len());
    Ok(())
}

fn main() -> ExitCode {
    let outcome = run(Arguments::parse()).inspect_err(|error| eprintln!("error: {error}"));
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
