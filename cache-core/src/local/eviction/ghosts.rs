//! The hashes of keys that left the cache lately.

use hashbrown::HashTable;

use crate::local::index::KeyHash;

/// How a key left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exit {
    EvictedFromSmall,
    EvictedFromMain,
    /// Invalidated or expired, after it had been read.
    Removed,
}

const EXITS: [Exit; 3] = [Exit::EvictedFromSmall, Exit::EvictedFromMain, Exit::Removed];

/// The exit in the low two bits, and above them how many such exits there had been.
#[derive(Clone, Copy)]
struct Stamp(u32);

#[derive(Default)]
pub(super) struct Ghosts {
    stamps: HashTable<(KeyHash, Stamp)>,
    /// The latest stamp of each kind of exit, less its low bits.
    latest: [u32; 3],
    /// The size at which old ghosts are next forgotten.
    purge_at: usize,
}

impl Ghosts {
    /// Remembers a key. `is_recent` tells, by exit and age, which ghosts are still of use.
    pub fn add(&mut self, hash: KeyHash, exit: Exit, is_recent: impl Fn(Exit, usize) -> bool) {
        let rehash = |(hash, _): &(KeyHash, Stamp)| hash.wide();
        if self.stamps.len() >= self.purge_at {
            let latest = self.latest;
            self.stamps.retain(|(_, stamp)| {
                let (exit, age) = read(*stamp, latest);
                is_recent(exit, age)
            });
            self.purge_at = self.stamps.len() * 5 / 4 + 16;
            self.stamps.shrink_to(self.purge_at, rehash);
        }
        let latest = &mut self.latest[exit as usize];
        *latest = latest.wrapping_add(4);
        self.stamps.insert_unique(hash.wide(), (hash, Stamp(*latest | exit as u32)), rehash);
    }

    /// Forgets a key, and returns its exit and its age: how many keys have left that way since.
    pub fn take(&mut self, hash: KeyHash) -> Option<(Exit, usize)> {
        let bucket = self.stamps.find_entry(hash.wide(), |(other, _)| *other == hash).ok()?;
        let ((_, stamp), _) = bucket.remove();
        Some(read(stamp, self.latest))
    }
}

fn read(Stamp(stamp): Stamp, latest: [u32; 3]) -> (Exit, usize) {
    let exit = (stamp & 3) as usize;
    (EXITS[exit], (latest[exit].wrapping_sub(stamp & !3) / 4) as usize)
}
