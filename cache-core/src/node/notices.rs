//! Hears other processes, and keeps the subscription alive.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::Notify;

use super::Node;
use crate::backend::{Change, Event, Notice};
use crate::remote::Remote;
use crate::scope::{Action, Scope};

const RESUBSCRIBE_AFTER: Duration = Duration::from_millis(100);

impl Node {
    /// Starts the subscriber. The signal tells of its first success.
    pub(super) fn listen(self: &Arc<Self>, remote: &Arc<Remote>) -> Arc<Notify> {
        let subscribed = Arc::new(Notify::new());
        let (node, remote, signal) = (Arc::downgrade(self), remote.clone(), subscribed.clone());
        self.spawn(async move {
            let hearing = AtomicBool::new(false);
            let report = |event| match (event, node.upgrade()) {
                (Event::Subscribed, Some(node)) => {
                    node.drop_copies_after_gap();
                    hearing.store(true, Relaxed);
                    signal.notify_one();
                }
                (Event::Notice(notice), Some(node)) => node.hear(&remote, &notice),
                (_, None) => {}
            };
            loop {
                let listening = AssertUnwindSafe(remote.backend.listen(&report));
                let ended = listening.catch_unwind().await;
                if hearing.swap(false, Relaxed) {
                    let error = ended.ok().map(tracing::field::display);
                    tracing::warn!(error, "the cache backend's notices stopped; subscribing again");
                }
                let jitter = node.upgrade().map(|node| node.env.random_up_to(RESUBSCRIBE_AFTER));
                tokio::time::sleep(RESUBSCRIBE_AFTER + jitter.unwrap_or_default()).await;
            }
        });
        subscribed
    }

    fn hear(&self, remote: &Remote, notice: &Notice) {
        if let Some((prefix, key)) = Scope::split(&notice.key)
            && notice.origin != remote.origin
        {
            match notice.change {
                Change::Invalidated => self.apply(prefix, &Action::Remove(key.to_key())),
                Change::Expired => self.apply(prefix, &Action::Expire(key.to_key())),
                Change::Cleared => self.apply(prefix, &Action::Clear),
                Change::Settled => {}
            }
        }
        remote.wakeups.wake(&notice.key);
    }
}
