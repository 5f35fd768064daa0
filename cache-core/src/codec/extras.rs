//! Format 2: a line before a record's value, with what format 1 has no field for.
//!
//! ```text
//! digest=9f3c provisional cache:role:7=65f1a2b3c4d5e001 cache:role:=65f1a2b3c4d5e002⏎<value>
//! ```
//!
//! Such a record has its own codec name, so that a release that knows only format 1 takes it for a
//! miss, and never for a value that depends on nothing.

use std::borrow::Cow;
use std::fmt::Write;

use super::reserve::Reserve;
use crate::backend::{Record, TagVersion, Token};

const CODEC_PREFIX: &str = "ext";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Extras {
    pub digest: Option<u64>,
    pub reserve: Option<Reserve>,
    pub is_provisional: bool,
    /// No value follows. The record only tells the next load which tokens to take before it begins.
    pub is_hint: bool,
    /// Each source's address, with its token from when it was read.
    pub dependencies: Vec<(String, TagVersion)>,
}

impl Extras {
    /// Puts them into a record of format 1. With none, it stays as it is.
    pub fn add_to(&self, record: &mut Record) {
        if *self == Self::default() {
            return;
        }
        let mut line = self.digest.map(|it| format!("digest={it:x} ")).unwrap_or_default();
        line.extend(self.reserve.map(|reserve| format!("idle={reserve} ")));
        line.extend(self.is_provisional.then_some("provisional "));
        line.extend(self.is_hint.then_some("hint "));
        for (address, TagVersion { token, expiry }) in &self.dependencies {
            let _ = match expiry {
                0 => write!(line, "{address}={:x} ", token.0),
                _ => write!(line, "{address}={:x}.{expiry:x} ", token.0),
            };
        }
        line.pop();
        record.payload = [line.as_bytes(), b"\n", &record.payload].concat();
        record.codec = format!("{CODEC_PREFIX}{}", record.codec).into();
    }

    pub fn are_in(record: &Record) -> bool {
        record.codec.starts_with(CODEC_PREFIX)
    }

    /// Takes them out of a record of format 2, which leaves one of format 1. `None` if it is damaged.
    pub fn take_from(record: &mut Record) -> Option<Self> {
        let end = record.payload.iter().position(|byte| *byte == b'\n')?;
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let mut extras = Self::default();
        for word in str::from_utf8(&record.payload[..end]).ok()?.split(' ') {
            match word.rsplit_once('=') {
                None if word == "provisional" => extras.is_provisional = true,
                None if word == "hint" => extras.is_hint = true,
                Some(("digest", digest)) => extras.digest = Some(hex(digest)?),
                Some(("idle", reserve)) => extras.reserve = Some(Reserve::parse(reserve)?),
                Some((address, version)) if address.contains(':') => {
                    let (token, expiry) = version.split_once('.').unwrap_or((version, "0"));
                    let version = TagVersion { token: Token(hex(token)?), expiry: hex(expiry)? };
                    extras.dependencies.push((address.to_owned(), version));
                }
                _ => return None,
            }
        }
        record.payload.drain(..=end);
        record.codec = Cow::Owned(record.codec.strip_prefix(CODEC_PREFIX)?.to_owned());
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
            is_provisional: true,
            is_hint: true,
            dependencies: vec![
                ("cache:a:(b=1)".into(), version(0)),
                ("cache:a:".into(), version(2)),
            ],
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
    fn any_line_is_extras_or_nothing() {
        let lines = "((digest=|idle=|hint|provisional|a:b=|[0-9a-g.,=]{0,18}) ?){0,6}\n?";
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
