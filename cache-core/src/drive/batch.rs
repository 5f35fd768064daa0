//! A call for many keys. Each key takes the steps of `read`; the batch only gathers the ones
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

use super::detached::{self, Ended, Work};
use super::shape::{Carrier, Shape, Step};
use crate::audit::{self, Audit, Hit};
use crate::engine::{CallKey, Engine, Outcome, Query};
use crate::error::Refusal;
use crate::hooks::{AnyValueHooks, Cacheable, ErrorHooks};
use crate::load::{self, AT_ONCE, Admitted, Committed, Failed, LoadGuard, Many};
use crate::read::{self, Answer, Caller, OnBusy, Read, Retry};
use crate::records::SharedChecks;

/// What a batch's fallback gives for a key: a value for that key, or the result of the whole call.
pub type Substitute<T, R> = ControlFlow<R, Option<T>>;

/// A batch's keys after the fast path.
pub(crate) struct Lookups<K, T> {
    pub found: Vec<(K, T)>,
    pub missed: Vec<(K, CallKey)>,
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
    engine: &'a Arc<Engine>,
    shape: S,
    errors: ErrorHooks<S::Error>,
    found: Vec<(K, T)>,
    /// Keys that have an outcome, which is not yet a value.
    ready: Vec<(K, Caller<'a>, Outcome)>,
    /// Keys that must be read.
    open: Vec<(K, Caller<'a>)>,
    /// Keys that have their value, and whose hits are to be audited.
    picked: Vec<(K, Hit)>,
    /// Their audit, between two runs of the body.
    audit: Option<(Vec<K>, Box<Audit>)>,
    placement: Placement,
}

/// Where a batch's body runs.
#[derive(Clone, Copy, PartialEq)]
enum Placement {
    /// It borrows, so it can run nowhere else.
    OnlyCaller,
    Caller,
    /// Under `soft_timeout`.
    Task,
}

/// The keys of one run of the body, with their callers in the same order.
struct Owned<'a, K> {
    keys: Vec<K>,
    callers: Vec<Caller<'a>>,
}

/// Keys that the batch is to run its body for now.
pub struct Round<'a, K> {
    load: Load<'a>,
    owned: Owned<'a, K>,
}

enum Load<'a> {
    Here(Admitted<'a, Many<'a>>),
    /// It is admitted in its task.
    Detached(Many<'a>),
    /// Its keys have no callers any more.
    Audit(Box<Audit>),
}

impl<K: Clone> Round<'_, K> {
    pub fn keys(&self) -> Vec<K> {
        self.owned.keys.clone()
    }

    /// Whether it is for [`Batch::run_detached`].
    pub fn detaches(&self) -> bool {
        matches!(self.load, Load::Detached(_))
    }
}

impl<K, T, S: Shape> Batch<'_, K, T, S> {
    /// For a body that can run in a task. `own_timeout` takes the place of the cache's.
    pub fn allow_detaching(&mut self, own_timeout: Option<Duration>) {
        self.open.iter_mut().for_each(|(_, caller)| caller.start_soft_timeout(own_timeout));
        let has_timeout = own_timeout.or(self.engine.policy.soft_timeout).is_some();
        self.placement = if has_timeout { Placement::Task } else { Placement::Caller };
    }
}

/// Reads each key, and waits for no other caller. `None` for a key that another is loading.
async fn take_what_is_free<'a>(mut callers: Vec<&mut Caller<'a>>) -> Vec<Option<Read<'a>>> {
    let checks = SharedChecks::default();
    let mut reads = Vec::with_capacity(callers.len());
    for group in callers.chunks_mut(AT_ONCE) {
        let mut reading = Vec::with_capacity(group.len());
        for caller in group {
            let next = read::begin(caller);
            reading.push(read::finish(caller, next, OnBusy::Return, Some(&checks)));
        }
        reads.extend(join_all(reading).await);
    }
    reads
}

/// Waits until every key is answered, or until one falls to this batch. The other waits are then
/// dropped, with any flight that they have come to lead.
async fn wait_for_others<'a>(callers: Vec<&mut Caller<'a>>) -> Vec<Option<Read<'a>>> {
    let mut reads: Vec<_> = callers.iter().map(|_| None).collect();
    let checks = &SharedChecks::default();
    let mut waits = FuturesUnordered::new();
    for (place, caller) in callers.into_iter().enumerate() {
        waits.push(async move {
            let next = read::begin(caller);
            (place, read::read(caller, next, Some(checks)).await)
        });
    }
    while let Some((place, read)) = waits.next().await {
        if let Read::Load(_) = reads[place].insert(read) {
            break;
        }
    }
    reads
}

impl<'a, K, T, S, H> Batch<'a, K, T, S>
where
    K: Hash + Eq + Clone,
    T: Cacheable,
    S: Shape<Value = HashMap<K, T, H>>,
    H: BuildHasher + Default,
{
    pub(crate) fn new(
        engine: &'a Arc<Engine>,
        values: &'a Arc<dyn AnyValueHooks>,
        Lookups { found, missed }: &'a mut Lookups<K, T>,
        shape: S,
        errors: ErrorHooks<S::Error>,
        can_be_refused: bool,
    ) -> Self {
        let open = missed.iter().map(|(key, call_key)| {
            let mut caller = Caller::new(Query { engine, values, call_key });
            if can_be_refused {
                caller.allow_refusal();
            }
            (key.clone(), caller)
        });
        Self {
            engine,
            shape,
            errors,
            found: std::mem::take(found),
            ready: Vec::new(),
            open: open.collect(),
            picked: Vec::new(),
            audit: None,
            placement: Placement::OnlyCaller,
        }
    }

    /// Goes on until the call is over or the body is needed.
    pub async fn next<R>(
        &mut self,
        fallback: impl Fn(&K, Refusal) -> Option<Substitute<T, R>>,
    ) -> Step<S::Output, R, Round<'a, K>> {
        loop {
            let retry = match self.answer_ready(&fallback) {
                Break(step) => return step,
                Continue(retry) => retry,
            };
            if self.open.is_empty() {
                if let Some((keys, audit)) = self.audit.take().or_else(|| self.begin_audit()) {
                    let owned = Owned { keys, callers: Vec::new() };
                    return Step::Run(Round { load: Load::Audit(audit), owned });
                }
                return Step::Done(self.shape.join(Ok(self.found.drain(..).collect())));
            }
            retry.wait(self.engine).await;
            let reads = take_what_is_free(self.open_callers()).await;
            let mut loads = self.sort(reads);
            if loads.is_empty() && self.ready.is_empty() {
                let reads = wait_for_others(self.open_callers()).await;
                loads = self.sort(reads);
            }
            // An answer may end the call, and then nothing need be loaded.
            if !loads.is_empty() {
                if let Break(step) = self.answer_ready(&fallback) {
                    return step;
                }
                if let Some(round) = self.admit(loads).await {
                    return Step::Run(round);
                }
            }
        }
    }

    fn begin_audit(&mut self) -> Option<(Vec<K>, Box<Audit>)> {
        let (keys, hits) = self.picked.drain(..).unzip();
        let mut audit = Audit::begin(hits)?;
        audit.can_repeat = true;
        Some((keys, audit))
    }

    async fn run_audit(
        &mut self,
        keys: Vec<K>,
        mut audit: Box<Audit>,
        body: impl Future<Output = S::Output>,
    ) {
        let (shape, errors) = (self.shape, self.errors);
        let asked = keys.clone();
        // An error is about the whole run, and so shows nothing of any one key.
        let each = move |output| {
            let values = shape.split(output).map(|mut map| split(&asked, &mut map));
            let values = values.unwrap_or_default().into_iter();
            values.map(|value| audit::found(Ok(value?), errors)).collect()
        };
        match audit.run(pin!(body), each).await {
            true => self.audit = Some((keys, audit)),
            false => audit.finish().await,
        }
    }

    fn open_callers(&mut self) -> Vec<&mut Caller<'a>> {
        self.open.iter_mut().map(|(_, caller)| caller).collect()
    }

    /// Given the read of each open key, returns those that are to be loaded.
    fn sort(&mut self, reads: Vec<Option<Read<'a>>>) -> Vec<(K, Caller<'a>, LoadGuard<'a>)> {
        let mut loads = Vec::new();
        for ((key, caller), read) in std::mem::take(&mut self.open).into_iter().zip(reads) {
            match read {
                Some(Read::Ready(outcome)) => self.ready.push((key, caller, outcome)),
                Some(Read::Load(guard)) => loads.push((key, caller, guard)),
                None => self.open.push((key, caller)),
            }
        }
        loads
    }

    /// `Break` ends the call. `Continue` tells when the keys that are still open may be read.
    fn answer_ready<R>(
        &mut self,
        fallback: &impl Fn(&K, Refusal) -> Option<Substitute<T, R>>,
    ) -> ControlFlow<Step<S::Output, R, Round<'a, K>>, Retry> {
        let mut latest = Retry::Now;
        for (key, mut caller, outcome) in std::mem::take(&mut self.ready) {
            let none = Some((|| Some(None)) as fn() -> _);
            self.picked.extend(Hit::pick(&caller, &outcome, none).map(|hit| (key.clone(), hit)));
            match caller.answer(outcome, self.errors, none, |refusal| fallback(&key, refusal)) {
                Answer::Value(value) | Answer::Fallback(Continue(value)) => {
                    self.found.extend(value.map(|value| (key, value)));
                }
                Answer::Error(error) => return Break(Step::Done(self.shape.join(Err(error)))),
                Answer::Fallback(Break(result)) => return Break(Step::Refused(result)),
                Answer::Retry(retry) => {
                    latest = latest.max(retry);
                    self.open.push((key, caller));
                }
            }
        }
        Continue(latest)
    }

    /// `None` if the keys were refused.
    async fn admit(&mut self, loads: Vec<(K, Caller<'a>, LoadGuard<'a>)>) -> Option<Round<'a, K>> {
        // One tag that is new keeps a whole run out of the backend. Keys that have been through that
        // get a run of their own, or a batch that always has some new key would never be stored.
        let is_hinted =
            |guard: &LoadGuard<'_>| guard.lease.as_ref().is_some_and(|it| it.follows_hint);
        let has_hinted = loads.iter().any(|(_, _, guard)| is_hinted(guard));
        let mut owned = Owned { keys: Vec::new(), callers: Vec::new() };
        let mut guards = Vec::new();
        for (key, caller, guard) in loads {
            if has_hinted && !is_hinted(&guard) {
                self.open.push((key, caller));
            } else {
                owned.keys.push(key);
                owned.callers.push(caller);
                guards.push(guard);
            }
        }
        if self.placement == Placement::Task {
            if detached::is_possible(&owned.callers, &guards) {
                return Some(Round { load: Load::Detached(guards), owned });
            }
            self.placement = Placement::Caller;
        }
        match load::admit(self.engine, guards, owned.callers.first()?.wait).await {
            Ok(admitted) => Some(Round { load: Load::Here(admitted), owned }),
            Err(refused) => {
                self.add_ready(owned, refused.outcomes());
                None
            }
        }
    }

    fn add_ready(&mut self, Owned { keys, callers }: Owned<'a, K>, outcomes: Vec<Outcome>) {
        let ready = keys.into_iter().zip(callers).zip(outcomes);
        self.ready.extend(ready.map(|((key, caller), outcome)| (key, caller, outcome)));
    }

    /// Has the keys read again, for a load in the caller.
    fn leave_to_caller(&mut self, Owned { keys, callers }: Owned<'a, K>) {
        self.placement = Placement::Caller;
        self.open.extend(keys.into_iter().zip(callers));
    }

    /// Runs the body and stores what it gave. `Some` is the call's result: the body failed.
    pub async fn run(
        &mut self,
        Round { load, owned }: Round<'a, K>,
        body: impl Future<Output = S::Output>,
    ) -> Option<S::Output> {
        let admitted = match load {
            Load::Here(admitted) => admitted,
            Load::Detached(_) => {
                self.leave_to_caller(owned);
                return None;
            }
            Load::Audit(audit) => {
                Box::pin(self.run_audit(owned.keys, audit, body)).await;
                return None;
            }
        };
        let only_rechecks = admitted.keys().iter().all(|guard| guard.is_recheck());
        let is_shared = admitted.keys().iter().any(|guard| guard.flight.is_some());
        let (values, loaded) = {
            let mut running = admitted.start(self.engine, None);
            let output = running.body(pin!(body)).await;
            match running.finish(self.shape.split(output), self.errors) {
                Ok((mut found, loaded)) => (split(&owned.keys, &mut found), loaded),
                Err(failed) => return self.after_failure(owned, failed, only_rechecks),
            }
        };
        let now = self.engine.clock().now();
        if self.placement == Placement::OnlyCaller
            && is_shared
            && owned.callers.iter().any(|caller| caller.soft_deadline < now)
        {
            self.engine.report.batch_outlasted_soft_timeout();
        }
        let committed = loaded.commit_each(&values).await;
        self.add_loaded(owned, values, committed).await;
        None
    }

    /// As [`Batch::run`], under `soft_timeout`.
    pub async fn run_detached<Held: Send + 'static>(
        &mut self,
        Round { load, owned }: Round<'a, K>,
        body: impl Future<Output = S::Output> + Send + 'static,
        carrier: Carrier<S::Error, Held>,
    ) -> Option<S::Output>
    where
        K: Send + 'static,
        S: 'static,
    {
        let Load::Detached(guards) = load else {
            return Box::pin(self.run(Round { load, owned }, body)).await;
        };
        let only_rechecks = guards.iter().all(|guard| guard.is_recheck());
        let keys = owned.keys.clone();
        let work = Work {
            shape: self.shape,
            errors: self.errors,
            can_move: Box::pin(std::future::ready(true)),
            body,
            split: move |mut found: S::Value| split(&keys, &mut found),
        };
        let (values, committed) =
            match detached::run(self.engine, &owned.callers, guards, work, carrier).await {
                Ended::Loaded(values, committed) => (values, committed),
                Ended::Failed(failed) => return self.after_failure(owned, failed, only_rechecks),
                Ended::Refused(outcomes) => {
                    self.add_ready(owned, outcomes);
                    return None;
                }
                Ended::TimedOut(outcomes) => {
                    self.placement = Placement::Caller;
                    self.add_ready(owned, outcomes);
                    return None;
                }
                Ended::LeftToCaller(_) => {
                    self.leave_to_caller(owned);
                    return None;
                }
            };
        self.add_loaded(owned, values, committed).await;
        None
    }

    /// A failure ends the call, unless it would have had no run with the backend up.
    fn after_failure(
        &mut self,
        mut owned: Owned<'a, K>,
        failed: Failed<S::Error>,
        only_rechecks: bool,
    ) -> Option<S::Output> {
        for (caller, failure) in owned.callers.iter_mut().zip(&failed.keys) {
            caller.note_own_failure(failure);
        }
        if !(only_rechecks && failed.is_failure()) {
            return Some(self.shape.join(Err(failed.error)));
        }
        let with_copies =
            failed.keys.iter().map(|it| Outcome::Refused(Refusal::LoadFailed, it.stale.clone()));
        self.add_ready(owned, with_copies.collect());
        None
    }

    async fn add_loaded(
        &mut self,
        mut owned: Owned<'a, K>,
        values: Vec<Option<Option<T>>>,
        committed: Vec<Committed>,
    ) {
        let mut values: Vec<_> = values.into_iter().map(Option::flatten).collect();
        let mut rereads = Vec::new();
        for ((caller, value), committed) in owned.callers.iter_mut().zip(&mut values).zip(committed)
        {
            caller.note_own_load(&committed);
            if committed.stored().is_some() && caller.has_deferred_dependency() {
                rereads.push(async {
                    if let Some(read) =
                        read::read_after_refresh(caller).await.and_then(|it| it.cloned())
                    {
                        *value = read;
                    }
                });
            }
        }
        while !rereads.is_empty() {
            join_all(rereads.split_off(rereads.len().saturating_sub(AT_ONCE))).await;
        }
        drop(rereads);
        let loaded = owned.keys.into_iter().zip(values);
        self.found.extend(loaded.filter_map(|(key, value)| Some((key, value?))));
    }
}
