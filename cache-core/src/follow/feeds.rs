//! The program's feeds. It may have several for one database, as for two roles.

use std::sync::{Arc, Weak};

use futures_util::future::join_all;
use parking_lot::RwLock;

use super::feed::Feed;
use super::polls::{Depth, Unheard};

static FEEDS: RwLock<Vec<Weak<Feed>>> = RwLock::new(Vec::new());

pub(crate) fn register(feed: Feed) -> Arc<Feed> {
    let feed = Arc::new(feed);
    let mut feeds = FEEDS.write();
    feeds.retain(|feed| feed.strong_count() > 0);
    feeds.push(Arc::downgrade(&feed));
    feed
}

pub(crate) fn all() -> Vec<Arc<Feed>> {
    FEEDS.read().iter().filter_map(Weak::upgrade).collect()
}

pub(super) fn of_process(process: u64) -> impl Iterator<Item = Arc<Feed>> {
    all().into_iter().filter(move |feed| feed.private_to.is_none_or(|it| it == process))
}

#[inline]
pub(crate) fn has_any(process: u64) -> bool {
    cfg!(feature = "databases") && of_process(process).next().is_some()
}

/// The feeds of the same origin in the same process, with `feed` itself.
fn siblings(feed: &Feed) -> Vec<Arc<Feed>> {
    let origins = |feed: &Feed| feed.state.read().origins;
    let own = origins(feed);
    let mut feeds = all();
    feeds.retain(|other| {
        let is_same = origins(other).iter().any(|origin| *origin != 0 && own.contains(origin));
        other.id == feed.id || (is_same && other.private_to == feed.private_to)
    });
    feeds
}

/// Returns once this process has applied every commit from before the call.
pub async fn sync(feed: &Feed) -> Result<(), Unheard> {
    let feeds = siblings(feed);
    let wait = async |it: &Arc<Feed>| {
        let polled = it.wait_for(it.polls.ask(Depth::Definitions)).await;
        match polled {
            Err(Unheard) if it.id != feed.id => it.distrust_all(),
            other => return other,
        }
        Ok(())
    };
    join_all(feeds.iter().map(wait)).await.into_iter().collect()
}

/// The same for every database. False if one can't be heard.
pub(crate) async fn sync_all(process: u64) -> bool {
    let feeds: Vec<_> = of_process(process).collect();
    let waits = feeds.iter().map(|feed| feed.wait_for(feed.polls.ask(Depth::Definitions)));
    join_all(waits).await.iter().all(Result::is_ok)
}

/// As [`sync`] after a write, which must not fail. If the database can't be heard, every entry ends.
pub async fn sync_after_write(feed: &Feed, depth: Depth) {
    let wait = async |it: &Arc<Feed>| {
        if !it.is_current() || it.wait_for(it.polls.ask(depth)).await.is_err() {
            it.distrust_all();
        }
    };
    join_all(siblings(feed).iter().map(wait)).await;
}
