//! Steady calls from two processes, for the tests that break Redis underneath them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use seawall::{BreakerState, Mode, cached};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::support::{Db, Process, Row, ms, on_redis, row, secs, start, until};

#[cached(name = "row", ttl = "1h", local_ttl = "1h", max_loads = 4, skip(db), handle = cache)]
pub async fn get(db: &Db, id: u64) -> Row {
    let row = db.read(id).await;
    tokio::task::yield_now().await;
    row
}

/// Rows that the steady calls leave to the test.
const WRITTEN: std::ops::Range<u64> = 0..10;

pub struct Traffic {
    pub db: Db,
    /// It has two tiers.
    pub writer: Process,
    /// It has Redis alone, so that each of its calls meets the fault.
    pub reader: Process,
    calls: Arc<AtomicU64>,
    callers: JoinSet<()>,
}

impl Traffic {
    pub async fn start(url: String) -> Self {
        let config = on_redis(url).lease(secs(1));
        let mut traffic = Self {
            db: Db::new(),
            writer: start(config.clone()).await,
            reader: start(config.mode(Mode::Redis)).await,
            calls: Arc::default(),
            callers: JoinSet::new(),
        };
        for (process, seed) in [&traffic.writer, &traffic.reader].repeat(4).into_iter().zip(0..) {
            let (db, calls) = (traffic.db.clone(), traffic.calls.clone());
            traffic.callers.spawn(process.run(async move {
                let mut random = fastrand::Rng::with_seed(seed);
                loop {
                    let id = random.u64(WRITTEN.end..1_000);
                    // The simulation checks the exact bound, on a paused clock.
                    let answer = timeout(secs(5), get(&db, id)).await.expect("the call is stuck");
                    assert_eq!(answer, if id < 100 { row("old") } else { Ok(None) });
                    calls.fetch_add(1, SeqCst);
                    sleep(ms(2)).await;
                }
            }));
        }
        traffic.expect_recovery("old").await;
        traffic
    }

    pub async fn flow(&mut self) {
        let goal = self.calls.load(SeqCst) + 200;
        until(async || {
            assert!(self.callers.try_join_next().is_none(), "a call failed");
            self.calls.load(SeqCst) >= goal
        })
        .await;
    }

    /// Redis may refuse the invalidations, but the writer sees its own writes at once.
    pub async fn write(&self, text: &str) {
        for id in WRITTEN {
            self.db.set(id, text);
            let _ = self.writer.run(cache().invalidate(&id)).await;
            assert_eq!(self.writer.run(get(&self.db, id)).await, row(text));
        }
    }

    /// Every invalidation arrives, and Redis serves hits again.
    pub async fn expect_recovery(&mut self, text: &str) {
        until(async || {
            let stats = self.writer.enter(|| cache().stats());
            stats.pending_invalidations == 0 && stats.backend_breaker == BreakerState::Closed
        })
        .await;
        for id in WRITTEN {
            until(async || {
                assert_eq!(self.reader.run(get(&self.db, id)).await, row(text));
                self.reader.run(cache().peek(&id)).await.is_some()
            })
            .await;
        }
        self.flow().await;
        assert!(self.db.peak() <= 2 * 4, "each process keeps to `max_loads`");
    }
}
