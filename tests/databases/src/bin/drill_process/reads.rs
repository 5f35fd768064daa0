//! The cached queries, which nothing but the database invalidates, and their steady callers.

use std::time::Duration;

use seawall::cached;
use tokio::time::sleep;

use crate::database::{Db, Rows};
use crate::report::{ROWS, Read, Report, SHELVES, Span, now};
use crate::tell;

#[cached(name = "item", ttl = "1h", local_ttl = "1h")]
pub async fn item(db: &Db, id: i64) -> Rows {
    tell(Report::Load);
    db.rows("items", "id", id).await
}

/// Most of its hits are in Redis. Its keys are the same in every epoch, since they lack the `Db`.
#[cached(name = "shelf", ttl = "1h", local_ttl = "50ms", skip(db))]
async fn shelf(db: &Db, shelf: i64) -> Rows {
    tell(Report::Load);
    db.rows("stock", "shelf", shelf).await
}

pub async fn report(call: impl Future<Output = Rows>, own_write: Option<i64>) {
    let began = now();
    let rows = call.await;
    let span = Span::since(began);
    tell(match rows {
        Ok(rows) => Report::Read(Read { span, rows, own_write }),
        Err(error) => Report::FailedRead { span, error: error.to_string() },
    });
}

pub async fn read_rows(db: Db) {
    for id in (0..ROWS).cycle() {
        report(item(&db, id), None).await;
        sleep(Duration::from_millis(12)).await;
    }
}

pub async fn read_shelves(db: Db) {
    for number in (0..SHELVES).cycle() {
        report(shelf(&db, number), None).await;
        sleep(Duration::from_millis(30)).await;
    }
}

/// Nobody writes to the last shelf, so its reads are hits however slow this process is.
pub async fn report_hits(db: Db) {
    let mut before = (0, 0);
    loop {
        report(item(&db, ROWS - 1), None).await;
        report(shelf(&db, SHELVES - 1), None).await;
        let all = seawall::caches().iter().map(|cache| cache.stats()).collect::<Vec<_>>();
        let local: u64 = all.iter().map(|stats| stats.local_hits).sum();
        let in_redis: u64 = all.iter().map(|stats| stats.backend_hits).sum();
        tell(Report::Hits { local: local - before.0, in_redis: in_redis - before.1 });
        before = (local, in_redis);
        sleep(Duration::from_millis(100)).await;
    }
}
