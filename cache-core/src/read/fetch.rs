//! The step of a leader in a process that has a backend: it gets the record, or else the lease, or
//! waits for the process that has that.

use std::sync::Arc;

use super::accept::Accept;
use super::begin::{Leader, Next};
use super::caller::{AnsweredBy, Caller};
use super::wait::OnBusy;
use crate::backend::{BackendError, Claim, ClaimMode, Lease, Presence, Result};
use crate::clock::Time;
use crate::engine::{CopyChange, Outcome, Query};
use crate::entry::Entry;
use crate::records::{Claimed, Fetch, LeaseGuard, SharedChecks, signature};
use crate::remote::LONGEST_PAUSE;
use crate::scope::{Action, Target};

/// A leader that sees the lease change hands this often loads without it, so that a key that is
/// written faster than it loads starves nobody.
const MOST_LEASE_HANDOVERS: u32 = 2;
/// Likewise for fresh records that it can't use, as when two programs disagree on a type.
const MOST_REJECTIONS: u32 = 3;

/// What the backend has given a leader.
enum Fetched {
    /// An answer for its waiters too.
    Found(Outcome),
    /// It is to load, with the lease or without.
    Missing(Option<Box<LeaseGuard>>),
    /// The caller's own deadline has passed.
    TimedOut,
    /// Another process has the lease, and the caller doesn't wait.
    Busy,
}

impl<'a> Leader<'a> {
    /// `None` only under [`OnBusy::Return`].
    pub(super) async fn fetch(
        mut self,
        caller: &mut Caller<'a>,
        on_busy: OnBusy,
        checks: Option<&SharedChecks>,
    ) -> Option<Next<'a>> {
        let query = caller.query;
        let takes_stale = caller.accept.takes_stale();
        let fetched = loop {
            let Some(mut fetch) = Fetch::new(query, &self.declared, checks) else {
                return Some(Box::pin(self.without_backend(caller)).await);
            };
            if takes_stale {
                self.flight.set_accepts_stale(true);
            }
            let fetched = self.read_or_claim(caller, &mut fetch, on_busy).await;
            if takes_stale {
                self.flight.set_accepts_stale(false);
            }
            if fetch.has_clashed {
                caller.report_clash();
            }
            if fetched.is_ok() || !fetch.is_overtaken_by_replay() {
                break fetched;
            }
        };
        Some(match fetched {
            Ok(Fetched::Found(outcome)) => {
                let change = outcome.entry().map_or(CopyChange::Remove, CopyChange::Store);
                query.engine.complete(self.flight, query.key(), || outcome.clone(), change);
                caller.ready(outcome, AnsweredBy::Backend)
            }
            Ok(Fetched::Missing(lease)) => self.load(caller, lease),
            Ok(Fetched::TimedOut) => caller.give_up(self.flight.stale().cloned()),
            Ok(Fetched::Busy) => return None,
            Err(_) => {
                query.engine.report.counts().backend_errors.increment();
                Box::pin(self.without_backend(caller)).await
            }
        })
    }

    /// `None` if the caller's deadline comes first.
    async fn in_time<T>(
        &self,
        caller: &mut Caller<'_>,
        call: impl Future<Output = T>,
    ) -> Option<T> {
        let answer = match caller.backend_deadline(self.flight.stale()) {
            Time::NEVER => return Some(call.await),
            deadline => Box::pin(caller.query.engine.clock().before(deadline, call)).await,
        };
        caller.has_left_backend |= answer.is_none();
        answer
    }

    /// A hit is one plain read. Only a miss goes on to the claim, which writes. A miss that can be
    /// foreseen begins there, unless a Bloom filter may answer it.
    async fn read_or_claim(
        &mut self,
        caller: &mut Caller<'_>,
        fetch: &mut Fetch<'_>,
        on_busy: OnBusy,
    ) -> Result<Fetched> {
        let Caller { query: Query { engine, .. }, accept, expects_miss, .. } = *caller;
        let client = fetch.client;
        if engine.scope.filter_key.is_none()
            && !accept.is_refresh()
            && (expects_miss || client.link.foresight.take(&fetch.address, engine.clock().recent()))
        {
            match Box::pin(self.claim(caller, fetch, None, on_busy)).await {
                // A backend that takes no writes may have the record all the same.
                Err(BackendError::Refused(_)) => {}
                fetched => return fetched,
            }
        }
        let Some(read) = self.in_time(caller, fetch.read()).await else {
            return Ok(Fetched::TimedOut);
        };
        match read? {
            (Some(entry), _) if accept.allows(&entry, fetch.asked_at) => {
                Ok(Fetched::Found(accept.outcome(entry, fetch.asked_at)))
            }
            (None, Some(Presence::Absent)) if !accept.is_refresh() => {
                Ok(Fetched::Found(Outcome::Filtered))
            }
            (stale, presence) => {
                let is_unfiltered = presence == Some(Presence::NoFilter);
                caller.query.engine.report.counts().unfiltered_misses.add(is_unfiltered.into());
                Box::pin(self.claim(caller, fetch, stale, on_busy)).await
            }
        }
    }

    async fn claim(
        &mut self,
        caller: &mut Caller<'_>,
        fetch: &mut Fetch<'_>,
        stale: Option<Arc<Entry>>,
        on_busy: OnBusy,
    ) -> Result<Fetched> {
        let Caller { query, accept, wait, .. } = *caller;
        let (engine, client) = (query.engine, fetch.client);
        // A refresh never shares a lease, or an older load could store first.
        let shares_lease = (engine.policy.strategy.plan().shares_lease || wait.must_not_wait)
            && !accept.is_refresh();
        let mode = if shares_lease { ClaimMode::Adopt } else { ClaimMode::Exclusive };
        let mut claim = Claim::new(mode, client.leases.length);
        claim.accept_stale = accept.takes_stale();
        claim.reject = fetch.rejected;
        claim.longest_lease = engine.policy.load_timeout.max(client.leases.length);
        if let Accept::Successor(planned) = accept {
            claim.fresh_beyond = planned.latest_end() - engine.clock().now();
        }
        // If the claim and the load both fail, the stale record is served, or else the stale copy.
        let stale_copy = self.flight.stale().cloned();
        self.flight.set_stale(stale.or_else(|| stale_copy.clone()));

        let address = Arc::clone(&fetch.address);
        let mut wakeup = client.wakeups.watch(&address);
        let mut awaited = None;
        let mut handovers = 0;
        let mut rejections = 0;
        while handovers < MOST_LEASE_HANDOVERS && rejections <= MOST_REJECTIONS {
            let next_claim_by = engine.clock().now() + client.link.timeout + LONGEST_PAUSE;
            self.flight.set_overdue_at(next_claim_by + engine.policy.load_timeout);
            let claiming = fetch.claim(&claim, caller.lacking_tokens(None));
            let Some(claimed) = self.in_time(caller, claiming).await else {
                return Ok(Fetched::TimedOut);
            };
            let Claimed { entry, lease, guard } = claimed?;
            let has_fresh_record = entry.as_ref().is_some_and(|it| it.is_fresh(fetch.asked_at));
            match entry {
                Some(entry) if accept.allows(&entry, fetch.asked_at) => {
                    return Ok(Fetched::Found(accept.outcome(entry, fetch.asked_at)));
                }
                stale => self.flight.set_stale(stale.or_else(|| stale_copy.clone())),
            }
            match lease {
                Lease::Granted(_) | Lease::Adopted(_) => return Ok(Fetched::Missing(guard)),
                // The backend took its record for an answer, but it is unreadable or too old.
                Lease::NotNeeded => {
                    claim.reject = fetch.rejected;
                    rejections += 1;
                }
                // That load began before this refresh. The record is stale or missing, so to expire it
                // only takes the lease away.
                Lease::Busy(_) if accept.is_refresh() && !has_fresh_record => {
                    client
                        .link
                        .fence_cell(&Target::new(
                            &engine.scope,
                            Action::Expire(query.key().clone()),
                        ))
                        .await?;
                    handovers += 1;
                }
                Lease::Busy(_) if wait.must_not_wait => break,
                Lease::Busy(_) if on_busy == OnBusy::Return => return Ok(Fetched::Busy),
                Lease::Busy(token) => {
                    handovers += u32::from(awaited.replace(token).is_some_and(|it| it != token));
                    rejections = 0;
                    if handovers < MOST_LEASE_HANDOVERS {
                        if engine.clock().now() >= caller.deadline() {
                            return Ok(Fetched::TimedOut);
                        }
                        caller.begin_waiting();
                        wakeup.pause(caller.deadline()).await;
                    }
                }
            }
        }
        Ok(Fetched::Missing(None))
    }

    /// The backend is down, or the cache is `local_only`. Nobody can say whether a copy that is past
    /// `local_ttl` is current, so it is loaded again, as often as the pace of rechecks allows.
    async fn without_backend(mut self, caller: &mut Caller<'a>) -> Next<'a> {
        let query = caller.query;
        let engine = query.engine;
        let now = engine.clock().now();
        let kept = self.flight.stale().filter(|stale| stale.is_alive(now)).cloned();
        if let Some(copy) = query.local_copy(now).or(kept) {
            let loaded_at = copy.meta.loaded_at.get().filter(|_| copy.meta.record == 0);
            let skips_recheck = copy.meta.is_checked(now)
                || copy.meta.is_put()
                || !engine.limits.rechecks.is_due(query.key(), loaded_at, now);
            if skips_recheck && caller.accept.allows(&copy, now) {
                let outcome = caller.accept.outcome(copy, now);
                engine.complete(self.flight, query.key(), || outcome.clone(), CopyChange::Leave);
                return caller.ready(outcome, AnsweredBy::Local);
            }
            self.flight.set_stale(Some(copy));
        }
        if engine.client().is_none()
            && self.in_time(caller, Box::pin(signature::announce(engine))).await.is_none()
        {
            return caller.give_up(self.flight.stale().cloned());
        }
        self.load(caller, None)
    }
}
