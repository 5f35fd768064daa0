//! The leases that each cache holds, and their renewal at a pace that the backend can bear.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::jobs::Jobs;
use super::link::Link;
use crate::backend::Token;
use crate::clock::{AtomicTime, Time};

/// A cache's leases last at least this long for each one that it holds. However many there are, it
/// then renews at most 16,000 a second.
const LENGTH_PER_LEASE: Duration = Duration::from_micros(250);
/// Few enough that another cache's renewal waits for milliseconds behind them.
const AT_ONCE: usize = 2048;

pub(super) struct Grant {
    id: u64,
    pub key: Arc<str>,
    pub token: Token,
    /// An adopted lease is renewed too, but only its owner ends it.
    pub owned: bool,
    renew_at: AtomicTime,
    /// Counted from when the last successful claim or renewal was sent.
    pub lapses_at: AtomicTime,
    pub renew_until: AtomicTime,
    pub lost: AtomicBool,
    pub on_lost: Notify,
}

impl Grant {
    pub fn lose(&self) {
        self.lost.store(true, Relaxed);
        self.on_lost.notify_waiters();
    }

    fn confirm(&self, sent_at: Time, length: Duration) {
        self.renew_at.set(sent_at + length / 4);
        self.lapses_at.set(sent_at + length);
    }

    fn is_due(&self, now: Time) -> bool {
        self.renew_at.get() <= now && now < self.renew_until.get() && !self.lost.load(Relaxed)
    }
}

pub(super) struct Holdings {
    /// How long a lease lasts while its cache holds few.
    length: Duration,
    by_cache: Mutex<BTreeMap<Box<str>, Holding>>,
    ids: AtomicU64,
}

#[derive(Default)]
struct Holding {
    grants: BTreeMap<u64, Arc<Grant>>,
    claims: usize,
}

/// Counts a claim that has no answer yet as one of its cache's leases.
pub(super) struct Claiming<'a> {
    holdings: &'a Holdings,
    key: &'a str,
    /// How long the lease is to last.
    pub length: Duration,
}

/// All locks count as one cache.
fn cache_of(key: &str) -> &str {
    key.split(':').nth(1).unwrap_or_default()
}

impl Holdings {
    pub fn new(length: Duration) -> Self {
        Self { length, by_cache: Mutex::default(), ids: AtomicU64::new(0) }
    }

    /// Changes the holding of `cache`, and tells how long its leases are to last now.
    fn change(&self, cache: &str, change: impl FnOnce(&mut Holding)) -> Duration {
        let mut by_cache = self.by_cache.lock();
        let holding = match by_cache.get_mut(cache) {
            Some(holding) => holding,
            None => by_cache.entry(cache.into()).or_default(),
        };
        change(holding);
        let count = u32::try_from(holding.grants.len() + holding.claims).unwrap_or(u32::MAX);
        if count == 0 {
            by_cache.remove(cache);
        }
        self.length.max(LENGTH_PER_LEASE * count)
    }

    pub fn begin_claim<'a>(&'a self, key: &'a str) -> Claiming<'a> {
        Claiming { holdings: self, key, length: self.change(cache_of(key), |it| it.claims += 1) }
    }

    pub fn add(
        &self,
        key: &Arc<str>,
        (token, owned): (Token, bool),
        (sent_at, length): (Time, Duration),
    ) -> Arc<Grant> {
        let grant = Arc::new(Grant {
            id: self.ids.fetch_add(1, Relaxed),
            key: Arc::clone(key),
            token,
            owned,
            renew_at: AtomicTime::default(),
            lapses_at: AtomicTime::default(),
            renew_until: AtomicTime::from(sent_at + length),
            lost: AtomicBool::new(false),
            on_lost: Notify::new(),
        });
        grant.confirm(sent_at, length);
        self.change(cache_of(key), |it| drop(it.grants.insert(grant.id, Arc::clone(&grant))));
        grant
    }

    pub fn remove(&self, grant: &Grant) {
        self.change(cache_of(&grant.key), |it| drop(it.grants.remove(&grant.id)));
    }

    pub fn all(&self) -> Vec<Arc<Grant>> {
        self.by_cache.lock().values().flat_map(|it| it.grants.values()).cloned().collect()
    }

    pub async fn keep_renewing(&self, link: &Link) {
        let mut jobs = Jobs::new();
        loop {
            jobs.run_until(tokio::time::sleep(self.length / 6)).await;
            let caches: Vec<_> = self.by_cache.lock().keys().cloned().collect();
            for cache in caches {
                jobs.start(cache.clone(), self.renew_due(cache, link));
            }
        }
    }

    /// Those that lapse first go first.
    async fn renew_due(&self, cache: Box<str>, link: &Link) {
        let (now, mut due) = (link.env.now(), Vec::new());
        let length = self.change(&cache, |holding| {
            due.extend(holding.grants.values().filter(|grant| grant.is_due(now)).cloned());
        });
        due.sort_by_cached_key(|grant| grant.lapses_at.get());
        let renew = move |grant: Arc<Grant>| async move {
            let sent_at = link.env.now();
            // It may have been stored, or given up, while it waited.
            if !grant.is_due(sent_at) {
                return;
            }
            let renewal = link.backend.renew(&grant.key, grant.token, length);
            match link.call_within(link.timeout, link.slot_of(&grant.key), renewal).await {
                Ok(true) => grant.confirm(sent_at, length),
                Ok(false) => grant.lose(),
                Err(_) => {}
            }
        };
        stream::iter(due).for_each_concurrent(AT_ONCE.min(link.at_once()), renew).await;
    }
}

impl Drop for Claiming<'_> {
    fn drop(&mut self) {
        self.holdings.change(cache_of(self.key), |it| it.claims -= 1);
    }
}
