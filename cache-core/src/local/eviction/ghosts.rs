//! What is remembered of keys that left the cache: four bytes for each.
//!
//! A key's hash chooses one slot, and a new ghost overwrites the old one there, so nothing has to
//! be cleaned up. Most ghosts last while as many keys leave as the cache holds, and a few last
//! through a long loop. Now and then a key is taken for another, or a very old ghost looks young
//! because a clock has wrapped. That only puts one key in the wrong queue.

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
    /// How many keys were evicted from the same queue, as a multiple of the number of entries.
    pub age: Fixed,
    /// How many keys have joined the main queue or gone round it, in the same unit.
    pub main_progress: Fixed,
}

/// From the high bits down: the highest byte of the main queue's clock, that of its exit's clock, a
/// fingerprint of 14 bits, and the `Exit`. An empty slot is 0.
type Ghost = u32;
const TIME: u32 = 0xff00_0000;
const FINGERPRINT: u32 = 0xfffc;
const EXIT: u32 = 3;

#[derive(Default)]
pub(super) struct Ghosts {
    slots: Vec<Ghost>,
    /// The numbers of entries that the table's size suits.
    suits: Range<usize>,
    /// Indexed by `Exit`. They measure `History::age`.
    exit_clocks: [Fixed; 4],
    /// It measures `History::main_progress`.
    main_clock: Fixed,
}

impl Ghosts {
    #[inline]
    pub fn advance_main(&mut self, tick: Fixed) {
        self.main_clock = self.main_clock.wrapping_add(tick);
    }

    /// Remembers a key that has left, and advances its exit's clock by `tick`.
    ///
    /// With `may_yield`, an older ghost sometimes keeps the slot. Otherwise two keys of a loop that
    /// share a slot would overwrite each other in every pass, and neither could ever get in.
    #[inline]
    pub fn add(&mut self, hash: u32, exit: Exit, tick: Fixed, may_yield: bool) {
        let clock = &mut self.exit_clocks[exit as usize];
        *clock = clock.wrapping_add(tick);
        let times = (self.main_clock & TIME) | (*clock & TIME) >> 8;
        let yields = may_yield && (hash ^ *clock).wrapping_mul(SCATTER) < u32::MAX / 16;
        if let Some(slot) = self.slot(hash).filter(|old| !yields || **old == 0) {
            *slot = times | fingerprint(hash) | exit as u32;
        }
    }

    /// Forgets a key that has returned.
    #[inline]
    pub fn take(&mut self, hash: u32) -> Option<History> {
        let slot = self.slot(hash).filter(|ghost| **ghost & FINGERPRINT == fingerprint(hash))?;
        let ghost = std::mem::take(slot);
        let exit = match ghost & EXIT {
            0 => return None,
            1 => Exit::EvictedFromSmall,
            2 => Exit::EvictedFromMain,
            _ => Exit::Removed,
        };
        let since = |clock: Fixed, then: u32| clock.wrapping_sub(then & TIME) & TIME;
        let age = since(self.exit_clocks[exit as usize], ghost << 8);
        Some(History { exit, age, main_progress: since(self.main_clock, ghost) })
    }

    /// Makes a table of ten bytes for each entry, unless this one is about that size. The new one
    /// is empty, because ghosts keep too little of their hash to move there.
    pub fn resize_for(&mut self, entries: usize) {
        if !self.suits.contains(&entries) {
            self.slots = vec![0; entries * 5 / 2 + 16];
            self.suits = (entries * 2 / 3).saturating_sub(8)..entries * 3 / 2 + 8;
        }
    }

    #[inline]
    fn slot(&mut self, hash: u32) -> Option<&mut Ghost> {
        let place = (u64::from(hash.wrapping_mul(SCATTER)) * self.slots.len() as u64) >> 32;
        self.slots.get_mut(place as usize)
    }

    #[cfg(test)]
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.slots)
    }
}

/// The lowest bits of a hash, above the six that are always zero.
#[inline]
fn fingerprint(hash: u32) -> u32 {
    (hash >> 4) & FINGERPRINT
}
