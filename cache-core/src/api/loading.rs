//! Calling a cache without a macro.

use std::collections::HashMap;
use std::hash::Hash;
use std::marker::PhantomData;
use std::ops::ControlFlow;
use std::sync::Arc;

use serde::Serialize;

use super::cache::{Cache, Fallback};
use crate::call::Cacheable;
use crate::call::batch::{Batch, BatchStep};
use crate::call::shape::{Errors, Fallible, Returns, Shape};
use crate::call::single::Step;
use crate::call::task::Task;
use crate::error::Refusal;
use crate::key::AsKey;

impl<K: Clone + 'static, V: Cacheable> Cache<K, V> {
    /// The key's value, from the cache or else from `load`, under the cache's whole policy.
    ///
    /// The background strategies keep `load` and run it later, so it must own what it uses. If it
    /// panics or the future is dropped, one waiter takes over with its own `load`.
    pub async fn get_or_load<How, E: 'static, F>(
        &self,
        key: &(impl AsKey<K, How> + ?Sized),
        load: impl FnOnce() -> F + Clone + Send + 'static,
    ) -> Result<V, E>
    where
        F: Future<Output = Result<V, E>> + Send,
    {
        let task = match self.begin(key, true).await {
            ControlFlow::Break(result) => return result,
            ControlFlow::Continue(task) => task,
        };
        task.run_or_refresh(load).await
    }

    /// As [`get_or_load`](Self::get_or_load), for a `load` that borrows. That can't run in the
    /// background, so this call waits for a stale value's reload under every strategy.
    pub async fn get_or_load_scoped<How, E: 'static, F>(
        &self,
        key: &(impl AsKey<K, How> + ?Sized),
        load: impl FnOnce() -> F,
    ) -> Result<V, E>
    where
        F: Future<Output = Result<V, E>>,
    {
        let task = match self.begin(key, false).await {
            ControlFlow::Break(result) => return result,
            ControlFlow::Continue(task) => task,
        };
        task.run(load()).await
    }

    async fn begin<How, E: 'static>(
        &self,
        key: &(impl AsKey<K, How> + ?Sized),
        can_reload: bool,
    ) -> ControlFlow<Result<V, E>, Task<Fallible<V, E>>> {
        let hooks = &*self.hooks;
        if hooks.valid_if.as_ref().is_some_and(|is_valid| !is_valid(&key.to_key()))
            && let Some(none) = hooks.none.and_then(|none| none())
        {
            return ControlFlow::Break(Ok(none));
        }
        let miss = match self.function.lookup(key) {
            Ok(value) => return ControlFlow::Break(Ok(value)),
            Err(miss) => miss,
        };
        let returns =
            Returns { shape: Fallible(PhantomData), errors: self.errors(), none: hooks.none };
        let tags = hooks.tags.as_ref().map_or_else(Vec::new, |tags| tags(&key.to_key()));
        let fallback = self.fallback::<E>().map(|it| move |refusal| it(&key.to_key(), refusal));
        match miss.decide(returns, tags, can_reload, fallback).await {
            Step::Done(result) | Step::Refused(result) => ControlFlow::Break(result),
            Step::Run(task) => ControlFlow::Continue(task),
        }
    }

    fn errors<E: 'static>(&self) -> Errors<E> {
        let errors = self.hooks.errors.as_ref();
        errors.and_then(|errors| self.typed(&**errors)).copied().unwrap_or_default()
    }

    fn fallback<E: 'static>(&self) -> Option<Fallback<K, Result<V, E>>> {
        if let Some(value) = self.hooks.fallback.clone() {
            return Some(Arc::new(move |key, refusal| Ok(value(key, refusal))));
        }
        let error: Fallback<K, E> = self.typed(&**self.hooks.fallback_error.as_ref()?).cloned()?;
        Some(Arc::new(move |key, refusal| Err(error(key, refusal))))
    }

    fn typed<'a, T: 'static>(&self, hook: &'a dyn std::any::Any) -> Option<&'a T> {
        let typed = hook.downcast_ref();
        if typed.is_none() {
            self.function.definition.engine().report_foreign_error_type();
        }
        typed
    }
}

impl<K: Serialize + Hash + Eq + Clone + 'static, T: Cacheable> Cache<K, Option<T>> {
    /// The values of `keys`, as `#[cached_batch]` gives them. `load` gets the distinct keys that
    /// are missing or stale, and a key that it leaves out is an absence. It runs again only for
    /// keys whose loader elsewhere gave up.
    ///
    /// A refusal gives the error of [`fallback_error`](crate::Builder::fallback_error). Without
    /// one, the batch is never refused.
    pub async fn get_many_or_load<E: 'static, F>(
        &self,
        keys: &[K],
        mut load: impl FnMut(Vec<K>) -> F,
    ) -> Result<HashMap<K, T>, E>
    where
        F: Future<Output = Result<HashMap<K, T>, E>>,
    {
        let error = self.hooks.fallback_error.as_ref();
        let error: Option<&Fallback<K, E>> = error.and_then(|error| self.typed(&**error));
        let fallback = error.zip(keys.first());
        let fallback = fallback.map(|(error, key)| move |refusal: Refusal| error(key, refusal));
        let shape = Fallible(PhantomData);
        let mut batch = self.batch(keys, shape, self.errors(), fallback.is_some());
        loop {
            let keys = match batch.next(fallback).await {
                BatchStep::Done(result) => return result,
                BatchStep::Refused(error) => return Err(error),
                BatchStep::Run(keys) => keys,
            };
            if let Some(failed) = batch.run(load(keys)).await {
                return failed;
            }
        }
    }

    #[doc(hidden)]
    pub fn batch<S, H>(
        &self,
        keys: &[K],
        shape: S,
        errors: Errors<S::Error>,
        refusable: bool,
    ) -> Box<Batch<K, T, S>>
    where
        S: Shape<Value = HashMap<K, T, H>>,
        H: std::hash::BuildHasher + Default,
    {
        let keys = keys.iter().filter(|key| self.hooks.is_valid(key));
        let tags_of = |key: &K| self.hooks.tags_of(key);
        Box::new(Batch::new(&self.function, keys, tags_of, (shape, errors), refusable))
    }
}
