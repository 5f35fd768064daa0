//! Sources and dependencies alone, with no cache around them.

use std::sync::Arc;
use std::time::Duration;

use super::recent::GENERATION;
use super::sources::SHARDS;
use super::{
    Dependencies, DependencyGroups, Inbox, MOST_DEPENDENCIES, Moment, Proof, Source, Sources,
    WatchedSource,
};
use crate::backend::{TagState, Token};
use crate::clock::{Clock, Time};
use crate::key::Key;
use crate::scope::Action;

pub(crate) const TAGS: &str = "cache:#tag:";
const ROWS: &str = "cache:row:";

fn watch(sources: &Sources, prefix: &str, key: u64) -> Arc<WatchedSource> {
    sources.watch(&prefix.into(), Some(&Key::Number(key)), false)
}

pub(crate) fn tagged(sources: &Sources, tag: u64) -> Arc<Dependencies> {
    Dependencies::of_tags([(watch(sources, TAGS, tag), Proof::Unneeded)])
}

fn reading(sources: &Sources, key: u64, nested: &[&Arc<Dependencies>]) -> Arc<Dependencies> {
    let inputs = Dependencies::new();
    inputs.add(&watch(sources, ROWS, key), Proof::Unneeded);
    nested.iter().for_each(|nested| inputs.add_nested(nested, true));
    inputs.finish();
    inputs
}

#[test]
fn a_source_and_its_token_name_each_other() {
    for (address, token_key) in [
        ("cache:row:7", "cache:#dep:{cache:row:7}"),
        ("cache:row:v2:eu:7", "cache:#dep:{cache:row:v2:eu:7}"),
        ("cache:row:v2:", "cache:#dep:{cache:row:v2:}"),
    ] {
        assert_eq!(Source::from_address(address).unwrap().token_key(), token_key);
        assert_eq!(Source::from_token_key(token_key).unwrap().address(), address);
    }
    assert_eq!(Source::from_address("cache:#tag:eu").unwrap().token_key(), "cache:#tag:eu");
    assert!(Source::from_token_key("cache:row:7").is_none());
}

#[test]
fn an_expired_value_can_still_be_invalidated() {
    let sources = Sources::new(Clock::System);
    let (inner, unrelated) = (reading(&sources, 1, &[]), reading(&sources, 2, &[]));
    let outer = reading(&sources, 3, &[&inner, &unrelated]);
    sources.apply(ROWS, &Action::Expire(Key::Number(1)));
    assert!(outer.expired().is_some() && outer.invalidated().is_none());
    assert!(!unrelated.has_changed() && !reading(&sources, 1, &[]).has_changed());
    sources.apply(ROWS, &Action::Remove(Key::Number(1)));
    assert!(outer.invalidated().is_some() && !unrelated.has_changed());
}

#[test]
fn a_change_that_came_before_the_link_is_not_lost() {
    let sources = Sources::new(Clock::System);
    let (removed, expired) = (reading(&sources, 1, &[]), reading(&sources, 2, &[]));
    sources.apply(ROWS, &Action::Remove(Key::Number(1)));
    sources.apply(ROWS, &Action::Expire(Key::Number(2)));
    assert_eq!(reading(&sources, 3, &[&removed]).invalidated(), Some(1));
    assert!(reading(&sources, 3, &[&expired]).expired().is_some());
}

#[test]
fn long_chains_and_diamonds_are_marked_and_dropped_without_recursion() {
    let sources = Sources::new(Clock::System);
    let mut last_two = [reading(&sources, 0, &[]), reading(&sources, 1, &[])];
    for key in 2..MOST_DEPENDENCIES as u64 {
        last_two =
            [Arc::clone(&last_two[1]), reading(&sources, key, &[&last_two[0], &last_two[1]])];
    }
    sources.apply(ROWS, &Action::Expire(Key::Number(0)));
    assert!(last_two[1].expired().is_some());
    sources.apply(ROWS, &Action::Remove(Key::Number(0)));
    assert!(last_two[1].invalidated().is_some());
}

#[test]
fn a_chain_past_the_bound_lets_its_start_go() {
    let sources = Sources::new(Clock::System);
    let mut last = reading(&sources, 0, &[]);
    let (first, mut cuts) = (Arc::downgrade(&last), 0);
    for key in 1..=MOST_DEPENDENCIES as u64 + 1 {
        last = reading(&sources, key, &[&last]);
        cuts += u32::from(last.is_cut_short());
    }
    assert_eq!((cuts, first.strong_count()), (1, 0));
}

#[test]
fn a_forgotten_tag_counts_as_changed() {
    let sources = Sources::new(Clock::System);
    let invalidate = |tag| sources.apply(TAGS, &Action::Remove(Key::Number(tag)));
    let changed = |tag, serial| sources.tag_may_have_changed_after(&Key::Number(tag), serial);
    invalidate(0);
    assert_eq!([changed(0, 0), changed(0, 1), changed(u64::MAX, 0)], [true, false, false]);
    (1..=50_000).for_each(invalidate);
    assert!(!changed(u64::MAX, 0), "none is forgotten yet");
    (1..=(3 * GENERATION * SHARDS) as u64).for_each(invalidate);
    assert_eq!(
        [changed(0, 0), changed(u64::MAX, 0), changed(0, sources.serial())],
        [true, true, false]
    );

    let before = sources.serial();
    sources.after_gap(|_| true);
    assert!(changed(u64::MAX, before));
}

#[tokio::test(start_paused = true)]
async fn a_token_will_do_only_for_what_is_newer_than_it() {
    let clock = Clock::Tokio { origin: tokio::time::Instant::now() };
    let (sources, second) = (Sources::new(clock), Duration::from_secs(1));
    tokio::time::advance(second * 100).await;
    let at = |seconds, serial| Moment { time: Time::ZERO + second * seconds, serial };
    let (row, new) = (watch(&sources, ROWS, 1), TagState::new(Token(1)));
    sources.saw_token(&row, new);
    assert!(!row.had_token_before(new.version(), at(100, 0)));
    assert!(row.had_token_before(new.version(), at(100, sources.serial())));

    let old = TagState { age: second * 80, ..TagState::new(Token(2)) };
    sources.saw_token(&row, old);
    assert!(row.had_token_before(old.version(), at(31, 0)));
    assert!(!row.had_token_before(old.version(), at(25, 0)), "its clock may run fast");
    assert!(!row.had_token_before(new.version(), at(200, 0)));
}

#[test]
fn a_source_is_listed_once_however_often_it_is_read() {
    let sources = Sources::new(Clock::System);
    let inputs = Dependencies::new();
    for key in (0..100).flat_map(|last| 0..=last) {
        inputs.add(&watch(&sources, ROWS, key), Proof::Unneeded);
    }
    assert_eq!(inputs.own_sources().len(), 100);
}

#[test]
fn a_change_to_any_group_reaches_the_entry_and_no_other() {
    for (prefix, key) in [(TAGS, 1), (ROWS, 2), (ROWS, 3)] {
        let sources = Sources::new(Clock::System);
        let inbox = Arc::<Inbox>::default();
        let groups = DependencyGroups {
            tags: Some(tagged(&sources, 1)),
            plain_key: Some(reading(&sources, 2, &[])),
            inputs: Some(reading(&sources, 3, &[])),
        };
        let entries = [groups.union().unwrap(), reading(&sources, 4, &[])];
        (0..).zip(&entries).for_each(|(number, it)| it.report_changes_to(&inbox, number));
        sources.apply(prefix, &Action::Remove(Key::Number(key)));
        assert_eq!(entries.each_ref().map(|it| it.has_changed()), [true, false]);
        assert_eq!(inbox.take_all(), [0]);
    }
}

#[test]
fn an_invalidation_that_spares_puts_passes_over_their_sources() {
    let sources = Sources::new(Clock::System);
    let watch = |is_for_puts| sources.watch(&TAGS.into(), Some(&Key::Number(1)), is_for_puts);
    let watched = [false, true].map(watch);
    sources.apply(TAGS, &Action::RemoveLoaded(Key::Number(1)));
    assert_eq!(watched.each_ref().map(|it| it.is_invalidated()), [true, false]);
    sources.apply(TAGS, &Action::Clear);
    assert!(watched[1].is_invalidated());
}

#[test]
fn copies_share_a_list_until_it_changes() {
    let sources = Sources::new(Clock::System);
    let share = |digest| sources.lists.share(digest, &reading(&sources, 1, &[]));
    let first = share(7);
    assert!(Arc::ptr_eq(&first, &share(7)) && !Arc::ptr_eq(&first, &share(8)));
    sources.apply(ROWS, &Action::Remove(Key::Number(1)));
    assert!(first.has_changed() && !share(7).has_changed());
}
