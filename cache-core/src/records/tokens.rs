//! Takes the backend's tokens for sources. A hit only reads them. A miss makes them for the time of
//! its load, and its store extends them to the life of its record.

use std::sync::Arc;
use std::time::Duration;

use crate::backend::{Record, Result, TagState, TagVersion};
use crate::deps::WatchedSource;
use crate::engine::{Engine, Query};
use crate::remote::Client;

/// Bounds the calls in flight. Where each has a deadline, more would spend it queueing.
pub(super) const AT_ONCE: usize = 1024;
/// Leaves room for the wait for a permit.
const SHORTEST_LIFE: Duration = Duration::from_secs(30);

/// A token that goes before its record causes a miss, and nothing worse.
pub(super) fn life_for_load(engine: &Engine) -> Duration {
    engine.policy.load_timeout.max(SHORTEST_LIFE)
}

/// How long the tags of a record must last: for its life, and for its next load.
pub(super) fn life_for(engine: &Engine, record: &Record) -> Duration {
    record.keep_for.saturating_add(life_for_load(engine))
}

pub(super) fn keys_of(sources: &[Arc<WatchedSource>]) -> Vec<String> {
    sources.iter().map(|watched| watched.source.token_key()).collect()
}

/// The tokens of the query's declared tags, made if need be, and kept for `life` at least.
pub(super) async fn take_for_tags(
    query: Query<'_>,
    client: &Client,
    life: Duration,
) -> Result<Vec<TagVersion>> {
    let states = client.link.take_tokens(&query.tag_keys(), life).await?;
    Ok(states.into_iter().map(TagState::version).collect())
}

/// The same for any sources, which remember how old their tokens are.
pub(super) async fn take(
    engine: &Engine,
    client: &Client,
    sources: &[Arc<WatchedSource>],
    life: Duration,
) -> Result<Vec<TagVersion>> {
    let mut versions = Vec::with_capacity(sources.len());
    for sources in sources.chunks(AT_ONCE) {
        let states = client.link.take_tokens(&keys_of(sources), life).await?;
        for (watched, state) in sources.iter().zip(states) {
            engine.process.sources.saw_token(watched, state);
            versions.push(state.version());
        }
    }
    Ok(versions)
}

/// Takes tokens before a load, so that they are older than its value. If that fails, what is computed
/// from the value reaches the backend only at its second load.
pub(crate) async fn take_before_load(engine: &Engine, sources: &[Arc<WatchedSource>]) {
    if let Some(client) = engine.process.client.as_ref().filter(|_| !sources.is_empty()) {
        let _ = Box::pin(take(engine, client, sources, engine.policy.load_timeout)).await;
    }
}
