//! Writes whose commit Seawall doesn't see: it comes after the function has returned, or the function
//! is cut off.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use tokio::time::{sleep, timeout};

use crate::caches::{self, DbConn, cache_of, siblings};
use crate::client::{Client, Open};
use crate::history::{Event, Invalidation, Reach, Span};

impl Client {
    /// Nothing tells whether the backend took it.
    fn unconfirmed(&self, row: usize, span: Span, floor: u64, reach: Reach) -> Event {
        let process = self.process;
        Event::Invalidation(Invalidation { process, row, span, floor, reach, confirmed: false })
    }

    /// A transaction that is not wrapped in `seawall::transaction`.
    pub(crate) async fn commit_late(&self, row: usize) {
        let floor = AtomicU64::new(0);
        let _noted = self
            .on_exit(|span, _| vec![self.unconfirmed(row, span, floor.load(Relaxed), Reach::Held)]);
        if caches::update(self, &mut DbConn, row).await.is_err() {
            return;
        }
        sleep(self.up_to_millis(if self.happens(20) { 1_600 } else { 200 })).await;
        if cache_of(self, row).name() == "connected" {
            Self { transaction: Some(Open { written: Some(row) }), ..self.clone() }.get(row).await;
        }
        if self.happens(70) {
            floor.store(self.world.commit(row).await, Relaxed);
        }
    }

    /// A write with `key_from`, whose caller often leaves after the commit.
    pub(crate) async fn insert(&self, row: usize) {
        let (floor, has_key) = (AtomicU64::new(0), AtomicBool::new(false));
        let _noted = self.on_exit(|span, _| match has_key.load(Relaxed) {
            true => vec![self.unconfirmed(row, span, floor.load(Relaxed), Reach::Removes)],
            false => {
                let floor_of = |it| if it == row { floor.load(Relaxed) } else { 0 };
                let of = |it| self.unconfirmed(it, span, floor_of(it), Reach::Absences);
                siblings(row).map(of).collect()
            }
        });
        let write = caches::insert(async {
            floor.store(self.world.commit(row).await, Relaxed);
            let _ = self.work().await;
            has_key.store(true, Relaxed);
            row
        });
        let _ = timeout(self.up_to_millis(20), write).await;
    }
}
