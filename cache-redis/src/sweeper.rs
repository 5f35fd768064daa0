//! Keeps the lists of cut-offs, and has one process at a time sweep and lift each master's.
//!
//! Any process that meets a cut-off offers to, since the one that made it may have ended.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use cache_core::backend::{Change, Notice, Result, Shard};
use futures_util::future::{join, join_all, select, try_join_all};
use redis::Cmd;
use tokio::sync::Notify;

use crate::cutoffs::Cutoff;
use crate::error::unavailable;
use crate::header::{millis, token_text};
use crate::publisher::Publisher;
use crate::router::Router;
use crate::scripts::{CUTOFFS, MARK, Step};
use crate::server::Via;
use crate::slots::slot_of;
use crate::sweep::{Extent, sweep};
use crate::thread;
use crate::tokens::Tokens;
use crate::traffic::Access;

/// How often a sweeper renews its lease and its cut-offs, and how often others ask for that lease.
const INTERVAL: Duration = Duration::from_secs(1);
const LEASE: Duration = Duration::from_secs(5);

pub(crate) struct Sweeper {
    router: Arc<Router>,
    publisher: Arc<Publisher>,
    tokens: Tokens,
}

/// What the masters' lists have.
#[derive(Default)]
pub(crate) struct Pending {
    /// The cut-offs that are in the list of a master with some of their slots, by those slots.
    pub due: BTreeMap<Shard, Vec<Cutoff>>,
    /// Those that only other masters have, which were away when they were lifted.
    left_over: Vec<Cutoff>,
    has_all_lists: bool,
}

impl Sweeper {
    pub fn start(router: Arc<Router>, publisher: Arc<Publisher>) -> Arc<Self> {
        let found = Arc::clone(&router.cutoffs.found);
        let sweeper = Arc::new(Self { router, publisher, tokens: Tokens::new() });
        thread::spawn(keep_sweeping(Arc::downgrade(&sweeper), found));
        sweeper
    }

    pub async fn add(&self, cutoffs: &[Cutoff]) -> Result<()> {
        self.change("add", cutoffs).await
    }

    /// Changes the list at every anchor. Other masters than the cut-offs' own need it only for keys
    /// that move to them, so those may fail.
    async fn change(&self, operation: &str, cutoffs: &[Cutoff]) -> Result<()> {
        let (own, others) = self.lists_by_owner(cutoffs).await?;
        let write = |keys| self.write(keys, operation, cutoffs);
        let (own, mut others) = join(write(&own), write(&others)).await;
        // A master with no anchor relies on the others'.
        others.sort_by_key(Result::is_err);
        own.into_iter().reduce(Result::and).or(others.into_iter().next()).unwrap_or(Ok(()))
    }

    /// The keys of the lists on the masters that have any of the cut-offs' slots, and of the others.
    async fn lists_by_owner(&self, cutoffs: &[Cutoff]) -> Result<(Vec<String>, Vec<String>)> {
        let shards = self.router.layout().await?.shards();
        let is_owner = |shard: &&Shard| cutoffs.iter().any(|it| it.slots.overlaps(shard));
        let owners: Vec<_> = shards.iter().filter(is_owner).collect();
        let keys = self.router.anchors().iter().map(|anchor| self.router.cutoffs_key(anchor));
        Ok(keys.partition(|key| owners.iter().any(|shard| shard.has(slot_of(key)))))
    }

    async fn write(&self, keys: &[String], operation: &str, cutoffs: &[Cutoff]) -> Vec<Result<()>> {
        let lines: Vec<_> = cutoffs.iter().map(Cutoff::to_string).collect();
        let write = async |key: &String| {
            let step = CUTOFFS.on(key, &[], (operation, &lines));
            self.router.send(Via::Common(Access::Write), &step).await?.parse()
        };
        join_all(keys.iter().map(write).collect::<Vec<_>>()).await
    }

    pub async fn pending(&self) -> Pending {
        let shards = self.router.known_shards();
        let keys: Vec<_> = shards.iter().map(|it| self.router.cutoffs_key(it.anchor())).collect();
        let lists =
            join_all(keys.iter().map(|key| self.router.list_of(key)).collect::<Vec<_>>()).await;
        let mut found = BTreeMap::new();
        for (shard, list) in shards.iter().zip(&lists) {
            for cutoff in list.iter().flat_map(|list| &list.cutoffs) {
                found.entry(cutoff.to_string()).or_insert((cutoff, false)).1 |=
                    cutoff.slots.overlaps(shard);
            }
        }
        let mut pending =
            Pending { has_all_lists: lists.iter().all(Result::is_ok), ..Pending::default() };
        for (cutoff, is_due) in found.into_values() {
            match is_due {
                true => pending.due.entry(cutoff.slots.clone()).or_default().push(cutoff.clone()),
                false => pending.left_over.push(cutoff.clone()),
            }
        }
        pending
    }

    /// Sweeps and lifts cut-offs that have the same slots, unless another process is doing that.
    async fn sweep_under_lease(&self, slots: &Shard, cutoffs: &[Cutoff]) -> Result<()> {
        let router = &self.router;
        let shards = router.known_shards();
        let anchor = shards.iter().find(|it| it.overlaps(slots)).map_or("", Shard::anchor);
        let first = slots.slots().next().map_or(0, |it| *it.start());
        let key = format!("{}:#lock:#sweep-{first}{anchor}", router.namespace);
        let token = token_text(self.tokens.next());
        let hold = async |held: &str| {
            // A full Redis takes no other kind of lease, and needs its sweep most.
            let holder: String =
                router.write(&MARK.on(&key, &[], (held, &token, millis(LEASE)))).await?.parse()?;
            if holder == token { Ok(()) } else { Err(unavailable("another process is sweeping")) }
        };
        hold("").await?;
        let keep_holding = async {
            let mut known = cutoffs.to_vec();
            loop {
                thread::sleep(INTERVAL).await;
                hold(&token).await?;
                // A list may have been evicted, or its master been away.
                self.add(&known).await?;
                let list = router.list_of(&key).await?;
                known = list.cutoffs.iter().filter(|it| it.slots == *slots).cloned().collect();
            }
        };
        let sweeping = sweep(router, cutoffs, Extent::Whole);
        select(pin!(sweeping), pin!(keep_holding)).await.factor_first().0?;
        try_join_all(cutoffs.iter().map(|it| self.tell_older_releases(it))).await?;
        self.change("lift", cutoffs).await?;
        router.write(&Step::plain(&key, Cmd::del(&key))).await?.parse()
    }

    /// They have read what was void, and may have copied it, or computed something from it.
    async fn tell_older_releases(&self, Cutoff { slots, prefix, .. }: &Cutoff) -> Result<()> {
        let notice =
            Notice::new(Change::Cleared, prefix.versions().next().unwrap_or(prefix.as_str()));
        self.publisher.publish(slots, &notice).await?;
        let end_dependents = async |version: &str| {
            let token = format!("{}:#dep:{{{version}}}", self.router.namespace);
            self.router.write(&Step::plain(&token, Cmd::del(&token))).await?.parse::<()>()?;
            self.publisher.publish(slots, &Notice::new(Change::Invalidated, token)).await
        };
        // A token on a master that is down must not keep the others' cut-offs for good.
        join_all(prefix.versions().map(end_dependents).collect::<Vec<_>>()).await;
        Ok(())
    }

    /// `left_over` are those of the last round. False once there is nothing more to do.
    async fn sweep_pending(&self, left_over: &mut Vec<Cutoff>) -> bool {
        let pending = self.pending().await;
        // One that is seen only once may be on its way to its own master.
        left_over.retain(|cutoff| pending.has_all_lists && pending.left_over.contains(cutoff));
        if !left_over.is_empty() {
            // It is tried again in the next round.
            let _ = self.change("lift", left_over).await;
        }
        *left_over = pending.left_over;
        let sweeps = pending.due.iter().map(|(slots, due)| self.sweep_under_lease(slots, due));
        let outcomes = join_all(sweeps.collect::<Vec<_>>()).await;
        if outcomes.is_empty() && left_over.is_empty() && pending.has_all_lists {
            return false;
        } else if outcomes.is_empty() || outcomes.iter().any(Result::is_err) {
            thread::sleep(INTERVAL).await;
        }
        true
    }
}

async fn keep_sweeping(sweeper: Weak<Sweeper>, found: Arc<Notify>) {
    let mut left_over = Vec::new();
    loop {
        found.notified().await;
        loop {
            let Some(sweeper) = sweeper.upgrade() else { return };
            if !sweeper.sweep_pending(&mut left_over).await {
                break;
            }
        }
    }
}

/// Lets its task end.
impl Drop for Sweeper {
    fn drop(&mut self) {
        self.router.cutoffs.found.notify_one();
    }
}
