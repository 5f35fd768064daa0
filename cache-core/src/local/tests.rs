//! The tier alone, with each eviction order that this build has.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use cache_policy::Options;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use super::eviction::{BuiltIn, Eviction};
use crate::clock::{Clock, Time};
use crate::deps::tests::{TAGS, tagged};
use crate::deps::{Sources, Validity};
use crate::entry::{Entry, Meta};
use crate::key::Key;
use crate::scope::Action;

type Tier<E> = super::Tier<(), E>;

fn at(second: u64) -> Time {
    Time::ZERO + Duration::from_secs(second)
}

fn tier_of<E: Eviction>(options: Options) -> Tier<E> {
    Tier::alone(&options.into_policy())
}

fn tier<E: Eviction>(capacity: u64) -> Tier<E> {
    tier_of(Options { capacity: Some(capacity), ..Options::default() })
}

fn lasting() -> Meta {
    Meta::new(Time::NEVER, Time::NEVER, false)
}

fn weighing(weight: u32) -> Meta {
    let mut meta = lasting();
    meta.weight = weight.into();
    meta
}

fn until(second: u64) -> Meta {
    Meta::new(at(second), at(second), false)
}

/// Returns how many entries had to go.
fn store_entry<E: Eviction>(tier: &Tier<E>, entry: &Arc<Entry>) -> usize {
    let key = entry.key().to_key();
    let before = tier.len();
    tier.weigh(entry);
    tier.overwrite(&key, |slot| slot.store(&key, Arc::clone(entry)));
    before + usize::from(tier.get(&key).is_some()) - tier.len()
}

fn store<E: Eviction>(tier: &Tier<E>, key: u64, meta: Meta) -> usize {
    store_entry(tier, &Entry::new(&Key::Number(key), meta, Validity::NONE, key))
}

fn read<E: Eviction>(tier: &Tier<E>, key: u64) -> bool {
    let key = Key::Number(key);
    tier.read(key.as_ref(), false, |entry| entry.open::<u64>(key.as_ref()).map(drop)).is_some()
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
            fn built_in() {
                super::$test::<super::BuiltIn>();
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
    an_invalidated_tag_drops_its_entries_with_no_scan,
    shards_share_one_capacity,
    few_heavy_values_in_many_shards_keep_the_one_in_use,
    max_bytes_counts_keys_and_overhead,
    the_largest_capacity_and_weights_do_not_overflow,
    any_mix_of_changes_keeps_the_accounts,
}

fn a_store_evicts_no_more_than_it_must<E: Eviction>() {
    let tier = tier::<E>(100);
    for key in 0..1_000 {
        assert_eq!(store(&tier, key, lasting()), usize::from(key >= 100));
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
    (0..10).for_each(|key| _ = store(&tier, key, lasting()));
    (10..1_000).for_each(|key| _ = store(&tier, key, Meta::new(Time::NEVER, Time::NEVER, true)));
    assert_eq!((held(&tier, 0..10).len(), tier.len()), (10, 20));
}

fn a_value_heavier_than_the_tier_removes_only_its_own_key<E: Eviction>() {
    let tier = tier::<E>(100);
    (0..5).for_each(|key| _ = store(&tier, key, weighing(20)));
    assert_eq!(store(&tier, 9, weighing(101)), 0);
    assert_eq!(store(&tier, 2, weighing(u32::MAX)), 1);
    assert_eq!(held(&tier, 0..10), [0, 1, 3, 4]);
}

fn a_reload_that_weighs_more_evicts_others<E: Eviction>() {
    let tier = tier::<E>(100);
    (0..5).for_each(|key| assert!(store(&tier, key, weighing(20)) == 0 && read(&tier, key)));
    assert_eq!(store(&tier, 0, weighing(100)), 5);
    assert_eq!(held(&tier, 0..5), [0]);
}

fn a_sweep_removes_exactly_what_has_ended<E: Eviction>() {
    // Far more deadlines than are listed at once, and in no order.
    let (tier, deadline) = (tier::<E>(5_000), |key: u64| 1 + key * 7_919 % 100);
    (0..5_000).for_each(|key| _ = store(&tier, key, until(deadline(key))));
    for now in 1..=100 {
        assert!(tier.next_sweep.get() <= at(now));
        tier.sweep(at(now));
        assert_eq!(tier.len(), (0..5_000).filter(|key| deadline(*key) > now).count());
        assert!(tier.next_sweep.get() > at(now), "or the sweeper would never rest");
    }
    assert_eq!(tier.next_sweep.get(), Time::NEVER);
}

fn a_reloaded_key_outlives_its_first_deadline<E: Eviction>() {
    let tier = tier::<E>(10);
    store(&tier, 1, until(5));
    store(&tier, 1, until(9));
    store(&tier, 2, until(9));
    tier.overwrite(&Key::Number(2), |slot| slot.expire(&Key::Number(2), at(1)));
    tier.sweep(at(5));
    assert_eq!(held(&tier, 0..3), [1]);
    tier.sweep(at(9));
    assert_eq!(tier.len(), 0);
}

fn an_invalidated_tag_drops_its_entries_with_no_scan<E: Eviction>() {
    let tier = tier::<E>(10_000);
    let sources = Sources::new(Clock::System);
    let store_tagged = |key, dependencies| {
        let validity = Validity { dependencies, details: None };
        store_entry(&tier, &Entry::new(&Key::Number(key), lasting(), validity, key));
    };
    (0..4).for_each(|key| store_tagged(key, Some(tagged(&sources, key % 2))));
    let from_before = tagged(&sources, 0);
    sources.apply(TAGS, &Action::Remove(Key::Number(0)));
    store_tagged(4, Some(from_before));
    // A scan would find this one, whose end the tier is not told of.
    tier.get(&Key::Number(1)).unwrap().meta.expire(at(0));
    tier.sweep(at(1));
    assert_eq!(held(&tier, 0..5), [1, 3]);
}

fn shards_share_one_capacity<E: Eviction>() {
    let tier = tier::<E>(4_096);
    assert_eq!((0..4_096).map(|key| store(&tier, key, lasting())).sum::<usize>(), 0);
    assert!((4_096..6_000).all(|key| store(&tier, key, lasting()) == 1));
    store(&tier, 0, weighing(4_096));
    assert_eq!(held(&tier, 0..6_000), [0]);
}

fn few_heavy_values_in_many_shards_keep_the_one_in_use<E: Eviction>() {
    let tier = tier::<E>(1 << 20);
    store(&tier, 0, weighing(1 << 16));
    for key in 1..500 {
        assert!(read(&tier, 0), "after {key} others");
        store(&tier, key, weighing(1 << 16));
        assert_eq!(tier.len(), 16.min(key as usize + 1));
    }
}

fn max_bytes_counts_keys_and_overhead<E: Eviction>() {
    let entries_with_keys_of = |length: usize| {
        let tier = tier_of::<E>(Options { max_bytes: Some(100_000), ..Options::default() });
        for number in 0..2_000 {
            let key = Key::Text(format!("k{number:0length$}").into());
            store_entry(&tier, &Entry::new(&key, weighing(1), Validity::NONE, ()));
        }
        tier.len()
    };
    assert!((150..1_000).contains(&entries_with_keys_of(4)));
    assert!((50..100).contains(&entries_with_keys_of(1_000)));
}

fn the_largest_capacity_and_weights_do_not_overflow<E: Eviction>() {
    let tier = tier::<E>(u64::MAX);
    (0..100).for_each(|key| _ = store(&tier, key % 50, weighing(u32::MAX)));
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

/// The model is a map that forgets only what the tier has let go of.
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
        let tier = tier::<E>(CAPACITY);
        let mut now = 0;
        let mut model = HashMap::<u64, Arc<Entry>>::new();
        let weight_of = |model: &HashMap<u64, Arc<Entry>>, absent: bool| -> u64 {
            let of_kind = model.values().filter(|it| it.meta.is_absent() == absent);
            of_kind.map(|it| it.meta.weight()).sum()
        };
        for change in changes {
            match change {
                Change::Store { key, weight, absent, life } => {
                    let mut meta = Meta::new(at(now + life), at(now + life), absent);
                    meta.weight = weight.into();
                    let entry = Entry::new(&Key::Number(key), meta, Validity::NONE, key);
                    store_entry(&tier, &entry);
                    let old = model.insert(key, entry);
                    prop_assert!(old.is_none_or(|old| Arc::strong_count(&old) == 1));
                    let has_room = weight_of(&model, absent) <= CAPACITY;
                    let evicted: Vec<_> =
                        model.extract_if(|_, it| Arc::strong_count(it) == 1).collect();
                    prop_assert_eq!(evicted.is_empty(), has_room);
                    prop_assert!(model.contains_key(&key));
                }
                Change::Read(key) => _ = read(&tier, key),
                Change::Remove(key) => {
                    tier.remove_if(&Key::Number(key), |_| true);
                    prop_assert!(model.remove(&key).is_none_or(|old| Arc::strong_count(&old) == 1));
                }
                Change::Sweep => {
                    now += 1;
                    tier.sweep(at(now));
                    model.retain(|_, entry| entry.is_kept(at(now)));
                }
                Change::Clear => {
                    tier.clear();
                    model.clear();
                }
            }
            prop_assert_eq!((tier.len(), held(&tier, 0..40).len()), (model.len(), model.len()));
            prop_assert!(model.keys().all(|key| tier.get(&Key::Number(*key)).is_some()));
            prop_assert!(weight_of(&model, false).max(weight_of(&model, true)) <= CAPACITY);
        }
        Ok(())
    });
    checked.unwrap();
}

#[test]
fn the_built_in_order_keeps_its_working_set_through_a_scan() {
    let tier = tier::<BuiltIn>(100);
    (0..160).for_each(|step| _ = call(&tier, step % 80));
    (1_000..9_000).for_each(|key| _ = call(&tier, key));
    assert_eq!(held(&tier, 0..80).len(), 80);
}

#[test]
fn the_built_in_order_learns_to_serve_keys_that_are_read_only_twice() {
    // Each key comes back once, after 150 others. LRU would hit every second read.
    let tier = tier::<BuiltIn>(1_000);
    let second_read_hits = |key: &u64| (call(&tier, key + 150), call(&tier, *key)).1;
    (0..20_000).for_each(|key| _ = second_read_hits(&key));
    assert!((20_000..30_000).filter(second_read_hits).count() > 9_500);
}

#[test]
fn a_value_that_is_put_into_a_full_tier_outlasts_a_scan() {
    let tier = tier::<BuiltIn>(100);
    (1..200).for_each(|key| _ = call(&tier, key));
    let mut meta = lasting();
    meta.mark_as_put();
    store(&tier, 0, meta);
    (200..1_000).for_each(|key| _ = call(&tier, key));
    assert!(read(&tier, 0));
}

#[test]
fn the_built_in_order_keeps_part_of_a_loop_in_every_shard() {
    let tier = tier::<BuiltIn>(4_096);
    let pass = || (0..8_192).filter(|key| call(&tier, *key)).count();
    let hits = [(); 4].map(|()| pass());
    assert!(hits[3] > 3_500, "{hits:?}");
}
