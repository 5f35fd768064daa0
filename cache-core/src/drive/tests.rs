//! The drivers, called as generated code calls them.

use std::convert::Infallible;
use std::future::ready;
use std::marker::PhantomData;
use std::pin::pin;
use std::time::Duration;

use cache_policy::{Options, Strategy};

use super::shape::{Fallible, Returns, Step};
use super::single::Call;
use super::write;
use crate::context::{Control, Frame};
use crate::engine::fixture::TestCache;
use crate::error::Refusal;
use crate::hooks::ErrorHooks;
use crate::read::tests::lead;
use crate::scope::Action;
use crate::settings::Settings;

type Row = Result<u64, &'static str>;

fn call(cache: &TestCache) -> Call<'_, Fallible<u64, &'static str>> {
    let returns =
        Returns { shape: Fallible(PhantomData), errors: ErrorHooks::default(), none: None };
    Call::new(cache.query(1), returns)
}

async fn get(cache: &TestCache, loaded: Row) -> Row {
    let mut call = call(cache);
    match call.decide(None::<fn(Refusal) -> Option<Infallible>>).await {
        Step::Done(row) => row,
        Step::Run(run) => call.run(run, pin!(ready(loaded))).await,
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_returns_its_error_unless_it_has_a_stale_value() {
    let options = Options { strategy: Strategy::LogicalExpire, ..Options::default() };
    let cache = TestCache::with(options, Settings::default());
    assert_eq!(get(&cache, Err("down")).await, Err("down"));
    assert_eq!([get(&cache, Ok(7)).await, get(&cache, Ok(8)).await], [Ok(7), Ok(7)]);
    cache.apply(Action::Expire, 1);
    assert_eq!([get(&cache, Err("down")).await, get(&cache, Ok(8)).await], [Ok(7), Ok(8)]);
}

#[tokio::test(start_paused = true)]
async fn a_refused_call_is_never_asked_for_its_body() {
    let options = Options { max_wait: Some(Duration::from_secs(1)), ..Options::default() };
    let cache = TestCache::with(options, Settings::default());
    let _leader = lead(&cache, 1);
    let mut call = call(&cache);
    assert!(matches!(call.decide(Some(Some)).await, Step::Refused(Refusal::WaitedTooLong)));
}

#[tokio::test(start_paused = true)]
async fn a_put_that_may_not_store_still_ends_the_old_value() {
    let cache = TestCache::new();
    let query = cache.query(1);
    let put = |value: u64| {
        write::put(
            query.engine,
            query.values,
            query.removal(),
            || Some(query.call_key.clone()),
            value,
        )
    };
    put(7).await.unwrap();
    assert_eq!(cache.copy(1), Some(7));
    let bypassing = Frame::Control(Control::Bypass);
    bypassing.around(|| futures_util::FutureExt::now_or_never(put(8))).unwrap().unwrap();
    assert_eq!(cache.copy(1), None);
}
