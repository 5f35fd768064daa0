//! What the runs of one call show for one of its keys.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use super::hit::Hit;
use super::{report, verdict};
use crate::clock::Time;
use crate::deps::Dependencies;
use crate::suspects::{Evidence, Found, SPAN, Sighting, Suspect, TICK};

pub(super) struct Compared {
    pub hit: Hit,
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

impl Compared {
    pub fn new(hit: Hit) -> Self {
        Self { hit, state: State::Unseen }
    }

    /// Whether it still differs, with no invalidation to explain that.
    pub fn differs(&self) -> bool {
        matches!(&self.state, State::Differs(_, watch) if !watch.has_changed())
    }

    /// A run that was not admitted `began` never.
    pub async fn add_run(&mut self, found: Option<Found>, began: Time, is_last: bool) {
        let Self { hit, state } = self;
        *state = match (std::mem::replace(state, State::Closed), found) {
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

    /// If it has differed, it is handed over to its verdict.
    pub async fn finish(self) {
        let Self { hit, state } = self;
        let engine = Arc::clone(&hit.query.engine);
        let suspect = match state {
            State::Differs(sighting, watch) | State::CutShort(sighting, watch) => {
                accuse(&hit, sighting, watch)
            }
            State::Unseen | State::Closed => hit.suspect.clone(),
        };
        let Some(suspect) = suspect else { return };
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
