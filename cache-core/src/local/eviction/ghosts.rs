//! The hashes of keys that left the cache lately.
//!
//! Each hash has one place in a table, where a later ghost overwrites it. That loses a few, and in
//! return nothing ever has to be searched for or cleaned up.

use crate::local::index::KeyHash;

/// How a key left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exit {
    EvictedFromSmall,
    EvictedFromMain,
    /// Invalidated or expired, after it had been read.
    Removed,
}

const EXITS: [Option<Exit>; 4] =
    [None, Some(Exit::EvictedFromSmall), Some(Exit::EvictedFromMain), Some(Exit::Removed)];

#[derive(Clone, Copy, Default)]
struct Ghost {
    hash: KeyHash,
    /// An index into `EXITS` in the low two bits, and above them how many such exits there had been.
    stamp: u32,
}

#[derive(Default)]
pub(super) struct Ghosts {
    table: Vec<Ghost>,
    /// For each kind of exit, the latest stamp less its low bits.
    latest: [u32; 4],
}

impl Ghosts {
    /// Remembers a key that has left a cache of that many `entries`.
    #[inline]
    pub fn add(&mut self, hash: KeyHash, exit: Exit, entries: usize) {
        let wanted = 2 * entries + 8;
        if self.table.len() < wanted * 3 / 4 || self.table.len() > wanted * 2 {
            self.resize(wanted);
        }
        let kind = exit as usize + 1;
        self.latest[kind] = self.latest[kind].wrapping_add(4);
        self.put(Ghost { hash, stamp: self.latest[kind] | kind as u32 });
    }

    /// Forgets a key, and returns its exit and its age: how many keys have left that way since.
    #[inline]
    pub fn take(&mut self, hash: KeyHash) -> Option<(Exit, usize)> {
        let place = hash.place_among(self.table.len());
        let Ghost { stamp, .. } =
            std::mem::take(self.table.get_mut(place).filter(|it| it.hash == hash)?);
        let kind = (stamp & 3) as usize;
        Some((EXITS[kind]?, (self.latest[kind].wrapping_sub(stamp & !3) / 4) as usize))
    }

    #[inline]
    fn put(&mut self, ghost: Ghost) {
        let place = ghost.hash.place_among(self.table.len());
        self.table[place] = ghost;
    }

    #[cold]
    fn resize(&mut self, size: usize) {
        let old = std::mem::replace(&mut self.table, vec![Ghost::default(); size]);
        old.into_iter().filter(|ghost| ghost.stamp != 0).for_each(|ghost| self.put(ghost));
    }
}
