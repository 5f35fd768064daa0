//! The parts of one cache in one process.

use std::sync::{Arc, OnceLock};

use cache_policy::Policy;

use super::digests::Digests;
use super::lifetimes::Lifetimes;
use super::outcome::Outcome;
use super::report::Reporter;
use crate::backend::MemoryFilters;
use crate::clock::{Clock, Time};
use crate::deps::Proof;
use crate::key::{Key, KeyFormat, Signer, digest_of};
use crate::limits::Limits;
use crate::local::{self, Endings, Sweeper, Tier};
use crate::process::Process;
use crate::reload::{Planned, Reloads, Schedule};
use crate::remote::Client;
use crate::scope::{Scope, UNNAMED, filter_key};
use crate::settings::Mode;
use crate::stats::Stats;
use crate::suspects::Auditor;
use crate::sync::atomic::{AtomicBool, Ordering};
use crate::task_locals::TaskLocals;

/// Starts the reload of a key that is kept warm.
pub(crate) type WarmJob = Arc<dyn Fn(&Arc<Engine>, Planned) + Send + Sync>;

pub(crate) struct Engine {
    pub policy: Policy,
    pub process: Arc<Process>,
    pub scope: Arc<Scope>,
    pub keys: KeyFormat,
    pub task_locals: TaskLocals,
    /// False where a hit must hash its key, or find its partition.
    pub has_plain_keys: bool,
    /// The same, and false too while hits are sampled.
    pub has_plain_hits: std::sync::atomic::AtomicBool,
    /// Set where keys leave the process only as digests.
    pub(super) digests: Option<Digests>,
    pub lifetimes: Lifetimes,
    pub report: Reporter,
    pub local: Arc<Tier<Outcome>>,
    /// False with Redis alone, where the local tier has only flights.
    pub keeps_copies: bool,
    /// Started by the first store.
    pub(super) sweeper: OnceLock<Sweeper>,
    pub limits: Limits,
    pub auditor: Auditor,
    pub profiled_since: OnceLock<Box<Baseline>>,
    pub reloads: Arc<Reloads>,
    pub schedule: Schedule<WarmJob>,
    /// The Bloom filter of a cache that has no backend.
    pub local_filter: MemoryFilters,
    /// Whether the backend had the Bloom filter when it was last asked.
    pub has_seen_filter: AtomicBool,
    /// These three tell whether it follows a database.
    pub(super) has_read_rows: AtomicBool,
    pub(super) has_loaded: AtomicBool,
    pub(super) may_query: bool,
    enabled: AtomicBool,
}

/// A cache's counts when its profile began.
pub(crate) struct Baseline {
    pub time: Time,
    pub stats: Stats,
    pub endings: Endings,
}

/// What a cache is in every process.
pub(crate) struct Blueprint {
    pub name: Arc<str>,
    /// The path of its function, or else its name.
    pub function: Arc<str>,
    /// Its name among all keys. Caches from `Cache::local` are numbered.
    pub scope_name: String,
    pub policy: Policy,
    pub signer: Arc<Signer>,
    /// Whether the user asked for `local_only`. A cache that Seawall has forced to stay local keeps
    /// plain keys, which it shares with a function of the same name.
    pub hides_keys: bool,
    /// Whether it has a function whose body could run a statement.
    pub may_query: bool,
    pub has_database_in_key: bool,
}

impl Engine {
    pub fn new(blueprint: &Blueprint, process: Arc<Process>) -> Arc<Self> {
        let Blueprint { name, scope_name, policy, signer, hides_keys, .. } = blueprint;
        let Process { settings, env, .. } = &*process;
        let in_backend = process.client.is_some() && !policy.local_only;
        let is_shared = process.tag_scope.in_backend && &**name != UNNAMED;
        let mut scope = Scope::new(&settings.namespace, scope_name, policy.version, is_shared);
        scope.filter_key = policy.bloom.map(|_| filter_key(&scope.prefix, policy.hash_key));
        scope.signer = Arc::clone(signer);
        scope.is_local_only = *hides_keys;
        let scope = Arc::new(scope);
        // It would hear no other process's invalidations.
        let lacks_init = is_shared && process.is_before_init();
        if lacks_init {
            tracing::warn!(cache = &**name, "nothing is cached until `seawall::init` is called");
        }
        let audit_share = if policy.audit { process.audit_share() } else { 0.0 };
        let local = Arc::new(Tier::new(policy, &process.budget, audit_share, env));
        let keeps_copies = local::IS_BUILT_IN
            && local.has_room()
            && !lacks_init
            && (!in_backend || settings.mode == Mode::Tiered);
        let task_locals = process.task_locals.lock().clone();
        let has_plain_keys = !policy.hash_key && task_locals.is_empty();
        let engine = Arc::new(Self {
            policy: policy.clone(),
            has_plain_keys,
            has_plain_hits: (has_plain_keys && !local.sampler.is_on()).into(),
            task_locals,
            digests: (is_shared && *hides_keys && !policy.hash_key).then(Digests::default),
            keys: KeyFormat { limit: settings.max_key_bytes, is_hashed: policy.hash_key },
            lifetimes: Lifetimes::new(policy, in_backend, Arc::clone(env)),
            report: Reporter::new(name, &blueprint.function, &scope, env.clock.clone()),
            local,
            keeps_copies,
            sweeper: OnceLock::new(),
            limits: Limits::new(name, policy, env.clock.clone()),
            auditor: Auditor::default(),
            profiled_since: OnceLock::new(),
            reloads: Reloads::new(policy.max_loads, policy.load_timeout, env.clock.clone()),
            schedule: Schedule::new(policy),
            local_filter: MemoryFilters::default(),
            has_seen_filter: AtomicBool::new(false),
            has_read_rows: blueprint.has_database_in_key.into(),
            has_loaded: AtomicBool::new(false),
            may_query: blueprint.may_query,
            enabled: AtomicBool::new(true),
            scope,
            process,
        });
        engine.process.outbox.holders.register(&engine.scope, Arc::downgrade(&engine) as _);
        engine
    }

    #[inline]
    pub fn clock(&self) -> &Clock {
        &self.process.env.clock
    }

    /// `None` if this cache's values never leave the process.
    #[inline]
    pub fn client(&self) -> Option<&Client> {
        self.process.client.as_deref().filter(|_| !self.policy.local_only)
    }

    #[inline]
    pub fn reloads_in_background(&self) -> bool {
        self.policy.strategy.plan().reloads_in_background
            && !self.reloads.are_left_to_callers()
            && !self.process.has_shut_down()
    }

    /// The key as invalidations and dependencies name it.
    #[inline]
    pub fn public_key(&self, key: &Key) -> Key {
        if self.digests.is_some() && *key != Key::UNUSABLE { digest_of(key) } else { key.clone() }
    }

    /// Lets invalidations find a key that has just got a flight or a copy.
    #[inline]
    pub fn index(&self, key: &Key) {
        if let Some(digests) = &self.digests {
            // In this order, since a flight becomes a copy.
            let is_in_use = |key: &Key| self.local.has_flight(key) || self.local.get(key).is_some();
            digests.add(digest_of(key), key, is_in_use);
        }
    }

    /// The proof for one of its keys that nothing has been read from yet.
    pub fn unread_proof(&self) -> Proof {
        if self.scope.in_backend { Proof::Unneeded } else { Proof::LocalOnly }
    }

    /// Tells engines apart.
    #[inline]
    pub fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    pub fn stats(&self) -> Stats {
        let mut stats = self.process.stats_of(&self.scope);
        self.local.add_to(&mut stats);
        stats.breaker = self.limits.breaker_state();
        stats
    }

    #[inline]
    pub fn is_enabled(&self) -> bool {
        self.enabled.load(Ordering::SeqCst) && self.process.settings.mode != Mode::Off
    }

    /// While it is off the local tier stays empty, so a hit needs no check of its own.
    pub fn set_enabled(&self, enabled: bool) {
        if self.enabled.swap(enabled, Ordering::SeqCst) != enabled {
            tracing::warn!(cache = &*self.report.name, enabled, "the cache was switched");
        }
        if !enabled {
            self.schedule.clear();
            self.local.clear();
        }
    }

    pub(super) fn copy_switch_of(&self, other: &Self) {
        self.enabled.store(other.enabled.load(Ordering::SeqCst), Ordering::SeqCst);
    }

    /// Stops the background work of a cache that is gone.
    pub fn retire(&self) {
        self.schedule.clear();
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.process.outbox.holders.forget_dropped(&self.scope);
        // The sweeper owns the tier too, until its runtime gets round to dropping it.
        self.local.clear();
    }
}
