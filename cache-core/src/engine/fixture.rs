//! One cache of numbers for unit tests, with no registry or handle around it.

use std::sync::Arc;
use std::time::Duration;

use cache_policy::Options;

use super::{Blueprint, CallKey, CallingFunction, Engine, Query};
use crate::entry::Entry;
use crate::environment::Environment;
use crate::hooks::{AnyValueHooks, ValueHooks};
use crate::key::{Digester, Key};
use crate::process::Process;
use crate::scope::{Action, Target};
use crate::settings::Settings;

pub(crate) const TTL: Duration = Duration::from_secs(60);

pub(crate) struct TestCache {
    pub engine: Arc<Engine>,
    pub values: Arc<dyn AnyValueHooks>,
    keys: Vec<CallKey>,
}

impl TestCache {
    pub fn new() -> Self {
        Self::with(Options::default(), Settings::default())
    }

    pub fn with(options: Options, settings: Settings) -> Self {
        let blueprint = Blueprint {
            may_query: false,
            has_database_in_key: false,
            name: "row".into(),
            function: "row".into(),
            scope_name: "row".into(),
            policy: Options { ttl: Some(TTL), jitter: Some(Duration::ZERO), ..options }
                .into_policy(),
            signer: Arc::default(),
            hides_keys: false,
        };
        let engine = Engine::new(&blueprint, Process::new(settings, Environment::simulated(0)));
        let call_key = |key: u64| {
            CallKey::new(&engine, &key, None, &Digester::default(), CallingFunction::default())
        };
        let keys = (0..4).map(call_key).collect();
        Self { engine, values: Arc::new(ValueHooks::<u64>::default().json()), keys }
    }

    pub fn query(&self, key: usize) -> Query<'_> {
        Query { engine: &self.engine, values: &self.values, call_key: &self.keys[key] }
    }

    /// An entry that is new now, and not stored.
    pub fn entry(&self, key: usize, value: u64) -> Arc<Entry> {
        let query = self.query(key);
        let meta =
            self.engine.lifetimes.of_value(&self.values.judge(&value), self.engine.clock().now());
        Entry::new(query.key(), meta, query.validity(None), value)
    }

    pub fn store(&self, key: usize, value: u64) {
        self.engine.overwrite_copy(self.query(key).key(), &self.entry(key, value));
    }

    /// The value of the key's local copy, fresh or stale.
    pub fn copy(&self, key: usize) -> Option<u64> {
        self.query(key).local_copy(self.engine.clock().now())?.cloned()
    }

    /// This process's part of an invalidation.
    pub fn apply(&self, action: fn(Key) -> Action, key: usize) {
        let target = Target::new(&self.engine.scope, action(self.query(key).key().clone()));
        self.engine.process.outbox.holders.apply(&target.scope.prefix, &target.action);
    }
}
