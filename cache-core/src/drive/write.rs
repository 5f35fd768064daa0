//! Invalidation and `put`, as they leave a caller.

use std::hash::Hash;
use std::sync::Arc;

use serde::Serialize;

use crate::context;
use crate::deps::{Evidence, Moment, Proof};
use crate::engine::{CallKey, Engine, Query, usage};
use crate::entry::Entry;
use crate::error::Error;
use crate::hooks::{AnyValueHooks, Cacheable};
use crate::invalidate::InvalidationGuard;
use crate::key::{Key, KeyError};
use crate::process::Process;
use crate::records::{self, convert};
use crate::scope::{Action, Target};

/// [`Action::Remove`] or [`Action::Expire`].
pub(crate) type KeyAction = fn(Key) -> Action;

pub(crate) fn target(
    engine: &Engine,
    key: &(impl Serialize + Hash + ?Sized),
    action: KeyAction,
) -> Result<Target, Error> {
    match engine.keys.encode(key) {
        Ok(key) => Ok(Target::new(&engine.scope, action(engine.public_key(&key)))),
        Err(KeyError::TooLong) => Ok(Target::new(&engine.scope, action(Key::UNUSABLE))),
        Err(_) => Err(Error::UnserializableKey),
    }
}

/// Invalidates now, or inside a transaction when that ends.
pub(crate) async fn invalidate(process: &Arc<Process>, targets: Vec<Target>) -> Result<(), Error> {
    let mut guard = InvalidationGuard::new(&process.outbox, targets);
    if let Some(transaction) = context::transaction() {
        transaction.keep(&mut guard);
    }
    guard.send().await
}

/// Replaces the entry at `target`. If there is no `call_key`, or the value can't be stored, or one of
/// the user's closures panics, the old value is invalidated all the same.
pub(crate) async fn put<V: Cacheable>(
    engine: &Arc<Engine>,
    values: &Arc<dyn AnyValueHooks>,
    target: Target,
    call_key: impl FnOnce() -> Option<CallKey>,
    value: V,
) -> Result<(), Error> {
    let process = &engine.process;
    if let Some(audit) = context::audit() {
        // Not even an invalidation, which could end a value that has no other copy.
        audit.abandon("it puts a value");
        context::yield_to_audit().await;
        return Ok(());
    }
    if context::forbids_stores() || !engine.is_enabled() || !engine.takes_puts() {
        if engine.policy.idle.is_some() && context::forbids_stores() && engine.is_enabled() {
            engine.report.put_in_transaction();
        }
        return invalidate(process, vec![target]).await;
    }
    let mut invalidation = InvalidationGuard::new(&process.outbox, vec![target]);
    let Some(call_key) = &call_key() else { return invalidation.send().await };
    let query = Query { engine, values, call_key };
    let mut sent = Ok(());
    // The key's entries end in every partition, and then this one gets the value.
    if call_key.has_partition() {
        sent = invalidation.send().await;
        invalidation = InvalidationGuard::new(&process.outbox, vec![query.removal()]);
    }
    sent.and(replace(query, entry_to_put(query, value), invalidation).await)
}

fn entry_to_put<V: Cacheable>(query: Query<'_>, value: V) -> Option<Arc<Entry>> {
    let engine = query.engine;
    let now = engine.clock().now();
    let mut meta = engine.lifetimes.of_value(&query.values.judge(&value), now);
    meta.mark_as_put();
    let declared = query.watch_declared(true);
    if let Some(tags) = &declared.tags {
        tags.set_proofs(|_| Proof::AsOf(Moment { time: now, serial: 0 }, Evidence::None));
    }
    let mut validity = query.validity(declared.union());
    if !validity.is_empty() && engine.scope.in_backend {
        validity.details_mut().began_at = now;
    }
    usage::follow(engine, &meta, &mut validity, usage::idle_after(engine, now));
    Some(Entry::new(query.key(), meta, validity, value)).filter(|entry| entry.is_kept(now))
}

async fn replace(
    query: Query<'_>,
    entry: Option<Arc<Entry>>,
    invalidation: InvalidationGuard,
) -> Result<(), Error> {
    let engine = query.engine;
    let Some(entry) = entry else { return invalidation.send().await };
    let Some(client) = engine.client() else {
        let removal = query.removal().action;
        engine.announce_to_local_filter(&removal);
        engine.overwrite_copy(query.key(), &entry);
        engine.process.sources.apply(&engine.scope.prefix, &removal);
        return invalidation.send_to_others().await;
    };
    let record = match convert::encode(query, &entry) {
        Ok(record) => record,
        // Under `idle` the value may be a session, which no load brings back.
        Err(refusal) if engine.policy.idle.is_some() => {
            return invalidation.send().await.and(Err(refusal.into()));
        }
        Err(_) => return invalidation.send().await,
    };
    if let Err(error) = Box::pin(records::put(query, client, &entry, record)).await {
        engine.report.counts().backend_errors.increment();
        return Err(Error::Queued(error));
    }
    // The local copy is dropped, not filled: of two writers, the backend alone knows which came last.
    invalidation.mark_sent();
    Ok(())
}
