//! The fence within a process, under the thread schedules that Shuttle draws. Each test calls the real
//! engine through its public API. `scripts/schedules` runs them.

mod world;

use std::sync::Arc;

use shuttle::rand::{Rng, thread_rng};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, Runner, future, thread};

use self::world::{Read, World, Write};
use crate::clock::Clock;
use crate::deps::{Dependencies, Proof, Sources};
use crate::key::Key;
use crate::scope::Action;

type Job = Box<dyn FnOnce(&World) + Send>;

const INVALIDATIONS: [Write; 6] =
    [Write::Invalidate, Write::Expire, Write::Put, Write::Clear, Write::Tag, Write::Refresh];

/// Runs `scene` under random schedules, and as often under those that switch threads only a few
/// times, which find the races that need one thread to get far ahead.
fn explore(scene: fn(&Arc<World>)) {
    let count = std::env::var("SCHEDULES")
        .map_or(1_000, |text| text.trim().replace('_', "").parse().expect("SCHEDULES is a number"));
    let run = move || World::with(scene);
    let mut config = Config::new();
    (config.stack_size, config.silence_warnings) = (1 << 20, true);
    Runner::new(RandomScheduler::new_from_seed(1, count / 2), config.clone()).run(run);
    for depth in [2, 3] {
        Runner::new(PctScheduler::new_from_seed(1, depth, count / 4), config.clone()).run(run);
    }
}

fn pick<T: Copy>(choices: &[T]) -> T {
    choices[thread_rng().gen_range(0..choices.len())]
}

fn reader(reads: Vec<(Read, usize)>) -> Job {
    Box::new(|world| {
        reads.into_iter().for_each(|(how, row)| future::block_on(world.read(how, row)))
    })
}

fn writer(how: Write, row: usize) -> Job {
    Box::new(move |world| future::block_on(world.write(how, row)))
}

fn together(world: &Arc<World>, jobs: impl IntoIterator<Item = Job>) {
    let start = |job: Job| {
        let world = Arc::clone(world);
        thread::spawn(move || job(&world))
    };
    let threads: Vec<_> = jobs.into_iter().map(start).collect();
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

/// Half of the time, so that a scene starts with hits as often as with misses.
fn maybe_warm(world: &World, reads: &[Read]) {
    if pick(&[true, false]) {
        reader(vec![(pick(reads), 0)])(world);
    }
}

#[test]
fn callers_at_once_make_one_load() {
    explore(|world| {
        let how = pick(&[Read::Row, Read::Sum]);
        together(world, (0..3).map(|_| reader(vec![(how, 0)])));
        assert_eq!(world.loads(0), 1);
    });
}

/// Shuttle fails a schedule in which a thread waits for ever.
#[test]
fn a_waiter_takes_over_from_a_cancelled_leader() {
    explore(|world| {
        together(world, [Read::Cancelled, Read::Row, Read::Row].map(|how| reader(vec![(how, 0)])));
        assert!(matches!(world.loads(0), 1 | 2));
    });
}

/// It has few steps, so that the schedules try every place between the check and the store.
#[test]
fn no_load_stores_after_an_invalidation() {
    explore(|world| {
        together(world, [reader(vec![(Read::Row, 0)]), writer(pick(&INVALIDATIONS), 0)])
    });
}

#[test]
fn no_load_is_joined_after_an_invalidation() {
    explore(|world| {
        let reads = || (0..2).map(|_| (pick(&[Read::Row, Read::Row, Read::Batch]), 0)).collect();
        together(world, [reader(reads()), reader(reads()), writer(pick(&INVALIDATIONS), 0)]);
    });
}

/// Reads in a row open a thread's view of the shard, which a write must take back.
#[test]
fn no_hit_is_served_after_an_invalidation() {
    explore(|world| {
        reader(vec![(Read::Row, 0)])(world);
        let hits = || reader(vec![(Read::Row, 0); 5]);
        together(world, [hits(), hits(), writer(pick(&INVALIDATIONS), 0)]);
    });
}

#[test]
fn two_invalidations_each_hold_when_they_return() {
    explore(|world| {
        let how = pick(&[Read::Row, Read::Sum, Read::Deep]);
        maybe_warm(world, &[how]);
        // Two that are `put` may land in either order, which is no fault.
        let write_then_read = || -> Job {
            let write = pick(&[Write::Invalidate, Write::Expire, Write::Clear, Write::Tag]);
            Box::new(move |world| {
                writer(write, 0)(world);
                reader(vec![(how, 0)])(world);
            })
        };
        together(world, [write_then_read(), write_then_read(), reader(vec![(how, 0)])]);
    });
}

#[test]
fn an_eviction_revives_nothing_and_keeps_the_bound() {
    explore(|world| {
        let how = pick(&[Read::Row, Read::Sum]);
        maybe_warm(world, &[how]);
        let scan = (1..world::ROWS).map(|row| (Read::Row, row)).collect();
        together(world, [reader(vec![(how, 0); 2]), reader(scan), writer(pick(&INVALIDATIONS), 0)]);
    });
}

#[test]
fn a_derived_value_ends_with_its_input() {
    const DERIVED: [Read; 2] = [Read::Sum, Read::Deep];
    explore(|world| {
        maybe_warm(world, &[Read::Row, Read::Sum, Read::Deep]);
        let reads = || (0..2).map(|_| (pick(&DERIVED), 0)).collect();
        let write = writer(pick(&INVALIDATIONS), pick(&[0, 1]));
        together(world, [reader(reads()), reader(reads()), write]);
    });
}

#[test]
fn a_tag_that_is_named_after_the_query_counts_from_its_start() {
    explore(|world| {
        maybe_warm(world, &[Read::LateTagged]);
        let reads = || reader(vec![(Read::LateTagged, 0); 2]);
        together(world, [reads(), reads(), writer(Write::Tag, 0)]);
    });
}

/// The second may find the inner value marked already, while the first has yet to reach the outer one.
#[test]
fn two_inputs_that_change_at_once_each_end_the_outermost_value() {
    explore(|world| {
        reader(vec![(Read::Deep, 0)])(world);
        let write_then_read = |row| -> Job {
            Box::new(move |world| {
                writer(Write::Invalidate, row)(world);
                reader(vec![(Read::Deep, 0)])(world);
            })
        };
        together(world, [write_then_read(0), write_then_read(1)]);
    });
}

/// Two tasks of one load read the same key. Whichever finds it listed relies on the other's link.
#[test]
fn a_dependency_that_another_task_is_adding_is_followed_at_once() {
    explore(|_| {
        let sources = Sources::new(Clock::System);
        let key = Key::Number(1);
        let watched = sources.watch(&"cache:row:".into(), Some(&key), false);
        let inputs = Dependencies::new();
        let other_task = {
            let (inputs, watched) = (Arc::clone(&inputs), Arc::clone(&watched));
            thread::spawn(move || inputs.add(&watched, Proof::Unneeded))
        };
        inputs.add(&watched, Proof::Unneeded);
        sources.apply("cache:row:", &Action::Remove(key));
        assert!(inputs.has_changed());
        other_task.join().unwrap();
    });
}
