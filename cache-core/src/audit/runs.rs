//! The audit of one call: its runs of the body, and what they show for each of its keys.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use super::hit::Hit;
use super::rerun::{LONGEST_IN_CALLER, Patience, Rerun};
use super::{report, verdict};
use crate::clock::Time;
use crate::deps::Dependencies;
use crate::engine::Engine;
use crate::hooks::{Cacheable, ErrorHooks};
use crate::suspects::{Evidence, Found, SPAN, Sighting, Suspect, TICK};

/// How often one call runs a body that differs from the entry.
const RUNS: u32 = 5;
/// A test has no later calls to rely on, and a tossed coin must not fail it.
const STRICT_RUNS: u32 = 24;

/// What a run's result is to the audit. `None` for a failure, which shows nothing.
pub(crate) fn found<V: Cacheable, E>(
    result: Result<V, &E>,
    errors: ErrorHooks<E>,
) -> Option<Found> {
    match result {
        Ok(value) => Some(Found::Value(Arc::new(value))),
        Err(error) => (!errors.is_failure(error)).then_some(Found::Error),
    }
}

pub(crate) struct Audit {
    engine: Arc<Engine>,
    keys: Vec<Audited>,
    patience: Patience,
    began: Time,
    runs: u32,
    /// Whether the body can be run once more after the present run.
    pub can_repeat: bool,
    turn: Turn,
}

/// A cache runs one audit at a time.
#[derive(PartialEq)]
enum Turn {
    /// It has a place among those that wait in their tasks.
    Awaited,
    Held,
    /// It has ended, or is a test's.
    Unneeded,
}

struct Audited {
    hit: Hit,
    state: State,
}

enum State {
    /// The body has yet to give anything for it.
    Unseen,
    /// Its runs so far agree with each other, and not with the entry.
    Differs(Sighting, Arc<Dependencies>),
    /// The same, but a later run has shown nothing.
    CutShort(Sighting, Arc<Dependencies>),
    Closed,
}

impl Audit {
    /// `None` while the cache has too many others, and outside tokio, where no verdict could follow.
    pub fn begin(hits: Vec<Hit>) -> Option<Box<Self>> {
        let query = &hits.first()?.query;
        let engine = Arc::clone(&query.engine);
        let (began, is_strict) = (engine.clock().now(), engine.process.is_audited_strictly());
        tokio::runtime::Handle::try_current().ok()?;
        let turn = match () {
            () if is_strict => Turn::Unneeded,
            () if engine.auditor.begin(began, engine.policy.load_timeout) => Turn::Held,
            // Or of calls that follow each other with no wait, only the first would ever be audited.
            () if uses_tasks(&engine) && engine.auditor.begin_waiting() => Turn::Awaited,
            () => return None,
        };
        let is_endless = is_strict || query.call_key.function().has_connection;
        Some(Box::new(Self {
            engine,
            patience: if is_endless { Patience::Endless } else { Patience::Brief },
            keys: hits.into_iter().map(|hit| Audited { hit, state: State::Unseen }).collect(),
            began,
            runs: 0,
            can_repeat: false,
            turn,
        }))
    }

    /// Whether a body that can move is to run in a task.
    pub fn belongs_in_task(&self) -> bool {
        uses_tasks(&self.engine)
    }

    pub fn move_to_task(&mut self) {
        self.patience = Patience::UntilLoadTimeout;
    }

    /// Runs the body once. `split` gives what it has found for each key. True if it is to run again;
    /// otherwise [`Audit::finish`] follows.
    pub async fn run<F: Future>(
        &mut self,
        mut body: Pin<&mut F>,
        split: impl Fn(F::Output) -> Vec<Option<Found>>,
    ) -> bool {
        if !self.take_turn().await {
            return false;
        }
        self.pause().await;
        let engine = Arc::clone(&self.engine);
        let mut found = Vec::new();
        let mut began = Time::NEVER;
        if let Some(mut rerun) = Rerun::start(&engine, self.patience, self.began) {
            began = rerun.began();
            let poll = |context: &mut std::task::Context<'_>| {
                rerun.poll(context, &mut |it| body.as_mut().poll(it).map(|it| found = split(it)))
            };
            if !poll_fn(poll).await {
                found.clear();
            }
        }
        self.compare(found, began).await
    }

    /// False for an audit in a caller, which waits for no other.
    async fn take_turn(&mut self) -> bool {
        while self.turn == Turn::Awaited {
            let (Engine { auditor, policy, .. }, clock) = (&*self.engine, self.engine.clock());
            if auditor.begin(clock.now(), policy.load_timeout) {
                auditor.end_waiting();
                (self.turn, self.began) = (Turn::Held, clock.now());
            } else if self.patience == Patience::UntilLoadTimeout {
                clock.sleep_until(clock.now() + SPAN).await;
            } else {
                return false;
            }
        }
        true
    }

    fn most_runs(&self) -> u32 {
        if self.engine.process.is_audited_strictly() { STRICT_RUNS } else { RUNS }
    }

    /// The last run waits for a clock to tick. The others come first, since most unsteady bodies show in them.
    async fn pause(&self) {
        if self.runs + 1 == self.most_runs() {
            match self.engine.process.is_audited_strictly() {
                true => verdict::wait_in_test(&self.engine, || self.differs()).await,
                false => self.engine.clock().sleep_until(self.engine.clock().now() + SPAN).await,
            }
        }
    }

    /// Whether any key still differs, with no invalidation to explain it.
    fn differs(&self) -> bool {
        self.keys
            .iter()
            .any(|it| matches!(&it.state, State::Differs(_, watch) if !watch.has_changed()))
    }

    async fn compare(&mut self, found: Vec<Option<Found>>, began: Time) -> bool {
        self.runs += 1;
        let is_last = self.runs == self.most_runs();
        let mut found = found.into_iter();
        for Audited { hit, state } in &mut self.keys {
            *state = match (std::mem::replace(state, State::Closed), found.next().flatten()) {
                (State::Unseen, Some(found)) => first_state(hit, found, began).await,
                (State::Differs(sighting, watch), Some(found)) => {
                    next_state(hit, (sighting, watch), found, (began, is_last))
                }
                (State::Differs(sighting, watch), None) => State::CutShort(sighting, watch),
                (State::Unseen, None) if began < Time::NEVER => {
                    hit.suspect.iter().for_each(|it| it.evidence.lock().add_failure());
                    State::Closed
                }
                (state, _) => state,
            };
        }
        let has_time = self.patience == Patience::UntilLoadTimeout
            || self.engine.process.is_audited_strictly()
            || self.engine.clock().now() - self.began < LONGEST_IN_CALLER / 2;
        self.can_repeat && !is_last && has_time && self.differs()
    }

    /// Hands each key that has differed over to its verdict.
    pub async fn finish(&mut self) {
        let engine = Arc::clone(&self.engine);
        for Audited { hit, state } in std::mem::take(&mut self.keys) {
            let suspect = match state {
                State::Differs(sighting, watch) | State::CutShort(sighting, watch) => {
                    accuse(&hit, sighting, watch)
                }
                State::Unseen | State::Closed => hit.suspect.clone(),
            };
            let Some(suspect) = suspect else { continue };
            let now = engine.clock().now();
            let wait = suspect.evidence.lock().next_call_in(engine.auditor.trust(now));
            suspect.next_call.set(wait.map_or(Time::NEVER, |wait| now + wait));
            hit.entry.meta.is_suspect.store(wait.is_some(), Relaxed);
            if engine.process.is_audited_strictly() {
                verdict::judge_in_test(&hit, &suspect).await;
            } else if hit.suspect.is_none() {
                engine.process.spawn_until_shutdown(verdict::await_verdict(hit, suspect));
            }
        }
        self.end_turn();
    }

    /// For a task that still has the body: the audit that a later hit on its key would be.
    pub async fn finish_and_follow_up(mut self: Box<Self>) -> Option<Box<Self>> {
        let Hit { query, entry, is_filtered, suspect } = &self.keys.first()?.hit;
        let (query, entry, is_filtered) =
            (query.query().to_owned(), Arc::clone(entry), *is_filtered);
        let may_follow_up = suspect.is_none() && self.can_repeat;
        self.finish().await;
        let engine = &self.engine;
        engine.auditor.suspect(&query.call_key.key).filter(|_| may_follow_up)?;
        engine.clock().sleep_until(engine.clock().now() + TICK).await;
        let suspect = engine.auditor.suspect(&query.call_key.key)?;
        let is_wanted = suspect.next_call.get() < Time::NEVER;
        let hit = Hit { query, entry, is_filtered, suspect: Some(suspect) };
        Self::begin(is_wanted.then_some(hit).into_iter().collect())
    }

    fn end_turn(&mut self) {
        match std::mem::replace(&mut self.turn, Turn::Unneeded) {
            Turn::Awaited => self.engine.auditor.end_waiting(),
            Turn::Held => self.engine.auditor.end(),
            Turn::Unneeded => {}
        }
    }
}

impl Drop for Audit {
    fn drop(&mut self) {
        self.end_turn();
    }
}

/// The cache promises its callers a short wait.
fn uses_tasks(Engine { policy, reloads, process, .. }: &Engine) -> bool {
    (policy.strategy.plan().reloads_in_background || policy.soft_timeout.is_some())
        && !reloads.are_left_to_callers()
        && !process.is_audited_strictly()
}

/// A comparison is the user's code, and its panic must not reach the caller of a hit.
fn without_panic<R>(compare: impl FnOnce() -> R) -> Option<R> {
    catch_unwind(AssertUnwindSafe(compare)).ok()
}

async fn first_state(hit: &Hit, found: Found, began: Time) -> State {
    let (engine, values) = (&hit.query.engine, &*hit.query.values);
    let Some(is_same) = without_panic(|| found.is(hit.entry.value(), values)).flatten() else {
        return State::Closed;
    };
    engine.report.counts().audited.increment();
    let sighting = Sighting { found, first: engine.clock().now(), last: began, agreements: 0 };
    if !is_same {
        let watch = match &hit.suspect {
            Some(suspect) => Some(Arc::clone(&suspect.watch)),
            None => Box::pin(hit.watch()).await,
        };
        return watch.map_or(State::Closed, |watch| State::Differs(sighting, watch));
    }
    if !hit.entry.meta.is_absent() && hit.age(began).is_some_and(|(least, _)| least >= TICK) {
        engine.auditor.note_outlasted_tick();
    }
    if let Some(suspect) = &hit.suspect {
        without_panic(|| suspect.evidence.lock().add(sighting, values));
    }
    State::Closed
}

fn next_state(
    hit: &Hit,
    (sighting, watch): (Sighting, Arc<Dependencies>),
    found: Found,
    (began, is_last): (Time, bool),
) -> State {
    let engine = &hit.query.engine;
    if watch.has_changed() {
        return State::Closed;
    } else if without_panic(|| found.agrees_with(&sighting.found, &*hit.query.values)) == Some(true)
    {
        let agreements = sighting.agreements + 1;
        return State::Differs(Sighting { last: began, agreements, ..sighting }, watch);
    }
    hit.suspect.iter().for_each(|it| engine.auditor.remove(&hit.query.call_key.key, it));
    // A write that is still open explains it as well.
    let writes = &engine.process.outbox.open_writes;
    if !watch.any(|it| writes.names(u64::MAX, &it.watched.source)) {
        report::unsteady_body(engine);
        // It reads a clock, and each of a test's hits would wait for a tick.
        if is_last && engine.process.is_audited_strictly() {
            engine.auditor.stop();
        }
    }
    State::Closed
}

/// Adds the sighting to its key's evidence. `None` if the cache has no room for another suspect.
fn accuse(hit: &Hit, sighting: Sighting, watch: Arc<Dependencies>) -> Option<Arc<Suspect>> {
    let engine = &hit.query.engine;
    if let Some(suspect) = &hit.suspect {
        without_panic(|| suspect.evidence.lock().add(sighting, &*hit.query.values));
        return Some(Arc::clone(suspect));
    }
    let now = engine.clock().now();
    // The body may have read the clock at any time in its load.
    let load_time = engine.scope.counters.read().mean_load_time().saturating_mul(2) + SPAN;
    let into_second = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_nanos();
    let is_within_second = hit.age(now).is_some_and(|(_, most)| {
        most.saturating_add(load_time) < Duration::from_nanos(into_second.into())
    });
    let mut evidence = Evidence::new(Arc::clone(&hit.entry), sighting, is_within_second);
    evidence.may_be_from_snapshot = hit.query.call_key.function().has_connection;
    let suspect =
        Arc::new(Suspect { watch, next_call: Time::NEVER.into(), evidence: Mutex::new(evidence) });
    engine.auditor.add(&hit.query.call_key.key, &suspect, now).then_some(suspect)
}
