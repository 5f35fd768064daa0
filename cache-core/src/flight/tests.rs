//! Flights alone, with a word for an outcome.

use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;

use super::*;
use crate::deps::Flags;
use crate::deps::tests::{TAGS, tagged};
use crate::environment::Environment;
use crate::scope::Action;

type Word = &'static str;

const KEY: Key = Key::Number(1);

fn at(second: u64) -> Time {
    Time::ZERO + Duration::from_secs(second)
}

fn terms() -> Terms {
    Terms { basis: None, wants_fresh: false, refresh: None, overdue_at: Time::NEVER }
}

#[track_caller]
fn lead(flights: &Flights<Word>, terms: Terms) -> Leader<'_, Word> {
    let Role::Leader(leader) = flights.join(KEY, terms, at(0)) else { panic!("it waits") };
    leader
}

#[track_caller]
fn wait(flights: &Flights<Word>) -> Waiter<'_, Word> {
    let Role::Waiter(waiter) = flights.join(KEY, terms(), at(0)) else { panic!("it leads") };
    waiter
}

/// Whether the leader got to write.
fn land(leader: &mut Leader<'_, Word>, outcome: Word) -> bool {
    let mut has_written = false;
    assert_eq!(leader.land(|| Some(outcome), || has_written = true), has_written);
    has_written
}

#[track_caller]
fn outcome(waiter: &Waiter<'_, Word>) -> Option<Word> {
    waiter.outcome(&Clock::System, Time::NEVER).now_or_never().expect("it still waits")
}

fn is_empty(flights: &Flights<Word>) -> bool {
    flights.shards.iter().all(|Shard(table)| table.lock().flights.is_empty())
}

#[test]
fn waiters_get_the_leaders_outcome_and_other_keys_are_free() {
    let (flights, clock) = (Flights::new(), Clock::System);
    let mut leader = lead(&flights, terms());
    let (early, late) = (wait(&flights), wait(&flights));
    let mut waiting = pin!(early.outcome(&clock, Time::NEVER));
    assert!((&mut waiting).now_or_never().is_none());
    assert!(matches!(flights.join(Key::Number(2), terms(), at(0)), Role::Leader(_)));
    assert!(land(&mut leader, "row"));
    assert_eq!((waiting.now_or_never(), outcome(&late)), (Some(Some("row")), Some("row")));
    assert!(is_empty(&flights));
}

#[test]
fn a_leader_alone_makes_no_outcome() {
    let flights = Flights::new();
    assert!(lead(&flights, terms()).land(|| unreachable!("nobody waits"), || ()));
}

#[test]
fn a_leader_that_leaves_sends_its_waiters_round_again() {
    let flights = Flights::new();
    let (leader, waiter) = (lead(&flights, terms()), wait(&flights));
    drop(leader);
    assert_eq!(outcome(&waiter), None);
    lead(&flights, terms());
    assert!(is_empty(&flights));
}

#[test]
fn a_detached_flight_answers_its_waiters_but_may_not_write() {
    let detaches: [fn(&Flights<Word>); 2] = [|it| it.detach(&KEY, || ()), Flights::detach_all];
    for (detach, has_waiter) in detaches.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let flights = Flights::new();
        let mut old = lead(&flights, terms());
        let early = has_waiter.then(|| wait(&flights));
        detach(&flights);
        let (mut new, late) = (lead(&flights, terms()), wait(&flights));
        assert_eq!((land(&mut old, "old"), land(&mut new, "new")), (false, true));
        assert!(early.is_none_or(|early| outcome(&early) == Some("old")));
        assert_eq!(outcome(&late), Some("new"));
        assert!(is_empty(&flights));
    }
}

#[test]
fn both_writes_hold_the_keys_lock() {
    let flights = Flights::<Word>::new();
    let assert_locked = || assert!(flights.locate(&KEY).0.is_locked());
    assert!(lead(&flights, terms()).land(|| None, assert_locked));
    flights.detach(&KEY, assert_locked);
}

#[test]
fn an_invalidated_tag_detaches_a_flight() {
    let (flights, flags) = (Flights::new(), Flags::new(Clock::System));
    let tagged = || Terms { basis: tagged(&flags, 7), ..terms() };
    let mut unjoined = lead(&flights, tagged());
    flags.apply(TAGS, &Action::Clear);
    assert!(!land(&mut unjoined, "old"));

    let _old = lead(&flights, tagged());
    flags.apply(TAGS, &Action::Clear);
    assert!(land(&mut lead(&flights, tagged()), "new"));
}

#[test]
fn a_reload_replaces_a_flight_that_would_accept_a_stale_value() {
    let flights = Flights::new();
    let reload = || flights.join(KEY, Terms { wants_fresh: true, ..terms() }, at(0));
    let mut reader = lead(&flights, terms());
    assert!(matches!(reload(), Role::Waiter(_)));
    reader.set_accepts_stale(true);
    assert!(matches!(reload(), Role::Leader(_)));
    assert!(!land(&mut reader, "stale"));
}

#[tokio::test(start_paused = true)]
async fn a_wait_ends_at_its_deadline_or_when_the_flight_is_overdue() {
    let (flights, clock) = (Flights::new(), Environment::simulated(0).clock);
    let mut slow = lead(&flights, Terms { overdue_at: at(5), ..terms() });
    let waiter = wait(&flights);
    assert_eq!((waiter.outcome(&clock, at(2)).await, clock.now()), (None, at(2)));
    slow.set_overdue_at(at(8));
    assert_eq!((waiter.outcome(&clock, Time::NEVER).await, clock.now()), (None, at(8)));
    assert!(matches!(flights.join(KEY, terms(), at(8)), Role::Leader(_)));
    assert!(!land(&mut slow, "late"));
}

#[test]
fn the_number_of_loaders_doubles_with_each_failure() {
    for (failures, extra_loaders) in [(0, 0), (1, 0), (2, 1), (3, 3), (4, 7)] {
        let flights = Flights::new();
        let _leader = lead(&flights, terms());
        let loading = (0..100).filter(|_| wait(&flights).may_load_too(failures));
        assert_eq!(loading.count(), extra_loaders);
    }
}

#[test]
fn a_caller_without_a_digest_shares_any_flight_of_its_key() {
    let flights = Flights::new();
    let with_digest = |digest| {
        let basis = Basis { digest: Some(digest), ..Basis::default() };
        Terms { basis: Some(Arc::new(basis)), ..terms() }
    };
    let mut first = lead(&flights, with_digest(1));
    let waiter = wait(&flights);
    assert!(lead(&flights, with_digest(2)).has_rival);
    assert!(land(&mut first, "first"));
    assert_eq!(outcome(&waiter), Some("first"));
}
