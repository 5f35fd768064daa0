//! What the audit says. Only a test's panic holds a value.

use super::hit::Hit;
use crate::engine::{Engine, OwnedQuery};
use crate::inspect::list_dependencies;
use crate::key::Key;
use crate::secrets;
use crate::suspects::{Evidence, Found, Suspect};

const CAUSES: &str = "a write has no invalidation, or one for another key or tag; or the key lacks \
                      something that the result depends on";

fn shown_key(engine: &Engine, key: &Key) -> String {
    secrets::shown(&engine.scope.prefix, key.as_ref()).to_string()
}

pub(super) fn mismatch(hit: &Hit) {
    let engine = &hit.query.engine;
    engine.report.counts().audit_mismatches.increment();
    tracing::error!(
        cache = &*engine.report.name,
        function = &*engine.report.function,
        key = shown_key(engine, &hit.query.call_key.key),
        age_ms = hit.age(engine.clock().now()).map(|(_, most)| most.as_millis() as u64),
        dependencies = list_dependencies(hit.entry.validity()),
        "audit mismatch: a cached value differs from what its function gives now, and is invalidated. \
         Either {CAUSES}"
    );
}

pub(super) fn unsteady_body(engine: &Engine) {
    if engine.auditor.note_disagreement(engine.clock().now()) {
        tracing::info!(
            cache = &*engine.report.name,
            "its function gave different results in a row, as with a racing write, a clock or a random \
             number; that is no mismatch, and the audit asks for more agreeing runs for a while"
        );
    }
}

pub(super) fn in_test(hit: &Hit, suspect: &Suspect) -> String {
    let OwnedQuery { engine, values, call_key } = &hit.query;
    let Evidence { entry, sightings, .. } = &*suspect.evidence.lock();
    let difference = match sightings.last().map(|it| &it.found) {
        Some(Found::Value(value)) => values.describe_difference(entry.value(), &**value),
        _ => vec!["a value is cached, but now the function gives an error".into()],
    };
    let dependencies = Some(list_dependencies(entry.validity())).filter(|list| !list.is_empty());
    format!(
        "audit mismatch: `{}` served a wrong value for the key `{}`\n  {}\n  cache: {}\n  \
         dependencies: {}\nEither {CAUSES}.",
        engine.report.function,
        shown_key(engine, &call_key.key),
        difference.join("\n  "),
        engine.report.name,
        dependencies.as_deref().unwrap_or("none"),
    )
}

pub(super) fn unconfirmed(message: &str) -> String {
    format!(
        "{message} Its body could not be run twice in one call, so it may also read a clock or a random \
         number; then give it `audit = false`."
    )
}
