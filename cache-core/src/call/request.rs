//! One caller's request for one key, and how far it has come.

use std::sync::Arc;
use std::time::Duration;

use super::context;
use super::engine::Engine;
use super::outcome::Outcome;
use crate::client::Client;
use crate::clock::Time;
use crate::entry::Meta;
use crate::hooks::AnyValueHooks;
use crate::key::{Key, KeyError, encode};
use crate::limits::WaitLimits;

/// Which entries answer a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Want {
    /// One that stays fresh for longer than this.
    FreshFor(Duration),
    /// A stale one too.
    Kept,
}

impl Want {
    pub const FRESH: Self = Self::FreshFor(Duration::ZERO);

    pub fn is_met_by(self, meta: &Meta, now: Time) -> bool {
        match self {
            Self::FreshFor(margin) => meta.is_fresh(now + margin),
            Self::Kept => meta.is_kept(now),
        }
    }
}

/// Where an answer came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Local,
    Backend,
    /// Another caller's flight.
    Flight,
}

pub(crate) struct Request<'a> {
    pub engine: &'a Arc<Engine>,
    pub values: &'a Arc<dyn AnyValueHooks>,
    pub key: Key,
    /// Sorted.
    pub tags: Vec<Key>,
    pub want: Want,
    pub(super) wait: WaitLimits,
    /// If not, it gets `Decision::Busy` where it would wait for another's load.
    pub(super) waits_for_others: bool,
    /// It runs the body, and neither reads nor stores an entry.
    pub(super) bypasses_cache: bool,
    /// An open breaker refused it, and it had nothing to return.
    pub(super) waits_for_breaker: bool,
    /// How many loads it has waited for in vain.
    pub(super) failures: u32,
    /// A call counts once in the stats, however often it goes round.
    pub(super) is_counted: bool,
}

impl<'a> Request<'a> {
    /// A request for a fresh value, which can't be refused.
    pub(super) fn new(
        engine: &'a Arc<Engine>,
        values: &'a Arc<dyn AnyValueHooks>,
        key: Key,
        tags: Vec<Key>,
    ) -> Self {
        let must_not_wait = context::holds_permit();
        Self {
            engine,
            values,
            key,
            tags,
            want: Want::FRESH,
            wait: WaitLimits { can_be_refused: false, deadline: Time::NEVER, must_not_wait },
            waits_for_others: true,
            bypasses_cache: false,
            waits_for_breaker: false,
            failures: 0,
            is_counted: false,
        }
    }

    /// Fails if the key or a tag can't be used.
    pub fn encode(
        engine: &'a Arc<Engine>,
        values: &'a Arc<dyn AnyValueHooks>,
        key: Result<Key, KeyError>,
        tags: &[String],
    ) -> Result<Self, KeyError> {
        let (key, mut encoded) = (key?, Vec::new());
        for tag in tags {
            encoded.push(encode(tag, engine.max_key_bytes())?);
        }
        encoded.sort();
        encoded.dedup();
        Ok(Self::new(engine, values, key, encoded))
    }

    /// A call's request. One with an unusable key or tag is reported, and bypasses the cache.
    pub(super) fn of_call(
        engine: &'a Arc<Engine>,
        values: &'a Arc<dyn AnyValueHooks>,
        key: Result<Key, KeyError>,
        tags: &[String],
    ) -> Self {
        Self::encode(engine, values, key, tags).unwrap_or_else(|error| {
            engine.report.unusable_key(&error);
            let unused = Self::new(engine, values, Key::Number(0), Vec::new());
            Self { bypasses_cache: true, is_counted: true, ..unused }
        })
    }

    /// For a caller that has a fallback. `max_wait` counts from now.
    pub(super) fn allow_refusal(&mut self) {
        self.wait.can_be_refused = true;
        if let Some(max_wait) = self.engine.policy.max_wait {
            self.wait.deadline = self.engine.clock().now() + max_wait;
        }
    }

    /// The backend, unless it is down or lacks an invalidation that this process made.
    pub(super) fn trusted_client(&self) -> Option<&'a Client> {
        let Engine { scope, process, .. } = &**self.engine;
        self.engine.client().filter(|client| {
            client.is_trusted_for(scope, &self.key)
                && self.tags.iter().all(|tag| client.is_trusted_for(&process.tag_scope, tag))
        })
    }

    /// Counts the call by the outcome that ends its first wait.
    pub(super) fn count(&mut self, outcome: &Outcome, source: Source) {
        if let Outcome::Refused(..) = outcome {
            return self.count_miss();
        }
        if std::mem::replace(&mut self.is_counted, true) {
            return;
        }
        let counts = self.engine.report.counts();
        match outcome {
            Outcome::Stale(_) => counts.stale_hits.increment(),
            Outcome::Fresh(entry) if entry.meta.absent && source != Source::Flight => {
                counts.absence_hits.increment();
            }
            _ => {}
        }
        let (counter, what) = match (outcome, source) {
            (Outcome::Filtered, _) => (&counts.bloom_rejections, "rejected by the Bloom filter"),
            (_, Source::Local) => (&counts.local_hits, "local hit"),
            (_, Source::Backend) => (&counts.backend_hits, "backend hit"),
            (_, Source::Flight) => (&counts.coalesced, "coalesced"),
        };
        counter.increment();
        self.engine.report.trace(self.key.as_ref(), what);
    }

    pub(super) fn count_miss(&mut self) {
        if !std::mem::replace(&mut self.is_counted, true) {
            self.engine.report.counts().misses.increment();
            self.engine.report.trace(self.key.as_ref(), "miss");
        }
    }
}
