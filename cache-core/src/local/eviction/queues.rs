//! One shard's eviction order: the queues of S3-FIFO (Yang et al., SOSP 2023), with a rule for
//! returning keys after LIRS (Jiang and Zhang, SIGMETRICS 2002).
//!
//! A new key enters the **small** queue. If it is read before it reaches the front, it moves to the
//! **main** one. Otherwise it is evicted, so a scan pushes out no key in use. In the main queue a
//! key goes round once more for each read, up to three. An evicted key leaves a **ghost**.
//!
//! A key at the front of the main queue is evicted if it went unread for a lap of that queue. So a
//! key that returns deserves its place only if it was away for less than a lap. In a loop over more
//! keys than fit, none was. The main queue then keeps the part of the loop that it has, where LRU
//! would evict each key just before its turn. When that part is no longer read, the main queue
//! stops going round, and the keys that are now in use get in.
//!
//! Ghosts also tune two things. A key that returns soon shows that its queue was too short, so that
//! queue grows at the other's cost. And if most keys evicted from the main queue return, replacing
//! them gained nothing, so a key must return sooner to get in.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use super::ghosts::{Exit, Fixed, Ghosts, History, ONE, divide};
use crate::entry::Marks;
use crate::local::table::EntryId;

/// Ten bytes of ghosts, and an id with its share of the stale ones and of spare room.
pub const BYTES_PER_ENTRY: u64 = 16;

const MOST_READS: u8 = 3;

/// The values of `Marks::queue`.
const SMALL: u8 = 0;
const MAIN: u8 = 1;

/// The small queue's share of the weight: at first and at least, and at most.
const LEAST_SHARE: Fixed = fixed(0.005);
const MOST_SHARE: Fixed = fixed(0.9);
/// With a share below this, a key leaves the small queue so soon that a read there is likely part
/// of the work that loaded it. It then needs `MOST_READS` to move to the main queue.
const TINY_SHARE: Fixed = fixed(0.03);

/// A ghost younger than this moves the border between the queues by `BIG_STEP` entries. One with an
/// age below 1 moves it by `SMALL_STEP`.
const JUST_EVICTED: Fixed = fixed(0.1);
const BIG_STEP: Fixed = fixed(2.0);
const SMALL_STEP: Fixed = fixed(0.25);
/// What the main queue gains for each entry that was read there.
const STEP_FOR_READ: Fixed = fixed(0.02);

/// The bounds of `Queues::laps_allowed`. A key that took a whole lap would be evicted too early.
const FEWEST_LAPS: Fixed = fixed(0.1);
const MOST_LAPS: Fixed = fixed(0.85);
/// `laps_allowed` changes by these, over the number of entries, when the main queue evicts a key
/// and when that key returns. So it falls once more than half return.
const LAPS_FOR_EVICTION: Fixed = fixed(1.0);
const LAPS_FOR_RETURN: Fixed = fixed(2.0);
/// It also rises for each key that is turned away, or a new loop could take very long to get in.
const LAPS_FOR_REFUSAL: Fixed = fixed(0.25);

#[derive(Default)]
struct Queue {
    /// Oldest first, with stale ids among them.
    ids: VecDeque<EntryId>,
    /// Of the live entries whose marks name this queue.
    weight: u64,
}

impl Queue {
    fn roomy_len(&self) -> usize {
        self.ids.len() + self.ids.len() / 4 + 4
    }

    fn shrink(&mut self) {
        self.ids.shrink_to(self.roomy_len());
    }
}

pub(crate) struct Queues {
    small: Queue,
    main: Queue,
    len: usize,
    ghosts: Ghosts,
    /// The share of the weight above which the small queue is the one to evict from.
    small_share: Fixed,
    /// A key that returns within this many laps of the main queue goes there.
    laps_allowed: Fixed,
    /// How many entries the last eviction left, or 0 while the cache has room: before its first
    /// eviction, and after half of its entries were removed.
    len_when_full: usize,
}

impl Default for Queues {
    fn default() -> Self {
        Self {
            small: Queue::default(),
            main: Queue::default(),
            len: 0,
            ghosts: Ghosts::default(),
            small_share: LEAST_SHARE,
            laps_allowed: MOST_LAPS,
            len_when_full: 0,
        }
    }
}

impl Queues {
    #[inline]
    pub fn note_read(marks: &Marks) {
        // A hot key stays at the most, and so is not written to. A lost count does no harm.
        let reads = marks.reads.load(Relaxed);
        if reads < MOST_READS {
            marks.reads.store(reads + 1, Relaxed);
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn weight(&self) -> u64 {
        self.small.weight + self.main.weight
    }

    /// Admits a new key whose value was put. That may be the only copy, so it could never return to
    /// show that it was evicted too early.
    pub fn add_to_main(&mut self, id: EntryId, marks: &Marks, weight: u64) {
        self.len += 1;
        self.push(MAIN, id, marks, weight);
    }

    /// Admits a new key, once there is room for it.
    #[inline]
    pub fn add(&mut self, id: EntryId, marks: &Marks, weight: u64) {
        self.len += 1;
        let has_earned_main = self.ghosts.take(id.hash()).is_some_and(|it| self.note_return(it));
        // While there is room the main queue takes every key, so it holds a loop's first pass.
        let queue = if has_earned_main || self.len_when_full == 0 { MAIN } else { SMALL };
        self.push(queue, id, marks, weight);
    }

    /// Gives a reloaded key's new entry the place of its old one. The reload counts as a read.
    pub fn replace(&mut self, old: &Marks, old_weight: u64, new: &Marks, weight: u64) {
        let queue = old.queue.load(Relaxed);
        new.queue.store(queue, Relaxed);
        new.reads.store(old.reads.load(Relaxed), Relaxed);
        Self::note_read(new);
        let queue = self.queue(queue);
        queue.weight = queue.weight - old_weight + weight;
    }

    /// Takes out an entry that was invalidated or has expired. Its id stays in a queue, stale.
    pub fn remove(&mut self, id: EntryId, marks: &Marks, weight: u64) {
        let queue = marks.queue.load(Relaxed);
        self.queue(queue).weight -= weight;
        self.len -= 1;
        if self.len <= self.len_when_full / 2 {
            self.len_when_full = 0;
            self.ghosts = Ghosts::default();
        }
        let was_in_use = queue == MAIN || marks.reads.load(Relaxed) > 0;
        // In a cache with room, it will return to the main queue without a ghost.
        if was_in_use && self.len_when_full > 0 {
            self.ghosts.add(id.hash(), Exit::Removed, self.len);
        }
    }

    /// Looks at one candidate, and returns its id if it is to be evicted. `find` gives an entry's
    /// marks and weight, or `None` for a stale id. With `must_evict`, reads don't save it.
    #[inline]
    pub fn step<'e>(
        &mut self,
        must_evict: bool,
        find: impl FnOnce(EntryId) -> Option<(&'e Marks, u64)>,
    ) -> Option<EntryId> {
        let id = self.pop()?;
        let (marks, weight) = find(id)?;
        // A stale id may equal a live one, so the entry need not belong to the queue it came from.
        let queue = marks.queue.load(Relaxed);
        self.queue(queue).weight -= weight;

        let reads = marks.reads.load(Relaxed);
        let is_in_tiny_queue = queue == SMALL && self.small_share < TINY_SHARE;
        let reads_needed = if is_in_tiny_queue { MOST_READS } else { 1 };
        if reads >= reads_needed && !must_evict {
            if queue == MAIN {
                self.grow_main(STEP_FOR_READ);
            }
            marks.reads.store(if queue == MAIN { reads - 1 } else { 0 }, Relaxed);
            self.push(MAIN, id, marks, weight);
            return None;
        }

        if queue == MAIN {
            self.allow_more_laps(LAPS_FOR_EVICTION);
        }
        self.len -= 1;
        self.len_when_full = self.len;
        let exit = if queue == MAIN { Exit::EvictedFromMain } else { Exit::EvictedFromSmall };
        self.ghosts.add(id.hash(), exit, self.len);
        Some(id)
    }

    /// Drops the stale ids, once they outnumber the live ones.
    pub fn compact(&mut self, is_live: impl Fn(EntryId) -> bool) {
        if self.small.ids.len() + self.main.ids.len() <= 2 * self.len {
            return;
        }
        for queue in [&mut self.small, &mut self.main] {
            queue.ids.retain(|id| is_live(*id));
            queue.shrink();
        }
    }

    /// Learns from a key that has returned, and tells whether it belongs in the main queue.
    #[inline]
    fn note_return(&mut self, history: History) -> bool {
        let step = match history.age {
            age if age < JUST_EVICTED => BIG_STEP,
            age if age < ONE => SMALL_STEP,
            _ => 0,
        };
        match history.exit {
            Exit::EvictedFromSmall if history.laps >= self.laps_allowed => {
                self.allow_more_laps(LAPS_FOR_REFUSAL);
                false
            }
            Exit::EvictedFromSmall => {
                self.small_share = (self.small_share + divide(step, self.len)).min(MOST_SHARE);
                true
            }
            Exit::EvictedFromMain => {
                self.grow_main(step);
                let laps = self.laps_allowed.saturating_sub(divide(LAPS_FOR_RETURN, self.len));
                self.laps_allowed = laps.max(FEWEST_LAPS);
                false
            }
            Exit::Removed => true,
        }
    }

    #[inline]
    fn allow_more_laps(&mut self, laps: Fixed) {
        self.laps_allowed = (self.laps_allowed + divide(laps, self.len)).min(MOST_LAPS);
    }

    #[inline]
    fn grow_main(&mut self, entries: Fixed) {
        let share = self.small_share.saturating_sub(divide(entries, self.len));
        self.small_share = share.max(LEAST_SHARE);
    }

    #[inline]
    fn queue(&mut self, queue: u8) -> &mut Queue {
        if queue == MAIN { &mut self.main } else { &mut self.small }
    }

    #[inline]
    fn pop(&mut self) -> Option<EntryId> {
        let is_small_full = self.small.weight > part(self.weight(), self.small_share);
        if is_small_full && let Some(id) = self.small.ids.pop_front() {
            return Some(id);
        }
        self.main.ids.pop_front().or_else(|| self.small.ids.pop_front())
    }

    #[inline(always)]
    fn push(&mut self, to: u8, id: EntryId, marks: &Marks, weight: u64) {
        marks.queue.store(to, Relaxed);
        if to == MAIN {
            // A lap is the length that the queue should have, or an emptied one could never refill.
            self.ghosts.advance_main(part(self.len as u64, ONE - self.small_share) as usize);
        }
        if self.queue(to).ids.len() == self.queue(to).ids.capacity() {
            self.make_room_in(to);
        }
        let queue = self.queue(to);
        queue.ids.push_back(id);
        queue.weight += weight;
    }

    /// Grows a queue by a quarter, and takes back what the other no longer needs.
    #[cold]
    fn make_room_in(&mut self, queue: u8) {
        self.small.shrink();
        self.main.shrink();
        let queue = self.queue(queue);
        queue.ids.reserve_exact(queue.roomy_len() - queue.ids.len());
    }
}

const fn fixed(number: f64) -> Fixed {
    (number * ONE as f64) as Fixed
}

#[inline]
fn part(whole: u64, share: Fixed) -> u64 {
    (u128::from(whole) * u128::from(share) / u128::from(ONE)) as u64
}

#[cfg(test)]
mod tests;
