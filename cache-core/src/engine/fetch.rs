//! A leader's dealings with the backend before it loads: read the entry, take the lease, or wait
//! for the process that has it.

use std::sync::Arc;

use futures_util::future::{join, try_join3};

use super::Engine;
use super::load::Load;
use super::records::Reading;
use super::turn::{Request, Source, Want};
use crate::backend::{Claim, ClaimMode, Lease, Result};
use crate::client::{Client, LONGEST_PAUSE};
use crate::clock::Time;
use crate::entry::Entry;
use cache_policy::Strategy;

/// A flight that sees the lease change hands this often loads without it, so that a key that is
/// written faster than it loads starves nobody.
const MOST_REPLACEMENTS: u32 = 2;
/// Likewise for fresh records that it can't use, as when two programs disagree on a type.
const MOST_REJECTIONS: u32 = 3;

pub(super) enum Fetched {
    /// An entry that answers the request, and when it was asked for.
    Entry(Arc<Entry>, Time),
    Filtered,
    /// Load. The lease, if there is one, and any stale value are with the [`Load`].
    Nothing,
    Busy,
    OutOfTime,
    Unavailable,
}

impl Engine {
    pub(super) async fn fetch(
        &self,
        client: &Arc<Client>,
        request: &Request,
        load: &mut Load,
    ) -> Fetched {
        self.try_fetch(client, request, load).await.unwrap_or_else(|_| {
            self.counters().backend_errors.increment();
            Fetched::Unavailable
        })
    }

    async fn try_fetch(
        &self,
        client: &Arc<Client>,
        request: &Request,
        load: &mut Load,
    ) -> Result<Fetched> {
        let key: Arc<str> = self.scope.whole_key(&request.key).into();
        let mut reading = Reading::new(self, request, load.tags());
        if self.scope.filter_key.is_some() {
            // A claim would leave a lease behind for every key that the filter rejects.
            load.extend(client.link.timeout);
            match Box::pin(self.read(client, &key, &mut reading)).await? {
                Fetched::Nothing => {}
                answered => return Ok(answered),
            }
        }
        let adopts =
            self.policy.strategy == Strategy::PassThrough || request.patience.must_not_wait;
        let mode = if adopts { ClaimMode::Adopt } else { ClaimMode::Exclusive };
        let mut claim = Claim::new(mode, client.leases.length);
        claim.accept_stale = request.want == Want::Kept;
        let own_stale = load.stale();
        let (mut awaited, mut watch) = (None, client.wakeups.watch(&key));
        let (mut replacements, mut rejections) = (0, 0);
        loop {
            load.extend(client.link.timeout + LONGEST_PAUSE);
            let asked_at = self.clock.now();
            let stamp = self.stamp(client, &request.tags);
            let (answer, stamp) = join(client.leases.claim(&key, &claim), stamp).await;
            let ((answer, held), stamp) = (answer?, stamp?);
            if answer.replaced_foreign {
                reading.report_unreadable();
            }
            let seen = answer.found.as_ref().map(|found| found.token);
            match answer.found.and_then(|found| reading.entry(found, stamp, asked_at)) {
                Some(entry) if request.want.is_met_by(&entry.meta, asked_at) => {
                    return Ok(Fetched::Entry(entry, asked_at));
                }
                stale => load.set_stale(stale.or_else(|| own_stale.clone())),
            }
            match answer.lease {
                Lease::Granted(_) | Lease::Adopted(_) => {
                    held.into_iter().for_each(|lease| load.hold(lease, stamp));
                    return Ok(Fetched::Nothing);
                }
                Lease::NotNeeded => {
                    claim.reject = seen;
                    rejections += 1;
                }
                Lease::Busy(_) if request.returns_busy => return Ok(Fetched::Busy),
                Lease::Busy(token) => {
                    if awaited.replace(token).is_some_and(|earlier| earlier != token) {
                        replacements += 1;
                    }
                    if replacements >= MOST_REPLACEMENTS {
                        return Ok(Fetched::Nothing);
                    }
                    if self.clock.now() >= request.patience.deadline {
                        return Ok(Fetched::OutOfTime);
                    }
                    rejections = 0;
                    watch.pause(request.patience.deadline).await;
                }
            }
            if rejections > MOST_REJECTIONS {
                return Ok(Fetched::Nothing);
            }
        }
    }

    /// Reads the entry, its tags and the Bloom filter in one round trip, and takes no lease.
    async fn read(&self, client: &Client, key: &str, reading: &mut Reading<'_>) -> Result<Fetched> {
        let request = reading.request;
        let asked_at = self.clock.now();
        let found = client.link.call(client.link.backend.read(key));
        let stamp = self.stamp(client, &request.tags);
        let passes = self.shared_filter_passes(client, &request.key);
        let (found, stamp, passes) = try_join3(found, stamp, passes).await?;
        Ok(match found.and_then(|found| reading.entry(found, stamp, asked_at)) {
            Some(entry) if request.want.is_met_by(&entry.meta, asked_at) => {
                Fetched::Entry(entry, asked_at)
            }
            None if !passes => Fetched::Filtered,
            _ => Fetched::Nothing,
        })
    }

    /// The entry from either tier, with the time at which it was current. It joins no flight, and
    /// so may store nothing.
    pub async fn peek(&self, request: &Request) -> Option<(Arc<Entry>, Source, Time)> {
        let now = self.clock.now();
        let from_here = |copy: Option<Arc<Entry>>| {
            let copy = copy.filter(|copy| request.want.is_met_by(&copy.meta, now))?;
            Some((copy, Source::Local, now))
        };
        if let Some(found) = from_here(self.usable_copy(request, request.want, now)) {
            return Some(found);
        }
        let client = self.trusted_client(&request.key, &request.tags)?;
        let mut reading = Reading::new(self, request, None);
        let key = self.scope.whole_key(&request.key);
        match self.read(client, &key, &mut reading).await {
            Ok(Fetched::Entry(entry, asked_at)) => Some((entry, Source::Backend, asked_at)),
            Ok(_) => None,
            Err(_) => {
                self.counters().backend_errors.increment();
                from_here(self.local_copy(&request.key, self.clock.now()))
            }
        }
    }
}
