//! Which entries and loads answer a request.

use crate::clock::Time;
use crate::deps::Serial;
use crate::entry::Meta;
use crate::reload::Planned;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Want {
    Fresh,
    /// A fresh one that has taken the place of the one that `refresh_ahead` is to reload.
    Replacing(Planned),
    /// A stale one too.
    Kept,
    /// None: only a load that begins after this event will do.
    Refresh(Serial),
}

impl Want {
    pub fn is_met_by(self, meta: &Meta, now: Time) -> bool {
        match self {
            Self::Fresh => meta.is_fresh(now),
            Self::Replacing(planned) => meta.is_fresh(now) && !planned.is_for(meta),
            Self::Kept => meta.is_kept(now),
            Self::Refresh(_) => false,
        }
    }

    /// Whether another caller's load won't do. If that is a refresh, it began at `refresh`.
    pub fn excludes_load(self, refresh: Option<Serial>) -> bool {
        matches!(self, Self::Refresh(asked) if refresh < Some(asked))
    }
}
