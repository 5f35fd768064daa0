//! The name of something that can be invalidated, and of its token in the backend.

use std::sync::Arc;

use crate::key::Key;
use crate::scope::{Action, Scope, is_tag_prefix};

/// A tag, one key of a cache, or with no key the whole cache, which `clear` invalidates.
#[derive(Clone)]
pub(crate) struct Source {
    pub prefix: Arc<str>,
    pub key: Option<Key>,
}

impl Source {
    pub fn new(scope: &Scope, key: Option<&Key>) -> Self {
        Self { prefix: Arc::clone(&scope.prefix), key: key.cloned() }
    }

    pub fn from_address(address: &str) -> Option<Self> {
        let (prefix, key) = Scope::split(address)?;
        Some(Self { prefix: prefix.into(), key: (prefix != address).then(|| key.to_key()) })
    }

    /// The key or the cache that a token stands for. A tag's token is at the tag's own address.
    pub fn from_token_key(token_key: &str) -> Option<Self> {
        let (_namespace, rest) = token_key.split_once(':')?;
        Self::from_address(rest.strip_prefix("#dep:{")?.strip_suffix('}')?)
    }

    pub fn is_tag(&self) -> bool {
        is_tag_prefix(&self.prefix)
    }

    /// The whole key, or the cache's prefix.
    pub fn address(&self) -> String {
        match &self.key {
            Some(key) => format!("{}{}", self.prefix, key.as_ref()),
            None => self.prefix.to_string(),
        }
    }

    /// Where the backend keeps its token. The braces put a key's token in that key's Cluster slot.
    pub fn token_key(&self) -> String {
        let namespace = self.prefix.split(':').next().unwrap_or_default();
        match self.is_tag() {
            true => self.address(),
            false => format!("{namespace}:#dep:{{{}}}", self.address()),
        }
    }

    /// The invalidation that ends whatever rests on it.
    pub fn removal(&self) -> Action {
        self.key.clone().map_or(Action::Clear, Action::Remove)
    }
}
