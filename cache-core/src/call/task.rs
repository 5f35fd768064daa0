//! The second step of a call: running the body, now or in the background.
//!
//! The futures are boxed as their own types. A `dyn Future + Send` would ask that every body be
//! `Send`, and would stop a function from calling itself.

use std::pin::{Pin, pin};
use std::sync::Arc;

use tracing::Span;

use super::resolve::serve_stale;
use super::shape::{Errors, Returns, Shape};
use super::{Cacheable, failed};
use crate::engine::turn::Request;
use crate::engine::{Attempt, Engine, Job, Reload};
use crate::entry::Entry;
use cache_policy::Strategy;

pub struct Task<S: Shape> {
    pub(super) engine: Arc<Engine>,
    pub(super) returns: Returns<S>,
    /// `None` for a call that bypasses the cache.
    pub(super) request: Option<Request>,
    pub(super) work: Work<S::Value>,
}

pub(super) enum Work<V> {
    /// Boxed, since each `async fn` that takes it would hold two copies, and glibc is slow to
    /// allocate a future of more than 1 KiB.
    Load(Box<Attempt>),
    /// The answer is known, and its entry is to be reloaded now or kept warm.
    Tend(V, Arc<Entry>, Option<Reload>),
}

/// A body's error, with what the engine made of it.
pub(super) struct Failure<E> {
    pub error: E,
    is_failure: bool,
    stale: Option<Arc<Entry>>,
}

pub(super) fn fail<E>(attempt: &mut Attempt, errors: Errors<E>, error: E) -> Failure<E> {
    let is_failure = (errors.is_failure)(&error);
    failed::note(is_failure);
    attempt.finish(is_failure);
    let shared = (errors.share)(&error);
    let loads = attempt.loads.drain(..);
    let stale = loads.fold(None, |_, load| load.fail(shared.clone(), is_failure));
    Failure { error, is_failure, stale }
}

/// Runs the body and stores its value.
async fn load<S: Shape<Value: Cacheable>>(
    mut attempt: Box<Attempt>,
    returns: Returns<S>,
    body: Pin<&mut impl Future<Output = S::Output>>,
) -> Result<(S::Value, Option<Arc<Entry>>), Failure<S::Error>> {
    let value = match returns.shape.split(attempt.run(body).await) {
        Ok(value) => value,
        Err(error) => return Err(fail(&mut attempt, returns.errors, error)),
    };
    failed::note(false);
    let now = attempt.finish(false);
    let Some((key, mut load)) = attempt.loads.pop().and_then(|it| Some((it.key()?.clone(), it)))
    else {
        return Ok((value, None));
    };
    let entry = Entry::new(key, load.describe(&value, now), value.clone());
    load.store(&entry, now).await;
    Ok((value, Some(entry)))
}

fn job<S, B, F>(returns: Returns<S>, body: B) -> Job
where
    S: Shape<Value: Cacheable> + 'static,
    B: FnOnce() -> F + Send + 'static,
    F: Future<Output = S::Output> + Send,
{
    Box::new(move |attempt| {
        Box::pin(async move {
            match load(Box::new(attempt), returns, pin!(body())).await {
                Ok((_, entry)) => entry.ok_or(false),
                Err(failure) => Err(failure.is_failure),
            }
        })
    })
}

impl<S: Shape<Value: Cacheable>> Task<S> {
    /// For the strategies that load only in the foreground.
    pub fn run<F>(self, body: F) -> Pin<Box<impl Future<Output = S::Output>>>
    where
        F: Future<Output = S::Output>,
    {
        self.answer(body, |_, _, _| {})
    }

    /// For `logical_expire`, whose body may run once, here or in the background.
    pub fn run_or_reload<B, F>(mut self, body: B) -> Pin<Box<impl Future<Output = S::Output>>>
    where
        S: 'static,
        B: FnOnce() -> F + Send + 'static,
        F: Future<Output = S::Output> + Send,
    {
        let body = match self.take_reload() {
            Some(reload) => {
                reload.spawn(job(self.returns, body), Span::current());
                None
            }
            None => Some(body),
        };
        self.run(async move {
            match body {
                Some(body) => body().await,
                // The answer is known, so this is never polled.
                None => std::future::pending().await,
            }
        })
    }

    /// For any strategy, `refresh_ahead` too, which runs the body again and again.
    pub fn run_or_refresh<B, F>(mut self, body: B) -> Pin<Box<impl Future<Output = S::Output>>>
    where
        S: 'static,
        B: FnOnce() -> F + Clone + Send + 'static,
        F: Future<Output = S::Output> + Send,
    {
        let returns = self.returns;
        if let Some(reload) = self.take_reload() {
            reload.spawn(job(returns, body.clone()), Span::current());
        }
        let first = body.clone();
        self.answer(async move { first().await }, move |engine, request, entry| {
            if engine.policy.strategy == Strategy::RefreshAhead
                && engine.needs_warming(&request.key, entry)
            {
                engine.keep_warm(request, entry, Box::new(move || job(returns, body.clone())));
            }
        })
    }

    fn take_reload(&mut self) -> Option<Reload> {
        match &mut self.work {
            Work::Tend(_, _, reload) => reload.take(),
            Work::Load(_) => None,
        }
    }

    /// Runs `body` only if the answer is not known yet, and shows `then` the answer's entry.
    fn answer(
        self,
        body: impl Future<Output = S::Output>,
        then: impl FnOnce(&Arc<Engine>, Request, &Entry),
    ) -> Pin<Box<impl Future<Output = S::Output>>> {
        Box::pin(async move {
            let (value, entry) = match self.work {
                Work::Tend(value, entry, _) => (value, Some(entry)),
                Work::Load(attempt) => match load(attempt, self.returns, pin!(body)).await {
                    Ok(loaded) => loaded,
                    Err(failure) => {
                        let stale = serve_stale(&self.engine, failure.stale);
                        return self.returns.shape.join(stale.ok_or(failure.error));
                    }
                },
            };
            if let (Some(request), Some(entry)) = (self.request, entry) {
                then(&self.engine, request, &entry);
            }
            self.returns.shape.join(Ok(value))
        })
    }
}
