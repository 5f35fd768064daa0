//! A cache as the program defines it, and the engine that runs it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use cache_policy::{Options, Policy};

use crate::call::engine::{Engine, EngineRef};
use crate::key::KeyShape;
use crate::process::{Process, is_isolating};

/// A cache's name and policy. It gets its engine at first use, so it can be made before `init`.
pub(crate) struct Definition {
    id: u64,
    pub name: Arc<str>,
    pub policy: Policy,
    pub key_shape: KeyShape,
    /// Set for a second implementor under one name, whose values stay in this process.
    pub(super) shares_invalidations: bool,
    /// What an error calls it: the function, or else the name.
    label: String,
    /// The isolated process that it was built in, and that alone sees it.
    pub(super) private_to: Option<u64>,
    engine: OnceLock<Arc<Engine>>,
}

impl Definition {
    pub(super) fn new(
        (name, label): (&str, &str),
        key_type: &'static str,
        options: Options,
        private_to: Option<u64>,
    ) -> Self {
        static IDS: AtomicU64 = AtomicU64::new(0);
        Self {
            id: IDS.fetch_add(1, Ordering::Relaxed),
            name: name.into(),
            policy: options.into_policy(),
            key_shape: KeyShape::new(key_type),
            shares_invalidations: false,
            label: label.to_owned(),
            private_to,
            engine: OnceLock::new(),
        }
    }

    /// The engine, without a lock or a reference count, once the cache is in use outside tests.
    #[inline]
    pub fn running_engine(&self) -> Option<&Arc<Engine>> {
        self.engine.get().filter(|_| !is_isolating())
    }

    #[cold]
    pub fn engine(&self) -> Arc<Engine> {
        let start =
            |process| Engine::new(&self.name, &self.policy, self.shares_invalidations, process);
        let isolated = Process::isolated().and_then(|process| {
            let mut engines = process.isolated_engines.lock();
            let engine = engines.entry(self.id).or_insert_with(|| start(process.clone()));
            Arc::clone(engine).downcast().ok()
        });
        isolated.unwrap_or_else(|| {
            Arc::clone(self.engine.get_or_init(|| start(Process::global(&self.label))))
        })
    }

    /// As [`Definition::engine`], but borrowed where it can be.
    pub fn engine_for_call(&self) -> EngineRef<'_> {
        self.running_engine().map_or_else(|| EngineRef::Owned(self.engine()), EngineRef::Borrowed)
    }

    /// For looking at a cache, which must not make a later `init` fail.
    pub fn engine_if_started(&self) -> Option<Arc<Engine>> {
        Process::current_if_started().map(|_| self.engine())
    }
}

impl Drop for Definition {
    fn drop(&mut self) {
        let isolated =
            Process::isolated().and_then(|it| it.isolated_engines.lock().remove(&self.id));
        let isolated = isolated.and_then(|engine| engine.downcast().ok());
        self.engine.get().into_iter().chain(&isolated).for_each(|engine| engine.retire());
    }
}
