//! Which server has which keys, as the URL, the sentinels or the Cluster tell it.

use std::ops::RangeInclusive;
use std::sync::Arc;

use cache_core::backend::{BackendError, Result};
use futures_util::future::{join_all, select_ok};
use redis::{Value, cmd, from_redis_value_ref, pipe};

use crate::address::Endpoint;
use crate::error::{unavailable, unexpected};
use crate::pool::{Pool, within};

pub(crate) const SLOTS: u16 = 16384;

/// The master of each range of Cluster slots, in order. Other topologies have one range.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Layout(Vec<(RangeInclusive<u16>, Arc<Endpoint>)>);

impl Layout {
    pub fn single(master: Endpoint) -> Self {
        Self(vec![(0..=SLOTS - 1, Arc::new(master))])
    }

    pub fn master_of(&self, key: &str) -> Result<&Arc<Endpoint>> {
        let slot = if self.0.len() == 1 { 0 } else { slot_of(key) };
        let index = self.0.partition_point(|(slots, _)| *slots.end() < slot);
        let (_, master) = self.0.get(index).ok_or_else(|| unavailable("a slot has no master"))?;
        Ok(master)
    }

    pub fn masters(&self) -> Vec<Arc<Endpoint>> {
        let mut masters: Vec<_> = self.0.iter().map(|(_, master)| Arc::clone(master)).collect();
        masters.sort();
        masters.dedup();
        masters
    }
}

fn slot_of(key: &str) -> u16 {
    let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}'));
    let hashed = tag.map(|(tag, _)| tag).filter(|tag| !tag.is_empty()).unwrap_or(key);
    crc16::State::<crc16::XMODEM>::calculate(hashed.as_bytes()) % SLOTS
}

/// Asks every node, and takes the first answer. A wrong one is corrected by `MOVED`.
pub(crate) async fn ask_cluster(pool: &Pool, nodes: &[Arc<Endpoint>]) -> Result<Layout> {
    let asks = nodes.iter().map(|node| Box::pin(within(pool.timeout * 4, ask_node(pool, node))));
    Ok(select_ok(asks).await?.0)
}

async fn ask_node(pool: &Pool, node: &Arc<Endpoint>) -> Result<Layout> {
    let reply = pool.get(node).await?.send(cmd("CLUSTER").arg("SLOTS")).await?;
    let wrong = |why: &str| Err(BackendError::Misconfigured(why.to_owned()));
    match reply.error_code() {
        Some("ERR") => return wrong("the server is no Cluster node; use redis://"),
        Some("NOPERM") => return wrong("the Redis user lacks the grant +cluster|slots"),
        _ => {}
    }
    let range = |range: &Value| {
        let [first, last, Value::Array(master), ..] = range.as_sequence()? else {
            return None;
        };
        let host: Option<String> = from_redis_value_ref(master.first()?).ok()?;
        let master = Endpoint {
            // A node that does not know its own address leaves it out.
            host: host.filter(|host| !host.is_empty()).unwrap_or_else(|| node.host.clone()),
            port: from_redis_value_ref(master.get(1)?).ok()?,
        };
        let slots = from_redis_value_ref(first).ok()?..=from_redis_value_ref(last).ok()?;
        Some((slots, Arc::new(master)))
    };
    let value = reply.into_value()?;
    let ranges = value.as_sequence().and_then(|all| all.iter().map(range).collect());
    let mut ranges: Vec<_> = ranges.ok_or_else(unexpected)?;
    ranges.sort_by_key(|(slots, _)| *slots.start());
    match ranges.is_empty() {
        true => Err(unavailable("the Cluster has no slots assigned")),
        false => Ok(Layout(ranges)),
    }
}

/// Asks every sentinel, and believes the one that has seen the latest failover.
pub(crate) async fn ask_sentinels(
    pool: &Pool,
    sentinels: &[Arc<Endpoint>],
    name: &str,
) -> Result<Layout> {
    let asks = sentinels.iter().map(|it| within(pool.timeout * 2, ask_sentinel(pool, it, name)));
    let answers = join_all(asks).await.into_iter();
    let rank = |answer: &Result<(u64, Endpoint)>| match answer {
        Ok((epoch, _)) => (2, *epoch),
        Err(BackendError::Misconfigured(_)) => (1, 0),
        Err(_) => (0, 0),
    };
    let (_, master) = answers.max_by_key(rank).ok_or_else(unexpected)??;
    Ok(Layout::single(master))
}

async fn ask_sentinel(
    pool: &Pool,
    sentinel: &Arc<Endpoint>,
    name: &str,
) -> Result<(u64, Endpoint)> {
    let mut commands = pipe();
    commands.cmd("SENTINEL").arg("MASTER").arg(name);
    // During a failover only this names the new master.
    commands.cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(name);
    let wrong = |why: &str| BackendError::Misconfigured(why.to_owned());
    let about_login = |error| match error {
        BackendError::Misconfigured(_) => {
            wrong("a sentinel refused its login; set `?sentinel_password=…` in the URL")
        }
        other => other,
    };
    let replies = pool.get(sentinel).await.map_err(about_login)?.send_all(&commands).await?;
    let [state, address] = <[_; 2]>::try_from(replies).map_err(|_| unexpected())?;
    if state.error_code() == Some("ERR") {
        return Err(wrong("the server is no sentinel, or watches no master of the URL's name"));
    }
    let state: Vec<(String, String)> = state.parse().map_err(about_login)?;
    let epoch = state.iter().find(|(field, _)| field == "config-epoch");
    let (host, port) = address.parse()?;
    Ok((epoch.and_then(|(_, epoch)| epoch.parse().ok()).unwrap_or(0), Endpoint { host, port }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_match_the_cluster_specification() {
        assert_eq!(slot_of("123456789"), 0x31c3);
        assert_eq!(slot_of("a{123456789}:next"), 0x31c3);
        assert_ne!(slot_of("{}123456789"), slot_of("{}12345678"));
    }
}
