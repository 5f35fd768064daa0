//! What all caches of one process share: settings, the backend, tags and the route of an
//! invalidation. A program has one node; tests and simulations make more.

mod current;
mod invalidation;
mod notices;
mod reminders;
mod tags;

use std::any::Any;
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};
use tokio::task::AbortHandle;

#[cfg(feature = "testing")]
pub(crate) use self::current::isolation;
pub(crate) use self::current::{install, is_isolating};
pub(crate) use self::invalidation::Unsent;
pub(crate) use self::tags::{TagSet, TagTable};
use crate::backend::BackendError;
use crate::environment::Environment;
use crate::error::{Error, InitError};
use crate::key::Key;
use crate::remote::Remote;
use crate::scope::{Action, Scope};
use crate::settings::Settings;
use crate::stats::{BreakerState, Stats};

/// Something in this process that holds values under a scope.
pub(crate) trait Copies: Send + Sync {
    fn apply(&self, action: &Action);

    /// Drops whatever a missed notice could have been about.
    fn after_gap(&self);
}

pub(crate) struct Node {
    /// Unique in the process.
    pub id: u64,
    pub settings: Settings,
    pub env: Arc<Environment>,
    pub remote: Option<Arc<Remote>>,
    pub tags: Arc<TagTable>,
    pub tag_scope: Arc<Scope>,
    pub lock_scope: Scope,
    /// This process's queue for each lock in use.
    pub lock_queues: Mutex<HashMap<Key, Weak<tokio::sync::Mutex<()>>>>,
    /// An isolated node's engines, by their definition's id. Elsewhere the definition holds its own.
    pub isolated_engines: Mutex<BTreeMap<u64, Arc<dyn Any + Send + Sync>>>,
    copies: RwLock<BTreeMap<String, Vec<Weak<dyn Copies>>>>,
    reminders: reminders::Reminders,
    tasks: Mutex<Vec<AbortHandle>>,
}

impl Node {
    pub fn new(settings: Settings, env: Environment) -> Arc<Self> {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let env = Arc::new(env);
        let remote = settings.backend.clone();
        let remote = remote.map(|backend| Arc::new(Remote::new(backend, &settings, env.clone())));
        let scope = |name| Scope::new(&settings.namespace, name, None, remote.is_some());
        let node = Arc::new(Self {
            id: IDS.fetch_add(1, Ordering::Relaxed),
            tags: Arc::default(),
            tag_scope: Arc::new(scope("#tag")),
            lock_scope: scope("#lock"),
            lock_queues: Mutex::default(),
            isolated_engines: Mutex::default(),
            copies: RwLock::default(),
            reminders: reminders::Reminders::default(),
            tasks: Mutex::default(),
            settings,
            env,
            remote,
        });
        node.register(&node.tag_scope, Arc::downgrade(&node.tags) as _);
        node
    }

    /// Makes a node, and connects it to its backend if that answers.
    pub async fn start(settings: Settings, env: Environment) -> Result<Arc<Self>, InitError> {
        settings.validate()?;
        let node = Self::new(settings, env);
        let Some(remote) = &node.remote else {
            return Ok(node);
        };
        // The first call also resolves a name, connects and shakes hands.
        let patience = remote.timeout * 8;
        match remote.call_within(patience, remote.backend.check()).await {
            Err(error @ BackendError::Misconfigured(_)) => return Err(InitError::Backend(error)),
            Err(error @ BackendError::Unavailable(_)) => remote.health.open(&error),
            Ok(()) | Err(BackendError::Refused(_)) => {}
        }
        node.spawn(Arc::clone(remote).maintain());
        let subscribed = node.listen(remote);
        if remote.health.is_up() {
            let deadline = node.env.now() + patience;
            node.env.clock.before(deadline, subscribed.notified()).await;
        }
        Ok(node)
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.lock().extend(self.env.spawn_upkeep(task));
    }

    /// Has invalidations in `scope`, from this process or another, applied to `copies`.
    pub fn register(&self, scope: &Scope, copies: Weak<dyn Copies>) {
        let mut all = self.copies.write();
        all.retain(|_, holders| {
            holders.retain(|holder| holder.strong_count() > 0);
            !holders.is_empty()
        });
        let prefix = scope.prefix.as_str().to_owned();
        all.entry(prefix).or_default().push(copies);
    }

    /// A scope's counts, and what the backend still lacks of it.
    pub fn stats_of(&self, scope: &Arc<Scope>) -> Stats {
        let mut stats = scope.counters.read();
        if let Some(remote) = self.remote.as_ref().filter(|_| scope.shared) {
            stats.pending_invalidations = remote.backlog.count_in(scope) as u64;
            if !remote.health.is_up() {
                stats.backend_breaker = BreakerState::Open;
            }
        }
        stats
    }

    /// Sends every delayed and queued invalidation, and gives the leases back.
    pub async fn shutdown(self: &Arc<Self>) -> Result<(), Error> {
        self.reminders.take_all().for_each(|target| self.queue(target));
        let Some(remote) = &self.remote else {
            return Ok(());
        };
        let sent = remote.send_backlog().await.map_err(Error::Queued);
        let released = remote.release_all().await;
        sent.and(released.map_err(Error::Backend))
    }

    /// Ends the node as a crash would, with nothing sent.
    pub fn stop(&self) {
        self.tasks.lock().drain(..).for_each(|task| task.abort());
        let engines = std::mem::take(&mut *self.isolated_engines.lock());
        drop(engines);
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.stop();
    }
}
