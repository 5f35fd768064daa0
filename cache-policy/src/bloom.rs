//! The option `bloom`.

use std::f64::consts::LN_2;

/// The size of a Bloom filter.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Bloom {
    /// How many keys it is made for.
    pub capacity: u64,
    /// The share of absent keys that pass when it holds that many.
    pub error_rate: f64,
}

impl Bloom {
    /// The size that it needs, unless its numbers are out of range.
    #[doc(hidden)]
    pub fn bits(self) -> Option<u64> {
        let bits = (self.bits_per_key() * self.capacity as f64).ceil();
        (self.error_rate < 1.0 && (1.0..=f64::from(1u32 << 31)).contains(&bits))
            .then_some(bits as u64)
    }

    #[doc(hidden)]
    pub fn bits_per_key(self) -> f64 {
        -self.error_rate.ln() / (LN_2 * LN_2)
    }

    /// A filter for `capacity` keys that lets `error_rate` of absent ones through.
    pub fn new(capacity: u64, error_rate: f64) -> Self {
        Self { capacity, error_rate }
    }
}
