//! Hashes key values so that any two which the server holds equal hash alike.

use cache_core::database::{COLUMN_BITS, RowHash};
use xxhash_rust::xxh3::xxh3_64;

use crate::text::{bytes_literal, literal};

/// Under these, two strings of printable ASCII are equal only if they differ in nothing but case and
/// trailing spaces. That fails where a language has its own rules, as Roman has for I and J.
const PLAIN_COLLATIONS: &str = "bin general_ci general_cs general_nopad_ci nopad_bin swedish_ci \
    swedish_nopad_ci unicode_ci unicode_nopad_ci unicode_520_ci unicode_520_nopad_ci 0900_ai_ci \
    0900_as_ci 0900_as_cs uca1400_ai_ci uca1400_as_ci uca1400_as_cs uca1400_nopad_ai_ci";
/// Stands for every value that is not printable ASCII. Such a value may equal one that is, as "é"
/// does "e".
const NOT_ASCII: &[u8] = b"\xff";
/// Text is compared with an integer as a float, which holds this many digits exactly.
const MOST_DIGITS_IN_TEXT: usize = 15;

/// How a column's values are compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    /// With its width in bytes.
    Integer(usize),
    Bytes,
    /// UTF-8 that is compared by its bytes, but for trailing spaces.
    ExactText,
    /// Text of which only printable ASCII is understood.
    AsciiText,
}

/// A value that a statement gives, or that a probe has read.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Value {
    Null,
    Integer(i128),
    /// In UTF-8.
    Text(Vec<u8>),
    Bytes(Vec<u8>),
    Other,
}

fn is_printable(text: &[u8]) -> bool {
    text.iter().all(|byte| matches!(byte, b' '..=b'~'))
}

fn trim_end(bytes: &[u8], padding: u8) -> &[u8] {
    &bytes[..bytes.iter().rposition(|byte| *byte != padding).map_or(0, |last| last + 1)]
}

fn parse_integer(digits: &[u8]) -> Option<Value> {
    Some(Value::Integer(str::from_utf8(digits).ok()?.parse().ok()?))
}

impl Class {
    /// By the names that the catalog has.
    pub fn of_column(data_type: &str, collation: &str) -> Option<Self> {
        Some(match data_type {
            "tinyint" => Self::Integer(1),
            "smallint" => Self::Integer(2),
            "mediumint" => Self::Integer(3),
            "int" => Self::Integer(4),
            "bigint" => Self::Integer(8),
            "binary" | "varbinary" => Self::Bytes,
            "char" | "varchar" => match collation.split_once('_')? {
                ("utf8mb4", "bin" | "0900_bin" | "nopad_bin") => Self::ExactText,
                ("utf8mb4" | "utf8mb3" | "utf8" | "latin1" | "ascii", rules)
                    if PLAIN_COLLATIONS.split(' ').any(|it| it == rules) =>
                {
                    Self::AsciiText
                }
                _ => return None,
            },
            _ => return None,
        })
    }

    /// `value` as one of this class. `None` if the server would convert the column to compare them,
    /// or if it is not known what it equals.
    pub fn accept(self, value: &Value) -> Option<Value> {
        match (self, value) {
            (_, Value::Null)
            | (Self::Integer(_), Value::Integer(_))
            | (Self::Bytes, Value::Bytes(_)) => Some(value.clone()),
            (Self::Integer(_), Value::Text(digits)) if digits.len() <= MOST_DIGITS_IN_TEXT => {
                parse_integer(digits)
            }
            (Self::Bytes, Value::Text(text)) => Some(Value::Bytes(text.clone())),
            (Self::ExactText, Value::Text(text)) if str::from_utf8(text).is_ok() => {
                Some(value.clone())
            }
            (Self::AsciiText, Value::Text(text)) if is_printable(text) => Some(value.clone()),
            _ => None,
        }
    }

    /// A column's value as `CAST(… AS BINARY)` gives it.
    pub fn read(self, bytes: Option<&[u8]>) -> Value {
        match (self, bytes) {
            (_, None) => Value::Null,
            (Self::Integer(_), Some(digits)) => parse_integer(digits).unwrap_or(Value::Other),
            (Self::Bytes, Some(bytes)) => Value::Bytes(bytes.to_vec()),
            (Self::ExactText | Self::AsciiText, Some(text)) => Value::Text(text.to_vec()),
        }
    }

    /// For a value as the binlog has it, in the key column at `place`.
    pub fn hash_stored(self, stored: &[u8], place: usize) -> RowHash {
        let hash = match self {
            Self::Integer(_) => xxh3_64(stored),
            Self::Bytes => xxh3_64(trim_end(stored, 0)),
            Self::ExactText => xxh3_64(trim_end(stored, b' ')),
            Self::AsciiText if is_printable(stored) => {
                xxh3_64(&trim_end(stored, b' ').to_ascii_lowercase())
            }
            Self::AsciiText => xxh3_64(NOT_ASCII),
        };
        hash << COLUMN_BITS | place as u64
    }

    /// Those of all stored values that could equal any of `values`. `None` if that is not known.
    pub fn hashes_equal_to(self, values: &[Value], place: usize) -> Option<Vec<RowHash>> {
        let mut hashes = Vec::with_capacity(values.len() + 1);
        for value in values {
            hashes.push(match (self, self.accept(value)?) {
                (_, Value::Null) => continue,
                // The binlog doesn't say whether a column has a sign, so only its own bytes count.
                (Self::Integer(width), Value::Integer(number)) => {
                    self.hash_stored(&number.to_le_bytes()[..width], place)
                }
                (_, Value::Text(bytes) | Value::Bytes(bytes)) => self.hash_stored(&bytes, place),
                _ => return None,
            });
        }
        if self == Self::AsciiText && !hashes.is_empty() {
            hashes.push(self.hash_stored(NOT_ASCII, place));
        }
        Some(hashes)
    }
}

impl Value {
    pub fn to_sql(&self) -> String {
        match self {
            Self::Integer(number) => number.to_string(),
            Self::Text(text) => literal(text),
            Self::Bytes(bytes) => bytes_literal(bytes),
            Self::Null | Self::Other => "NULL".to_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(text: &str) -> Value {
        Value::Text(text.into())
    }

    fn finds(class: Class, given: Value, stored: &[u8]) -> Option<bool> {
        Some(class.hashes_equal_to(&[given], 3)?.contains(&class.hash_stored(stored, 3)))
    }

    #[test]
    fn integers_are_cut_to_their_columns_width() {
        assert_eq!(finds(Class::Integer(3), Value::Integer(-2), b"\xfe\xff\xff"), Some(true));
        assert_eq!(
            finds(Class::Integer(8), Value::Integer(u64::MAX.into()), &[255; 8]),
            Some(true)
        );
        assert_eq!(finds(Class::Integer(1), text("07"), &[7]), Some(true));
        assert_eq!(finds(Class::Integer(1), Value::Integer(8), &[7]), Some(false));
        for inexact in [text("7.0"), text("7 apples"), text("9007199254740993"), Value::Other] {
            assert_eq!(finds(Class::Integer(8), inexact, &[0; 8]), None);
        }
    }

    #[test]
    fn text_is_folded_only_where_it_is_ascii() {
        assert_eq!(finds(Class::AsciiText, text("Rene "), b"rENE"), Some(true));
        assert_eq!(finds(Class::AsciiText, text("rene"), "René".as_bytes()), Some(true));
        assert_eq!(finds(Class::AsciiText, text("rene"), b"bo"), Some(false));
        assert_eq!(finds(Class::AsciiText, text("René"), b"rene"), None);
        assert_eq!(finds(Class::AsciiText, Value::Integer(0), b"rene"), None);
        assert_eq!(finds(Class::ExactText, text("René "), "René".as_bytes()), Some(true));
        assert_eq!(finds(Class::ExactText, text("rene"), b"Rene"), Some(false));
        assert_eq!(finds(Class::Bytes, Value::Bytes(vec![1, 0, 0]), &[1]), Some(true));
    }
}
