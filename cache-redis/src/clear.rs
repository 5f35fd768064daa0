//! Removes a prefix's keys with `SCAN`, from every master.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cache_core::backend::{BackendError, Prefix, Result};
use futures_util::future::try_join_all;
use redis::{cmd, pipe};

use crate::address::Endpoint;
use crate::connection::Connection;
use crate::error::unexpected;
use crate::pool::within;
use crate::router::Router;
use crate::topology::SLOTS;

const PAGE: usize = 1000;
const RETRY_AFTER: Duration = Duration::from_millis(100);
/// The engine queues a clear that fails, and retries it in the background.
const GIVE_UP_AFTER: Duration = Duration::from_secs(5);

/// A key that moves between masters can slip past both scans, so only a pass during which
/// nothing moved counts.
pub(crate) async fn remove_all(router: &Router, prefix: &Prefix) -> Result<()> {
    let started = Instant::now();
    loop {
        let before = ownership(router).await?;
        let masters = before.iter().map(|(master, _)| sweep(router, master, prefix));
        try_join_all(masters).await?;
        // A lagging node's list can lack a new master, whose slots are then missing here.
        let owned: Option<u32> = before.iter().map(|(_, slots)| settled_count(slots)).sum();
        let is_settled = !router.is_cluster() || owned == Some(SLOTS.into());
        if is_settled && before == ownership(router).await? {
            return Ok(());
        }
        if started.elapsed() >= GIVE_UP_AFTER {
            return Err(BackendError::Refused("the Cluster is moving slots".into()));
        }
        tokio::time::sleep(RETRY_AFTER).await;
    }
}

/// Each master, and on a Cluster what it says of itself.
async fn ownership(router: &Router) -> Result<Vec<(Arc<Endpoint>, String)>> {
    let masters = router.refresh().await?.masters();
    let describe = async |master: Arc<Endpoint>| {
        if !router.is_cluster() {
            return Ok((master, String::new()));
        }
        let nodes = within(patience(router), async {
            router.pool.get(&master).await?.send(cmd("CLUSTER").arg("NODES")).await?.parse()
        });
        let nodes: String = nodes.await?;
        Ok((master, own_slots(&nodes).ok_or_else(unexpected)?))
    };
    try_join_all(masters.into_iter().map(describe)).await
}

fn patience(router: &Router) -> Duration {
    router.pool.timeout * 4
}

async fn sweep(router: &Router, master: &Arc<Endpoint>, prefix: &Prefix) -> Result<()> {
    let connection = router.pool.open(master).await?;
    let mut cursor = 0;
    loop {
        cursor = within(patience(router), remove_page(&connection, prefix, cursor)).await?;
        if cursor == 0 {
            return Ok(());
        }
    }
}

/// The epoch, which rises when a node gains a slot, and then its slots. Those that are migrating
/// stand in brackets, and so does the role of a node that is no longer a master.
fn own_slots(nodes: &str) -> Option<String> {
    let own = nodes.lines().find(|line| line.contains("myself"))?;
    let slots = own.splitn(7, ' ').nth(6)?;
    Some(if own.contains("myself,master") { slots.to_owned() } else { "[replica]".to_owned() })
}

/// The number of slots in what [`own_slots`] gave, unless one is moving.
fn settled_count(slots: &str) -> Option<u32> {
    let count = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(u32::from(last.parse::<u16>().ok()?.checked_sub(first.parse().ok()?)?) + 1)
    };
    slots.split_once("connected")?.1.split_whitespace().map(count).sum()
}

async fn remove_page(connection: &Connection, prefix: &Prefix, cursor: u64) -> Result<u64> {
    let literal = prefix
        .as_str()
        .chars()
        .flat_map(|c| "*?[]\\".contains(c).then_some('\\').into_iter().chain([c]));
    let pattern: String = literal.chain(['*']).collect();
    let mut scan = cmd("SCAN");
    scan.arg(cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(PAGE);
    let (cursor, keys): (u64, Vec<Vec<u8>>) = connection.send(&scan).await?.parse()?;
    let mut removals = pipe();
    for key in keys.iter().filter(|key| prefix.contains(&String::from_utf8_lossy(key))) {
        removals.cmd("UNLINK").arg(key);
    }
    if !removals.is_empty() {
        for reply in connection.send_all(&removals).await? {
            // A move shows in the ownership, and the pass is repeated.
            if !matches!(reply.error_code(), Some("MOVED" | "ASK")) {
                reply.into_value()?;
            }
        }
    }
    Ok(cursor)
}
