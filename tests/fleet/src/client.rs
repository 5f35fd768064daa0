//! One caller of the fleet: its process, its dice, and the bodies that its calls run.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fastrand::Rng;
use parking_lot::Mutex;
use seawall::Cache;
use tokio::time::sleep;

use crate::history::{Event, Kind, Load, Span, Value, exists_at};
use crate::policies::Lifetimes;

/// The clock, the database and the history, which all processes share.
#[async_trait]
pub trait Surroundings: Send + Sync {
    fn now(&self) -> Duration;
    fn record(&self, event: Event);

    fn has_several_masters(&self) -> bool {
        false
    }

    async fn versions(&self) -> Vec<u64>;
    /// False if another writer has the row. `put` needs writers in turn.
    async fn begin_write(&self, row: usize) -> bool;
    /// Raises the row's version.
    async fn commit(&self, row: usize) -> u64;
    async fn end_write(&self, row: usize);
}

/// Chances, in percent.
#[derive(Clone, Copy, Debug)]
pub struct Mix {
    pub writes: u8,
    /// Of each: a cancelled call, a failed body and a panic.
    pub accidents: u8,
    /// That an operation outside a transaction is a `refresh`.
    pub refreshes: u8,
    /// That a read is of a derived value.
    pub derived: u8,
    /// The caches in use, one bit for each. With few, calls meet more often.
    pub caches: u16,
}

#[derive(Debug)]
pub struct Failed;

/// The payload of the panics that the workload makes on purpose.
pub(crate) struct Planned;

/// A transaction, as its own queries see it.
#[derive(Clone, Copy)]
pub struct Open {
    /// The row that it has written and not committed.
    pub(crate) written: Option<usize>,
}

#[derive(Clone)]
pub struct Client {
    pub process: u32,
    /// Its process keeps no copies, so that a `peek` shows what the backend serves.
    pub sees_backend: bool,
    /// The one cache whose `version` differs among the processes.
    pub versioned: Cache<usize, Option<Value>>,
    /// `None` outside a transaction.
    pub transaction: Option<Open>,
    pub mix: Mix,
    pub world: Arc<dyn Surroundings>,
    pub random: Arc<Mutex<Rng>>,
}

/// Records events when it is dropped, so also for a call that is cancelled.
pub(crate) struct OnExit<'a, F: FnMut(Span, bool) -> Vec<Event>> {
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
    pub fn end(mut self, succeeded: bool) {
        self.succeeded = succeeded;
    }
}

impl Client {
    pub(crate) fn below(&self, bound: usize) -> usize {
        self.random.lock().usize(..bound)
    }

    pub(crate) fn happens(&self, percent: u8) -> bool {
        self.below(100) < percent.into()
    }

    pub(crate) fn up_to_millis(&self, most: usize) -> Duration {
        Duration::from_millis(self.below(most + 1) as u64)
    }

    pub(crate) fn on_exit<F: FnMut(Span, bool) -> Vec<Event>>(&self, events: F) -> OnExit<'_, F> {
        OnExit { world: &*self.world, began: self.world.now(), succeeded: false, events }
    }

    pub(crate) fn value(&self, row: usize, version: u64) -> Option<Value> {
        let (made_at, is_from_transaction) = (self.world.now(), self.transaction.is_some());
        let value = Value { row, version, made_at, is_from_transaction, is_put: false };
        exists_at(version).then_some(value)
    }

    /// The slow and fallible part of a body.
    pub(crate) async fn work(&self) -> Result<(), Failed> {
        sleep(self.up_to_millis(if self.happens(20) { 300 } else { 20 })).await;
        if self.happens(self.mix.accidents) {
            std::panic::resume_unwind(Box::new(Planned));
        }
        if self.happens(self.mix.accidents) { Err(Failed) } else { Ok(()) }
    }

    /// `None` in a transaction, whose loads are its own, and so no rivals of others.
    fn as_load(&self, row: usize, span: Span, succeeded: bool) -> Option<Load> {
        let (process, release) = (self.process, self.versioned.policy().version);
        self.transaction.is_none().then_some(Load { process, release, row, span, succeeded })
    }

    /// Only `idle` needs to know of every call, those inside a load too.
    pub(crate) fn note_call(
        &self,
        mut rows: Vec<usize>,
    ) -> OnExit<'_, impl FnMut(Span, bool) -> Vec<Event>> {
        rows.retain(|row| Lifetimes::of_row(*row).idle.is_some());
        self.on_exit(move |span, ok| {
            let counts = ok && self.transaction.is_none();
            rows.iter().map(|&row| Event::Call { row, span, counts }).collect()
        })
    }

    pub(crate) fn note_derived_load(
        &self,
        kind: Kind,
        rows: Vec<usize>,
    ) -> OnExit<'_, impl FnMut(Span, bool) -> Vec<Event>> {
        self.on_exit(move |span, ok| {
            let loads = rows.iter().filter_map(|&row| self.as_load(row, span, ok));
            loads.map(|load| Event::DerivedLoad(kind, load)).collect()
        })
    }

    pub(crate) async fn load(&self, rows: &[usize]) -> Result<HashMap<usize, Value>, Failed> {
        let load = self.on_exit(|span, succeeded| {
            rows.iter()
                .filter_map(|&row| self.as_load(row, span, succeeded))
                .map(Event::Load)
                .collect()
        });
        let mut versions = self.world.versions().await;
        if let Some(row) = self.transaction.and_then(|open| open.written) {
            versions[row] += 1;
        }
        self.work().await?;
        for tag in rows.iter().filter_map(|row| crate::history::late_tag(*row)) {
            seawall::depends_on(tag).await;
        }
        load.end(true);
        Ok(rows.iter().filter_map(|&row| Some((row, self.value(row, versions[row])?))).collect())
    }

    pub(crate) async fn load_one(&self, row: usize) -> Result<Option<Value>, Failed> {
        Ok(self.load(&[row]).await?.remove(&row))
    }
}
