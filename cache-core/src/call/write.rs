//! Invalidation and `put`, as they leave a caller.

use std::hash::Hash;
use std::sync::Arc;

use futures_util::future::{join, try_join3};
use serde::Serialize;

use super::engine::Engine;
use super::request::Request;
use super::subject::Subject;
use super::{context, record, tags, usage, vouch};
use crate::backend::{self, BackendError, Claim, ClaimMode, Record};
use crate::codec::{Extras, Origin};
use crate::entry::Entry;
use crate::error::Error;
use crate::hooks::{AnyValueHooks, Cacheable};
use crate::invalidate::InvalidationGuard;
use crate::key::{Key, KeyError};
use crate::process::Process;
use crate::remote::Client;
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

/// Replaces the entry at `target`. If there is no `subject`, or the value can't be stored, or one of
/// the user's closures panics, the old value is invalidated all the same.
pub(crate) async fn put<V: Cacheable>(
    (engine, values): (&Arc<Engine>, &Arc<dyn AnyValueHooks>),
    target: Target,
    subject: impl FnOnce() -> Option<Subject>,
    value: V,
) -> Result<(), Error> {
    let process = &engine.process;
    if context::forbids_stores() || !engine.is_enabled() {
        if engine.policy.idle.is_some() && engine.is_enabled() {
            engine.report.put_in_transaction();
        }
        return invalidate(process, vec![target]).await;
    }
    let unsent = InvalidationGuard::new(&process.outbox, vec![target]);
    let Some(subject) = subject() else { return unsent.send().await };
    let request = Request::new(engine, values, &subject);
    if !subject.has_partition() {
        return replace(&request, value, unsent).await;
    }
    // The key's entries end in every partition, and then this one gets the value.
    let sent = unsent.send().await;
    let unsent = InvalidationGuard::new(&process.outbox, vec![own_target(&request)]);
    sent.and(replace(&request, value, unsent).await)
}

fn own_target(Request { engine, key, .. }: &Request<'_>) -> Target {
    Target::new(&engine.scope, Action::Remove(engine.public_key(key)))
}

async fn replace<V: Cacheable>(
    request: &Request<'_>,
    value: V,
    unsent: InvalidationGuard,
) -> Result<(), Error> {
    let engine = request.engine;
    let Some(entry) = entry_to_put(request, value) else { return unsent.send().await };
    let Some(client) = engine.client() else {
        put_locally(request, &entry);
        return unsent.send_to_others().await;
    };
    let record = match record::encode(engine, &**request.values, &entry) {
        Ok(record) => record,
        // Under `idle` the value may be a session, which no load brings back.
        Err(refusal) if engine.policy.idle.is_some() => {
            return unsent.send().await.and(Err(refusal.into()));
        }
        Err(_) => return unsent.send().await,
    };
    if let Err(error) = Box::pin(overwrite(request, client, &entry, record)).await {
        engine.report.counts().backend_errors.increment();
        return Err(Error::Queued(error));
    }
    // The local copy is dropped, not filled: of two writers, the backend alone knows which came last.
    unsent.mark_sent();
    Ok(())
}

fn entry_to_put<V: Cacheable>(request: &Request<'_>, value: V) -> Option<Arc<Entry>> {
    let (engine, now) = (request.engine, request.engine.clock().now());
    let mut meta = engine.lifetimes.of_value(&request.values.judge(&value), now);
    meta.mark_as_put();
    meta.basis = request.new_basis(now, true);
    usage::follow_new(request, &mut meta, now);
    meta.is_kept(now).then(|| Entry::new(request.key.clone(), meta, value))
}

fn put_locally(request: &Request<'_>, entry: &Arc<Entry>) {
    let (Request { engine, key, .. }, removal) = (request, own_target(request).action);
    engine.announce_to_local_filter(&removal);
    engine.check_weight(entry);
    engine.overwrite_copy(key, Some(entry));
    engine.index(key);
    engine.process.flags.apply(&engine.scope.prefix, &removal);
}

/// Seizes the key's cell and stores under its token, so that a `put` that arrives late is fenced
/// as a load would be. The steps are in the order of an invalidation's.
async fn overwrite(
    request: &Request<'_>,
    client: &Client,
    entry: &Entry,
    mut record: Record,
) -> backend::Result<()> {
    let (engine, link, target) = (request.engine, &client.link, &own_target(request));
    link.health.require_up()?;
    let reserve = record::set_lifetime(&mut record, entry, engine.clock().now());
    let mut extras = Extras { reserve, ..record::extras_of(entry, Origin::Put) };
    let life = tags::life_for(engine, &record);
    if let Some(flag) = request.plain_flag(true) {
        let versions =
            vouch::take_tokens(engine, client, std::slice::from_ref(&flag), life).await?;
        extras.dependencies.extend(versions.into_iter().map(|it| (flag.source.address(), it)));
    }
    extras.add_to(&mut record);
    let address = target.address().into();
    let seize = Claim::new(ClaimMode::Seize(link.notice(target)), client.leases.length);
    let seized = try_join3(
        client.leases.claim(&address, &seize),
        tags::take(request, client, life),
        link.announce_to_filter(target),
    );
    let ((_, held), tag_tokens, ()) = seized.await?;
    record.stamp = record::stamp(&tag_tokens, &extras.origin);
    let stored = async {
        let not_granted = || BackendError::Refused("it did not grant a seized cell".into());
        held.ok_or_else(not_granted)?.store(&record).await
    };
    let (stored, delivered) = join(stored, link.deliver_after_seizing(target)).await;
    stored.and(delivered)
}
