//! Random reads and writes, which note what they saw.

use std::collections::HashMap;
use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fastrand::Rng;
use futures_util::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::caches::{self, ROWS, cache_of, has_tags, siblings};
use crate::history::{Answer, Event, Invalidation, Load, Read, Span, Value, exists_at};

/// Far longer than any chain of leases and loads.
const STUCK_AFTER: Duration = Duration::from_secs(30);

/// The clock, the database and the history, which all processes share.
#[async_trait]
pub trait Surroundings: Send + Sync {
    fn now(&self) -> Duration;
    fn record(&self, event: Event);
    async fn versions(&self) -> Vec<u64>;
    /// Raises the row's version, unless another writer has the row. `put` needs writers in turn.
    async fn begin_write(&self, row: usize) -> Option<u64>;
    async fn end_write(&self, row: usize);
}

/// Chances, in percent.
#[derive(Clone, Copy, Debug)]
pub struct Mix {
    pub writes: u8,
    /// Of each: a cancelled call, a failed body and a panic.
    pub accidents: u8,
}

#[derive(Debug)]
pub struct Failed;

/// The payload of the panics that the workload makes on purpose.
struct Planned;

#[derive(Clone)]
pub struct Client {
    pub process: u32,
    /// Its process keeps no copies, so that a `peek` shows what the backend serves.
    pub sees_backend: bool,
    pub mix: Mix,
    pub world: Arc<dyn Surroundings>,
    pub random: Arc<Mutex<Rng>>,
}

/// Records events when it is dropped, so also for a call that is cancelled.
struct OnExit<'a, F: FnMut(Span, bool) -> Vec<Event>> {
    world: &'a dyn Surroundings,
    began: Duration,
    succeeded: bool,
    events: F,
}

impl<F: FnMut(Span, bool) -> Vec<Event>> Drop for OnExit<'_, F> {
    fn drop(&mut self) {
        let span = Span { began: self.began, ended: self.world.now() };
        (self.events)(span, self.succeeded).into_iter().for_each(|it| self.world.record(it));
    }
}

impl<F: FnMut(Span, bool) -> Vec<Event>> OnExit<'_, F> {
    fn end(mut self, succeeded: bool) {
        self.succeeded = succeeded;
    }
}

impl Client {
    fn below(&self, bound: usize) -> usize {
        self.random.lock().usize(..bound)
    }

    fn happens(&self, percent: u8) -> bool {
        self.below(100) < percent.into()
    }

    fn up_to_millis(&self, most: usize) -> Duration {
        Duration::from_millis(self.below(most + 1) as u64)
    }

    fn on_exit<F: FnMut(Span, bool) -> Vec<Event>>(&self, events: F) -> OnExit<'_, F> {
        OnExit { world: &*self.world, began: self.world.now(), succeeded: false, events }
    }

    fn value(&self, row: usize, version: u64) -> Option<Value> {
        exists_at(version).then(|| Value { row, version, made_at: self.world.now() })
    }

    /// The slow and fallible part of a body.
    pub(crate) async fn work(&self) -> Result<(), Failed> {
        sleep(self.up_to_millis(if self.happens(20) { 300 } else { 20 })).await;
        if self.happens(self.mix.accidents) {
            std::panic::resume_unwind(Box::new(Planned));
        }
        if self.happens(self.mix.accidents) { Err(Failed) } else { Ok(()) }
    }

    pub(crate) async fn load(&self, rows: &[usize]) -> Result<HashMap<usize, Value>, Failed> {
        let process = self.process;
        let load = self.on_exit(|span, succeeded| {
            rows.iter().map(|&row| Event::Load(Load { process, row, span, succeeded })).collect()
        });
        let versions = self.world.versions().await;
        self.work().await?;
        load.end(true);
        Ok(rows.iter().filter_map(|&row| Some((row, self.value(row, versions[row])?))).collect())
    }

    pub(crate) async fn load_one(&self, row: usize) -> Result<Option<Value>, Failed> {
        Ok(self.load(&[row]).await?.remove(&row))
    }

    /// A pause, and one random operation.
    pub async fn step(&self) {
        sleep(self.up_to_millis(60)).await;
        let row = self.below(ROWS);
        if !self.happens(self.mix.writes) {
            self.bearing_accidents(row, self.read(row)).await;
        } else if let Some(version) = self.world.begin_write(row).await {
            self.bearing_accidents(row, self.invalidate(row, version)).await;
            self.world.end_write(row).await;
        }
    }

    /// Reads every row, with nothing cancelled.
    pub async fn read_all(&self) {
        let calm = Self { mix: Mix { writes: 0, accidents: 0 }, ..self.clone() };
        for row in 0..ROWS {
            calm.bearing_accidents(row, calm.peek(row)).await;
            calm.bearing_accidents(row, calm.get(row)).await;
        }
    }

    async fn bearing_accidents(&self, row: usize, operation: impl Future<Output = ()>) {
        let cancels = self.happens(self.mix.accidents);
        let patience = if cancels { self.up_to_millis(30) } else { STUCK_AFTER };
        let began = self.world.now();
        match timeout(patience, AssertUnwindSafe(operation).catch_unwind()).await {
            Ok(Ok(())) => {}
            Ok(Err(panic)) => assert!(panic.is::<Planned>(), "the library panicked"),
            Err(_) => {
                let span = Span { began, ended: self.world.now() };
                for row in siblings(row) {
                    self.world.record(Event::GaveUp { row, span, stuck: !cancels });
                }
            }
        }
    }

    async fn read(&self, row: usize) {
        match self.below(20) {
            0..12 => self.get(row).await,
            12..16 => self.peek(row).await,
            16 if cache_of(row).policy().bloom.is_some() => self.rebuild_filter(row).await,
            _ => self.get_many(row).await,
        }
    }

    async fn get(&self, row: usize) {
        let began = self.world.now();
        if let Ok(value) = caches::get(self, row).await {
            self.note_read(row, began, value, false).await;
        }
    }

    async fn peek(&self, row: usize) {
        let began = self.world.now();
        if let Some(value) = cache_of(row).peek(&row).await {
            self.note_read(row, began, value, self.sees_backend).await;
        }
    }

    async fn get_many(&self, row: usize) {
        let mut rows: Vec<_> = siblings(row).filter(|it| *it == row || self.happens(60)).collect();
        self.random.lock().shuffle(&mut rows);
        let began = self.world.now();
        if let Ok(values) = caches::get_many(self, &rows).await {
            for row in rows {
                self.note_read(row, began, values.get(&row).copied(), false).await;
            }
        }
    }

    async fn note_read(
        &self,
        row: usize,
        began: Duration,
        seen: Option<Value>,
        from_backend: bool,
    ) {
        let span = Span { began, ended: self.world.now() };
        let answer = match seen {
            Some(value) => Answer::Value(value),
            None => Answer::Absent(self.world.versions().await[row]),
        };
        let read = Read { process: self.process, row, span, answer, from_backend };
        self.world.record(Event::Read(read));
    }

    async fn rebuild_filter(&self, row: usize) {
        let existing = async {
            let versions = self.world.versions().await;
            sleep(self.up_to_millis(200)).await;
            let rows = siblings(row).filter(move |row| exists_at(versions[*row]));
            stream::iter(rows.map(Ok::<_, Infallible>))
        };
        // One that fails leaves the filter as it was, which the reads check.
        let _ = cache_of(row).rebuild_bloom(|| stream::once(existing).flatten()).await;
    }

    async fn invalidate(&self, row: usize, version: u64) {
        let (cache, mut floors) = (cache_of(row), self.world.versions().await);
        let how = ["key", "key", "put", "put", "expire", "many", "clear", "tag", "attribute"];
        let how = match how[self.below(how.len())] {
            "tag" if !has_tags(row) => "key",
            "attribute" if cache.name() != "mutex" => "key",
            how => how,
        };
        let rows: Vec<_> = match how {
            "many" | "clear" => siblings(row).collect(),
            "tag" => (0..ROWS).filter(|it| has_tags(*it) && it % 2 == row % 2).collect(),
            _ => vec![row],
        };
        if how == "expire" && !cache.policy().max_stale.is_zero() {
            floors[row] = 0;
        }
        let process = self.process;
        let invalidation = self.on_exit(|span, confirmed| {
            let of =
                |&row: &usize| Invalidation { process, row, span, floor: floors[row], confirmed };
            rows.iter().map(of).map(Event::Invalidation).collect()
        });
        let confirmed = match how {
            "key" => cache.invalidate(&row).await.is_ok(),
            "put" => cache.put(&row, self.value(row, version)).await.is_ok(),
            "expire" => cache.expire(&row).await.is_ok(),
            "many" => cache.invalidate_many(siblings(row)).await.is_ok(),
            "clear" => cache.clear().await.is_ok(),
            "tag" => seawall::invalidate_tag(row % 2).await.is_ok(),
            // The attribute does not tell whether the backend took it.
            _ => caches::commit(self, row).map(|_| false).await,
        };
        invalidation.end(confirmed);
    }
}
