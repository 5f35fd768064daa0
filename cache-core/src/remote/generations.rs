//! Reads and changes a cache's generation in the backend.
//!
//! A load joins the generation before it begins, and a writer reads it after its commit. So either the
//! writer sees the load's signature, or the load sees the write.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};

use super::link::{Link, Unchecked};
use super::part::Part;
use crate::backend::{BackendError, Claim, ClaimMode, Found, Lease, Record, Result};
use crate::generation::{Generation, Stamp};
use crate::scope::{Action, Scope, Target, generation_key};

/// The shortest time between two looks for another signature, and so between the clears that follow.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How often the checks that are put off are looked at.
const CHECK_POLL: Duration = Duration::from_millis(100);
/// Processes that change a generation at once each try again.
const MOST_TRIES: usize = 8;
const SHORTEST_LIFE: Duration = Duration::from_secs(60);
/// A backend may count down from `Duration::MAX`, so what it has left is never that much.
const AS_GOOD_AS_FOREVER: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);
const CODEC: &str = "generation";

/// A generation, and how much longer it is kept.
type Kept = (Generation, Duration);

fn kept(found: Option<&Found>) -> Option<Kept> {
    let record = &found?.record;
    Some((Generation::decode(&record.payload)?, record.keep_for))
}

impl Link {
    fn anchor_count(&self) -> usize {
        self.backend.servers().map_or(1, |servers| servers.anchors().len().max(1))
    }

    pub(super) fn anchor(&self, anchor: usize) -> &str {
        self.backend.servers().and_then(|it| it.anchors().get(anchor)).map_or("", |it| it)
    }

    /// The anchor on the same server as `key`, or else the first.
    pub fn anchor_for(&self, key: &str) -> usize {
        let Some(servers) = self.backend.servers().filter(|it| it.anchors().len() > 1) else {
            return 0;
        };
        let shard = self.shard_at(servers.slot_of(key));
        servers.anchors().iter().position(|anchor| anchor == shard.anchor()).unwrap_or(0)
    }

    pub fn anchor_of(&self, stamp: Stamp) -> usize {
        stamp.number as usize % self.anchor_count()
    }

    pub fn generation_key(&self, prefix: &str, anchor: usize) -> String {
        generation_key(prefix) + self.anchor(anchor)
    }

    pub(super) fn generation_keys(&self, prefix: &str) -> Vec<String> {
        (0..self.anchor_count()).map(|anchor| self.generation_key(prefix, anchor)).collect()
    }

    /// A random number whose lowest bits are `anchor`.
    fn random_at(&self, anchor: usize) -> u64 {
        let count = self.anchor_count() as u64;
        self.env.random() / count * count + anchor as u64
    }

    /// A generation of the cache under `prefix`.
    pub async fn generation_under(
        &self,
        prefix: &str,
        anchor: usize,
    ) -> Result<Option<Generation>> {
        let found = self.read(&self.generation_key(prefix, anchor)).await?;
        Ok(kept(found.as_ref()).map(|(generation, _)| generation))
    }

    /// The same for a cache of this process, which remembers it.
    pub async fn read_generation(
        &self,
        scope: &Scope,
        anchor: usize,
    ) -> Result<Option<Generation>> {
        self.revise_generation(scope, anchor, |_| None).await
    }

    /// The generation, made if need be, with this process's signature, and kept for `life` at least.
    pub async fn join_generation(
        &self,
        scope: &Scope,
        anchor: usize,
        life: Duration,
    ) -> Result<Generation> {
        let own = scope.signer.signature();
        let life = life.max(SHORTEST_LIFE);
        let join = |found: Option<Kept>| {
            let new = || Generation { id: self.random_at(anchor), absences: 0, signature: own };
            let (old, left) = found.unwrap_or_else(|| (new(), Duration::ZERO));
            let joined = Generation { signature: old.signature.joined_with(own), ..old };
            // Twice the life, so that most loads need not extend it.
            let is_short = left < life.min(AS_GOOD_AS_FOREVER);
            (joined != old || is_short).then(|| (joined, left.max(life.saturating_mul(2))))
        };
        self.revise_generation(scope, anchor, join).await?.ok_or_else(contended)
    }

    /// False if there is no generation at this anchor.
    pub(super) async fn end_absences(&self, scope: &Scope, anchor: usize) -> Result<bool> {
        let absences = self.random_at(0);
        let end = |found: Option<Kept>| {
            let (old, left) = found.filter(|(old, _)| old.absences != absences)?;
            Some((Generation { absences, ..old }, left))
        };
        Ok(self.revise_generation(scope, anchor, end).await?.is_some())
    }

    /// Stores what `revise` makes of the generation, until it has nothing to change. Nobody waits for
    /// the lease: those who share it all store, the first wins, and each reads again.
    async fn revise_generation(
        &self,
        scope: &Scope,
        anchor: usize,
        revise: impl Fn(Option<Kept>) -> Option<Kept>,
    ) -> Result<Option<Generation>> {
        let key = self.generation_key(&scope.prefix, anchor);
        let (backend, slot) = (&self.backend, self.slot_of(&key));
        for _ in 0..MOST_TRIES {
            let remember = scope.generation.begin_read(anchor, self.env.now());
            let found = self.read(&key).await?;
            let current = kept(found.as_ref());
            if revise(current).is_none() {
                let generation = current.map(|(generation, _)| generation);
                remember(generation, self.env.now());
                return Ok(generation);
            }
            let claim = Claim::new(ClaimMode::Adopt, self.timeout * 8);
            let claim = Claim { reject: found.map(|found| found.token), ..claim };
            let claimed = self.ask(slot, || backend.claim(&key, &claim)).await?;
            if let Lease::Granted(token) | Lease::Adopted(token) = claimed.lease
                && let Some((generation, life)) = revise(kept(claimed.found.as_ref()))
            {
                let record = Record {
                    payload: generation.encode(),
                    codec: CODEC.into(),
                    fresh_for: life,
                    keep_for: life,
                    ..Record::default()
                };
                self.call(slot, backend.store(&key, token, &record)).await?;
            }
        }
        Err(contended())
    }

    /// After an invalidation by key, which would miss the entries of another signature. Unless the
    /// cache was checked within the last second, that is done now.
    pub(super) async fn reach_other_signatures(&self, scope: &Arc<Scope>) {
        if !scope.is_replayed {
            self.check_later(scope, 0..self.anchor_count());
            self.check_if_due(scope).await;
        }
    }

    fn check_later(&self, scope: &Arc<Scope>, anchors: impl IntoIterator<Item = usize>) {
        let mut all = self.unchecked.lock();
        let new = || Unchecked { scope: Arc::clone(scope), anchors: BTreeSet::new() };
        let unchecked = all.entry(Arc::clone(&scope.prefix)).or_insert_with(new);
        if unchecked.anchors.is_empty() {
            self.has_unchecked.notify_one();
        }
        // Most invalidations find them all there.
        if unchecked.anchors.len() < self.anchor_count() {
            unchecked.anchors.extend(anchors);
        }
    }

    async fn check_if_due(&self, scope: &Arc<Scope>) {
        if scope.next_signature_check.claim_period(self.env.now(), CHECK_INTERVAL) {
            // One that fails is tried again.
            let _ = Box::pin(self.check_signature(scope)).await;
        }
    }

    async fn check_signature(&self, scope: &Arc<Scope>) -> Result<()> {
        /// Puts off the anchors that fail, or all if its caller leaves.
        struct Unfinished<'a>(&'a Link, &'a Arc<Scope>, Vec<usize>);

        impl Drop for Unfinished<'_> {
            fn drop(&mut self) {
                if !self.2.is_empty() {
                    self.0.check_later(self.1, self.2.drain(..));
                }
            }
        }

        let Some(unchecked) = self.unchecked.lock().remove(&scope.prefix) else { return Ok(()) };
        let mut unfinished = Unfinished(self, scope, unchecked.anchors.into_iter().collect());
        let own = scope.signer.signature();
        let reads = unfinished.2.iter().map(|anchor| self.read_generation(scope, *anchor));
        let found = join_all(reads.collect::<Vec<_>>()).await;
        if found.iter().flatten().flatten().any(|it| !it.signature.agrees_with(own)) {
            scope.report_forced_clear("another release has loaded it with other key arguments");
            // The first unbuilds the Bloom filter, whose keys may have the other signature too.
            let clears = [Action::ClearAbsences, Action::ClearLoaded];
            let clears = clears.map(|action| Part::whole(Target::new(scope, action)));
            self.deliver_or_queue(clears).await;
        }
        let mut have_failed = found.iter().map(Result::is_err);
        unfinished.2.retain(|_| have_failed.next() == Some(true));
        found.into_iter().try_for_each(|it| it.map(drop))
    }

    /// Whatever is not delivered is queued, also if the caller leaves.
    fn deliver_or_queue(&self, parts: [Part; 2]) -> BoxFuture<'_, ()> {
        struct Undelivered<'a>(&'a Link, VecDeque<Part>);

        impl Drop for Undelivered<'_> {
            fn drop(&mut self) {
                self.1.drain(..).for_each(|part| self.0.queue(part));
            }
        }

        let mut undelivered = Undelivered(self, parts.into());
        Box::pin(async move {
            let Undelivered(_, parts) = &mut undelivered;
            while let Some(part) = parts.front() {
                let _ = self.deliver_queued(part).await;
                parts.pop_front();
            }
        })
    }

    fn unchecked_scopes(&self) -> Vec<Arc<Scope>> {
        self.unchecked.lock().values().map(|it| Arc::clone(&it.scope)).collect()
    }

    pub(super) async fn keep_checking_signatures(&self) {
        loop {
            self.has_unchecked.notified().await;
            while !self.unchecked.lock().is_empty() {
                tokio::time::sleep(CHECK_POLL).await;
                if !self.is_all_down() {
                    join_all(self.unchecked_scopes().iter().map(|it| self.check_if_due(it))).await;
                }
            }
        }
    }

    /// Makes the checks that were put off.
    pub async fn check_signatures(&self) -> Result<()> {
        let scopes = self.unchecked_scopes();
        join_all(scopes.iter().map(|scope| self.check_signature(scope))).await.into_iter().collect()
    }
}

fn contended() -> BackendError {
    BackendError::Refused("the cache's generation keeps changing".into())
}
