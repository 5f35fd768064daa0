//! A function that uses a cache which its attribute doesn't define: one with `cache = …`, or a batch.

use super::connection::has_connection;
use super::handed::count_sessions;
use super::site::{function_id, parent};
use crate::engine::CallingFunction;
use crate::key::FunctionId;
use crate::registry::Function;
use crate::secrets;

/// What the macro knows of it.
#[derive(Clone, Copy)]
pub struct GuestSource {
    pub name: &'static str,
    /// The function whose values it loads: itself, or for a batch its single function. It stands in the
    /// same place. `None` for whichever owns the cache.
    pub loads_for: Option<&'static str>,
    /// What that function calls the parts of the key.
    pub key_names: &'static [&'static str],
    /// The module, the attribute's location and a digest of the body, for a function that is no method.
    pub place: Option<(&'static str, &'static str, u64)>,
    pub secret: Secret,
}

/// Whether its key has an argument that is named like a secret.
#[derive(Clone, Copy, PartialEq)]
pub enum Secret {
    None,
    /// It says `hash_key = false`.
    MayBeStored,
    MustBeHashed,
}

pub struct Guest {
    pub(super) caller: CallingFunction,
    /// Its function, unless it is handed a connection or a secret. If that owns the cache, a hit needs
    /// no other check.
    pub(super) plain_owner: FunctionId,
    pub(super) source: GuestSource,
    /// How many of its arguments are transactions of a followed database, and the function as it is
    /// when one of those is private.
    sessions: Option<(usize, Box<Self>)>,
}

impl Guest {
    /// `closure` is the type name of a closure in the function, and `arguments` are those of its
    /// arguments that are outside the key.
    pub fn new(closure: &str, source: GuestSource, arguments: &[&str]) -> Self {
        let id = |name| {
            let path = format!("{}::{name}", parent(closure.trim_end_matches("::{{closure}}")));
            function_id(&path, source.key_names, source.place)
        };
        let function = source.loads_for.map_or(FunctionId::OWNER, id);
        let has_connection = has_connection(arguments);
        let is_plain = !has_connection && source.secret == Secret::None;
        let plain_owner = if is_plain { function } else { FunctionId(u64::MAX) };
        let caller = CallingFunction { id: function, has_connection, must_not_store: false };
        let private = || {
            let caller = CallingFunction { must_not_store: true, ..caller };
            Box::new(Self { caller, plain_owner, source, sessions: None })
        };
        let sessions = Some(count_sessions(arguments)).filter(|count| *count > 0);
        Self { caller, plain_owner, source, sessions: sessions.map(|count| (count, private())) }
    }

    /// The function for a call of which so many arguments are `plain_sessions`.
    #[inline]
    pub fn handed(&self, plain_sessions: usize) -> &Self {
        match &self.sessions {
            Some((count, private)) if plain_sessions < *count => private,
            _ => self,
        }
    }

    /// Tells the cache what it could not know, and returns how it is to treat the call.
    pub(super) fn enter(&self, Function { definition, .. }: &Function) -> CallingFunction {
        let (blueprint, GuestSource { name, key_names, secret, .. }) =
            (&definition.blueprint, &self.source);
        if !key_names.is_empty() && blueprint.signer.is_owned_by(self.caller.id) {
            blueprint.signer.learn_names(key_names);
        }
        if *secret == Secret::None {
            return self.caller;
        }
        secrets::hide_keys_of(&blueprint.scope_name);
        let is_exposed = !blueprint.policy.hash_key && !blueprint.policy.local_only;
        let must_not_store =
            cfg!(feature = "redis") && is_exposed && *secret == Secret::MustBeHashed;
        if must_not_store {
            definition.engine_for_call().report.misuse(&format!(
"`{name}` has a secret in its key, which would be written to Redis; add `hash_key = false` to \
                 its attribute to keep the keys as they are, or `.hash_key()` to its cache's builder"
));
        }
        CallingFunction {
            must_not_store: must_not_store || self.caller.must_not_store,
            ..self.caller
        }
    }
}
