//! Hears other processes, and keeps the subscription alive.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::Notify;

use super::holders::Holders;
use crate::backend::{BackendError, Change, Event, Notice, ONLY_LOADED};
use crate::clock::AtomicTime;
use crate::deps::Source;
use crate::remote::Client;
use crate::scope::{Action, Cause, Scope, is_tag_prefix, with_neighbours};

const RESUBSCRIBE_AFTER: Duration = Duration::from_millis(100);
/// The pause doubles up to this while the backend refuses.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// Never returns. `has_tried` is notified each time the subscription begins, or fails to.
pub(crate) async fn keep_listening(client: &Client, holders: &Holders, has_tried: &Notify) {
    let link = &client.link;
    let hearing = AtomicBool::new(false);
    let next_warning = AtomicTime::default();
    let may_warn = || next_warning.claim_period(link.env.now(), Duration::from_secs(60));
    let report = |event| match event {
        Event::Subscribed => {
            holders.after_gap();
            hearing.store(true, Relaxed);
            has_tried.notify_one();
        }
        Event::Notice(notice) => hear(client, holders, &notice),
        Event::Impaired(error) => {
            client.subscription_failures.fetch_add(1, Relaxed);
            if may_warn() {
                tracing::warn!(%error, "the subscription to the cache backend is impaired");
            }
        }
    };
    let mut pause = RESUBSCRIBE_AFTER;
    loop {
        let ended = client.listen(&report).await;
        client.subscription_failures.fetch_add(1, Relaxed);
        holders.lose_notices();
        let error = ended.as_ref().map(tracing::field::display);
        let had_subscribed = hearing.swap(false, Relaxed);
        if had_subscribed {
            tracing::warn!(error, "the cache backend's notices stopped; subscribing again");
        } else if link.health.is_up() && may_warn() {
            tracing::warn!(
                error,
                "the cache backend's notices can't be heard, so a local copy may be served until its \
                 `local_ttl` after another process has invalidated it"
            );
        }
        has_tried.notify_one();
        pause = match ended {
            Some(BackendError::Unavailable(_)) => RESUBSCRIBE_AFTER,
            _ if had_subscribed => RESUBSCRIBE_AFTER,
            // It must not lag far behind the breaker, which may close at any time.
            _ if !link.health.is_up() => (pause * 2).min(LONGEST_PAUSE / 10),
            _ => LONGEST_PAUSE.min(pause * 2),
        };
        tokio::time::sleep(pause + link.env.random_up_to(RESUBSCRIBE_AFTER)).await;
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
    let only_loaded = notice.key.strip_suffix(ONLY_LOADED);
    let address = only_loaded.unwrap_or(&notice.key);
    if let Some(source) = Source::from_token_key(address) {
        for prefix in with_neighbours(&source.prefix) {
            holders.sources.apply(&prefix, &source.removal());
        }
        return;
    } else if let Some((start, action)) = Action::on_all_versions(address) {
        if notice.change == Change::Invalidated {
            action.log(&start, Cause::Notice);
            holders.apply_to_versions(&start, &action);
        }
        return;
    }
    let Some((prefix, key)) = Scope::split(address) else { return };
    let action = match notice.change {
        Change::Invalidated if only_loaded.is_some() => Action::RemoveLoaded(key.to_key()),
        Change::Invalidated => Action::Remove(key.to_key()),
        Change::Expired if is_tag_prefix(prefix) => Action::RemoveLoaded(key.to_key()),
        Change::Expired => Action::Expire(key.to_key()),
        Change::Cleared => Action::Clear,
        Change::Settled => return,
    };
    action.log(prefix, Cause::Notice);
    with_neighbours(prefix).iter().for_each(|prefix| holders.apply(prefix, &action));
}
