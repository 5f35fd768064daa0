//! A call for many keys. Each key takes the single call's path; the batch only gathers the ones
//! that it must load into one run of the body.
//!
//! It loads and stores the keys that it owns before it waits for others', and owns none while it
//! waits, so overlapping batches can't deadlock.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, Hash};
use std::pin::pin;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use serde::Serialize;

use super::resolve::{Resolved, refuse, resolve};
use super::shape::{Errors, Shape};
use super::task::fail;
use super::{Cacheable, Function, failed};
use crate::engine::turn::{Patience, Request, Turn};
use crate::engine::{Attempt, Engine, Load};
use crate::entry::Entry;
use crate::error::Refusal;

/// More calls at once than this would spend their deadline queueing behind each other.
const AT_ONCE: usize = 1024;

pub enum BatchStep<O, K, R> {
    Done(O),
    Refused(R),
    /// Run the body on these keys, with `Batch::run`.
    Run(Vec<K>),
}

enum Stop<E> {
    Error(E),
    Refused(Refusal),
}

pub struct Batch<K, T, S: Shape> {
    engine: Arc<Engine>,
    shape: S,
    errors: Errors<S::Error>,
    patience: Patience,
    found: Vec<(K, T)>,
    open: Vec<(K, Request)>,
    owned: Vec<(K, Load)>,
    running: Option<(Vec<K>, Attempt)>,
}

impl<K, T, S, H> Batch<K, T, S>
where
    K: Serialize + Hash + Eq + Clone,
    T: Cacheable,
    S: Shape<Value = HashMap<K, T, H>>,
    H: BuildHasher + Default,
{
    pub(crate) fn new<'k>(
        function: &Function,
        keys: impl Iterator<Item = &'k K>,
        tags_of: impl Fn(&K) -> Vec<String>,
        (shape, errors): (S, Errors<S::Error>),
        refusable: bool,
    ) -> Self
    where
        K: 'k,
    {
        let engine = function.definition.engine();
        let mut batch = Self {
            patience: engine.patience(refusable),
            engine,
            shape,
            errors,
            found: Vec::new(),
            open: Vec::new(),
            owned: Vec::new(),
            running: None,
        };
        let mut seen = HashSet::new();
        for key in keys.filter(|key| seen.insert(*key)) {
            match function.lookup::<Option<T>, K>(key) {
                Ok(value) => batch.found.extend(value.map(|value| (key.clone(), value))),
                Err(miss) => match miss.request(&tags_of(key), refusable) {
                    Some(request) => batch.open.push((key.clone(), request)),
                    None => batch.owned.push((key.clone(), Load::alone(&miss.engine, &miss.rules))),
                },
            }
        }
        batch
    }

    /// Goes on until the call is over or the body is needed.
    pub async fn next<R>(
        &mut self,
        fallback: Option<impl Fn(Refusal) -> R>,
    ) -> BatchStep<S::Output, K, R> {
        loop {
            match self.advance().await {
                Ok(Some(keys)) => return BatchStep::Run(keys),
                Ok(None) => {
                    let found = self.found.drain(..).collect();
                    return BatchStep::Done(self.shape.join(Ok(found)));
                }
                Err(Stop::Error(error)) => return BatchStep::Done(self.shape.join(Err(error))),
                Err(Stop::Refused(refusal)) => {
                    if let Some(fallback) = &fallback {
                        return BatchStep::Refused(fallback(refusal));
                    }
                }
            }
        }
    }

    /// The keys to load, or `None` when every key is answered.
    async fn advance(&mut self) -> Result<Option<Vec<K>>, Stop<S::Error>> {
        loop {
            self.take_what_is_free().await?;
            if !self.owned.is_empty() {
                if let Some(keys) = self.admit().await? {
                    return Ok(Some(keys));
                }
            } else if self.open.is_empty() {
                return Ok(None);
            } else {
                self.wait_for_others().await?;
            }
        }
    }

    async fn take_what_is_free(&mut self) -> Result<(), Stop<S::Error>> {
        self.open.iter_mut().for_each(|(_, request)| request.returns_busy = true);
        let requests: Vec<_> = self.open.iter().map(|(_, request)| request).collect();
        let mut turns = Vec::with_capacity(requests.len());
        for group in requests.chunks(AT_ONCE) {
            turns.extend(join_all(group.iter().map(|request| self.engine.enter(request))).await);
        }
        self.settle(turns)
    }

    /// Waits until every key is answered, or until one falls to this batch.
    async fn wait_for_others(&mut self) -> Result<(), Stop<S::Error>> {
        self.open.iter_mut().for_each(|(_, request)| request.returns_busy = false);
        let mut turns: Vec<_> = self.open.iter().map(|_| Turn::Busy).collect();
        let (engine, mut waits) = (&self.engine, FuturesUnordered::new());
        for (index, (_, request)) in self.open.iter().enumerate() {
            waits.push(async move { (index, engine.enter(request).await) });
        }
        while let Some((index, turn)) = waits.next().await {
            turns[index] = turn;
            if let Turn::Load(_) = turns[index] {
                break;
            }
        }
        drop(waits);
        self.settle(turns)
    }

    fn settle(&mut self, turns: Vec<Turn>) -> Result<(), Stop<S::Error>> {
        for ((key, mut request), turn) in std::mem::take(&mut self.open).into_iter().zip(turns) {
            match resolve(&self.engine, &mut request, turn, self.errors, Some(|| Some(None))) {
                Resolved::Value(value, _) => self.found.extend(value.map(|value| (key, value))),
                Resolved::Error(error) => return Err(Stop::Error(error)),
                Resolved::Refused(refusal, stale) => self.refuse(key, refusal, stale)?,
                Resolved::Load(load) => self.owned.push((key, load)),
                Resolved::AskAgain => self.open.push((key, request)),
            }
        }
        Ok(())
    }

    fn refuse(
        &mut self,
        key: K,
        refusal: Refusal,
        stale: Option<Arc<Entry>>,
    ) -> Result<(), Stop<S::Error>> {
        let stale: Option<T> =
            refuse(&self.engine, refusal, stale).ok_or(Stop::Refused(refusal))?;
        self.found.extend(stale.map(|value| (key, value)));
        Ok(())
    }

    async fn admit(&mut self) -> Result<Option<Vec<K>>, Stop<S::Error>> {
        let (keys, loads): (Vec<_>, Vec<_>) = self.owned.drain(..).unzip();
        let mut attempt = Attempt::new(&self.engine, loads);
        if let Err(refusal) = attempt.admit(self.patience).await {
            let stale: Vec<_> = attempt.loads.drain(..).map(|load| load.refuse(refusal)).collect();
            for (key, stale) in keys.into_iter().zip(stale) {
                self.refuse(key, refusal, stale)?;
            }
            return Ok(None);
        }
        self.running = Some((keys.clone(), attempt));
        Ok(Some(keys))
    }

    /// Runs the body and stores what it gave. `Some` is the call's result: the body failed.
    pub async fn run(&mut self, body: impl Future<Output = S::Output>) -> Option<S::Output> {
        let (keys, mut attempt) = self.running.take()?;
        let values: Vec<_> = match self.shape.split(attempt.run(pin!(body)).await) {
            Ok(mut loaded) => keys.iter().map(|key| loaded.remove(key)).collect(),
            Err(error) => {
                return Some(self.shape.join(Err(fail(&mut attempt, self.errors, error).error)));
            }
        };
        failed::note(false);
        let now = attempt.finish(false);
        let mut stores = Vec::new();
        for ((key, value), mut load) in keys.into_iter().zip(values).zip(attempt.loads.drain(..)) {
            if let Some(key) = load.key().cloned() {
                let entry = Entry::new(key, load.describe(&value, now), value.clone());
                stores.push(async move { load.store(&entry, now).await });
            }
            self.found.extend(value.map(|value| (key, value)));
        }
        while !stores.is_empty() {
            join_all(stores.split_off(stores.len().saturating_sub(AT_ONCE))).await;
        }
        None
    }
}
