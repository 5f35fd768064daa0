//! Rows that change with no invalidation, behind one cache that is audited and one that is not.

use std::time::Duration;

use seawall::{Cache, cached};
use serde::Serialize;
use sqlx::{SqliteConnection, query_as, query_scalar, raw_sql};
use tokio::sync::Mutex;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::Probe;
use crate::error::Result;

/// So each row is read up to 100 times a second, and an audit of 1% looks at it about once.
const ROUND: Duration = Duration::from_millis(10);
const LONGEST: Duration = Duration::from_secs(20);
/// The reading goes on for this long after the last wrong answer, to show that they stay right.
const AFTERMATH: Duration = Duration::from_millis(500);

/// A temporary copy of some shops, which only its connection sees. So no real shop is changed, and
/// no trigger tells the outbox.
struct Rows(Mutex<SqliteConnection>);

impl Rows {
    async fn copy(probe: &Probe) -> Result<Self> {
        let mut connection = probe.db.pool.acquire().await?.detach();
        let copy = "CREATE TEMP TABLE copied AS SELECT id, coupons FROM shops ORDER BY id LIMIT 30";
        raw_sql(copy).execute(&mut connection).await?;
        Ok(Self(connection.into()))
    }

    async fn change_a_third(&self) -> Result<()> {
        let change = raw_sql("UPDATE copied SET coupons = coupons + 1 WHERE rowid % 3 = 1");
        change.execute(&mut *self.0.lock().await).await?;
        Ok(())
    }

    async fn all(&self) -> Result<Vec<(i64, i64)>> {
        let query = query_as("SELECT id, coupons FROM copied");
        Ok(query.fetch_all(&mut *self.0.lock().await).await?)
    }

    async fn coupons(&self, id: i64) -> Result<i64> {
        let query = query_scalar("SELECT coupons FROM copied WHERE id = ?").bind(id);
        Ok(query.fetch_one(&mut *self.0.lock().await).await?)
    }
}

#[cached(name = "shop.lab.audit.on", ttl = "1h", skip(rows), handle = audited_cache)]
async fn audited(rows: &Rows, id: i64) -> Result<i64> {
    rows.coupons(id).await
}

#[cached(name = "shop.lab.audit.off", ttl = "1h", audit = false, skip(rows), handle = trusted_cache)]
async fn trusted(rows: &Rows, id: i64) -> Result<i64> {
    rows.coupons(id).await
}

/// Without the audit, and with it.
pub fn caches() -> [&'static Cache<i64, i64>; 2] {
    [trusted_cache(), audited_cache()]
}

/// What one of the caches answered since the write.
#[derive(Default, Serialize)]
struct Answers {
    rows: usize,
    calls: usize,
    wrong_at_first: usize,
    wrong_at_last: usize,
    audited: u64,
    mismatches: u64,
    duration_ms: u128,
    /// The millisecond of each round in which the number of wrong rows changed, and that number.
    timeline: Vec<(u128, usize)>,
}

impl Answers {
    async fn read_all<F: Future<Output = Result<i64>>>(
        &mut self,
        probe: &Probe,
        truth: &[(i64, i64)],
        written_at: Instant,
        read: impl Fn(i64) -> F,
    ) -> Result<()> {
        let mut wrong = 0;
        for &(id, coupons) in truth {
            wrong += usize::from(read(id).await? != coupons);
            probe.count_call();
        }
        self.duration_ms = written_at.elapsed().as_millis();
        if self.timeline.is_empty() {
            (self.rows, self.wrong_at_first, self.timeline) =
                (truth.len(), wrong, vec![(0, wrong)]);
        } else if wrong != self.wrong_at_last {
            self.timeline.push((self.duration_ms, wrong));
        }
        self.calls += truth.len();
        self.wrong_at_last = wrong;
        Ok(())
    }
}

#[derive(Serialize)]
pub struct Comparison {
    without: Answers,
    with: Answers,
}

/// Both caches are read in the same rounds, until the audited one is right or the time is up.
pub async fn compare(probe: &Probe) -> Result<Comparison> {
    let rows = &Rows::copy(probe).await?;
    for cache in caches() {
        cache.clear().await?;
    }
    for (id, _) in rows.all().await? {
        trusted(rows, id).await?;
        audited(rows, id).await?;
    }
    let before = caches().map(Cache::stats);
    rows.change_a_third().await?;
    let (truth, written_at) = (rows.all().await?, Instant::now());

    let (mut without, mut with) = (Answers::default(), Answers::default());
    let (mut rounds, mut last_wrong_at) = (interval(ROUND), written_at);
    rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        rounds.tick().await;
        without.read_all(probe, &truth, written_at, |id| trusted(rows, id)).await?;
        with.read_all(probe, &truth, written_at, |id| audited(rows, id)).await?;
        if with.wrong_at_last > 0 {
            last_wrong_at = Instant::now();
        }
        if last_wrong_at.elapsed() > AFTERMATH || written_at.elapsed() > LONGEST {
            break;
        }
    }
    for ((answers, cache), before) in
        [&mut without, &mut with].into_iter().zip(caches()).zip(before)
    {
        answers.audited = cache.stats().audited - before.audited;
        answers.mismatches = cache.stats().audit_mismatches - before.audit_mismatches;
    }
    Ok(Comparison { without, with })
}
