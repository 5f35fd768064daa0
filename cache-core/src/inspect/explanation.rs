//! What `explain` returns, and its two forms: text and serde's.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use serde::{Serialize, Serializer};

/// Of a longer list, the text shows only this many.
const MOST_SHOWN: usize = 20;

/// What each tier holds for one key, and what a call would get. It never holds the value.
///
/// `Display` gives a few lines for a person, and `Serialize` the same for a program. Both are
/// described in `docs/watching.md`, and may gain lines and fields.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Explanation {
    pub(crate) cache: String,
    /// As the backend and the log have it.
    pub(crate) key: Option<String>,
    pub(crate) served_from: Option<&'static str>,
    pub(crate) reason: String,
    pub(crate) local: Tier,
    pub(crate) backend: Tier,
    pub(crate) loading_here: bool,
    /// `None` if there is no backend, or it is unavailable.
    pub(crate) lease_ms: Option<Span>,
    pub(crate) tags: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Tier {
    pub state: State,
    /// Why it is in that state, where there is more to say.
    pub note: Option<String>,
    pub entry: Option<Held>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum State {
    #[default]
    Unused,
    Unavailable,
    Empty,
    Fresh,
    Stale,
    /// It is there, but no call gets it.
    Invalid,
}

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Held {
    pub absence: bool,
    pub fresh_for_ms: Span,
    pub kept_for_ms: Span,
    /// Under `idle`: when it ends unless it is read.
    pub idle_in_ms: Option<Span>,
    /// With two tiers: until the backend is asked about it again.
    pub checked_for_ms: Option<Span>,
    pub age_ms: Option<Span>,
    pub provisional: bool,
    pub dependencies: Vec<Input>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Input {
    pub key: String,
    pub changed: bool,
}

/// Whole milliseconds, or `"forever"`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Span(pub Duration);

impl Span {
    /// Nobody can write a longer length than 100 years, so this much stands for no end.
    fn millis(self) -> Option<u64> {
        const FOREVER: Duration = Duration::from_secs(99 * 365 * 24 * 60 * 60);
        (self.0 < FOREVER).then_some(self.0.as_millis() as u64)
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.millis() {
            Some(millis) => serializer.serialize_u64(millis),
            None => serializer.serialize_str("forever"),
        }
    }
}

impl Display for Span {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        let rounded = |millis| if millis < 10_000 { millis } else { (millis + 500) / 1000 * 1000 };
        match self.millis() {
            Some(millis) => {
                humantime::format_duration(Duration::from_millis(rounded(millis))).fmt(formatter)
            }
            None => formatter.write_str("ever"),
        }
    }
}

impl Display for Explanation {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.key.as_ref().unwrap_or(&self.cache), self.reason)?;
        if self.key.is_none() {
            return Ok(());
        }
        write!(formatter, "\n  local: {}\n  backend: {}", self.local, self.backend)?;
        match self.lease_ms {
            Some(Span(Duration::ZERO)) => write!(formatter, "\n  lease: none")?,
            Some(left) => write!(formatter, "\n  lease: held for {left}")?,
            None => {}
        }
        write_list(
            formatter,
            "\n  tags",
            &self.tags.iter().map(|it| it.escape_debug()).collect::<Vec<_>>(),
        )
    }
}

impl Display for Tier {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self.state {
            State::Unused => "not used",
            State::Unavailable => "unavailable",
            State::Empty => "empty",
            State::Fresh => "fresh",
            State::Stale => "stale",
            State::Invalid => "not served",
        })?;
        if let Some(note) = &self.note {
            write!(formatter, " ({note})")?;
        }
        let Some(held) = &self.entry else { return Ok(()) };
        formatter.write_str(if held.absence { "; an absence" } else { "; a value" })?;
        let spans = [
            ("loaded", held.age_ms, " ago"),
            ("fresh for", Some(held.fresh_for_ms).filter(|_| self.state == State::Fresh), ""),
            ("kept for", Some(held.kept_for_ms), ""),
            ("idle in", held.idle_in_ms, ""),
            ("used without asking the backend for", held.checked_for_ms, ""),
        ];
        for (before, span, after) in spans {
            span.map_or(Ok(()), |span| write!(formatter, ", {before} {span}{after}"))?;
        }
        if held.provisional {
            formatter
                .write_str(", provisional since an input was stale, failed or is not followed")?;
        }
        write_list(formatter, "\n    dependencies", &held.dependencies)
    }
}

impl Display for Input {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", self.key, if self.changed { " (changed)" } else { "" })
    }
}

pub(super) fn list(items: &[impl Display]) -> String {
    let mut shown: Vec<_> = items.iter().take(MOST_SHOWN).map(ToString::to_string).collect();
    shown.extend(
        (items.len() > MOST_SHOWN).then(|| format!("and {} more", items.len() - MOST_SHOWN)),
    );
    shown.join(", ")
}

fn write_list(formatter: &mut Formatter<'_>, label: &str, items: &[impl Display]) -> fmt::Result {
    if items.is_empty() { Ok(()) } else { write!(formatter, "{label}: {}", list(items)) }
}
