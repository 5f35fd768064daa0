//! Hears other processes, and keeps the subscription alive.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::Notify;

use super::holders::Holders;
use crate::backend::{Change, Event, Notice};
use crate::client::Client;
use crate::dependency::Source;
use crate::scope::{Action, Scope, with_neighbours};

const RESUBSCRIBE_AFTER: Duration = Duration::from_millis(100);

/// Never returns. `subscribed` is notified each time the subscription begins.
pub(super) async fn keep_listening(client: &Client, holders: &Holders, subscribed: &Notify) {
    let hearing = AtomicBool::new(false);
    let report = |event| match event {
        Event::Subscribed => {
            holders.after_gap();
            hearing.store(true, Relaxed);
            subscribed.notify_one();
        }
        Event::Notice(notice) => hear(client, holders, &notice),
    };
    loop {
        let ended = AssertUnwindSafe(client.link.backend.listen(&report)).catch_unwind().await;
        if hearing.swap(false, Relaxed) {
            let error = ended.ok().map(tracing::field::display);
            tracing::warn!(error, "the cache backend's notices stopped; subscribing again");
        }
        let jitter = client.link.env.random_up_to(RESUBSCRIBE_AFTER);
        tokio::time::sleep(RESUBSCRIBE_AFTER + jitter).await;
    }
}

fn hear(client: &Client, holders: &Holders, notice: &Notice) {
    if notice.origin != client.link.origin {
        apply(holders, notice);
    }
    client.wakeups.wake(&notice.key);
}

/// One notice stands for its own version and the neighbouring ones.
fn apply(holders: &Holders, notice: &Notice) {
    if let Some(source) = Source::from_token_key(&notice.key) {
        let (versions, removal) = (with_neighbours(&source.prefix), source.removal());
        return versions.iter().for_each(|prefix| holders.flags.apply(prefix, &removal));
    }
    let Some((prefix, key)) = Scope::split(&notice.key) else { return };
    let action = match notice.change {
        Change::Invalidated => Action::Remove(key.to_key()),
        Change::Expired => Action::Expire(key.to_key()),
        Change::Cleared => Action::Clear,
        Change::Settled => return,
    };
    with_neighbours(prefix).iter().for_each(|prefix| holders.apply(prefix, &action));
}
