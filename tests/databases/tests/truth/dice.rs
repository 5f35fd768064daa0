//! Random choices.

use std::cell::RefCell;
use std::ops::Range;

/// Each kind has this many values, and each query is asked with as many sets of arguments.
pub const VALUES: usize = 16;

/// Which value a query's parameter has for a key. Each has another order, so that two parameters of
/// one query are seldom equal.
pub fn value_for(parameter: usize, key: usize) -> usize {
    (key * (2 * parameter + 1) + parameter) % VALUES
}

pub struct Dice(RefCell<fastrand::Rng>);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(RefCell::new(fastrand::Rng::with_seed(seed)))
    }

    pub fn below(&self, end: usize) -> usize {
        self.0.borrow_mut().u32(..end as u32) as usize
    }

    pub fn percent(&self, chance: usize) -> bool {
        self.below(100) < chance
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// A number below 100, or one of `tame`.
    pub fn roll(&self, is_tame: bool, tame: Range<usize>) -> usize {
        let range = if is_tame { tame } else { 0..100 };
        range.start + self.below(range.len())
    }
}
