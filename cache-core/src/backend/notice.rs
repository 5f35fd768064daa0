//! What processes tell each other.

use std::fmt;

use super::error::BackendError;

/// A suffix of the key in a notice. It ends only a value that was loaded, and spares one that was
/// put.
pub(crate) const ONLY_LOADED: &str = "#loaded";

/// An origin has 40 bits that name its process, 8 for the notice's [`Purpose`], and 16 for a number.
const PROCESS_SHIFT: u32 = 24;

/// What a replay must know of a notice. It is written into the origin, which older releases only
/// compare with their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Its number tells it from its process's other notices.
    Removal(u16),
    /// The same, for one that has spared a value that was put.
    Precaution(u16),
    /// A `put` has begun. Another notice follows if it succeeds.
    Seizure,
    /// A `put` has stored its value, under the token that has this digest.
    Put(u16),
}

/// What happened to a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// Its value was removed or replaced.
    Invalidated,
    /// Its value was made stale.
    Expired,
    /// Every key with this prefix was removed.
    Cleared,
    /// Its lease ended, so waiters should look again. No copy is affected.
    Settled,
}

impl Change {
    const ALL: [Self; 4] = [Self::Invalidated, Self::Expired, Self::Cleared, Self::Settled];

    fn word(self) -> &'static str {
        match self {
            Self::Invalidated => "invalidated",
            Self::Expired => "expired",
            Self::Cleared => "cleared",
            Self::Settled => "settled",
        }
    }
}

/// A message to every process. `Display` and [`Notice::parse`] give its form on a wire.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Notice {
    /// What happened.
    pub change: Change,
    /// The whole key, or the prefix that was cleared.
    pub key: String,
    /// The process that made the change and has already applied it, or 0.
    pub origin: u64,
}

impl Notice {
    /// A notice from no process in particular.
    pub fn new(change: Change, key: impl Into<String>) -> Self {
        Self { change, key: key.into(), origin: 0 }
    }

    /// The notice that the lease on `key` has ended.
    pub fn settled(key: &str) -> Self {
        Self::new(Change::Settled, key)
    }

    /// A notice about another key, from the same process. If this one spares values that were put,
    /// so does the new one.
    pub fn about(&self, change: Change, key: &str) -> Self {
        let ending = if self.key.ends_with(ONLY_LOADED) { ONLY_LOADED } else { "" };
        Self { origin: self.origin, ..Self::new(change, [key, ending].concat()) }
    }

    /// Its key, without the suffix that spares puts.
    pub(crate) fn address(&self) -> &str {
        self.key.strip_suffix(ONLY_LOADED).unwrap_or(&self.key)
    }

    /// The origin of a process's notices, from any number.
    pub(crate) fn origin_from(random: u64) -> u64 {
        (random >> PROCESS_SHIFT).max(1) << PROCESS_SHIFT
    }

    pub(crate) fn is_from(&self, origin: u64) -> bool {
        self.origin >> PROCESS_SHIFT == origin >> PROCESS_SHIFT
    }

    pub(crate) fn with_purpose(self, purpose: Purpose) -> Self {
        let (code, number) = match purpose {
            Purpose::Removal(number) => (0, number),
            Purpose::Precaution(number) => (0xa1, number),
            Purpose::Seizure => (0xa2, 0),
            Purpose::Put(digest) => (0xa3, digest),
        };
        let process = self.origin >> PROCESS_SHIFT << PROCESS_SHIFT;
        Self { origin: process | code << 16 | u64::from(number), ..self }
    }

    pub(crate) fn purpose(&self) -> Purpose {
        let number = self.origin as u16;
        match (self.origin >> 16) as u8 {
            0xa1 => Purpose::Precaution(number),
            0xa2 if number == 0 => Purpose::Seizure,
            0xa3 => Purpose::Put(number),
            _ => Purpose::Removal(number),
        }
    }

    /// Reads a notice. Anything else is `None`.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let text = str::from_utf8(bytes).ok()?.strip_prefix("sw1 ")?;
        let mut fields = text.splitn(3, ' ');
        let word = fields.next()?;
        Some(Self {
            change: Change::ALL.into_iter().find(|change| change.word() == word)?,
            origin: u64::from_str_radix(fields.next()?, 16).ok()?,
            key: fields.next()?.to_owned(),
        })
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let change = self.change.word();
        write!(formatter, "sw1 {change} {:x} {}", self.origin, self.key)
    }
}

/// What [`Backend::listen`](super::Backend::listen) reports.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// Every notice from now on will be heard. Earlier ones may have been missed.
    Subscribed,
    /// A notice, from this process or another.
    Notice(Notice),
    /// The subscription goes on, but something that it relies on was refused. It is logged and counted.
    Impaired(BackendError),
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::TestRunner;

    use super::*;

    #[test]
    fn the_notice_format_is_pinned() {
        let lines = [
            "sw1 invalidated 2a cache:shop:1",
            "sw1 expired 2a cache:shop:1",
            "sw1 cleared 2a cache:shop:1",
            "sw1 settled 2a cache:shop:1",
        ];
        for (change, line) in Change::ALL.into_iter().zip(lines) {
            let notice = Notice { origin: 42, ..Notice::new(change, "cache:shop:1") };
            assert_eq!(notice.to_string(), line);
            assert_eq!(Notice::parse(line.as_bytes()), Some(notice));
        }
    }

    #[test]
    fn the_purposes_are_pinned() {
        let purposes =
            [Purpose::Removal(7), Purpose::Precaution(7), Purpose::Seizure, Purpose::Put(7)];
        let own = Notice { origin: Notice::origin_from(0x2a_123456), ..Notice::settled("a") };
        for (purpose, origin) in
            purposes.into_iter().zip([0x2a000007, 0x2aa10007, 0x2aa20000, 0x2aa30007])
        {
            let notice = own.clone().with_purpose(purpose);
            assert!(notice.is_from(own.origin));
            assert_eq!((notice.origin, notice.purpose()), (origin, purpose));
        }
    }

    #[test]
    fn a_neighbours_notice_spares_a_put_if_the_first_does() {
        let about =
            |key| Notice::new(Change::Invalidated, key).about(Change::Invalidated, "c:a:v1:1");
        assert_eq!(
            [about("c:a:1").key, about("c:a:1#loaded").key],
            ["c:a:v1:1", "c:a:v1:1#loaded"]
        );
    }

    #[test]
    fn any_bytes_are_a_notice_or_nothing() {
        let start = proptest::sample::select(vec!["", "sw1 ", "sw1 expired ", "sw1 cleared f "]);
        let inputs = (start, any::<Vec<u8>>(), any::<String>());
        let check = |(start, bytes, text): (&str, Vec<u8>, String)| {
            for rest in [&bytes[..], text.as_bytes()] {
                if let Some(notice) = Notice::parse(&[start.as_bytes(), rest].concat()) {
                    prop_assert_eq!(Notice::parse(notice.to_string().as_bytes()), Some(notice));
                }
            }
            Ok(())
        };
        TestRunner::deterministic().run(&inputs, check).unwrap();
    }
}
