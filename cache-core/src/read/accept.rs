//! Which entries and loads answer a caller.

use std::sync::Arc;

use crate::clock::Time;
use crate::deps::Serial;
use crate::engine::Outcome;
use crate::entry::Entry;
use crate::reload::Planned;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Accept {
    Fresh,
    /// A stale entry too, which it will have reloaded.
    Stale,
    /// A fresh one other than the one that `refresh_ahead` is to reload.
    Successor(Planned),
    /// No entry, but only a load that begins after this event. It is a refresh.
    LoadAfter(Serial),
    /// Only its own load, which stores nothing. It bypasses the cache.
    Nothing,
}

impl Accept {
    #[inline]
    pub fn allows(self, entry: &Entry, now: Time) -> bool {
        match self {
            _ if !entry.validity().has_current_rows() => false,
            Self::Fresh => entry.is_fresh(now),
            Self::Stale => entry.is_kept(now),
            Self::Successor(planned) => entry.is_fresh(now) && !planned.is_for(&entry.meta),
            Self::LoadAfter(_) | Self::Nothing => false,
        }
    }

    #[inline]
    pub fn is_refresh(self) -> bool {
        matches!(self, Self::LoadAfter(_))
    }

    #[inline]
    pub fn takes_stale(self) -> bool {
        matches!(self, Self::Stale)
    }

    /// Whether another caller's load won't do. If that is a refresh, it began at `refresh`.
    pub(super) fn excludes_load(self, refresh: Option<Serial>) -> bool {
        matches!(self, Self::LoadAfter(asked) if refresh < Some(asked))
    }

    /// The outcome for an entry that it allows. One that was allowed as fresh counts as fresh, even if
    /// another thread has expired it since: a load around the call must then be fenced, and not merely
    /// made provisional.
    #[inline]
    pub(super) fn outcome(self, entry: Arc<Entry>, now: Time) -> Outcome {
        match self.takes_stale() && !entry.is_fresh(now) {
            true => Outcome::Stale(entry),
            false => Outcome::Fresh(entry),
        }
    }
}
