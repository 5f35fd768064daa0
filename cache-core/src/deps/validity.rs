//! All that must hold for an entry to be served, beyond its key and its lifetime.

use std::sync::Arc;
use std::time::Duration;

use super::graph::Dependencies;
use crate::clock::{AtomicTime, Time};
use crate::key::FunctionId;
use crate::scope::Cause;

/// Most entries have neither part.
#[derive(Default)]
pub(crate) struct Validity {
    pub dependencies: Option<Arc<Dependencies>>,
    pub details: Option<Box<Details>>,
}

#[derive(Default)]
pub(crate) struct Details {
    /// Tells apart the callers whose keys encode alike.
    pub digest: Option<u64>,
    /// Tells apart the functions that share a cache.
    pub function: FunctionId,
    /// The `ttl_from` deadline of its value or of an input. What is computed from it ends then too.
    pub deadline: Option<Time>,
    /// For a value that no record tells the age of: it is no older than this.
    pub began_at: Time,
    pub usage: Usage,
}

/// What `idle` and `refresh_ahead` know of one entry's reads.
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

impl Validity {
    pub const NONE: Self = Self { dependencies: None, details: None };

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.dependencies.is_none() && self.details.is_none()
    }

    pub fn details_mut(&mut self) -> &mut Details {
        self.details.get_or_insert_default()
    }

    pub fn digest(&self) -> Option<u64> {
        self.details.as_ref()?.digest
    }

    pub fn function(&self) -> FunctionId {
        self.details.as_ref().map_or(FunctionId::OWNER, |details| details.function)
    }

    pub fn deadline(&self) -> Option<Time> {
        self.details.as_ref()?.deadline
    }

    #[inline]
    pub fn idle_until(&self) -> Time {
        self.details.as_ref().map_or(Time::NEVER, |details| details.usage.idle_until.get())
    }

    /// Whether its value is for a caller with this digest. Where either has none, it is.
    pub fn is_for(&self, digest: Option<u64>) -> bool {
        self.digest().zip(digest).is_none_or(|(own, other)| own == other)
    }

    #[inline]
    pub fn is_invalidated(&self) -> bool {
        self.dependencies.as_ref().is_some_and(|it| it.invalidated().is_some())
    }

    /// What has invalidated it, if anything has.
    pub fn invalidated_by(&self) -> Option<Cause> {
        let dependencies = self.dependencies.as_ref().filter(|_| self.is_invalidated())?;
        let by_tag = dependencies.declared_tags().is_some_and(|tags| tags.has_changed());
        Some(if by_tag { Cause::Tag } else { Cause::Dependency })
    }

    /// When something that it was computed from was expired.
    #[inline]
    pub fn input_expired_at(&self) -> Option<Time> {
        Some(self.dependencies.as_ref()?.expired()?.time)
    }

    /// For how long a database that it was read from has been silent past its `max_lag`, if one has.
    #[inline]
    pub fn lapsed_for(&self) -> Option<Duration> {
        self.dependencies.as_ref().filter(|it| it.follows_rows())?.lapsed_for()
    }

    /// Whether its rows are heard of and unchanged. It asks in that order, since the poll that ends a
    /// lapse may just have found a change from long ago.
    #[inline]
    pub fn has_current_rows(&self) -> bool {
        let following = self.dependencies.as_ref().filter(|it| it.follows_rows());
        following.is_none_or(|it| it.lapsed_for().is_none() && it.invalidated().is_none())
    }

    #[inline]
    pub fn is_provisional(&self) -> bool {
        self.dependencies.as_ref().is_some_and(|it| it.is_provisional())
    }
}
