//! The release after the worker's, in which a function's arguments have changed places.

use seawall::{Config, cached};

#[cached(name = "may-read", ttl = "1h", handle = rights)]
async fn may_read(file: u64, user: u64) -> bool {
    println!("loading");
    user < file
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    seawall::init(Config::from_env()?).await?;
    match std::env::args().nth(1).as_deref() {
        Some("revoke") => rights().invalidate(&(2, 1)).await?,
        _ => println!("{}", may_read(1, 2).await),
    }
    Ok(())
}
