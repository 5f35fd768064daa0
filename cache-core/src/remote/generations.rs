//! Reads and changes a cache's generation in the backend.
//!
//! A load joins the generation before it begins, and a writer reads it after its commit. So either the
//! writer sees the load's signature, or the load sees the write.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;

use super::link::Link;
use crate::backend::{BackendError, Claim, ClaimMode, Found, Lease, Notice, Record, Result};
use crate::generation::Generation;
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
    /// The generation of the cache under `prefix`.
    pub async fn generation_under(&self, prefix: &str) -> Result<Option<Generation>> {
        let found = self.call(self.backend.read(&generation_key(prefix))).await?;
        Ok(kept(found.as_ref()).map(|(generation, _)| generation))
    }

    /// The same for a cache of this process, which remembers it.
    pub async fn read_generation(&self, scope: &Scope) -> Result<Option<Generation>> {
        self.revise_generation(scope, |_| None).await
    }

    /// The generation, made if need be, with this process's signature, and kept for `life` at least.
    pub async fn join_generation(&self, scope: &Scope, life: Duration) -> Result<Generation> {
        let own = scope.signer.signature();
        let life = life.max(SHORTEST_LIFE);
        let join = |found: Option<Kept>| {
            let new = || Generation { id: self.env.random(), absences: 0, signature: own };
            let (old, left) = found.unwrap_or_else(|| (new(), Duration::ZERO));
            let joined = Generation { signature: old.signature.joined_with(own), ..old };
            // Twice the life, so that most loads need not extend it.
            let is_short = left < life.min(AS_GOOD_AS_FOREVER);
            (joined != old || is_short).then(|| (joined, left.max(life.saturating_mul(2))))
        };
        self.revise_generation(scope, join).await?.ok_or_else(contended)
    }

    pub(super) async fn end_absences(&self, scope: &Scope) -> Result<()> {
        let absences = self.env.random();
        let end = |found: Option<Kept>| {
            let (old, left) = found.filter(|(old, _)| old.absences != absences)?;
            Some((Generation { absences, ..old }, left))
        };
        self.revise_generation(scope, end).await.map(drop)
    }

    /// Stores what `revise` makes of the generation, until it has nothing to change. Nobody waits for
    /// the lease: those who share it all store, the first wins, and each reads again.
    async fn revise_generation(
        &self,
        scope: &Scope,
        revise: impl Fn(Option<Kept>) -> Option<Kept>,
    ) -> Result<Option<Generation>> {
        let key = generation_key(&scope.prefix);
        let backend = &self.backend;
        for _ in 0..MOST_TRIES {
            let remember = scope.generation.begin_read(self.env.now());
            let found = self.call_within(self.timeout, backend.read(&key)).await?;
            let current = kept(found.as_ref());
            if revise(current).is_none() {
                let generation = current.map(|(generation, _)| generation);
                remember(generation, self.env.now());
                return Ok(generation);
            }
            let claim = Claim::new(ClaimMode::Adopt, self.timeout * 8);
            let claim = Claim { reject: found.map(|found| found.token), ..claim };
            let claimed = self.call_within(self.timeout, backend.claim(&key, &claim)).await?;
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
                self.call_within(self.timeout, backend.store(&key, token, &record)).await?;
            }
        }
        Err(contended())
    }

    /// After an invalidation by key, which would miss the entries of another signature. Unless the
    /// cache was checked within the last second, that is done now.
    pub(super) async fn reach_other_signatures(&self, scope: &Arc<Scope>) {
        self.check_later(scope);
        self.check_if_due(scope).await;
    }

    fn check_later(&self, scope: &Arc<Scope>) {
        if self.unchecked.lock().insert(Arc::clone(&scope.prefix), Arc::clone(scope)).is_none() {
            self.has_unchecked.notify_one();
        }
    }

    async fn check_if_due(&self, scope: &Arc<Scope>) {
        if scope.next_signature_check.claim_period(self.env.now(), CHECK_INTERVAL) {
            // One that fails is tried again.
            let _ = Box::pin(self.check_signature(scope)).await;
        }
    }

    async fn check_signature(&self, scope: &Arc<Scope>) -> Result<()> {
        /// Puts the check off, if it fails or its caller leaves.
        struct Unfinished<'a> {
            link: &'a Link,
            scope: Option<&'a Arc<Scope>>,
        }

        impl Drop for Unfinished<'_> {
            fn drop(&mut self) {
                if let Some(scope) = self.scope {
                    self.link.check_later(scope);
                }
            }
        }

        self.unchecked.lock().remove(&scope.prefix);
        let mut unfinished = Unfinished { link: self, scope: Some(scope) };
        let own = scope.signer.signature();
        let found = self.read_generation(scope).await?;
        if found.is_some_and(|generation| !generation.signature.agrees_with(own)) {
            scope.report_forced_clear("another release has loaded it with other key arguments");
            scope.owes_clear.store(true, Relaxed);
        }
        if scope.owes_clear.load(Relaxed) {
            // The first unbuilds the Bloom filter, whose keys may have the other signature too.
            for action in [Action::ClearAbsences, Action::ClearLoaded] {
                let target = Target::new(scope, action);
                // This process has not applied it, and so must hear it too.
                self.clear_by_generation(&target, &Notice { origin: 0, ..self.notice(&target) })
                    .await?;
            }
            scope.owes_clear.store(false, Relaxed);
        }
        unfinished.scope = None;
        Ok(())
    }

    fn unchecked_scopes(&self) -> Vec<Arc<Scope>> {
        self.unchecked.lock().values().cloned().collect()
    }

    pub(super) async fn keep_checking_signatures(&self) {
        loop {
            self.has_unchecked.notified().await;
            while !self.unchecked.lock().is_empty() {
                tokio::time::sleep(CHECK_POLL).await;
                if self.health.is_up() {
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
