//! `testing::isolate`.

use std::sync::{Arc, Barrier};

use seawall::testing::isolate;
use seawall::{Cache, Strategy, cached};
use tokio::time::{advance, sleep};

use crate::support::secs;

#[cached(ttl = "1m", jitter = "0s", skip(answer))]
async fn get(answer: u32) -> u32 {
    answer
}

#[test]
fn tests_that_run_at_once_share_nothing() {
    #[tokio::main(worker_threads = 2)]
    async fn test(answer: u32, both_have_stored: &Barrier) {
        let _guard = isolate();
        assert_eq!(get(answer).await, answer);
        both_have_stored.wait();
        assert_eq!(tokio::spawn(get(0)).await.unwrap(), answer);
    }
    let barrier = Barrier::new(2);
    std::thread::scope(|threads| {
        threads.spawn(|| test(1, &barrier));
        threads.spawn(|| test(2, &barrier));
    });
}

#[tokio::test(start_paused = true)]
async fn advancing_the_clock_expires_entries_and_a_new_guard_starts_empty() {
    let guard = isolate();
    get(1).await;
    advance(secs(59)).await;
    assert_eq!(get(2).await, 1);
    advance(secs(1)).await;
    assert_eq!(get(3).await, 3);
    drop(guard);
    let _guard = isolate();
    assert_eq!(get(4).await, 4);
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_only_its_own_loader_owns_goes_when_it_cools() {
    let _guard = isolate();
    let builder = Cache::<u8, u8>::builder("self-owned").strategy(Strategy::RefreshAhead);
    let cache = Arc::new(builder.ttl(secs(1)).build().unwrap());
    let (owner, alive) = (Arc::clone(&cache), Arc::downgrade(&cache));
    let load = move || async move { Ok::<_, ()>(owner.name().len() as u8) };
    assert_eq!(cache.get_or_load(&1, load).await, Ok(10));
    drop(cache);
    assert!(alive.upgrade().is_some());
    sleep(secs(20)).await;
    assert!(alive.upgrade().is_none());
}
