//! A process that answers each line of input with one line. `commands.rs` lists the commands.
//!
//! It is also built against the released commit, so it uses only what that has too.

mod caches;
mod commands;
mod database;

use std::error::Error;

use tokio::io::{AsyncBufReadExt, BufReader, stdin};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    seawall::init(commands::patient(seawall::Config::from_env()?)).await?;
    let mut interpreter = commands::Interpreter::default();
    let mut lines = BufReader::new(stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        println!("{}", interpreter.answer(&line).await);
    }
    Ok(())
}
