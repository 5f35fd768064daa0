//! Permits and the breaker alone, on a paused clock.

use std::cell::Cell;
use std::pin::pin;

use cache_policy::{Breaker, Options};
use futures_util::FutureExt;
use tokio::time::sleep;

use super::*;
use crate::environment::Environment;

const SECOND: Duration = Duration::from_secs(1);
const REFUSABLE: WaitLimits =
    WaitLimits { can_be_refused: true, deadline: Time::NEVER, must_not_wait: false };

/// It opens for 10 s once half of at least 4 loads in a minute have failed.
fn breaker() -> Option<Breaker> {
    Some(Breaker::default().failure_rate(0.5).min_calls(4).open_for(10 * SECOND))
}

fn limits(max_loads: Option<usize>, breaker: Option<Breaker>) -> Limits {
    let policy = Options { max_loads, breaker, ..Options::default() }.into_policy();
    Limits::new(&"test".into(), &policy, Environment::simulated(0).clock)
}

#[track_caller]
fn admit(limits: &Limits, wait: WaitLimits) -> Result<Admission<'_>, Refusal> {
    limits.admit(wait, |_| ()).now_or_never().expect("it waits")
}

fn run_loads(limits: &Limits, count: usize, failed: bool) {
    for _ in 0..count {
        admit(limits, REFUSABLE).unwrap().finish(failed, limits.clock.now());
    }
}

#[tokio::test(start_paused = true)]
async fn a_load_waits_for_a_permit_until_one_is_dropped() {
    let limits = limits(Some(2), None);
    let first = admit(&limits, REFUSABLE);
    let _second = admit(&limits, REFUSABLE);
    let mut third = pin!(limits.admit(REFUSABLE, |_| ()));
    assert!((&mut third).now_or_never().is_none());
    drop(first);
    assert!(third.await.unwrap().has_permit());
}

#[tokio::test(start_paused = true)]
async fn a_wait_for_a_permit_shows_that_it_is_alive_and_ends_at_its_deadline() {
    let limits = limits(Some(1), None);
    let heartbeats = Cell::new(0);
    let _held = admit(&limits, REFUSABLE);
    let wait = WaitLimits { deadline: Time::ZERO + 3 * SECOND, ..REFUSABLE };
    let refusal = limits.admit(wait, |_| heartbeats.update(|count| count + 1)).await.err();
    assert_eq!(refusal, Some(Refusal::Overloaded));
    assert_eq!((limits.clock.now(), heartbeats.get()), (wait.deadline, 3));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_must_not_wait_loads_without_a_permit() {
    let limits = limits(Some(1), None);
    let _held = admit(&limits, REFUSABLE);
    let nested = admit(&limits, WaitLimits { must_not_wait: true, ..REFUSABLE });
    assert!(!nested.unwrap().has_permit());
}

#[tokio::test(start_paused = true)]
async fn the_breaker_opens_on_enough_failures_within_its_window() {
    let limits = limits(None, breaker());
    run_loads(&limits, 3, true);
    sleep(61 * SECOND).await;
    run_loads(&limits, 3, false);
    run_loads(&limits, 2, true);
    assert_eq!(limits.breaker_state(), BreakerState::Closed);
    run_loads(&limits, 1, true);
    assert_eq!(admit(&limits, REFUSABLE).err(), Some(Refusal::BreakerOpen));
    assert!(admit(&limits, WaitLimits { can_be_refused: false, ..REFUSABLE }).is_ok());
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_refuses_before_the_wait_for_a_permit() {
    let limits = limits(Some(1), breaker());
    run_loads(&limits, 4, true);
    let _held = admit(&limits, WaitLimits { can_be_refused: false, ..REFUSABLE });
    assert_eq!(admit(&limits, REFUSABLE).err(), Some(Refusal::BreakerOpen));
}

#[tokio::test(start_paused = true)]
async fn one_probe_at_a_time_decides_whether_the_breaker_closes() {
    let limits = limits(None, breaker());
    run_loads(&limits, 4, true);
    for (failed, state) in [(true, BreakerState::Open), (false, BreakerState::Closed)] {
        let opened_at = limits.clock.now();
        limits.wait_for_breaker().await;
        assert_eq!(limits.clock.now() - opened_at, 10 * SECOND);
        let mut probe = admit(&limits, REFUSABLE).unwrap();
        assert_eq!(admit(&limits, REFUSABLE).err(), Some(Refusal::BreakerOpen));
        probe.finish(failed, limits.clock.now());
        assert_eq!(limits.breaker_state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_probe_leaves_its_turn_to_a_waiting_load() {
    let limits = limits(None, breaker());
    run_loads(&limits, 4, true);
    sleep(10 * SECOND).await;
    let probe = admit(&limits, REFUSABLE).unwrap();
    let mut next = pin!(limits.wait_for_breaker());
    assert!((&mut next).now_or_never().is_none());
    drop(probe);
    assert!(next.now_or_never().is_some() && admit(&limits, REFUSABLE).is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_permit_lapses_at_load_timeout_and_is_not_given_back_twice() {
    let limits = limits(Some(1), None);
    let unpolled = admit(&limits, REFUSABLE);
    let _next = limits.admit(REFUSABLE, |_| ()).await.unwrap();
    assert_eq!(limits.clock.now(), Time::ZERO + 30 * SECOND);
    drop(unpolled);
    assert!(limits.admit(REFUSABLE, |_| ()).now_or_never().is_none());
}

#[tokio::test(start_paused = true)]
async fn waiters_that_are_not_polled_are_passed_over_and_keep_their_places() {
    let limits = limits(Some(1), None);
    let held = admit(&limits, REFUSABLE);
    let mut unpolled: Vec<_> =
        (0..100).map(|_| Box::pin(limits.admit(REFUSABLE, |_| ()))).collect();
    assert!(unpolled.iter_mut().all(|waiter| waiter.now_or_never().is_none()));
    drop(held);
    let held = limits.admit(REFUSABLE, |_| ()).await.unwrap();
    assert_eq!(limits.clock.now(), Time::ZERO + 2 * SECOND);

    let mut later = pin!(limits.admit(REFUSABLE, |_| ()));
    assert!((&mut later).now_or_never().is_none() && (&mut unpolled[0]).now_or_never().is_none());
    drop(held);
    assert!((&mut later).now_or_never().is_none());
    drop(unpolled);
    assert!(later.now_or_never().is_some(), "an offer that is not taken goes to the next");
}

#[tokio::test(start_paused = true)]
async fn a_probe_fails_at_load_timeout_and_its_late_result_decides_nothing() {
    let limits = limits(None, breaker());
    run_loads(&limits, 4, true);
    sleep(10 * SECOND).await;
    let mut unpolled = admit(&limits, REFUSABLE).unwrap();
    limits.wait_for_breaker().await;
    assert_eq!(limits.clock.now(), Time::ZERO + 50 * SECOND);
    let _probe = admit(&limits, REFUSABLE).unwrap();
    unpolled.finish(false, limits.clock.now());
    assert_eq!(admit(&limits, REFUSABLE).err(), Some(Refusal::BreakerOpen));
}
