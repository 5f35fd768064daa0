//! What a backend knows of a tag. The token of a key that other entries depend on is a tag too.

use std::time::Duration;

use super::cell::Token;

/// A tag as it is now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TagState {
    /// It lasts until the tag is invalidated.
    pub token: Token,
    /// Changes each time the tag is expired, and is 0 before the first.
    pub expiry: u64,
    /// How long ago the token was made or last expired. It may be understated, down to zero.
    pub age: Duration,
}

/// One part of [`Backend::invalidate_all`](super::Backend::invalidate_all).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fence {
    /// The cell's key, or `None` if only the tag is to be invalidated.
    pub cell: Option<String>,
    /// The key of the tag that stands for it. On a Redis Cluster the two share a slot.
    pub tag: String,
}

/// A [`TagState`] without its age: what a record remembers of a dependency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TagVersion {
    pub token: Token,
    pub expiry: u64,
}

impl TagState {
    /// A tag that was never expired, and whose age is unknown.
    pub fn new(token: Token) -> Self {
        Self { token, expiry: 0, age: Duration::ZERO }
    }

    pub(crate) fn version(self) -> TagVersion {
        TagVersion { token: self.token, expiry: self.expiry }
    }
}
