//! Hears other processes, and keeps the subscription alive.

use std::convert::Infallible;
use std::future::pending;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::{Either, join, select};
use tokio::sync::Notify;

use super::holders::Holders;
use crate::backend::{BackendError, Change, Event, Notice};
use crate::clock::AtomicTime;
use crate::deps::Source;
use crate::remote::Client;
use crate::scope::{Action, Cause, ENDED, Scope, with_neighbours};

const RESUBSCRIBE_AFTER: Duration = Duration::from_millis(100);
/// The pause doubles up to this while the backend refuses.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// How long the copies take to go after a gap, if the backend has no record to take their place.
const WARM_UP: Duration = Duration::from_secs(4);

/// Never returns. `has_tried` is notified each time the subscription begins, or fails to.
pub(crate) async fn keep_listening(client: &Client, holders: &Holders, has_tried: &Notify) {
    let drop_old_copies = async {
        loop {
            client.link.trust.has_copied_old_records.notified().await;
            holders.drop_all_copies();
        }
    };
    join(keep_subscribing(client, holders, has_tried), drop_old_copies).await;
}

async fn keep_subscribing(client: &Client, holders: &Holders, has_tried: &Notify) {
    let link = &client.link;
    let hearing = AtomicBool::new(false);
    let next_warning = AtomicTime::default();
    let may_warn = || next_warning.claim_period(link.env.now(), Duration::from_secs(60));
    let (owes_gap, on_gap) = (AtomicBool::new(false), Notify::new());
    let has_subscribed = AtomicBool::new(false);
    let report = |event| match event {
        Event::Subscribed => {
            link.journal.set_hearing(true, link.env.now());
            // A server that is new may be empty, which takes a moment to find out.
            if has_subscribed.swap(true, Relaxed) && (!link.trusts_all() || link.is_cold()) {
                owes_gap.store(true, Relaxed);
                on_gap.notify_waiters();
            } else {
                holders.after_gap();
            }
            hearing.store(true, Relaxed);
            has_tried.notify_one();
        }
        Event::Notice(notice) => hear(client, holders, notice),
        Event::Impaired(error) => {
            client.subscription_failures.fetch_add(1, Relaxed);
            if may_warn() {
                tracing::warn!(%error, "the subscription to the cache backend is impaired");
            }
        }
    };
    let mut pause = RESUBSCRIBE_AFTER;
    loop {
        let gap = on_gap.notified();
        let end_gap = async {
            gap.await;
            warm_up_if_cold(client, holders).await;
            owes_gap.store(false, Relaxed);
            holders.after_gap();
            pending::<Infallible>().await
        };
        let Either::Left((ended, _)) = select(pin!(client.listen(&report)), pin!(end_gap)).await;
        link.journal.set_hearing(false, link.env.now());
        if owes_gap.swap(false, Relaxed) {
            holders.after_gap();
        }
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

/// If every copy went at once, with no record behind it, their loads would be an avalanche.
async fn warm_up_if_cold(Client { link, .. }: &Client, holders: &Holders) {
    link.env.clock.before(link.env.now() + link.timeout, link.await_trust_in_all()).await;
    if link.is_cold() {
        holders.phase_out(WARM_UP);
        tokio::time::sleep(WARM_UP).await;
    }
}

fn hear(client: &Client, holders: &Holders, notice: Notice) {
    let link = &client.link;
    if !notice.is_from(link.origin) {
        link.foresight.note(&notice, link.env.now());
        match ended_anchor(&notice) {
            Some(anchor) if link.may_have_read_from(anchor) => holders.drop_all_copies(),
            Some(_) => {}
            None => apply(holders, &notice),
        }
    }
    client.wakeups.wake(&notice.key);
    link.journal.add_heard(notice, link.env.now());
}

/// For the notice that all which a server held has been ended, that server's anchor.
fn ended_anchor(notice: &Notice) -> Option<&str> {
    let (prefix, _) = Scope::split(&notice.key).filter(|_| notice.change == Change::Cleared)?;
    (prefix.split(':').nth(1) == Some(ENDED)).then(|| &notice.key[prefix.len()..])
}

/// One notice stands for its own version and the neighbouring ones.
fn apply(holders: &Holders, notice: &Notice) {
    if let Some(source) = Source::from_token_key(notice.address()) {
        for prefix in with_neighbours(&source.prefix) {
            holders.sources.apply(&prefix, &source.removal());
        }
    } else if let Some((start, action)) = Action::on_all_versions(notice) {
        action.log(&start, Cause::Notice);
        holders.apply_to_versions(&start, &action);
    } else if let Some((prefix, action)) = Action::of_notice(notice) {
        action.log(&prefix, Cause::Notice);
        with_neighbours(&prefix).iter().for_each(|prefix| holders.apply(prefix, &action));
    }
}
