//! One cache in one process. `ARCHITECTURE.md` follows a call through these files.

mod attempt;
mod bloom;
mod breaker;
mod enter;
mod fetch;
mod flight;
mod load;
mod nesting;
mod records;
mod reload;
mod schedule;
pub(crate) mod turn;
mod write;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::RwLock;
use tokio::sync::Semaphore;

pub(crate) use self::attempt::Attempt;
pub(crate) use self::load::Load;
pub(crate) use self::reload::{Job, Reload};
use crate::backend::MemoryFilters;
use crate::client::Client;
use crate::clock::{AtomicTime, Clock, Time};
use crate::entry::Entry;
use crate::key::{Key, KeyError, KeyRef};
use crate::local;
use crate::process::Process;
use crate::scope::Scope;
use crate::settings::Mode;
use crate::stats::{Counters, Stats};
use cache_policy::{Policy, Strategy};

pub(crate) struct Engine {
    pub name: Arc<str>,
    pub policy: Policy,
    pub process: Arc<Process>,
    pub scope: Arc<Scope>,
    pub max_key_bytes: usize,
    clock: Clock,
    local: Option<local::Local>,
    client: Option<Arc<Client>>,
    flights: flight::Flights,
    slots: Option<Arc<Semaphore>>,
    breaker: Option<breaker::CircuitBreaker>,
    reloads: reload::Reloads,
    schedule: schedule::Schedule,
    /// The Bloom filter of a cache that has no backend.
    local_filter: MemoryFilters,
    enabled: AtomicBool,
    ttl: RwLock<Duration>,
    next_warning: [AtomicTime; 4],
}

/// Troubles that can come with every call, and so are logged once a minute.
#[derive(Clone, Copy)]
enum Trouble {
    UnusableKey,
    UnstorableValue,
    UnreadableEntry,
    ForeignErrorType,
}

impl Engine {
    pub fn new(name: &Arc<str>, policy: &Policy, process: Arc<Process>) -> Arc<Self> {
        let settings = &process.settings;
        let client = process.client.clone().filter(|_| !policy.local_only);
        let mut scope = Scope::new(&settings.namespace, name, policy.version, client.is_some());
        // The braces keep the filter's keys in one Cluster slot.
        let filter_key = format!("{}:#bloom:{{{name}}}", settings.namespace);
        scope.filter_key = policy.bloom.map(|_| filter_key);
        let keeps_copies = client.is_none() || settings.mode == Mode::Tiered;
        let slots = |most: usize| Arc::new(Semaphore::new(most.min(Semaphore::MAX_PERMITS)));
        let engine = Arc::new(Self {
            name: Arc::clone(name),
            policy: policy.clone(),
            scope: Arc::new(scope),
            max_key_bytes: settings.max_key_bytes,
            clock: process.env.clock.clone(),
            local: keeps_copies
                .then(|| local::Local::new(policy, &process.env, process.tags.changes()))
                .flatten(),
            client,
            flights: flight::Flights::new(),
            slots: policy.max_loads.map(slots),
            breaker: policy.breaker.map(|limits| breaker::CircuitBreaker::new(name, limits)),
            reloads: reload::Reloads::new(slots(policy.max_loads.unwrap_or(10))),
            schedule: schedule::Schedule::default(),
            local_filter: MemoryFilters::default(),
            enabled: AtomicBool::new(true),
            ttl: RwLock::new(policy.ttl),
            next_warning: Default::default(),
            process,
        });
        engine.process.invalidator.holders.register(&engine.scope, Arc::downgrade(&engine) as _);
        engine
    }

    /// The fast path: a fresh local copy, with no lock, allocation or shared write.
    #[inline]
    pub fn hit<V: Clone + 'static>(&self, key: KeyRef<'_>) -> Option<V> {
        let local = self.local.as_ref()?;
        let recent = self.clock.recent();
        local.read(key, |entry| {
            let meta = &entry.meta;
            if !self.clock.is_before(meta.usable_until(), recent) || meta.has_invalidated_tag() {
                return None;
            }
            let value = entry.cloned()?;
            self.counters().fast_hit(meta.absent);
            if self.policy.strategy == Strategy::RefreshAhead {
                meta.set_last_read(recent);
            }
            if tracing::level_enabled!(tracing::Level::DEBUG) {
                self.trace(&entry.key, "local hit");
            }
            Some(value)
        })
    }

    /// The local copy, fresh or stale, however long ago the backend was asked about it.
    fn local_copy(&self, key: &Key, now: Time) -> Option<Arc<Entry>> {
        self.local.as_ref()?.get(key).filter(|copy| copy.meta.is_alive(now))
    }

    /// The backend, unless it is down or lacks an invalidation that this process made.
    fn trusted_client(&self, key: &Key, tags: &[Key]) -> Option<&Arc<Client>> {
        self.client.as_ref().filter(|client| {
            client.is_trusted_for(&self.scope, key)
                && tags.iter().all(|tag| client.is_trusted_for(&self.process.tag_scope, tag))
        })
    }

    #[inline]
    pub fn counters(&self) -> &Counters {
        &self.scope.counters
    }

    pub fn stats(&self) -> Stats {
        let mut stats = self.process.stats_of(&self.scope);
        stats.entries = self.local.as_ref().map_or(0, |local| local.len() as u64);
        if let Some(breaker) = &self.breaker {
            stats.breaker = breaker.state(self.clock.now());
        }
        stats
    }

    pub fn is_enabled(&self) -> bool {
        self.enabled.load(Ordering::SeqCst) && self.process.settings.mode != Mode::Off
    }

    /// While it is off the local tier stays empty, so the fast path needs no check of its own.
    pub fn set_enabled(&self, enabled: bool) {
        if self.enabled.swap(enabled, Ordering::SeqCst) != enabled {
            tracing::warn!(cache = &*self.name, enabled, "the cache was switched");
        }
        if !enabled {
            self.schedule.clear();
            self.drop_copies();
        }
    }

    pub fn ttl(&self) -> Duration {
        *self.ttl.read()
    }

    pub fn set_ttl(&self, ttl: Duration) {
        *self.ttl.write() = ttl;
    }

    /// Stops the background work of a cache that is gone.
    pub fn retire(&self) {
        self.schedule.clear();
    }

    #[cold]
    fn trace(&self, key: &Key, what: &str) {
        tracing::debug!(cache = &*self.name, key = %key.as_ref(), "{what}");
    }

    pub fn report_unusable_key(&self, error: &KeyError) {
        self.report(Trouble::UnusableKey, &format!("{error}; the call bypasses the cache"));
    }

    pub fn report_foreign_error_type(&self) {
        let message = "the loader's error type is not the one that the builder's `failure_if`, \
                       `clone_errors` or `fallback_error` names, so they are ignored";
        self.report(Trouble::ForeignErrorType, message);
    }

    fn report(&self, trouble: Trouble, message: &str) {
        match trouble {
            Trouble::UnusableKey => self.counters().unusable_keys.increment(),
            Trouble::UnstorableValue => self.counters().unstorable_values.increment(),
            Trouble::UnreadableEntry => self.counters().decode_failures.increment(),
            Trouble::ForeignErrorType => {}
        }
        let next_warning = &self.next_warning[trouble as usize];
        if next_warning.claim_period(self.clock.now(), Duration::from_secs(60)) {
            tracing::warn!(cache = &*self.name, "{message}");
        }
    }
}
