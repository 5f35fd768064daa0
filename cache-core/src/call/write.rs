//! Invalidation and `put`, as they leave a caller.

use std::hash::Hash;
use std::sync::Arc;

use futures_util::future::try_join3;
use serde::Serialize;

use super::engine::Engine;
use super::fetch;
use super::request::Request;
use crate::backend::{self, Claim, ClaimMode, Record};
use crate::client::Client;
use crate::entry::Entry;
use crate::error::Error;
use crate::hooks::Cacheable;
use crate::key::{Key, KeyError, encode};
use crate::process::Unsent;
use crate::scope::{Action, Target};

/// [`Action::Remove`] or [`Action::Expire`].
pub(crate) type KeyAction = fn(Key) -> Action;

/// `None` for a key that is too long to have been cached.
pub(crate) fn target(
    engine: &Engine,
    key: &(impl Serialize + Hash + ?Sized),
    action: KeyAction,
) -> Result<Option<Target>, Error> {
    match encode(key, engine.max_key_bytes()) {
        Ok(key) => Ok(Some(Target::new(&engine.scope, action(key)))),
        Err(KeyError::TooLong) => Ok(None),
        Err(KeyError::Unserializable) => Err(Error::UnserializableKey),
    }
}

/// A value that can't be stored still invalidates the old one.
pub(crate) async fn put<V: Cacheable>(request: &Request<'_>, value: V) -> Result<(), Error> {
    let Request { engine, values, key, tags, .. } = request;
    let mut meta = engine.lifetimes.of_value(&values.judge(&value), engine.clock().now());
    meta.tags = engine.process.tags.current(tags);
    put_entry(request, Entry::new(Key::clone(key), meta, value)).await
}

async fn put_entry(request: &Request<'_>, entry: Arc<Entry>) -> Result<(), Error> {
    let Request { engine, values, key, .. } = request;
    let invalidator = &engine.process.invalidator;
    let target = Target::new(&engine.scope, Action::Remove(Key::clone(key)));
    if !engine.is_enabled() || !entry.meta.is_kept(engine.clock().now()) {
        return invalidator.invalidate(vec![target]).await;
    }
    let Some(client) = engine.client() else {
        engine.announce_to_local_filter(&target.action);
        engine.check_weight(&entry);
        engine.overwrite_copy(key, Some(&entry));
        return Ok(());
    };
    let Some(record) = fetch::encode(engine, &***values, &entry) else {
        return invalidator.invalidate(vec![target]).await;
    };
    // The local copy is dropped, not filled: of two writers, the backend alone knows which came
    // last.
    let unsent = Unsent::new(invalidator, vec![target.clone()]);
    if let Err(error) = overwrite(request, client, &target, record).await {
        engine.report.counts().backend_errors.increment();
        return Err(Error::Queued(error));
    }
    unsent.mark_sent();
    Ok(())
}

/// Seizes the key's cell and stores under its token, so that a `put` that arrives late is fenced
/// as a load would be.
async fn overwrite(
    request: &Request<'_>,
    client: &Client,
    target: &Target,
    mut record: Record,
) -> backend::Result<()> {
    client.link.health.require_up()?;
    let address = target.address().into();
    let seize = Claim::new(ClaimMode::Seize(client.link.notice(target)), client.leases.length);
    let claim = client.leases.claim(&address, &seize);
    let stamp = fetch::stamp(request.engine, client, request.tags);
    let ((_, held), stamp, ()) =
        try_join3(claim, stamp, client.link.announce_to_filter(target)).await?;
    record.stamp = stamp;
    if let Some(lease) = held {
        lease.store(&record).await?;
    }
    Ok(())
}
