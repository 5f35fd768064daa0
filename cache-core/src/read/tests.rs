//! The steps of a read, taken one by one on a cache in memory.

use cache_policy::{Options, Strategy};
use futures_util::FutureExt;
use tokio::time::advance;

use super::{Accept, Caller, Next, OnBusy, Read, begin, finish, look_up};
use crate::context::{Control, Frame};
use crate::engine::fixture::{TTL, TestCache};
use crate::engine::{CopyChange, Outcome};
use crate::key::{Digester, Key};
use crate::load::LoadGuard;
use crate::scope::Action;
use crate::settings::Settings;

/// The guard of a caller that is to load.
pub(crate) fn lead(cache: &TestCache, key: usize) -> LoadGuard<'_> {
    match begin(&mut Caller::new(cache.query(key))) {
        Next::Done(Read::Load(guard)) => guard,
        _ => panic!("it should load"),
    }
}

fn describe(next: &Next<'_>) -> &'static str {
    match next {
        Next::Done(Read::Ready(Outcome::Fresh(_))) => "fresh",
        Next::Done(Read::Ready(Outcome::Stale(_))) => "stale",
        Next::Done(Read::Load(guard)) if guard.flight.is_some() => "load",
        Next::Done(Read::Load(_)) => "load alone",
        Next::Wait(_) => "wait",
        _ => "other",
    }
}

fn first_step(cache: &TestCache, accept: Accept) -> &'static str {
    describe(&begin(&mut Caller::for_reload(cache.query(1), accept)))
}

#[tokio::test(start_paused = true)]
async fn the_fast_path_takes_only_a_fresh_copy_outside_any_frame() {
    let cache = TestCache::new();
    let mut encoded = None;
    let mut hit = || look_up::<u64, _>(&cache.engine, &Digester::default(), &1u64, &mut encoded);
    cache.store(1, 7);
    assert_eq!(hit(), Some(7));
    assert_eq!(Frame::Control(Control::Bypass).around(&mut hit), None);
    advance(TTL).await;
    assert_eq!(hit(), None);
    assert!(encoded == Some(Key::Number(1)), "a miss keeps its key for the next step");
}

#[tokio::test(start_paused = true)]
async fn what_a_caller_accepts_decides_its_first_step() {
    let options = Options { strategy: Strategy::LogicalExpire, ..Options::default() };
    let cache = TestCache::with(options, Settings::default());
    let accepts = [Accept::Fresh, Accept::Stale, Accept::LoadAfter(0), Accept::Nothing];
    let steps = || accepts.map(|accept| first_step(&cache, accept));
    assert_eq!(steps(), ["load", "load", "load", "load alone"]);
    cache.store(1, 7);
    assert_eq!(steps(), ["fresh", "fresh", "load", "load alone"]);
    cache.apply(Action::Expire, 1);
    assert_eq!(steps(), ["load", "stale", "load", "load alone"]);
}

#[tokio::test(start_paused = true)]
async fn a_flight_is_joined_until_its_key_is_invalidated_or_it_is_overdue() {
    let cache = TestCache::new();
    let _first = lead(&cache, 1);
    assert_eq!(first_step(&cache, Accept::Fresh), "wait");
    cache.apply(Action::Remove, 1);
    let _second = lead(&cache, 1);
    assert_eq!(first_step(&cache, Accept::Fresh), "wait");
    advance(cache.engine.policy.load_timeout).await;
    assert_eq!(first_step(&cache, Accept::Fresh), "load");
}

#[tokio::test(start_paused = true)]
async fn a_waiter_gets_its_leaders_value_or_takes_over() {
    for (value, expected) in [(Some(7), "fresh"), (None, "load")] {
        let cache = TestCache::new();
        let mut leader = lead(&cache, 1);
        let mut caller = Caller::new(cache.query(1));
        let next = begin(&mut caller);
        let mut waiting = Box::pin(finish(&mut caller, next, OnBusy::Wait, None));
        assert!(waiting.as_mut().now_or_never().is_none());
        if let Some(value) = value {
            let outcome = || Outcome::Fresh(cache.entry(1, value));
            let flight = leader.flight.take().unwrap();
            cache.engine.complete(flight, cache.query(1).key(), outcome, CopyChange::Leave);
        }
        drop(leader);
        assert_eq!(describe(&Next::Done(waiting.await.unwrap())), expected);
        assert_eq!(cache.engine.stats().coalesced, u64::from(value.is_some()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_does_not_wait_finds_the_key_busy() {
    let cache = TestCache::new();
    let _leader = lead(&cache, 1);
    let mut caller = Caller::new(cache.query(1));
    let next = begin(&mut caller);
    assert!(finish(&mut caller, next, OnBusy::Return, None).now_or_never().unwrap().is_none());
}
