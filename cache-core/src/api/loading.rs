//! Calling a cache through its handle, with a loader in place of an annotated body.

use std::any::TypeId;
use std::convert::Infallible;
use std::marker::PhantomData;
use std::pin::pin;

use super::cache::Cache;
use crate::drive::key_check::KeyCheck;
use crate::drive::shape::Step;
use crate::drive::shape::{Carrier, Fallible, Returns};
use crate::drive::single::{Call, Miss};
use crate::engine::CallingFunction;
use crate::engine::Trouble;
use crate::error::Refusal;
use crate::hooks::{Cacheable, ErrorHooks, make_error};
use crate::key::AsKey;

impl<K: Clone + 'static, V: Cacheable> Cache<K, V> {
    /// The key's value, from the cache or else from `load`, under the cache's whole policy.
    ///
    /// The background strategies and `soft_timeout` keep `load` past the call, so it must own what it
    /// uses. If it panics, one waiter takes over with its own `load`. A waiter also takes over if the
    /// future is dropped, except under `soft_timeout`, where the load moves to a task then.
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
            let mut call = self.call(&mut miss, key);
            let run = match call.decide_anywhere(self.fallback(key)).await {
                Step::Done(result) | Step::Refused(result) => return result,
                Step::Run(run) => run,
            };
            let body = move |check: KeyCheck| async move {
                check.report(true).await;
                load().await
            };
            let result =
                call.run_anywhere(run, body, self.fallback(key), Carrier::unusable()).await;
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
        let mut miss = match self.lookup_as(CallingFunction::WITH_CONNECTION, key) {
            Ok(value) => return Ok(value),
            Err(miss) => miss,
        };
        Box::pin(async move {
            let mut call = self.call(&mut miss, key);
            let run = match call.decide(self.fallback(key)).await {
                Step::Done(result) | Step::Refused(result) => return result,
                Step::Run(run) => run,
            };
            call.run(run, pin!(load())).await
        })
        .await
    }

    /// `valid_if`, and then the fast path.
    #[inline]
    pub(crate) fn lookup<How>(&self, key: &(impl AsKey<K, How> + ?Sized)) -> Result<V, Miss<'_>> {
        self.if_invalid(key).map_or_else(|| self.function.lookup(key), Ok)
    }

    #[inline]
    pub(crate) fn lookup_as<How>(
        &self,
        caller: CallingFunction,
        key: &(impl AsKey<K, How> + ?Sized),
    ) -> Result<V, Miss<'_>> {
        self.if_invalid(key).map_or_else(|| self.function.lookup_as(caller, key), Ok)
    }

    #[inline]
    fn if_invalid<How>(&self, key: &(impl AsKey<K, How> + ?Sized)) -> Option<V> {
        self.hooks.valid_if.as_ref().filter(|is_valid| !is_valid(&key.to_key()))?;
        self.hooks.none?().inspect(|_| self.function.note_invalid_key())
    }

    fn call<'a, How, E: 'static>(
        &self,
        miss: &'a mut Miss<'_>,
        key: &(impl AsKey<K, How> + ?Sized),
    ) -> Call<'a, Fallible<V, E>> {
        let returns = Returns {
            shape: Fallible(PhantomData),
            errors: self.error_hooks(),
            none: self.hooks.none,
        };
        let tags = self.hooks.tags.as_ref().map_or_else(Vec::new, |tags| tags(&key.to_key()));
        miss.call(returns, tags)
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
