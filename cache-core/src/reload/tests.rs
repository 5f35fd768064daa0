//! Reservations and the schedule alone, with a number for a job.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use cache_policy::Options;
use futures_util::FutureExt;
use tokio::time::{Instant, sleep};

use super::*;
use crate::clock::Time;
use crate::deps::Validity;
use crate::entry::{Entry, Meta};
use crate::environment::Environment;
use crate::key::Key;

const KEY: Key = Key::Number(1);
const OTHER: Key = Key::Number(2);
const TTL: Duration = Duration::from_secs(100);

fn at(second: u64) -> Time {
    Time::ZERO + Duration::from_secs(second)
}

fn reloads(max_loads: Option<usize>) -> Arc<Reloads> {
    Reloads::new(max_loads, Duration::from_secs(30), Environment::simulated(0).clock)
}

/// Ends a reload of the key this way, and returns the milliseconds until the next may begin.
async fn pause_after(reloads: &Arc<Reloads>, next: &mut Option<Reservation>, end: Ending) -> u128 {
    next.take().unwrap().run(async { end }).await;
    let ended_at = Instant::now();
    loop {
        *next = reloads.reserve(&KEY);
        if next.is_some() {
            return ended_at.elapsed().as_millis();
        }
        sleep(Duration::from_millis(50)).await;
    }
}

/// It holds two keys, and keeps each warm for 300 s.
fn schedule() -> Schedule<u32> {
    let keep_warm = Some(Duration::from_secs(300));
    Schedule::new(
        &Options { ttl: Some(TTL), capacity: Some(2), keep_warm, ..Options::default() }
            .into_policy(),
    )
}

#[tokio::test(start_paused = true)]
async fn a_key_has_one_reload_and_a_dropped_one_backs_off() {
    let reloads = reloads(None);
    let first = reloads.reserve(&KEY).unwrap();
    assert!(reloads.reserve(&KEY).is_none() && reloads.reserve(&OTHER).is_some());
    drop(first);
    assert!(reloads.reserve(&KEY).is_none());
}

#[tokio::test(start_paused = true)]
async fn a_reload_that_its_runtime_does_not_run_falls_to_a_caller() {
    let reloads = reloads(Some(1));
    let task = |key| Box::pin(reloads.reserve(key).unwrap().run(std::future::pending()));
    drop(task(&KEY));
    assert_eq!(reloads.falls_to_caller(&KEY), Some(Handover::NoRuntime));

    let never_polled = task(&KEY);
    assert_eq!(reloads.falls_to_caller(&KEY), None);
    sleep(Duration::from_secs(2)).await;
    assert_eq!(reloads.falls_to_caller(&KEY), Some(Handover::NoRuntime));

    let mut polled_once = task(&KEY);
    drop(never_polled);
    assert!((&mut polled_once).now_or_never().is_none());
    sleep(Duration::from_secs(30)).await;
    assert_eq!([&KEY, &OTHER].map(|key| reloads.falls_to_caller(key)), [None; 2], "it may be slow");
    sleep(Duration::from_secs(3)).await;
    assert!(reloads.falls_to_caller(&OTHER).is_some(), "it holds the only permit");
}

#[tokio::test(start_paused = true)]
async fn the_pause_doubles_with_each_failure_until_a_reload_succeeds() {
    let reloads = reloads(None);
    let mut next = reloads.reserve(&KEY);
    for pause in [250, 500, 1_000, 2_000, 4_000, 8_000, 16_000, 30_000, 30_000] {
        assert_eq!(pause_after(&reloads, &mut next, Ending::Failed).await, pause);
    }
    for (ending, pause) in [(Ending::Busy, 100), (Ending::Done, 0), (Ending::Failed, 250)] {
        assert_eq!(pause_after(&reloads, &mut next, ending).await, pause);
    }
}

#[tokio::test(start_paused = true)]
async fn no_more_than_max_loads_run_at_once() {
    let reloads = reloads(Some(1));
    let mut running = Box::pin(reloads.reserve(&KEY).unwrap().run(std::future::pending()));
    let mut queued = pin!(reloads.reserve(&OTHER).unwrap().run(async { Ending::Done }));
    assert_eq!(((&mut running).now_or_never(), (&mut queued).now_or_never()), (None, None));
    drop(running);
    assert!(queued.now_or_never().is_some());
}

#[tokio::test(start_paused = true)]
async fn failed_keys_are_bounded_and_make_room_once_their_pause_is_over() {
    let reloads = reloads(None);
    let reserved = (0..20_000).filter_map(|key| reloads.reserve(&Key::Number(key)));
    assert_eq!(reserved.count(), 10_000);
    sleep(Duration::from_secs(1)).await;
    assert!(reloads.reserve(&Key::Number(20_000)).is_some());
}

/// For a value that was loaded at `second`.
fn due(second: u64) -> Due {
    Due::of(&lasting_until(second + 100), TTL, at(second)).unwrap()
}

fn lasting_until(second: u64) -> Arc<Entry> {
    entry(Meta::new(at(second), at(second), false))
}

fn entry(meta: Meta) -> Arc<Entry> {
    Entry::new(&Key::Number(0), meta, Validity::NONE, ())
}

fn take_job(schedule: &Schedule<u32>, key: &Key, second: u64) -> Option<u32> {
    schedule.take_job(key, TTL, at(second)).map(|(job, _)| job)
}

#[test]
fn only_a_kept_value_is_due_and_a_fifth_of_its_life_early() {
    let due = |absent, now| {
        let schedule = schedule();
        schedule.add(
            &KEY,
            1,
            Due::of(&entry(Meta::new(at(100), at(100), absent)), TTL, at(now))?,
            at(now),
        );
        Some(schedule.next(at(now)))
    };
    assert_eq!([due(false, 0), due(false, 50)], [80, 90].map(|it| Some(Next::WaitUntil(at(it)))));
    assert_eq!([due(true, 0), due(false, 100)], [None, None]);
}

#[test]
fn keys_come_due_in_order_and_share_one_task() {
    let schedule = schedule();
    assert!(schedule.add(&KEY, 1, due(10), at(10)), "the first key needs a task");
    assert!(!schedule.add(&OTHER, 2, due(0), at(10)));
    assert!(!schedule.wants_job(&Key::Number(3), at(10)), "it is full");
    assert_eq!(schedule.next(at(10)), Next::WaitUntil(at(80)));
    assert_eq!(schedule.next(at(80)), Next::Due(OTHER));
    assert_eq!(take_job(&schedule, &OTHER, 80), Some(2));
    assert_eq!(schedule.next(at(80)), Next::WaitUntil(at(85)), "a retry, in case it fails");
    schedule.set_due(&OTHER, Some(due(80)));
    assert_eq!(schedule.next(at(90)), Next::Due(KEY));
}

#[test]
fn a_later_caller_replaces_the_job_and_does_not_delay_it() {
    let schedule = schedule();
    schedule.add(&KEY, 1, due(0), at(0));
    assert!(schedule.wants_job(&KEY, at(0)));
    schedule.add(&KEY, 2, Due::of(&lasting_until(100), TTL, at(50)).unwrap(), at(50));
    assert!(!schedule.wants_job(&KEY, at(50)) && schedule.wants_job(&KEY, at(51)));
    assert_eq!(schedule.next(at(80)), Next::Due(KEY));
    let (job, planned) = schedule.take_job(&KEY, TTL, at(80)).unwrap();
    assert_eq!((job, planned.last_read), (2, at(51)));
    assert_eq!(
        [90, 99, 101, 110].map(|it| planned.is_for(&lasting_until(it).meta)),
        [false, true, true, false]
    );
}

#[test]
fn a_key_that_nobody_reads_is_let_go_and_then_the_task_stops() {
    let schedule = schedule();
    schedule.add(&KEY, 1, due(0), at(0));
    assert_eq!(schedule.note_read(&KEY, at(100)), at(101));
    assert_eq!(take_job(&schedule, &KEY, 400), Some(1));
    assert_eq!(take_job(&schedule, &KEY, 401), None);
    schedule.set_due(&KEY, Some(due(401)));
    assert_eq!(schedule.next(at(600)), Next::Stop, "a late reload doesn't bring it back");
    assert!(schedule.add(&KEY, 1, due(600), at(600)));
}

#[test]
fn a_lost_task_is_replaced_by_the_next_key() {
    let schedule = schedule();
    schedule.add(&KEY, 1, due(0), at(0));
    schedule.lose_task();
    assert!(schedule.add(&OTHER, 2, due(10), at(10)));
}
