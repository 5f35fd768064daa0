//! Invalidation and `put`, as they leave a caller.

use std::hash::Hash;
use std::sync::Arc;

use futures_util::future::{join, try_join3};
use serde::Serialize;

use super::engine::Engine;
use super::request::Request;
use super::subject::Subject;
use super::{context, record, tags, usage};
use crate::backend::{self, BackendError, Claim, ClaimMode, Record};
use crate::client::Client;
use crate::codec::Extras;
use crate::entry::Entry;
use crate::error::Error;
use crate::hooks::{AnyValueHooks, Cacheable};
use crate::key::{Key, KeyError};
use crate::process::{Process, Unsent, Write};
use crate::scope::{Action, Target};

/// [`Action::Remove`] or [`Action::Expire`].
pub(crate) type KeyAction = fn(Key) -> Action;

pub(crate) fn target(
    engine: &Engine,
    key: &(impl Serialize + Hash + ?Sized),
    action: KeyAction,
) -> Result<Target, Error> {
    match engine.keys.encode(key) {
        Ok(key) => Ok(Target::new(&engine.scope, action(key))),
        Err(KeyError::TooLong) => Ok(Target::new(&engine.scope, action(Key::UNUSABLE))),
        Err(KeyError::Unserializable) => Err(Error::UnserializableKey),
    }
}

/// Invalidates now, or inside a transaction when that ends.
pub(crate) async fn invalidate(
    process: &Arc<Process>,
    mut targets: Vec<Target>,
) -> Result<(), Error> {
    if let Some(transaction) = context::transaction() {
        let mut write = Write::new(Arc::clone(process), None);
        write.targets = targets;
        transaction.hold(&mut write);
        targets = std::mem::take(&mut write.targets);
    }
    process.invalidator.invalidate(targets).await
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
        return invalidate(process, vec![target]).await;
    }
    let unsent = Unsent::new(&process.invalidator, vec![target.clone()]);
    let subject = subject();
    let request = subject.as_ref().map(|subject| Request::new(engine, values, subject));
    let entry = request.as_ref().and_then(|request| entry_to_put(request, value));
    if let Some((request, entry)) = request.zip(entry) {
        let Some(client) = engine.client() else {
            return put_locally(&request, &entry, unsent).await;
        };
        if let Some(mut record) = record::encode(engine, &**values, &entry) {
            let reserve = record::set_lifetime(&mut record, &entry, engine.clock().now());
            Extras { reserve, ..record::extras_of(&entry) }.add_to(&mut record);
            if let Err(error) = Box::pin(overwrite(&request, client, &target, record)).await {
                engine.report.counts().backend_errors.increment();
                return Err(Error::Queued(error));
            }
            // The local copy is dropped, not filled: of two writers, the backend alone knows which
            // came last.
            unsent.mark_sent();
            return Ok(());
        }
    }
    unsent.send().await
}

fn entry_to_put<V: Cacheable>(request: &Request<'_>, value: V) -> Option<Arc<Entry>> {
    let (engine, now) = (request.engine, request.engine.clock().now());
    let mut meta = engine.lifetimes.of_value(&request.values.judge(&value), now);
    meta.basis = engine.process.basis(request.tags(), request.digest(), now);
    usage::follow_new(request, &mut meta, now);
    meta.is_kept(now).then(|| Entry::new(request.key.clone(), meta, value))
}

async fn put_locally(
    request: &Request<'_>,
    entry: &Arc<Entry>,
    unsent: Unsent<'_>,
) -> Result<(), Error> {
    let Request { engine, key, .. } = *request;
    if engine.scope.in_backend {
        // Its values stay here, but other processes have their own.
        return unsent.send().await;
    }
    let removal = Action::Remove(key.clone());
    engine.announce_to_local_filter(&removal);
    engine.check_weight(entry);
    engine.overwrite_copy(key, Some(entry));
    engine.process.flags.apply(&engine.scope.prefix, &removal);
    unsent.dismiss();
    Ok(())
}

/// Seizes the key's cell and stores under its token, so that a `put` that arrives late is fenced
/// as a load would be. The steps are in the order of an invalidation's.
async fn overwrite(
    request: &Request<'_>,
    client: &Client,
    target: &Target,
    mut record: Record,
) -> backend::Result<()> {
    let link = &client.link;
    link.health.require_up()?;
    let address = target.address().into();
    let seize = Claim::new(ClaimMode::Seize(link.notice(target)), client.leases.length);
    let seized = try_join3(
        client.leases.claim(&address, &seize),
        tags::take(request, client, tags::life_for(request.engine, &record)),
        link.announce_to_filter(target),
    );
    let ((_, held), tag_tokens, ()) = seized.await?;
    record.stamp = record::stamp(&tag_tokens);
    let stored = async {
        let not_granted = || BackendError::Refused("it did not grant a seized cell".into());
        held.ok_or_else(not_granted)?.store(&record).await
    };
    let (stored, delivered) = join(stored, link.deliver_after_seizing(target)).await;
    stored.and(delivered)
}
