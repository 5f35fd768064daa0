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

fn apply(holders: &Holders, notice: &Notice) {
    if let Some(source) = Source::from_token_key(&notice.key) {
        return holders.flags.apply(&source.prefix, &source.removal());
    }
    let Some((prefix, key)) = Scope::split(&notice.key) else { return };
    match notice.change {
        Change::Invalidated => holders.apply(prefix, &Action::Remove(key.to_key())),
        Change::Expired => holders.apply(prefix, &Action::Expire(key.to_key())),
        // A key has a notice for each version, but one scan clears them all.
        Change::Cleared => {
            with_neighbours(prefix).iter().for_each(|prefix| holders.apply(prefix, &Action::Clear));
        }
        Change::Settled => {}
    }
}
