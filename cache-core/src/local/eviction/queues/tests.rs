//! The order alone, under a map that stands in for the tier.

use std::collections::HashMap;
use std::ops::Range;

use super::*;

#[derive(Default)]
struct Cache {
    capacity: u64,
    queues: Queues,
    /// By the hash of the key.
    entries: HashMap<u32, (EntryId, Marks, u64)>,
    serial: u8,
}

/// No two keys below 2^26 have the same hash.
fn hash(key: u32) -> u32 {
    let scatter = |bits: u32| (bits ^ bits >> 13).wrapping_mul(0x2c1b_3c6d) & 0x3ff_ffff;
    scatter(scatter(scatter(key))) << 6
}

impl Cache {
    fn new(capacity: u64) -> Self {
        Self { capacity, ..Self::default() }
    }

    fn step(&mut self, must_evict: bool) -> bool {
        let find = |id: EntryId| {
            let (live, marks, weight) = self.entries.get(&id.hash())?;
            (*live == id).then_some((marks, *weight))
        };
        let evicted = self.queues.step(must_evict, find);
        evicted.is_some_and(|id| self.entries.remove(&id.hash()).is_some())
    }

    /// Reads a key as a cache would, and tells whether that was a hit.
    fn call_weighing(&mut self, key: u32, weight: u64) -> bool {
        if let Some((_, marks, _)) = self.entries.get(&hash(key)) {
            Queues::note_read(marks);
            return true;
        }
        let mut steps_left = 5 * self.ids();
        while self.queues.weight() + weight > self.capacity && self.queues.len() > 0 {
            steps_left = steps_left.checked_sub(1).expect("the steps lead to no eviction");
            self.step(false);
        }
        let (id, marks) = (EntryId::new(hash(key), self.serial), Marks::default());
        self.queues.add(id, &marks, weight);
        self.entries.insert(id.hash(), (id, marks, weight));
        false
    }

    fn call(&mut self, key: u32) -> bool {
        self.call_weighing(key, 1)
    }

    fn hits(&mut self, keys: impl IntoIterator<Item = u32>) -> usize {
        keys.into_iter().filter(|key| self.call(*key)).count()
    }

    /// The hits in the last of that many passes.
    fn hits_in_loop(&mut self, keys: Range<u32>, passes: usize) -> usize {
        (0..passes).fold(0, |_, _| self.hits(keys.clone()))
    }

    fn remove(&mut self, key: u32) {
        let Some((id, marks, weight)) = self.entries.remove(&hash(key)) else { return };
        self.queues.remove(id, &marks, weight);
        self.queues.compact(|id| self.entries.get(&id.hash()).is_some_and(|it| it.0 == id));
        self.serial = (self.serial + 1) % 64;
    }

    fn reload_at_half_the_weight(&mut self, key: u32) {
        let Some((_, marks, weight)) = self.entries.get_mut(&hash(key)) else { return };
        let new = Marks::default();
        self.queues.replace(marks, *weight, &new, *weight / 2);
        *marks = new;
        *weight /= 2;
    }

    fn held(&self, keys: Range<u32>) -> usize {
        keys.filter(|key| self.entries.contains_key(&hash(*key))).count()
    }

    fn ids(&self) -> usize {
        self.queues.small.ids.len() + self.queues.main.ids.len()
    }

    fn bytes(&self) -> usize {
        let places = self.queues.small.ids.capacity() + self.queues.main.ids.capacity();
        places * size_of::<EntryId>() + self.queues.ghosts.bytes()
    }
}

/// Each key comes back once, after twice `distance` others. LRU would hit every second read.
fn read_twice(keys: Range<u32>, distance: u32) -> impl Iterator<Item = u32> {
    keys.flat_map(move |key| [key + distance, key])
}

#[test]
fn keys_that_are_never_read_leave_in_the_order_they_came() {
    for (capacity, keys) in [(1, 5), (4, 6), (20, 50), (1_000, 3_000)] {
        let mut cache = Cache::new(capacity.into());
        cache.hits(0..capacity);
        for end in capacity + 1..=keys {
            cache.call(end - 1);
            assert_eq!(cache.held(end - capacity..end - capacity + 1), 1);
        }
        assert_eq!(cache.held(keys - capacity..keys), capacity as usize);
    }
}

#[test]
fn a_few_reads_and_returns_keep_no_unread_key() {
    let mut cache = Cache::new(200);
    cache.hits((0..300).chain(250..260));
    for key in 0..50 {
        cache.hits((1_000 + 4 * key..1_004 + 4 * key).chain([key]));
    }
    assert_eq!((cache.held(100..300), cache.held(250..260)), (10, 10));
}

#[test]
fn a_new_key_outlasts_some_misses_however_busy_the_main_queue_is() {
    for (capacity, misses) in [(20, 2), (100, 10), (160, 16), (1_000, 16)] {
        let mut cache = Cache::new(capacity.into());
        // Nothing shrinks the small queue more than a loop does.
        cache.hits_in_loop(0..2 * capacity, 10);
        for key in (10_000..11_000).step_by(20) {
            cache.hits(key..=key + misses);
            assert_eq!(cache.held(key..key + 1), 1, "among {capacity} entries");
        }
    }
}

#[test]
fn a_cache_that_was_emptied_starts_afresh() {
    let mut cache = Cache::new(1_000);
    cache.hits_in_loop(0..2_000, 3);
    (0..2_000).for_each(|key| cache.remove(key));
    cache.hits((0..1_000).chain([0]).chain(1_000..2_000));
    assert_eq!((cache.held(0..1), cache.held(1_001..2_000)), (1, 999));
}

#[test]
fn a_key_that_was_put_outlasts_a_scan() {
    let mut cache = Cache::new(100);
    let id = EntryId::new(hash(0), 0);
    let marks = Marks::default();
    cache.queues.add_to_main(id, &marks, 1);
    cache.entries.insert(id.hash(), (id, marks, 1));
    cache.hits(1..1_000);
    assert_eq!(cache.held(0..1), 1);
}

#[test]
fn the_working_set_outlasts_a_scan() {
    let mut cache = Cache::new(100);
    cache.hits_in_loop(0..80, 2);
    cache.hits(1_000..9_000);
    assert_eq!(cache.held(0..80), 80);
}

#[test]
fn a_key_in_use_outlasts_many_that_are_read_once() {
    let mut cache = Cache::new(100);
    cache.call(0);
    for key in 1..5_000 {
        assert!(key % 10 != 1 || cache.call(0));
        cache.call(key);
    }
}

#[test]
fn keys_that_are_read_only_twice_come_to_be_served() {
    for distance in [150, 400] {
        let mut cache = Cache::new(1_000);
        cache.hits(read_twice(0..20_000, distance));
        assert!(cache.hits(read_twice(20_000..30_000, distance)) > 9_500);
    }
}

#[test]
fn a_loop_that_does_not_fit_hits_from_its_second_pass_on() {
    for length in [1_050, 1_200, 2_000, 5_000] {
        let mut cache = Cache::new(1_000);
        cache.hits(0..length);
        for pass in 2..10 {
            assert!(cache.hits(0..length) > 930, "pass {pass} over {length} keys");
        }
    }
}

#[test]
fn a_loop_gives_up_the_keys_it_needs_last() {
    let mut cache = Cache::new(1_000);
    cache.hits((0..1_500).chain(0..100));
    cache.hits((5_000..5_100).flat_map(|key| [key; 4]));
    assert_eq!(cache.held(550..1_300), 750);
}

#[test]
fn a_loop_that_reads_each_key_twice_is_still_a_loop() {
    let mut cache = Cache::new(1_000);
    let pass = || (0..2_000).flat_map(|key| [key, key]);
    cache.hits(pass().chain(pass()));
    assert!(cache.hits(pass()) > 2_000 + 950);
}

#[test]
fn a_loop_may_go_back_and_forth() {
    let mut cache = Cache::new(1_000);
    let there_and_back = || (0..1_700).chain((0..1_700).rev());
    cache.hits((0..4).flat_map(|_| there_and_back()));
    assert!(cache.hits(there_and_back()) > 1_700);
}

#[test]
fn new_keys_get_in_after_a_loop_was_kept() {
    let mut cache = Cache::new(1_000);
    cache.hits_in_loop(0..2_000, 3);
    assert!(cache.hits_in_loop(10_000..10_500, 6) > 490);
}

#[test]
fn a_new_loop_replaces_an_old_one() {
    let mut cache = Cache::new(1_000);
    cache.hits((0..4).flat_map(|_| (0..1_700).chain((0..1_700).rev())));
    assert!(cache.hits_in_loop(10_000..10_900, 7) > 880);
    assert!(cache.hits_in_loop(20_000..21_500, 8) > 700);
    assert!(cache.hits_in_loop(30_000..36_000, 8) > 800);
}

#[test]
fn the_small_queue_shrinks_when_a_loop_follows_keys_that_were_read_twice() {
    let mut cache = Cache::new(1_000);
    cache.hits(read_twice(0..10_000, 150));
    assert!(cache.hits_in_loop(20_000..23_000, 30) > 950);
}

#[test]
fn a_removed_key_returns_to_the_main_queue() {
    let mut cache = Cache::new(100);
    cache.hits((0..200).chain([150]));
    cache.remove(150);
    cache.hits([150].into_iter().chain(1_000..2_000));
    assert_eq!(cache.held(150..151), 1);
}

#[test]
fn a_reload_counts_as_a_read() {
    let mut cache = Cache::new(2);
    cache.hits(0..2);
    cache.reload_at_half_the_weight(0);
    while !cache.step(false) {}
    assert_eq!((cache.held(0..1), cache.held(1..2)), (1, 0));
}

#[test]
fn reads_save_no_entry_that_must_be_evicted() {
    let mut cache = Cache::new(10);
    cache.hits_in_loop(0..10, 5);
    assert!(cache.step(true));
}

#[test]
fn a_weightless_entry_alone_in_the_small_queue_is_evicted() {
    let mut cache = Cache::new(10);
    cache.hits(0..2);
    assert!(cache.step(true));
    cache.call_weighing(2, 0);
    assert!(cache.step(true) && cache.step(true));
}

#[test]
fn memory_follows_the_number_of_entries() {
    let mut cache = Cache::new(2_000);
    assert_eq!(cache.bytes(), 0);
    for key in 0..2_000 {
        cache.call(key);
        assert!(cache.bytes() <= 5 * cache.queues.len() + 16);
    }
    cache.hits(read_twice(2_000..30_000, 700));
    assert!(cache.bytes() <= 2_000 * BYTES_PER_ENTRY as usize + 128);
    (0..31_000).for_each(|key| cache.remove(key));
    assert!(cache.bytes() <= 32);
}

#[test]
fn any_mix_of_changes_keeps_the_accounts() {
    for (seed, heaviest) in (0..12).zip([1, 20, u64::from(u32::MAX)].into_iter().cycle()) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut cache = Cache::new(heaviest * (1 + 2 * seed));
        for _ in 0..3_000 {
            // With so few serials, many a stale id equals a live one.
            cache.serial = random.u8(..2);
            let key = random.u32(..40);
            match random.u8(..10) {
                0..6 => _ = cache.call_weighing(key, random.u64(..=heaviest)),
                6..8 => cache.remove(key),
                8 => cache.reload_at_half_the_weight(key),
                _ => _ = cache.step(random.bool()),
            }
            let weight_in = |queue: u8| -> u64 {
                let entries = cache.entries.values();
                entries.filter(|it| it.1.queue.load(Relaxed) == queue).map(|it| it.2).sum()
            };
            let Queues { small, main, len, .. } = &cache.queues;
            assert_eq!((small.weight, main.weight), (weight_in(SMALL), weight_in(MAIN)));
            assert_eq!(*len, cache.entries.len());
            let is_queued = |id| small.ids.contains(id) || main.ids.contains(id);
            assert!(cache.entries.values().all(|it| is_queued(&it.0)));
        }
    }
}
