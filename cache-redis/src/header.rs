//! The stored form of a cell. `docs/format.md` describes it, and `lua/cell.lua` reads and writes it too.
//!
//! ```text
//! sw1 <lease> <kind> <codec> <fresh until> <keep until> <lease until> <token> <stamp> <payload>
//! ```

use std::borrow::Cow;
use std::time::Duration;

use cache_core::backend::{Found, Record, Token};

/// Redis's clock, in milliseconds since 1970.
pub(crate) type Millis = u64;

/// Stands for forever. It is in the year 287,000, and the largest integer that Lua holds exactly.
const NEVER: Millis = (1 << 53) - 1;
const COMPRESSED: &str = "+zstd";

/// A span as the scripts take it. They cap sums at [`NEVER`].
pub(crate) fn millis(span: Duration) -> Millis {
    Millis::try_from(span.as_millis()).map_or(NEVER, |span| span.min(NEVER))
}

pub(crate) fn token_text(token: Token) -> String {
    format!("{:016x}", token.0)
}

pub(crate) fn parse_token(text: &[u8]) -> Option<Token> {
    leading_number::<16>(text).filter(|(_, length)| *length == text.len()).map(|(it, _)| Token(it))
}

/// Parses one to sixteen lower-case digits, as the scripts do, and returns the number and its
/// length. Sixteen digits can't overflow.
fn leading_number<const RADIX: u64>(text: &[u8]) -> Option<(u64, usize)> {
    // A table, since a branch on random hex digits is mispredicted.
    const DIGITS: [u8; 256] = {
        let mut digits = [u8::MAX; 256];
        let mut value = 0;
        while value < 16 {
            digits[b"0123456789abcdef"[value] as usize] = value as u8;
            value += 1;
        }
        digits
    };
    let digits = text.iter().take(16).map(|byte| u64::from(DIGITS[usize::from(*byte)]));
    let append = |(number, length), digit| (number * RADIX + digit, length + 1);
    Some(digits.take_while(|digit| *digit < RADIX).fold((0, 0), append)).filter(|it| it.1 > 0)
}

/// The part of a cell that is not read yet. Each field ends with a space.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn word(&mut self) -> Option<&'a [u8]> {
        let (word, rest) = self.0.split_at(self.0.iter().position(|byte| *byte == b' ')?);
        self.0 = &rest[1..];
        Some(word)
    }

    fn number<const RADIX: u64>(&mut self) -> Option<u64> {
        let (number, length) = leading_number::<RADIX>(self.0)?;
        self.0 = self.0[length..].strip_prefix(b" ")?;
        Some(number)
    }
}

/// The record's `kind` and `codec` fields.
pub(crate) fn describe(record: &Record) -> (&'static str, String) {
    let suffix = if record.compressed { COMPRESSED } else { "" };
    (if record.absent { "absent" } else { "value" }, format!("{}{suffix}", record.codec))
}

/// The cell's record, unless it has none that is still kept at `now`, or is no cell at all.
pub(crate) fn parse(mut bytes: Vec<u8>, now: Millis) -> Option<Found> {
    let mut fields = Fields(bytes.strip_prefix(b"sw1 ")?);
    let left = |until: Millis| match until {
        NEVER.. => Duration::MAX,
        _ => Duration::from_millis(until.saturating_sub(now)),
    };
    let mut record = Record::default();
    fields.word().filter(|lease| matches!(*lease, b"-" | b"L" | b"W"))?;
    record.absent = match fields.word()? {
        b"value" => false,
        b"absent" => true,
        _ => return None,
    };
    let codec = fields.word()?;
    let plain = codec.strip_suffix(COMPRESSED.as_bytes());
    record.compressed = plain.is_some();
    record.codec = match plain.unwrap_or(codec) {
        b"json" => Cow::Borrowed("json"),
        other => Cow::Owned(str::from_utf8(other).ok()?.to_owned()),
    };
    record.fresh_for = left(fields.number::<10>()?);
    record.keep_for = left(fields.number::<10>()?);
    fields.number::<10>()?;
    let token = Token(fields.number::<16>()?);
    record.stamp = fields.number::<16>()?;
    let header_length = bytes.len() - fields.0.len();
    bytes.drain(..header_length);
    record.payload = bytes;
    (!record.keep_for.is_zero()).then(|| Found::new(record, token))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::TestRunner;

    use super::*;

    #[test]
    fn format_version_1_is_read() {
        let entry = br#"sw1 - value json 1500 9007199254740991 0 00000000000000ff 2a {"a": 1}"#;
        let found = parse(entry.to_vec(), 1000).unwrap();
        let record = found.record;
        assert_eq!((found.token, record.stamp), (Token(255), 42));
        assert_eq!(
            (record.fresh_for, record.keep_for),
            (Duration::from_millis(500), Duration::MAX)
        );
        assert_eq!((&*record.codec, &record.payload[..]), ("json", &br#"{"a": 1}"#[..]));

        let entry = b"sw1 W absent bincode+zstd 900 1200 4000 1 0 \x00 \xff";
        let record = parse(entry.to_vec(), 1000).unwrap().record;
        assert!(record.absent && record.compressed && record.fresh_for.is_zero());
        assert_eq!((&*record.codec, &record.payload[..]), ("bincode", &b"\x00 \xff"[..]));
        assert_eq!(parse(entry.to_vec(), 1200), None);

        assert_eq!(parse(b"sw1 L none - 0 0 4000 00000000000000ff 0 ".to_vec(), 1000), None);
    }

    #[test]
    fn any_bytes_are_a_record_or_nothing() {
        let entry = b"sw1 - value json 1500 2500 0 ff 0 payload";
        let damage = (0..entry.len(), 0..4usize, any::<Vec<u8>>(), "[0-9 ]{0,30}");
        let check = |(at, cut, noise, digits): (usize, usize, Vec<u8>, String)| {
            for insert in [&noise[..], digits.as_bytes()] {
                let rest = entry.get(at + cut..).unwrap_or_default();
                let bytes = [&entry[..at], insert, rest].concat();
                if let Some(found) = parse(bytes.clone(), 1000) {
                    prop_assert!(bytes.ends_with(&found.record.payload));
                }
            }
            Ok(())
        };
        TestRunner::deterministic().run(&damage, check).unwrap();
    }
}
