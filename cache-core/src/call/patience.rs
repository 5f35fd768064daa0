//! Lets a value settle that would otherwise be provisional for ever.
//!
//! Of many inputs under `logical_expire`, one has always just gone stale, so a value that reads them
//! all would be loaded every second. After a few such loads, a cache's next ones are **patient**: they
//! wait a little for each reload that they start.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::background::Job;
use super::outcome::Outcome;
use super::request::Request;
use super::{answer, read};
use crate::entry::Entry;

/// The longest wait for one reload. A load that has waited in vain waits for no other.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// `job`, and a receiver that wakes when it has ended.
pub(super) fn watched(job: Job) -> (Job, oneshot::Receiver<()>) {
    let (running, ended) = oneshot::channel();
    let job: Job = Box::new(move |request, caused_by| {
        Box::pin(async move {
            let _running = running;
            job(request, caused_by).await
        })
    });
    (job, ended)
}

/// The entry that the reload has stored, or else `stale`. The load around the call rests on it.
pub(super) async fn reloaded(
    request: &Request<'_>,
    ended: oneshot::Receiver<()>,
    stale: Arc<Entry>,
) -> Arc<Entry> {
    let clock = request.engine.clock();
    clock.before(clock.now() + LONGEST_WAIT, ended).await;
    let (entry, outcome): (_, fn(_) -> _) = match read::peek(request).await {
        Some((Outcome::Fresh(entry), _)) => (entry, Outcome::Fresh),
        _ => (stale, Outcome::Stale),
    };
    answer::track(request, &outcome(Arc::clone(&entry)));
    entry
}
