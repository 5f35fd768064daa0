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
use crate::server::{Lane, Server};
use crate::share::Kind;
use crate::slots::SLOTS;
use crate::thread;

const PAGE: usize = 1000;
const RETRY_AFTER: Duration = Duration::from_millis(100);
/// The engine queues a clear that fails, and retries it in the background.
const GIVE_UP_AFTER: Duration = Duration::from_secs(5);

type Caller = oneshot::Sender<Result<()>>;

pub(crate) struct Clears {
    router: Arc<Router>,
    /// Those that wait for the next scan. `None` while none is running.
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
            let outcome = self.scan_until_settled(&prefixes).await;
            callers.into_iter().for_each(|caller| drop(caller.send(outcome.clone())));
        }
    }

    /// A key that moves between masters can slip past both scans, so only a pass during which
    /// nothing moved counts.
    async fn scan_until_settled(&self, prefixes: &[Prefix]) -> Result<()> {
        let (router, started) = (&*self.router, Instant::now());
        loop {
            let before = ownership(router).await?;
            try_join_all(before.iter().map(|(master, _)| self.sweep(master, prefixes))).await?;
            // A lagging node's list can lack a new master, whose slots are then missing here.
            let owned: Option<u32> = before.iter().map(|(_, slots)| settled_count(slots)).sum();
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
    async fn sweep(&self, master: &Server, prefixes: &[Prefix]) -> Result<()> {
        let (lane, pattern) =
            (Lane::Of(self.router.shares.heavy(), Kind::Write), pattern(prefixes));
        let mut cursor = 0u64;
        loop {
            let scan =
                cmd("SCAN").arg(cursor).arg("MATCH").arg(&pattern).arg("COUNT").arg(PAGE).take();
            let scan = Step::plain("", scan);
            let keys: Vec<Vec<u8>>;
            (cursor, keys) = retrying(|| master.send_one(lane, &scan)).await?.parse()?;
            let is_cleared = |key: &Vec<u8>| {
                let key = String::from_utf8_lossy(key);
                prefixes.iter().any(|prefix| prefix.contains(&key))
            };
            let unlink = |key| Step::plain("", cmd("UNLINK").arg(key).take());
            let removals: Vec<_> = keys.into_iter().filter(is_cleared).map(unlink).collect();
            if !removals.is_empty() {
                for reply in retrying(|| master.send(lane, &removals)).await? {
                    // A move shows in the ownership, and the pass is repeated.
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

/// Matches the keys that begin as all of the prefixes do.
fn pattern(prefixes: &[Prefix]) -> String {
    let first = prefixes.first().map_or("", Prefix::as_str);
    let is_common = |(at, c): &(usize, char)| {
        prefixes.iter().all(|it| it.as_str().starts_with(&first[..at + c.len_utf8()]))
    };
    let literal = |(_, c)| "*?[]\\".contains(c).then_some('\\').into_iter().chain([c]);
    first.char_indices().take_while(is_common).flat_map(literal).chain(['*']).collect()
}

/// Each master, and on a Cluster what it says of itself.
async fn ownership(router: &Router) -> Result<Vec<(Arc<Server>, String)>> {
    let masters = router.refresh().await?.masters();
    let describe = async |master: Arc<Server>| {
        if !router.is_cluster() {
            return Ok((master, String::new()));
        }
        let step = Step::plain("", cmd("CLUSTER").arg("NODES").take());
        let nodes = retrying(|| master.send_one(Lane::Common(Kind::Read), &step)).await?;
        let slots = own_slots(&nodes.parse::<String>()?).ok_or_else(unexpected)?;
        Ok((master, slots))
    };
    try_join_all(masters.into_iter().map(describe).collect::<Vec<_>>()).await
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
