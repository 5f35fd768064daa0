//! The types that a result passes through, in order: [`Outcome`], [`Decision`] and [`Step`].

use std::sync::Arc;

use crate::entry::Entry;
use crate::error::Refusal;
use crate::hooks::SharedError;

/// An answer that needs no load by the caller who gets it. A flight's leader gives one to its
/// waiters.
#[derive(Clone)]
pub(crate) enum Outcome {
    /// Return this value.
    Fresh(Arc<Entry>),
    /// Return this value, and have it reloaded.
    Stale(Arc<Entry>),
    /// Return `None`: the Bloom filter has never seen the key.
    Filtered,
    /// The load gave an error. Return the stale value, or else a clone of the error, or else the
    /// fallback if it is a failure. With none of these, try again.
    Failed { error: Option<SharedError>, is_failure: bool, stale: Option<Arc<Entry>> },
    /// Return the stale value, or else the fallback. With neither, try again.
    Refused(Refusal, Option<Arc<Entry>>),
}

impl Outcome {
    pub fn entry(&self) -> Option<&Arc<Entry>> {
        match self {
            Self::Fresh(entry) | Self::Stale(entry) => Some(entry),
            Self::Filtered | Self::Failed { .. } | Self::Refused(..) => None,
        }
    }
}

/// What a caller is to do about one key.
pub(crate) enum Decision {
    Answer(Outcome),
    /// Run the body.
    Load,
    /// Another caller or process is loading, and this one asked not to wait.
    Busy,
}

/// What generated code does next, in the function's own types.
pub enum Step<T, R, L> {
    /// Return this.
    Done(T),
    /// Return the fallback's result.
    Refused(R),
    /// Hand over the body, to be run now or in the background. For a batch, `L` is its keys.
    Run(L),
}

impl<T, R, L> Step<T, R, L> {
    pub(super) fn map<U>(self, convert: impl FnOnce(T) -> U) -> Step<U, R, L> {
        match self {
            Self::Done(result) => Step::Done(convert(result)),
            Self::Refused(fallback) => Step::Refused(fallback),
            Self::Run(keys) => Step::Run(keys),
        }
    }
}
