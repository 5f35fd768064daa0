//! The keys that were just invalidated. The next call for one will probably miss, and so claims it
//! without reading it first. A wrong guess costs nothing but the claim's greater weight.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use xxhash_rust::xxh3::xxh3_64;

use crate::backend::{Change, Notice, Purpose};
use crate::clock::Time;

const PLACES: usize = 1024;
/// A key is remembered for the rest of its period, which is about a second, and for the next.
const PERIOD_BITS: u32 = 30;

/// Each place has a hash of one key, joined with its period by XOR.
pub(crate) struct Foresight(Box<[AtomicU64]>);

impl Default for Foresight {
    fn default() -> Self {
        Self((0..PLACES).map(|_| AtomicU64::new(0)).collect())
    }
}

fn period(now: Time) -> u64 {
    now.nanos_since(Time::ZERO) >> PERIOD_BITS
}

impl Foresight {
    fn place_of(&self, key: &str) -> (&AtomicU64, u64) {
        let hash = xxh3_64(key.as_bytes());
        (&self.0[hash as usize % PLACES], hash)
    }

    pub fn note(&self, notice: &Notice, now: Time) {
        let (place, hash) = self.place_of(&notice.key);
        let is_removal =
            notice.change == Change::Invalidated && matches!(notice.purpose(), Purpose::Removal(_));
        place.store(if is_removal { hash ^ period(now) } else { 0 }, Relaxed);
    }

    /// True once for each invalidation.
    pub fn take(&self, key: &str, now: Time) -> bool {
        let (place, hash) = self.place_of(key);
        let is_recent = period(now).wrapping_sub(place.load(Relaxed) ^ hash) <= 1;
        is_recent && place.swap(0, Relaxed) != 0
    }
}
