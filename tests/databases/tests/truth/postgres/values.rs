//! The few values that rows and arguments share, so that they collide.

use crate::dice::{Dice, VALUES};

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

impl Dice {
    pub fn literal(&self, kind: Kind) -> String {
        kind.literal(self.below(VALUES))
    }
}
