//! Flags and lineages alone, with no cache around them.

use std::sync::Arc;
use std::time::Duration;

use super::recent::GENERATION;
use super::{Basis, Flag, Flags, Lineage, MOST_DEPENDENCIES, Moment, Proof, Source};
use crate::backend::{TagState, Token};
use crate::clock::{Clock, Time};
use crate::key::Key;
use crate::scope::Action;

pub(crate) const TAGS: &str = "cache:#tag:";
const ROWS: &str = "cache:row:";

fn flag(flags: &Arc<Flags>, prefix: &str, key: u64) -> Arc<Flag> {
    flags.flag(Source { prefix: prefix.into(), key: Some(Key::Number(key)) })
}

pub(crate) fn tagged(flags: &Arc<Flags>, tag: u64) -> Option<Arc<Basis>> {
    Some(Arc::new(Basis { tags: vec![flag(flags, TAGS, tag)], ..Basis::default() }))
}

fn reading(flags: &Arc<Flags>, key: u64, nested: &[&Arc<Lineage>]) -> Arc<Lineage> {
    let lineage = Arc::<Lineage>::default();
    lineage.add(&flag(flags, ROWS, key), Proof::Unneeded);
    nested.iter().for_each(|nested| lineage.add_nested(nested, true));
    lineage.finish();
    lineage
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
fn an_expired_lineage_can_still_be_invalidated() {
    let flags = Flags::new(Clock::System);
    let (inner, unrelated) = (reading(&flags, 1, &[]), reading(&flags, 2, &[]));
    let outer = reading(&flags, 3, &[&inner, &unrelated]);
    flags.apply(ROWS, &Action::Expire(Key::Number(1)));
    assert!(outer.signal.expired().is_some() && outer.signal.invalidated().is_none());
    assert!(!unrelated.has_changed() && !reading(&flags, 1, &[]).has_changed());
    flags.apply(ROWS, &Action::Remove(Key::Number(1)));
    assert!(outer.signal.invalidated().is_some() && !unrelated.has_changed());
}

#[test]
fn a_change_that_came_before_the_link_is_not_lost() {
    let flags = Flags::new(Clock::System);
    let (removed, expired) = (reading(&flags, 1, &[]), reading(&flags, 2, &[]));
    flags.apply(ROWS, &Action::Remove(Key::Number(1)));
    flags.apply(ROWS, &Action::Expire(Key::Number(2)));
    assert_eq!(reading(&flags, 3, &[&removed]).signal.invalidated(), Some(1));
    assert!(reading(&flags, 3, &[&expired]).signal.expired().is_some());
}

#[test]
fn long_chains_and_diamonds_are_marked_and_dropped_without_recursion() {
    let flags = Flags::new(Clock::System);
    let mut last_two = [reading(&flags, 0, &[]), reading(&flags, 1, &[])];
    for key in 2..MOST_DEPENDENCIES as u64 {
        last_two = [Arc::clone(&last_two[1]), reading(&flags, key, &[&last_two[0], &last_two[1]])];
    }
    flags.apply(ROWS, &Action::Expire(Key::Number(0)));
    assert!(last_two[1].signal.expired().is_some());
    flags.apply(ROWS, &Action::Remove(Key::Number(0)));
    assert!(last_two[1].signal.invalidated().is_some());
}

#[test]
fn a_chain_past_the_bound_lets_its_start_go() {
    let flags = Flags::new(Clock::System);
    let mut last = reading(&flags, 0, &[]);
    let (first, mut cuts) = (Arc::downgrade(&last), 0);
    for key in 1..=MOST_DEPENDENCIES as u64 + 1 {
        last = reading(&flags, key, &[&last]);
        cuts += u32::from(last.is_cut_short());
    }
    assert_eq!((cuts, first.strong_count()), (1, 0));
}

#[test]
fn a_forgotten_tag_counts_as_changed() {
    let flags = Flags::new(Clock::System);
    let invalidate = |tag| flags.apply(TAGS, &Action::Remove(Key::Number(tag)));
    let changed = |tag, serial| flags.may_have_changed_after(&Key::Number(tag), serial);
    invalidate(0);
    assert_eq!([changed(0, 0), changed(0, 1), changed(u64::MAX, 0)], [true, false, false]);
    (1..=2 * GENERATION as u64).for_each(invalidate);
    assert_eq!(
        [changed(0, 0), changed(u64::MAX, 0), changed(0, flags.serial())],
        [true, true, false]
    );

    let before = flags.serial();
    flags.after_gap(|_| true);
    assert!(changed(u64::MAX, before));
}

#[tokio::test(start_paused = true)]
async fn a_token_vouches_only_for_what_is_newer_than_it() {
    let clock = Clock::Tokio { origin: tokio::time::Instant::now() };
    let (flags, second) = (Flags::new(clock), Duration::from_secs(1));
    tokio::time::advance(second * 100).await;
    let at = |seconds, serial| Moment { time: Time::ZERO + second * seconds, serial };
    let (row, new) = (flag(&flags, ROWS, 1), TagState::new(Token(1)));
    flags.saw_token(&row, new);
    assert!(!row.had_token_before(new.version(), at(100, 0)));
    assert!(row.had_token_before(new.version(), at(100, flags.serial())));

    let old = TagState { age: second * 80, ..TagState::new(Token(2)) };
    flags.saw_token(&row, old);
    assert!(row.had_token_before(old.version(), at(31, 0)));
    assert!(!row.had_token_before(old.version(), at(25, 0)), "its clock may run fast");
    assert!(!row.had_token_before(new.version(), at(200, 0)));
}
