//! What a call asks for, encoded. A request borrows it.

use std::hash::Hash;

use serde::Serialize;

use crate::key::{Digest, Digester, Key, KeyError, KeyFormat, encode};

#[derive(Clone)]
pub(crate) struct Subject {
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
}

impl Subject {
    #[inline]
    pub fn new<Q: Serialize + Hash + ?Sized>(
        key: &Q,
        digester: &Digester,
        format: KeyFormat,
    ) -> Self {
        let details = |digest, error| Some(Box::new(Details { digest, tags: Vec::new(), error }));
        let digest = digester.digest(key, format);
        match format.encode(key) {
            Ok(key) if digest.value().is_none() => Self { key, details: None },
            Ok(key) => Self { key, details: details(digest, None) },
            Err(error) => Self { key: Key::UNUSABLE, details: details(digest, Some(error)) },
        }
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
