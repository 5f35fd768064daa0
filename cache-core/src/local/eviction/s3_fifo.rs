//! S3-FIFO (Yang et al., SOSP 2023), with a small queue whose size adapts.
//!
//! A new key enters the **small** queue. If it is read before it reaches the end, it moves to the
//! **main** one, and otherwise it is evicted, so a scan pushes out no key in use. In the main queue
//! a key goes round once more for each read, up to three. An evicted key leaves a **ghost**, and
//! one that returns while its ghost is recent goes straight to the main queue.
//!
//! A key that returns just after its eviction shows that its queue was too short, so that queue
//! grows at the other's cost. Without this, work that reads each key twice and then never again
//! would do far worse than under LRU.

use std::collections::{HashSet, VecDeque};
use std::sync::atomic::Ordering::Relaxed;

use foldhash::fast::RandomState;

use super::contract::Eviction;
use super::ghosts::{Exit, Ghosts};
use crate::entry::Entry;
use crate::local::index::{EntryId, Index};
use crate::local::removed::Removed;

const MOST_READS: u8 = 3;

/// The small queue's share of the capacity, in percent: at first, at least and at most.
const SMALL_AT_FIRST: u64 = 10;
const SMALL_AT_LEAST: u64 = 2;
const SMALL_AT_MOST: u64 = 90;

/// Ages of ghosts, in percent of the number of entries: the oldest that leads to the main queue,
/// and the oldest that resizes the queues.
const RECENT: usize = 90;
const JUST_EVICTED: usize = 10;

#[derive(Default)]
struct Queue {
    ids: VecDeque<EntryId>,
    weight: u64,
}

#[derive(Default)]
pub(in crate::local) struct S3Fifo {
    capacity: u64,
    small: Queue,
    main: Queue,
    /// The weight above which the small queue is the one to evict from.
    small_target: u64,
    /// Ids that are still in a queue, though their entries were removed.
    removed: HashSet<EntryId, RandomState>,
    ghosts: Ghosts,
}

impl Eviction for S3Fifo {
    type Reads = ();

    const BYTES_PER_ENTRY: u64 = 28;

    fn new(capacity: u64) -> (Self, ()) {
        (Self { capacity, small_target: percent(capacity, SMALL_AT_FIRST), ..Self::default() }, ())
    }

    #[inline]
    fn note_read((): &(), entry: &Entry) {
        // A hot key stays at the most, and so is not written to. A lost count does no harm.
        let reads = entry.meta.reads.load(Relaxed);
        if reads < MOST_READS {
            entry.meta.reads.store(reads + 1, Relaxed);
        }
    }

    #[inline]
    fn add(
        &mut self,
        entry: &Entry,
        replaces: Option<&Entry>,
        index: &Index,
        evicted: &mut Removed,
    ) {
        let (id, weight) = (EntryId::of(entry), entry.meta.weight());
        if let Some(old) = replaces {
            // It keeps the old entry's place, and the reload counts as a read.
            let in_main = old.meta.in_main_queue.load(Relaxed);
            entry.meta.in_main_queue.store(in_main, Relaxed);
            entry.meta.reads.store(old.meta.reads.load(Relaxed), Relaxed);
            Self::note_read(&(), entry);
            let queue = self.queue(in_main);
            queue.weight = queue.weight - old.meta.weight() + weight;
            return self.make_room(0, Some(id), index, evicted);
        }
        let in_main = self.recall(id, weight);
        self.make_room(weight, None, index, evicted);
        self.push(entry, in_main);
    }

    fn remove(&mut self, entry: &Entry) {
        let (id, in_main) = (EntryId::of(entry), entry.meta.in_main_queue.load(Relaxed));
        self.queue(in_main).weight -= entry.meta.weight();
        self.removed.insert(id);
        if in_main || entry.meta.reads.load(Relaxed) > 0 {
            self.ghosts.add(id.hash(), Exit::Removed, self.len());
        }
        if self.removed.len() > self.len() {
            let removed = std::mem::take(&mut self.removed);
            for queue in [&mut self.small, &mut self.main] {
                queue.ids.retain(|id| !removed.contains(id));
                queue.ids.shrink_to(queue.ids.len() * 2);
            }
        }
    }

    fn clear(&mut self) {
        (*self, ()) = Self::new(self.capacity);
    }
}

impl S3Fifo {
    #[inline]
    fn len(&self) -> usize {
        (self.small.ids.len() + self.main.ids.len()).saturating_sub(self.removed.len())
    }

    #[inline]
    fn queue(&mut self, main: bool) -> &mut Queue {
        if main { &mut self.main } else { &mut self.small }
    }

    #[inline]
    fn push(&mut self, entry: &Entry, to_main: bool) {
        entry.meta.in_main_queue.store(to_main, Relaxed);
        let queue = self.queue(to_main);
        queue.ids.push_back(EntryId::of(entry));
        queue.weight += entry.meta.weight();
    }

    /// Learns from a returning key's ghost, and tells whether the key belongs in the main queue.
    #[inline]
    fn recall(&mut self, id: EntryId, weight: u64) -> bool {
        let Some((exit, age)) = self.ghosts.take(id.hash()) else {
            return false;
        };
        if is_within(JUST_EVICTED, age, self.len()) {
            let target = match exit {
                Exit::EvictedFromSmall => self.small_target.saturating_add(weight),
                Exit::EvictedFromMain => self.small_target.saturating_sub(weight),
                Exit::Removed => self.small_target,
            };
            let share = |share| percent(self.capacity, share);
            self.small_target = target.clamp(share(SMALL_AT_LEAST), share(SMALL_AT_MOST));
        }
        exit != Exit::EvictedFromMain && is_within(RECENT, age, self.len())
    }

    /// Evicts until `weight` more fits, but never the entry `spared`.
    #[inline]
    fn make_room(
        &mut self,
        weight: u64,
        spared: Option<EntryId>,
        index: &Index,
        evicted: &mut Removed,
    ) {
        // Readers on other threads could otherwise keep every entry going round for ever.
        let mut reprieves = (self.len() + 1) * usize::from(MOST_READS + 1);
        let mut only_spared_in_main = false;
        while self.small.weight + self.main.weight + weight > self.capacity {
            let prefers_main = self.small.weight < self.small_target && !only_spared_in_main;
            let from_main = self.small.weight == 0 || (self.main.weight > 0 && prefers_main);
            let Some(id) = self.pop(from_main) else { return };
            let gone = index.remove_if(id, |entry| {
                self.queue(from_main).weight -= entry.meta.weight();
                let reads = entry.meta.reads.load(Relaxed);
                let is_spared = spared == Some(id);
                let stays = is_spared || (reads > 0 && reprieves > 0);
                if stays {
                    reprieves = reprieves.saturating_sub(1);
                    only_spared_in_main = is_spared && self.main.weight == 0;
                    let reads = if from_main { reads.saturating_sub(1) } else { 0 };
                    entry.meta.reads.store(reads, Relaxed);
                    self.push(entry, true);
                }
                !stays
            });
            if let Some(entry) = gone {
                let exit = if from_main { Exit::EvictedFromMain } else { Exit::EvictedFromSmall };
                self.ghosts.add(id.hash(), exit, self.len());
                evicted.push(entry);
            }
        }
    }

    /// The oldest id in a queue whose entry is still there.
    #[inline]
    fn pop(&mut self, from_main: bool) -> Option<EntryId> {
        loop {
            let ids = &mut self.queue(from_main).ids;
            if ids.len() * 8 + 64 < ids.capacity() {
                ids.shrink_to(ids.len() * 2);
            }
            let id = ids.pop_front()?;
            if self.removed.is_empty() || !self.removed.remove(&id) {
                return Some(id);
            }
        }
    }
}

fn percent(whole: u64, share: u64) -> u64 {
    (u128::from(whole) * u128::from(share) / 100) as u64
}

fn is_within(percent: usize, age: usize, entries: usize) -> bool {
    (age as u64) * 100 < entries as u64 * percent as u64
}
