//! Which keys belong to a cache.

use std::sync::Arc;

use crate::key::starts_with_version;

/// The keys of one cache, at some of its versions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prefix {
    common: Arc<str>,
    versions: Vec<Arc<str>>,
}

impl Prefix {
    /// The keys under any of `versions`, which are prefixes of one cache.
    pub(crate) fn of_versions(versions: &[Arc<str>]) -> Self {
        let first = versions.first().map_or("", |first| first);
        let ends = first.rmatch_indices(':').map(|(colon, _)| &first[..=colon]);
        let mut common = ends.filter(|start| versions.iter().all(|it| it.starts_with(start)));
        Self { common: common.next().unwrap_or(first).into(), versions: versions.to_vec() }
    }

    /// The text that all of the keys start with.
    pub fn as_str(&self) -> &str {
        &self.common
    }

    /// Whether `key` is one of them. Other versions' keys can start with the same text.
    pub fn contains(&self, key: &str) -> bool {
        let mut rests = self.versions.iter().filter_map(|prefix| key.strip_prefix(&**prefix));
        rests.any(|rest| !starts_with_version(rest.as_bytes()))
    }
}
