//! Random choices, and the few values that rows and arguments share so that they collide.

use std::cell::RefCell;

/// Each kind has this many values, and each query is asked with as many sets of arguments.
pub const VALUES: usize = 16;

/// They differ only in what `char(n)` or a loose collation ignores.
const TEXTS: [&str; VALUES] =
    ["a", "A", "a ", "b", "B", "b ", "c", "C", "c ", "d", "D", "d ", "é", "É", "1", ""];
/// As numbers, some are equal.
const NUMERALS: [&str; VALUES] =
    ["1", "01", "2", "+2", "3", "03", "4", " 4", "5", "05", "6", "06", "07", "08", "09", "010"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Integer,
    Text,
    Numeral,
    Uuid,
    Bytes,
}

impl Kind {
    pub fn text(self, value: usize) -> String {
        match self {
            Self::Integer => (value + 1).to_string(),
            Self::Text => TEXTS[value].into(),
            Self::Numeral => NUMERALS[value].into(),
            Self::Uuid => format!("00000000-0000-0000-0000-0000000000A{value:X}"),
            Self::Bytes => format!("\\x00f{value:x}"),
        }
    }

    pub fn literal(self, value: usize) -> String {
        match self {
            Self::Integer => self.text(value),
            Self::Text | Self::Numeral => format!("'{}'::text", self.text(value)),
            Self::Uuid => format!("'{}'::uuid", self.text(value)),
            Self::Bytes => format!("'{}'::bytea", self.text(value)),
        }
    }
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

    pub fn literal(&self, kind: Kind) -> String {
        kind.literal(self.below(VALUES))
    }
}
