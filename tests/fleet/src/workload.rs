//! Random operations, and the accidents that strike them.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::caches::{self, CACHES, ROWS, cache_of, siblings};
use crate::client::{Client, Mix, Planned};
use crate::history::{
    Answer, Event, Invalidation, KINDS, ROWS_PER_CACHE, Reach, Span, Value, exists_at,
};

/// Far longer than any chain of leases and loads.
const STUCK_AFTER: Duration = Duration::from_secs(60);

impl Client {
    /// A pause, and one random operation.
    pub async fn step(&self) {
        sleep(self.up_to_millis(60)).await;
        let in_use: Vec<_> =
            (0..CACHES).filter(|cache| self.mix.caches >> cache & 1 == 1).collect();
        let row = in_use[self.below(in_use.len())] * ROWS_PER_CACHE + self.below(ROWS_PER_CACHE);
        if self.happens(self.mix.refreshes) {
            self.bearing_accidents(row, self.refresh(row)).await;
        } else if !self.happens(self.mix.writes) {
            self.bearing_accidents(row, self.read(row)).await;
        } else if self.world.begin_write(row).await {
            self.bearing_accidents(row, self.write(row)).await;
            self.world.end_write(row).await;
        }
    }

    /// Reads every row and every derived value, with nothing cancelled.
    pub async fn read_all(&self) {
        let calm = Self { mix: Mix { writes: 0, accidents: 0, ..self.mix }, ..self.clone() };
        for row in (0..ROWS).filter(|row| self.mix.caches >> (row / ROWS_PER_CACHE) & 1 == 1) {
            for kind in KINDS {
                calm.bearing_accidents(row, calm.peek_derived(kind, row)).await;
            }
            calm.bearing_accidents(row, calm.peek(row)).await;
            calm.bearing_accidents(row, calm.get(row)).await;
        }
    }

    async fn bearing_accidents(&self, row: usize, operation: impl Future<Output = ()>) {
        let operation = AssertUnwindSafe(Box::pin(operation)).catch_unwind();
        if let Some(Err(panic)) = self.unless_cancelled(row, operation).await {
            assert!(panic.is::<Planned>(), "the library panicked");
        }
    }

    pub(crate) async fn unless_cancelled<F: Future>(
        &self,
        row: usize,
        call: F,
    ) -> Option<F::Output> {
        let cancels = self.happens(self.mix.accidents);
        let longest = if self.happens(30) { 300 } else { 30 };
        let patience = if cancels { self.up_to_millis(longest) } else { STUCK_AFTER };
        let began = self.world.now();
        let output = timeout(patience, call).await.ok();
        if output.is_none() {
            let span = Span { began, ended: self.world.now() };
            for row in siblings(row) {
                self.world.record(Event::GaveUp { row, span, stuck: !cancels });
            }
        }
        output
    }

    pub(crate) async fn read(&self, row: usize) {
        if self.happens(self.mix.derived) {
            let kind = KINDS[self.below(KINDS.len())];
            return match self.happens(25) {
                true => self.peek_derived(kind, row).await,
                false => self.get_derived(kind, row).await,
            };
        }
        let has_filter = cache_of(self, row).policy().bloom.is_some();
        match self.below(20) {
            0..12 => self.get(row).await,
            12..16 => self.peek(row).await,
            16 if has_filter => self.rebuild_filter(row).await,
            _ => self.get_many(row).await,
        }
    }

    /// One that succeeds must act as an invalidation of what the row was before.
    pub(crate) async fn refresh(&self, row: usize) {
        let rows: Vec<_> = siblings(row).filter(|it| *it == row || self.happens(15)).collect();
        let (began, floors, answers) =
            (self.world.now(), self.world.versions().await, Mutex::new(Vec::new()));
        let _noted = self.on_exit(|span, _| {
            let (process, span, answers) = (self.process, Span { began, ..span }, answers.lock());
            let events = rows.iter().enumerate().flat_map(|(place, &row)| {
                let (floor, answer) = (floors[row], answers.get(place).copied());
                let invalidation = answer.map(|(_, confirmed)| {
                    Event::Invalidation(Invalidation {
                        process,
                        row,
                        span,
                        floor,
                        reach: Reach::Removes,
                        confirmed,
                    })
                });
                [Event::Refresh { row, span, floor, answer: answer.map(|it| it.0) }]
                    .into_iter()
                    .chain(invalidation)
            });
            events.collect()
        });
        let values = match rows[..] {
            [_] => seawall::refresh(caches::get(self, row)).await.map(|value| vec![value]),
            _ => seawall::refresh(caches::get_many(self, &rows))
                .await
                .map(|values| rows.iter().map(|row| values.get(row).copied()).collect()),
        };
        let confirmed = cache_of(self, row).stats().pending_invalidations == 0;
        let versions = self.world.versions().await;
        let answer = |(value, row): (Option<Value>, &usize)| {
            (value.map_or(Answer::Absent(versions[*row]), Answer::Value), confirmed)
        };
        answers.lock().extend(values.into_iter().flatten().zip(&rows).map(answer));
    }

    async fn rebuild_filter(&self, row: usize) {
        let existing = async {
            let versions = self.world.versions().await;
            sleep(self.up_to_millis(200)).await;
            let rows = siblings(row).filter(move |row| exists_at(versions[*row]));
            stream::iter(rows.map(Ok::<_, Infallible>))
        };
        // One that fails leaves the filter as it was, which the reads check.
        let _ = cache_of(self, row).rebuild_bloom(|| stream::once(existing).flatten()).await;
    }
}
