//! Invalidations that the backend has not taken yet.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::link::Link;
use crate::backend::Result;
use crate::dependency::Source;
use crate::key::Key;
use crate::scope::{Action, Scope, Target, with_neighbours};

/// Past this many, a cache's queued keys become one clear.
const LIMIT: usize = 10_000;
const AT_ONCE: usize = 128;
const RETRY_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone)]
struct Pending {
    target: Target,
    /// Tells a repeat that was queued during a delivery from the one that was delivered.
    serial: u64,
}

#[derive(Default)]
pub(crate) struct Backlog {
    by_address: Mutex<BTreeMap<String, Pending>>,
    /// Lets readers skip the lock while the backlog is empty. It changes only under the lock.
    in_use: AtomicBool,
    serials: AtomicU64,
    added: Notify,
    /// Where the last pass gave up. The next goes on from there, so that a dead shard's keys hold
    /// back no others.
    resume_after: Mutex<String>,
}

impl Backlog {
    pub fn push(&self, mut target: Target) {
        let mut queue = self.by_address.lock();
        if let Some(earlier) = queue.get(&target.address()) {
            target.absorb(&earlier.target);
        } else if queue.len() >= LIMIT {
            let prefix = &target.scope.prefix;
            tracing::warn!(prefix = &**prefix, "too many queued invalidations; will clear");
            queue.retain(|_, pending| pending.target.scope.prefix != *prefix);
            target.action = Action::Clear;
        }
        let serial = self.serials.fetch_add(1, Ordering::Relaxed);
        queue.insert(target.address(), Pending { target, serial });
        self.in_use.store(true, Ordering::SeqCst);
        self.added.notify_one();
    }

    pub fn is_empty(&self) -> bool {
        !self.in_use.load(Ordering::SeqCst)
    }

    pub fn covers(&self, scope: &Scope, key: &Key) -> bool {
        !self.is_empty() && {
            let whole_key = scope.whole_key(key);
            let queue = self.by_address.lock();
            queue.contains_key(&*scope.prefix) || queue.contains_key(&whole_key)
        }
    }

    /// The same for a dependency, which a neighbouring version may have recorded.
    pub fn covers_source(&self, Source { prefix, key }: &Source) -> bool {
        !self.is_empty()
            && with_neighbours(prefix).into_iter().any(|prefix| {
                let address = Source { prefix: Arc::clone(&prefix), key: key.clone() }.address();
                let queue = self.by_address.lock();
                queue.contains_key(&*prefix) || queue.contains_key(&address)
            })
    }

    pub fn count_in(&self, scope: &Arc<Scope>) -> usize {
        let queue = self.by_address.lock();
        let is_in = |pending: &&Pending| Arc::ptr_eq(&pending.target.scope, scope);
        queue.values().filter(is_in).count()
    }

    fn remove(&self, delivered: &Pending) {
        let address = delivered.target.address();
        let mut queue = self.by_address.lock();
        if queue.get(&address).is_some_and(|now| now.serial == delivered.serial) {
            queue.remove(&address);
            self.in_use.store(!queue.is_empty(), Ordering::SeqCst);
        }
    }

    /// Tries each queued invalidation once, unless a whole group fails and the backend is down.
    pub async fn send(&self, link: &Link) -> Result<()> {
        let mut queued: Vec<_> = self.by_address.lock().values().cloned().collect();
        let resume_after = self.resume_after.lock().clone();
        let tried = queued.partition_point(|pending| pending.target.address() <= resume_after);
        queued.rotate_left(tried);
        let mut outcome = Ok(());
        for group in queued.chunks(AT_ONCE) {
            let sent = join_all(group.iter().map(|pending| link.deliver(&pending.target))).await;
            let all_failed = sent.iter().all(Result::is_err);
            for (pending, result) in group.iter().zip(sent) {
                match result {
                    Ok(()) => self.remove(pending),
                    Err(error) => outcome = Err(error),
                }
            }
            if let Some(last) = group.last().filter(|_| all_failed && !link.health.is_up()) {
                *self.resume_after.lock() = last.target.address();
                break;
            }
        }
        outcome
    }

    pub(super) async fn keep_retrying(&self, link: &Link) {
        loop {
            self.added.notified().await;
            while self.send(link).await.is_err() {
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
        }
    }
}
