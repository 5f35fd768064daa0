//! The local tier's races on real threads: hits, inserts, evictions and every kind of invalidation.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;

use seawall::cached;

const KEYS: usize = 400;
/// Above the size up to which eviction is immediate, and below the number of keys.
const CAPACITY: u64 = 300;
const WRITERS: usize = 2;

/// Each row's version, and the highest whose invalidation has returned.
static VERSIONS: [AtomicU64; KEYS] = [const { AtomicU64::new(0) }; KEYS];
static FLOORS: [AtomicU64; KEYS] = [const { AtomicU64::new(0) }; KEYS];

#[cached(ttl = "1h", capacity = CAPACITY, tags = [id % 16], handle = cache)]
async fn get(id: usize) -> (usize, u64) {
    let version = VERSIONS[id].load(SeqCst);
    thread::yield_now();
    (id, version)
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
        let (of, version) = get(id).await;
        assert!(of == id && version >= floor, "row {id} gave {of} at {version}, below {floor}");
    }
}

#[test]
fn no_thread_sees_a_value_from_before_a_finished_invalidation() {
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
    assert_eq!(is_done.recv_timeout(std::time::Duration::from_secs(60)), Ok(10));
}
