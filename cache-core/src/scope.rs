//! Where a cache's keys stand among all keys, and how an invalidation names them.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::backend::{Change, FilterHash};
use crate::key::{Key, KeyRef, starts_with_version};
use crate::stats::Counters;

/// The name of the scope of tags. No cache's name can start with `#`.
pub(crate) const TAGS: &str = "#tag";

/// What logs and metrics call each cache from `Cache::local`.
pub(crate) const UNNAMED: &str = "#local";

pub(crate) fn is_tag_prefix(prefix: &str) -> bool {
    prefix.ends_with(":#tag:")
}

/// `prefix`, and then the prefixes of the neighbouring versions, which may be running beside it
/// during a deploy. No version and `version = 0` both count as 0.
pub(crate) fn with_neighbours(prefix: &str) -> Vec<Arc<str>> {
    let mut parts = prefix.split(':');
    let (namespace, name) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let mut prefixes = vec![Arc::from(prefix)];
    if name.starts_with('#') {
        return prefixes;
    }
    let own = parts.next().and_then(|it| it.strip_prefix('v')?.parse().ok()).unwrap_or(0u32);
    let numbered = (own.saturating_sub(1)..=own.saturating_add(1)).map(Some);
    let versions = numbered.chain((own <= 1).then_some(None));
    let others = versions.map(|version| prefix_of(namespace, name, version));
    prefixes.extend(others.filter(|other| other != prefix).map(Arc::from));
    prefixes
}

fn prefix_of(namespace: &str, name: &str, version: Option<u32>) -> String {
    let version = version.map(|number| format!("v{number}:"));
    format!("{namespace}:{name}:{}", version.unwrap_or_default())
}

/// One cache's part of the key space. Tags and locks each have one too.
pub(crate) struct Scope {
    pub prefix: Arc<str>,
    /// The prefixes that its invalidations reach, its own first.
    pub versions: Vec<Arc<str>>,
    /// The key of its Bloom filter, which all of its versions share.
    pub filter_key: Option<String>,
    /// Whether its invalidations reach the backend.
    pub in_backend: bool,
    pub counters: Counters,
}

impl Scope {
    pub fn new(namespace: &str, name: &str, version: Option<u32>, in_backend: bool) -> Self {
        static UNNAMED_SCOPES: AtomicU64 = AtomicU64::new(0);
        let number = (name == UNNAMED).then(|| UNNAMED_SCOPES.fetch_add(1, Relaxed));
        let numbered = number.map(|number| format!("{name}{number}"));
        let prefix = prefix_of(namespace, numbered.as_deref().unwrap_or(name), version);
        Self {
            versions: with_neighbours(&prefix),
            prefix: prefix.into(),
            filter_key: None,
            in_backend,
            counters: Counters::default(),
        }
    }

    /// Tells that Seawall clears it, which nobody has asked for.
    pub fn report_forced_clear(&self, cause: &str) {
        self.counters.own().forced_clears.increment();
        let filter =
            self.filter_key.as_ref().map_or("", |_| ", and its Bloom filter must be rebuilt");
        let cache = self.prefix.split(':').nth(1);
        tracing::warn!(cache, "{cause}, so the cache will be cleared{filter}");
    }

    pub fn whole_key(&self, key: &Key) -> String {
        key.as_ref().with_text(|text| [&self.prefix, text].concat())
    }

    /// Splits a whole key into its scope's prefix and the rest.
    pub fn split(whole_key: &str) -> Option<(&str, KeyRef<'_>)> {
        let mut rest = whole_key.splitn(3, ':').nth(2)?;
        if starts_with_version(rest.as_bytes()) {
            rest = rest.split_once(':')?.1;
        }
        let prefix = whole_key.strip_suffix(rest)?;
        Some((prefix, KeyRef::from_encoded(rest.as_bytes())))
    }

    /// The filter that `key` belongs in, and its hashes.
    #[inline]
    pub fn filter_entry(&self, key: &Key) -> Option<(&str, FilterHash)> {
        let filter_key = self.filter_key.as_deref()?;
        Some((filter_key, key.as_ref().with_text(FilterHash::of)))
    }
}

/// What an invalidation does within a scope.
#[derive(Clone, Debug)]
pub(crate) enum Action {
    Remove(Key),
    Expire(Key),
    Clear,
}

impl Action {
    pub fn key(&self) -> Option<&Key> {
        match self {
            Self::Remove(key) | Self::Expire(key) => Some(key),
            Self::Clear => None,
        }
    }

    /// Logs that it is applied under `prefix`, at debug level.
    pub fn log(&self, prefix: &str, cause: Cause) {
        let name = prefix.split(':').nth(1).unwrap_or_default();
        let cache = if name.starts_with(UNNAMED) { UNNAMED } else { name };
        let key = self.key().map(|key| tracing::field::display(key.as_ref()));
        let what = match (cause, self) {
            (Cause::Dependency, Self::Expire(_)) => {
                "expired the entries that were computed from this"
            }
            (Cause::Dependency, _) => "invalidated the entries that were computed from this",
            (Cause::Gap, _) => "invalidated every local copy",
            (_, Self::Remove(_)) => "invalidated",
            (_, Self::Expire(_)) => "expired",
            (_, Self::Clear) => "invalidated every key",
        };
        match name == TAGS {
            true => {
                tracing::debug!(tag = self.key().map(|it| it.as_ref().unescaped()), %cause, "{what}")
            }
            false => tracing::debug!(cache, key, %cause, "{what}"),
        }
    }

    pub fn change(&self) -> Change {
        match self {
            Self::Remove(_) => Change::Invalidated,
            Self::Expire(_) => Change::Expired,
            Self::Clear => Change::Cleared,
        }
    }
}

/// How an invalidation reached this process, or one of its entries, as the log names it.
#[derive(Clone, Copy)]
pub(crate) enum Cause {
    /// This process has invalidated a key, or cleared a cache.
    Key,
    Tag,
    /// Something that an entry was computed from was invalidated.
    Dependency,
    /// Another process has invalidated something.
    Notice,
    /// Notices may have been missed.
    Gap,
}

impl fmt::Display for Cause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Key => "key",
            Self::Tag => "tag",
            Self::Dependency => "dependency",
            Self::Notice => "notice",
            Self::Gap => "gap",
        })
    }
}

/// One invalidation.
#[derive(Clone)]
pub(crate) struct Target {
    pub scope: Arc<Scope>,
    pub action: Action,
}

impl Target {
    pub fn new(scope: &Arc<Scope>, action: Action) -> Self {
        Self { scope: Arc::clone(scope), action }
    }

    /// The whole key, or for a clear the prefix, which is no key.
    pub fn address(&self) -> String {
        match self.action.key() {
            Some(key) => self.scope.whole_key(key),
            None => self.scope.prefix.to_string(),
        }
    }

    /// Takes the place of an earlier invalidation at the same address, without weakening it.
    pub fn absorb(&mut self, earlier: &Self) {
        if matches!(earlier.action, Action::Remove(_)) {
            self.action = earlier.action.clone();
        }
    }
}
