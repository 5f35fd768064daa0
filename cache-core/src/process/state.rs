//! One process's state, and its background tasks. A program has one; tests and simulations make
//! several, each of which stands for a process.

use std::any::Any;
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

use crate::budget::{SharedBudget, default_max_bytes};
use crate::clock::Time;
use crate::deps::Sources;
use crate::environment::Environment;
use crate::error::{Error, InitError};
use crate::invalidate::{Outbox, RETRY_INTERVAL, keep_awake, keep_listening};
use crate::key::{Key, encode};
use crate::remote::Client;
use crate::scope::{Action, Scope, TAGS, Target};
use crate::settings::Settings;
use crate::stats::{BreakerState, Stats};
use crate::task_locals::TaskLocals;

/// How long `shutdown` waits for delayed invalidations, and for the backend. Few hosts give a process longer to stop.
const LONGEST_SHUTDOWN: Duration = Duration::from_secs(30);
/// How long it waits for the backend to learn of reads under `idle`.
const LONGEST_WAIT_FOR_READS: Duration = Duration::from_secs(1);

pub(crate) struct Process {
    /// Unique in the program.
    pub id: u64,
    pub settings: Settings,
    pub env: Arc<Environment>,
    /// `None` without a backend.
    pub client: Option<Arc<Client>>,
    pub outbox: Arc<Outbox>,
    pub sources: Arc<Sources>,
    pub budget: Arc<SharedBudget>,
    /// Set by a test's `audited`.
    is_audited_strictly: AtomicBool,
    pub tag_scope: Arc<Scope>,
    pub lock_scope: Scope,
    /// This process's queue for each lock in use.
    pub lock_queues: Mutex<HashMap<Key, Weak<tokio::sync::Mutex<()>>>>,
    /// A test's engines, by their definition's id. Outside tests the definition holds its own.
    pub isolated_engines: Mutex<BTreeMap<u64, Arc<dyn Any + Send + Sync>>>,
    explains_holds: Once,
    /// A test's `init` sets them after its process was made.
    pub task_locals: Mutex<TaskLocals>,
    pub(super) is_shut_down: AtomicBool,
    pub(super) on_shutdown: Notify,
    pub(super) tasks: Mutex<Vec<AbortHandle>>,
}

impl Process {
    pub fn new(settings: Settings, env: Environment) -> Arc<Self> {
        Self::with(settings, env, false)
    }

    /// The process that stands in until `init`. Only its unnamed caches store anything.
    pub fn before_init() -> Arc<Self> {
        // `init` may allow longer keys than the default, and their invalidations must be kept.
        let settings = Settings { max_key_bytes: 1 << 20, ..Settings::default() };
        Self::with(settings, Environment::real(), true)
    }

    fn with(settings: Settings, env: Environment, is_before_init: bool) -> Arc<Self> {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let env = Arc::new(env);
        let backend = settings.backend.clone();
        let client = backend.map(|backend| Arc::new(Client::new(backend, &settings, &env)));
        let is_shared = client.is_some() || is_before_init;
        let scope = |name| Scope::new(&settings.namespace, name, None, is_shared);
        let sources = Sources::new(env.clock.clone());
        let outbox =
            Outbox::new(client.clone(), Arc::clone(&sources), Arc::clone(&env), is_before_init);
        if settings.audit_share > 0.0 {
            outbox.open_writes.start_keeping();
        }
        let max_bytes = settings.max_bytes.unwrap_or_else(default_max_bytes);
        Arc::new(Self {
            id: IDS.fetch_add(1, Ordering::Relaxed),
            outbox,
            sources,
            budget: SharedBudget::new(max_bytes, env.clock.clone()),
            is_audited_strictly: AtomicBool::new(false),
            tag_scope: Arc::new(scope(TAGS)),
            lock_scope: scope("#lock"),
            lock_queues: Mutex::default(),
            isolated_engines: Mutex::default(),
            explains_holds: Once::new(),
            task_locals: Mutex::new(settings.task_locals.clone()),
            is_shut_down: AtomicBool::new(false),
            on_shutdown: Notify::new(),
            tasks: Mutex::default(),
            settings,
            env,
            client,
        })
    }

    /// Makes a process, and connects it to its backend if that answers.
    pub async fn start(settings: Settings, env: Environment) -> Result<Arc<Self>, InitError> {
        settings.validate()?;
        let process = Self::new(settings, env);
        let Some(client) = &process.client else {
            return Ok(process);
        };
        let link = &client.link;
        // Longer than usual, since the first call also resolves a name, connects and logs in.
        let timeout = link.timeout * 8;
        client.connect(timeout).await.map_err(InitError::Backend)?;
        let subscribed = process.listen(Arc::clone(client));
        let deadline = process.env.now() + timeout;
        let clock = &process.env.clock;
        // The first marks come after the subscription, so that all since them has been heard.
        if link.health.is_up() {
            clock.before(deadline, subscribed.notified()).await;
        }
        process.spawn(Arc::clone(client).maintain(process.settings.namespace.clone()));
        if link.health.is_up() {
            clock.before(deadline, link.await_trust_in_all()).await;
        }
        if !process.env.is_test() {
            let (client, outbox) = (Arc::clone(client), Arc::clone(&process.outbox));
            let namespace = process.settings.namespace.clone();
            process.spawn(async move { keep_awake(&client, &outbox.holders, &namespace).await });
        }
        Ok(process)
    }

    /// Starts the subscriber. The result is notified when it has subscribed, or failed to.
    fn listen(&self, client: Arc<Client>) -> Arc<Notify> {
        let subscribed = Arc::new(Notify::new());
        let outbox = Arc::clone(&self.outbox);
        let signal = Arc::clone(&subscribed);
        self.spawn(async move { keep_listening(&client, &outbox.holders, &signal).await });
        subscribed
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.lock().extend(self.env.spawn_upkeep(task));
    }

    /// A cache that has been used already starts anew, since its entries are not parted.
    pub fn register_in_test(&self, task_locals: TaskLocals) {
        if !task_locals.is_empty() {
            *self.task_locals.lock() = task_locals;
            self.drop_isolated_engines();
        }
    }

    /// A cache that has been used already starts anew here too.
    #[cfg(feature = "testing")]
    pub fn audit_strictly(&self) {
        self.is_audited_strictly.store(true, Ordering::Relaxed);
        self.outbox.open_writes.start_keeping();
        self.drop_isolated_engines();
    }

    /// Whether every hit is audited in its caller, and a mismatch panics.
    #[inline]
    pub fn is_audited_strictly(&self) -> bool {
        cfg!(feature = "testing") && self.is_audited_strictly.load(Ordering::Relaxed)
    }

    /// The share of hits that are audited.
    pub fn audit_share(&self) -> f64 {
        if self.is_audited_strictly() { 1.0 } else { self.settings.audit_share }
    }

    fn drop_isolated_engines(&self) {
        let engines = std::mem::take(&mut *self.isolated_engines.lock());
        drop(engines);
    }

    pub fn is_before_init(&self) -> bool {
        self.outbox.is_before_init
    }

    pub fn tag_target(&self, tag: &str) -> Target {
        let tag = encode(tag, self.settings.max_key_bytes).unwrap_or(Key::UNUSABLE);
        Target::new(&self.tag_scope, Action::Remove(tag))
    }

    /// Tells, once, how to do without holds.
    pub fn explain_holds(&self, function: &str) {
        self.explains_holds.call_once(|| {
            tracing::warn!(
                function,
                "a write is handed a connection or a transaction, so its commit may come later, and \
                 what it invalidates is hardly cached for 10 s. To be exact, wrap it in \
                 `seawall::transaction`, from the begin to the commit"
            );
        });
    }

    /// A scope's counts, and what the backend still lacks of it.
    pub fn stats_of(&self, scope: &Arc<Scope>) -> Stats {
        let mut stats = scope.counters.read();
        if let Some(client) = self.client.as_ref().filter(|_| scope.in_backend) {
            stats.pending_invalidations = self.outbox.count_queued(scope) as u64;
            stats.subscription_failures = client.subscription_failures.load(Ordering::Relaxed);
            if !client.link.health.is_up() {
                stats.backend_breaker = BreakerState::Open;
            }
        }
        stats
    }

    pub fn has_shut_down(&self) -> bool {
        self.is_shut_down.load(Ordering::SeqCst)
    }

    /// Stops reloads, sends every queued and delayed invalidation, and gives the leases back. It waits for the
    /// delayed ones, since one that came early would leave a replica's old row cached.
    pub async fn shutdown(&self) -> Result<(), Error> {
        self.is_shut_down.store(true, Ordering::SeqCst);
        self.on_shutdown.notify_waiters();
        let deadline = self.env.now() + LONGEST_SHUTDOWN;
        let last = self.outbox.last_delayed_by(deadline);
        if let Some(last) = last {
            let ms = (last - self.env.now()).as_millis();
            tracing::info!(ms, "shutdown waits for the invalidations that are delayed");
            // What fails now is tried again below.
            let _ = self.flush().await;
            self.env.clock.sleep_until(last).await;
        }
        if self.outbox.last_delayed_by(Time::NEVER) > last {
            tracing::warn!("invalidations that are due in over 30 s are sent now, for shutdown");
        }
        self.outbox.queue_all();
        let mut flushed = self.flush().await;
        let Some(client) = &self.client else { return flushed };
        while matches!(flushed, Err(Error::Queued(_))) && self.env.now() + RETRY_INTERVAL < deadline
        {
            self.env.clock.sleep_until(self.env.now() + RETRY_INTERVAL).await;
            flushed = self.flush().await;
        }
        self.env.clock.before(deadline, client.finish_clears()).await;
        flushed
    }

    async fn flush(&self) -> Result<(), Error> {
        let sent = self.outbox.flush().await.map_err(Error::Queued);
        let Some(client) = &self.client else { return sent };
        if !client.link.is_all_down() {
            client.extensions.finish(self.env.now() + LONGEST_WAIT_FOR_READS).await;
        }
        let released = client.leases.release_all().await;
        sent.and(released.map_err(Error::Backend))
    }

    /// Ends the process as a crash would, with nothing sent.
    pub fn stop(&self) {
        self.outbox.stop();
        self.tasks.lock().drain(..).for_each(|task| task.abort());
        self.drop_isolated_engines();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop();
    }
}
