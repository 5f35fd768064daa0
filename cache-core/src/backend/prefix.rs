//! Which keys a `clear` removes.

use std::fmt;
use std::sync::Arc;

use super::servers::Shard;
use crate::key::starts_with_version;

/// The keys of one cache at some of its versions, or all keys that start alike.
/// `Display` and [`Prefix::parse`] give it as one line, without its shard.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prefix {
    common: Arc<str>,
    /// Empty if every key that starts with `common` counts.
    versions: Vec<Arc<str>>,
    shard: Shard,
}

impl Prefix {
    /// The keys under any of `versions`, which are prefixes of one cache.
    pub(crate) fn of_versions(versions: &[Arc<str>]) -> Self {
        let first = versions.first().map_or("", |first| first);
        let ends = first.rmatch_indices(':').map(|(colon, _)| &first[..=colon]);
        let mut common = ends.filter(|start| versions.iter().all(|it| it.starts_with(start)));
        Self { versions: versions.to_vec(), ..Self::starting_with(common.next().unwrap_or(first)) }
    }

    /// Every key that starts with `text`, but for locks, which end by themselves.
    pub(crate) fn starting_with(text: &str) -> Self {
        Self { common: text.into(), versions: Vec::new(), shard: Shard::WHOLE }
    }

    pub(crate) fn on(self, shard: Shard) -> Self {
        Self { shard, ..self }
    }

    /// The text that all of the keys start with.
    pub fn as_str(&self) -> &str {
        &self.common
    }

    /// The prefixes of the cache's versions, its own first. There are none if it is not about one cache.
    pub fn versions(&self) -> impl Iterator<Item = &str> {
        self.versions.iter().map(|version| &**version)
    }

    /// Only keys in these slots are meant. It is [`Shard::WHOLE`] unless the backend has
    /// [`Servers`](super::Servers).
    pub fn shard(&self) -> &Shard {
        &self.shard
    }

    /// Whether `key` is one of them, on any shard. Other versions' keys can start with the same text.
    pub fn contains(&self, key: &str) -> bool {
        if self.versions.is_empty() {
            return key.starts_with(&*self.common) && key.split(':').nth(1) != Some("#lock");
        }
        let mut rests = self.versions.iter().filter_map(|prefix| key.strip_prefix(&**prefix));
        rests.any(|rest| !starts_with_version(rest.as_bytes()))
    }

    /// Reads what `Display` wrote.
    pub fn parse(line: &str) -> Option<Self> {
        let mut words = line.split(' ');
        let all = Self::starting_with(words.next().filter(|common| common.contains(':'))?);
        Some(Self { versions: words.map(Arc::from).collect(), ..all })
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.common)?;
        self.versions.iter().try_for_each(|version| write!(formatter, " {version}"))
    }
}
