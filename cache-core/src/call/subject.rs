//! What a call asks for, encoded. A request borrows it.

use std::hash::Hash;

use serde::Serialize;

use super::caller::Caller;
use super::engine::Engine;
use crate::key::{Digest, Digester, FunctionId, Key, KeyError, KeyFormat, encode};

#[derive(Clone)]
pub(crate) struct Subject {
    /// With its partition, if it has one.
    pub key: Key,
    /// Boxed, since most calls have none, and a miss moves its subject several times.
    details: Option<Box<Details>>,
}

#[derive(Clone, Default)]
struct Details {
    digest: Digest,
    /// Sorted.
    tags: Vec<Key>,
    error: Option<KeyError>,
    /// Its function is [`FunctionId::OWNER`] if that owns the cache.
    caller: Caller,
    has_partition: bool,
}

impl Subject {
    #[inline]
    pub fn new<Q: Serialize + Hash + ?Sized>(
        engine: &Engine,
        key: &Q,
        digester: &Digester,
        caller: Caller,
    ) -> Self {
        let digest = digester.digest(key, engine.keys);
        let is_plain = digest.value().is_none()
            && caller.function == FunctionId::OWNER
            && !caller.has_connection
            && !caller.must_not_store
            && engine.task_locals.is_empty();
        match engine.keys.encode(key) {
            Ok(key) if is_plain => Self { key, details: None },
            key => Self::with_details(engine, key, digest, caller),
        }
    }

    fn with_details(
        engine: &Engine,
        key: Result<Key, KeyError>,
        digest: Digest,
        mut caller: Caller,
    ) -> Self {
        if engine.scope.signer.is_owned_by(caller.function) {
            caller.function = FunctionId::OWNER;
        }
        let (key, error) = match key.and_then(|key| engine.task_locals.partition(key)) {
            Ok(key) => (key, None),
            Err(error) => (Key::UNUSABLE, Some(error)),
        };
        let has_partition = key.split_partition().1.is_some();
        let details = Details { digest, tags: Vec::new(), error, caller, has_partition };
        Self { key, details: Some(Box::new(details)) }
    }

    /// For a call that must bypass the cache.
    pub fn unusable(error: KeyError) -> Self {
        let details = Details { error: Some(error), ..Details::default() };
        Self { key: Key::UNUSABLE, details: Some(Box::new(details)) }
    }

    /// Whether its key says all that there is to say.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.details.is_none()
    }

    #[inline]
    pub fn caller(&self) -> Caller {
        self.details.as_ref().map(|details| details.caller).unwrap_or_default()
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

    #[inline]
    pub fn digest(&self) -> Digest {
        self.details.as_ref().map(|details| details.digest).unwrap_or_default()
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
