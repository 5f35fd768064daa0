//! The parts of one cache in one process.

use std::ops::Deref;
use std::sync::Arc;

use cache_policy::Policy;

use super::digests::Digests;
use super::lifetimes::Lifetimes;
use super::outcome::Outcome;
use super::report::{Reporter, Trouble};
use crate::backend::MemoryFilters;
use crate::clock::Clock;
use crate::deps::Basis;
use crate::entry::Entry;
use crate::flight::Flights;
use crate::key::{Key, KeyFormat, Signer, digest_of};
use crate::limits::Limits;
use crate::local::{Local, Removed};
use crate::process::Process;
use crate::reload::{Planned, Reloads, Schedule};
use crate::remote::Client;
use crate::scope::{Action, Scope, UNNAMED};
use crate::settings::Mode;
use crate::stats::Stats;
use crate::sync::atomic::{AtomicBool, Ordering};
use crate::task_locals::TaskLocals;

/// Starts the reload of a key that is kept warm.
pub(super) type WarmJob = Arc<dyn Fn(&Arc<Engine>, Planned) + Send + Sync>;

pub(crate) struct Engine {
    pub policy: Policy,
    pub process: Arc<Process>,
    pub scope: Arc<Scope>,
    pub keys: KeyFormat,
    pub task_locals: TaskLocals,
    /// False where a hit must hash its key, or find its partition.
    pub has_plain_keys: bool,
    /// Set where keys leave the process only as digests.
    pub(super) digests: Option<Digests>,
    pub lifetimes: Lifetimes,
    pub report: Reporter,
    /// `None` with Redis alone.
    pub(super) local: Option<Local>,
    pub(super) flights: Flights<Outcome>,
    pub(super) limits: Limits,
    pub(super) reloads: Arc<Reloads>,
    pub(super) schedule: Schedule<WarmJob>,
    /// The Bloom filter of a cache that has no backend.
    pub(super) local_filter: MemoryFilters,
    /// Whether the backend had the Bloom filter when it was last asked.
    pub(super) has_seen_filter: AtomicBool,
    enabled: AtomicBool,
}

/// What a cache is in every process.
pub(crate) struct Blueprint {
    pub name: Arc<str>,
    /// Its name among all keys. Caches from `Cache::local` are numbered.
    pub scope_name: String,
    pub policy: Policy,
    pub signer: Arc<Signer>,
    /// Whether it was asked to be `local_only`. One that Seawall has made so shares its keys with a
    /// function of the same name.
    pub hides_keys: bool,
}

impl Engine {
    pub fn new(blueprint: &Blueprint, process: Arc<Process>) -> Arc<Self> {
        let Blueprint { name, scope_name, policy, signer, hides_keys, .. } = blueprint;
        let Process { settings, env, .. } = &*process;
        let in_backend = process.client.is_some() && !policy.local_only;
        let is_shared = process.tag_scope.in_backend && &**name != UNNAMED;
        let mut scope = Scope::new(&settings.namespace, scope_name, policy.version, is_shared);
        // The braces keep the filter's keys in one Cluster slot. A filter of unhashed keys would
        // reject every hashed one.
        let kind = if policy.hash_key { ":sha256" } else { "" };
        let filter_key = format!("{}:#bloom:{{{name}}}{kind}", settings.namespace);
        scope.filter_key = policy.bloom.map(|_| filter_key);
        (scope.signer, scope.is_local_only) = (Arc::clone(signer), *hides_keys);
        let scope = Arc::new(scope);
        // It would hear no other process's invalidations.
        let lacks_init = is_shared && process.is_before_init();
        if lacks_init {
            tracing::warn!(cache = &**name, "nothing is cached until `seawall::init` is called");
        }
        let keeps_copies = !lacks_init && (!in_backend || settings.mode == Mode::Tiered);
        let task_locals = process.task_locals.lock().clone();
        let engine = Arc::new(Self {
            policy: policy.clone(),
            has_plain_keys: !policy.hash_key && task_locals.is_empty(),
            task_locals,
            digests: (is_shared && *hides_keys && !policy.hash_key).then(Digests::default),
            keys: KeyFormat { limit: settings.max_key_bytes, is_hashed: policy.hash_key },
            lifetimes: Lifetimes::new(policy, in_backend, Arc::clone(env)),
            report: Reporter::new(name, &scope, env.clock.clone()),
            local: keeps_copies.then(|| Local::new(policy, env, process.flags.changes())).flatten(),
            flights: Flights::new(),
            limits: Limits::new(name, policy, env.clock.clone()),
            reloads: Reloads::new(policy.max_loads, policy.load_timeout, env.clock.clone()),
            schedule: Schedule::new(policy),
            local_filter: MemoryFilters::default(),
            has_seen_filter: AtomicBool::new(false),
            enabled: AtomicBool::new(true),
            scope,
            process,
        });
        engine.process.outbox.holders.register(&engine.scope, Arc::downgrade(&engine) as _);
        engine
    }

    #[inline]
    pub(super) fn clock(&self) -> &Clock {
        &self.process.env.clock
    }

    /// `None` if this cache's values never leave the process.
    #[inline]
    pub(super) fn client(&self) -> Option<&Client> {
        self.process.client.as_deref().filter(|_| !self.policy.local_only)
    }

    #[inline]
    pub(super) fn reloads_in_background(&self) -> bool {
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
    pub(super) fn index(&self, key: &Key) {
        if let Some(digests) = &self.digests {
            // In this order, since a flight becomes a copy.
            let has_copy = |key: &Key| self.local.as_ref().is_some_and(|it| it.get(key).is_some());
            digests.add(digest_of(key), key, |key| self.flights.has(key) || has_copy(key));
        }
    }

    /// Warns of an entry that [`Engine::set_copy`] will refuse. Call it outside the flight's lock.
    #[inline]
    pub(super) fn check_weight(&self, entry: &Entry) {
        if self.local.as_ref().is_some_and(|local| !local.fits(entry)) {
            let message = "a value is heavier than the whole local tier, and is not kept there";
            self.report.warn(Trouble::UnstorableValue, message);
        }
    }

    /// Replaces the key's local copy, or with `None` removes it. A store needs the flight's lock.
    #[inline]
    pub(super) fn set_copy(&self, key: &Key, entry: Option<&Arc<Entry>>, removed: &mut Removed) {
        match (&self.local, entry) {
            (Some(local), Some(entry)) if self.is_enabled() => local.insert(entry, removed),
            (Some(local), _) => local.remove(key, removed),
            (None, _) => {}
        }
    }

    /// As [`Engine::set_copy`], for a value that was refreshed in a cache with no backend.
    pub(super) fn replace_copy(&self, entry: &Arc<Entry>, removed: &mut Removed) {
        let removal = Action::Remove(self.public_key(&entry.key));
        if !entry.meta.is_absent() {
            self.announce_to_local_filter(&removal);
        }
        self.set_copy(&entry.key, Some(entry), removed);
        self.process.flags.mark(&self.scope.prefix, &removal);
    }

    /// As [`Engine::set_copy`], for a write: the key's flight is detached in the same step.
    pub(super) fn overwrite_copy(&self, key: &Key, entry: Option<&Arc<Entry>>) {
        let mut removed = Removed::default();
        self.flights.detach(key, || self.set_copy(key, entry, &mut removed));
    }

    /// Tells the local Bloom filter that the key may exist now. A clear unbuilds it.
    pub(super) fn announce_to_local_filter(&self, action: &Action) {
        let Some(filter_key) = &self.scope.filter_key else {
            return;
        };
        match action.key().and_then(|key| self.scope.filter_entry(key)) {
            Some((_, hash)) => self.local_filter.insert(filter_key, hash),
            None if *action == Action::ClearLoaded => {}
            None => self.local_filter.forget(filter_key),
        }
    }

    pub(super) fn drop_copies(&self, remove: impl FnOnce(&Local) -> Removed) {
        // Earlier flights must not store behind the removal.
        self.flights.detach_all();
        if let Some(local) = &self.local {
            let removed = remove(local);
            // Flights that began meanwhile may have picked up a copy, and must not hand it on.
            self.flights.detach_all();
            drop(removed);
        }
    }

    pub fn stats(&self) -> Stats {
        let mut stats = self.process.stats_of(&self.scope);
        self.local.iter().for_each(|local| local.add_to(&mut stats));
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
            self.drop_copies(Local::clear);
        }
    }

    /// Goes on from the engine that the cache had before `init`. An entry that has a tag or a
    /// dependency stays behind, since nothing in this process would end it.
    pub fn take_over_from(&self, early: &Self) {
        self.lifetimes.set_ttl(early.lifetimes.ttl());
        self.enabled.store(early.enabled.load(Ordering::SeqCst), Ordering::SeqCst);
        early.retire();
        early.flights.detach_all();
        if let Some(local) = &early.local {
            let has_flags = |it: &Entry| it.meta.basis.as_deref().is_some_and(Basis::has_flags);
            let entries = local.entries(|entry| !has_flags(entry));
            drop(local.clear());
            entries.iter().for_each(|entry| self.overwrite_copy(&entry.key, Some(entry)));
        }
        if let Some((own, other)) =
            self.scope.filter_key.as_ref().zip(early.scope.filter_key.as_ref())
        {
            self.local_filter.take_over(own, &early.local_filter, other);
        }
    }

    /// Stops the background work of a cache that is gone.
    pub fn retire(&self) {
        self.schedule.clear();
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.process.outbox.holders.forget_dropped(&self.scope);
    }
}

/// The engine that a call runs on. Outside tests it is borrowed, so that calls on different
/// threads write to no common reference count.
pub(crate) enum EngineRef<'f> {
    Borrowed(&'f Arc<Engine>),
    Owned(Arc<Engine>),
}

impl Deref for EngineRef<'_> {
    type Target = Arc<Engine>;

    #[inline]
    fn deref(&self) -> &Arc<Engine> {
        match self {
            Self::Borrowed(engine) => engine,
            Self::Owned(engine) => engine,
        }
    }
}
