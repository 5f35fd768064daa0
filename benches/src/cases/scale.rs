//! Many entries, and many waiters.

use std::hint::black_box;
use std::time::Instant;

use tokio::sync::Semaphore;
use tokio::task::{JoinSet, yield_now};

use super::{HOUR, resident_bytes};

const CAPACITY: u64 = 1_000_000;

fn moka() -> moka::future::Cache<u64, u64> {
    moka::future::Cache::builder().max_capacity(CAPACITY).time_to_live(HOUR).build()
}

/// Bytes for each entry, and nanoseconds for each store and for each hit, on uniform keys. If
/// that fills the cache, also the bytes for each entry once twice as many new keys have passed.
pub async fn entries(contender: &str, count: u64) -> Vec<f64> {
    #[seawall::cached(name = "scale.ours", ttl = "1h", capacity = CAPACITY, handle = cache)]
    async fn ours(id: u64) -> u64 {
        id
    }
    let moka = moka();
    let call = async |id| match contender {
        "Seawall" => ours(id).await,
        _ => moka.get_with(id, async { id }).await,
    };
    let pass = async |key: &dyn Fn(u64) -> u64| {
        let started = Instant::now();
        for number in 0..count {
            black_box(call(key(number)).await);
        }
        started.elapsed().as_nanos() as f64 / count as f64
    };
    call(0).await;
    let before = resident_bytes();
    let store = pass(&|number| number).await;
    let bytes = (resident_bytes() - before) / count as f64;
    let mut figures = vec![bytes, store, pass(&|_| fastrand::u64(..count)).await];
    if count == CAPACITY {
        // A policy's memory of evicted keys, and any garbage, only show after evictions.
        pass(&|number| count + number).await;
        pass(&|number| 2 * count + number).await;
        let bytes = resident_bytes() - before;
        moka.run_pending_tasks().await;
        let held =
            if contender == "Seawall" { cache().stats().entries } else { moka.entry_count() };
        figures.push(bytes / held as f64);
    }
    figures
}

/// Bytes for each entry, for up to ten times `CAPACITY` of them.
pub async fn entry_bytes(count: u64) -> f64 {
    #[seawall::cached(name = "scale.tenfold", ttl = "1h", capacity = 10 * CAPACITY, handle = cache)]
    async fn ours(id: u64) -> u64 {
        id
    }
    ours(0).await;
    let before = resident_bytes();
    for id in 0..count {
        ours(id).await;
    }
    (resident_bytes() - before) / cache().stats().entries as f64
}

/// Bytes and nanoseconds for each task that waits for one load, the task's own included.
#[tokio::main(flavor = "current_thread")]
pub async fn waiters(is_ours: bool, count: u64) -> Vec<f64> {
    static GATE: Semaphore = Semaphore::const_new(1);
    async fn load() -> u64 {
        GATE.acquire().await.map_or(0, |_| 1)
    }
    #[seawall::cached(ttl = "1h")]
    async fn ours(_id: u64) -> u64 {
        load().await
    }
    let (moka, mut tasks) = (moka(), JoinSet::new());
    ours(0).await;
    moka.get_with(0, load()).await;
    let (closed, before, started) = (GATE.acquire().await, resident_bytes(), Instant::now());
    for _ in 0..count {
        let moka = (!is_ours).then(|| moka.clone());
        match moka {
            None => tasks.spawn(ours(1)),
            Some(moka) => tasks.spawn(async move { moka.get_with(1, load()).await }),
        };
    }
    // Tasks run in order, so all the others are waiting when this one has run.
    tokio::spawn(yield_now()).await.unwrap();
    let (waiting, bytes) = (started.elapsed(), resident_bytes() - before);
    let released = Instant::now();
    drop(closed);
    tasks.join_all().await;
    [bytes, (waiting + released.elapsed()).as_nanos() as f64].map(|it| it / count as f64).into()
}
