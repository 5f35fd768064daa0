//! One caller's request for one key: what it wants, how far it has come, and what it holds.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::context::{self, Context, Control, Tracking};
use super::engine::Engine;
use super::failed;
use super::grant::Grant;
use super::observer::{Observation, Observed, Status};
use super::outcome::Outcome;
use super::standing::Checks;
use super::subject::Subject;
use super::tracker::{Tracker, Unlinked};
use super::want::Want;
use crate::backend::TagVersion;
use crate::clock::Time;
use crate::deps::{Basis, Lineage, Serial, Source};
use crate::entry::Entry;
use crate::flight::Leader;
use crate::hooks::AnyValueHooks;
use crate::invalidate::Transaction;
use crate::key::{FunctionId, Key};
use crate::limits::WaitLimits;
use crate::process::Process;
use crate::remote::Client;

/// Where an answer came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AnsweredBy {
    Local,
    Backend,
    /// Another caller's flight.
    Flight,
}

/// Dropping it, on cancellation or a panic, hands the key to a waiter, here or elsewhere.
pub(crate) struct Request<'a> {
    pub engine: &'a Arc<Engine>,
    pub values: &'a Arc<dyn AnyValueHooks>,
    pub key: &'a Key,
    pub(super) subject: &'a Subject,
    pub want: Want,
    pub(super) wait: WaitLimits,
    /// When it stops waiting for a load, if it has something else to return.
    pub(super) soft_deadline: Time,
    /// If not, it gets `Decision::Busy` where it would wait for another's load.
    pub(super) waits_for_others: bool,
    /// Set inside a load, which depends on what this call reads.
    pub(super) tracker: Option<Box<Tracker>>,
    /// In its place for a refresh.
    pub(super) unlinked: Option<Box<Unlinked>>,
    pub(super) transaction: Option<Arc<Transaction>>,
    pub(super) observed: Option<Box<Observed>>,
    pub(super) batch_checks: Option<Arc<Checks>>,

    /// It runs the body, and neither reads nor stores an entry.
    pub(super) bypasses_cache: bool,
    /// A write that may be uncommitted holds what it reads, or its caller must store nothing.
    pub(super) is_held: bool,
    /// The fast path has just found no local copy that would answer it.
    pub(super) has_just_missed: bool,
    /// It has waited for another caller or process.
    pub(super) has_waited: bool,
    /// An open breaker refused it, and it had nothing to return.
    pub(super) waits_for_breaker: bool,
    /// How many loads it has waited for in vain.
    pub(super) failures: u32,
    /// A call counts once in the stats, however often it has to decide again.
    pub(super) is_counted: bool,
    has_clashed: AtomicBool,
    /// When it last began to decide or to load. What it loads is no older than this.
    pub(super) began_at: Time,
    /// The process's last event when it first waited for another caller.
    pub(super) first_waited: Option<Serial>,
    /// The stale value of the last flight that it waited for. A new leader may not have found it yet.
    pub(super) last_stale: Option<Arc<Entry>>,
    /// What the value that it reads or loads rests on.
    pub(super) basis: Option<Arc<Basis>>,

    /// Set while it leads the key's flight. A load without one stores nothing.
    pub(super) flight: Option<Leader<'a, Outcome>>,
    pub(super) lease: Option<Box<Grant>>,
}

impl<'a> Request<'a> {
    /// A request for a fresh value, which can't be refused. With an unusable key it is reported,
    /// and bypasses the cache.
    #[inline(always)]
    pub fn new(
        engine: &'a Arc<Engine>,
        values: &'a Arc<dyn AnyValueHooks>,
        subject: &'a Subject,
    ) -> Self {
        let report = |error: &&_| engine.report.unusable_key(error, &subject.key, engine.keys);
        let is_unusable = subject.error().inspect(report).is_some();
        Self {
            engine,
            values,
            key: &subject.key,
            subject,
            want: Want::Fresh,
            wait: WaitLimits { can_be_refused: false, deadline: Time::NEVER, must_not_wait: false },
            soft_deadline: Time::NEVER,
            waits_for_others: true,
            tracker: None,
            unlinked: None,
            transaction: None,
            observed: None,
            batch_checks: None,
            bypasses_cache: is_unusable,
            is_held: subject.caller().must_not_store,
            has_just_missed: false,
            has_waited: false,
            waits_for_breaker: false,
            failures: 0,
            is_counted: is_unusable,
            has_clashed: AtomicBool::new(false),
            began_at: Time::ZERO,
            first_waited: None,
            last_stale: None,
            basis: None,
            flight: None,
            lease: None,
        }
    }

    /// Makes it part of the loads and the other frames that its caller is inside.
    #[inline]
    pub fn enter_context(&mut self) {
        self.enter(context::current());
    }

    /// The same for `peek`, which is no call to refresh or observe.
    pub fn enter_context_to_peek(&mut self) {
        let mut context = Context { observer: None, ..context::current() };
        if context.control == Control::Refresh {
            context.control = Control::Usual;
        }
        self.enter(context);
    }

    #[inline]
    fn enter(
        &mut self,
        Context { tracker, transaction, observer, control, holds_permit }: Context,
    ) {
        (self.transaction, self.wait.must_not_wait) = (transaction, holds_permit);
        self.observed = observer.map(|observer| Box::new(Observed { observer, last: None }));
        match control {
            Control::Refresh if !self.bypasses_cache => {
                self.want = Want::Refresh(self.engine.process.flags.next_serial());
            }
            Control::Bypass => self.bypasses_cache = true,
            Control::Usual | Control::Refresh => {}
        }
        match tracker {
            Some(load) if self.is_refresh() => {
                self.unlinked = Some(Unlinked::new(load, self.engine))
            }
            load => self.tracker = load.map(|load| self.new_tracker(load)),
        }
    }

    pub(super) fn new_tracker(&self, load: Tracking) -> Box<Tracker> {
        Tracker::new(load, self.engine, self.key, self.plain_flag(false))
    }

    #[inline]
    pub(super) fn is_refresh(&self) -> bool {
        matches!(self.want, Want::Refresh(_))
    }

    /// `soft_timeout` counts from now. A refresh waits for the new value, and so does `warm`, whose
    /// limit on calls at once would otherwise limit no loads.
    #[inline]
    pub(super) fn start_soft_timeout(&mut self, timeout: Option<Duration>) {
        if let Some(timeout) = timeout.filter(|_| !self.is_refresh() && !failed::is_inside_warm()) {
            self.soft_deadline = self.engine.clock().now() + timeout;
        }
    }

    /// When its wait for another's load ends.
    pub(super) fn deadline(&self) -> Time {
        self.wait.deadline.min(self.soft_deadline)
    }

    /// Whether it may return this old value in place of a new one.
    pub(super) fn may_serve(&self, stale: &Entry) -> bool {
        !self.is_refresh() && stale.meta.is_alive(self.engine.clock().now())
    }

    /// Notes how it is answered, for `observe`.
    #[inline]
    pub(super) fn observe(&mut self, status: Status, entry: Option<&Entry>) {
        if let Some(observed) = &mut self.observed {
            let observation = Observation::new(&self.engine.report.name, status);
            observed.last = Some(match entry {
                Some(entry) => observation.of_entry(entry, self.engine.clock().now()),
                None => observation,
            });
        }
    }

    #[inline]
    pub(super) fn observe_outcome(&mut self, outcome: &Outcome) {
        let status = match outcome {
            Outcome::Refused(..) => return,
            Outcome::Stale(_) => Status::Stale,
            _ if self.has_waited => Status::Coalesced,
            _ => Status::Hit,
        };
        self.observe(status, outcome.entry().map(Arc::as_ref));
    }

    /// For `peek`, which can't fail. A body may look at the value that it is to replace: were that a
    /// dependency, each value would be provisional because the last was stale.
    pub fn ignore_own_load(&mut self) {
        self.tracker.iter().for_each(|tracker| tracker.answered());
        self.tracker.take_if(|_| context::is_loading(self.engine, self.key));
    }

    #[inline]
    pub(super) fn tags(&self) -> &'a [Key] {
        self.subject.tags()
    }

    #[inline]
    pub(super) fn digest(&self) -> Option<u64> {
        self.subject.digest().value()
    }

    /// Starts over: from `now` on, its tags' invalidations reach what it reads or loads.
    #[inline]
    pub fn begin(&mut self, now: Time) {
        self.began_at = now;
        self.basis = (!self.subject.is_plain()).then(|| self.new_basis(now, false)).flatten();
    }

    /// The basis of a value that is read or put from `now` on, unless it needs none.
    pub(super) fn new_basis(&self, now: Time, is_put: bool) -> Option<Arc<Basis>> {
        let Process { flags, tag_scope, .. } = &*self.engine.process;
        let flag = |tag| flags.flag_for(Source::new(tag_scope, Some(tag)), is_put);
        let basis = Basis {
            tags: self.tags().iter().map(flag).collect(),
            lineage: self.new_partition_lineage(is_put),
            digest: self.digest(),
            function: self.subject.caller().function,
            began_at: now,
            ..Basis::default()
        };
        let is_needed =
            basis.has_flags() || basis.digest.is_some() || basis.function != FunctionId::OWNER;
        is_needed.then(|| Arc::new(basis))
    }

    pub(super) fn lineage(&self) -> Option<&Arc<Lineage>> {
        self.basis.as_ref()?.lineage.as_ref()
    }

    /// Its basis, for a value that the backend has under these tokens of its tags.
    pub(super) fn basis_with(&self, tag_tokens: &[TagVersion]) -> Option<Arc<Basis>> {
        let basis = self.basis.as_ref()?;
        Some(match tag_tokens {
            [] => Arc::clone(basis),
            _ => Arc::new(Basis { tag_tokens: tag_tokens.to_vec(), ..Basis::clone(basis) }),
        })
    }

    /// The local copy, fresh or stale, however long ago the backend was asked about it.
    #[inline]
    pub(super) fn local_copy(&self, now: Time) -> Option<Arc<Entry>> {
        let copy =
            self.engine.local.as_ref()?.get(self.key).filter(|copy| copy.meta.is_kept(now))?;
        let function = Basis::function_of(copy.meta.basis.as_deref());
        if function != self.subject.caller().function && !copy.meta.is_put() {
            self.report_clash();
            return None;
        }
        let Some(basis) = &copy.meta.basis else { return Some(copy) };
        if let Some(cause) = basis.invalidated_by() {
            // Only a leader logs it, so that a crowd doesn't.
            self.flight.iter().for_each(|_| self.engine.report.found_invalidated(self.key, cause));
            return None;
        } else if !basis.is_for(|| self.digest()) {
            self.report_clash();
            return None;
        }
        Some(copy)
    }

    /// Its key holds a value for other arguments. That counts once for each call.
    #[cold]
    pub(super) fn report_clash(&self) {
        if !self.has_clashed.swap(true, Relaxed) {
            self.engine.report.key_clash();
        }
    }

    /// For a caller that has a fallback. `max_wait` counts from now.
    pub(super) fn allow_refusal(&mut self) {
        self.wait.can_be_refused = true;
        if let Some(max_wait) = self.engine.policy.max_wait {
            self.wait.deadline = self.engine.clock().now() + max_wait;
        }
    }

    /// The backend, unless it is down or lacks an invalidation that this process made.
    #[inline]
    pub(super) fn trusted_client(&self) -> Option<&'a Client> {
        let Engine { scope, process, .. } = &**self.engine;
        self.engine.client().filter(|_| {
            process.outbox.trusts_backend_for(scope, self.key)
                && self
                    .tags()
                    .iter()
                    .all(|tag| process.outbox.trusts_backend_for(&process.tag_scope, tag))
        })
    }

    /// Counts the call by the outcome that ends its first wait.
    pub(super) fn count(&mut self, outcome: &Outcome, by: AnsweredBy) {
        if std::mem::replace(&mut self.is_counted, true) {
            return;
        }
        let counts = self.engine.report.counts();
        match outcome {
            Outcome::Stale(_) => counts.stale_hits.increment(),
            Outcome::Fresh(entry) if entry.meta.is_absent() && by != AnsweredBy::Flight => {
                counts.absence_hits.increment();
            }
            _ => {}
        }
        let (counter, what) = match outcome {
            Outcome::Refused(..) => (&counts.misses, "miss"),
            Outcome::Filtered => (&counts.bloom_rejections, "rejected by the Bloom filter"),
            Outcome::Fresh(_) | Outcome::Stale(_) | Outcome::Failed { .. } => match by {
                AnsweredBy::Local => (&counts.local_hits, "local hit"),
                AnsweredBy::Backend => (&counts.backend_hits, "backend hit"),
                AnsweredBy::Flight => (&counts.coalesced, "coalesced"),
            },
        };
        counter.increment();
        self.engine.report.trace(self.key.as_ref(), what);
    }

    #[inline]
    pub(super) fn count_miss(&mut self) {
        if !std::mem::replace(&mut self.is_counted, true) {
            self.engine.report.counts().misses.increment();
            self.engine.report.trace(self.key.as_ref(), "miss");
        }
    }
}
