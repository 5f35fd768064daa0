//! A call for many keys. Each key takes the steps of `read.rs`; the batch only gathers the ones
//! that it must load into one run of the body.
//!
//! It loads and stores the keys that it owns before it waits for others', and owns none while it
//! waits, so overlapping batches can't deadlock.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};
use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;

use super::attempt::Attempt;
use super::detached::{self, Ended, Work};
use super::engine::Engine;
use super::load::{self, AT_ONCE, Failure};
use super::outcome::{Decision, Outcome, Step};
use super::request::Request;
use super::shape::{Carrier, Shape};
use super::subject::Subject;
use super::{answer, late_link, read};
use crate::entry::Entry;
use crate::error::Refusal;
use crate::hooks::{AnyValueHooks, Cacheable, ErrorHooks};

/// What a batch's fallback gives for a key: a value for that key, or the result of the whole call.
pub type Substitute<T, R> = ControlFlow<R, Option<T>>;

/// A batch's keys after the fast path.
pub(crate) struct Lookups<K, T> {
    pub found: Vec<(K, T)>,
    pub missed: Vec<(K, Subject)>,
}

impl<K, T> Default for Lookups<K, T> {
    fn default() -> Self {
        Self { found: Vec::new(), missed: Vec::new() }
    }
}

/// One value for each of `keys`, from what a run has returned. If that has a key which it wasn't asked
/// for, such as one in another case, a key that it lacks may exist all the same, and gets no value.
fn split<K: Hash + Eq, T, H: BuildHasher>(
    keys: &[K],
    loaded: &mut HashMap<K, T, H>,
) -> Vec<Option<Option<T>>> {
    let values: Vec<_> = keys.iter().map(|key| loaded.remove(key)).collect();
    values
        .into_iter()
        .map(|value| (value.is_some() || loaded.is_empty()).then_some(value))
        .collect()
}

pub struct Batch<'a, K, T, S: Shape> {
    /// Dropped before the requests, as in a single call.
    attempt: Attempt<'a>,
    shape: S,
    errors: ErrorHooks<S::Error>,
    found: Vec<(K, T)>,
    /// Keys with no answer yet.
    open: Vec<(K, Request<'a>)>,
    /// The keys that this batch is to load, and their requests in the same order.
    owned_keys: Vec<K>,
    owned: Vec<Request<'a>>,
    /// Whether its body can run in a task.
    can_detach: bool,
    /// Whether its loads are to go on if it leaves, as under `soft_timeout`.
    detaches: bool,
    /// The outcomes of the owned keys, where a detached load has given no values.
    unloaded: Vec<Outcome>,
}

impl<K, T, S: Shape> Batch<'_, K, T, S> {
    /// For a body that can run in a task. `own_timeout` takes the place of the cache's.
    pub fn allow_detaching(&mut self, own_timeout: Option<Duration>) {
        self.open.iter_mut().for_each(|(_, request)| request.start_soft_timeout(own_timeout));
        self.can_detach = true;
        self.detaches = own_timeout.or(self.attempt.engine.policy.soft_timeout).is_some();
    }

    /// Whether the next run is to be [`Batch::run_detached`].
    pub fn detaches(&self) -> bool {
        self.detaches
    }
}

impl<'a, K, T, S, H> Batch<'a, K, T, S>
where
    K: Hash + Eq + Clone,
    T: Cacheable,
    S: Shape<Value = HashMap<K, T, H>>,
    H: BuildHasher + Default,
{
    pub(crate) fn new(
        (engine, values): (&'a Arc<Engine>, &'a Arc<dyn AnyValueHooks>),
        Lookups { found, missed }: &'a mut Lookups<K, T>,
        (shape, errors): (S, ErrorHooks<S::Error>),
        can_be_refused: bool,
    ) -> Self {
        let open = missed.iter().map(|(key, subject)| {
            let mut request = Request::new(engine, values, subject);
            request.enter_context();
            request.start_soft_timeout(engine.policy.soft_timeout);
            if can_be_refused {
                request.allow_refusal();
            }
            (key.clone(), request)
        });
        Self {
            shape,
            errors,
            found: std::mem::take(found),
            open: open.collect(),
            owned_keys: Vec::new(),
            owned: Vec::new(),
            can_detach: false,
            detaches: false,
            unloaded: Vec::new(),
            attempt: Attempt::new(engine),
        }
    }

    /// Goes on until the call is over or the body is needed.
    pub async fn next<R>(
        &mut self,
        fallback: impl Fn(&K, Refusal) -> Option<Substitute<T, R>>,
    ) -> Step<S::Output, R, Vec<K>> {
        match self.advance(&fallback).await {
            Break(step) => step,
            Continue(()) => Step::Done(self.shape.join(Ok(self.found.drain(..).collect()))),
        }
    }

    /// `Continue` once every key is answered.
    async fn advance<R>(
        &mut self,
        fallback: &impl Fn(&K, Refusal) -> Option<Substitute<T, R>>,
    ) -> ControlFlow<Step<S::Output, R, Vec<K>>> {
        if !self.unloaded.is_empty() {
            let outcomes = std::mem::take(&mut self.unloaded);
            self.answer_owned(outcomes, fallback)?;
        }
        while !self.open.is_empty() || !self.owned.is_empty() {
            if self.owned.is_empty() {
                for (_, request) in &mut self.open {
                    answer::pause(request).await;
                }
            }
            let decisions = self.take_what_is_free().await;
            self.settle(decisions, fallback)?;
            if self.owned.is_empty() {
                let decisions = self.wait_for_others().await;
                self.settle(decisions, fallback)?;
                continue;
            }
            self.load_hinted_keys_first();
            self.detaches = self.detaches && detached::is_possible(&self.owned);
            let admitted = match self.detaches {
                true => Ok(()),
                false => load::admit(&mut self.attempt, &self.owned).await,
            };
            let Err(refusal) = admitted else { return Break(Step::Run(self.owned_keys.clone())) };
            let refused: Vec<_> =
                self.owned.iter_mut().map(|it| load::refuse(it, refusal)).collect();
            self.answer_owned(refused, fallback)?;
        }
        Continue(())
    }

    fn answer_owned<R>(
        &mut self,
        outcomes: Vec<Outcome>,
        fallback: &impl Fn(&K, Refusal) -> Option<Substitute<T, R>>,
    ) -> ControlFlow<Step<S::Output, R, Vec<K>>> {
        let mut owned = self.take_owned().zip(outcomes);
        owned.try_for_each(|((key, request), outcome)| self.answer(key, request, outcome, fallback))
    }

    /// One tag that is new keeps a whole run out of the backend. Keys that have been through that
    /// get a run of their own, or a batch that always has some new key would never be stored.
    fn load_hinted_keys_first(&mut self) {
        let is_hinted =
            |it: &Request<'_>| it.lease.as_ref().is_some_and(|grant| grant.follows_hint);
        if self.owned.iter().any(is_hinted) {
            for (key, mut request) in self.take_owned() {
                if is_hinted(&request) {
                    self.owned_keys.push(key);
                    self.owned.push(request);
                } else {
                    request.let_go();
                    self.open.push((key, request));
                }
            }
        }
    }

    /// Decides each open key, and waits for no other caller.
    async fn take_what_is_free(&mut self) -> Vec<Decision> {
        let mut decisions = Vec::with_capacity(self.open.len());
        let checks = self.attempt.engine.client().map(|_| Arc::default());
        for group in self.open.chunks_mut(AT_ONCE) {
            let mut deciding = Vec::with_capacity(group.len());
            for (_, request) in group {
                (request.waits_for_others, request.batch_checks) = (false, checks.clone());
                deciding.push(read::decide(request));
            }
            decisions.extend(join_all(deciding).await);
        }
        decisions
    }

    /// Waits until every open key is answered, or until one falls to this batch.
    async fn wait_for_others(&mut self) -> Vec<Decision> {
        let mut decisions: Vec<_> = self.open.iter().map(|_| Decision::Busy).collect();
        let mut waits = FuturesUnordered::new();
        for (index, (_, request)) in self.open.iter_mut().enumerate() {
            // A wait may be long, so what it reads is checked anew.
            (request.waits_for_others, request.batch_checks) = (true, None);
            waits.push(async move { (index, read::decide(request).await) });
        }
        while let Some((index, decision)) = waits.next().await {
            decisions[index] = decision;
            if let Decision::Load = decisions[index] {
                break;
            }
        }
        drop(waits);
        // A wait that was cut short may have become a leader, and would then wait for itself.
        for ((_, request), decision) in self.open.iter_mut().zip(&decisions) {
            if let Decision::Busy = decision {
                request.let_go();
            }
        }
        decisions
    }

    /// Acts on the decision for each open key. `Break` ends the call.
    fn settle<R>(
        &mut self,
        decisions: Vec<Decision>,
        fallback: &impl Fn(&K, Refusal) -> Option<Substitute<T, R>>,
    ) -> ControlFlow<Step<S::Output, R, Vec<K>>> {
        for ((key, request), decision) in std::mem::take(&mut self.open).into_iter().zip(decisions)
        {
            match decision {
                Decision::Answer(outcome) => self.answer(key, request, outcome, fallback)?,
                Decision::Load => {
                    self.owned_keys.push(key);
                    self.owned.push(request);
                }
                Decision::Busy => self.open.push((key, request)),
            }
        }
        Continue(())
    }

    fn answer<R>(
        &mut self,
        key: K,
        mut request: Request<'a>,
        outcome: Outcome,
        fallback: &impl Fn(&K, Refusal) -> Option<Substitute<T, R>>,
    ) -> ControlFlow<Step<S::Output, R, Vec<K>>> {
        let hooks = (self.errors, Some((|| Some(None)) as fn() -> _));
        match answer::answer(&mut request, outcome, hooks, |refusal| fallback(&key, refusal)) {
            Some(Step::Done(Ok(value)) | Step::Refused(Continue(value))) => {
                self.found.extend(value.map(|value| (key, value)));
            }
            Some(Step::Done(Err(error))) => {
                return self.end(Step::Done(self.shape.join(Err(error))));
            }
            Some(Step::Refused(Break(result))) => return self.end(Step::Refused(result)),
            Some(Step::Run(())) | None => self.open.push((key, request)),
        }
        Continue(())
    }

    /// Hands its keys to others at once, since the caller's fallback may take long.
    fn end<B>(&mut self, step: B) -> ControlFlow<B> {
        self.owned.clear();
        Break(step)
    }

    fn take_owned(&mut self) -> impl Iterator<Item = (K, Request<'a>)> + use<'a, K, T, S, H> {
        std::mem::take(&mut self.owned_keys).into_iter().zip(std::mem::take(&mut self.owned))
    }

    /// Runs the body and stores what it gave. `Some` is the call's result: the body failed.
    pub async fn run(&mut self, body: impl Future<Output = S::Output>) -> Option<S::Output> {
        let (hooks, body, copies) =
            ((self.shape, self.errors), pin!(body), self.rechecked_copies());
        let (values, now) =
            match load::run(&mut self.attempt, &mut self.owned, hooks, body, None).await {
                Ok((mut loaded, now)) => (split(&self.owned_keys, &mut loaded), now),
                Err(failure) => return self.after_failure(failure, copies),
            };
        if self.owned.iter().any(|it| it.flight.is_some() && it.soft_deadline < now)
            && !self.can_detach
        {
            self.attempt.engine.report.batch_outlasted_soft_timeout();
        }
        let entries = load::store_each(&mut self.owned, &values, now).await;
        self.add_loaded(values, entries).await;
        None
    }

    /// As [`Batch::run`], under `soft_timeout`.
    pub async fn run_detached<Held: Send + 'static>(
        &mut self,
        body: impl Future<Output = S::Output> + Send + 'static,
        carrier: Carrier<S::Error, Held>,
    ) -> Option<S::Output>
    where
        K: Send + 'static,
        S: 'static,
    {
        let (engine, keys) = (self.owned.first()?.engine, self.owned_keys.clone());
        let split = move |mut loaded: S::Value| split(&keys, &mut loaded);
        let copies = self.rechecked_copies();
        let can_move = Box::pin(std::future::ready(true));
        let work = Work { hooks: (self.shape, self.errors), can_move, body, split };
        self.detaches = false;
        let (values, entries) = match detached::run(engine, &mut self.owned, work, carrier).await {
            Ended::Loaded(values, entries) => (values, entries),
            Ended::Failed(failure) => return self.after_failure(failure, copies),
            Ended::Refused(outcomes) => {
                (self.unloaded, self.detaches) = (outcomes, true);
                return None;
            }
            Ended::Cancelled(outcomes) => {
                self.unloaded = outcomes;
                return None;
            }
            // Its flights have gone with the task, so each key is decided again.
            Ended::LeftToCaller => {
                let keys = self.take_owned();
                self.open.extend(keys);
                return None;
            }
        };
        self.detaches = true;
        self.add_loaded(values, entries).await;
        None
    }

    /// The old copy of each key, if the next run only rechecks those.
    fn rechecked_copies(&self) -> Option<Vec<Arc<Entry>>> {
        self.owned.iter().map(Request::rechecked_copy).collect()
    }

    /// A failure ends the call, unless it would have had no run with the backend up.
    fn after_failure(
        &mut self,
        failure: Failure<S::Error>,
        copies: Option<Vec<Arc<Entry>>>,
    ) -> Option<S::Output> {
        match copies.filter(|_| failure.is_failure) {
            Some(copies) => {
                self.unloaded = copies
                    .into_iter()
                    .map(|it| Outcome::Refused(Refusal::LoadFailed, Some(it)))
                    .collect();
                None
            }
            None => Some(self.shape.join(Err(failure.error))),
        }
    }

    async fn add_loaded(
        &mut self,
        values: Vec<Option<Option<T>>>,
        entries: Vec<Option<Arc<Entry>>>,
    ) {
        let mut values: Vec<_> = values.into_iter().map(Option::flatten).collect();
        let mut links = Vec::new();
        for ((request, value), entry) in self.owned.iter_mut().zip(&mut values).zip(entries) {
            if request.unlinked.is_some() && entry.is_some() {
                links.push(async { *value = late_link::value_after(request, value.take()).await });
            }
        }
        while !links.is_empty() {
            join_all(links.split_off(links.len().saturating_sub(AT_ONCE))).await;
        }
        drop(links);
        let loaded = self.take_owned().zip(values);
        self.found.extend(loaded.filter_map(|((key, _), value)| Some((key, value?))));
    }
}
