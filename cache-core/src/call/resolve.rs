//! Turns the engine's answers into the function's own types, for single calls and batches alike.

use std::sync::Arc;

use super::shape::Errors;
use super::{Cacheable, failed};
use crate::engine::turn::{Request, Turn};
use crate::engine::{Engine, Load};
use crate::entry::Entry;
use crate::error::Refusal;

/// A [`Turn`] in the function's own types.
pub(super) enum Resolved<V, E> {
    /// With the entry that it came from, and whether that is stale, unless a load has just failed.
    Value(V, Option<(Arc<Entry>, bool)>),
    Error(E),
    /// With the stale value, if there is one.
    Refused(Refusal, Option<Arc<Entry>>),
    Load(Load),
    AskAgain,
}

pub(super) fn resolve<V: Cacheable, E>(
    engine: &Arc<Engine>,
    request: &mut Request,
    turn: Turn,
    errors: Errors<E>,
    none: Option<fn() -> Option<V>>,
) -> Resolved<V, E> {
    if request.failures == 0 {
        engine.count(&request.key, &turn);
    }
    failed::note(matches!(turn, Turn::Failed { is_failure: true, .. }));
    let is_stale = matches!(turn, Turn::Stale(..));
    let value = match turn {
        Turn::Fresh(entry, _) | Turn::Stale(entry, _) => {
            entry.cloned().map(|value| Resolved::Value(value, Some((entry, is_stale))))
        }
        Turn::Filtered => none.and_then(|none| none()).map(|none| Resolved::Value(none, None)),
        Turn::Load(load) => return Resolved::Load(load),
        Turn::Busy => return Resolved::AskAgain,
        Turn::Refused(refusal, stale) => return Resolved::Refused(refusal, stale),
        Turn::Failed { stale, error, is_failure } => {
            return if let Some(stale) = serve_stale(engine, stale) {
                Resolved::Value(stale, None)
            } else if let Some(error) = error.as_ref().and_then(errors.receive) {
                Resolved::Error(error)
            } else if is_failure && request.patience.refusable {
                Resolved::Refused(Refusal::LoadFailed, None)
            } else {
                request.failures += 1;
                Resolved::AskAgain
            };
        }
    };
    // Instantiations that share a name can meet a value of another type.
    value.unwrap_or_else(|| Resolved::Load(Load::alone(engine, &request.rules)))
}

/// Counts a refusal, and returns the stale value that softens it.
pub(super) fn refuse<V: Cacheable>(
    engine: &Engine,
    refusal: Refusal,
    stale: Option<Arc<Entry>>,
) -> Option<V> {
    failed::note(true);
    engine.counters().refused(refusal);
    serve_stale(engine, stale)
}

pub(super) fn serve_stale<V: Cacheable>(engine: &Engine, stale: Option<Arc<Entry>>) -> Option<V> {
    stale?.cloned().inspect(|_| engine.counters().stale_hits.increment())
}
