//! Reads replies in RESP2 from a buffer that is still filling.

use redis::Value;

/// No reply that Seawall asks for nests deeper.
const DEEPEST: usize = 8;
const LONGEST_LINE: usize = 64 << 10;
/// Enough for the slots of a Cluster in which no two neighbours have the same master.
pub(crate) const MOST_ITEMS: usize = 1 << 19;

/// How large one reply may be.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub bytes: usize,
    /// In all of its arrays together.
    pub items: usize,
}

/// A reply: a value, or the line of an error.
pub(crate) type Frame = Result<Value, String>;

/// Why the buffer does not begin with a reply.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum ParseError {
    /// The whole reply is at least this many bytes long.
    Incomplete(usize),
    Malformed,
    TooLarge,
}

/// The first reply in `buffer`, and its length.
pub(crate) fn parse(buffer: &[u8], limits: Limits) -> Result<(Frame, usize), ParseError> {
    // Measured first, so that a long reply is copied once, and not after each read.
    let mut items_left = limits.items;
    match (Cursor { buffer, at: 0 }).skip(0, &mut items_left) {
        Err(ParseError::Incomplete(least)) if least > limits.bytes => Err(ParseError::TooLarge),
        measured => measured,
    }?;
    let mut cursor = Cursor { buffer, at: 0 };
    Ok((cursor.frame()?, cursor.at))
}

pub(crate) fn write_header(output: &mut Vec<u8>, marker: u8, length: usize) {
    output.push(marker);
    output.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
    output.extend_from_slice(b"\r\n");
}

pub(crate) fn write_string(output: &mut Vec<u8>, text: &[u8]) {
    write_header(output, b'$', text.len());
    output.extend_from_slice(text);
    output.extend_from_slice(b"\r\n");
}

struct Cursor<'a> {
    buffer: &'a [u8],
    at: usize,
}

fn number(text: &[u8]) -> Result<i64, ParseError> {
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or(ParseError::Malformed)
}

impl<'a> Cursor<'a> {
    /// A line's marker and its text.
    fn line(&mut self) -> Result<(u8, &'a [u8]), ParseError> {
        let rest = &self.buffer[self.at..];
        if rest.first().is_some_and(|marker| !b"+-:$*".contains(marker)) {
            return Err(ParseError::Malformed);
        }
        match rest.iter().take(LONGEST_LINE).position(|byte| *byte == b'\n') {
            Some(end) => {
                self.at += end + 1;
                Ok((rest[0], rest[1..end].strip_suffix(b"\r").ok_or(ParseError::Malformed)?))
            }
            None if rest.len() >= LONGEST_LINE => Err(ParseError::Malformed),
            None => Err(ParseError::Incomplete(self.buffer.len() + 1)),
        }
    }

    fn string(&mut self, length: &[u8]) -> Result<Option<&'a [u8]>, ParseError> {
        let end = match number(length)? {
            ..0 => return Ok(None),
            length => {
                usize::try_from(length).map_or(usize::MAX, |it| it.saturating_add(self.at + 2))
            }
        };
        let text = self.buffer.get(self.at..end).ok_or(ParseError::Incomplete(end))?;
        self.at = end;
        text.strip_suffix(b"\r\n").map(Some).ok_or(ParseError::Malformed)
    }

    fn skip(&mut self, depth: usize, items_left: &mut usize) -> Result<(), ParseError> {
        match self.line()? {
            (b'$', length) => self.string(length).map(drop),
            (b'*', _) if depth == DEEPEST => Err(ParseError::Malformed),
            (b'*', count) => {
                let count = usize::try_from(number(count)?.max(0)).unwrap_or(usize::MAX);
                *items_left = items_left.checked_sub(count).ok_or(ParseError::TooLarge)?;
                (0..count).try_for_each(|_| self.skip(depth + 1, items_left))
            }
            _ => Ok(()),
        }
    }

    fn frame(&mut self) -> Result<Frame, ParseError> {
        let (marker, line) = self.line()?;
        let text = || String::from_utf8_lossy(line).into_owned();
        Ok(Ok(match marker {
            b'-' => return Ok(Err(text())),
            b'+' => Value::SimpleString(text()),
            b':' => Value::Int(number(line)?),
            b'$' => self.string(line)?.map_or(Value::Nil, |it| Value::BulkString(it.to_vec())),
            _ => match usize::try_from(number(line)?) {
                Ok(count) => {
                    let mut items = Vec::with_capacity(count);
                    for _ in 0..count {
                        items.push(self.frame()?.unwrap_or(Value::Nil));
                    }
                    Value::Array(items)
                }
                Err(_) => Value::Nil,
            },
        }))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::TestRunner;

    use super::*;

    const REPLY: &[u8] = b"*4\r\n$4\r\na\r\nb\r\n$-1\r\n*2\r\n:-7\r\n+PONG\r\n$0\r\n\r\n";

    fn parse(buffer: &[u8]) -> Result<(Frame, usize), ParseError> {
        super::parse(buffer, Limits { bytes: 100, items: 10 })
    }

    #[test]
    fn a_reply_past_a_limit_is_refused_before_it_is_whole() {
        let lines = [&b"*10\r\n"[..], &b"+a long line\r\n".repeat(9)].concat();
        for large in [&b"$99\r\n"[..], b"*11\r\n", b"*6\r\n*5\r\n", b"$999999999999\r\n", &lines] {
            assert_eq!(parse(large), Err(ParseError::TooLarge));
        }
    }

    #[test]
    fn a_reply_is_read_only_once_it_is_whole() {
        for length in 0..REPLY.len() {
            let Err(ParseError::Incomplete(least)) = parse(&REPLY[..length]) else {
                panic!("{length}")
            };
            assert!((length + 1..=REPLY.len()).contains(&least));
        }
        let expected = redis::parse_redis_value(REPLY).unwrap();
        assert_eq!(parse(&[REPLY, b"+OK"].concat()), Ok((Ok(expected), REPLY.len())));
        assert_eq!(parse(b"-ERR no\r\n"), Ok((Err("ERR no".into()), 9)));
    }

    #[test]
    fn another_protocol_is_malformed_at_once() {
        let nested = b"*1\r\n".repeat(20);
        for other in [&b"H"[..], b"\x15\x03", b"$1\r\nab\r\n", &nested] {
            assert_eq!(parse(other), Err(ParseError::Malformed));
        }
    }

    #[test]
    fn any_bytes_are_a_reply_or_a_reason() {
        let damage = (0..REPLY.len(), 0..4usize, "[-*$:+0-9\r\n]{0,24}");
        let check = |(at, cut, noise): (usize, usize, String)| {
            let rest = REPLY.get(at + cut..).unwrap_or_default();
            let bytes = [&REPLY[..at], noise.as_bytes(), rest].concat();
            prop_assert!(parse(&bytes).map_or(true, |(_, length)| length <= bytes.len()));
            Ok(())
        };
        TestRunner::deterministic().run(&damage, check).unwrap();
    }
}
