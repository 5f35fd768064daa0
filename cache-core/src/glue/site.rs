//! The `static` inside an annotated function, and the name that its cache gets.

use std::any::{Any, TypeId, type_name};
use std::hash::Hash;
use std::sync::{Arc, OnceLock};

use cache_policy::Options;
use serde::Serialize;

use super::connection::has_connection;
use super::handed::count_sessions;
use crate::api::cache::Cache;
use crate::api::export;
use crate::drive::single::Miss;
use crate::engine::CallingFunction;
use crate::hooks::{Cacheable, ValueHooks};
use crate::key::{Digester, FunctionId, is_standard};
use crate::registry::{Definition, Function, Origin, define_function, shared_definition};

/// One `T` for each implementor and instantiation of a function, which all share its statics.
/// The type of a closure inside the function tells them apart.
pub struct Site<T> {
    first: OnceLock<(TypeId, T)>,
    others: OnceLock<Box<Site<T>>>,
}

impl<T> Site<T> {
    pub const fn new() -> Self {
        Self { first: OnceLock::new(), others: OnceLock::new() }
    }

    /// `make` is given its own type's name.
    #[inline]
    pub fn get<F: Fn(&'static str) -> T>(&self, make: F) -> &T {
        match self.first.get() {
            Some((id, value)) if *id == typeid::of::<F>() => value,
            _ => self.find_or_make(typeid::of::<F>(), &|| make(type_name::<F>())),
        }
    }

    #[cold]
    fn find_or_make(&self, wanted: TypeId, make: &dyn Fn() -> T) -> &T {
        match self.first.get_or_init(|| (wanted, make())) {
            (id, value) if *id == wanted => value,
            _ => self.others.get_or_init(|| Box::new(Self::new())).find_or_make(wanted, make),
        }
    }
}

impl Function {
    /// `closure` is the type name of a closure in the function, or in its handle. `item` is that of
    /// an item there, which has the function's path as it is written, with no type filled in.
    ///
    /// The options come as function pointers, so that they can't capture one call's arguments.
    pub fn new<A, V: Cacheable>(
        origin: Origin,
        (closure, item): (&str, &str),
        has_handle: bool,
        options: fn() -> Options,
        absence: A,
        values: fn(A) -> ValueHooks<V>,
    ) -> Self {
        export::keep_publishing();
        let path = closure.trim_end_matches("::{{closure}}");
        let implementor = parent(path);
        // A default name has the implementor in it, and a given one is shared by them all.
        let digester = match origin.name.is_some() && !item.starts_with(implementor) {
            true => Digester::of_implementor(implementor),
            false => Digester::default(),
        };
        let definition = origin.define(path, has_handle, options);
        Self { definition, values: Arc::new(values(absence)), digester }
    }

    /// Keeps its values from the instantiations that have other `types`.
    pub fn instantiated_with(mut self, types: &[&str]) -> Self {
        types.iter().for_each(|name| self.digester.add_type(name));
        self
    }
}

/// A function whose attribute defines its cache.
pub struct Owner {
    function: Function,
    has_connection: bool,
    sessions: usize,
}

impl Owner {
    /// `arguments` are the type names of its arguments that are outside the key.
    pub fn new(function: Function, arguments: &[&str]) -> Self {
        Self {
            function,
            has_connection: has_connection(arguments),
            sessions: count_sessions(arguments),
        }
    }

    #[inline(always)]
    pub fn lookup<V: Cacheable, Q: Serialize + Hash + ?Sized>(
        &self,
        key: &Q,
    ) -> Result<V, Miss<'_>> {
        self.function.lookup(key)
    }

    /// For a function that has arguments outside its key, of which so many are `plain_sessions`.
    #[inline]
    pub fn lookup_with_others<V: Cacheable, Q: Serialize + Hash + ?Sized>(
        &self,
        key: &Q,
        plain_sessions: usize,
    ) -> Result<V, Miss<'_>> {
        match self.has_connection {
            true if plain_sessions < self.sessions => {
                self.function.lookup_as(CallingFunction::IN_PRIVATE_SESSION, key)
            }
            true => self.function.lookup_as(CallingFunction::WITH_CONNECTION, key),
            false => self.function.lookup(key),
        }
    }

    #[inline]
    pub fn note_invalid_key(&self) {
        self.function.note_invalid_key();
    }
}

/// The name of a key's type, or none for a standard one, so that `&str` and `String` share entries.
pub fn own_type_name<T: ?Sized>(_: &T) -> &'static str {
    Some(type_name::<T>()).filter(|name| !is_standard(name)).unwrap_or_default()
}

impl Origin {
    fn define(self, path: &str, has_handle: bool, options: fn() -> Options) -> Arc<Definition> {
        let define = |name: &str, path: &str| {
            let place = Some((self.module, self.location, self.body));
            // The library and a program of one package have one crate name.
            let file = self.location.rsplitn(3, ':').last().unwrap_or_default();
            let owner =
                self.name.map_or_else(|| function_id(path, &[file], place), |_| FunctionId::NAMED);
            define_function((name, path), self.keys, options(), owner, self.awaits)
        };
        if self.name.is_none() && !has_handle {
            return define(&default_name(path), path);
        }
        let path = format!("{}::{}", parent(path), self.function);
        let name = self.name.map_or_else(|| default_name(&path), str::to_owned);
        shared_definition(self, Some(&path), || define(&name, &path))
    }
}

/// Tells a function from any other that could use its cache. `place` is its module, its location and a
/// digest of its body.
pub(super) fn function_id(
    path: &str,
    details: &[&str],
    place: Option<(&str, &str, u64)>,
) -> FunctionId {
    // Only inside another item can two functions have one path. Elsewhere a line more above it, or a
    // change to its body, must not end its entries.
    let is_nested = |module: &str| {
        let outer = parent(path);
        let is_type = |it: &str| it.starts_with(char::is_uppercase);
        let is_method = parent(outer) == module && outer.rsplit("::").next().is_some_and(is_type);
        outer != module && !is_method && (!outer.contains('<') || outer.contains("{{closure}}::"))
    };
    let place = place.filter(|(module, ..)| is_nested(module));
    let place = place.map(|(_, location, body)| format!("{location} {body:x}")).unwrap_or_default();
    FunctionId::of([path, &place].into_iter().chain(details.iter().copied()))
}

/// `path` without its last segment and that segment's type arguments.
pub(super) fn parent(path: &str) -> &str {
    let mut depth = 0;
    for (index, character) in path.char_indices().rev() {
        match character {
            '>' if !path[..index].ends_with('-') => depth += 1,
            '<' => depth -= 1,
            ':' if depth == 0 => return path[..index].trim_end_matches(':'),
            _ => {}
        }
    }
    path
}

fn default_name(path: &str) -> String {
    let name = path.replace("::{{closure}}", "").replace("::", ".").replace(" as ", "@");
    name.replace(", ", ",").replace([' ', ':', '#', '{', '}'], "_")
}

/// The `static` inside a handle.
pub struct Handle(Site<Box<dyn Any + Send + Sync>>);

impl Handle {
    pub const fn new() -> Self {
        Self(Site::new())
    }

    pub fn get<K: 'static, V: 'static, F>(&'static self, make: F) -> &'static Cache<K, V>
    where
        F: Fn(&'static str) -> Cache<K, V>,
    {
        let cache = self.0.get(|_| Box::new(make(type_name::<F>())));
        // One closure type always makes one cache type; the second arm only spares a panic.
        cache.downcast_ref().unwrap_or_else(|| Box::leak(Box::new(make(type_name::<F>()))))
    }
}
