//! One process revokes while another serves a value that is computed from what is revoked.

use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use seawall::{Error, cached, invalidate_tag};
use tokio::time::sleep;

use crate::database::Database;

#[cached(name = "grants", ttl = "1h", local_ttl = "1h", tags = ["grants"], skip(database), handle = grants)]
async fn version(database: &Database) -> u64 {
    database.run("INCRBY version 0".into()).await
}

/// It asks Redis on each call, so it reloads while the copy of `version` is still old.
#[cached(name = "can", ttl = "1h", local_ttl = "0s", skip(database), handle = answers)]
async fn can(database: &Database) -> u64 {
    version(database).await
}

/// Serves until a line of input, and prints how many of its loads were of an old copy.
pub async fn serve(database: Database) {
    let mut stop = pin!(tokio::task::spawn_blocking(|| std::io::stdin().lines().next()));
    let mut old_loads = 0;
    while stop.as_mut().now_or_never().is_none() {
        // Called from the top, it leaves a copy that no token stands for yet.
        version(&database).await;
        let (current, loads) =
            (database.run("INCRBY version 0".into()).await, answers().stats().loads);
        old_loads += u64::from(can(&database).await < current && answers().stats().loads > loads);
    }
    println!("{old_loads}");
}

/// It has no copies, so a `peek` shows what Redis serves. It prints how often that was old.
pub async fn revoke(database: Database, rounds: u64) -> Result<(), Error> {
    let mut old_values = 0;
    for round in 0..rounds {
        let version: u64 = database.run("INCR version".into()).await;
        match round % 10 {
            0 => grants().clear().await?,
            1 | 2 => grants().put(&(), version).await?,
            3 | 4 => grants().expire(&()).await?,
            5 | 6 => invalidate_tag("grants").await?,
            _ => grants().invalidate(&()).await?,
        }
        loop {
            match answers().peek(&()).await {
                Some(stored) => break old_values += u64::from(stored < version),
                None => sleep(Duration::from_millis(1)).await,
            }
        }
    }
    println!("{old_values}");
    Ok(())
}
