//! A call's key, encoded, with all else that tells its value from others under that key.

use std::hash::Hash;

use serde::Serialize;

use super::cache::Engine;
use crate::key::{Digest, Digester, FunctionId, Key, KeyError, KeyFormat, encode};

/// What a cache must know of the function that calls it. The default is the cache's handle.
#[derive(Clone, Copy, Default)]
pub struct CallingFunction {
    pub(crate) id: FunctionId,
    /// Whether it is handed a database connection, and so may be inside a transaction.
    pub(crate) has_connection: bool,
    /// Whether its loads must be private, whatever is held.
    pub(crate) must_not_store: bool,
}

impl CallingFunction {
    /// The cache's owner, with a connection. A handle's loader that borrows may have one too.
    pub(crate) const WITH_CONNECTION: Self =
        Self { id: FunctionId::OWNER, has_connection: true, must_not_store: false };
    /// The same where that is a transaction which sees more or less than the latest commits.
    pub(crate) const IN_PRIVATE_SESSION: Self =
        Self { must_not_store: true, ..Self::WITH_CONNECTION };

    /// Whether the call takes no loaded entry, joins no flight and stores nothing, whatever its key.
    #[inline]
    pub(crate) fn is_private(self, task_has_private_session: impl FnOnce() -> bool) -> bool {
        self.must_not_store || (self.has_connection && task_has_private_session())
    }
}

#[derive(Clone)]
pub(crate) struct CallKey {
    /// With its partition, if it has one.
    pub key: Key,
    /// Boxed, since most calls have none, and a miss moves its key several times.
    details: Option<Box<Details>>,
}

#[derive(Clone, Default)]
struct Details {
    digest: Digest,
    /// Sorted.
    tags: Vec<Key>,
    error: Option<KeyError>,
    /// Its id is [`FunctionId::OWNER`] if that owns the cache.
    function: CallingFunction,
    has_partition: bool,
}

impl CallKey {
    /// `encoded` spares it encoding the key again.
    #[inline]
    pub fn new<Q: Serialize + Hash + ?Sized>(
        engine: &Engine,
        key: &Q,
        encoded: Option<Key>,
        digester: &Digester,
        function: CallingFunction,
    ) -> Self {
        let digest = digester.digest(key, engine.keys);
        let is_plain = digest.value().is_none()
            && function.id == FunctionId::OWNER
            && !function.has_connection
            && !function.must_not_store
            && engine.task_locals.is_empty();
        match encoded.map_or_else(|| engine.keys.encode(key), Ok) {
            Ok(key) if is_plain => Self { key, details: None },
            key => Self::with_details(engine, key, digest, function),
        }
    }

    fn with_details(
        engine: &Engine,
        key: Result<Key, KeyError>,
        digest: Digest,
        mut function: CallingFunction,
    ) -> Self {
        if engine.scope.signer.is_owned_by(function.id) {
            function.id = FunctionId::OWNER;
        }
        let (key, error) = match key.and_then(|key| engine.task_locals.partition(key)) {
            Ok(key) => (key, None),
            Err(error) => (Key::UNUSABLE, Some(error)),
        };
        let has_partition = key.split_partition().1.is_some();
        let details = Details { digest, tags: Vec::new(), error, function, has_partition };
        Self { key, details: Some(Box::new(details)) }
    }

    /// For a call that must bypass the cache.
    pub fn unusable(error: KeyError) -> Self {
        let details = Details { error: Some(error), ..Details::default() };
        Self { key: Key::UNUSABLE, details: Some(Box::new(details)) }
    }

    #[inline]
    pub fn function(&self) -> CallingFunction {
        self.details.as_ref().map(|details| details.function).unwrap_or_default()
    }

    #[inline]
    pub fn has_partition(&self) -> bool {
        self.details.as_ref().is_some_and(|details| details.has_partition)
    }

    pub fn set_tags(&mut self, texts: &[String], KeyFormat { limit, .. }: KeyFormat) {
        if texts.is_empty() {
            return;
        }
        let Details { tags, error, .. } = &mut **self.details.get_or_insert_default();
        let mut note = |new| {
            *error = Some(new);
            Key::UNUSABLE
        };
        *tags = texts.iter().map(|tag| encode(tag, limit).unwrap_or_else(&mut note)).collect();
        tags.sort();
        tags.dedup();
    }

    /// Tells apart the arguments and implementors whose keys encode alike.
    #[inline]
    pub fn digest(&self) -> Option<u64> {
        self.details.as_ref()?.digest.value()
    }

    /// The arguments' part of that.
    pub fn hash_of_arguments(&self) -> Option<u64> {
        self.details.as_ref()?.digest.hash
    }

    #[inline]
    pub fn tags(&self) -> &[Key] {
        self.details.as_ref().map_or(&[], |details| &details.tags)
    }

    /// Set if the key or a tag can't be encoded. The call then bypasses the cache.
    #[inline]
    pub fn error(&self) -> Option<&KeyError> {
        self.details.as_ref()?.error.as_ref()
    }
}
