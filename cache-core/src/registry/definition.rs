//! A cache as the program defines it, and the engine that runs it.

use std::borrow::Cow;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use cache_policy::Options;

use crate::engine::{Blueprint, Engine};
use crate::key::{FunctionId, KeyShape, Signature, Signer};
use crate::process::{Process, is_isolating};
use crate::rows::{is_database_type, paths_in};
use crate::scope::{TAGS, UNNAMED};
use crate::secrets;

/// A cache's name and policy. It gets its engine at first use, so it can be made before `init`.
pub(crate) struct Definition {
    id: u64,
    pub blueprint: Blueprint,
    pub keys: KeyDescription,
    pub key_shape: KeyShape,
    /// What an error calls it: the function, or else the name.
    label: String,
    /// The isolated process that it was built in, and that alone sees it.
    pub(super) private_to: Option<u64>,
    engine: OnceLock<Arc<Engine>>,
    /// With the feature `redis`, the one that it had before `init`.
    early_engine: OnceLock<Arc<Engine>>,
}

/// What the source says of a cache's keys.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct KeyDescription {
    /// The key's type as it is written, with `_` for a part whose type isn't, and `type` for the
    /// path of a type parameter.
    pub written_type: &'static str,
    /// The types that each part is made from.
    pub types: &'static str,
    /// What each part is called. A cache from the builder has no names.
    pub names: Option<&'static [&'static str]>,
    /// Whether a part is the path of a type parameter, which another compiler may spell differently.
    pub has_type_paths: bool,
    pub has_secret: bool,
    pub has_secret_tags: bool,
}

impl KeyDescription {
    pub(crate) fn of_type<K>() -> Self {
        let key_type = std::any::type_name::<K>();
        Self { written_type: key_type, types: key_type, ..Self::default() }
    }

    fn signature(&self, options: &Options) -> Signature {
        let hashed = if options.hash_key || options.local_only { "hashed" } else { "" };
        let compiler = if self.has_type_paths { env!("SEAWALL_COMPILER") } else { "" };
        let place = if options.local_only { "local" } else { "" };
        Signature::new(self.types, self.names, &[hashed, compiler, place])
    }
}

impl Definition {
    pub(super) fn new(
        (name, label): (&str, &str),
        keys: KeyDescription,
        options: Options,
        owner: FunctionId,
    ) -> Self {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let id = IDS.fetch_add(1, Ordering::Relaxed);
        if keys.has_secret {
            secrets::hide_keys_of(name);
        }
        // Nothing tells which cache a tag is from, so all are hidden.
        if keys.has_secret_tags {
            secrets::hide_keys_of(TAGS);
        }
        let blueprint = Blueprint {
            name: name.into(),
            function: label.replace("::{{closure}}", "").into(),
            scope_name: if name == UNNAMED { format!("{name}{id}") } else { name.to_owned() },
            signer: Arc::new(Signer::new(keys.signature(&options), owner)),
            hides_keys: options.local_only,
            may_query: false,
            has_database_in_key: paths_in(keys.types).any(is_database_type),
            policy: options.into_policy(),
        };
        Self {
            id,
            blueprint,
            keys,
            key_shape: KeyShape::new(keys.written_type),
            label: label.to_owned(),
            private_to: None,
            engine: OnceLock::new(),
            early_engine: OnceLock::new(),
        }
    }

    pub fn name(&self) -> &Arc<str> {
        &self.blueprint.name
    }

    /// The engine, without a lock or a reference count, once the cache is in use outside tests.
    #[inline]
    pub fn running_engine(&self) -> Option<&Arc<Engine>> {
        self.engine.get().filter(|_| !is_isolating())
    }

    #[cold]
    pub fn engine(&self) -> Arc<Engine> {
        let start = |process| Engine::new(&self.blueprint, process);
        let isolated = Process::isolated().and_then(|process| {
            let mut engines = process.isolated_engines.lock();
            let engine = engines.entry(self.id).or_insert_with(|| start(process.clone()));
            Arc::clone(engine).downcast().ok()
        });
        isolated.unwrap_or_else(|| {
            let process = Process::global(&self.label);
            if process.is_before_init() {
                return Arc::clone(self.early_engine.get_or_init(|| start(process)));
            }
            Arc::clone(self.engine.get_or_init(|| {
                let engine = start(process);
                self.early_engine.get().into_iter().for_each(|early| engine.take_over_from(early));
                engine
            }))
        })
    }

    /// As [`Definition::engine`], but borrowed where it can be.
    pub fn engine_for_call(&self) -> Cow<'_, Arc<Engine>> {
        self.running_engine().map_or_else(|| Cow::Owned(self.engine()), Cow::Borrowed)
    }

    /// For looking at a cache, which must not make a later `init` fail.
    pub fn engine_if_started(&self) -> Option<Arc<Engine>> {
        Process::current_if_started().map(|_| self.engine())
    }
}

impl Drop for Definition {
    fn drop(&mut self) {
        if &**self.name() == UNNAMED {
            secrets::forget(&self.blueprint.scope_name);
        }
        let isolated =
            Process::isolated().and_then(|it| it.isolated_engines.lock().remove(&self.id));
        let isolated = isolated.and_then(|engine| engine.downcast().ok());
        self.engine
            .get()
            .into_iter()
            .chain(self.early_engine.get())
            .chain(&isolated)
            .for_each(|engine| engine.retire());
    }
}
