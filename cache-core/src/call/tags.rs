//! The tokens of a request's tags in the backend. A hit only reads them. A miss makes them for the
//! time of its load, and its store extends them to the life of its record.

use std::time::Duration;

use super::engine::Engine;
use super::request::Request;
use super::vouch::one_for_each;
use crate::backend::{Record, Result, TagState, TagVersion};
use crate::remote::Client;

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

pub(super) fn keys_of<'r>(request: &'r Request<'_>) -> impl Iterator<Item = String> + 'r {
    request.tags().iter().map(|tag| request.engine.process.tag_scope.whole_key(tag))
}

/// `None` if one of them has no token.
pub(super) async fn read(
    request: &Request<'_>,
    Client { link, .. }: &Client,
) -> Result<Option<Vec<TagVersion>>> {
    let keys: Vec<_> = keys_of(request).collect();
    if keys.is_empty() {
        return Ok(Some(Vec::new()));
    }
    let states = one_for_each(&keys, link.call(link.backend.read_tags(&keys)).await?)?;
    // A load may follow with no lease, and the load around it will ask since when these stand.
    let flags = request.basis.iter().filter(|_| request.tracker.is_some()).flat_map(|it| &it.tags);
    for (flag, state) in flags.zip(&states) {
        if let Some(state) = state {
            request
                .engine
                .process
                .flags
                .saw_token(flag, TagState { age: Duration::ZERO, ..*state });
        }
    }
    Ok(states.into_iter().map(|state| Some(state?.version())).collect())
}

/// Makes any that is missing, and keeps each for `life` at least.
pub(super) async fn take(
    request: &Request<'_>,
    Client { link, .. }: &Client,
    life: Duration,
) -> Result<Vec<TagVersion>> {
    if request.tags().is_empty() {
        return Ok(Vec::new());
    }
    let keys: Vec<_> = keys_of(request).collect();
    let states = one_for_each(&keys, link.call(link.backend.tags(&keys, life)).await?)?;
    Ok(states.into_iter().map(TagState::version).collect())
}
