//! A process's own part of tokens. `lua/dates.lua` takes three digits of each, and adds the time.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use cache_core::backend::Token;

/// Counts up from a random start.
pub(crate) struct Tokens(AtomicU64);

impl Tokens {
    pub fn new() -> Self {
        // `RandomState` alone is the same in all workers that were forked from one parent.
        let start = RandomState::new().hash_one((std::process::id(), SystemTime::now()));
        Self(AtomicU64::new(start << 8))
    }

    pub fn next(&self) -> Token {
        Token(self.0.fetch_add(1 << 8, Ordering::Relaxed))
    }
}
