//! Makes an experiment's calls and queries, and measures them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::db::Db;
use crate::error::Result;
use crate::model::Shop;

#[derive(Default)]
struct Tally {
    reset_at: Option<Instant>,
    /// On tokio's clock, which may be simulated.
    queries_at: Vec<Instant>,
    running: u64,
    most_running: u64,
    latencies: Vec<Duration>,
    failed_calls: u64,
    has_query_failed: bool,
    is_broken: bool,
    delay: Option<Duration>,
}

#[derive(Serialize)]
pub struct Measures {
    pub calls: usize,
    pub failed_calls: u64,
    pub queries: usize,
    /// The most queries that began within any one second.
    pub peak_per_second: usize,
    pub peak_at_once: u64,
    pub p50_ms: f64,
    pub p99_ms: f64,
}

/// A drill's measures, with its queries over time.
#[derive(Serialize)]
pub struct Run {
    #[serde(flatten)]
    measures: Measures,
    duration_ms: u128,
    /// Each millisecond in which queries began, and their number.
    timeline: Vec<(u128, usize)>,
}

#[derive(Clone)]
pub struct Probe {
    pub db: Db,
    /// Counts every call, for whoever shows progress.
    calls: Arc<AtomicU64>,
    tally: Arc<Mutex<Tally>>,
}

impl Probe {
    pub fn new(db: &Db, calls: Arc<AtomicU64>) -> Self {
        Self { db: db.clone(), calls, tally: Arc::default() }
    }

    /// Forgets what the experiment's set-up did.
    pub fn reset(&self) {
        *self.tally.lock() = Tally { reset_at: Some(Instant::now()), ..Tally::default() };
    }

    pub fn break_database(&self, is_broken: bool) {
        self.tally.lock().is_broken = is_broken;
    }

    pub fn delay_queries(&self, delay: Duration) {
        self.tally.lock().delay = Some(delay);
    }

    pub fn has_query_failed(&self) -> bool {
        self.tally.lock().has_query_failed
    }

    pub async fn shop(&self, id: i64) -> Result<Option<Shop>> {
        Ok(self.shops(&[id]).await?.remove(&id))
    }

    pub async fn shops(&self, ids: &[i64]) -> Result<HashMap<i64, Shop>> {
        let query = {
            let mut tally = self.tally.lock();
            tally.queries_at.push(Instant::now());
            tally.running += 1;
            tally.most_running = tally.most_running.max(tally.running);
            match tally.is_broken {
                true => "SELECT * FROM a_table_that_is_gone WHERE id = ?",
                false => "SELECT * FROM shops WHERE id IN (SELECT value FROM json_each(?))",
            }
        };
        let delay = self.tally.lock().delay;
        if let Some(delay) = delay {
            tokio::time::sleep(delay).await;
        }
        let query = sqlx::query_as(query).bind(serde_json::json!(ids).to_string());
        let shops: sqlx::Result<Vec<Shop>> = query.fetch_all(&self.db.pool).await;
        let mut tally = self.tally.lock();
        tally.running = tally.running.saturating_sub(1);
        tally.has_query_failed |= shops.is_err();
        Ok(shops?.into_iter().map(|shop| (shop.id, shop)).collect())
    }

    pub fn count_call(&self) {
        self.calls.fetch_add(1, Relaxed);
    }

    pub async fn call<T>(&self, call: impl Future<Output = Result<T>>) -> Option<T> {
        let started = std::time::Instant::now();
        let outcome = call.await.ok();
        self.count_call();
        let mut tally = self.tally.lock();
        tally.latencies.push(started.elapsed());
        tally.failed_calls += u64::from(outcome.is_none());
        outcome
    }

    /// Makes `calls` calls, numbered from 0, from `callers` tasks that start together.
    pub async fn crowd<T: Send, F: Future<Output = Result<T>> + Send>(
        &self,
        callers: usize,
        calls: i64,
        call: impl Fn(Self, i64) -> F + Clone + Send + 'static,
    ) {
        let start = Arc::new(tokio::sync::Barrier::new(callers));
        let caller = |first| {
            let (probe, call, start) = (self.clone(), call.clone(), start.clone());
            async move {
                start.wait().await;
                for number in (first..calls).step_by(callers) {
                    probe.call(call(probe.clone(), number)).await;
                }
            }
        };
        (0..callers as i64).map(caller).collect::<JoinSet<_>>().join_all().await;
    }

    /// All since the last `reset`.
    pub fn run(&self) -> Run {
        let (measures, tally) = (self.measures(), self.tally.lock());
        let millis = |at: &Instant| (*at - tally.reset_at.unwrap_or(*at)).as_millis();
        let groups = tally.queries_at.chunk_by(|a, b| millis(a) == millis(b));
        let timeline = groups.map(|group| (millis(&group[0]), group.len())).collect();
        Run { measures, duration_ms: millis(&Instant::now()), timeline }
    }

    pub fn measures(&self) -> Measures {
        let mut tally = self.tally.lock();
        tally.latencies.sort_unstable();
        let Tally { queries_at, latencies, .. } = &*tally;
        let in_next_second = |(index, at): (usize, &Instant)| {
            queries_at[index..].partition_point(|later| *later < *at + Duration::from_secs(1))
        };
        let millis = |percent: usize| {
            latencies.get(latencies.len() * percent / 100).map_or(0.0, |it| it.as_secs_f64() * 1e3)
        };
        Measures {
            calls: latencies.len(),
            failed_calls: tally.failed_calls,
            queries: queries_at.len(),
            peak_per_second: queries_at.iter().enumerate().map(in_next_second).max().unwrap_or(0),
            peak_at_once: tally.most_running,
            p50_ms: millis(50),
            p99_ms: millis(99),
        }
    }
}
