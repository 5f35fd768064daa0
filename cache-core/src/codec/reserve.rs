//! How `idle` is stored. A record's own lifetime ends when it goes idle, so that the backend drops it
//! then. The rest of its `ttl` is held in reserve, and reads move that back into the record.

use std::fmt;
use std::time::Duration;

use crate::backend::Record;

/// What was cut off a record's `fresh_for` and `keep_for`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Reserve {
    fresh_for: Duration,
    keep_for: Duration,
}

impl Reserve {
    pub(super) const NOTHING: Self = Self { fresh_for: Duration::ZERO, keep_for: Duration::ZERO };

    /// Shortens the record's life to `idle_for`, and returns what was cut off. `None` if its life
    /// is no longer than that.
    pub fn cut_from(record: &mut Record, idle_for: Duration) -> Option<Self> {
        let cut = |span: &mut Duration| {
            std::mem::replace(span, idle_for.min(*span)).saturating_sub(idle_for)
        };
        (idle_for < record.keep_for).then(|| Self {
            fresh_for: cut(&mut record.fresh_for),
            keep_for: cut(&mut record.keep_for),
        })
    }

    /// Undoes the cut. A record that is stale with fresh time in reserve was expired by hand, and the
    /// reserve no longer applies.
    pub fn give_back(self, record: &mut Record) {
        if !record.fresh_for.is_zero() || self.fresh_for.is_zero() {
            record.fresh_for = record.fresh_for.saturating_add(self.fresh_for);
            record.keep_for = record.keep_for.saturating_add(self.keep_for);
        }
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let span = |millis: &str| match millis {
            "forever" => Some(Duration::MAX),
            _ => millis.parse().ok().map(Duration::from_millis),
        };
        let (fresh_for, keep_for) = text.split_once(',')?;
        Some(Self { fresh_for: span(fresh_for)?, keep_for: span(keep_for)? })
    }
}

impl fmt::Display for Reserve {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let millis = |span: Duration| {
            u64::try_from(span.as_millis()).map_or("forever".to_owned(), |it| it.to_string())
        };
        write!(formatter, "{},{}", millis(self.fresh_for), millis(self.keep_for))
    }
}
