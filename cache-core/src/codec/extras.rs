//! Formats 2 to 5: a line before a record's value, with what format 1 has no field for.
//!
//! ```text
//! digest=9f3c sig=5e1-7a2.c0ffee cache:role:7=65f1a2b3c4d5e001 cache:role:=65f1a2b3c4d5e002⏎<value>
//! ```
//!
//! A release takes a record with a word that it doesn't know for a miss. A value that was put may be
//! the only copy, so it has only the words of format 2.

use std::borrow::Cow;
use std::fmt::Write;
use std::time::Duration;

use super::reserve::Reserve;
use crate::backend::{Record, TagVersion, Token};
use crate::generation::Stamp;
use crate::key::{FunctionId, Signature};
use crate::rows::RowsRead;

const CODEC_PREFIX: &str = "ext";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Extras {
    pub digest: Option<u64>,
    pub reserve: Option<Reserve>,
    pub origin: Origin,
    pub is_provisional: bool,
    /// No value follows. The record only tells the next load which tokens to take before it begins.
    pub is_hint: bool,
    pub dependencies: Listed,
    /// More of them, which the records of a batch share.
    pub list: Option<ListId>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Listed {
    /// Each source's address, with its token from when it was read.
    pub tokens: Vec<(String, TagVersion)>,
    pub rows: Vec<RowsRead>,
}

impl Listed {
    pub fn is_empty(&self) -> bool {
        self.tokens.is_empty() && self.rows.is_empty()
    }
}

/// Names a list of dependencies that is stored apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ListId(pub u128);

/// Where a record's value came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Origin {
    /// A release that wrote format 1 or 2 has loaded or put it.
    #[default]
    Unknown,
    /// It has the word `idle` and no signature.
    Put,
    Loaded(Signed),
}

/// What a load says of its record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Signed {
    pub signature: Signature,
    /// The stamp of the cache's generation from before the load.
    pub generation: u64,
    pub function: FunctionId,
    /// A digest of the value's fields that its encoding doesn't show.
    pub omissions: u64,
    /// How long after the record's own end comes the `ttl_from` deadline of its value or an input.
    pub deadline_after: Option<Duration>,
}

impl Signed {
    pub fn stamp(&self, is_absent: bool) -> Stamp {
        Stamp { number: self.generation, is_absent }
    }

    fn write_to(&self, line: &mut String) -> std::fmt::Result {
        write!(line, "sig={}.{:x} ", self.signature, self.generation)?;
        if self.function != FunctionId::OWNER {
            write!(line, "by={:x} ", self.function.0)?;
        }
        if self.omissions != 0 {
            write!(line, "omits={:x} ", self.omissions)?;
        }
        self.deadline_after.map_or(Ok(()), |span| write!(line, "ends={} ", span.as_millis()))
    }

    /// Reads one of the words that follow `sig`.
    fn read(&mut self, word: &str, text: &str) -> Option<()> {
        match word {
            "by" => self.function = FunctionId(hex(text)?),
            "omits" => self.omissions = hex(text)?,
            "ends" => self.deadline_after = Some(Duration::from_millis(text.parse().ok()?)),
            _ => return None,
        }
        Some(())
    }
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text, 16).ok()
}

impl Extras {
    pub fn has_dependencies(&self) -> bool {
        !self.dependencies.is_empty() || self.list.is_some() || self.is_provisional
    }

    /// Puts them into a record of format 1. With none, it stays as it is.
    pub fn add_to(&self, record: &mut Record) {
        if *self == Self::default() {
            return;
        }
        let mut line = self.digest.map(|it| format!("digest={it:x} ")).unwrap_or_default();
        let reserve = self.reserve.or((self.origin == Origin::Put).then_some(Reserve::NOTHING));
        line.extend(reserve.map(|reserve| format!("idle={reserve} ")));
        if let Origin::Loaded(signed) = &self.origin {
            let _ = signed.write_to(&mut line);
        }
        line.extend(self.is_provisional.then_some("provisional "));
        line.extend(self.is_hint.then_some("hint "));
        line.extend(self.list.map(|ListId(id)| format!("list={id:032x} ")));
        for (address, TagVersion { token, expiry }) in &self.dependencies.tokens {
            let _ = match expiry {
                0 => write!(line, "{address}={:x} ", token.0),
                _ => write!(line, "{address}={:x}.{expiry:x} ", token.0),
            };
        }
        line.extend(self.dependencies.rows.iter().map(|rows| format!("rows={rows} ")));
        line.pop();
        record.payload = [line.as_bytes(), b"\n", &record.payload].concat();
        record.codec = format!("{CODEC_PREFIX}{}", record.codec).into();
    }

    /// Takes them out of a record, which leaves one of format 1. `None` if it is damaged.
    pub fn take_from(record: &mut Record) -> Option<Self> {
        let codec = match record.codec.strip_prefix(CODEC_PREFIX) {
            None => return Some(Self::default()),
            Some("json") => Cow::Borrowed("json"),
            Some(other) => Cow::Owned(other.to_owned()),
        };
        let end = record.payload.iter().position(|byte| *byte == b'\n')?;
        let mut extras = Self::default();
        for word in str::from_utf8(&record.payload[..end]).ok()?.split(' ') {
            match word.rsplit_once('=') {
                None if word == "provisional" => extras.is_provisional = true,
                None if word == "hint" => extras.is_hint = true,
                Some(("digest", digest)) => extras.digest = Some(hex(digest)?),
                Some(("rows", text)) => extras.dependencies.rows.push(RowsRead::parse(text)?),
                Some(("list", id)) => {
                    extras.list = Some(ListId(u128::from_str_radix(id, 16).ok()?))
                }
                Some(("idle", reserve)) => {
                    extras.reserve =
                        Some(Reserve::parse(reserve)?).filter(|it| *it != Reserve::NOTHING);
                    extras.origin = Origin::Put;
                }
                Some(("sig", text)) => {
                    let (signature, generation) = text.split_once('.')?;
                    let signature = Signature::parse(signature)?;
                    let generation = hex(generation)?;
                    extras.origin =
                        Origin::Loaded(Signed { signature, generation, ..Signed::default() });
                }
                Some((address, version)) if address.contains(':') => {
                    let (token, expiry) = version.split_once('.').unwrap_or((version, "0"));
                    let version = TagVersion { token: Token(hex(token)?), expiry: hex(expiry)? };
                    extras.dependencies.tokens.push((address.to_owned(), version));
                }
                Some((word, text)) if let Origin::Loaded(signed) = &mut extras.origin => {
                    signed.read(word, text)?
                }
                _ => return None,
            }
        }
        record.payload.drain(..=end);
        record.codec = codec;
        Some(extras)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::TestRunner;

    use super::*;

    fn record(codec: &'static str, payload: &[u8]) -> Record {
        Record { codec: codec.into(), payload: payload.to_vec(), ..Record::default() }
    }

    #[test]
    fn format_2_is_pinned() {
        let version = |expiry| TagVersion { token: Token(0xa1), expiry };
        let extras = Extras {
            digest: Some(0x9f3c),
            reserve: Reserve::parse("500,forever"),
            origin: Origin::Put,
            is_provisional: true,
            is_hint: true,
            dependencies: Listed {
                tokens: vec![("cache:a:(b=1)".into(), version(0)), ("cache:a:".into(), version(2))],
                rows: Vec::new(),
            },
            list: None,
        };
        let pinned =
            b"digest=9f3c idle=500,forever provisional hint cache:a:(b=1)=a1 cache:a:=a1.2\n\n7";
        let mut written = record("json", b"\n7");
        extras.add_to(&mut written);
        assert_eq!(written, record("extjson", pinned));
        assert_eq!(Extras::take_from(&mut written), Some(extras));
        Extras::default().add_to(&mut written);
        assert_eq!(written, record("json", b"\n7"));
    }

    #[test]
    fn format_3_is_pinned() {
        let signed = Signed {
            signature: Signature::parse("5e1-7a2").unwrap(),
            generation: 0xc0ffee,
            function: FunctionId(0xf1),
            omissions: 0xab,
            deadline_after: Some(Duration::from_secs(2)),
        };
        let lines: [(_, &[u8]); 2] = [
            (Origin::Loaded(signed), b"sig=5e1-7a2.c0ffee by=f1 omits=ab ends=2000\n7"),
            (Origin::Put, b"idle=0,0\n7"),
        ];
        for (origin, pinned) in lines {
            let (extras, mut written) =
                (Extras { origin, ..Extras::default() }, record("json", b"7"));
            extras.add_to(&mut written);
            assert_eq!(written, record("extjson", pinned));
            assert_eq!(Extras::take_from(&mut written), Some(extras));
        }
    }

    #[test]
    fn format_4_is_pinned() {
        let extras = Extras { list: Some(ListId(0xa1)), ..Extras::default() };
        let mut written = record("json", b"7");
        extras.add_to(&mut written);
        assert_eq!(written, record("extjson", b"list=000000000000000000000000000000a1\n7"));
        assert_eq!(Extras::take_from(&mut written), Some(extras));
    }

    #[test]
    fn format_5_is_pinned() {
        let stamp = crate::rows::Stamp::new(0x2f0, 0x2f2, vec![0x2ee, 0x2e1]);
        let tables = vec![(0xa1, vec![0x9c40, 0x77c1]), (0xb2, vec![0x3f])];
        let rows = vec![RowsRead { epoch: 0xe5, stamp, tables }];
        let extras =
            Extras { dependencies: Listed { rows, tokens: Vec::new() }, ..Extras::default() };
        let mut written = record("json", b"7");
        extras.add_to(&mut written);
        assert_eq!(written, record("extjson", b"rows=e5.2f0.2f2.2e1.2ee/a1,9c40,77c1/b2,3f\n7"));
        assert_eq!(Extras::take_from(&mut written), Some(extras));
    }

    #[test]
    fn any_line_is_extras_or_nothing() {
        let lines = "((digest=|idle=|sig=1-|by=|ends=|list=|rows=1.2.3|hint|provisional|a:b=|[0-9a-g.,=/]{0,18}) ?){0,6}\n?";
        let check = |line: String| {
            let mut read = record("extjson", line.as_bytes());
            if let Some(extras) = Extras::take_from(&mut read) {
                extras.add_to(&mut read);
                prop_assert_eq!(Extras::take_from(&mut read), Some(extras));
            }
            Ok(())
        };
        TestRunner::deterministic().run(&lines, check).unwrap();
    }
}
