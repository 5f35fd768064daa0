//! What processes tell each other.

use std::fmt;

use super::error::BackendError;

/// A suffix of the key in a notice. It ends only a value that was loaded, and spares one that was
/// put.
pub(crate) const ONLY_LOADED: &str = "#loaded";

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
