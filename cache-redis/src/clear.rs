//! Removes a prefix's keys with `SCAN`, from every master. Clears that wait together share one scan.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cache_core::backend::{BackendError, Prefix, Result};
use futures_channel::oneshot;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use redis::cmd;

use crate::error::{retrying, unavailable, unexpected};
use crate::router::Router;
use crate::scripts::Step;
use crate::server::{Server, Via};
use crate::slots::SLOTS;
use crate::thread;
use crate::traffic::Access;

const PAGE: usize = 1000;
const RETRY_AFTER: Duration = Duration::from_millis(100);
/// The engine queues a clear that fails, and retries it in the background.
const GIVE_UP_AFTER: Duration = Duration::from_secs(5);

type Caller = oneshot::Sender<Result<()>>;

pub(crate) struct Clears {
    router: Arc<Router>,
    /// The clears that wait for the next scan. `None` while no scan is running.
    waiting: Mutex<Option<Vec<(Prefix, Caller)>>>,
}

impl Clears {
    pub fn new(router: Arc<Router>) -> Arc<Self> {
        Arc::new(Self { router, waiting: Mutex::default() })
    }

    /// A scan that is running may have passed some of the keys, so this waits for the next.
    pub async fn remove_all(self: &Arc<Self>, prefix: &Prefix) -> Result<()> {
        let (caller, outcome) = oneshot::channel();
        {
            let mut waiting = self.waiting.lock();
            if waiting.is_none() {
                thread::spawn(Arc::clone(self).scan_while_needed());
            }
            waiting.get_or_insert_default().push((prefix.clone(), caller));
        }
        outcome.await.unwrap_or_else(|_| Err(unavailable("the scan was lost")))
    }

    async fn scan_while_needed(self: Arc<Self>) {
        loop {
            let (prefixes, callers): (Vec<_>, Vec<_>) = {
                let mut waiting = self.waiting.lock();
                let Some(clears) = waiting.take().filter(|it| !it.is_empty()) else { return };
                *waiting = Some(Vec::new());
                clears.into_iter().unzip()
            };
            let outcome = self.scan_until_stable(&prefixes).await;
            callers.into_iter().for_each(|caller| drop(caller.send(outcome.clone())));
        }
    }

    /// A key that moves between masters can slip past both scans, so only a pass during which
    /// nothing moved counts.
    async fn scan_until_stable(&self, prefixes: &[Prefix]) -> Result<()> {
        let router = &*self.router;
        let started = Instant::now();
        loop {
            let before = ownership(router).await?;
            try_join_all(before.iter().map(|(master, _)| self.scan_master(master, prefixes)))
                .await?;
            // A lagging node's list can lack a new master, whose slots are then missing here.
            let owned: Option<u32> = before.iter().map(|(_, slots)| stable_slot_count(slots)).sum();
            if !router.is_cluster() || owned == Some(SLOTS.into()) {
                let describe =
                    |(master, slots): (Arc<Server>, _)| (Arc::clone(&master.endpoint), slots);
                let after = ownership(router).await?;
                if before.into_iter().map(describe).eq(after.into_iter().map(describe)) {
                    return Ok(());
                }
            }
            if started.elapsed() >= GIVE_UP_AFTER {
                return Err(BackendError::Refused("the Cluster is moving slots".into()));
            }
            thread::sleep(RETRY_AFTER).await;
        }
    }

    /// One page at a time, which leaves Redis free for others in between.
    async fn scan_master(&self, master: &Server, prefixes: &[Prefix]) -> Result<()> {
        let via = Via::ByClass(self.router.classes.heavy(), Access::Write);
        let pattern = pattern(prefixes);
        let mut cursor = 0u64;
        loop {
            let scan =
                cmd("SCAN").arg(cursor).arg("MATCH").arg(&pattern).arg("COUNT").arg(PAGE).take();
            let scan = Step::plain("", scan);
            let keys: Vec<Vec<u8>>;
            (cursor, keys) = retrying(|| master.send_one(via, &scan)).await?.parse()?;
            let is_cleared = |key: &Vec<u8>| {
                let key = String::from_utf8_lossy(key);
                prefixes.iter().any(|prefix| prefix.contains(&key))
            };
            let unlink = |key| Step::plain("", cmd("UNLINK").arg(key).take());
            let removals: Vec<_> = keys.into_iter().filter(is_cleared).map(unlink).collect();
            if !removals.is_empty() {
                for reply in retrying(|| master.send(via, &removals)).await? {
                    // A redirect is no error here: the ownership has changed, so the pass is
                    // repeated.
                    if !matches!(reply.error_code(), Some("MOVED" | "ASK")) {
                        reply.into_value()?;
                    }
                }
            }
            if cursor == 0 {
                return Ok(());
            }
        }
    }
}

/// A `SCAN` pattern for the text that all of the prefixes start with.
fn pattern(prefixes: &[Prefix]) -> String {
    let first = prefixes.first().map_or("", Prefix::as_str);
    let is_common = |(at, c): &(usize, char)| {
        prefixes.iter().all(|it| it.as_str().starts_with(&first[..at + c.len_utf8()]))
    };
    let literal = |(_, c)| "*?[]\\".contains(c).then_some('\\').into_iter().chain([c]);
    first.char_indices().take_while(is_common).flat_map(literal).chain(['*']).collect()
}

/// Each master, and on a Cluster the slots that it says it owns.
async fn ownership(router: &Router) -> Result<Vec<(Arc<Server>, String)>> {
    let masters = router.refresh().await?.masters();
    let describe = async |master: Arc<Server>| {
        if !router.is_cluster() {
            return Ok((master, String::new()));
        }
        let step = Step::plain("", cmd("CLUSTER").arg("NODES").take());
        let nodes = retrying(|| master.send_one(Via::Common(Access::Read), &step)).await?;
        let slots = own_slots(&nodes.parse::<String>()?).ok_or_else(unexpected)?;
        Ok((master, slots))
    };
    try_join_all(masters.into_iter().map(describe).collect::<Vec<_>>()).await
}

/// From `CLUSTER NODES`: this node's epoch, which rises when it gains a slot, and its slots.
/// Migrating slots are in brackets. A node that is no longer a master gives `[replica]`.
fn own_slots(nodes: &str) -> Option<String> {
    let own = nodes.lines().find(|line| line.contains("myself"))?;
    let slots = own.splitn(7, ' ').nth(6)?;
    Some(if own.contains("myself,master") { slots.to_owned() } else { "[replica]".to_owned() })
}

/// The number of slots in what [`own_slots`] gave, unless one is moving.
fn stable_slot_count(slots: &str) -> Option<u32> {
    let count = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(u32::from(last.parse::<u16>().ok()?.checked_sub(first.parse().ok()?)?) + 1)
    };
    slots.split_once("connected")?.1.split_whitespace().map(count).sum()
}
