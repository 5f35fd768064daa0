//! The most frequent keys among sampled calls, by Space-Saving (Metwally et al., ICDT 2005).

use crate::key::{Key, KeyRef};

/// A key with more than one in so many of the samples is always among those kept.
const KEPT: usize = 128;
/// Counts are halved after this many samples, so that keys which have cooled make way.
const SAMPLES_PER_HALVING: u64 = 1 << 15;

#[derive(Default)]
pub(super) struct HotKeys {
    /// Apart from the rest, since every sample scans them.
    hashes: Vec<u32>,
    counts: Vec<u32>,
    keys: Vec<Kept>,
    /// The sum of the counts.
    total: u64,
    pub samples: u64,
}

struct Kept {
    key: Key,
    /// The part of its count that it took over from the key before it.
    inherited: u32,
}

impl HotKeys {
    /// One sample, which stands for so many `calls`.
    pub fn add(&mut self, hash: u64, key: KeyRef<'_>, calls: u32) {
        let hash = hash as u32;
        let kept = |inherited| Kept { key: key.to_key(), inherited };
        if let Some(place) = self.hashes.iter().position(|it| *it == hash) {
            self.counts[place] += calls;
        } else if self.hashes.len() < KEPT {
            self.hashes.push(hash);
            self.counts.push(calls);
            self.keys.push(kept(0));
        } else {
            let least = self.counts.iter().copied().min().unwrap_or(0);
            let place = self.counts.iter().position(|count| *count == least).unwrap_or(0);
            (self.hashes[place], self.counts[place]) = (hash, least + calls);
            self.keys[place] = kept(least);
        }
        self.total += u64::from(calls);
        self.samples += 1;
        if self.samples.is_multiple_of(SAMPLES_PER_HALVING) {
            self.total /= 2;
            self.counts.iter_mut().for_each(|count| *count /= 2);
            self.keys.iter_mut().for_each(|kept| kept.inherited /= 2);
        }
    }

    /// Each with the share of the calls that it surely had, the hottest first.
    pub fn hottest(&self, most: usize) -> Vec<(Key, f64)> {
        let share = |own: u32| f64::from(own) / self.total as f64;
        let all = self.keys.iter().zip(&self.counts);
        let mut all: Vec<_> = all.map(|(it, count)| (it, count - it.inherited)).collect();
        // One that has only just come in is no hotter than the many that have left.
        all.retain(|(kept, own)| *own > kept.inherited / 4);
        all.sort_by_key(|(_, own)| std::cmp::Reverse(*own));
        all.into_iter().take(most).map(|(kept, own)| (kept.key.clone(), share(own))).collect()
    }
}
