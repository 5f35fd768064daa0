//! The steps of a load, taken one by one on a cache in memory.

use std::future::ready;
use std::pin::pin;
use std::time::Duration;

use cache_policy::{Options, Strategy};

use super::admit::Keys;
use super::commit::Loaded;
use super::{Admitted, Failed, LoadGuard, admit, admit_at_once};
use crate::clock::Time;
use crate::engine::Outcome;
use crate::engine::fixture::TestCache;
use crate::error::Refusal;
use crate::hooks::ErrorHooks;
use crate::limits::WaitLimits;
use crate::read::tests::lead;
use crate::read::{Caller, begin};
use crate::scope::Action;
use crate::settings::Settings;

const PATIENT: WaitLimits =
    WaitLimits { can_be_refused: false, deadline: Time::NEVER, must_not_wait: false };

async fn run<'a, K: Keys<'a>>(
    cache: &'a TestCache,
    keys: K,
    body: impl Future<Output = Result<(), &'static str>>,
) -> Result<Loaded<K>, Failed<&'static str>> {
    let Ok(admitted) = admit(&cache.engine, keys, PATIENT).await else { panic!("refused") };
    let mut running = Admitted::start(admitted, &cache.engine, None);
    let result = running.body(pin!(body)).await;
    let errors = ErrorHooks::default().failure_if(|error| *error == "down");
    running.finish(result, errors).map(|((), loaded)| loaded)
}

/// True if the value is stored.
async fn load(cache: &TestCache, guard: LoadGuard<'_>, value: u64, body: impl FnOnce()) -> bool {
    let body = async {
        body();
        Ok(())
    };
    let loaded = run(cache, [guard], body).await.ok().unwrap();
    loaded.with_value(&value).commit().await.stored().is_some()
}

#[tokio::test(start_paused = true)]
async fn a_commit_stores_unless_an_invalidation_has_overtaken_it() {
    let cache = TestCache::new();
    assert!(!load(&cache, lead(&cache, 1), 7, || cache.apply(Action::Remove, 1)).await);
    assert_eq!((cache.copy(1), cache.engine.stats().fenced_stores), (None, 1));
    assert!(load(&cache, lead(&cache, 1), 8, || cache.apply(Action::Remove, 2)).await);
    assert_eq!(cache.copy(1), Some(8));
    assert!(!cache.engine.local.has_flight(cache.query(1).key()));
}

#[tokio::test(start_paused = true)]
async fn what_the_body_reads_fences_its_load_and_ends_its_entry() {
    let cache = TestCache::new();
    cache.store(2, 0);
    let read_input = || drop(begin(&mut Caller::new(cache.query(2))));
    assert!(load(&cache, lead(&cache, 1), 7, read_input).await);
    cache.apply(Action::Remove, 2);
    assert_eq!(cache.copy(1), None);

    let read_and_lose_input = || {
        read_input();
        cache.apply(Action::Remove, 2);
    };
    assert!(!load(&cache, lead(&cache, 1), 8, read_and_lose_input).await);
}

#[tokio::test(start_paused = true)]
async fn many_keys_take_one_run_and_are_fenced_one_by_one() {
    let cache = TestCache::new();
    let guards = Vec::from([1, 2, 3].map(|key| lead(&cache, key)));
    let loaded = run(&cache, guards, ready(Ok(()))).await.ok().unwrap();
    cache.apply(Action::Remove, 2);
    loaded.commit_each(&[Some(10u64), Some(20), None]).await;
    assert_eq!([1, 2, 3].map(|key| cache.copy(key)), [Some(10), None, None]);
    assert_eq!(cache.engine.stats().loads, 1);
}

#[tokio::test(start_paused = true)]
async fn a_failure_leaves_the_stale_value_and_another_error_removes_it() {
    let options = Options { strategy: Strategy::LogicalExpire, ..Options::default() };
    let cache = TestCache::with(options, Settings::default());
    cache.store(1, 7);
    cache.apply(Action::Expire, 1);
    for (error, left) in [("down", Some(7)), ("not found", None)] {
        let failed = run(&cache, [lead(&cache, 1)], ready(Err(error))).await.err().unwrap();
        assert_eq!(failed.keys[0].stale.as_ref().and_then(|stale| stale.cloned()), left);
        assert_eq!((failed.is_failure(), cache.copy(1)), (left.is_some(), left));
    }
}

#[tokio::test(start_paused = true)]
async fn a_load_past_max_loads_is_refused_at_its_deadline() {
    assert!(admit_at_once(lead(&TestCache::new(), 1)).is_ok());
    let cache =
        TestCache::with(Options { max_loads: Some(1), ..Options::default() }, Settings::default());
    let guard = admit_at_once(lead(&cache, 1)).err().expect("the limits must be asked");
    let first = admit(&cache.engine, [guard], PATIENT).await;

    let deadline = Time::ZERO + Duration::from_secs(1);
    let hurried = WaitLimits { can_be_refused: true, deadline, ..PATIENT };
    let refused = admit(&cache.engine, [lead(&cache, 2)], hurried).await.err().unwrap();
    assert!(matches!(refused.outcome(), Outcome::Refused(Refusal::Overloaded, None)));
    drop(first);
    assert!(admit(&cache.engine, [lead(&cache, 2)], hurried).await.is_ok());
}
