//! Reads from either tier with no load and no wait. Such a read joins no flight, so it stores nothing.

use std::sync::Arc;

use super::accept::Accept;
use super::begin::{Look, Next, Read};
use super::caller::{AnsweredBy, Caller};
use super::tracker::Tracker;
use crate::deps::DependencyGroups;
use crate::engine::Outcome;
use crate::entry::Entry;
use crate::records::{Fetch, SharedChecks};

/// The entry that the caller would get now. It counts as no call, and no load is told of it.
pub(crate) async fn peek(caller: &mut Caller<'_>) -> Option<Outcome> {
    let declared = caller.query.watch_declared(false);
    find(caller, &declared, None).await.map(|(outcome, _)| outcome)
}

pub(super) async fn read_privately<'a>(
    caller: &mut Caller<'a>,
    checks: Option<&SharedChecks>,
) -> Next<'a> {
    let declared = caller.query.watch_declared(false);
    let Some((outcome, by)) = find(caller, &declared, checks).await else {
        return caller.load_alone(declared);
    };
    caller.count(&outcome, by);
    Next::Done(Read::Ready(outcome))
}

/// After a refresh inside another load has stored its value: that load depends on the key from now on,
/// and the call is to return what it reads now.
pub(crate) async fn read_after_refresh(caller: &mut Caller<'_>) -> Option<Arc<Entry>> {
    let query = caller.query;
    let frames = caller.frames()?;
    let deferred = frames.deferred.take()?;
    frames.tracker = Some(Tracker::new(deferred.outer.clone(), query));
    caller.accept = Accept::Fresh;
    let Outcome::Fresh(entry) = peek(caller).await? else { return None };
    caller.track(&entry, true);
    deferred.mark_linked();
    Some(entry)
}

pub(super) async fn find(
    caller: &mut Caller<'_>,
    declared: &DependencyGroups,
    checks: Option<&SharedChecks>,
) -> Option<(Outcome, AnsweredBy)> {
    let Caller { query, accept, .. } = *caller;
    let engine = query.engine;
    if matches!(accept, Accept::Nothing | Accept::LoadAfter(_)) || !engine.is_enabled() {
        return None;
    }
    if engine.process.env.awake.has_lapsed(engine.clock().now())
        && !caller.has_caught_up
        && !Box::pin(caller.catch_up()).await
    {
        return None;
    }
    let now = engine.clock().now();
    let mut look = Look::new(caller, now);
    let copy = engine.local.get(query.key()).filter(|copy| look.is_usable(caller, copy));
    look.report_clash(caller);
    let (entry, by, at) = match copy {
        Some(copy) => (copy, AnsweredBy::Local, now),
        None => loop {
            let mut fetch = Fetch::new(query, declared, checks)?;
            let read = engine.clock().before(caller.backend_deadline(None), fetch.read()).await?;
            if fetch.has_clashed {
                caller.report_clash();
            }
            match read {
                Ok((entry, _)) => break (entry?, AnsweredBy::Backend, fetch.asked_at),
                Err(_) if fetch.is_overtaken_by_replay() => {}
                Err(_) => {
                    engine.report.counts().backend_errors.increment();
                    let copy = query.local_copy(engine.clock().now());
                    break (copy.filter(|copy| copy.meta.is_put())?, AnsweredBy::Local, now);
                }
            }
        },
    };
    (accept.allows(&entry, at) && may_get(caller, &entry)).then(|| (accept.outcome(entry, at), by))
}

/// A value that was put may be the only copy, so a private caller gets it, unless its own transaction
/// has invalidated it.
fn may_get(caller: &Caller<'_>, entry: &Entry) -> bool {
    let is_written = || {
        let transaction = caller.transaction();
        transaction.is_some_and(|it| caller.query.sources().any(|source| it.covers(&source)))
    };
    !caller.is_private() || (entry.meta.is_put() && !is_written())
}
