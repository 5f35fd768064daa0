//! The local tier on real threads and the real clock: the races of hits, inserts, evictions and
//! every kind of invalidation, and when values are dropped.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Once};
use std::thread;
use std::time::{Duration, Instant};

use seawall::cached;

const KEYS: usize = 400;
/// Below the number of keys.
const CAPACITY: u64 = 300;
const WRITERS: usize = 2;

/// Each row's version, and the highest whose invalidation has returned.
static VERSIONS: [AtomicU64; KEYS] = [const { AtomicU64::new(0) }; KEYS];
static FLOORS: [AtomicU64; KEYS] = [const { AtomicU64::new(0) }; KEYS];

#[cached(name = "stress.get", ttl = "1h", capacity = CAPACITY, tags = [id % 16], handle = cache)]
async fn get(id: usize) -> (usize, u64) {
    let version = VERSIONS[id].load(SeqCst);
    thread::yield_now();
    (id, version)
}

#[cached(ttl = "1h", capacity = CAPACITY)]
async fn derived(id: usize, depth: u8) -> (usize, u64) {
    let read = if depth == 0 { get(id).await } else { Box::pin(derived(id, depth - 1)).await };
    thread::yield_now();
    read
}

async fn write(id: usize, how: u8) {
    let version = VERSIONS[id].fetch_add(1, SeqCst) + 1;
    match how {
        0 => cache().clear().await,
        1..20 => seawall::invalidate_tag(id % 16).await,
        20..80 => cache().put(&id, (id, version)).await,
        80..140 => cache().expire(&id).await,
        _ => cache().invalidate(&id).await,
    }
    .unwrap();
    FLOORS[id].store(version, SeqCst);
}

#[tokio::main(flavor = "current_thread")]
async fn work(thread: usize) {
    let mut random = fastrand::Rng::with_seed(thread as u64);
    for _ in 0..20_000 {
        let id = if random.bool() { random.usize(..4) } else { random.usize(..KEYS) };
        // Each row has one writer, since `put` does not order them.
        if id % WRITERS == thread && random.bool() {
            write(id, random.u8(..)).await;
        }
        let floor = FLOORS[id].load(SeqCst);
        let (of, version) =
            if random.bool() { get(id).await } else { derived(id, random.u8(..3)).await };
        assert!(of == id && version >= floor, "row {id} gave {of} at {version}, below {floor}");
    }
}

/// With the feature `redis`, nothing is stored before `init`.
fn init() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let config = seawall::Config::new().mode(seawall::Mode::Memory);
        tokio::runtime::Runtime::new().unwrap().block_on(seawall::init(config)).unwrap();
    });
}

#[test]
fn no_thread_sees_a_value_from_before_a_finished_invalidation() {
    init();
    thread::scope(|threads| (0..6).for_each(|index| drop(threads.spawn(move || work(index)))));
    let stats = cache().stats();
    assert!(stats.entries <= CAPACITY);
    assert!(stats.fenced_stores > 0 && stats.local_hits > 0 && stats.coalesced > 0, "{stats:?}");
}

/// Its `Drop` takes the locks that an eviction holds.
#[derive(Clone)]
struct Watcher;

impl Drop for Watcher {
    fn drop(&mut self) {
        watchers().stats();
    }
}

#[cached(ttl = "1h", capacity = 10, local_only, handle = watchers)]
async fn watcher(_id: u32) -> Watcher {
    Watcher
}

#[test]
fn a_value_is_dropped_outside_every_lock() {
    init();
    let (done, is_done) = std::sync::mpsc::channel();
    thread::spawn(move || {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            for id in 0..1_000 {
                watcher(id).await;
                watchers().put(&(id + 5_000), Watcher).await.unwrap();
            }
        });
        done.send(watchers().stats().entries)
    });
    assert_eq!(is_done.recv_timeout(Duration::from_secs(60)), Ok(10));
}

/// The values that are alive, as the number of this `Arc`'s other owners.
fn alive(counter: &Arc<()>) -> usize {
    Arc::strong_count(counter) - 1
}

#[test]
fn threads_that_store_large_values_keep_only_what_fits() {
    const SIZE: usize = 4 << 20;
    #[cached(
        ttl = "1h",
        capacity = 8 * SIZE as u64,
        weigher = |it| it.1.len() as u32,
        local_only,
        skip(counter),
        handle = large,
    )]
    async fn get(counter: &Arc<()>, _id: u32) -> Arc<(Arc<()>, Vec<u8>)> {
        Arc::new((Arc::clone(counter), vec![0; SIZE]))
    }
    init();
    let (counter, runtime) = (Arc::new(()), tokio::runtime::Runtime::new().unwrap());
    let store_and_read = async |thread: u32| {
        for step in 0..2_000 {
            get(&counter, thread * 1_000 + step / 50).await;
            // Each thread may hold one that it has loaded, one that it evicts and one that it reads.
            assert!(alive(&counter) <= 8 + 3 * 8);
        }
    };
    thread::scope(|threads| {
        for index in 0..8 {
            let (runtime, store_and_read) = (&runtime, &store_and_read);
            threads.spawn(move || runtime.block_on(store_and_read(index)));
        }
    });
    assert_eq!(alive(&counter), 8);
    runtime.block_on(large().clear()).unwrap();
    assert_eq!(alive(&counter), 0);
}

#[test]
fn expired_values_are_dropped_after_their_runtime_has_ended() {
    #[cached(ttl = "1s", local_only, skip(counter))]
    async fn get(counter: &Arc<()>, _id: u32) -> Arc<()> {
        Arc::clone(counter)
    }
    init();
    let counter = Arc::new(());
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        for id in 0..1_000 {
            get(&counter, id).await;
        }
    });
    let deadline = Instant::now() + Duration::from_secs(30);
    while alive(&counter) > 0 && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(20));
    }
    assert_eq!(alive(&counter), 0);
}

/// Its `Clone` waits for a lock, as a snapshot of shared state does.
struct Snapshot(Arc<(parking_lot::Mutex<()>, AtomicU64)>);

impl Clone for Snapshot {
    fn clone(&self) -> Self {
        let (lock, clones_begun) = &*self.0;
        clones_begun.fetch_add(1, SeqCst);
        drop(lock.lock());
        Self(Arc::clone(&self.0))
    }
}

#[test]
fn an_invalidation_does_not_wait_for_a_clone() {
    #[cached(ttl = "1h", local_only, skip(shared), handle = snapshots)]
    async fn get(shared: &Arc<(parking_lot::Mutex<()>, AtomicU64)>) -> Snapshot {
        Snapshot(Arc::clone(shared))
    }
    init();
    let (shared, runtime) = (Arc::default(), tokio::runtime::Runtime::new().unwrap());
    let (is_hot, (done, is_done)) = (Barrier::new(2), std::sync::mpsc::channel());
    thread::scope(|threads| {
        threads.spawn(|| {
            (0..1_000).for_each(|_| drop(runtime.block_on(get(&shared))));
            is_hot.wait();
            // The other thread takes the lock between the two.
            is_hot.wait();
            runtime.block_on(get(&shared));
        });
        is_hot.wait();
        let (held, clones_begun) = (shared.0.lock(), shared.1.load(SeqCst));
        is_hot.wait();
        while shared.1.load(SeqCst) == clones_begun {
            thread::yield_now();
        }
        threads.spawn(|| done.send(runtime.block_on(snapshots().invalidate(&())).is_ok()));
        assert_eq!(is_done.recv_timeout(Duration::from_secs(20)), Ok(true));
        drop(held);
    });
    assert_eq!(Arc::strong_count(&shared), 1, "the reader let the old entry go");
}
