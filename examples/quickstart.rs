//! `cargo run --example quickstart`
//!
//! Add `--features redis` and set `REDIS_URL` for two tiers. No line here changes.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Mutex;
use std::time::Duration;

use seawall::{cached, invalidates};

/// Stands in for a database.
static SHOPS: Mutex<BTreeMap<u64, String>> = Mutex::new(BTreeMap::new());

#[cached(name = "shop_name", strategy = "logical_expire", ttl = "20s", null_ttl = "2m", handle = names)]
async fn shop_name(id: u64) -> Result<Option<String>, Infallible> {
    println!("  the database is asked for shop {id}");
    tokio::time::sleep(Duration::from_millis(50)).await;
    Ok(SHOPS.lock().unwrap().get(&id).cloned())
}

#[invalidates(names, key = id)]
async fn rename(id: u64, name: &str) {
    SHOPS.lock().unwrap().insert(id, name.to_owned());
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    seawall::init(seawall::Config::from_env()?.namespace("quickstart")).await?;
    rename(1, "Tea House").await;

    println!("1,000 callers ask for shop 1 at once:");
    let callers: tokio::task::JoinSet<_> = (0..1_000).map(|_| shop_name(1)).collect();
    println!("  all get {:?}", callers.join_all().await[0]);

    println!("1,000 calls ask for shop 404, which does not exist:");
    for _ in 0..1_000 {
        assert_eq!(shop_name(404).await?, None);
    }

    println!("Shop 1 is renamed:");
    rename(1, "Noodle Bar").await;
    println!("  the next call gets {:?}", shop_name(1).await?);

    seawall::shutdown().await?;
    Ok(())
}
