//! Reads under `idle` keep an entry in a backend that is slow, or that fails for a while.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use seawall::testing::Process;
use seawall::{Config, Mode, cached};
use tokio::time::{Instant, sleep};

use crate::link::{Health, Link};
use crate::masters::Masters;

async fn start(link: &Link, mode: Mode, seed: u64) -> Process {
    let config = Config::new().backend(link.clone()).mode(mode);
    Process::start(config.into_settings().unwrap(), seed).await.unwrap()
}

/// An extension takes about as long as the share of `idle` that a read stands for, so the next
/// one is always due.
#[tokio::test(start_paused = true)]
async fn extensions_that_follow_each_other_keep_an_entry() {
    #[cached(ttl = "1h", idle = "100ms", tags = ["all"], skip(loads))]
    async fn get(loads: &AtomicUsize) -> usize {
        loads.fetch_add(1, SeqCst)
    }
    for (mode, processes) in [(Mode::Redis, 1), (Mode::Redis, 3), (Mode::Tiered, 3)] {
        let (store, loads, began) = (Masters::default(), AtomicUsize::new(0), Instant::now());
        // The processes stop one by one, so each has to take over from another.
        let read_in_process = async |seed| {
            let process = start(&Link::new(&store, 1.0, seed), mode, seed).await;
            let reader = async |_| {
                while began.elapsed() < Duration::from_secs(3 * seed) {
                    get(&loads).await;
                    sleep(Duration::from_millis(1)).await;
                }
            };
            process.run(join_all((0..4).map(reader))).await;
        };
        join_all((1..=processes).map(read_in_process)).await;
        assert_eq!(loads.into_inner(), 1, "{processes} in {mode:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_counts_if_the_backend_is_back_before_the_entry_ends() {
    #[cached(ttl = "1h", idle = "1s", skip(answer))]
    async fn get(answer: &'static str) -> String {
        answer.to_owned()
    }
    let link = Link::new(&Masters::default(), 1.0, 0);
    let (reader, peer) = (start(&link, Mode::Tiered, 0).await, start(&link, Mode::Redis, 1).await);
    reader.run(get("first")).await;
    sleep(Duration::from_millis(300)).await;
    link.set_health(Health::Refusing);
    reader.run(get("second")).await;
    sleep(Duration::from_millis(700)).await;
    link.set_health(Health::Good);
    sleep(Duration::from_millis(280)).await;
    assert_eq!(peer.run(get("third")).await, "first");
}
