//! The types that a result passes through, in order: [`Outcome`], [`Decision`] and [`Step`].

use std::sync::Arc;

use crate::clock::Time;
use crate::deps::{Basis, Moment, Serial};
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
    Failed {
        error: Option<SharedError>,
        is_failure: bool,
        stale: Option<Arc<Entry>>,
        load: Arc<Loaded>,
    },
    /// Return the stale value, or else the fallback. With neither, try again.
    Refused(Refusal, Option<Arc<Entry>>),
}

/// What a load's result rests on.
pub(crate) struct Loaded {
    pub began: Moment,
    pub basis: Option<Arc<Basis>>,
    /// The short form of its lease's token, or 0.
    pub record: u32,
    pub has_failed: bool,
    /// The `ttl_from` deadline of its value, once that is known.
    pub deadline: Time,
}

impl Outcome {
    /// Whether it rests on something that had been invalidated or expired by then. A flight may learn
    /// of that only after a caller has joined it.
    pub fn was_overtaken_by(&self, serial: Serial) -> bool {
        let basis = match self {
            Self::Fresh(entry) | Self::Stale(entry) => entry.meta.basis.as_deref(),
            Self::Failed { load, .. } => load.basis.as_deref(),
            Self::Filtered | Self::Refused(..) => None,
        };
        basis.is_some_and(|basis| {
            let expired = basis.expired().filter(|_| !matches!(self, Self::Stale(_)));
            basis.invalidated().into_iter().chain(expired.map(|it| it.0)).any(|it| it <= serial)
        })
    }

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
    /// `None` if the body is needed.
    pub(super) fn result(self) -> Option<Result<T, R>> {
        match self {
            Self::Done(output) => Some(Ok(output)),
            Self::Refused(fallback) => Some(Err(fallback)),
            Self::Run(_) => None,
        }
    }

    pub(super) fn map<U>(self, convert: impl FnOnce(T) -> U) -> Step<U, R, L> {
        match self {
            Self::Done(result) => Step::Done(convert(result)),
            Self::Refused(fallback) => Step::Refused(fallback),
            Self::Run(keys) => Step::Run(keys),
        }
    }
}
