//! Which server has which keys, as the URL, the sentinels or the Cluster tell it.

use std::ops::RangeInclusive;
use std::sync::Arc;

use cache_core::backend::{BackendError, Result, Shard};
use futures_util::StreamExt;
use futures_util::future::select_ok;
use futures_util::stream::FuturesUnordered;
use redis::{Value, cmd, from_redis_value_ref};

use crate::address::Endpoint;
use crate::error::{misconfigured, retrying, unavailable, unexpected};
use crate::pool::Pool;
use crate::scripts::Step;
use crate::server::{Server, Via};
use crate::slots::{ANCHORS, SLOTS, slot_of, suffix_where};
use crate::thread;
use crate::traffic::Access;

const READS: Via<'static> = Via::Common(Access::Read);
/// How many of a Cluster's nodes are asked at once, so that a dead one costs no time.
const ASKED_AT_ONCE: usize = 2;

pub(crate) struct Layout {
    /// The master of each range of Cluster slots, in order. Other topologies have one range.
    ranges: Vec<(RangeInclusive<u16>, Arc<Server>)>,
    /// One for each of [`Layout::masters`].
    shards: Arc<[Shard]>,
}

impl Layout {
    pub fn single(master: Arc<Server>) -> Self {
        master.set_anchor(Some(""));
        Self { ranges: vec![(0..=SLOTS - 1, master)], shards: [Shard::WHOLE].into() }
    }

    /// A slot that has no master counts for the next one, which says so when it is asked.
    fn of_cluster(mut ranges: Vec<(RangeInclusive<u16>, Arc<Server>)>) -> Self {
        ranges.sort_by_key(|(slots, _)| *slots.start());
        let (mut first, count) = (0, ranges.len());
        for (place, (slots, _)) in ranges.iter_mut().enumerate() {
            *slots = first..=if place + 1 == count { SLOTS - 1 } else { *slots.end() };
            first = slots.end().saturating_add(1);
        }
        let mut layout = Self { ranges, shards: Arc::default() };
        let shard_of = |master: &Arc<Server>| {
            let own = layout.ranges.iter().filter(|(_, it)| it.endpoint == master.endpoint);
            let slots = Shard::new(own.map(|(slots, _)| slots.clone()), "");
            let anchor = ANCHORS.iter().find(|anchor| slots.has(slot_of(anchor)));
            master.set_anchor(anchor.map(String::as_str));
            let anchor = anchor.cloned().unwrap_or_else(|| suffix_where(|slot| slots.has(slot)));
            Shard::new(slots.slots(), &anchor)
        };
        layout.shards = layout.masters().iter().map(shard_of).collect();
        layout
    }

    pub fn shards(&self) -> Arc<[Shard]> {
        Arc::clone(&self.shards)
    }

    pub fn has(&self, server: &Server) -> bool {
        self.ranges.iter().any(|(_, master)| master.endpoint == server.endpoint)
    }

    pub fn masters_of(&self, slots: &Shard) -> Vec<Arc<Server>> {
        let masters = self.masters().into_iter().zip(self.shards.iter());
        masters.filter(|(_, shard)| shard.overlaps(slots)).map(|(master, _)| master).collect()
    }

    pub fn master_of(&self, key: &str) -> Result<&Arc<Server>> {
        self.master_of_slot(if self.ranges.len() == 1 { 0 } else { slot_of(key) })
    }

    pub fn master_of_slot(&self, slot: u16) -> Result<&Arc<Server>> {
        let index = self.ranges.partition_point(|(slots, _)| *slots.end() < slot);
        let (_, master) =
            self.ranges.get(index).ok_or_else(|| unavailable("a slot has no master"))?;
        Ok(master)
    }

    pub fn masters(&self) -> Vec<Arc<Server>> {
        let mut masters: Vec<_> =
            self.ranges.iter().map(|(_, master)| Arc::clone(master)).collect();
        masters.sort_by(|one, other| one.endpoint.cmp(&other.endpoint));
        masters.dedup_by(|one, other| one.endpoint == other.endpoint);
        masters
    }

    pub fn endpoints(&self) -> Vec<Arc<Endpoint>> {
        self.masters().iter().map(|master| Arc::clone(&master.endpoint)).collect()
    }
}

/// Takes the first answer. A wrong one is corrected by `MOVED`.
pub(crate) async fn ask_cluster(pool: &Pool, nodes: &[Arc<Server>]) -> Result<Layout> {
    let mut failure = unexpected();
    for nodes in nodes.chunks(ASKED_AT_ONCE) {
        match select_ok(nodes.iter().map(|node| Box::pin(ask_node(pool, node)))).await {
            Ok((layout, _)) => return Ok(layout),
            Err(error) if !matches!(failure, BackendError::Misconfigured(_)) => failure = error,
            Err(_) => {}
        }
    }
    Err(failure)
}

async fn ask_node(pool: &Pool, node: &Server) -> Result<Layout> {
    let step = Step::plain("", cmd("CLUSTER").arg("SLOTS").take());
    let reply = retrying(|| node.send_one(READS, &step)).await?;
    match reply.error() {
        Some(error) if error.code() == "NOPERM" => {
            return Err(misconfigured("the Redis user lacks the grant +cluster|slots"));
        }
        Some(error) if error.code() == "ERR" && error.mentions(&["cluster"]) => {
            return Err(error.misconfiguration("the server is no Cluster node; use redis://"));
        }
        _ => {}
    }
    let range = |range: &Value| {
        let [first, last, Value::Array(master), ..] = range.as_sequence()? else {
            return None;
        };
        let slots = from_redis_value_ref(first).ok()?..=from_redis_value_ref(last).ok()?;
        Some(announced(master, &node.endpoint)?.map(|master| (slots, pool.server(&master))))
    };
    let value = reply.into_value()?;
    let ranges = value.as_sequence().and_then(|all| all.iter().map(range).collect());
    let ranges: Result<Vec<_>> = ranges.ok_or_else(unexpected)?;
    let ranges = ranges?;
    match ranges.is_empty() {
        true => Err(unavailable("the Cluster has no slots assigned")),
        false => Ok(Layout::of_cluster(ranges)),
    }
}

/// Reads a node of `CLUSTER SLOTS`, as `asked` gave it: its host, port, id and other addresses.
fn announced(node: &[Value], asked: &Endpoint) -> Option<Result<Endpoint>> {
    let host: Option<String> = from_redis_value_ref(node.first()?).ok()?;
    let others: Vec<(String, String)> =
        node.get(3).and_then(|it| from_redis_value_ref(it).ok()).unwrap_or_default();
    let host = match host.as_deref() {
        None | Some("") => Some(asked.host.clone()),
        // The Cluster prefers host names and this node has none. It may be on another host than
        // `asked`, so take its IP address.
        Some("?") => others.into_iter().find(|(kind, _)| kind == "ip").map(|(_, ip)| ip),
        Some(_) => host,
    };
    let port = Some(from_redis_value_ref(node.get(1)?).ok()?);
    let unknown = "a Cluster node announces no address; set its `cluster-announce-hostname`";
    Some(host.map(|host| Endpoint { host, port }).ok_or_else(|| misconfigured(unknown)))
}

/// Asks every sentinel, and takes the answer of the one that has seen the latest failover.
pub(crate) async fn ask_sentinels(
    pool: &Pool,
    sentinels: &[Arc<Server>],
    name: &str,
) -> Result<Layout> {
    let mut asks: FuturesUnordered<_> = sentinels.iter().map(|it| ask_sentinel(it, name)).collect();
    let mut answers = Vec::new();
    while !answers.iter().any(Result::is_ok)
        && let Some(answer) = asks.next().await
    {
        answers.push(answer);
    }
    let others = async {
        while let Some(answer) = asks.next().await {
            answers.push(answer);
        }
    };
    thread::within(pool.config.timeout, others).await;
    let rank = |answer: &Result<(u64, Endpoint)>| match answer {
        Ok((epoch, _)) => (2, *epoch),
        Err(BackendError::Misconfigured(_)) => (1, 0),
        Err(_) => (0, 0),
    };
    let (_, master) = answers.into_iter().max_by_key(rank).ok_or_else(unexpected)??;
    Ok(Layout::single(pool.server(&master)))
}

async fn ask_sentinel(sentinel: &Server, name: &str) -> Result<(u64, Endpoint)> {
    // The first gives the epoch. During a failover only the second names the new master.
    let steps = ["MASTER", "GET-MASTER-ADDR-BY-NAME"]
        .map(|question| Step::plain("", cmd("SENTINEL").arg(question).arg(name).take()));
    let replies = retrying(|| sentinel.send(READS, &steps)).await?;
    let [state, address] = <[_; 2]>::try_from(replies).map_err(|_| unexpected())?;
    if let Some(error) = state.error().filter(|error| error.code() == "ERR") {
        return Err(error.misconfiguration(
            "the server is no sentinel, or watches no master of the URL's name",
        ));
    }
    let state: Vec<(String, String)> = state.parse()?;
    let epoch = state.iter().find(|(field, _)| field == "config-epoch");
    let (host, port) = address.parse()?;
    let master = Endpoint { host, port: Some(port) };
    Ok((epoch.and_then(|(_, epoch)| epoch.parse().ok()).unwrap_or(0), master))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_without_an_address_is_read_as_the_specification_says() {
        let asked = Endpoint { host: "asked".into(), port: Some(1) };
        let host_of = |node: &str| {
            let node = redis::parse_redis_value(node.replace(' ', "\r\n").as_bytes()).unwrap();
            announced(node.as_sequence().unwrap(), &asked).unwrap().map(|it| it.host).ok()
        };
        assert_eq!(host_of("*2 $-1 :7 ").as_deref(), Some("asked"));
        assert_eq!(host_of("*2 $0  :7 ").as_deref(), Some("asked"));
        assert_eq!(host_of("*4 $1 ? :7 $2 id *2 $2 ip $3 ::1 ").as_deref(), Some("::1"));
        assert_eq!(host_of("*4 $1 ? :7 $2 id *0 "), None);
    }
}
