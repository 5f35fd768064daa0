//! The table alone, and the outbox on a paused clock and a backend that only notes what it is asked.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::sleep;

use super::table::{Kind, QUEUED, Row, Table};
use super::*;
use crate::backend::{BackendError, Shard};
use crate::clock::Time;
use crate::deps::{Source, Sources};
use crate::environment::Environment;
use crate::key::Key;
use crate::remote::Part;
use crate::remote::tests::Recorder;
use crate::scope::{Action, Scope, Target};

const KEY: Key = Key::Number(1);
const OTHER_KEY: Key = Key::Number(99_999);
const SECOND: Duration = Duration::from_secs(1);
const DELAY: Duration = Duration::from_secs(8);
const NOTHING: [&str; 0] = [];

fn scope(name: &str) -> Arc<Scope> {
    Arc::new(Scope::new("cache", name, None, true))
}

fn removal(scope: &Arc<Scope>, key: u64) -> Target {
    Target::new(scope, Action::Remove(Key::Number(key)))
}

fn row(kind: Kind, target: Target, now: Time, delay: Duration) -> Row {
    Row::new(kind, Part::whole(target), now, delay)
}

fn at(millis: u64) -> Time {
    Time::ZERO + Duration::from_millis(millis)
}

fn take_due(table: &Table, time: Time) -> Vec<Action> {
    let mut due = Vec::new();
    while let Some(row) = table.first_repeat().filter(|row| row.due <= time) {
        table.remove(&row);
        due.push(row.part.target.action);
    }
    due
}

fn start() -> (Arc<Outbox>, Arc<Recorder>) {
    let (client, backend) = crate::remote::tests::start();
    let env = Arc::clone(&client.link.env);
    (Outbox::new(Some(client), Sources::new(env.clock.clone()), env, false), backend)
}

fn open_breaker(outbox: &Outbox) {
    outbox
        .client
        .as_ref()
        .unwrap()
        .link
        .health
        .open(&Shard::WHOLE, &BackendError::Unavailable("down".into()));
}

#[test]
fn a_busy_key_has_few_repeats_and_none_is_early_or_weakened() {
    let table = Table::default();
    let scope = scope("a");
    table.add(row(Kind::Delayed, removal(&scope, 1), at(1), DELAY), 100);
    for millis in 2..=8_000 {
        let expiry = Target::new(&scope, Action::Expire(KEY));
        table.add(row(Kind::Delayed, expiry, at(millis), DELAY), 100);
    }
    assert_eq!(take_due(&table, at(8_999)), []);
    assert_eq!(take_due(&table, at(9_000)), [Action::Remove(KEY)]);
    assert_eq!(take_due(&table, at(15_999)).len(), 6);
    assert_eq!(take_due(&table, at(16_000)).len(), 1);
    assert!(table.queues(&[Kind::Delayed]).is_empty());
}

#[test]
fn only_the_cache_with_too_many_repeats_is_cleared_and_that_is_counted() {
    let table = Table::default();
    let [busy, quiet] = ["a", "b"].map(scope);
    for (key, scope) in (0..).zip([&busy, &busy, &busy, &quiet]) {
        table.add(row(Kind::Delayed, removal(scope, key), at(1), DELAY), 1);
    }
    assert_eq!(take_due(&table, at(8_999)), [0, 3].map(|key| Action::Remove(Key::Number(key))));
    assert_eq!(take_due(&table, Time::NEVER), [Action::Clear]);
    assert_eq!([&busy, &quiet].map(|scope| scope.counters.read().forced_clears), [1, 0]);
}

#[test]
fn a_row_that_is_added_while_its_slot_is_being_sent_stays() {
    let table = Table::default();
    let scope = scope("a");
    let add = || table.add(row(Kind::QueuedKey, removal(&scope, 1), at(0), Duration::ZERO), 9);
    add();
    let queue = &table.queues(&[Kind::QueuedKey])[0];
    let sent = table.rows(queue);
    add();
    table.remove(&sent[0]);
    assert!(table.has_queued.load(SeqCst));
    table.remove(&table.rows(queue)[0]);
    assert!(!table.has_queued.load(SeqCst));
}

#[test]
fn the_clear_for_queued_keys_spares_puts_only_if_they_all_did() {
    let scope = scope("a");
    let clear_for = |first: Target| {
        let table = Table::default();
        for target in [first, removal(&scope, 2).sparing_puts()] {
            table.add(row(Kind::QueuedKey, target, at(0), Duration::ZERO), 1);
        }
        table.rows(&table.queues(&[Kind::QueuedClear])[0]).remove(0).part.target.action
    };
    assert_eq!(clear_for(removal(&scope, 1)), Action::Clear);
    assert_eq!(clear_for(removal(&scope, 1).sparing_puts()), Action::ClearLoaded);
}

#[tokio::test(start_paused = true)]
async fn a_queued_key_is_distrusted_until_the_backend_has_its_strongest_invalidation() {
    let (outbox, backend) = start();
    let scope = scope("a");
    outbox.queue(&removal(&scope, 1));
    outbox.queue(&Target::new(&scope, Action::Expire(KEY)));
    assert!(!outbox.trusts_backend_for(&scope, &KEY));
    assert!(outbox.trusts_backend_for(&scope, &OTHER_KEY));
    backend.is_frozen.store(true, SeqCst);
    sleep(5 * SECOND).await;
    assert!(!outbox.trusts_backend_for(&scope, &OTHER_KEY), "the breaker is open");
    backend.is_frozen.store(false, SeqCst);
    sleep(SECOND).await;
    assert_eq!(backend.take_calls(), ["Invalidated cache:a:1"]);
    assert!(outbox.trusts_backend_for(&scope, &KEY));
}

#[tokio::test(start_paused = true)]
async fn too_many_queued_keys_become_a_clear_of_their_own_cache() {
    let (outbox, backend) = start();
    let [busy, quiet] = ["busy", "quiet"].map(scope);
    for key in 0..20_000 {
        outbox.queue(&removal(&busy, key));
    }
    assert!(outbox.trusts_backend_for(&busy, &OTHER_KEY), "a backend that is up gets all");
    open_breaker(&outbox);
    outbox.queue(&removal(&quiet, 1));
    outbox.queue(&removal(&busy, 20_000));
    assert!(outbox.has_queued_for_loaded(&busy, &OTHER_KEY, false));
    assert_eq!([&busy, &quiet].map(|scope| outbox.count_queued(scope)), [1, 1]);
    sleep(SECOND).await;
    assert_eq!(backend.take_calls(), ["Invalidated cache:quiet:1", "clear cache:busy:"]);
    assert_eq!([&busy, &quiet].map(|scope| scope.counters.read().forced_clears), [1, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_clear_holds_back_no_key_and_no_repeat() {
    let (outbox, backend) = start();
    let large = scope("large");
    outbox.queue(&Target::new(&large, Action::Clear));
    sleep(SECOND).await;
    outbox.queue(&removal(&large, 1));
    outbox.add(Kind::Delayed, &removal(&large, 2), SECOND);
    sleep(2 * SECOND).await;
    assert_eq!(backend.take_calls(), ["Invalidated cache:large:1", "Invalidated cache:large:2"]);
    assert_eq!(outbox.count_queued(&large), 1);
}

#[tokio::test(start_paused = true)]
async fn a_repeat_is_on_time_behind_a_later_one_and_no_reader_minds_it_until_then() {
    let (outbox, backend) = start();
    let scope = scope("a");
    outbox.add(Kind::Delayed, &removal(&scope, 2), 60 * SECOND);
    sleep(SECOND).await;
    outbox.add(Kind::Delayed, &removal(&scope, 1), SECOND);
    sleep(Duration::from_millis(999)).await;
    assert!(!outbox.has_queued() && !outbox.has_holds());
    assert_eq!(backend.take_calls(), NOTHING);
    sleep(Duration::from_millis(2)).await;
    assert_eq!(backend.take_calls(), ["Invalidated cache:a:1"]);
}

#[tokio::test(start_paused = true)]
async fn a_held_key_is_sent_until_its_hold_ends_and_once_more() {
    let (outbox, backend) = start();
    let scope = scope("a");
    let is_held = |key| outbox.is_held(&Source::new(&scope, Some(&key)), outbox.env.now());
    outbox.add(Kind::Held, &removal(&scope, 1), 2 * SECOND);
    assert!(is_held(KEY) && !is_held(OTHER_KEY) && !outbox.has_queued());
    sleep(2 * SECOND).await;
    assert!(!is_held(KEY));
    sleep(60 * SECOND).await;
    assert_eq!(backend.take_calls(), ["read cache:a:1", "Invalidated cache:a:1"].repeat(3));
    assert!(!outbox.has_holds());
}

#[tokio::test(start_paused = true)]
async fn too_many_held_keys_hold_their_whole_cache_but_tags_never_do() {
    let (outbox, _) = start();
    for (scope, clears) in [(scope("a"), 1), (scope("#tag"), 0)] {
        for key in 0..10_010 {
            outbox.add(Kind::Held, &removal(&scope, key), SECOND);
        }
        assert_eq!(outbox.is_held(&Source::new(&scope, Some(&OTHER_KEY)), at(0)), clears == 1);
        assert_eq!(scope.counters.read().forced_clears, clears);
    }
}

#[tokio::test(start_paused = true)]
async fn a_guard_that_is_cancelled_while_sending_queues_its_target_and_repeats_once() {
    let (outbox, backend) = start();
    let scope = scope("a");
    let mut guard = InvalidationGuard::new(&outbox, vec![removal(&scope, 1)]);
    guard.repeats.again_after = Some(DELAY);
    backend.is_frozen.store(true, SeqCst);
    assert!(guard.send().now_or_never().is_none());
    assert_eq!(scope.counters.read().queued_invalidations, 1);
    backend.is_frozen.store(false, SeqCst);
    sleep(600 * SECOND).await;
    assert_eq!(backend.take_calls(), ["Invalidated cache:a:1"; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_transaction_keeps_each_target_once_and_repeats_it_if_cut_off() {
    let (outbox, backend) = start();
    let scope = scope("a");
    let transaction = Transaction::default();
    for _ in 0..3 {
        transaction.keep(&mut InvalidationGuard::new(&outbox, vec![removal(&scope, 1)]));
    }
    sleep(SECOND).await;
    assert_eq!(backend.take_calls(), NOTHING);
    transaction.cut_off();
    assert_eq!(scope.counters.read().queued_invalidations, 1);
    assert_eq!(outbox.last_delayed_by(Time::NEVER), Some(at(6_000)));
    sleep(600 * SECOND).await;
    assert_eq!(backend.take_calls().iter().filter(|it| it.starts_with("Invalidated")).count(), 4);
}

#[tokio::test(start_paused = true)]
async fn what_is_queued_before_init_moves_to_the_namespace_of_init() {
    let env = Arc::new(Environment::simulated(0));
    let early = Outbox::new(None, Sources::new(env.clock.clone()), env, true);
    let send = |key| InvalidationGuard::new(&early, vec![removal(&scope("a"), key)]).send();
    assert!(send(1).await.is_err() && early.flush().await.is_err());
    let (outbox, backend) = start();
    outbox.take_over_from(&early, "shop".into()).await;
    assert_eq!(backend.take_calls(), ["Invalidated shop:a:1"]);
    let _ = send(2).await;
    sleep(SECOND).await;
    assert_eq!(backend.take_calls(), ["Invalidated shop:a:2"]);
    assert!(early.flush().await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_stopped_outbox_sends_nothing() {
    let (outbox, backend) = start();
    outbox.stop();
    outbox.queue(&removal(&scope("a"), 1));
    sleep(SECOND).await;
    assert_eq!(backend.take_calls(), NOTHING);
}

#[test]
fn too_many_precautions_become_a_clear_that_still_spares_puts() {
    let table = Table::default();
    let scope = scope("a");
    for key in 0..3 {
        table.add(row(Kind::Delayed, removal(&scope, key).sparing_puts(), at(1), DELAY), 1);
    }
    let due = take_due(&table, Time::NEVER);
    assert_eq!(due, [Action::RemoveLoaded(Key::Number(0)), Action::ClearLoaded]);
}

#[test]
fn a_full_queue_of_tags_clears_only_those_that_start_like_most() {
    let table = Table::default();
    let tags = scope("#tag");
    let tag = |name: &str| Key::Text(name.into());
    for name in (0..9).map(|id| format!("user{id}")).chain(["eu".into(), "plan1".into()]) {
        let target = Target::new(&tags, Action::Remove(tag(&name)));
        table.add(row(Kind::QueuedKey, target, at(0), Duration::ZERO), 10);
    }
    let is_queued = |name| table.covers(QUEUED, &Source::new(&tags, Some(&tag(name))), |_| true);
    assert_eq!(["user3", "user77", "eu", "plan1"].map(is_queued), [true; 4]);
    assert!(!is_queued("plan2") && !is_queued("us"));
    assert_eq!(table.count(QUEUED, &tags.prefix), 3);
}
