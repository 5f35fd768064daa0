//! What happened in a run. Each row has a version that only rises, so that "old" is a comparison.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub began: Duration,
    pub ended: Duration,
}

impl Span {
    pub fn overlaps(self, began: Duration, ended: Duration) -> bool {
        self.began <= ended && began <= self.ended
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Value {
    pub row: usize,
    pub version: u64,
    pub made_at: Duration,
    /// It was read inside a transaction, and so may never have been committed.
    pub is_from_transaction: bool,
    pub is_put: bool,
}

pub const SHORTEST_OWN_TTL: Duration = Duration::from_millis(150);

impl Value {
    /// What its `ttl_from` gives, in the cache that has one. The longest is past that cache's `ttl`.
    pub fn lasts(&self) -> Duration {
        SHORTEST_OWN_TTL * [1, 3, 5, 8][(self.row + self.version as usize) % 4]
    }
}

pub const ROWS_PER_CACHE: usize = 4;

/// The tag that the row's load names with `depends_on`, after its query.
pub fn late_tag(row: usize) -> Option<String> {
    (row / ROWS_PER_CACHE == 5).then(|| format!("late{}", row % 2))
}

/// A cache of derived values.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Pair,
    View,
    Page,
    Private,
    Tolerant,
    Warm,
}

pub const KINDS: [Kind; 6] =
    [Kind::Pair, Kind::View, Kind::Page, Kind::Private, Kind::Tolerant, Kind::Warm];

impl Kind {
    /// The derived caches that a row may go through on its way to this one's caller.
    pub fn path(self) -> &'static [Self] {
        match self {
            Self::Pair => &[Self::Pair],
            Self::View => &[Self::View, Self::Pair],
            Self::Page => &[Self::Page],
            Self::Private => &[Self::Private, Self::Pair],
            Self::Tolerant => &[Self::Tolerant],
            Self::Warm => &[Self::Warm, Self::Tolerant],
        }
    }
}

/// Where a read saw its row.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Seen {
    Itself,
    In { kind: Kind, key: usize, made_at: Duration, lacks_input: bool },
}

impl Seen {
    pub fn path(self) -> &'static [Kind] {
        if let Self::In { kind, .. } = self { kind.path() } else { &[] }
    }
}

/// A row comes and goes as it is written.
pub fn exists_at(version: u64) -> bool {
    !version.is_multiple_of(4)
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Value(Value),
    /// With the row's version after the call.
    Absent(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Read {
    pub process: u32,
    pub row: usize,
    pub span: Span,
    pub answer: Answer,
    pub seen: Seen,
    /// Its first poll did not answer it. Only then can it have joined a flight.
    pub has_waited: bool,
    /// What `observe` told, if it was asked and the answer was fresh.
    pub fresh_for: Option<Duration>,
    /// It joined no flight and used no copy.
    pub from_backend: bool,
    pub in_transaction: bool,
    /// The version that its own transaction had written.
    pub own_write: Option<u64>,
}

/// What an invalidation promises.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reach {
    Removes,
    /// It removes, and its own value is spared by what is only a precaution.
    Puts,
    Expires,
    /// A write with `key_from` that was cut off, and so knows no key.
    Absences,
    /// It came before a commit that Seawall can't see. The span ends at that commit.
    Held,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Invalidation {
    pub process: u32,
    pub row: usize,
    pub span: Span,
    /// Lower versions must not be served after it.
    pub floor: u64,
    pub reach: Reach,
    /// It returned `Ok`.
    pub confirmed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub process: u32,
    /// The `version` that its process gives the versioned cache.
    pub release: Option<u32>,
    pub row: usize,
    pub span: Span,
    pub succeeded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    Read(Read),
    Invalidation(Invalidation),
    Load(Load),
    DerivedLoad(Kind, Load),
    /// A call of a cache with `idle`. Unless it `counts`, it may or may not have been a read.
    Call {
        row: usize,
        span: Span,
        counts: bool,
    },
    /// A `refresh`, with its answer unless it failed. The row had the version `floor` at its start.
    Refresh {
        row: usize,
        span: Span,
        floor: u64,
        answer: Option<Answer>,
    },
    /// A call was cancelled, or was still waiting at the limit.
    GaveUp {
        row: usize,
        span: Span,
        stuck: bool,
    },
    /// By now the process has had time to deliver all that it had queued.
    Delivered {
        process: u32,
        at: Duration,
    },
    /// It may have missed notices. `None` is every process.
    Deaf {
        process: Option<u32>,
        span: Span,
    },
    /// Its calls to the backend may have failed.
    Cut {
        process: Option<u32>,
        span: Span,
    },
    /// Beside a `Cut` in which no call got through at all.
    Severed {
        process: u32,
        span: Span,
        keeps_copies: bool,
    },
    /// What is known of one process's way to a simulated backend.
    Link {
        /// How fast the store's clock runs, against this process's.
        store_rate: f64,
        /// The longest that a request or a reply is under way, outside a `Cut` and inside one.
        delay: Duration,
        flaky_delay: Duration,
    },
    /// The process has subscribed to notices, and begins its work.
    Started {
        process: u32,
        at: Duration,
    },
    /// At the end of this span a server lost what was written to it since the start.
    RolledBack(Span),
    /// Within this span, processes may repeat any earlier invalidation.
    Repeats(Span),
    /// The backend lost keys, or a process died.
    Loss {
        at: Duration,
    },
}
