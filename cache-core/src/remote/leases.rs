//! The leases that this process holds: renewed while they are needed, given back when they are not.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Remote;
use crate::backend::{Claim, Claimed, Found, Lease, Record, Result, Token};
use crate::clock::{AtomicTime, Time};

#[derive(Default)]
pub(super) struct Leases {
    held: Mutex<BTreeMap<u64, Arc<Grant>>>,
    ids: AtomicU64,
}

struct Grant {
    id: u64,
    key: Arc<str>,
    token: Token,
    /// An adopted lease is renewed too, but only its owner ends it.
    owned: bool,
    /// When the last request that the backend confirmed it to was sent.
    confirmed_at: AtomicTime,
    renew_until: AtomicTime,
    lost: AtomicBool,
    on_lost: Notify,
}

impl Grant {
    fn lose(&self) {
        self.lost.store(true, Relaxed);
        self.on_lost.notify_waiters();
    }
}

/// What a claim gave its caller.
pub(crate) enum Access {
    NotNeeded,
    Held(HeldLease),
    Busy(Token),
}

pub(crate) struct Answer {
    pub found: Option<Found>,
    pub access: Access,
    pub replaced_foreign: bool,
}

/// The right to store under a token. Dropping it releases the lease in the background.
pub(crate) struct HeldLease {
    remote: Arc<Remote>,
    grant: Arc<Grant>,
    needs_release: bool,
    keep_record: bool,
}

/// A claim on its way. If its caller leaves, the claim may still be granted, so a task awaits the
/// answer and gives the lease back.
struct Unanswered<'a> {
    remote: &'a Arc<Remote>,
    key: &'a Arc<str>,
    answer: Option<BoxFuture<'static, Result<Claimed>>>,
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        let Some(answer) = self.answer.take() else {
            return;
        };
        let (remote, key) = (Arc::clone(self.remote), Arc::clone(self.key));
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                if let Ok(Ok(claimed)) = tokio::time::timeout(remote.lease, answer).await {
                    drop(remote.access(&key, claimed.lease, remote.env.now()));
                }
            });
        }
    }
}

impl Remote {
    /// Claims `key`. A granted lease is renewed until it is dropped.
    pub async fn claim(self: &Arc<Self>, key: &Arc<str>, claim: &Claim) -> Result<Answer> {
        let sent_at = self.env.now();
        let mut unanswered = Unanswered { remote: self, key, answer: None };
        let request = async {
            let (backend, key, claim) = (Arc::clone(&self.backend), Arc::clone(key), claim.clone());
            let answer = Box::pin(async move { backend.claim(&key, &claim).await });
            let claimed = unanswered.answer.insert(answer).await;
            unanswered.answer = None;
            claimed
        };
        let claimed = self.call(request).await?;
        Ok(Answer {
            access: self.access(key, claimed.lease, sent_at),
            found: claimed.found,
            replaced_foreign: claimed.replaced_foreign,
        })
    }

    fn access(self: &Arc<Self>, key: &Arc<str>, lease: Lease, sent_at: Time) -> Access {
        let (token, owned) = match lease {
            Lease::NotNeeded => return Access::NotNeeded,
            Lease::Busy(token) => return Access::Busy(token),
            Lease::Granted(token) => (token, true),
            Lease::Adopted(token) => (token, false),
        };
        let grant = Arc::new(Grant {
            id: self.leases.ids.fetch_add(1, Relaxed),
            key: Arc::clone(key),
            token,
            owned,
            confirmed_at: AtomicTime::new(sent_at),
            renew_until: AtomicTime::new(sent_at + self.lease),
            lost: AtomicBool::new(false),
            on_lost: Notify::new(),
        });
        self.leases.held.lock().insert(grant.id, Arc::clone(&grant));
        Access::Held(HeldLease {
            remote: Arc::clone(self),
            grant,
            needs_release: owned,
            keep_record: true,
        })
    }

    fn grants(&self) -> Vec<Arc<Grant>> {
        self.leases.held.lock().values().cloned().collect()
    }

    pub(super) async fn renew_leases(&self) {
        loop {
            tokio::time::sleep(self.lease / 6).await;
            let now = self.env.now();
            let mut due = self.grants();
            due.retain(|grant| {
                now - grant.confirmed_at.get() >= self.lease / 4
                    && now < grant.renew_until.get()
                    && !grant.lost.load(Relaxed)
            });
            join_all(due.iter().map(|grant| self.renew(grant, now))).await;
        }
    }

    async fn renew(&self, grant: &Grant, now: Time) {
        let renewal = self.backend.renew(&grant.key, grant.token, self.lease);
        match self.call_within(self.timeout, renewal).await {
            Ok(true) => grant.confirmed_at.set(now),
            Ok(false) => grant.lose(),
            Err(_) => {}
        }
    }

    async fn release(&self, grant: &Grant, keep_record: bool) -> Result<()> {
        let release = self.backend.release(&grant.key, grant.token, keep_record);
        self.call_within(self.timeout, release).await
    }

    pub async fn release_all(&self) -> Result<()> {
        let mut grants = self.grants();
        grants.retain(|grant| grant.owned);
        grants.iter().for_each(|grant| grant.lose());
        let released = join_all(grants.iter().map(|grant| self.release(grant, true))).await;
        released.into_iter().collect()
    }
}

impl HeldLease {
    pub fn renew_until(&self, time: Time) {
        self.grant.renew_until.set(time);
    }

    /// Whether the record was stored, and not fenced.
    pub async fn store(mut self, record: &Record) -> Result<bool> {
        let (remote, grant) = (&self.remote, &self.grant);
        let store = remote.backend.store(&grant.key, grant.token, record);
        let stored = remote.call(store).await?;
        self.needs_release = false;
        Ok(stored)
    }

    /// Ends the lease and removes the record: the load has shown that it is out of date.
    pub fn discard_record(mut self) {
        self.keep_record = false;
        self.needs_release = true;
    }

    pub async fn release(mut self) -> Result<()> {
        self.remote.release(&self.grant, true).await?;
        self.needs_release = false;
        Ok(())
    }

    fn lapses_at(&self) -> Time {
        self.grant.confirmed_at.get() + self.remote.lease
    }

    /// True once another process may hold it.
    pub fn is_lost(&self) -> bool {
        if self.remote.env.now() >= self.lapses_at() {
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
            self.remote.env.clock.before(self.lapses_at(), told).await;
        }
    }
}

impl Drop for HeldLease {
    fn drop(&mut self) {
        if !self.needs_release {
            self.remote.leases.held.lock().remove(&self.grant.id);
            return;
        }
        self.renew_until(Time::ZERO);
        let (remote, grant) = (Arc::clone(&self.remote), Arc::clone(&self.grant));
        let keep_record = self.keep_record;
        self.remote.env.spawn_upkeep(async move {
            let lapsed = remote.env.now() + remote.lease;
            while remote.release(&grant, keep_record).await.is_err() && remote.env.now() < lapsed {
                tokio::time::sleep(remote.lease / 12).await;
            }
            remote.leases.held.lock().remove(&grant.id);
        });
    }
}
