//! Defines caches: those of annotated functions, and those that a builder makes.

use std::sync::{Arc, OnceLock};

use cache_policy::Options;
use parking_lot::Mutex;

use super::definition::{Definition, KeyDescription};
use super::names;
use crate::error::{BuildError, InitError};
use crate::key::FunctionId;
use crate::process::Process;
use crate::scope::{TAGS, UNNAMED};
use crate::secrets;

/// An annotated function, as the macro describes it.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Origin {
    pub name: Option<&'static str>,
    pub function: &'static str,
    pub keys: KeyDescription,
    pub module: &'static str,
    /// The attribute's file, line and column.
    pub location: &'static str,
    /// A digest of the function's body.
    pub body: u64,
    /// Whether the body awaits anything. If not, it runs no statement.
    pub awaits: bool,
}

/// A function with a `name`, collected before `main` runs.
#[allow(missing_docs)]
pub struct Declared {
    pub origin: Origin,
    /// `None` where the options mention `Self`, which only the function itself can evaluate.
    pub options: Option<fn() -> Options>,
}

inventory::collect!(Declared);

/// The definition that a function, its handle and its declaration share. They find it here, and
/// can't name each other, because a macro can't tell whether its function stands in an `impl`.
struct Shared {
    origin: Origin,
    /// The function's path, which tells apart the implementors that share its source.
    path: OnceLock<String>,
    definition: OnceLock<Arc<Definition>>,
}

static SHARED: Mutex<Vec<Arc<Shared>>> = Mutex::new(Vec::new());

/// The one definition of a function that has a name or a handle.
pub(crate) fn shared_definition(
    origin: Origin,
    path: Option<&str>,
    define: impl FnOnce() -> Arc<Definition>,
) -> Arc<Definition> {
    let mut all = SHARED.lock();
    let is_ours = |shared: &&Arc<Shared>| {
        shared.origin == origin
            && path.is_none_or(|path| shared.path.get_or_init(|| path.to_owned()) == path)
    };
    let shared = all.iter().find(is_ours).cloned().unwrap_or_else(|| {
        let shared = Arc::new(Shared {
            origin,
            path: path.map_or_else(OnceLock::new, |path| path.to_owned().into()),
            definition: OnceLock::new(),
        });
        all.push(Arc::clone(&shared));
        shared
    });
    // Unlocked first, since the options are the user's expressions, which may use other caches.
    drop(all);
    Arc::clone(shared.definition.get_or_init(define))
}

/// Defines an annotated function's cache. A call can't fail, so what would fail a builder is
/// logged: a broken rule, or a taken name, which keeps the cache local.
pub(crate) fn define_function(
    names: (&str, &str),
    keys: KeyDescription,
    options: Options,
    owner: FunctionId,
    awaits: bool,
) -> Arc<Definition> {
    let (cache, function) = names;
    if let Err(problem) = options.validate() {
        tracing::error!(cache, "{}", problem.message);
    }
    let new = |stays_here: bool| {
        let mut definition = Definition::new(names, keys, options.clone(), owner);
        definition.blueprint.policy.local_only |= stays_here;
        definition.blueprint.may_query = awaits;
        definition
    };
    // Closures as type arguments all have one name, which another process may give to another of them.
    let has_closure = function.contains("{{closure}}>") || function.contains("{{closure}},");
    names::add_unique(new(has_closure)).unwrap_or_else(|| {
        tracing::error!(
            cache,
            function,
            "another function or implementor has this name, so this one is cached locally only; \
             without `name`, each has its own cache",
        );
        names::add(new(true))
    })
}

pub(crate) fn define_built(
    name: &str,
    keys: KeyDescription,
    options: Options,
) -> Result<Arc<Definition>, BuildError> {
    let taken = || BuildError::NameTaken(name.to_owned());
    if declarations().any(|declared| declared.origin.name == Some(name)) {
        return Err(taken());
    }
    let mut definition = Definition::new((name, name), keys, options, FunctionId::OWNER);
    definition.private_to = Process::isolated().map(|process| process.id);
    names::add_unique(definition).ok_or_else(taken)
}

/// A cache from `Cache::local`, which no list holds.
pub(crate) fn define_unnamed(keys: KeyDescription, options: Options) -> Arc<Definition> {
    Arc::new(Definition::new((UNNAMED, "Cache::local"), keys, options, FunctionId::OWNER))
}

fn declarations() -> impl Iterator<Item = &'static Declared> {
    inventory::iter::<Declared>.into_iter()
}

/// Every cache that the caller can see, by name.
pub(crate) fn definitions() -> Vec<Arc<Definition>> {
    for &Declared { origin, options } in declarations() {
        if let (Some(name), Some(options)) = (origin.name, options) {
            let define = || {
                define_function(
                    (name, origin.function),
                    origin.keys,
                    options(),
                    FunctionId::NAMED,
                    origin.awaits,
                )
            };
            shared_definition(origin, None, define);
        }
    }
    names::visible_to(Process::isolated().map(|process| process.id))
}

/// A notice may be about a cache that this process never uses.
pub(crate) fn hide_declared_secrets() {
    let secret = declarations().filter(|declared| declared.origin.keys.has_secret);
    secret.filter_map(|declared| declared.origin.name).for_each(secrets::hide_keys_of);
    if declarations().any(|declared| declared.origin.keys.has_secret_tags) {
        secrets::hide_keys_of(TAGS);
    }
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
