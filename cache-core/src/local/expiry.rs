//! Which of a shard's entries expire next, so that they can be dropped on time.
//!
//! A queue of every deadline would cost each store time and memory, mostly for entries that are
//! evicted first. So only the deadlines before a **horizon** are listed. When the horizon comes,
//! the sweeper scans the shard and lists the next ones.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::table::EntryId;
use crate::clock::Time;

/// A scan lists this share of the entries, so that each expiry pays for this many visits at most.
const SHARE_LISTED: usize = 16;
const FEWEST_LISTED: usize = 64;

pub(super) type Deadline = (Time, EntryId);

pub(super) struct Expiry {
    /// Has every entry that ends before the horizon, and some that are gone.
    listed: BinaryHeap<Reverse<Deadline>>,
    horizon: Time,
}

impl Default for Expiry {
    fn default() -> Self {
        Self { listed: BinaryHeap::new(), horizon: Time::NEVER }
    }
}

impl Expiry {
    /// When an entry expires or a scan is needed, whichever is first.
    #[inline]
    pub fn next_due(&self) -> Time {
        self.listed.peek().map_or(Time::NEVER, |Reverse((time, _))| *time).min(self.horizon)
    }

    /// Notes an entry's deadline, in a shard of that many `entries`.
    #[inline]
    pub fn add(&mut self, (time, id): Deadline, entries: usize) {
        if time >= self.horizon {
            return;
        }
        match self.listed.len() < 2 * (entries / SHARE_LISTED + FEWEST_LISTED) {
            true => self.listed.push(Reverse((time, id))),
            false => self.horizon = time,
        }
    }

    /// True if the shard is to be scanned now. Deadlines that are added meanwhile are kept.
    pub fn restart_if_past_horizon(&mut self, now: Time) -> bool {
        let is_past = self.horizon <= now;
        if is_past {
            *self = Self::default();
        }
        is_past
    }

    /// Lists the result of [`earliest`].
    pub fn add_scanned(&mut self, deadlines: Vec<Deadline>, horizon: Time) {
        self.horizon = self.horizon.min(horizon);
        self.listed.extend(deadlines.into_iter().map(Reverse));
    }

    pub fn pop_due(&mut self, now: Time) -> Option<EntryId> {
        if self.listed.peek().is_some_and(|Reverse((time, _))| *time <= now) {
            return self.listed.pop().map(|Reverse((_, id))| id);
        }
        self.listed.shrink_to(self.listed.len() * 2);
        None
    }
}

/// Of a shard's deadlines, those that have passed and the next few, with the first that is left.
pub(super) fn earliest(mut deadlines: Vec<Deadline>, now: Time) -> (Vec<Deadline>, Time) {
    deadlines.retain(|(time, _)| *time < Time::NEVER);
    let passed = deadlines.iter().filter(|(time, _)| *time <= now).count();
    let count = passed + deadlines.len() / SHARE_LISTED + 1;
    if count >= deadlines.len() {
        return (deadlines, Time::NEVER);
    }
    let (_, &mut (horizon, _), _) = deadlines.select_nth_unstable(count);
    deadlines.truncate(count);
    (deadlines, horizon)
}
