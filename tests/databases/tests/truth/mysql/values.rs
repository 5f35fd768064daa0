//! The few values that rows and arguments share, so that they collide.

use sqlx::Arguments;
use sqlx::mysql::MySqlArguments;

use crate::dice::{Dice, VALUES, value_for};

const LARGEST: i128 = u64::MAX as i128;
/// Some have the bits of another, in a narrower or an unsigned type. The last two are one `DOUBLE`.
const INTEGERS: [i128; VALUES] =
    [1, 2, 3, 4, 5, 6, 7, 8, 0, -1, -2, 255, -8_388_608, 16_777_215, LARGEST - 1, LARGEST];
/// Each is equal to another under some collation. All fit in latin1.
const TEXTS: [&str; VALUES] =
    ["a", "A", "a ", "b", "B ", "ss", "s", "e", "E", "1", "", "o'k", "O'K", "é", "ß", "a\u{1}"];
/// As numbers, some are equal.
#[rustfmt::skip]
const NUMERALS: [&str; VALUES] = [
    "1", "01", "2", "2.0", "3", " 3", "4", "5", "4x", "+5", "-1", "1e0", "0", "",
    "18446744073709551614", "18446744073709551615",
];
/// `BINARY(3)` pads them with zeros, which the binlog leaves out.
#[rustfmt::skip]
const BYTES: [&[u8]; VALUES] = [
    b"a", b"a\0", b"a\0\0", b"a ", b"a  ", b"A", b"", b"\0", b"\0\0\0", b"\0a", b"1", b"b", b"b\0\0",
    b"\xff", b"\xff\0\0", b"\xc3\xa9",
];

/// With this key, `Tiny` is null.
const NULL_KEY: usize = 5;

#[derive(Clone, Copy, Debug)]
pub enum Value {
    Null,
    Tiny(i8),
    Int(i32),
    Signed(i64),
    Unsigned(u64),
    Float(f32),
    Double(f64),
    Text(&'static str),
    Bytes(&'static [u8]),
}

impl Value {
    pub fn literal(self) -> String {
        match self {
            Self::Null => "NULL".into(),
            Self::Tiny(it) => it.to_string(),
            Self::Int(it) => it.to_string(),
            Self::Signed(it) => it.to_string(),
            Self::Unsigned(it) => it.to_string(),
            Self::Float(it) => format!("{it:e}"),
            Self::Double(it) => format!("{it:e}"),
            Self::Text(it) => format!("'{}'", it.replace('\'', "''")),
            Self::Bytes(it) => {
                format!("x'{}'", it.iter().map(|byte| format!("{byte:02x}")).collect::<String>())
            }
        }
    }

    pub fn bind(self, arguments: &mut MySqlArguments) {
        let added = match self {
            Self::Null => arguments.add(None::<i8>),
            Self::Tiny(it) => arguments.add(it),
            Self::Int(it) => arguments.add(it),
            Self::Signed(it) => arguments.add(it),
            Self::Unsigned(it) => arguments.add(it),
            Self::Float(it) => arguments.add(it),
            Self::Double(it) => arguments.add(it),
            Self::Text(it) => arguments.add(it),
            Self::Bytes(it) => arguments.add(it),
        };
        added.unwrap();
    }
}

/// What a column holds, or what a parameter is bound with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Integer,
    Tiny,
    Int,
    Text,
    Numeral,
    Unsigned,
    Bytes,
    TextAsBytes,
    Double,
    /// Of another type from one key to the next, which a prepared statement may not notice.
    Any,
}

impl Kind {
    pub const ALL: [Self; 10] = {
        use Kind::*;
        [Integer, Tiny, Int, Text, Numeral, Unsigned, Bytes, TextAsBytes, Double, Any]
    };

    pub fn value(self, place: usize) -> Value {
        let integer = INTEGERS[place];
        match self {
            Self::Integer => {
                i64::try_from(integer).map_or(Value::Unsigned(integer as u64), Value::Signed)
            }
            Self::Tiny => Value::Tiny(integer as i8),
            Self::Int => Value::Int(integer as i32),
            Self::Unsigned => Value::Unsigned(integer as u64),
            Self::Double => Value::Double(integer as f64),
            Self::Text => Value::Text(TEXTS[place]),
            Self::Numeral => Value::Text(NUMERALS[place]),
            Self::Bytes => Value::Bytes(BYTES[place]),
            Self::TextAsBytes => Value::Bytes(TEXTS[place].as_bytes()),
            Self::Any => {
                let kinds = [Self::Integer, Self::Text, Self::Double, Self::Numeral, Self::Text];
                kinds[place % kinds.len()].value(place)
            }
        }
    }

    pub fn argument(self, key: usize) -> Value {
        match self {
            Self::Tiny if key == NULL_KEY => Value::Null,
            _ => self.value(value_for(self as usize, key)),
        }
    }

    pub fn literal(self, dice: &Dice) -> String {
        self.value(dice.below(VALUES)).literal()
    }
}
