//! All that must hold for an entry to be served, beyond its key and its lifetime. Most entries have
//! none.

use std::sync::Arc;

use super::flags::{Flag, Moment};
use super::lineage::{Evidence, Lineage, Proof};
use super::signal::Serial;
use crate::backend::TagVersion;
use crate::clock::{AtomicTime, Time};
use crate::key::FunctionId;
use crate::scope::Cause;

#[derive(Clone, Default)]
pub(crate) struct Basis {
    /// They are read on each hit, so that invalidating a tag takes constant time.
    pub tags: Vec<Arc<Flag>>,
    /// The tags' tokens from before the load, in the same order. Empty if the backend wasn't asked.
    pub tag_tokens: Vec<TagVersion>,
    pub lineage: Option<Arc<Lineage>>,
    /// Tells apart the callers whose keys encode alike.
    pub digest: Option<u64>,
    /// Tells apart the functions that share a cache.
    pub function: FunctionId,
    /// The `ttl_from` deadline of its value or of an input. What is computed from it ends then too.
    pub deadline: Option<Time>,
    /// The value is no older than this.
    pub began_at: Time,
    pub usage: Usage,
}

/// What `idle` and `refresh_ahead` know of one entry's reads.
#[derive(Clone)]
pub(crate) struct Usage {
    /// The first read from then on must be noted, and so leaves the fast path.
    pub note_at: AtomicTime,
    /// When the entry ends, unless it is read.
    pub idle_until: AtomicTime,
}

impl Default for Usage {
    fn default() -> Self {
        Self { note_at: Time::NEVER.into(), idle_until: Time::NEVER.into() }
    }
}

impl Basis {
    /// `basis` with a change. Where there is none yet, its value is no older than `began_at`.
    pub fn changed(
        basis: Option<&Self>,
        began_at: Time,
        change: impl FnOnce(&mut Self),
    ) -> Arc<Self> {
        let mut basis = basis.cloned().unwrap_or_else(|| Self { began_at, ..Self::default() });
        change(&mut basis);
        Arc::new(basis)
    }

    pub fn with_lineage(basis: Option<&Self>, lineage: &Arc<Lineage>, began_at: Time) -> Arc<Self> {
        Self::changed(basis, began_at, |it| it.lineage = Some(Arc::clone(lineage)))
    }

    pub fn function_of(basis: Option<&Self>) -> FunctionId {
        basis.map_or(FunctionId::OWNER, |basis| basis.function)
    }

    pub fn has_flags(&self) -> bool {
        !self.tags.is_empty() || self.lineage.is_some()
    }

    /// The first invalidation that reached it.
    #[inline]
    pub fn invalidated(&self) -> Option<Serial> {
        let of_lineage = self.lineage.as_ref().and_then(|it| it.signal.invalidated());
        self.tags.iter().filter_map(|tag| tag.signal.invalidated()).chain(of_lineage).min()
    }

    /// What has invalidated it, if anything has.
    pub fn invalidated_by(&self) -> Option<Cause> {
        let by_tag = self.tags.iter().any(|tag| tag.is_invalidated());
        self.invalidated().map(|_| if by_tag { Cause::Tag } else { Cause::Dependency })
    }

    /// The first `expire` that reached it.
    #[inline]
    pub fn expired(&self) -> Option<(Serial, Time)> {
        self.lineage.as_ref()?.signal.expired()
    }

    #[inline]
    pub fn has_changed(&self) -> bool {
        self.tags.iter().any(|tag| tag.signal.invalidated().is_some())
            || self.lineage.as_ref().is_some_and(|lineage| lineage.has_changed())
    }

    /// Whether its value is for a caller with this digest. Where either has none, it is.
    #[inline]
    pub fn is_for(&self, digest: impl FnOnce() -> Option<u64>) -> bool {
        self.digest.is_none_or(|own| digest().is_none_or(|other| other == own))
    }

    pub fn is_provisional(&self) -> bool {
        self.lineage.as_ref().is_some_and(|lineage| lineage.is_provisional())
    }

    /// Makes `outer` rest on all of this. Its value was current `as_of` then.
    pub fn pass_on(&self, outer: &Lineage, as_of: Moment, was_fresh: bool) {
        for (place, tag) in self.tags.iter().enumerate() {
            let proof = match self.tag_tokens.get(place) {
                Some(version) => Proof::Token(*version),
                None => Proof::AsOf(as_of, Evidence::None),
            };
            outer.add(tag, proof);
        }
        if let Some(lineage) = &self.lineage {
            outer.add_nested(lineage, was_fresh);
        }
    }
}
