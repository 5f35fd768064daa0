//! Invalidations that the backend has not taken yet. Each cache has a queue of its own, and its
//! `clear` waits apart from its keys, so that nothing waits behind a long scan.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::{join_all, select};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::jobs::Jobs;
use super::link::Link;
use crate::backend::Result;
use crate::deps::Source;
use crate::key::Key;
use crate::scope::{Action, Scope, Target, with_neighbours};

/// Past this many, a cache's queued keys become one clear.
const LIMIT_WHILE_DOWN: usize = 10_000;
/// The same while the backend is up, and will soon have taken them.
const LIMIT: usize = 250_000;
const RETRY_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone)]
struct Pending {
    target: Target,
    /// Tells a repeat that was queued during a delivery from the one that was delivered.
    serial: u64,
}

impl Pending {
    async fn deliver(&self, link: &Link) -> Result<()> {
        match self.target.action.spares_puts() {
            true => link.deliver_to_all(&self.target).await,
            false => link.deliver(&self.target).await,
        }
    }
}

#[derive(Default)]
struct Queue {
    by_address: BTreeMap<String, Pending>,
    /// Where the last pass gave up. The next goes on from there, so that a dead shard's keys hold
    /// back no others.
    resume_after: String,
}

#[derive(Default)]
struct Queues {
    keys: BTreeMap<Arc<str>, Queue>,
    clears: BTreeMap<Arc<str>, Queue>,
}

/// Which queue: a cache's prefix, and whether it is that of its clear.
type Name = (Arc<str>, bool);

impl Queues {
    fn of_kind(&mut self, is_clear: bool) -> &mut BTreeMap<Arc<str>, Queue> {
        if is_clear { &mut self.clears } else { &mut self.keys }
    }

    /// Whether an invalidation that `counts` waits for the key at `address`, or for its whole cache.
    fn has(
        &self,
        prefix: &str,
        address: impl FnOnce() -> String,
        counts: impl Fn(&Action) -> bool,
    ) -> bool {
        let counts = |pending: &Pending| counts(&pending.target.action);
        self.clears.get(prefix).is_some_and(|queue| queue.by_address.values().any(counts))
            || self
                .keys
                .get(prefix)
                .and_then(|queue| queue.by_address.get(&address()))
                .is_some_and(counts)
    }
}

#[derive(Default)]
pub(crate) struct Backlog {
    queues: Mutex<Queues>,
    /// Lets readers skip the lock while the backlog is empty. It changes only under the lock.
    in_use: AtomicBool,
    serials: AtomicU64,
    added: Notify,
}

impl Backlog {
    pub fn push(&self, mut target: Target, backend_is_up: bool) {
        let (prefix, address) = (Arc::clone(&target.scope.prefix), target.address());
        let limit = if backend_is_up { LIMIT } else { LIMIT_WHILE_DOWN };
        let mut queues = self.queues.lock();
        let mut replaced = None;
        if let Some(keys) = queues.keys.get(&prefix).filter(|_| target.action.key().is_some()) {
            match keys.by_address.get(&address) {
                Some(earlier) => target.absorb(&earlier.target),
                None if keys.by_address.len() >= limit => {
                    let spares_puts = target.action.spares_puts()
                        && keys.by_address.values().all(|it| it.target.action.spares_puts());
                    replaced = queues.keys.remove(&prefix);
                    target.action = Action::Clear;
                    if spares_puts {
                        target = target.sparing_puts();
                    }
                }
                None => {}
            }
        }
        let (serial, scope) = (self.serials.fetch_add(1, Ordering::Relaxed), target.scope.clone());
        let queue = queues.of_kind(target.action.key().is_none()).entry(prefix).or_default();
        queue.by_address.insert(target.address(), Pending { target, serial });
        self.in_use.store(true, Ordering::SeqCst);
        drop(queues);
        if replaced.is_some() {
            scope.report_forced_clear("too many of its invalidations are queued for the backend");
        }
        self.added.notify_one();
    }

    /// Empties it, for a caller that takes them elsewhere.
    pub fn take_all(&self) -> Vec<Target> {
        let mut queues = self.queues.lock();
        let Queues { keys, clears } = std::mem::take(&mut *queues);
        self.in_use.store(false, Ordering::SeqCst);
        let all = keys
            .into_values()
            .chain(clears.into_values())
            .flat_map(|it| it.by_address.into_values());
        all.map(|pending| pending.target).collect()
    }

    pub fn is_empty(&self) -> bool {
        !self.in_use.load(Ordering::SeqCst)
    }

    /// Whether one waits that ends whatever the backend has for `key`.
    pub fn covers(&self, scope: &Scope, key: &Key) -> bool {
        let ends_all = |action: &Action| !action.spares_puts();
        !self.is_empty() && self.queues.lock().has(&scope.prefix, || scope.whole_key(key), ends_all)
    }

    /// The same for a value or an absence that was loaded, which a repeat ends too.
    pub fn covers_loaded(&self, scope: &Scope, key: &Key, is_absent: bool) -> bool {
        let ends_it = |action: &Action| is_absent || *action != Action::ClearAbsences;
        !self.is_empty() && self.queues.lock().has(&scope.prefix, || scope.whole_key(key), ends_it)
    }

    /// The same for a dependency, which a neighbouring version may have recorded.
    pub fn covers_source(&self, Source { prefix, key }: &Source) -> bool {
        !self.is_empty()
            && with_neighbours(prefix).into_iter().any(|prefix| {
                let address = || Source { prefix: Arc::clone(&prefix), key: key.clone() }.address();
                self.queues.lock().has(&prefix, address, |_| true)
            })
    }

    pub fn count_in(&self, scope: &Scope) -> usize {
        let queues = self.queues.lock();
        let own = [&queues.keys, &queues.clears].map(|queues| queues.get(&scope.prefix));
        own.into_iter().flatten().map(|queue| queue.by_address.len()).sum()
    }

    fn names(&self) -> Vec<Name> {
        let queues = self.queues.lock();
        let keys = queues.keys.keys().map(|prefix| (Arc::clone(prefix), false));
        keys.chain(queues.clears.keys().map(|prefix| (Arc::clone(prefix), true))).collect()
    }

    fn with_queue<R>(
        &self,
        (prefix, is_clear): &Name,
        visit: impl FnOnce(&mut Queue) -> R,
    ) -> Option<R> {
        let mut queues = self.queues.lock();
        let queue = queues.of_kind(*is_clear).get_mut(prefix)?;
        let result = visit(queue);
        if queue.by_address.is_empty() {
            queues.of_kind(*is_clear).remove(prefix);
            self.in_use.store(queues.keys.len() + queues.clears.len() > 0, Ordering::SeqCst);
        }
        Some(result)
    }

    /// Tries each queued invalidation once, unless a whole group fails and the backend is down.
    pub async fn send(&self, link: &Link) -> Result<()> {
        let names = self.names();
        join_all(names.iter().map(|name| self.send_queue(name, link))).await.into_iter().collect()
    }

    async fn send_queue(&self, name: &Name, link: &Link) -> Result<()> {
        let in_order = |Queue { by_address, resume_after }: &mut Queue| {
            let mut queued: Vec<_> = by_address.values().cloned().collect();
            queued.rotate_left(by_address.range::<String, _>(..=&*resume_after).count());
            queued
        };
        let mut queued = &self.with_queue(name, in_order).unwrap_or_default()[..];
        let mut outcome = Ok(());
        while !queued.is_empty() {
            let group;
            (group, queued) = queued.split_at(queued.len().min(link.at_once()));
            let sent = join_all(group.iter().map(|pending| pending.deliver(link))).await;
            let all_failed = sent.iter().all(Result::is_err);
            for (pending, result) in group.iter().zip(sent) {
                match result {
                    Ok(()) => self.remove(name, pending),
                    Err(error) => outcome = Err(error),
                }
            }
            if let Some(last) = group.last().filter(|_| all_failed && !link.health.is_up()) {
                self.with_queue(name, |queue| queue.resume_after = last.target.address());
                break;
            }
        }
        outcome
    }

    fn remove(&self, name: &Name, delivered: &Pending) {
        let address = delivered.target.address();
        self.with_queue(name, |Queue { by_address, .. }| {
            if by_address.get(&address).is_some_and(|now| now.serial == delivered.serial) {
                by_address.remove(&address);
            }
        });
    }

    pub(super) async fn keep_retrying(&self, link: &Link) {
        let mut jobs = Jobs::new();
        loop {
            for name in self.names() {
                jobs.start(name.clone(), async move {
                    if self.send_queue(&name, link).await.is_err() {
                        tokio::time::sleep(RETRY_INTERVAL).await;
                    }
                });
            }
            select(pin!(self.added.notified()), pin!(jobs.finish_one())).await;
        }
    }
}
