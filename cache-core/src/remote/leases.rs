//! The leases that this process holds: renewed while they are needed, given back when they are not.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};

use super::journal::ReplayCount;
use super::link::Link;
use super::reads::untrusted;
use super::renewal::{Grant, Holdings};
use crate::backend::{Claim, Claimed, Lease, Record, Result, Token};
use crate::clock::Time;

pub(crate) struct Leases {
    link: Arc<Link>,
    /// How long a lease lasts unless it is renewed, or its cache holds very many.
    pub length: Duration,
    held: Holdings,
}

/// The right to store under a token. Dropping it releases the lease in the background.
pub(crate) struct HeldLease {
    leases: Arc<Leases>,
    grant: Arc<Grant>,
    /// As it was when the claim was sent.
    pub replays: ReplayCount,
    needs_release: bool,
    keep_record: bool,
}

/// A claim on its way. If its caller leaves, the claim may still be granted, so a task awaits the
/// answer and gives the lease back.
struct Unanswered<'a> {
    leases: &'a Arc<Leases>,
    key: &'a Arc<str>,
    answer: Option<BoxFuture<'static, Result<Claimed>>>,
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        let Some(answer) = self.answer.take() else {
            return;
        };
        let leases = Arc::clone(self.leases);
        let key = Arc::clone(self.key);
        self.leases.link.env.spawn_upkeep(async move {
            let answer = AssertUnwindSafe(answer).catch_unwind();
            if let Ok(Ok(Ok(claimed))) = tokio::time::timeout(leases.length, answer).await {
                let term = (leases.link.env.now(), leases.length);
                drop(leases.hold(&key, claimed.lease, term, leases.link.journal.replays()));
            }
        });
    }
}

impl Leases {
    pub fn new(link: Arc<Link>, length: Duration) -> Self {
        Self { link, length, held: Holdings::new(length) }
    }

    /// Claims `key`. A granted or adopted lease comes with a guard, and is renewed until that drops.
    pub async fn claim(
        self: &Arc<Self>,
        key: &Arc<str>,
        claim: &Claim,
    ) -> Result<(Claimed, Option<HeldLease>)> {
        let slot = self.link.slot_of(key);
        self.link.health.require_up(slot)?;
        let connection = match self.link.trusted_connection(slot) {
            Some(connection) => connection,
            None => Box::pin(self.link.await_trust(slot)).await?,
        };
        let (sent_at, replays) = (self.link.env.now(), self.link.journal.replays());
        let claiming = self.held.begin_claim(key);
        let mut unanswered = Unanswered { leases: self, key, answer: None };
        let request = async {
            let backend = Arc::clone(&self.link.backend);
            let key = Arc::clone(key);
            let claim = Claim { lease: claiming.length, ..claim.clone() };
            let answer = Box::pin(async move { backend.claim(&key, &claim).await });
            let claimed = unanswered.answer.insert(answer).await;
            unanswered.answer = None;
            claimed
        };
        let claimed = self.link.call(slot, request).await?;
        let held = self.hold(key, claimed.lease, (sent_at, claiming.length), replays);
        if claimed.found.is_some() && self.link.trusted_connection(slot) != Some(connection) {
            return Err(untrusted());
        }
        Ok((claimed, held))
    }

    /// `term` is when the claim was sent, and for how long.
    fn hold(
        self: &Arc<Self>,
        key: &Arc<str>,
        lease: Lease,
        term: (Time, Duration),
        replays: ReplayCount,
    ) -> Option<HeldLease> {
        let (token, owned) = match lease {
            Lease::NotNeeded | Lease::Busy(_) => return None,
            Lease::Granted(token) => (token, true),
            Lease::Adopted(token) => (token, false),
        };
        let grant = self.held.add(key, (token, owned), term);
        Some(HeldLease {
            leases: Arc::clone(self),
            grant,
            replays,
            needs_release: owned,
            keep_record: true,
        })
    }

    pub async fn keep_renewing(&self) {
        self.held.keep_renewing(&self.link).await;
    }

    async fn release(&self, grant: &Grant, keep_record: bool) -> Result<()> {
        let release = self.link.backend.release(&grant.key, grant.token, keep_record);
        self.link.call_within(self.link.timeout, self.link.slot_of(&grant.key), release).await
    }

    pub async fn release_all(&self) -> Result<()> {
        let mut grants = self.held.all();
        grants.retain(|grant| grant.owned);
        grants.iter().for_each(|grant| grant.lose());
        let released = join_all(grants.iter().map(|grant| self.release(grant, true))).await;
        released.into_iter().collect()
    }
}

impl HeldLease {
    pub fn token(&self) -> Token {
        self.grant.token
    }

    pub fn renew_until(&self, time: Time) {
        self.grant.renew_until.set(time);
    }

    /// Whether the record was stored, and not fenced.
    pub async fn store(mut self, record: &Record) -> Result<bool> {
        let leases = &self.leases;
        let grant = &self.grant;
        let store = leases.link.backend.store(&grant.key, grant.token, record);
        let stored = leases.link.call(leases.link.slot_of(&grant.key), store).await?;
        self.needs_release = false;
        Ok(stored)
    }

    /// Ends the lease and removes the record: the load has shown that it is out of date.
    pub fn discard_record(mut self) {
        self.keep_record = false;
        self.needs_release = true;
    }

    pub async fn release(mut self) -> Result<()> {
        self.leases.release(&self.grant, true).await?;
        self.needs_release = false;
        Ok(())
    }

    fn lapses_at(&self) -> Time {
        self.grant.lapses_at.get()
    }

    /// True once another process may hold it.
    pub fn is_lost(&self) -> bool {
        if self.leases.link.env.now() >= self.lapses_at() {
            self.grant.lose();
        }
        self.grant.lost.load(Relaxed)
    }

    pub async fn lost(&self) {
        loop {
            let told = self.grant.on_lost.notified();
            if self.is_lost() {
                return;
            }
            self.leases.link.env.clock.before(self.lapses_at(), told).await;
        }
    }
}

impl Drop for HeldLease {
    fn drop(&mut self) {
        self.renew_until(Time::ZERO);
        if !self.needs_release {
            return self.leases.held.remove(&self.grant);
        }
        let leases = Arc::clone(&self.leases);
        let grant = Arc::clone(&self.grant);
        let keep_record = self.keep_record;
        self.leases.link.env.spawn_upkeep(async move {
            let lapsed = leases.link.env.now() + leases.length;
            while leases.release(&grant, keep_record).await.is_err()
                && leases.link.env.now() < lapsed
            {
                tokio::time::sleep(leases.length / 12).await;
            }
            leases.held.remove(&grant);
        });
    }
}
