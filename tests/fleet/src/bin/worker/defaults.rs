//! Jobs for what a program gets with no care: a late `init`, and functions that could be mistaken for others.

use std::error::Error;
use std::time::Duration;

use seawall::{Cache, Config, cached};

#[cached(name = "may-read", ttl = "1h", handle = rights)]
pub async fn may_read(user: u64, file: u64) -> bool {
    println!("loading");
    tokio::task::yield_now().await;
    user < file
}

pub async fn revoke() {
    println!("{:?}", rights().invalidate(&(1, 2)).await.map_err(|error| error.to_string()));
}

pub async fn twin(is_first: bool) -> &'static str {
    let is_first = if is_first {
        #[cached(ttl = "1h")]
        async fn load() -> bool {
            true
        }
        load().await
    } else {
        #[cached(ttl = "1h")]
        async fn load() -> bool {
            false
        }
        load().await
    };
    if is_first { "first" } else { "second" }
}

pub async fn late_init() -> Result<(), Box<dyn Error>> {
    let own: Cache<u8, u8> = Cache::local().ttl(Duration::from_secs(60)).build()?;
    own.put(&1, 7).await?;
    tokio::join!(may_read(3, 4), may_read(3, 4));
    may_read(3, 4).await;
    revoke().await;
    assert!(seawall::lock("job").await.is_err());
    assert_eq!(own.peek(&1).await, Some(7));

    seawall::init(Config::from_env()?).await?;
    println!("started");
    may_read(3, 4).await;
    may_read(3, 4).await;
    assert_eq!(own.peek(&1).await, Some(7));
    Ok(())
}
