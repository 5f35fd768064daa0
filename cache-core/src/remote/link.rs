//! Calls to the backend, each behind a deadline and the breaker of its key's shard.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::AssertUnwindSafe;
use std::sync::atomic::AtomicU16;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::deadline::Deadlines;
use super::foresight::Foresight;
use super::health::Health;
use super::journal::Journal;
use super::part::Part;
use super::trust::Trust;
use crate::backend::{Backend, BackendError, Notice, Result, Shard};
use crate::environment::Environment;
use crate::scope::Scope;

/// The deadline of work that grows with the data: a clear, or a filter's upload.
pub(super) const BULK_TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// More calls at once than this could spend their deadline queueing behind each other.
const AT_ONCE: usize = 128;
/// The same for a backend that times itself, where only their memory sets a bound.
const AT_ONCE_UNTIMED: usize = 16_384;

pub(crate) struct Link {
    pub(super) backend: Arc<dyn Backend>,
    pub timeout: Duration,
    /// Marks this process's notices, which it has no need to apply again.
    pub origin: u64,
    /// Numbers its notices.
    pub(super) notices: AtomicU16,
    pub health: Health,
    pub trust: Trust,
    pub journal: Journal,
    pub foresight: Foresight,
    pub env: Arc<Environment>,
    /// Takes the parts of invalidations that are to be delivered later. The outbox sets it.
    pub queue: OnceLock<Box<dyn Fn(Part) + Send + Sync>>,
    /// `None` if the backend times itself.
    deadlines: Option<Deadlines>,
    /// The caches that have had an invalidation since their signature was last checked.
    pub(super) unchecked: Mutex<BTreeMap<Arc<str>, Unchecked>>,
    pub(super) has_unchecked: Notify,
}

/// A cache that has had an invalidation, and the anchors whose signature has not been read since.
pub(super) struct Unchecked {
    pub scope: Arc<Scope>,
    pub anchors: BTreeSet<usize>,
}

impl Link {
    pub fn new(backend: Arc<dyn Backend>, timeout: Duration, env: Arc<Environment>) -> Self {
        Self {
            origin: Notice::origin_from(env.random()),
            deadlines: (!backend.times_itself()).then(Deadlines::default),
            notices: AtomicU16::new(0),
            health: Health::default(),
            trust: Trust::default(),
            journal: Journal::new(backend.servers().is_some()),
            foresight: Foresight::default(),
            queue: OnceLock::new(),
            unchecked: Mutex::default(),
            has_unchecked: Notify::new(),
            backend,
            timeout,
            env,
        }
    }

    pub fn slot_of(&self, key: &str) -> u16 {
        self.backend.servers().map_or(0, |servers| servers.slot_of(key))
    }

    pub(super) fn shards(&self) -> Arc<[Shard]> {
        self.backend.servers().map_or_else(|| [Shard::WHOLE].into(), |servers| servers.shards())
    }

    pub(super) fn shard_at(&self, slot: u16) -> Shard {
        let shard = self.shards().iter().find(|shard| shard.has(slot)).cloned();
        shard.unwrap_or_else(|| Shard::new([slot..=slot], ""))
    }

    /// Whether the breaker for `key` is closed. The key is made only while some breaker is open.
    pub fn is_up_for<K: AsRef<str>>(&self, key: impl Fn() -> K) -> bool {
        self.health.is_up_at(|| self.slot_of(key().as_ref()))
    }

    /// Whether the breakers of all these slots are open.
    pub fn is_down(&self, slots: &Shard) -> bool {
        let is_up = |shard: &Shard| shard.overlaps(slots) && !self.health.is_open(shard);
        !self.health.is_up() && !self.shards().iter().any(is_up)
    }

    pub fn is_all_down(&self) -> bool {
        self.is_down(&Shard::WHOLE)
    }

    /// How many calls a large job makes at once.
    pub fn at_once(&self) -> usize {
        if self.deadlines.is_none() { AT_ONCE_UNTIMED } else { AT_ONCE }
    }

    /// Makes a call about a key in `slot`, unless its breaker is open.
    pub(super) async fn call<T>(
        &self,
        slot: u16,
        operation: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.health.require_up(slot)?;
        self.call_within(self.timeout, slot, operation).await.inspect_err(|error| {
            // A mistake that only some calls meet may never open the breaker, which would log it.
            if matches!(error, BackendError::Misconfigured(_)) && self.health.is_up_at(|| slot) {
                self.health.warn_of_refusal(error, &self.env.clock);
            }
        })
    }

    /// Makes a call whether or not the breaker is open.
    pub(super) async fn call_within<T>(
        &self,
        timeout: Duration,
        slot: u16,
        operation: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let result = self.run_within(timeout, operation).await;
        match &result {
            Ok(_) => self.health.record_success(slot),
            Err(error) => self.health.record_failure(&self.shard_at(slot), error, &self.env.clock),
        }
        result
    }

    /// Makes a call that counts for no breaker.
    pub(super) async fn run_within<T>(
        &self,
        timeout: Duration,
        operation: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let guarded = AssertUnwindSafe(operation).catch_unwind();
        let answer = match &self.deadlines {
            None => Some(guarded.await),
            Some(_) if tokio::runtime::Handle::try_current().is_err() => {
                return Err(BackendError::Refused("there is no tokio runtime".into()));
            }
            Some(deadlines) => Box::pin(deadlines.run(&self.env.clock, timeout, guarded)).await,
        };
        let unavailable = |why: String| Err(BackendError::Unavailable(why));
        match answer {
            Some(Ok(result)) => result,
            Some(Err(_)) => unavailable("it panicked".into()),
            None => unavailable(format!("no answer within {timeout:?}")),
        }
    }

    /// Asks a shard whether it can be used, whether or not its breaker is open.
    pub(super) async fn check(&self, shard: &Shard) -> Result<()> {
        let check = match self.backend.servers() {
            Some(servers) => servers.check_shard(shard),
            None => self.backend.check(),
        };
        self.call_within(self.timeout, first_slot(shard), check).await
    }
}

pub(super) fn first_slot(shard: &Shard) -> u16 {
    shard.slots().next().map_or(0, |slots| *slots.start())
}
