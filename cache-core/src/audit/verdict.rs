//! Decides whether a suspect is a mismatch, and mends one that is.

use std::ops::ControlFlow::Continue;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::hit::Hit;
use super::report;
use crate::deps::SourceKind;
use crate::engine::Engine;
use crate::follow;
use crate::invalidate::InvalidationGuard;
use crate::scope::{Action, Target};
use crate::suspects::{SPAN, Suspect, TICK};

/// How long a suspect waits for the calls that would settle it, or for a write to end.
const LONGEST_WAIT: Duration = Duration::from_secs(5 * 60);
const LOOKED_AT_EVERY: Duration = Duration::from_millis(250);
/// In a test, a body that runs once for each hit is taken for unsteady after so many new values in a row.
/// Fewer could well be so many writes.
const NEW_VALUES_OF_UNSTEADY_BODY: usize = 4;

/// Takes a suspect off its cache's list, however its task ends.
struct Listed<'a>(&'a Hit, &'a Arc<Suspect>);

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.0.query.engine.auditor.remove(&self.0.query.call_key.key, self.1);
    }
}

pub(super) async fn await_verdict(hit: Hit, suspect: Arc<Suspect>) {
    let _listed = Listed(&hit, &suspect);
    let engine = &hit.query.engine;
    let (clock, writes) = (engine.clock(), engine.process.outbox.open_writes.begun());
    clock.sleep_until(clock.now() + engine.process.settings.audit_grace).await;
    let deadline = clock.now() + LONGEST_WAIT;
    while engine.auditor.holds(&hit.query.call_key.key, &suspect) && clock.now() < deadline {
        let trust = engine.auditor.trust(clock.now());
        let (is_conclusive, is_used_up) = {
            let evidence = suspect.evidence.lock();
            (evidence.is_conclusive(trust), evidence.is_used_up())
        };
        if is_conclusive && expects_no_invalidation(&hit, &suspect, writes).await {
            report::mismatch(&hit);
            return mend(&hit).await;
        } else if is_used_up && !is_conclusive {
            return report::unsteady_body(engine);
        }
        clock.sleep_until(clock.now() + LOOKED_AT_EVERY).await;
    }
}

/// Gives an invalidation time to come, and a clock time to tick, for as long as anything `differs`.
pub(super) async fn wait_in_test(engine: &Engine, differs: impl Fn() -> bool) {
    let clock = engine.clock();
    let (until, really_until) = (clock.now() + TICK, Instant::now() + TICK);
    while differs() && clock.now() < until {
        clock.sleep_until(clock.now() + SPAN).await;
    }
    // The test's clock may be paused, and the system's is not.
    while differs() && Instant::now() < really_until {
        let _ = tokio::task::spawn_blocking(|| std::thread::sleep(SPAN)).await;
    }
}

/// Panics if it is a mismatch. One that can't be told yet stays a suspect, for its key's next hit.
pub(super) async fn judge_in_test(hit: &Hit, suspect: &Arc<Suspect>) {
    let engine = &hit.query.engine;
    let writes = engine.process.outbox.open_writes.begun();
    let (has_outlasted_tick, is_always_new) = {
        let sightings = &suspect.evidence.lock().sightings;
        let has_agreed = sightings.iter().any(|it| it.agreements > 0);
        let has_outlasted_tick = sightings.iter().any(|it| it.last - it.first >= TICK);
        (has_outlasted_tick, !has_agreed && sightings.len() >= NEW_VALUES_OF_UNSTEADY_BODY)
    };
    if is_always_new {
        engine.auditor.stop();
        return report::unsteady_body(engine);
    } else if !has_outlasted_tick {
        wait_in_test(engine, || !suspect.watch.has_changed()).await;
    }
    let key = &hit.query.call_key.key;
    if !engine.auditor.holds(key, suspect) || !expects_no_invalidation(hit, suspect, writes).await {
        return engine.auditor.remove(key, suspect);
    }
    let message = report::in_test(hit, suspect);
    if !has_outlasted_tick {
        return engine.auditor.set_unconfirmed(key, Some(report::unconfirmed(&message)));
    }
    engine.auditor.remove(key, suspect);
    engine.auditor.set_unconfirmed(key, None);
    report::mismatch(hit);
    mend(hit).await;
    panic!("{message}");
}

/// Whether none has reached it, and this process knows of none that is on its way. That includes those
/// of the first so many `writes`.
async fn expects_no_invalidation(hit: &Hit, suspect: &Suspect, writes: u64) -> bool {
    let query = hit.query.query();
    let outbox = &query.engine.process.outbox;
    // In the order in which an invalidation passes through them, so that it can't slip between two.
    !suspect.watch.any(|it| outbox.open_writes.names(writes, &it.watched.source))
        && !suspect.watch.any(|it| outbox.is_coming(&it.watched.source))
        && !outbox.holders.has_lost_notices()
        && (!suspect.watch.follows_rows() || follow::sync_all(query.engine.process.id).await)
        && !suspect.watch.has_changed()
}

/// The cached values that it was computed from go too, since any of them may be the wrong one.
async fn mend(hit: &Hit) {
    let engine = &hit.query.engine;
    let outbox = &engine.process.outbox;
    let own = Action::RemoveLoaded(engine.public_key(&hit.query.call_key.key));
    let mut targets = vec![Target::new(&engine.scope, own)];
    let mut inputs = Vec::new();
    if let Some(dependencies) = &hit.entry.validity().dependencies {
        let _ = dependencies.try_visit(|dependency, _| {
            inputs.push(dependency.watched.source.clone());
            Continue(())
        });
    }
    for source in inputs.into_iter().filter(|it| it.kind() == SourceKind::Key) {
        if let Some((scope, key)) = outbox.holders.scope_of(&source.prefix).zip(source.key) {
            targets.push(Target::new(&scope, Action::RemoveLoaded(key)));
        }
    }
    InvalidationGuard::new(outbox, targets).send_or_log().await;
}
