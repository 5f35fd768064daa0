//! One caller of one key: what it accepts, how long it waits, and who is told of its answer.
//!
//! It lasts through every try of the call, and holds no flight or lease. Those are in the steps.

use std::sync::Arc;
use std::time::Duration;

use super::accept::Accept;
use super::tracker::{DeferredDependency, Tracker};
use crate::clock::Time;
use crate::context::{self, AuditNotes, Context, Control, Observation, Observed, Status, warming};
use crate::deps::{Dependencies, DependencyGroups, Serial, WatchedSource};
use crate::engine::{LoadReport, Outcome, Query};
use crate::entry::Entry;
use crate::invalidate::Transaction;
use crate::limits::WaitLimits;
use crate::load::{Committed, Surroundings};
use crate::rows::ChangeCount;

/// The backend gets this long whatever the deadline, or `max_wait = "0s"` would refuse every hit.
const SHORTEST_WAIT_FOR_BACKEND: Duration = Duration::from_millis(50);

pub(crate) struct Caller<'a> {
    pub query: Query<'a>,
    pub accept: Accept,
    pub wait: WaitLimits,
    /// When it stops waiting for a load, if it has something else to return.
    pub soft_deadline: Time,
    /// `None` for a call that no frame has a say in.
    frames: Option<Box<Frames>>,
    /// `None` until it has waited for another caller or process.
    pub(super) waits: Option<Box<Waits>>,
    /// A write that may be uncommitted holds what it reads, its function must store nothing, or it
    /// is part of an audit.
    is_held: bool,
    /// A call counts once in the stats, however often it tries, and so does its clash.
    is_counted: bool,
    has_clashed: bool,
    /// It has waited for its process to get over a freeze.
    pub(super) has_caught_up: bool,
    /// It reloads a value that is known to be stale, or about to be.
    pub(super) expects_miss: bool,
    /// Its deadline has passed before the backend answered, so nothing fetches its key.
    pub has_left_backend: bool,
}

#[derive(Default)]
pub(super) struct Frames {
    /// Set inside a load, which depends on what this call reads.
    pub tracker: Option<Tracker>,
    /// In its place for a refresh.
    pub deferred: Option<DeferredDependency>,
    transaction: Option<Arc<Transaction>>,
    observed: Option<Box<Observed>>,
    audit: Option<InAudit>,
}

enum InAudit {
    /// It takes no loaded entry, and stores nothing.
    Private(Arc<AuditNotes>),
    /// It has ended the audit's run, and must wait once for that to take effect.
    Abandoning,
    Abandoned,
}

#[derive(Default)]
pub(super) struct Waits {
    pub changes_before: ChangeCount,
    /// The process's last event when it began to wait.
    pub since: Serial,
    /// How many loads it has waited for in vain.
    pub failures: u32,
    /// Whether it has seen a flight end. Any later one has begun after it came.
    pub has_outlasted_flight: bool,
    /// The stale value of the last flight that it waited for. A new leader may not have found it yet.
    pub last_stale: Option<Arc<Entry>>,
}

/// Where an answer came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AnsweredBy {
    Local,
    Backend,
    /// Another caller's flight.
    Flight,
}

impl<'a> Caller<'a> {
    /// A caller outside every frame, which can't be refused.
    #[inline(always)]
    fn alone(query: Query<'a>, accept: Accept) -> Self {
        Self {
            query,
            accept,
            wait: WaitLimits { can_be_refused: false, deadline: Time::NEVER, must_not_wait: false },
            soft_deadline: Time::NEVER,
            frames: None,
            waits: None,
            is_held: query.call_key.function().is_private(context::has_private_session),
            is_counted: false,
            has_clashed: false,
            has_caught_up: false,
            expects_miss: false,
            has_left_backend: false,
        }
    }

    /// One that accepts a fresh value, unless its frames say otherwise. With an unusable key it is
    /// reported, and bypasses the cache.
    #[inline(always)]
    pub fn new(query: Query<'a>) -> Self {
        let mut caller = Self::alone(query, Accept::Fresh);
        if let Some(error) = query.call_key.error() {
            query.engine.report.unusable_key(error, query.key(), query.engine.keys);
            caller.accept = Accept::Nothing;
            caller.is_counted = true;
        }
        if context::is_inside_any() {
            caller.enter(context::current());
        }
        caller.start_soft_timeout(query.engine.policy.soft_timeout);
        caller
    }

    /// A reload is no call, so it is not counted, and no frame is around it.
    pub fn for_reload(query: Query<'a>, accept: Accept) -> Self {
        let mut caller =
            Self { is_counted: true, expects_miss: true, ..Self::alone(query, accept) };
        caller.wait.can_be_refused = true;
        caller
    }

    /// `peek` is no call to refresh or observe, and can't fail.
    pub fn for_peek(query: Query<'a>) -> Self {
        let takes_stale = query.engine.policy.strategy.plan().reloads_in_background;
        let mut caller =
            Self::alone(query, if takes_stale { Accept::Stale } else { Accept::Fresh });
        if context::is_inside_any() {
            let mut context = context::current();
            context.observer = None;
            if let Some((audit, _)) = context.audit.take() {
                audit.abandon("it peeks at a cache");
            }
            if context.control == Control::Refresh {
                context.control = Control::Usual;
            }
            caller.enter(context);
        }
        if let Some(frames) = &mut caller.frames {
            if let Some(tracker) = &mut frames.tracker {
                tracker.mark_answered();
            }
            // A body may look at the value that it is to replace. Were that a dependency, each value
            // would be provisional because the last was stale.
            frames.tracker.take_if(|_| is_inside_own_load(query));
        }
        caller
    }

    fn enter(&mut self, context: Context) {
        let Context { load, transaction, observer, audit, control, holds_permit } = context;
        let audit = audit.map(|(notes, has_room)| self.enter_audit(notes, has_room));
        self.wait.must_not_wait = holds_permit;
        match control {
            Control::Refresh if self.accept != Accept::Nothing => {
                self.accept = Accept::LoadAfter(self.query.engine.process.sources.next_serial());
            }
            Control::Bypass => self.accept = Accept::Nothing,
            Control::Usual | Control::Refresh => {}
        }
        let observed = observer.map(|observer| Box::new(Observed { observer, last: None }));
        let frames = self.frames.insert(Box::new(Frames {
            transaction,
            observed,
            audit,
            ..Frames::default()
        }));
        match load {
            Some(load) if self.accept.is_refresh() => {
                frames.deferred = Some(DeferredDependency::new(load, self.query.engine));
            }
            load => frames.tracker = load.map(|load| Tracker::new(load, self.query)),
        }
    }

    fn enter_audit(&mut self, notes: Arc<AuditNotes>, has_room: bool) -> InAudit {
        if !self.query.engine.policy.audit {
            notes.abandon("it calls a cache that has `audit = false`");
        } else if has_room {
            (self.is_held, self.is_counted) = (true, true);
            return InAudit::Private(notes);
        }
        InAudit::Abandoning
    }

    /// True once for a call that has ended the audit around it.
    #[inline]
    pub(super) fn must_yield_to_audit(&mut self) -> bool {
        let audit = self.frames().and_then(|frames| frames.audit.as_mut());
        audit
            .filter(|it| matches!(it, InAudit::Abandoning))
            .map(|it| *it = InAudit::Abandoned)
            .is_some()
    }

    /// `soft_timeout` counts from now. A refresh waits for the new value, and so does `warm`, whose
    /// limit on calls at once would otherwise limit no loads.
    #[inline]
    pub fn start_soft_timeout(&mut self, timeout: Option<Duration>) {
        if let Some(timeout) =
            timeout.filter(|_| !self.accept.is_refresh() && !warming::is_active())
        {
            self.soft_deadline = self.query.engine.clock().now() + timeout;
        }
    }

    /// For a caller that has a fallback. `max_wait` counts from now.
    pub fn allow_refusal(&mut self) {
        self.wait.can_be_refused = true;
        if let Some(max_wait) = self.query.engine.policy.max_wait {
            self.wait.deadline = self.query.engine.clock().now() + max_wait;
        }
    }

    /// When its wait for another's load ends.
    pub(super) fn deadline(&self) -> Time {
        self.wait.deadline.min(self.soft_deadline)
    }

    /// When its wait for the backend ends, which it does only if it has something else to return.
    pub(super) fn backend_deadline(&self, stale: Option<&Arc<Entry>>) -> Time {
        let policy = &self.query.engine.policy;
        let extend = |deadline: Time, span: Option<Duration>| {
            deadline + SHORTEST_WAIT_FOR_BACKEND.saturating_sub(span.unwrap_or_default())
        };
        let deadline = extend(self.wait.deadline, policy.max_wait)
            .min(extend(self.soft_deadline, policy.soft_timeout));
        let can_leave = deadline < Time::NEVER
            && (self.wait.can_be_refused || stale.is_some_and(|it| self.may_serve(it)));
        if can_leave { deadline } else { Time::NEVER }
    }

    /// Waits until a process that was frozen has heard its notices. False if it gives up first.
    pub(super) async fn catch_up(&mut self) -> bool {
        let process = &self.query.engine.process;
        // That takes two timeouts at most, unless Seawall's own thread is still held up.
        let longest = process.env.now() + process.settings.timeout * 4;
        let deadline = self.backend_deadline(None);
        let is_awake = process.env.awake.wait(&process.env.clock, deadline.min(longest)).await;
        self.has_caught_up = is_awake || longest <= deadline;
        self.has_caught_up
    }

    pub(super) fn begin_waiting(&mut self) -> &mut Waits {
        let sources = &self.query.engine.process.sources;
        let new = || {
            Box::new(Waits {
                changes_before: ChangeCount::now(),
                since: sources.serial(),
                ..Waits::default()
            })
        };
        self.waits.get_or_insert_with(new)
    }

    /// Whether it may return this old value in place of a new one.
    pub fn may_serve(&self, stale: &Entry) -> bool {
        stale.validity().has_current_rows() && self.may_serve_after_failure(stale)
    }

    /// The same where loads fail. Then a value whose database is silent will do too, for `max_stale`.
    pub(super) fn may_serve_after_failure(&self, stale: &Entry) -> bool {
        !self.accept.is_refresh()
            && stale.validity().lapsed_for().is_none_or(|span| span < stale.meta.stale_for())
            && stale.is_alive(self.query.engine.clock().now())
    }

    #[inline]
    pub fn transaction(&self) -> Option<&Arc<Transaction>> {
        self.frames.as_ref()?.transaction.as_ref()
    }

    /// Whether it may be inside a transaction that has written what it reads. The caches may then hold
    /// an older row than it must see, and its load may see a row that is never committed. So it takes
    /// no loaded entry, joins no flight and stores nothing.
    #[inline]
    pub(super) fn is_private(&self) -> bool {
        self.is_held || self.transaction().is_some()
    }

    /// Whether its answer, if it has one, was there when it came, for any caller to take.
    pub fn had_plain_hit(&self) -> bool {
        self.waits.is_none()
            && !self.is_private()
            && self.frames.as_ref().is_none_or(|it| it.audit.is_none())
    }

    /// Makes it private if a write holds its key or any of these, and tells whether it is.
    #[inline]
    pub(super) fn make_private_if_held(
        &mut self,
        dependencies: Option<&Arc<Dependencies>>,
    ) -> bool {
        self.is_held = self.is_held || self.query.is_held(dependencies);
        self.is_private()
    }

    pub(super) fn frames(&mut self) -> Option<&mut Frames> {
        self.frames.as_deref_mut()
    }

    #[inline]
    pub(super) fn tracker(&mut self) -> Option<&mut Tracker> {
        self.frames.as_mut()?.tracker.as_mut()
    }

    /// The sources whose tokens the load around it needs, and that are best taken before its own load.
    pub(super) fn lacking_tokens(
        &self,
        declared: Option<&DependencyGroups>,
    ) -> Vec<Arc<WatchedSource>> {
        let tracker = self.frames.as_ref().and_then(|frames| frames.tracker.as_ref());
        tracker
            .map(|it| it.lacking_tokens(declared.and_then(|it| it.tags.as_deref())))
            .unwrap_or_default()
    }

    /// For its load. One that `has_claimed` has taken the tokens with that.
    pub(super) fn surroundings(
        &self,
        declared: &DependencyGroups,
        has_claimed: bool,
    ) -> Option<Box<Surroundings>> {
        let frames = self.frames.as_ref()?;
        Some(Box::new(Surroundings {
            transaction: frames.transaction.clone(),
            is_nested: frames.tracker.is_some(),
            audit: match &frames.audit {
                Some(InAudit::Private(notes)) => Some(Arc::clone(notes)),
                _ => None,
            },
            lacking_tokens: if has_claimed {
                Vec::new()
            } else {
                self.lacking_tokens(Some(declared))
            },
        }))
    }

    #[inline]
    pub fn has_frames(&self) -> bool {
        self.frames.is_some()
    }

    /// Its own load has given a value, here or in a task.
    #[inline]
    pub fn note_own_load(&mut self, committed: &Committed) {
        warming::note(false);
        if let Some(report) = &committed.report {
            self.tell_frames_of_load(report, committed.stored());
        }
    }

    pub(super) fn tell_frames_of_load(&mut self, report: &LoadReport, stored: Option<&Arc<Entry>>) {
        let engine = self.query.engine;
        self.is_held |= report.is_private;
        let is_held = self.is_held;
        if let Some(tracker) = self.tracker() {
            tracker.note_load(report);
            if is_held {
                tracker.note_private_value();
            }
        }
        let is_unused = self.accept == Accept::Nothing || self.is_private() || !engine.is_enabled();
        self.observe(
            if is_unused { Status::Bypassed } else { Status::Loaded },
            stored.map(Arc::as_ref),
        );
    }

    /// Notes how it is answered, for `observe`.
    #[inline]
    pub(super) fn observe(&mut self, status: Status, entry: Option<&Entry>) {
        let engine = self.query.engine;
        if let Some(observed) = self.frames.as_mut().and_then(|frames| frames.observed.as_mut()) {
            let observation = Observation::new(&engine.report.name, status);
            observed.last = Some(match entry {
                Some(entry) => observation.of_entry(entry, engine.clock().now()),
                None => observation,
            });
        }
    }

    /// Its key has a value or a load for other arguments.
    #[cold]
    pub(super) fn report_clash(&mut self) {
        if !std::mem::replace(&mut self.has_clashed, true) {
            self.query.engine.report.key_clash();
        }
    }

    /// Counts the call by its first outcome.
    pub(super) fn count(&mut self, outcome: &Outcome, by: AnsweredBy) {
        if std::mem::replace(&mut self.is_counted, true) {
            return;
        }
        let report = &self.query.engine.report;
        let counts = report.counts();
        match outcome {
            Outcome::Stale(_) => counts.stale_hits.increment(),
            Outcome::Fresh(entry) if entry.meta.is_absent() && by != AnsweredBy::Flight => {
                counts.absence_hits.increment();
            }
            _ => {}
        }
        let (counter, what) = match (outcome, by) {
            (Outcome::Refused(..), _) => (&counts.misses, "miss"),
            (Outcome::Filtered, _) => (&counts.bloom_rejections, "rejected by the Bloom filter"),
            (_, AnsweredBy::Local) => (&counts.local_hits, "local hit"),
            (_, AnsweredBy::Backend) => (&counts.backend_hits, "backend hit"),
            (_, AnsweredBy::Flight) => (&counts.coalesced, "coalesced"),
        };
        counter.increment();
        self.query.engine.local.sampler.note_call(self.query.key());
        report.trace(self.query.key().as_ref(), what);
    }

    #[inline(always)]
    pub(super) fn count_miss(&mut self) {
        if !std::mem::replace(&mut self.is_counted, true) {
            self.query.engine.report.counts().misses.increment();
            self.query.engine.local.sampler.note_call(self.query.key());
            self.query.engine.report.trace(self.query.key().as_ref(), "miss");
        }
    }
}

/// Such a call would wait for itself.
#[inline]
pub(super) fn is_inside_own_load(query: Query<'_>) -> bool {
    context::is_loading(query.engine.address(), || query.engine.local.hash(query.key().as_ref()))
}
