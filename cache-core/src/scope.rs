//! Where a cache's keys stand among all keys, and how an invalidation names them.

use std::fmt;
use std::sync::Arc;

use crate::backend::{Change, FilterHash, Notice};
use crate::clock::AtomicTime;
use crate::generation::KnownGeneration;
use crate::key::{Key, KeyRef, Signer, starts_with_version};
use crate::secrets;
use crate::stats::Counters;

/// The name of the scope of tags. No cache's name can start with `#`.
pub(crate) const TAGS: &str = "#tag";

/// What logs and metrics call each cache from `Cache::local`.
pub(crate) const UNNAMED: &str = "#local";
/// The scope of each cache's generation.
const GENERATIONS: &str = "#generation";
/// Nothing is stored under it. A notice here tells that a cache's absences have ended.
const ABSENCES: &str = "#absences";
/// The scope of the tags that tell when all that a server held was ended.
pub(crate) const ENDED: &str = "#ended";

/// What the prefix of each table of a followed database starts with. No namespace can.
pub(crate) const ROWS: &str = "#rows";

pub(crate) fn is_tag_prefix(prefix: &str) -> bool {
    prefix.ends_with(":#tag:")
}

/// `prefix`, and then the prefixes of the neighbouring versions, which may be running beside it
/// during a deploy. No version and `version = 0` both count as 0.
pub(crate) fn with_neighbours(prefix: &str) -> Vec<Arc<str>> {
    let mut parts = prefix.split(':');
    let namespace = parts.next().unwrap_or_default();
    let name = parts.next().unwrap_or_default();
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

/// A key that all versions of the cache under `prefix` share.
fn key_about(prefix: &str, scope: &str) -> String {
    let mut parts = prefix.split(':');
    format!("{}:{scope}:{}", parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}

pub(crate) fn generation_key(prefix: &str) -> String {
    key_about(prefix, GENERATIONS)
}

/// The key of the Bloom filter of the cache under `prefix`. The braces keep a filter's keys in one
/// Cluster slot. A filter of unhashed keys would reject every hashed one.
pub(crate) fn filter_key(prefix: &str, is_hashed: bool) -> String {
    let mut parts = prefix.split(':');
    let (namespace, name) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    format!("{namespace}:#bloom:{{{name}}}{}", if is_hashed { ":sha256" } else { "" })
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
    /// Whether no process stores its values there.
    pub is_local_only: bool,
    pub counters: Counters,
    pub signer: Arc<Signer>,
    pub generation: KnownGeneration,
    /// When an invalidation may next look for entries with another signature.
    pub next_signature_check: AtomicTime,
    /// It stands for a cache that is known only from a notice.
    pub is_replayed: bool,
}

impl Scope {
    pub fn new(namespace: &str, name: &str, version: Option<u32>, in_backend: bool) -> Self {
        let prefix = prefix_of(namespace, name, version);
        Self {
            versions: with_neighbours(&prefix),
            prefix: prefix.into(),
            filter_key: None,
            in_backend,
            is_local_only: false,
            counters: Counters::default(),
            signer: Arc::default(),
            generation: KnownGeneration::default(),
            next_signature_check: AtomicTime::default(),
            is_replayed: false,
        }
    }

    /// One version of a cache, which may have a Bloom filter.
    pub fn replayed(prefix: Arc<str>, is_hashed: bool) -> Self {
        Self {
            versions: vec![Arc::clone(&prefix)],
            filter_key: (!is_tag_prefix(&prefix)).then(|| filter_key(&prefix, is_hashed)),
            is_replayed: true,
            prefix,
            ..Self::new("", "", None, true)
        }
    }

    /// The same cache in another namespace.
    pub fn moved_to(&self, namespace: &str, in_backend: bool) -> Self {
        let moved =
            |key: &str| format!("{namespace}:{}", key.split_once(':').unwrap_or_default().1);
        let prefix = moved(&self.prefix);
        Self {
            versions: with_neighbours(&prefix),
            prefix: prefix.into(),
            filter_key: self.filter_key.as_deref().map(moved),
            is_local_only: self.is_local_only,
            signer: Arc::clone(&self.signer),
            ..Self::new(namespace, "", None, in_backend)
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
        Some((filter_key, key.without_partition().as_ref().with_text(FilterHash::of)))
    }
}

/// What an invalidation does within a scope.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Remove(Key),
    Expire(Key),
    Clear,
    /// As `Remove`, but a value that was put stays. It is for repeats, which nobody has asked for.
    RemoveLoaded(Key),
    /// The same for `Clear`. The Bloom filter stays too.
    ClearLoaded,
    /// Ends the absences that were loaded, and unbuilds the Bloom filter.
    ClearAbsences,
}

impl Action {
    pub fn key(&self) -> Option<&Key> {
        match self {
            Self::Remove(key) | Self::Expire(key) | Self::RemoveLoaded(key) => Some(key),
            Self::Clear | Self::ClearLoaded | Self::ClearAbsences => None,
        }
    }

    pub fn spares_puts(&self) -> bool {
        matches!(self, Self::RemoveLoaded(_) | Self::ClearLoaded | Self::ClearAbsences)
    }

    /// For a notice that is about all versions of a cache: what they all start with, and the action.
    pub fn on_all_versions(notice: &Notice) -> Option<(String, Self)> {
        let (namespace, rest) = notice.address().split_once(':')?;
        let (action, name) = match rest.split_once(':')? {
            _ if notice.change != Change::Invalidated => return None,
            (GENERATIONS, name) => (Self::ClearLoaded, name),
            (ABSENCES, name) => (Self::ClearAbsences, name),
            _ => return None,
        };
        // An anchor may follow the name.
        Some((prefix_of(namespace, name.split('{').next()?, None), action))
    }

    /// For any other notice: the prefix that it names, and the action.
    pub fn of_notice(notice: &Notice) -> Option<(String, Self)> {
        let (prefix, key) = Scope::split(notice.address())?;
        let action = match notice.change {
            Change::Invalidated if notice.address() != notice.key => {
                Self::RemoveLoaded(key.to_key())
            }
            Change::Invalidated => Self::Remove(key.to_key()),
            Change::Expired if is_tag_prefix(prefix) => Self::RemoveLoaded(key.to_key()),
            Change::Expired => Self::Expire(key.to_key()),
            Change::Cleared => Self::Clear,
            Change::Settled => return None,
        };
        Some((prefix.to_owned(), action))
    }

    /// Logs that it is applied under `prefix`, at debug level.
    pub fn log(&self, prefix: &str, cause: Cause) {
        let name = prefix.split(':').nth(1).unwrap_or_default();
        let cache = if name.starts_with(UNNAMED) { UNNAMED } else { name };
        let key = self.key().map(|key| secrets::shown(prefix, key.as_ref()));
        let what = match (cause, self) {
            (Cause::Dependency, Self::Expire(_)) => {
                "expired the entries that were computed from this"
            }
            (Cause::Dependency, _) => "invalidated the entries that were computed from this",
            (Cause::Gap, _) => "invalidated every local copy",
            (_, Self::Remove(_) | Self::RemoveLoaded(_)) => "invalidated",
            (_, Self::Expire(_)) => "expired",
            (_, Self::Clear) => "invalidated every key",
            (_, Self::ClearLoaded) => "invalidated every key that was loaded",
            (_, Self::ClearAbsences) => "invalidated every absence",
        };
        match name == TAGS {
            true => {
                tracing::debug!(tag = key.map(|it| it.unescaped()), %cause, "{what}")
            }
            false => {
                tracing::debug!(cache, key = key.map(tracing::field::display), %cause, "{what}")
            }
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
        match &self.action {
            Action::Remove(key) | Action::Expire(key) | Action::RemoveLoaded(key) => {
                self.scope.whole_key(key)
            }
            Action::Clear => self.scope.prefix.to_string(),
            Action::ClearLoaded => generation_key(&self.scope.prefix),
            Action::ClearAbsences => key_about(&self.scope.prefix, ABSENCES),
        }
    }

    pub fn is_tag(&self) -> bool {
        is_tag_prefix(&self.scope.prefix)
    }

    /// Logs that this process has made it.
    pub fn log(&self) {
        self.action.log(&self.scope.prefix, if self.is_tag() { Cause::Tag } else { Cause::Key });
    }

    /// How its notice names it.
    pub fn change(&self) -> Change {
        match self.action {
            Action::Clear => Change::Cleared,
            Action::Expire(_) => Change::Expired,
            // A tag's expiry ends what was loaded. A value that was put rests only on its token.
            Action::RemoveLoaded(_) if self.is_tag() => Change::Expired,
            _ => Change::Invalidated,
        }
    }

    /// The same, less what would end a value that has been put since.
    pub fn sparing_puts(mut self) -> Self {
        self.action = match self.action {
            Action::Remove(key) | Action::Expire(key) => Action::RemoveLoaded(key),
            Action::Clear if !self.is_tag() => Action::ClearLoaded,
            other => other,
        };
        self
    }

    /// Takes the place of an earlier invalidation at the same address, without weakening it.
    pub fn absorb(&mut self, earlier: &Self) {
        if let Some(key) = self.action.key().filter(|_| self.action != earlier.action) {
            self.action = Action::Remove(key.clone());
        }
    }
}
