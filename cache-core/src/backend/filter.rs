//! Bloom filters: their arithmetic, which is part of the stored format, and their store.

use std::f64::consts::LN_2;

use async_trait::async_trait;
use xxhash_rust::xxh3::xxh3_128;

use super::cell::Token;
use super::error::Result;
use cache_policy::Bloom;

/// A filter's dimensions. A stored filter keeps its own, so they can change between releases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FilterShape {
    /// The number of bits.
    pub bits: u64,
    /// How many of them each key sets.
    pub hashes: u32,
}

impl FilterShape {
    /// The smallest shape for `bloom`, unless its numbers are out of range.
    pub(crate) fn fitting(bloom: Bloom) -> Option<Self> {
        Some(Self {
            bits: bloom.bits()?.next_multiple_of(64),
            hashes: ((bloom.bits_per_key() * LN_2).round() as u32).clamp(1, 30),
        })
    }
}

/// A key's two hashes. Its bits are `(start + i * step) % bits`, for `i` below the shape's
/// `hashes`. The sum stays under 2^53, so that it is exact in a double.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FilterHash {
    /// The first hash, of 48 bits.
    pub start: u64,
    /// The second, of 44 bits.
    pub step: u64,
}

impl FilterHash {
    pub(crate) fn of(key: &str) -> Self {
        let hash = xxh3_128(key.as_bytes());
        Self { start: (hash as u64) >> 16, step: ((hash >> 84) as u64) | 1 }
    }

    /// Each bit as its byte's index and its mask. Bit 0 is the first byte's highest.
    fn places(self, shape: FilterShape) -> impl Iterator<Item = (usize, u8)> {
        (0..u64::from(shape.hashes))
            .map(move |round| (self.start + round * self.step) % shape.bits)
            .map(|bit| ((bit / 8) as usize, 0x80 >> (bit % 8)))
    }
}

/// A Bloom filter in memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Filter {
    shape: FilterShape,
    bytes: Vec<u8>,
}

impl Filter {
    /// An empty filter.
    pub fn new(shape: FilterShape) -> Self {
        Self { shape, bytes: vec![0; (shape.bits / 8) as usize] }
    }

    /// Its dimensions.
    pub fn shape(&self) -> FilterShape {
        self.shape
    }

    /// Its bits, the highest of each byte first.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Adds a key.
    pub fn add(&mut self, hash: FilterHash) {
        for (index, mask) in hash.places(self.shape) {
            self.bytes[index] |= mask;
        }
    }

    /// False only for a key that was never added.
    pub fn may_contain(&self, hash: FilterHash) -> bool {
        hash.places(self.shape).all(|(index, mask)| self.bytes[index] & mask != 0)
    }

    /// Adds every key of a filter of the same shape.
    pub fn merge(&mut self, other: &Self) {
        for (byte, other) in self.bytes.iter_mut().zip(&other.bytes) {
            *byte |= other;
        }
    }
}

/// What a [`FilterStore`] knows of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Presence {
    /// The live filter has never seen it.
    Absent,
    /// The live filter may have seen it.
    Possible,
    /// There is no live filter.
    NoFilter,
}

/// Where Bloom filters live. Under each key there is a **live** filter, which answers, and during
/// a rebuild a **next** one, which only collects the keys that are added meanwhile.
#[async_trait]
pub trait FilterStore: Send + Sync {
    /// What the live filter says of a key.
    async fn look_up(&self, key: &str, hash: FilterHash) -> Result<Presence>;

    /// Adds to the live and the next filter atomically. It creates neither.
    async fn add(&self, key: &str, hash: FilterHash) -> Result<()>;

    /// Makes an empty next filter, or joins one of the same shape, and returns its token.
    async fn begin_rebuild(&self, key: &str, shape: FilterShape) -> Result<Token>;

    /// Merges `built` with the filter that has `token`, next or live, and makes the result live.
    /// Returns false, and changes nothing, if neither has it.
    async fn finish_rebuild(&self, key: &str, token: Token, built: &Filter) -> Result<bool>;

    /// Removes both filters.
    async fn remove(&self, key: &str) -> Result<()>;
}
