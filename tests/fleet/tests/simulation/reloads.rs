//! The limits on reloads in an outage that the random workload seldom or never reaches.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use seawall::{cached, cached_batch};
use tokio::time::sleep;

use crate::link::Health;
use crate::outage::linked;

async fn slowly(answer: bool) -> bool {
    sleep(Duration::from_millis(10)).await;
    answer
}

/// How many of 25 keys have a new value after each of three rounds of calls.
async fn reloaded_by(get: impl AsyncFn(u64, bool) -> bool) -> Vec<usize> {
    let (link, _, _isolation) = linked().await;
    join_all((0..25).map(|id| get(id, false))).await;
    link.set_health(Health::Refusing);
    sleep(Duration::from_secs(2)).await;
    let mut counts = Vec::new();
    for _ in 0..3 {
        let answers = join_all((0..25).map(|id| get(id, true))).await;
        counts.push(answers.into_iter().filter(|is_new| *is_new).count());
    }
    counts
}

#[tokio::test(start_paused = true)]
async fn ten_copies_are_reloaded_at_once_and_the_others_served() {
    #[cached(name = "reloads.ten", ttl = "1h", local_ttl = "1s", skip(is_new))]
    async fn get(_id: u64, is_new: bool) -> bool {
        slowly(is_new).await
    }
    assert_eq!(reloaded_by(get).await, [10, 20, 25]);
}

#[tokio::test(start_paused = true)]
async fn max_loads_takes_the_place_of_ten() {
    #[cached(name = "reloads.three", ttl = "1h", local_ttl = "1s", max_loads = 3, skip(is_new))]
    async fn get(_id: u64, is_new: bool) -> bool {
        slowly(is_new).await
    }
    assert_eq!(reloaded_by(get).await, [3, 6, 9]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_keeps_the_pace_after_its_task_has_panicked() {
    #[cached(name = "reloads.batch", ttl = "1h", local_ttl = "1s", handle = cache)]
    async fn get(_id: u64) -> Option<usize> {
        None
    }
    #[cached_batch(cache, keys = ids, skip(loads), soft_timeout = "1s")]
    async fn get_many(loads: Arc<AtomicUsize>, ids: &[u64]) -> HashMap<u64, usize> {
        let earlier = loads.fetch_add(1, SeqCst);
        if earlier == 1 {
            std::panic::resume_unwind(Box::new(()));
        }
        ids.iter().map(|id| (*id, earlier)).collect()
    }
    let ((link, _, _isolation), loads) = (linked().await, Arc::new(AtomicUsize::new(0)));
    get_many(Arc::clone(&loads), &[1]).await;
    link.set_health(Health::Refusing);
    sleep(Duration::from_secs(2)).await;
    assert_eq!(get_many(Arc::clone(&loads), &[1]).await[&1], 0);
    assert_eq!((get(1).await, loads.load(SeqCst)), (Some(0), 2));
}
