//! Calling a cache through its handle, with a loader in place of an annotated body.

use std::any::TypeId;
use std::collections::HashMap;
use std::convert::Infallible;
use std::hash::{BuildHasher, Hash};
use std::marker::PhantomData;
use std::ops::ControlFlow::{Break, Continue};
use std::pin::pin;

use serde::Serialize;

use super::cache::Cache;
use crate::call::batch::{Batch, Lookups, Substitute};
use crate::call::engine::EngineRef;
use crate::call::outcome::Step;
use crate::call::recheck::Recheck;
use crate::call::report::Trouble;
use crate::call::shape::{Carrier, Fallible, Returns, Shape};
use crate::call::single::{Call, Miss};
use crate::error::Refusal;
use crate::hooks::{Cacheable, ErrorHooks, MakeError, make_error};
use crate::key::AsKey;

impl<K: Clone + 'static, V: Cacheable> Cache<K, V> {
    /// The key's value, from the cache or else from `load`, under the cache's whole policy.
    ///
    /// The background strategies and `soft_timeout` keep `load` past the call, so it must own what it
    /// uses. If it panics, one waiter takes over with its own `load`. So it does if the future is
    /// dropped, except under `soft_timeout`, where the load moves to a task then.
    ///
    /// `E` should be the error type that `failure_if` and the fallback name. With another, every
    /// error is a failure, and a refused call that the fallback has nothing for waits until it may
    /// load. An `io::Error` or a boxed error gets the [`Refusal`] itself instead.
    pub async fn get_or_load<How, E: 'static, F>(
        &self,
        key: &(impl AsKey<K, How> + ?Sized),
        load: impl FnOnce() -> F + Clone + Send + 'static,
    ) -> Result<V, E>
    where
        F: Future<Output = Result<V, E>> + Send,
    {
        let mut miss = match self.lookup(key) {
            Ok(value) => return Ok(value),
            Err(miss) => miss,
        };
        Box::pin(async move {
            let mut call = self.call(&mut miss, key, true);
            if let Some(result) = self.decide(&mut call, key).await {
                return result;
            }
            let body = move |recheck: Recheck| async move {
                recheck.report(true).await;
                load().await
            };
            let result = call.run_anywhere(body, self.fallback(key), Carrier::unusable()).await;
            result.unwrap_or_else(|fallback| fallback)
        })
        .await
    }

    /// As [`get_or_load`](Self::get_or_load), for a `load` that borrows. That can't run in the
    /// background, so this call waits for its own load under every strategy and `soft_timeout`.
    pub async fn get_or_load_scoped<How, E: 'static, F>(
        &self,
        key: &(impl AsKey<K, How> + ?Sized),
        load: impl FnOnce() -> F,
    ) -> Result<V, E>
    where
        F: Future<Output = Result<V, E>>,
    {
        let mut miss = match self.lookup(key) {
            Ok(value) => return Ok(value),
            Err(miss) => miss,
        };
        Box::pin(async move {
            let mut call = self.call(&mut miss, key, false);
            if let Some(result) = self.decide(&mut call, key).await {
                return result;
            }
            call.run(pin!(load())).await
        })
        .await
    }

    /// `valid_if`, and then the fast path.
    pub(crate) fn lookup<How>(&self, key: &(impl AsKey<K, How> + ?Sized)) -> Result<V, Miss<'_>> {
        let is_invalid =
            self.hooks.valid_if.as_ref().is_some_and(|is_valid| !is_valid(&key.to_key()));
        match self.hooks.none.filter(|_| is_invalid).and_then(|none| none()) {
            Some(none) => {
                self.function.note_invalid_key();
                Ok(none)
            }
            None => self.function.lookup(key),
        }
    }

    fn call<'a, How, E: 'static>(
        &self,
        miss: &'a mut Miss<'_>,
        key: &(impl AsKey<K, How> + ?Sized),
        can_reload: bool,
    ) -> Call<'a, Fallible<V, E>> {
        let (shape, errors, none) = (Fallible(PhantomData), self.error_hooks(), self.hooks.none);
        let tags = self.hooks.tags.as_ref().map_or_else(Vec::new, |tags| tags(&key.to_key()));
        miss.call(Returns { shape, errors, none }, tags, can_reload)
    }

    /// `None` if the loader is needed.
    async fn decide<How, E: 'static>(
        &self,
        call: &mut Call<'_, Fallible<V, E>>,
        key: &(impl AsKey<K, How> + ?Sized),
    ) -> Option<Result<V, E>> {
        match call.decide(self.fallback(key)).await {
            Step::Done(result) | Step::Refused(result) => Some(result),
            Step::Run(()) => None,
        }
    }

    fn fallback<How, E: 'static>(
        &self,
        key: &(impl AsKey<K, How> + ?Sized),
    ) -> Option<impl FnMut(Refusal) -> Option<Result<V, E>>> {
        let fallback = self.hooks.single_fallback()?;
        Some(move |refusal| fallback.run(&key.to_key(), refusal, make_error))
    }
}

impl<K, V> Cache<K, V> {
    /// The cache's hooks for a caller whose error type is `E`.
    pub(crate) fn error_hooks<E: 'static>(&self) -> ErrorHooks<E> {
        let hooks = self.hooks.errors.get();
        if hooks.is_none() && TypeId::of::<E>() != TypeId::of::<Infallible>() {
            self.warn_of_ignored_error_hooks();
        }
        hooks.unwrap_or_default()
    }

    pub(crate) fn warn_of_ignored_error_hooks(&self) {
        if self.hooks.errors.are_explicit {
            let message = "the loader's error type is not the one that `failure_if` or \
                           `clone_errors` names, or is generic without `Unpin + 'static`, so they are ignored";
            self.function.definition.engine().report.warn(Trouble::OtherErrorType, message);
        }
    }
}

impl<K: Serialize + Hash + Eq + Clone + 'static, T: Cacheable> Cache<K, Option<T>> {
    /// The values of `keys`, as `#[cached_batch]` gives them. `load` gets the distinct keys that
    /// are missing or stale, and a key that it leaves out is an absence. It runs again only for
    /// keys whose loader elsewhere gave up. It may borrow, so `soft_timeout` ends only the waits for
    /// others' loads.
    ///
    /// A refused key gets its stale value, or else the cache's fallback, as in
    /// [`get_or_load`](Self::get_or_load). A fallback that is an error fails the whole call.
    pub async fn get_many_or_load<E: 'static, F>(
        &self,
        keys: &[K],
        mut load: impl FnMut(Vec<K>) -> F,
    ) -> Result<HashMap<K, T>, E>
    where
        F: Future<Output = Result<HashMap<K, T>, E>>,
    {
        let (shape, mut start) = (Fallible(PhantomData), self.start_batch(keys));
        let (fallback, can_be_refused) = start.fallback(shape, make_error);
        let mut batch = start.batch(shape, self.error_hooks(), can_be_refused);
        loop {
            let keys = match batch.next(&fallback).await {
                Step::Done(result) | Step::Refused(result) => return result,
                Step::Run(keys) => keys,
            };
            if let Some(failed) = batch.run(load(keys)).await {
                return failed;
            }
        }
    }

    #[doc(hidden)]
    pub fn start_batch(&self, keys: &[K]) -> BatchStart<'_, K, T> {
        let engine = self.function.definition.engine_for_call();
        let is_valid = |key: &K| {
            let is_valid = self.hooks.is_valid(key);
            if !is_valid {
                self.function.note_invalid_key();
            }
            is_valid
        };
        let cache = (&**engine, &self.function.digester);
        let lookups = Lookups::new(cache, keys, is_valid, |key| self.hooks.tags_of(key));
        BatchStart { cache: self, engine, lookups }
    }
}

/// Holds what a batch borrows.
pub struct BatchStart<'c, K, T> {
    pub cache: &'c Cache<K, Option<T>>,
    engine: EngineRef<'c>,
    lookups: Lookups<K, T>,
}

/// What a batch's fallback gives, for a function of the shape `S`.
type Substituted<T, S> = Option<Substitute<T, <S as Shape>::Output>>;

impl<'c, K: Hash + Eq + Clone, T: Cacheable> BatchStart<'c, K, T> {
    /// The cache's fallback as a batch applies it, and whether there is one.
    pub fn fallback<S: Shape>(
        &self,
        shape: S,
        make_error: MakeError<S::Error>,
    ) -> (impl Fn(&K, Refusal) -> Substituted<T, S> + use<'c, K, T, S>, bool) {
        let hook = self.cache.hooks.batch_fallback();
        let fallback = move |key: &K, refusal| {
            let result = hook?.run(key, refusal, make_error)?;
            Some(result.map_or_else(|error| Break(shape.join(Err(error))), Continue))
        };
        (fallback, hook.is_some())
    }

    pub fn batch<S, H>(
        &mut self,
        shape: S,
        errors: ErrorHooks<S::Error>,
        can_be_refused: bool,
    ) -> Box<Batch<'_, K, T, S>>
    where
        S: Shape<Value = HashMap<K, T, H>>,
        H: BuildHasher + Default,
    {
        let cache = (&*self.engine, &self.cache.function.values);
        Box::new(Batch::new(cache, &mut self.lookups, (shape, errors), can_be_refused))
    }
}
