//! Flights alone, with a word for an outcome.

use std::pin::pin;
use std::time::Duration;

use cache_policy::Options;
use futures_util::FutureExt;

use super::{FlightGuard, FlightTerms, Start, Tier, Waiter};
use crate::clock::{Clock, Time};
use crate::deps::tests::{TAGS, tagged};
use crate::deps::{DependencyGroups, Sources, Validity};
use crate::entry::{Entry, Meta};
use crate::environment::Environment;
use crate::key::{FunctionId, Key};
use crate::scope::Action;

type Word = &'static str;

const KEY: Key = Key::Number(1);

fn at(second: u64) -> Time {
    Time::ZERO + Duration::from_secs(second)
}

fn tier() -> Tier<Word> {
    Tier::alone(&Options { capacity: Some(10), ..Options::default() }.into_policy())
}

fn terms() -> FlightTerms {
    FlightTerms {
        digest: None,
        function: FunctionId::OWNER,
        dependencies: DependencyGroups::default(),
        wants_fresh: false,
        refresh: None,
        overdue_at: Time::NEVER,
    }
}

fn start(tier: &Tier<Word>, terms: FlightTerms, second: u64) -> Start<'_, Word> {
    tier.start(&KEY, terms, at(second), |_| true)
}

#[track_caller]
fn lead(tier: &Tier<Word>, terms: FlightTerms) -> FlightGuard<'_, Word> {
    let Start::Lead { flight, .. } = start(tier, terms, 0) else { panic!("it waits") };
    flight
}

#[track_caller]
fn wait(tier: &Tier<Word>) -> Waiter<'_, Word> {
    let Start::Wait(waiter) = start(tier, terms(), 0) else { panic!("it leads") };
    waiter
}

/// Whether the leader got to write.
fn complete(leader: FlightGuard<'_, Word>, outcome: Word) -> bool {
    let mut has_written = false;
    let write = |_: &mut super::Slot<'_, '_, Word>| !std::mem::replace(&mut has_written, true);
    assert_eq!(leader.complete(|| outcome, write), has_written);
    has_written
}

#[track_caller]
fn outcome(waiter: &Waiter<'_, Word>) -> Option<Word> {
    waiter.outcome(&Clock::System, Time::NEVER).now_or_never().expect("it still waits")
}

fn is_empty(tier: &Tier<Word>) -> bool {
    tier.lock(0).private().flights.is_empty()
}

#[test]
fn waiters_get_the_leaders_outcome_and_other_keys_are_free() {
    let tier = tier();
    let clock = Clock::System;
    let leader = lead(&tier, terms());
    let early = wait(&tier);
    let late = wait(&tier);
    let mut waiting = pin!(early.outcome(&clock, Time::NEVER));
    assert!((&mut waiting).now_or_never().is_none());
    assert!(matches!(tier.start(&Key::Number(2), terms(), at(0), |_| true), Start::Lead { .. }));
    assert!(complete(leader, "row"));
    assert_eq!((waiting.now_or_never(), outcome(&late)), (Some(Some("row")), Some("row")));
    assert!(is_empty(&tier));
}

#[test]
fn a_leader_alone_makes_no_outcome() {
    let tier = tier();
    assert!(lead(&tier, terms()).complete(|| unreachable!("nobody waits"), |_| true));
}

#[test]
fn a_leader_that_leaves_sends_its_waiters_round_again() {
    let tier = tier();
    let leader = lead(&tier, terms());
    let waiter = wait(&tier);
    drop(leader);
    assert_eq!(outcome(&waiter), None);
    lead(&tier, terms());
    assert!(is_empty(&tier));
}

#[test]
fn a_detached_flight_answers_its_waiters_but_may_not_write() {
    let detaches: [fn(&Tier<Word>); 3] =
        [|it| it.overwrite(&KEY, |_| ()), |it| it.invalidate_matching(|_| false), Tier::clear];
    for (detach, has_waiter) in detaches.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let tier = tier();
        let old = lead(&tier, terms());
        let early = has_waiter.then(|| wait(&tier));
        detach(&tier);
        let new = lead(&tier, terms());
        let late = wait(&tier);
        assert_eq!((complete(old, "old"), complete(new, "new")), (false, true));
        assert!(early.is_none_or(|early| outcome(&early) == Some("old")));
        assert_eq!(outcome(&late), Some("new"));
        assert!(is_empty(&tier));
    }
}

#[test]
fn a_caller_finds_the_copy_that_a_flight_has_stored_or_leads_past_it() {
    let tier = tier();
    let entry = Entry::new(&KEY, Meta::new(at(1), at(1), false), Validity::NONE, ());
    let store = |slot: &mut super::Slot<'_, '_, Word>| (slot.store(&KEY, entry), true).1;
    assert!(lead(&tier, terms()).complete(|| "row", store));
    assert!(matches!(start(&tier, terms(), 0), Start::Found(_)) && is_empty(&tier));
    assert!(matches!(
        tier.start(&KEY, terms(), at(0), |_| false),
        Start::Lead { copy: Some(_), .. }
    ));
}

#[test]
fn an_invalidated_tag_detaches_a_flight() {
    let tier = tier();
    let sources = Sources::new(Clock::System);
    let tagged = || {
        let dependencies =
            DependencyGroups { tags: Some(tagged(&sources, 7)), ..Default::default() };
        FlightTerms { dependencies, ..terms() }
    };
    let unjoined = lead(&tier, tagged());
    sources.apply(TAGS, &Action::Clear);
    assert!(!complete(unjoined, "old"));

    let _old = lead(&tier, tagged());
    sources.apply(TAGS, &Action::Clear);
    assert!(complete(lead(&tier, tagged()), "new"));
}

#[test]
fn a_reload_replaces_a_flight_that_would_accept_a_stale_value() {
    let tier = tier();
    let reload = || start(&tier, FlightTerms { wants_fresh: true, ..terms() }, 0);
    let reader = lead(&tier, terms());
    assert!(matches!(reload(), Start::Wait(_)));
    reader.set_accepts_stale(true);
    assert!(matches!(reload(), Start::Lead { .. }));
    assert!(!complete(reader, "stale"));
}

#[tokio::test(start_paused = true)]
async fn a_wait_ends_at_its_deadline_or_when_the_flight_is_overdue() {
    let tier = tier();
    let clock = Environment::simulated(0).clock;
    let slow = lead(&tier, FlightTerms { overdue_at: at(5), ..terms() });
    let waiter = wait(&tier);
    assert_eq!((waiter.outcome(&clock, at(2)).await, clock.now()), (None, at(2)));
    slow.set_overdue_at(at(8));
    assert_eq!((waiter.outcome(&clock, Time::NEVER).await, clock.now()), (None, at(8)));
    assert!(matches!(start(&tier, terms(), 8), Start::Lead { .. }));
    assert!(!complete(slow, "late"));
}

#[test]
fn the_number_of_loaders_doubles_with_each_failure() {
    for (failures, extra_loaders) in [(0, 0), (1, 0), (2, 1), (3, 3), (4, 7)] {
        let tier = tier();
        let _leader = lead(&tier, terms());
        let loading = (0..100).filter(|_| wait(&tier).may_load_too(failures));
        assert_eq!(loading.count(), extra_loaders);
    }
}

#[test]
fn a_caller_without_a_digest_shares_any_flight_of_its_key() {
    let tier = tier();
    let with_digest = |digest| FlightTerms { digest: Some(digest), ..terms() };
    let first = lead(&tier, with_digest(1));
    let waiter = wait(&tier);
    assert!(matches!(start(&tier, with_digest(2), 0), Start::Lead { has_rival: true, .. }));
    assert!(complete(first, "first"));
    assert_eq!(outcome(&waiter), Some("first"));
}
