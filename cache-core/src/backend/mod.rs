//! The shared tier's contract. Implement [`Backend`] to put caches on another store.
//!
//! A backend holds one **cell** for each key. A cell has a [`Token`], and may have a [`Record`], a
//! lease, or both. Every method acts on its cell atomically. The token is the fence: a load may
//! store only while the token that it was granted is still the cell's.
//!
//! The engine puts a deadline on each call, unless the backend [times itself](Backend::times_itself),
//! and it retries invalidations. Lifetimes cross the trait as durations, so that only the store's own
//! clock decides them.

mod cell;
mod error;
mod filter;
mod memory_filters;
mod notice;
mod prefix;
mod servers;
mod tag;

use std::time::Duration;

pub use async_trait::async_trait;
pub(crate) use cell::LONGEST_LEASE;
pub use cell::{Claim, ClaimMode, Claimed, Found, Lease, Record, Token};
pub use error::{BackendError, Result};
pub use filter::{Filter, FilterHash, FilterShape, FilterStore, Presence};
pub use memory_filters::MemoryFilters;
pub use notice::{Change, Event, Notice};
pub(crate) use notice::{ONLY_LOADED, Purpose};
pub use prefix::Prefix;
pub use servers::{MARK_LIFE, Marked, Servers, Shard};
pub(crate) use tag::TagVersion;
pub use tag::{Fence, TagState};

/// A store that processes share. `seawall::testing::conformance` checks an implementation.
///
/// Methods are called from any tokio runtime, including one of Seawall's own, and their futures
/// may be dropped at any point.
#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// Tells whether the store can be used. It is called by `init`, and while the breaker is open.
    async fn check(&self) -> Result<()>;

    /// The cell's record, fresh or stale. Every hit is one of these, and a miss follows it with a claim.
    async fn read(&self, key: &str) -> Result<Option<Found>>;

    /// Reads the cell and, unless [`Claim::accepts`] its record, tries to lease it.
    ///
    /// A grant gives the cell a token that no grant has had before, also when the request is sent
    /// twice. A lease neither shortens nor extends the record's life.
    async fn claim(&self, key: &str, claim: &Claim) -> Result<Claimed>;

    /// Extends the lease that `token` holds to `lease` from now. It never creates one.
    async fn renew(&self, key: &str, token: Token, lease: Duration) -> Result<bool>;

    /// Ends the lease that `token` holds, drops the record unless `keep_record`, and tells waiters
    /// with [`Notice::settled`].
    async fn release(&self, key: &str, token: Token, keep_record: bool) -> Result<()>;

    /// Replaces the lease that `token` holds with `record`, and tells waiters with
    /// [`Notice::settled`]. Returns whether `token` is still the cell's; if it is, and its lease
    /// has already ended, nothing changes.
    async fn store(&self, key: &str, token: Token, record: &Record) -> Result<bool>;

    /// Fences the cell at `notice.key` and publishes `notice`, even if the cell is empty.
    ///
    /// [`Change::Invalidated`] empties it. [`Change::Expired`] ends its lease, changes its token
    /// and makes its record stale now, to be kept as long as it would have been once stale.
    async fn invalidate(&self, notice: &Notice) -> Result<()>;

    /// Empties every cell in `prefix`, and then publishes `notice`. Its deadline is ten minutes.
    async fn clear(&self, prefix: &Prefix, notice: &Notice) -> Result<()>;

    /// Subscribes, reports [`Event::Subscribed`], and then reports every notice. It returns as
    /// soon as one may have been missed, and is then called again.
    async fn listen(&self, report: &(dyn Fn(Event) + Send + Sync)) -> BackendError;

    /// The states of the tags at `keys`, in order. Each is made anew if it has no token, and is kept
    /// for `life` at least. `invalidate` and `clear` remove tags as they do cells.
    async fn tags(&self, keys: &[String], life: Duration) -> Result<Vec<TagState>>;

    /// The states of the tags at `keys`, in order. It need not make or extend any.
    async fn read_tags(&self, keys: &[String]) -> Result<Vec<Option<TagState>>>;

    /// One invalidation of several cells, and of the tags through which entries depend on them. For
    /// each fence, in this order, it acts on the cell as [`invalidate`](Self::invalidate) does,
    /// removes the tag, and publishes. One `notice` after them all will do for all.
    ///
    /// For [`Change::Expired`] it keeps each tag and changes its [`TagState::expiry`], which leaves
    /// those entries stale. A store that has no room for that may remove the tag.
    async fn invalidate_all(&self, notice: &Notice, fences: &[Fence]) -> Result<()>;

    /// How much longer the cell is leased, which is zero if it is not. Only `explain` asks, and it
    /// must change nothing.
    async fn lease_left(&self, key: &str) -> Result<Duration>;

    /// Whether each call fails by itself once the store has been silent for `Config::timeout`, needs
    /// no timer of its caller's, and waits its turn when there are many. The engine then sets no
    /// deadline, and makes thousands of calls at once.
    fn times_itself(&self) -> bool {
        false
    }

    /// The store's Bloom filters. Without them, every key passes.
    fn filters(&self) -> Option<&dyn FilterStore> {
        None
    }

    /// The store's servers. Without them it is taken to fail as a whole, and never to lose a write.
    fn servers(&self) -> Option<&dyn Servers> {
        None
    }
}
