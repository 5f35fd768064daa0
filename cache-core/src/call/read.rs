//! The decision of a read, in order. It is the same for all strategies, and for a single call, a
//! batch and a background reload.
//!
//! 1. [`hit`]: a fresh local copy is returned at once.
//! 2. [`decide`]: otherwise the caller takes a stale copy, waits for the key's flight, or leads it.
//! 3. [`ask_backend`]: a leader gets the backend's record, or the lease, or waits for its holder.
//!
//! A caller with an outcome goes on to `answer.rs`, and one that must load to `load.rs`.

use std::hash::Hash;
use std::sync::Arc;

use serde::Serialize;

use super::engine::Engine;
use super::fetch::Fetch;
use super::leading::LocalCopy;
use super::outcome::{Decision, Outcome};
use super::request::{AnsweredBy, Request};
use super::want::Want;
use super::{bloom, context, refresh, signature};
use crate::backend::{self, Claim, ClaimMode, Lease, Presence};
use crate::clock::Time;
use crate::deps::Basis;
use crate::entry::Entry;
use crate::error::Refusal;
use crate::flight::{Role, Terms, Waiter};
use crate::hooks::Cacheable;
use crate::key::{Digester, FunctionId, Key, KeyRef, with_key};
use crate::remote::{Client, LONGEST_PAUSE};

/// A leader that sees the lease change hands this often loads without it, so that a key that is
/// written faster than it loads starves nobody.
const MOST_LEASE_HANDOVERS: u32 = 2;
/// Likewise for fresh records that it can't use, as when two programs disagree on a type.
const MOST_REJECTIONS: u32 = 3;

// 1. Hit

/// [`hit`] for a key that is not encoded yet. It is kept out of line, so that functions of the same
/// types share it and it has registers of its own.
#[inline(never)]
pub(crate) fn look_up<V, Q>(engine: &Engine, digester: &Digester, key: &Q) -> Option<V>
where
    V: Cacheable,
    Q: Serialize + Hash + ?Sized,
{
    let digest = || digester.digest(key, engine.keys).value();
    if !engine.has_plain_keys {
        return hit_by_owned_key(engine, engine.keys.encode(key).ok()?, &digest);
    }
    with_key(key, engine.keys.limit, |key| hit(engine, key, digest)).ok()?
}

#[inline(never)]
fn hit_by_owned_key<V: Cacheable>(
    engine: &Engine,
    key: Key,
    digest: &dyn Fn() -> Option<u64>,
) -> Option<V> {
    hit(engine, engine.task_locals.partition(key).ok()?.as_ref(), digest)
}

/// The value of a fresh local copy. This is the fast path: it allocates and awaits nothing. A call
/// that has a context, or whose read must be noted, finds its copy in [`decide`].
#[inline(always)]
fn hit<V: Cacheable>(
    engine: &Engine,
    key: KeyRef<'_>,
    digest: impl Fn() -> Option<u64>,
) -> Option<V> {
    if !context::is_plain() {
        return None;
    }
    let value = engine.local.as_ref()?.read(key, |entry| {
        let (meta, clock) = (&entry.meta, engine.clock());
        let recent = clock.recent();
        let is_unfit = |basis: &Basis| {
            basis.has_changed()
                || !clock.is_before(basis.usage.note_at.get(), recent)
                || basis.function != FunctionId::OWNER
                || !basis.is_for(digest)
        };
        if !clock.is_before(meta.usable_until(), recent)
            || meta.basis.as_deref().is_some_and(is_unfit)
        {
            return None;
        }
        entry.cloned()
    })?;
    engine.report.trace(key, "local hit");
    Some(value)
}

// 2. Stale, wait or lead

/// Decides what the caller does. It may wait for another's load, but runs none.
pub(super) async fn decide(request: &mut Request<'_>) -> Decision {
    // Waits and round trips are boxed, so that a plain miss in memory has a small future.
    if request.flight.is_some() {
        // It was given its flight back by a load that could not be detached.
        return Decision::Load;
    } else if request.check_holds(None) || request.is_private() {
        return Box::pin(decide_privately(request)).await;
    }
    let decision = loop {
        let waiting = match join_flight(request) {
            Joined::Decided(decision) => break decision,
            Joined::AsWaiter(waiter) => Box::pin(wait(request, waiter)),
            Joined::AsLeader if request.engine.process.client.is_none() => {
                break must_load(request);
            }
            Joined::AsLeader => break Box::pin(lead(request)).await,
        };
        if let Some(decision) = waiting.await {
            break decision;
        }
    };
    // Only its entry shows what a derived value was computed from.
    match &decision {
        Decision::Answer(outcome)
            if outcome.entry().is_some_and(|it| request.check_holds(it.meta.basis.as_deref())) =>
        {
            Box::pin(decide_privately(request)).await
        }
        _ => decision,
    }
}

/// A private call joins no flight.
async fn decide_privately(request: &mut Request<'_>) -> Decision {
    request.begin(request.engine.clock().now());
    match peek(request).await {
        Some((outcome, by)) => answered(request, outcome, by),
        None => must_load(request),
    }
}

/// Where [`join_flight`] leaves a caller.
enum Joined<'a> {
    /// It needs no flight, or has already ended its own.
    Decided(Decision),
    AsWaiter(Waiter<'a, Outcome>),
    AsLeader,
}

/// Makes the caller a waiter on the key's flight, or its leader, unless this process can decide
/// without one.
fn join_flight<'a>(request: &mut Request<'a>) -> Joined<'a> {
    let (engine, key, now) = (&**request.engine, request.key, request.engine.clock().now());
    request.begin(now);
    if request.bypasses_cache || !engine.is_enabled() {
        return Joined::Decided(must_load(request));
    }
    if !std::mem::take(&mut request.has_just_missed)
        && let Some(copy) = usable_copy(request, request.want, now)
    {
        engine.local.iter().for_each(|local| local.note_read(&copy));
        return Joined::Decided(answered(
            request,
            served(request.want, copy, now),
            AnsweredBy::Local,
        ));
    }
    if bloom::rejects_locally(engine, key) && !request.is_refresh() {
        return Joined::Decided(answered(request, Outcome::Filtered, AnsweredBy::Local));
    }
    if context::is_loading(engine, key) {
        return Joined::Decided(must_load(request));
    }
    let terms = Terms {
        basis: request.basis.clone(),
        wants_fresh: request.want != Want::Kept,
        refresh: request.is_refresh().then(|| engine.process.flags.next_serial()),
        overdue_at: now + engine.policy.load_timeout,
    };
    match engine.flights.join(key.clone(), terms, now) {
        Role::Waiter(waiter) => return Joined::AsWaiter(waiter),
        Role::Leader(leader) => {
            if leader.has_rival {
                request.report_clash();
            }
            request.flight = Some(leader);
            engine.index(key);
        }
    }
    // Looked up again, since another flight may have landed before this one began.
    match usable_copy(request, Want::Kept, now).and_then(|copy| share_copy(request, copy, now)) {
        Some(decision) => Joined::Decided(decision),
        None => Joined::AsLeader,
    }
}

/// The local copy, if it meets `want` and may be used without asking the backend.
#[inline]
fn usable_copy(request: &Request<'_>, want: Want, now: Time) -> Option<Arc<Entry>> {
    request.local_copy(now).filter(|copy| {
        want.is_met_by(&copy.meta, now)
            && (copy.meta.is_checked(now)
                || (copy.meta.is_put() && request.trusted_client().is_none()))
    })
}

/// The outcome for an entry that has met `want`. One that met a want of freshness counts as fresh,
/// even if another thread has expired it since: a load around the call must then be fenced, and not
/// merely made provisional.
fn served(want: Want, entry: Arc<Entry>, now: Time) -> Outcome {
    match want != Want::Kept || entry.meta.is_fresh(now) {
        true => Outcome::Fresh(entry),
        false => Outcome::Stale(entry),
    }
}

fn answered(request: &mut Request<'_>, outcome: Outcome, by: AnsweredBy) -> Decision {
    request.count(&outcome, by);
    Decision::Answer(outcome)
}

/// A caller that leads no flight loads alone: it stores nothing, and answers nobody else.
#[inline]
fn must_load(request: &mut Request<'_>) -> Decision {
    request.count_miss();
    Decision::Load
}

/// Waits for another caller's flight. With `None`, this caller decides again.
async fn wait(request: &mut Request<'_>, waiter: Waiter<'_, Outcome>) -> Option<Decision> {
    let (clock, limits, deadline) = (request.engine.clock(), request.wait, request.deadline());
    // Such a leader won't hand on the old value that would do for this caller.
    let old_will_do = waiter.leader_refresh.is_some()
        || (waiter.leader_wants_fresh && request.want == Want::Kept);
    if (old_will_do || limits.must_not_wait)
        && let Some((outcome, by)) = Box::pin(peek(request)).await
    {
        return Some(answered(request, outcome, by));
    }
    // A wait that ends at `soft_timeout` can't deadlock.
    let could_deadlock = limits.must_not_wait && request.soft_deadline == Time::NEVER;
    if could_deadlock || waiter.may_load_too(request.failures) {
        return Some(must_load(request));
    }
    if !request.waits_for_others {
        return Some(Decision::Busy);
    }
    request.has_waited = true;
    let arrived =
        *request.first_waited.get_or_insert_with(|| request.engine.process.flags.serial());
    let outcome = match waiter.outcome(clock, deadline).await {
        Some(_) if request.want.excludes_load(waiter.leader_refresh) => return None,
        Some(outcome) if outcome.was_overtaken_by(arrived) => return None,
        Some(Outcome::Stale(_)) if request.want != Want::Kept => return None,
        Some(Outcome::Refused(..)) if !limits.can_be_refused => return None,
        Some(outcome) => outcome,
        None => {
            request.last_stale = waiter.stale().or(request.last_stale.take());
            if clock.now() < deadline {
                return None;
            }
            Outcome::Refused(Refusal::WaitedTooLong, request.last_stale.take())
        }
    };
    Some(answered(request, outcome, AnsweredBy::Flight))
}

/// Ends a leader's flight with a local copy that answers it. Any other is kept as the stale value.
fn share_copy(request: &mut Request<'_>, copy: Arc<Entry>, now: Time) -> Option<Decision> {
    if !request.want.is_met_by(&copy.meta, now) {
        request.set_stale(Some(copy));
        return None;
    }
    let outcome = served(request.want, copy, now);
    request.land(|| outcome.clone(), LocalCopy::Leave);
    Some(answered(request, outcome, AnsweredBy::Local))
}

// 3. Ask the backend

/// What a leader does before it loads, in a process that has a backend.
async fn lead(request: &mut Request<'_>) -> Decision {
    let decision = match request.trusted_client() {
        Some(client) => ask_backend(request, client).await,
        None => without_backend(request),
    };
    if decision.is_none() && request.engine.client().is_none() {
        signature::announce(request.engine).await;
    }
    decision.unwrap_or_else(|| must_load(request))
}

/// Nobody can say whether the copy is current. `None` tells the leader to load, and if it has a copy
/// to recheck that.
fn without_backend(request: &mut Request<'_>) -> Option<Decision> {
    let now = request.engine.clock().now();
    let kept = request.stale().filter(|stale| stale.meta.is_alive(now));
    let copy = request.local_copy(now).or(kept)?;
    if request.may_skip_recheck(&copy, now) {
        return share_copy(request, copy, now);
    }
    request.set_stale(Some(copy));
    None
}

/// `None` tells the leader to load.
async fn ask_backend<'a>(request: &mut Request<'a>, client: &'a Client) -> Option<Decision> {
    let set_accepts_stale = |request: &Request<'_>, accepts| {
        let flight = request.flight.iter().filter(|_| request.want == Want::Kept);
        flight.for_each(|flight| flight.set_accepts_stale(accepts));
    };
    set_accepts_stale(request, true);
    let claimed = read_or_claim(request, client).await;
    set_accepts_stale(request, false);
    let Ok(decision) = claimed else {
        request.engine.report.counts().backend_errors.increment();
        return without_backend(request);
    };
    if let Decision::Answer(outcome) = decision.as_ref()? {
        request.count(outcome, AnsweredBy::Backend);
        // A deadline is this caller's own, so its waiters don't share that refusal.
        if !matches!(outcome, Outcome::Refused(..)) {
            let copy = outcome.entry().map_or(LocalCopy::Remove, LocalCopy::Store);
            request.land(|| outcome.clone(), copy);
        }
    }
    request.let_go();
    decision
}

/// Gets the backend's record with a plain read, and failing that goes on to [`claim`].
async fn read_or_claim<'a>(
    request: &mut Request<'a>,
    client: &'a Client,
) -> backend::Result<Option<Decision>> {
    let (want, mut fetch) = (request.want, Fetch::new(request, client));
    let outcome = match fetch.read(request).await? {
        (Some(entry), _) if want.is_met_by(&entry.meta, fetch.asked_at) => {
            served(want, entry, fetch.asked_at)
        }
        (None, Some(Presence::Absent)) if !request.is_refresh() => Outcome::Filtered,
        (stale, presence) => {
            let is_unfiltered = presence == Some(Presence::NoFilter);
            request.engine.report.counts().unfiltered_misses.add(is_unfiltered.into());
            return Box::pin(claim(request, client, fetch, stale)).await;
        }
    };
    Ok(Some(Decision::Answer(outcome)))
}

/// Gets the backend's lease, or waits for the process that has it and gets its record. `None` tells
/// the leader to load, with or without a lease.
async fn claim<'a>(
    request: &mut Request<'a>,
    client: &'a Client,
    mut fetch: Fetch<'a>,
    stale: Option<Arc<Entry>>,
) -> backend::Result<Option<Decision>> {
    let (engine, want, deadline) = (request.engine, request.want, request.deadline());
    let answer = |outcome| Ok(Some(Decision::Answer(outcome)));
    let shares_lease = engine.policy.strategy.plan().shares_lease || request.wait.must_not_wait;
    // Of two loads under one lease only the first stores, and that must not be the older.
    let mode =
        if shares_lease && !request.is_refresh() { ClaimMode::Adopt } else { ClaimMode::Exclusive };
    let mut claim = Claim::new(mode, client.leases.length);
    (claim.accept_stale, claim.reject) = (want == Want::Kept, fetch.unusable);
    let (own_stale, address) = (request.stale(), Arc::from(&*fetch.address));
    // It is served if the claim fails, and then the load.
    request.set_stale(stale.or_else(|| own_stale.clone()));
    let mut watch = client.wakeups.watch(&address);
    let (mut awaited, mut handovers, mut rejections) = (None, 0, 0);
    while handovers < MOST_LEASE_HANDOVERS && rejections <= MOST_REJECTIONS {
        request.hold_through(client.link.timeout + LONGEST_PAUSE);
        let (entry, lease) = fetch.claim((&address, &claim), request).await?;
        let has_fresh_record = entry.as_ref().is_some_and(|it| it.meta.is_fresh(fetch.asked_at));
        match entry {
            Some(entry) if want.is_met_by(&entry.meta, fetch.asked_at) => {
                return answer(served(want, entry, fetch.asked_at));
            }
            stale => request.set_stale(stale.or_else(|| own_stale.clone())),
        }
        match lease {
            Lease::Granted(_) | Lease::Adopted(_) => break,
            // The backend took its record for an answer, but it is unreadable or too old.
            Lease::NotNeeded => {
                claim.reject = fetch.found_token;
                rejections += 1;
            }
            Lease::Busy(_) if request.is_refresh() && !has_fresh_record => {
                refresh::end_older_load(request, client).await?;
                handovers += 1;
            }
            Lease::Busy(_) if request.wait.must_not_wait => break,
            Lease::Busy(_) if !request.waits_for_others => return Ok(Some(Decision::Busy)),
            Lease::Busy(token) => {
                handovers += u32::from(awaited.replace(token).is_some_and(|it| it != token));
                rejections = 0;
                if handovers < MOST_LEASE_HANDOVERS {
                    if engine.clock().now() >= deadline {
                        return answer(Outcome::Refused(Refusal::WaitedTooLong, request.stale()));
                    }
                    request.has_waited = true;
                    watch.pause(deadline).await;
                }
            }
        }
    }
    Ok(None)
}

/// The entry from either tier, with no load and no wait. It joins no flight, and so must store
/// nothing.
pub(crate) async fn peek(request: &Request<'_>) -> Option<(Outcome, AnsweredBy)> {
    let (engine, want) = (request.engine, request.want);
    if request.bypasses_cache || request.is_refresh() || !engine.is_enabled() {
        return None;
    }
    let found = |entry: Option<Arc<Entry>>, by, at| {
        let may_get = |it: &Entry| !request.is_private() || request.may_get_privately(it);
        let entry = entry.filter(|it| want.is_met_by(&it.meta, at) && may_get(it))?;
        Some((served(want, entry, at), by))
    };
    let now = engine.clock().now();
    if let Some(copy) = usable_copy(request, want, now) {
        return found(Some(copy), AnsweredBy::Local, now);
    }
    let mut fetch = Fetch::new(request, request.trusted_client()?);
    match fetch.read(request).await {
        Ok((entry, _)) => found(entry, AnsweredBy::Backend, fetch.asked_at),
        Err(_) => {
            engine.report.counts().backend_errors.increment();
            let copy = request.local_copy(engine.clock().now());
            found(copy.filter(|copy| copy.meta.is_put()), AnsweredBy::Local, now)
        }
    }
}
