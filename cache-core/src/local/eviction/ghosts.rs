//! What is remembered of keys that left the cache: four bytes for each.
//!
//! A key's hash chooses a bucket of four ghosts, newest first, and new ghosts push old ones out, so
//! nothing has to be cleaned up. Now and then a key is taken for another, or a very old ghost looks
//! young because a clock has wrapped. That only puts one key in the wrong queue.

use std::ops::Range;

/// A number with 28 binary places. Floats would cost a miss far more instructions.
pub(super) type Fixed = u32;
pub(super) const ONE: Fixed = 1 << 28;

/// Scatters the bits of a hash, whose highest ones may be the same throughout a shard.
const SCATTER: u32 = 0x9e37_79b1;

/// How a key left.
#[derive(Clone, Copy)]
pub(super) enum Exit {
    EvictedFromSmall = 1,
    EvictedFromMain = 2,
    /// Invalidated or expired, while it was in use.
    Removed = 3,
}

/// What has happened since a key left, in whole sixteenths.
pub(super) struct History {
    pub exit: Exit,
    /// How many keys have left in the same way, as a multiple of the number of entries.
    pub age: Fixed,
    /// How often the main queue has gone round.
    pub laps: Fixed,
}

/// From the high bits down: the highest byte of the main queue's clock, that of its exit's clock, a
/// fingerprint of 14 bits, and the `Exit`. An empty place is 0.
type Ghost = u32;
const TIME: u32 = 0xff00_0000;
const FINGERPRINT: u32 = 0xfffc;
const EXIT: u32 = 3;

#[derive(Default)]
pub(super) struct Ghosts {
    buckets: Vec<[Ghost; 4]>,
    /// The numbers of entries that the table's size suits.
    suits: Range<usize>,
    /// Indexed by `Exit`. Each advances by one for as many such exits as there are entries.
    exit_clocks: [Fixed; 4],
    /// It advances by one for each lap of the main queue.
    main_clock: Fixed,
}

impl Ghosts {
    /// Counts an entry that went to the back of a main queue of that `length`.
    #[inline]
    pub fn advance_main(&mut self, length: usize) {
        self.main_clock = self.main_clock.wrapping_add(divide(ONE, length));
    }

    /// Remembers a key that has left that many `entries` behind.
    #[inline]
    pub fn add(&mut self, hash: u32, exit: Exit, entries: usize) {
        if !self.suits.contains(&entries) {
            self.start_again(entries);
        }
        let clock = &mut self.exit_clocks[exit as usize];
        *clock = clock.wrapping_add(divide(ONE, entries));
        let times = (self.main_clock & TIME) | (*clock & TIME) >> 8;
        let one_in_eight = (hash ^ *clock).wrapping_mul(SCATTER) >> 29 == 0;

        let Some(bucket) = self.bucket(hash) else { return };
        // The last ghost mostly stays. Otherwise none would last through a long loop.
        let last = if one_in_eight || bucket[3] == 0 { bucket[2] } else { bucket[3] };
        *bucket = [times | fingerprint(hash) | exit as u32, bucket[0], bucket[1], last];
    }

    /// Forgets a key that has returned.
    #[inline]
    pub fn take(&mut self, hash: u32) -> Option<History> {
        let bucket = self.bucket(hash)?;
        let found = bucket.iter().position(|ghost| ghost & FINGERPRINT == fingerprint(hash))?;
        let ghost = bucket[found];
        for place in 0..3 {
            if place >= found {
                bucket[place] = bucket[place + 1];
            }
        }
        bucket[3] = 0;

        let exit = match ghost & EXIT {
            0 => return None,
            1 => Exit::EvictedFromSmall,
            2 => Exit::EvictedFromMain,
            _ => Exit::Removed,
        };
        let since = |clock: Fixed, then: u32| clock.wrapping_sub(then & TIME) & TIME;
        let age = since(self.exit_clocks[exit as usize], ghost << 8);
        Some(History { exit, age, laps: since(self.main_clock, ghost) })
    }

    /// Makes an empty table, of ten bytes for each entry. Ghosts keep too little of their hash to
    /// move there.
    #[cold]
    fn start_again(&mut self, entries: usize) {
        self.buckets = vec![[0; 4]; entries * 5 / 8 + 4];
        self.suits = (entries * 2 / 3).saturating_sub(8)..entries * 3 / 2 + 8;
    }

    #[inline]
    fn bucket(&mut self, hash: u32) -> Option<&mut [Ghost; 4]> {
        let place = (u64::from(hash.wrapping_mul(SCATTER)) * self.buckets.len() as u64) >> 32;
        self.buckets.get_mut(place as usize)
    }

    #[cfg(test)]
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.buckets)
    }
}

/// The lowest bits of a hash, above the six that are always zero.
#[inline]
fn fingerprint(hash: u32) -> u32 {
    (hash >> 4) & FINGERPRINT
}

/// About one entry's part of `whole`. An odd divisor is the cheapest way to avoid 0.
#[inline]
pub(super) fn divide(whole: Fixed, entries: usize) -> Fixed {
    whole / (entries as u32 | 1)
}
