//! The right to store in the backend, with what was learnt while claiming it.

use std::sync::Arc;

use super::check::Checked;
use crate::backend::TagVersion;
use crate::generation::Generation;
use crate::remote::HeldLease;

/// Dropping it gives the lease back.
pub(crate) struct LeaseGuard {
    pub held: HeldLease,
    /// The tokens of the key's tags from before the load.
    pub tag_tokens: Vec<TagVersion>,
    pub(super) generation: Generation,
    /// The last record's dependencies. While those are watched, this process knows how old their
    /// tokens are, and the new value is likely to have the same ones.
    pub(super) _earlier: Vec<Arc<Checked>>,
    /// Whether the last load left a hint, and so has made the tokens that this one needs.
    pub follows_hint: bool,
}
