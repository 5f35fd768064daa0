//! The right to store in the backend, with what was learnt while claiming it.

use std::sync::Arc;

use tokio::sync::OnceCell;

use super::standing::Checked;
use super::vouch::Vouched;
use crate::backend::TagVersion;
use crate::generation::Generation;
use crate::remote::HeldLease;

pub(super) struct Grant {
    pub held: HeldLease,
    /// The tokens of the key's tags from before the load.
    pub tag_tokens: Vec<TagVersion>,
    pub generation: Generation,
    /// Keeps alive what the flags of the last record's dependencies know of their tokens.
    pub _earlier: Option<Arc<Checked>>,
    /// Whether the last load left a hint, and so has made the tokens that this one needs.
    pub follows_hint: bool,
    /// Set after a load that has dependencies.
    pub vouching: Option<Arc<Vouching>>,
}

/// The keys of one load have the same dependencies, so the first to be stored asks for them all.
pub(super) struct Vouching {
    pub keys: usize,
    pub answer: OnceCell<Vouched>,
}
