//! The tier alone, with each eviction order that this build has.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use cache_policy::Options;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use super::budget::Budget;
use super::eviction::{Eviction, S3Fifo};
use super::removed::Removed;
use super::tier::Tier;
use crate::clock::Time;
use crate::deps::Flags;
use crate::deps::tests::{TAGS, tagged};
use crate::entry::Kind;
use crate::entry::{Entry, Meta};
use crate::key::Key;
use crate::scope::Action;

fn at(second: u64) -> Time {
    Time::ZERO + Duration::from_secs(second)
}

fn tier_of<E: Eviction>(options: Options) -> Tier<E> {
    Tier::new(Budget::of(&options.into_policy()).unwrap(), true)
}

fn tier<E: Eviction>(capacity: u64) -> Tier<E> {
    tier_of(Options { capacity: Some(capacity), ..Options::default() })
}

fn lasting() -> Meta {
    Meta::new(Time::NEVER, Time::NEVER, false)
}

fn weighing(weight: u32) -> Meta {
    Meta { weight: weight.into(), ..lasting() }
}

fn until(second: u64) -> Meta {
    Meta::new(at(second), at(second), false)
}

/// Returns the entries that had to go.
fn store<E: Eviction>(tier: &Tier<E>, key: u64, meta: Meta) -> Removed {
    let mut removed = Removed::default();
    tier.insert(&Entry::new(Key::Number(key), meta, key), &mut removed);
    removed
}

fn read<E: Eviction>(tier: &Tier<E>, key: u64) -> bool {
    tier.read(Key::Number(key).as_ref(), Entry::cloned::<u64>).is_some()
}

/// Reads a key as a cache would, and tells whether that was a hit.
fn call<E: Eviction>(tier: &Tier<E>, key: u64) -> bool {
    read(tier, key) || (store(tier, key, lasting()), false).1
}

fn held<E: Eviction>(tier: &Tier<E>, keys: std::ops::Range<u64>) -> Vec<u64> {
    keys.filter(|key| tier.get(&Key::Number(*key)).is_some()).collect()
}

macro_rules! on_each_order {
    ($($test:ident,)*) => {$(
        mod $test {
            #[test]
            fn s3_fifo() {
                super::$test::<super::S3Fifo>();
            }

            #[cfg(feature = "moka")]
            #[test]
            fn moka() {
                super::$test::<crate::local::eviction::Moka>();
            }
        }
    )*};
}

on_each_order! {
    a_store_evicts_no_more_than_it_must,
    a_key_in_use_outlasts_many_that_are_read_once,
    absences_evict_no_value,
    a_value_heavier_than_the_tier_removes_only_its_own_key,
    a_reload_that_weighs_more_evicts_others,
    a_sweep_removes_exactly_what_has_ended,
    a_reloaded_key_outlives_its_first_deadline,
    a_scan_finds_the_entries_of_an_invalidated_tag,
    max_bytes_counts_keys_and_overhead,
    the_largest_capacity_and_weights_do_not_overflow,
    any_mix_of_changes_keeps_the_accounts,
}

fn a_store_evicts_no_more_than_it_must<E: Eviction>() {
    let tier = tier::<E>(100);
    for key in 0..1_000 {
        assert_eq!(store(&tier, key, lasting()).len(), usize::from(key >= 100));
        assert_eq!(held(&tier, key..key + 1), [key], "the new entry stays");
    }
    assert_eq!((tier.len(), held(&tier, 0..1_000).len()), (100, 100));
}

fn a_key_in_use_outlasts_many_that_are_read_once<E: Eviction>() {
    let tier = tier::<E>(100);
    store(&tier, 0, lasting());
    for key in 1..5_000 {
        assert!(key % 10 != 1 || read(&tier, 0));
        call(&tier, key);
    }
}

fn absences_evict_no_value<E: Eviction>() {
    let tier = tier::<E>(10);
    (0..10).for_each(|key| drop(store(&tier, key, lasting())));
    (10..1_000)
        .for_each(|key| drop(store(&tier, key, Meta { kind: Kind::loaded(true), ..lasting() })));
    assert_eq!((held(&tier, 0..10).len(), tier.len()), (10, 20));
}

fn a_value_heavier_than_the_tier_removes_only_its_own_key<E: Eviction>() {
    let tier = tier::<E>(100);
    (0..5).for_each(|key| drop(store(&tier, key, weighing(20))));
    assert_eq!(store(&tier, 9, weighing(101)).len(), 0);
    assert_eq!(store(&tier, 2, weighing(u32::MAX)).len(), 1);
    assert_eq!(held(&tier, 0..10), [0, 1, 3, 4]);
}

fn a_reload_that_weighs_more_evicts_others<E: Eviction>() {
    let tier = tier::<E>(100);
    (0..5).for_each(|key| assert!(store(&tier, key, weighing(20)).len() == 0 && read(&tier, key)));
    assert_eq!(store(&tier, 0, weighing(100)).len(), 5);
    assert_eq!(held(&tier, 0..5), [0]);
}

fn a_sweep_removes_exactly_what_has_ended<E: Eviction>() {
    // Far more deadlines than are listed at once, and in no order.
    let (tier, deadline) = (tier::<E>(5_000), |key: u64| 1 + key * 7_919 % 100);
    (0..5_000).for_each(|key| drop(store(&tier, key, until(deadline(key)))));
    for now in 1..=100 {
        assert!(tier.next_sweep() <= at(now));
        tier.sweep(at(now));
        assert_eq!(tier.len(), (0..5_000).filter(|key| deadline(*key) > now).count());
        assert!(tier.next_sweep() > at(now), "or the sweeper would never rest");
    }
    assert_eq!(tier.next_sweep(), Time::NEVER);
}

fn a_reloaded_key_outlives_its_first_deadline<E: Eviction>() {
    let tier = tier::<E>(10);
    store(&tier, 1, until(5));
    store(&tier, 1, until(9));
    store(&tier, 2, until(9));
    tier.expire(&Key::Number(2), at(1));
    tier.sweep(at(5));
    assert_eq!(held(&tier, 0..3), [1]);
    tier.sweep(at(9));
    assert_eq!(tier.len(), 0);
}

fn a_scan_finds_the_entries_of_an_invalidated_tag<E: Eviction>() {
    let (tier, flags) = (tier::<E>(10), Flags::new(crate::clock::Clock::System));
    for key in 0..4 {
        store(&tier, key, Meta { basis: tagged(&flags, key % 2), ..lasting() });
    }
    flags.apply(TAGS, &Action::Remove(Key::Number(0)));
    tier.plan_scan(at(0));
    tier.sweep(at(1));
    assert_eq!(held(&tier, 0..4), [1, 3]);
}

fn max_bytes_counts_keys_and_overhead<E: Eviction>() {
    let entries_with_keys_of = |length: usize| {
        let tier = tier_of::<E>(Options { max_bytes: Some(100_000), ..Options::default() });
        for number in 0..2_000 {
            let key = Key::Text(format!("k{number:0length$}").into());
            tier.insert(&Entry::new(key, weighing(1), ()), &mut Removed::default());
        }
        tier.len()
    };
    assert!((150..1_000).contains(&entries_with_keys_of(4)));
    assert!((50..100).contains(&entries_with_keys_of(1_000)));
}

fn the_largest_capacity_and_weights_do_not_overflow<E: Eviction>() {
    let tier = tier::<E>(u64::MAX);
    (0..100).for_each(|key| drop(store(&tier, key % 50, weighing(u32::MAX))));
    assert_eq!(tier.len(), 50);
}

#[derive(Clone, Debug)]
enum Change {
    Store { key: u64, weight: u32, absent: bool, life: u64 },
    Read(u64),
    Remove(u64),
    Sweep,
    Clear,
}

/// The model is a map that forgets only what the tier hands back.
fn any_mix_of_changes_keeps_the_accounts<E: Eviction>() {
    const CAPACITY: u64 = 60;
    let stores = (0..40u64, 1..25u32, prop::bool::weighted(0.2), 1..8u64)
        .prop_map(|(key, weight, absent, life)| Change::Store { key, weight, absent, life });
    let change = prop_oneof![
        40 => stores,
        30 => (0..40u64).prop_map(Change::Read),
        10 => (0..40u64).prop_map(Change::Remove),
        4 => Just(Change::Sweep),
        1 => Just(Change::Clear),
    ];
    let config = ProptestConfig { cases: 60, rng_seed: RngSeed::Fixed(1), ..Default::default() };
    let checked = TestRunner::new(config).run(&prop::collection::vec(change, 300), |changes| {
        let (tier, mut now) = (tier::<E>(CAPACITY), 0);
        let mut model = HashMap::<Key, Arc<Entry>>::new();
        let weight_of = |model: &HashMap<Key, Arc<Entry>>, absent: bool| -> u64 {
            model
                .values()
                .filter(|it| it.meta.is_absent() == absent)
                .map(|it| it.meta.weight())
                .sum()
        };
        for change in changes {
            let mut removed = Removed::default();
            match change {
                Change::Store { key, weight, absent, life } => {
                    let meta = Meta {
                        weight: weight.into(),
                        kind: Kind::loaded(absent),
                        ..until(now + life)
                    };
                    let entry = Entry::new(Key::Number(key), meta, key);
                    tier.insert(&entry, &mut removed);
                    model.insert(entry.key.clone(), Arc::clone(&entry));
                    let has_room = weight_of(&model, absent) <= CAPACITY;
                    let has_evicted = removed.iter().any(|gone| gone.key != entry.key);
                    prop_assert_eq!(has_evicted, !has_room);
                }
                Change::Read(key) => _ = read(&tier, key),
                Change::Remove(key) => tier.remove(&Key::Number(key), &mut removed),
                Change::Sweep => {
                    now += 1;
                    tier.sweep(at(now));
                    model.retain(|_, entry| entry.meta.is_kept(at(now)));
                }
                Change::Clear => drop((tier.clear(), std::mem::take(&mut model))),
            }
            for gone in removed.iter() {
                model.retain(|_, entry| !Arc::ptr_eq(entry, gone));
                prop_assert_eq!(Arc::strong_count(gone), 1, "the tier still holds it");
            }
            prop_assert_eq!((tier.len(), held(&tier, 0..40).len()), (model.len(), model.len()));
            prop_assert!(model.keys().all(|key| tier.get(key).is_some()));
            prop_assert!(weight_of(&model, false).max(weight_of(&model, true)) <= CAPACITY);
        }
        Ok(())
    });
    checked.unwrap();
}

#[test]
fn s3_fifo_keeps_its_working_set_through_a_scan() {
    let tier = tier::<S3Fifo>(100);
    (0..160).for_each(|step| _ = call(&tier, step % 80));
    (1_000..9_000).for_each(|key| _ = call(&tier, key));
    assert_eq!(held(&tier, 0..80).len(), 80);
}

#[test]
fn s3_fifo_learns_to_serve_keys_that_are_read_only_twice() {
    // Each key comes back once, after 150 others. LRU would hit every second read.
    let tier = tier::<S3Fifo>(1_000);
    let second_read_hits = |key: &u64| (call(&tier, key + 150), call(&tier, *key)).1;
    (0..20_000).for_each(|key| _ = second_read_hits(&key));
    assert!((20_000..30_000).filter(second_read_hits).count() > 9_500);
}
