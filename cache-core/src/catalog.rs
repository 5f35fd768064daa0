//! Every cache that the program defines, and the rule that no two share a name.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use crate::engine::Engine;
use crate::error::{BuildError, InitError};
use crate::process::{Process, is_isolating};
use cache_policy::{Options, Policy};

/// A cache's name and policy. It gets its engine at first use, so it can be made before `init`.
pub(crate) struct Definition {
    id: u64,
    pub name: Arc<str>,
    pub policy: Policy,
    /// What an error calls it: the function, or else the name.
    label: String,
    /// The isolated process that it was built in, and that alone sees it.
    private_to: Option<u64>,
    engine: OnceLock<Arc<Engine>>,
}

impl Definition {
    /// The engine, without a lock or a reference count, once the cache is in use outside tests.
    #[inline]
    pub fn running_engine(&self) -> Option<&Arc<Engine>> {
        self.engine.get().filter(|_| !is_isolating())
    }

    #[cold]
    pub fn engine(&self) -> Arc<Engine> {
        let start = |process| Engine::new(&self.name, &self.policy, process);
        let isolated = Process::isolated().and_then(|process| {
            let mut engines = process.isolated_engines.lock();
            let engine = engines.entry(self.id).or_insert_with(|| start(process.clone()));
            Arc::clone(engine).downcast().ok()
        });
        isolated.unwrap_or_else(|| {
            Arc::clone(self.engine.get_or_init(|| start(Process::global(&self.label))))
        })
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

/// An annotated function, as the macro describes it.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Origin {
    pub name: Option<&'static str>,
    pub function: &'static str,
    /// The attribute's file, line and column.
    pub location: &'static str,
}

/// A function with a `name`, collected before `main` runs.
#[allow(missing_docs)]
pub struct Declared {
    pub origin: Origin,
    /// `None` where the options mention `Self`, which only the function itself can evaluate.
    pub options: Option<fn() -> Options>,
}

inventory::collect!(Declared);

/// Where a function, its handle and its declaration meet. They can't name each other, because a
/// macro can't tell whether its function stands in an `impl`.
struct Meeting {
    origin: Origin,
    /// The function's path, which tells apart the implementors that share its source.
    path: OnceLock<String>,
    definition: OnceLock<Arc<Definition>>,
}

static MEETINGS: Mutex<Vec<Arc<Meeting>>> = Mutex::new(Vec::new());
static DEFINITIONS: Mutex<Vec<Weak<Definition>>> = Mutex::new(Vec::new());

/// The one definition of a function that has a name or a handle.
pub(crate) fn meet(
    origin: Origin,
    path: Option<&str>,
    define: impl FnOnce() -> Arc<Definition>,
) -> Arc<Definition> {
    let mut meetings = MEETINGS.lock();
    let is_ours = |meeting: &&Arc<Meeting>| {
        meeting.origin == origin
            && path.is_none_or(|path| meeting.path.get_or_init(|| path.to_owned()) == path)
    };
    let meeting = meetings.iter().find(is_ours).cloned().unwrap_or_else(|| {
        let meeting = Arc::new(Meeting {
            origin,
            path: path.map_or_else(OnceLock::new, |path| path.to_owned().into()),
            definition: OnceLock::new(),
        });
        meetings.push(Arc::clone(&meeting));
        meeting
    });
    // The options are the user's expressions, which may use other caches.
    drop(meetings);
    Arc::clone(meeting.definition.get_or_init(define))
}

/// Lists a new definition, unless `unique` and its name is taken.
fn list(
    name: &str,
    label: &str,
    options: Options,
    private_to: Option<u64>,
    unique: bool,
) -> Result<Arc<Definition>, Arc<Definition>> {
    static IDS: AtomicU64 = AtomicU64::new(0);
    let definition = Arc::new(Definition {
        id: IDS.fetch_add(1, Ordering::Relaxed),
        name: name.into(),
        policy: options.into_policy(),
        label: label.to_owned(),
        private_to,
        engine: OnceLock::new(),
    });
    let mut listed = DEFINITIONS.lock();
    listed.retain(|other| other.strong_count() > 0);
    let visible = visible_to(&listed, private_to);
    let taken = unique && visible.iter().any(|other| other.name == definition.name);
    if !taken {
        listed.push(Arc::downgrade(&definition));
    }
    drop(listed);
    if taken { Err(definition) } else { Ok(definition) }
}

fn visible_to(listed: &[Weak<Definition>], process: Option<u64>) -> Vec<Arc<Definition>> {
    let alive = listed.iter().filter_map(Weak::upgrade);
    alive.filter(|it| it.private_to.is_none() || it.private_to == process).collect()
}

/// Defines an annotated function's cache. A call can't fail, so a taken name keeps it local.
pub(crate) fn define_function(name: &str, label: &str, mut options: Options) -> Arc<Definition> {
    if let Err(problem) = options.validate() {
        tracing::error!(cache = name, "{}", problem.message);
    }
    list(name, label, options.clone(), None, true).unwrap_or_else(|_| {
        tracing::error!(
            cache = name,
            function = label,
            "another function or implementor has this name, so this one is cached locally only",
        );
        options.local_only = true;
        list(name, label, options, None, false).unwrap_or_else(|definition| definition)
    })
}

pub(crate) fn define_built(name: &str, options: Options) -> Result<Arc<Definition>, BuildError> {
    let taken = || BuildError::NameTaken(name.to_owned());
    if declarations().any(|declared| declared.origin.name == Some(name)) {
        return Err(taken());
    }
    let private_to = Process::isolated().map(|process| process.id);
    list(name, name, options, private_to, true).map_err(|_| taken())
}

fn declarations() -> impl Iterator<Item = &'static Declared> {
    inventory::iter::<Declared>.into_iter()
}

/// Every cache that the caller can see, by name.
pub(crate) fn definitions() -> Vec<Arc<Definition>> {
    for &Declared { origin, options } in declarations() {
        if let (Some(name), Some(options)) = (origin.name, options) {
            meet(origin, None, || define_function(name, origin.function, options()));
        }
    }
    let process = Process::isolated().map(|process| process.id);
    let mut definitions = visible_to(&DEFINITIONS.lock(), process);
    definitions.sort_by(|left, right| left.name.cmp(&right.name));
    definitions.dedup_by(|later, first| later.name == first.name);
    definitions
}

pub(crate) fn check_names() -> Result<(), InitError> {
    let mut origins: Vec<_> = declarations().map(|declared| declared.origin).collect();
    origins.sort_by_key(|origin| (origin.name, origin.location));
    let describe = |origin: &Origin| format!("`{}` ({})", origin.function, origin.location);
    match origins.array_windows().find(|[first, second]| first.name == second.name) {
        Some([first, second]) => Err(InitError::DuplicateName {
            name: first.name.unwrap_or_default().to_owned(),
            first: describe(first),
            second: describe(second),
        }),
        None => Ok(()),
    }
}
