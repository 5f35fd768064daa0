//! One shard's eviction order: the queues of S3-FIFO (Yang et al., SOSP 2023), with a rule for
//! returning keys after LIRS (Jiang and Zhang, SIGMETRICS 2002).
//!
//! A new key enters the **small** queue. If it is read before it reaches the front, it moves to the
//! **main** one. Otherwise it is evicted, so a scan pushes out no key in use. In the main queue a
//! key goes round once more for each read, up to three. An evicted key leaves a **ghost**.
//!
//! The small queue starts with all the room, and gives it up only as keys move to the main queue.
//! So keys that are never read leave in the order in which they came. But if many of them return
//! while the small queue still has that room, they are a loop, and FIFO would miss every key of it.
//! The small queue's keys then move to the main queue unread. The small queue always keeps enough
//! room for a new key to outlast a few misses.
//!
//! A key at the front of the main queue is evicted if it went unread for a lap of that queue. So a
//! key that returns deserves its place only if it was away for less than a lap. In a loop over more
//! keys than fit, none was. The main queue then keeps the part of the loop that it has, where LRU
//! would evict each key just before its turn. When that part is no longer read, the main queue
//! stops going round, and the keys that are now in use get in.
//!
//! Ghosts also tune two things. A key that returns shows that its queue was too short, so that
//! queue grows at the other's cost. And if many keys evicted from the main queue return, replacing
//! them gained little, so a key must return sooner to get in.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::ghosts::{Exit, Fixed, Ghosts, History, ONE};
use crate::entry::Marks;
use crate::local::table::EntryId;

/// Ten bytes of ghosts, and an id with its share of the stale ones and of spare room.
pub const BYTES_PER_ENTRY: u64 = 16;

const MOST_READS: u8 = 3;

/// The values of `Marks::queue`.
const SMALL: u8 = 0;
const MAIN: u8 = 1;

/// The small queue's share of the weight: at first, and at most.
const FIRST_SHARE: Fixed = ONE.div_ceil(10);
const MOST_SHARE: Fixed = fixed(0.9);
/// The share stays large enough for a new key to outlast this many misses, unless that would take
/// more than `FIRST_SHARE`.
const MISSES_TO_OUTLAST: u32 = 16;
/// With a share below this, a key leaves the small queue so soon that a read there is likely part
/// of the work that loaded it. It then needs `MOST_READS` to move to the main queue.
const TINY_SHARE: Fixed = fixed(0.02);

/// A ghost younger than this shows clearly that its queue was too short, so it counts far more.
const JUST_EVICTED: Fixed = fixed(0.1);

/// The bounds of `Queues::laps_allowed`. A key that took a whole lap would be evicted too early.
const FEWEST_LAPS: Fixed = fixed(0.3);
const MOST_LAPS: Fixed = fixed(0.85);

/// A `Queues::loop_score` above this shows a loop. It takes several keys, so one that was taken for
/// another is not enough.
const SCORE_OF_A_LOOP: u32 = 15;
/// A loop is kept only if the small queue holds this much more than its share. Otherwise keys that
/// were read have taken most of the room, and they are the better ones to keep.
const SPARE_SHARE: Fixed = fixed(0.25);

#[derive(Default)]
struct Queue {
    /// Oldest first, with stale ids among them.
    ids: VecDeque<EntryId>,
    /// Of the live entries whose marks name this queue.
    weight: u64,
}

impl Queue {
    fn is_at_capacity(&self) -> bool {
        self.ids.len() == self.ids.capacity()
    }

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
    least_share: Fixed,
    /// A key that returns within this many laps of the main queue goes there.
    laps_allowed: Fixed,
    /// It rises while more than a third of the misses are keys evicted from the small queue.
    loop_score: u32,
    /// True from when a loop is found until the small queue is down to its share.
    is_keeping_loop: bool,
    /// One over the number of entries, so that a miss need not divide. Shares, laps and clocks all
    /// change by multiples of it.
    per_entry: Fixed,
    /// The numbers of entries for which `per_entry` is close enough.
    usual_len: Range<usize>,
}

impl Default for Queues {
    fn default() -> Self {
        Self {
            small: Queue::default(),
            main: Queue::default(),
            len: 0,
            ghosts: Ghosts::default(),
            small_share: FIRST_SHARE,
            least_share: 0,
            laps_allowed: MOST_LAPS,
            loop_score: 0,
            is_keeping_loop: false,
            per_entry: 0,
            usual_len: 0..0,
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
        self.loop_score = self.loop_score.saturating_sub(1);
        if self.ghosts.take(id.hash()).is_some_and(|history| self.note_return(history)) {
            self.push(MAIN, id, marks, weight);
        } else {
            self.push(SMALL, id, marks, weight);
        }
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
        if self.len < self.usual_len.end / 2 {
            // The cache has room again, and what was learned while it was full no longer holds.
            let small = std::mem::take(&mut self.small);
            let main = std::mem::take(&mut self.main);
            *self = Self { small, main, len: self.len, ..Self::default() };
        } else if queue == MAIN || marks.reads.load(Relaxed) > 0 {
            self.ghosts.add(id.hash(), Exit::Removed, 0, false);
        }
    }

    /// Looks at one candidate, and returns its id if it is to be evicted. `find` gives an entry's
    /// marks and weight, or `None` for a stale id. With `must_evict`, reads don't save it.
    #[inline(always)]
    pub fn step<'e>(
        &mut self,
        must_evict: bool,
        find: impl FnOnce(EntryId) -> Option<(&'e Marks, u64)>,
    ) -> Option<EntryId> {
        let id = self.pop()?;
        let (marks, weight) = find(id)?;
        let reads = marks.reads.load(Relaxed);
        // A stale id may equal a live one, so the entry need not belong to the queue it came from.
        if marks.queue.load(Relaxed) == MAIN {
            self.main.weight -= weight;
            if reads == 0 || must_evict {
                self.allow_more_laps(self.per_entry);
                return Some(self.evict(id, Exit::EvictedFromMain));
            }
            // Each read there earns the main queue a little room.
            self.grow_main(self.per_entry / 32);
            marks.reads.store(reads - 1, Relaxed);
        } else {
            self.small.weight -= weight;
            if self.is_keeping_loop && !must_evict {
                self.keep_for_loop(id, marks, weight);
                return None;
            }
            let is_in_use = reads >= MOST_READS || (reads > 0 && self.small_share >= TINY_SHARE);
            if !is_in_use || must_evict {
                return Some(self.evict(id, Exit::EvictedFromSmall));
            }
            marks.reads.store(0, Relaxed);
        }
        self.push(MAIN, id, marks, weight);
        None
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

    #[inline(always)]
    fn evict(&mut self, id: EntryId, exit: Exit) -> EntryId {
        if !self.usual_len.contains(&self.len) {
            self.adjust_to_len();
        }
        self.len -= 1;
        // A small queue that has grown shows that keys return soon, so new ghosts matter most.
        let may_yield = self.small_share <= FIRST_SHARE;
        self.ghosts.add(id.hash(), exit, self.per_entry, may_yield);
        id
    }

    #[cold]
    fn adjust_to_len(&mut self) {
        self.usual_len = self.len - self.len / 32..self.len + self.len / 32 + 1;
        self.per_entry = (ONE as usize).div_ceil(self.len) as Fixed;
        self.least_share = self.per_entry.saturating_mul(MISSES_TO_OUTLAST).min(FIRST_SHARE);
        self.small_share = self.small_share.max(self.least_share);
        self.ghosts.resize_for(self.len);
    }

    /// Learns from a key that has returned, and tells whether it belongs in the main queue.
    #[inline]
    fn note_return(&mut self, history: History) -> bool {
        let is_young = history.age < JUST_EVICTED;
        let growth = if is_young { 3 * self.per_entry } else { self.per_entry / 8 };
        match history.exit {
            Exit::EvictedFromSmall => {
                // Few ghosts last through a long loop, so each old one stands for several.
                self.loop_score += if history.age < 2 * ONE { 3 } else { 8 };
                if self.loop_score > SCORE_OF_A_LOOP {
                    self.note_loop();
                }
                // A lap is the length that the queue should have, or an empty one could never fill.
                let lap = u64::from(ONE - self.small_share);
                let is_in_time = u64::from(history.main_progress) < part(lap, self.laps_allowed);
                if is_in_time {
                    self.small_share = (self.small_share + growth).min(MOST_SHARE);
                } else {
                    // Without this, a new loop could take very long to get in.
                    self.allow_more_laps(self.per_entry / 4);
                }
                is_in_time
            }
            Exit::EvictedFromMain => {
                self.grow_main(growth);
                // Each eviction added one part, so this falls once more than a third return.
                let laps = self.laps_allowed.saturating_sub(3 * self.per_entry);
                self.laps_allowed = laps.max(FEWEST_LAPS);
                false
            }
            Exit::Removed => true,
        }
    }

    #[inline]
    fn note_loop(&mut self) {
        self.loop_score = 0;
        if self.small.weight > part(self.weight(), self.small_share + SPARE_SHARE) {
            self.small_share = self.least_share;
            self.is_keeping_loop = true;
        }
    }

    /// Moves a key to the front of the main queue. The newest keys then leave first, because a loop
    /// needs them last.
    #[cold]
    fn keep_for_loop(&mut self, id: EntryId, marks: &Marks, weight: u64) {
        self.push(MAIN, id, marks, weight);
        self.main.ids.rotate_right(1);
    }

    #[inline]
    fn allow_more_laps(&mut self, laps: Fixed) {
        self.laps_allowed = (self.laps_allowed + laps).min(MOST_LAPS);
    }

    #[inline]
    fn grow_main(&mut self, share: Fixed) {
        self.small_share = self.small_share.saturating_sub(share).max(self.least_share);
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
        self.is_keeping_loop = false;
        self.main.ids.pop_front().or_else(|| self.small.ids.pop_front())
    }

    #[inline(always)]
    fn push(&mut self, to: u8, id: EntryId, marks: &Marks, weight: u64) {
        marks.queue.store(to, Relaxed);
        if to == MAIN {
            self.ghosts.advance_main(self.per_entry);
        }
        let queue = self.queue(to);
        queue.weight += weight;
        if queue.is_at_capacity() {
            self.grow_and_push(to, id);
        } else {
            queue.ids.push_back(id);
        }
    }

    /// Grows a queue by a quarter, and takes back what the other no longer needs.
    #[cold]
    fn grow_and_push(&mut self, to: u8, id: EntryId) {
        self.small.shrink();
        self.main.shrink();
        let queue = self.queue(to);
        queue.ids.reserve_exact(queue.roomy_len() - queue.ids.len());
        queue.ids.push_back(id);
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
