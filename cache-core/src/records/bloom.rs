//! The cache's Bloom filter: in the backend if there is one, else in memory.

use std::hash::Hash;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::try_join;
use futures_util::{Stream, StreamExt};
use serde::Serialize;

use super::signature::{self, FILTERS_ANCHOR};
use crate::backend::{self, Filter, FilterHash, FilterShape, FilterStore, Presence};
use crate::engine::Engine;
use crate::error::{BoxError, Error};
use crate::invalidate::missing_init;
use crate::key::Key;
use crate::remote::Client;

#[inline]
pub(crate) fn rejects_locally(engine: &Engine, key: &Key) -> bool {
    let is_unseen =
        |(filter_key, hash)| engine.local_filter.presence(filter_key, hash) == Presence::Absent;
    engine.may_use_filter()
        && engine.client().is_none()
        && engine.scope.filter_entry(&engine.public_key(key)).is_some_and(is_unseen)
}

/// What the backend's filter says of the key. `None` without either. One whose shard fails lets the
/// key through, so that the key's own shard still answers for it.
pub(super) async fn look_up_in_backend(
    engine: &Engine,
    Client { link, .. }: &Client,
    key: &Key,
) -> Option<Presence> {
    if !engine.may_use_filter() {
        return None;
    }
    // Read first, since the answer may be older than a rebuild that ends meanwhile.
    let had_filter = engine.has_seen_filter.load(Relaxed);
    let generation = async {
        match signature::known_generation(engine, FILTERS_ANCHOR) {
            Some(known) => Ok(known),
            None => link.read_generation(&engine.scope, FILTERS_ANCHOR).await,
        }
    };
    let Ok((presence, generation)) =
        try_join(link.filter_presence(&engine.scope, key), generation).await
    else {
        return Some(Presence::NoFilter);
    };
    let has_filter = presence? != Presence::NoFilter;
    if has_filter != had_filter && engine.has_seen_filter.swap(has_filter, Relaxed) && !has_filter {
        engine.report.lost_filter();
    }
    // While the cache is loaded with another signature too, its filter may have been built with that one.
    let is_own =
        generation.is_none_or(|it| it.signature.agrees_with(engine.scope.signer.signature()));
    if is_own { presence } else { Some(Presence::NoFilter) }
}

/// Returns the number of keys that the stream gave.
pub(crate) async fn rebuild<K, E, S>(
    engine: &Engine,
    keys: impl FnOnce() -> S,
) -> Result<u64, Error>
where
    K: Serialize + Hash,
    E: Into<BoxError>,
    S: Stream<Item = Result<K, E>>,
{
    let shape = engine.policy.bloom.and_then(FilterShape::fitting);
    let (Some(filter_key), Some(shape)) = (&engine.scope.filter_key, shape) else {
        return Err(Error::NoBloomFilter(engine.report.name.to_string()));
    };
    match engine.client() {
        Some(client) => drop(signature::join(engine, client, FILTERS_ANCHOR).await?),
        None if engine.scope.in_backend && engine.process.is_before_init() => {
            return Err(missing_init().into());
        }
        None => {}
    }
    let store: &dyn FilterStore = match engine.client() {
        None => &engine.local_filter,
        Some(client) => client.link.filters()?,
    };
    // Registered first: a row that the stream misses is then announced into the new filter.
    let token = in_bulk(engine, filter_key, store.begin_rebuild(filter_key, shape)).await?;
    let mut built = Filter::new(shape);
    let mut count = 0;
    let mut keys = pin!(keys());
    loop {
        let hash = match keys.next().await {
            Some(Ok(key)) => {
                let key = engine.keys.encode(&key).map(|key| engine.public_key(&key));
                key.map(|key| key.as_ref().with_text(FilterHash::of))
            }
            Some(Err(error)) => return Err(Error::BloomSource(error.into())),
            None => break,
        };
        // A key that can't be encoded bypasses the cache, and so the filter too.
        if let Ok(hash) = hash {
            built.add(hash);
        }
        count += 1;
        tokio::task::coop::consume_budget().await;
    }
    if engine.policy.bloom.is_some_and(|bloom| count > bloom.capacity) {
        tracing::warn!(
            cache = &*engine.report.name,
            count,
            "the Bloom filter is over its capacity"
        );
    }
    if !in_bulk(engine, filter_key, store.finish_rebuild(filter_key, token, &built)).await? {
        return Err(Error::BloomInterrupted);
    }
    engine.has_seen_filter.store(true, Relaxed);
    Ok(count)
}

async fn in_bulk<T>(
    engine: &Engine,
    key: &str,
    operation: impl Future<Output = backend::Result<T>>,
) -> backend::Result<T> {
    match engine.client() {
        Some(client) => client.link.call_in_bulk(key, operation).await,
        None => operation.await,
    }
}
