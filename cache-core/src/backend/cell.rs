//! What a backend stores under a key, and how it is claimed.

use std::borrow::Cow;
use std::time::Duration;

use super::notice::Notice;

/// No process may be set up with a longer lease.
pub(crate) const LONGEST_LEASE: Duration = Duration::from_secs(60 * 60);

/// Names one grant of a lease, and afterwards the record that was stored under it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Token(pub u64);

impl Token {
    /// A 32-bit digest of the token, which is all that a local copy has room for. It is never 0.
    pub(crate) fn short(self) -> u32 {
        (xxhash_rust::xxh3::xxh3_64(&self.0.to_le_bytes()) as u32).max(1)
    }

    /// A shorter one still, for the notice of a `put`.
    pub(crate) fn digest(self) -> u16 {
        self.short() as u16
    }
}

/// An encoded value and its lifetime.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// The encoded value.
    pub payload: Vec<u8>,
    /// The codec's name, in lower-case letters.
    pub codec: Cow<'static, str>,
    /// Whether the payload is compressed with zstd.
    pub compressed: bool,
    /// Whether the value stands for an absence.
    pub absent: bool,
    /// A digest of the tokens that the value's tags had before its load, or 0 without tags.
    pub stamp: u64,
    /// How much longer it is fresh. Zero is stale.
    pub fresh_for: Duration,
    /// How much longer it is kept, fresh or stale. `Duration::MAX` is forever.
    pub keep_for: Duration,
}

/// A record that was read, with the lifetime that it has left.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Found {
    /// The record.
    pub record: Record,
    /// The cell's token.
    pub token: Token,
}

impl Found {
    /// A record, and the token of its cell.
    pub fn new(record: Record, token: Token) -> Self {
        Self { record, token }
    }
}

/// What a claim does about a lease that someone else holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ClaimMode {
    /// Leaves it, and reports [`Lease::Busy`].
    Exclusive,
    /// Shares it, and reports [`Lease::Adopted`].
    Adopt,
    /// Takes the cell whatever it holds, drops its record and publishes the notice.
    Seize(Notice),
}

/// A request for a cell's record, or else for its lease.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Claim {
    /// What to do about another's lease.
    pub mode: ClaimMode,
    /// How long a granted lease lasts.
    pub lease: Duration,
    /// Whether a stale record will do.
    pub accept_stale: bool,
    /// A record that will not do, however fresh it is.
    pub reject: Option<Token>,
    /// A record counts as fresh only if it is so for longer than this.
    pub fresh_beyond: Duration,
    /// Another's lease that has more than this left may be cut to it, as if it had just been renewed.
    pub longest_lease: Duration,
}

impl Claim {
    /// A claim that accepts any fresh record.
    pub fn new(mode: ClaimMode, lease: Duration) -> Self {
        Self {
            mode,
            lease,
            accept_stale: false,
            reject: None,
            fresh_beyond: Duration::ZERO,
            longest_lease: LONGEST_LEASE,
        }
    }

    /// Whether `found` answers the claim, so that no lease is needed.
    pub fn accepts(&self, found: &Found) -> bool {
        !matches!(self.mode, ClaimMode::Seize(_))
            && self.reject != Some(found.token)
            && (self.accept_stale || found.record.fresh_for > self.fresh_beyond)
    }
}

/// How a claim left the cell's lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lease {
    /// The record answers the claim.
    NotNeeded,
    /// The caller holds it.
    Granted(Token),
    /// Another holds it, and the caller may store under its token too.
    Adopted(Token),
    /// Another holds it, and its end will be announced.
    Busy(Token),
}

/// The answer to a [`Claim`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Claimed {
    /// The cell's record, whether or not it answers the claim.
    pub found: Option<Found>,
    /// What became of the lease.
    pub lease: Lease,
    /// Whether something that was no cell stood under the key, and was replaced.
    pub replaced_foreign: bool,
}

impl Claimed {
    /// The record that was there, and what became of the lease.
    pub fn new(found: Option<Found>, lease: Lease) -> Self {
        Self { found, lease, replaced_foreign: false }
    }
}
