//! The name of something that can be invalidated, and of its token in the backend.

use std::sync::Arc;

use crate::backend::{TagState, TagVersion};
use crate::key::Key;
use crate::scope::{Action, Scope, is_tag_prefix};
use crate::secrets;

/// A tag, one key of a cache, or with no key the whole cache, which `clear` invalidates.
#[derive(Clone)]
pub(crate) struct Source {
    pub prefix: Arc<str>,
    pub key: Option<Key>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SourceKind {
    Key,
    Cache,
    Tag,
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

    pub fn kind(&self) -> SourceKind {
        match self.key {
            _ if is_tag_prefix(&self.prefix) => SourceKind::Tag,
            Some(_) => SourceKind::Key,
            None => SourceKind::Cache,
        }
    }

    /// The whole key, or the cache's prefix.
    pub fn address(&self) -> String {
        match &self.key {
            Some(key) => format!("{}{}", self.prefix, key.as_ref()),
            None => self.prefix.to_string(),
        }
    }

    /// Its address as it may be shown.
    pub fn shown(&self) -> String {
        let key =
            self.key.as_ref().map(|key| secrets::shown(&self.prefix, key.as_ref()).to_string());
        format!("{}{}", self.prefix, key.unwrap_or_default())
    }

    /// Where the backend keeps its token. The braces put a key's token in that key's Cluster slot.
    pub fn token_key(&self) -> String {
        let namespace = self.prefix.split(':').next().unwrap_or_default();
        match self.kind() {
            SourceKind::Tag => self.address(),
            SourceKind::Key | SourceKind::Cache => {
                format!("{namespace}:#dep:{{{}}}", self.address())
            }
        }
    }

    /// Whether the backend's state for it ends what was computed under `version`. A key's expiry only
    /// leaves that stale.
    pub fn is_invalidated(&self, version: TagVersion, state: Option<TagState>) -> bool {
        state.is_none_or(|now| match self.kind() {
            SourceKind::Tag => now.version() != version,
            SourceKind::Key | SourceKind::Cache => now.token != version.token,
        })
    }

    /// The invalidation that ends whatever was computed from it.
    pub fn removal(&self) -> Action {
        self.key.clone().map_or(Action::ClearLoaded, Action::Remove)
    }
}
