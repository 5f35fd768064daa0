//! The first step: a caller takes the local copy, or joins the key's flight, or leads it.

use std::sync::Arc;

use super::accept::Accept;
use super::caller::{AnsweredBy, Caller, is_inside_own_load};
use crate::clock::Time;
use crate::deps::DependencyGroups;
use crate::engine::{Outcome, Unfit};
use crate::entry::Entry;
use crate::error::Refusal;
use crate::load::{KeyLoad, LoadGuard, Purpose};
use crate::local::{FlightGuard, FlightTerms, Start, Waiter};
use crate::records::{LeaseGuard, bloom};

/// How a read ends.
pub(crate) enum Read<'a> {
    Ready(Outcome),
    /// The caller is to run the body.
    Load(LoadGuard<'a>),
}

/// What a caller does next.
pub(crate) enum Next<'a> {
    Done(Read<'a>),
    /// Another caller in this process leads the key's flight.
    Wait(Waiter<'a, Outcome>),
    /// It leads the flight, in a process that has a backend.
    Lead(Leader<'a>),
    /// It joins no flight, and takes only a value that was put.
    ReadPrivately,
    /// The process was frozen, and has yet to hear the notices that waited for it.
    CatchUp,
    /// It is inside an audit, which is to drop it.
    YieldToAudit,
}

/// A caller that leads its key's flight, and has yet to find out whether it must load.
pub(crate) struct Leader<'a> {
    pub(super) flight: FlightGuard<'a, Outcome>,
    /// They were watched when the flight began.
    pub(super) declared: DependencyGroups,
    began_at: Time,
}

/// It takes no await, and in the usual case one lock.
pub(crate) fn begin<'a>(caller: &mut Caller<'a>) -> Next<'a> {
    let query = caller.query;
    let engine = &**query.engine;
    if caller.must_yield_to_audit() {
        return Next::YieldToAudit;
    } else if caller.make_private_if_held(None) {
        return Next::ReadPrivately;
    } else if matches!(caller.accept, Accept::Nothing) || !engine.is_enabled() {
        return caller.load_alone(query.watch_declared(false));
    }
    let now = engine.clock().now();
    if engine.process.env.awake.has_lapsed(now) && !caller.has_caught_up {
        return Next::CatchUp;
    }
    // These calls look for a copy first, since a hit spares them a costly setup.
    if (caller.has_frames() || query.declares_dependencies() || engine.scope.filter_key.is_some())
        && let Some(next) = begin_without_flight(caller, now)
    {
        return next;
    }

    let declared = query.watch_declared(false);
    let terms = FlightTerms {
        digest: query.call_key.digest(),
        function: query.call_key.function().id,
        dependencies: declared.clone(),
        wants_fresh: !caller.accept.takes_stale(),
        refresh: caller.accept.is_refresh().then(|| engine.process.sources.next_serial()),
        overdue_at: now + engine.policy.load_timeout,
    };
    let mut look = Look::new(caller, now);
    match engine.local.start(query.key(), terms, now, |copy| look.is_usable(caller, copy)) {
        Start::Found(copy) => caller.ready(caller.accept.outcome(copy, now), AnsweredBy::Local),
        Start::Wait(waiter) => {
            look.report_clash(caller);
            Next::Wait(waiter)
        }
        Start::Lead { mut flight, copy, has_rival } => {
            engine.index(query.key());
            if has_rival {
                caller.report_clash();
            }
            if let Some(copy) = copy {
                flight.set_stale(look.into_stale(caller, copy));
            }
            let leader = Leader { flight, declared, began_at: now };
            if engine.process.client.is_some() {
                Next::Lead(leader)
            } else {
                leader.load(caller, None)
            }
        }
    }
}

fn begin_without_flight<'a>(caller: &mut Caller<'a>, now: Time) -> Option<Next<'a>> {
    let query = caller.query;
    if let Some(copy) = usable_copy(caller, now) {
        Some(caller.ready(caller.accept.outcome(copy, now), AnsweredBy::Local))
    } else if bloom::rejects_locally(query.engine, query.key()) && !caller.accept.is_refresh() {
        Some(caller.ready(Outcome::Filtered, AnsweredBy::Local))
    } else {
        is_inside_own_load(query).then(|| caller.load_alone(query.watch_declared(false)))
    }
}

/// The local copy, if the caller accepts it and need not ask the backend. It counts as a read of it.
fn usable_copy(caller: &mut Caller<'_>, now: Time) -> Option<Arc<Entry>> {
    let mut look = Look::new(caller, now);
    let copy =
        caller.query.engine.local.use_copy(caller.query.key(), |it| look.is_usable(caller, it));
    look.report_clash(caller);
    copy
}

/// One look at a copy. It may be made under a shard's lock, so what it finds is reported afterwards.
pub(super) struct Look {
    now: Time,
    /// A value that was put may be the only copy, so it is served while the backend can't confirm it.
    serves_unchecked_put: bool,
    unfit: Option<Unfit>,
}

impl Look {
    #[inline]
    pub fn new(Caller { query, .. }: &Caller<'_>, now: Time) -> Self {
        Self { now, serves_unchecked_put: query.trusted_client().is_none(), unfit: None }
    }

    #[inline]
    pub fn is_usable(&mut self, caller: &Caller<'_>, copy: &Entry) -> bool {
        self.unfit = caller.query.judge(copy, self.now).err();
        self.unfit.is_none() && caller.accept.allows(copy, self.now) && self.needs_no_check(copy)
    }

    fn needs_no_check(&self, copy: &Entry) -> bool {
        copy.meta.is_checked(self.now) || (copy.meta.is_put() && self.serves_unchecked_put)
    }

    pub fn report_clash(&self, caller: &mut Caller<'_>) {
        if self.unfit == Some(Unfit::Clash) {
            caller.report_clash();
        }
    }

    /// The copy that a leader could not use, if that may still stand in for a load that fails.
    fn into_stale(self, caller: &mut Caller<'_>, copy: Arc<Entry>) -> Option<Arc<Entry>> {
        self.report_clash(caller);
        // Only a leader logs it, so that a crowd doesn't.
        if let Some(cause) =
            copy.validity().invalidated_by().filter(|_| self.unfit == Some(Unfit::Invalidated))
        {
            caller.query.engine.report.found_invalidated(caller.query.key(), cause);
        }
        (self.unfit.is_none() && self.needs_no_check(&copy)).then_some(copy)
    }
}

impl<'a> Leader<'a> {
    #[inline(always)]
    pub(super) fn load(self, caller: &mut Caller<'a>, lease: Option<Box<LeaseGuard>>) -> Next<'a> {
        // Any other copy that the caller accepts would have answered it.
        let accepts =
            |copy: &Arc<Entry>| caller.accept.allows(copy, caller.query.engine.clock().now());
        let is_recheck = self.flight.stale().is_some_and(accepts);
        caller.load(Some(self.flight), lease, self.declared, self.began_at, is_recheck)
    }
}

impl<'a> Caller<'a> {
    /// Only its entry shows what a derived value was computed from, so holds are checked again here.
    pub(super) fn ready(&mut self, outcome: Outcome, by: AnsweredBy) -> Next<'a> {
        if outcome
            .entry()
            .is_some_and(|it| self.make_private_if_held(it.validity().dependencies.as_ref()))
        {
            return Next::ReadPrivately;
        }
        self.count(&outcome, by);
        Next::Done(Read::Ready(outcome))
    }

    /// Its deadline has passed.
    pub(super) fn give_up(&mut self, stale: Option<Arc<Entry>>) -> Next<'a> {
        self.ready(Outcome::Refused(Refusal::WaitedTooLong, stale), AnsweredBy::Backend)
    }

    /// With no flight, it stores nothing and answers nobody else.
    pub(super) fn load_alone(&mut self, declared: DependencyGroups) -> Next<'a> {
        self.load(None, None, declared, self.query.engine.clock().now(), false)
    }

    #[inline(always)]
    fn load(
        &mut self,
        flight: Option<FlightGuard<'a, Outcome>>,
        lease: Option<Box<LeaseGuard>>,
        dependencies: DependencyGroups,
        began_at: Time,
        is_recheck: bool,
    ) -> Next<'a> {
        self.count_miss();
        let purpose = match self.accept {
            Accept::LoadAfter(_) => Purpose::Refresh,
            Accept::Successor(planned) => {
                Purpose::Ahead { last_read: planned.last_read, is_recheck }
            }
            _ if is_recheck => Purpose::Recheck,
            _ => Purpose::Miss,
        };
        let has_claimed = flight.is_some() && self.query.engine.client().is_some();
        let surroundings =
            self.has_frames().then(|| self.surroundings(&dependencies, has_claimed)).flatten();
        let query = self.query;
        Next::Done(Read::Load(Box::new(KeyLoad {
            query,
            flight,
            lease,
            dependencies,
            began_at,
            purpose,
            surroundings,
        })))
    }
}
