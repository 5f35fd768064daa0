//! What a call gets if it doesn't load, and what a load tells the calls that get its result.

use std::sync::Arc;

use crate::clock::Time;
use crate::deps::{Dependencies, Moment, Serial};
use crate::entry::Entry;
use crate::error::Refusal;
use crate::hooks::SharedError;
use crate::rows::ChangeCount;

/// An answer with its type erased, so that a flight's leader can share it with its waiters.
#[derive(Clone)]
pub(crate) enum Outcome {
    /// Return this value.
    Fresh(Arc<Entry>),
    /// Return this value, and have it reloaded.
    Stale(Arc<Entry>),
    /// Return `None`: the Bloom filter has never seen the key.
    Filtered,
    /// Return the stale value, or else a clone of the error, or else the fallback if it counts as a
    /// failure. With none of these, try again.
    Failed(Arc<Failure>),
    /// Return the stale value, or else the fallback. With neither, try again.
    Refused(Refusal, Option<Arc<Entry>>),
}

/// One key's part in a load that gave an error, or was cancelled.
pub(crate) struct Failure {
    pub error: Option<SharedError>,
    pub stale: Option<Arc<Entry>>,
    pub load: LoadReport,
}

/// What one key's result depends on, for the loads around the calls that get it.
pub(crate) struct LoadReport {
    pub began: Moment,
    pub dependencies: Option<Arc<Dependencies>>,
    /// The `ttl_from` deadline of its value.
    pub deadline: Time,
    /// The short form of its lease's token, or 0.
    pub record: u32,
    /// False for an error that `failure_if` doesn't count.
    pub has_failed: bool,
    /// It may have seen rows that are not committed.
    pub is_private: bool,
}

impl Outcome {
    /// Whether it depends on something that had been invalidated or expired by then. A flight may
    /// learn of that only after a caller has joined it.
    pub fn was_overtaken_by(&self, serial: Serial) -> bool {
        self.dependencies().is_some_and(|dependencies| {
            let expired = dependencies.expired().filter(|_| !matches!(self, Self::Stale(_)));
            dependencies.invalidated().is_some_and(|it| it <= serial)
                || expired.is_some_and(|it| it.serial <= serial)
        })
    }

    /// Whether it was read from a database that was silent for too long, at any time since `count`.
    pub fn was_unheard_since(&self, count: ChangeCount) -> bool {
        self.dependencies().is_some_and(|it| it.has_lapsed_since(count))
    }

    fn dependencies(&self) -> Option<&Arc<Dependencies>> {
        match self {
            Self::Fresh(entry) | Self::Stale(entry) => entry.validity().dependencies.as_ref(),
            Self::Failed(failure) => failure.load.dependencies.as_ref(),
            Self::Filtered | Self::Refused(..) => None,
        }
    }

    pub fn entry(&self) -> Option<&Arc<Entry>> {
        match self {
            Self::Fresh(entry) | Self::Stale(entry) => Some(entry),
            Self::Filtered | Self::Failed(_) | Self::Refused(..) => None,
        }
    }
}
