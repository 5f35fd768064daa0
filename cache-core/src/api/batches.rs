//! The start of a call for many keys, through a handle or from `#[cached_batch]`.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, Hash};
use std::marker::PhantomData;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use serde::Serialize;

use super::cache::Cache;
use crate::drive::batch::{Batch, Lookups, Substitute};
use crate::drive::shape::Step;
use crate::drive::shape::{Fallible, Shape};
use crate::engine::CallKey;
use crate::engine::CallingFunction;
use crate::engine::Engine;
use crate::error::Refusal;
use crate::hooks::{Cacheable, ErrorHooks, MakeError, make_error};
use crate::key::KeyError;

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
        let shape = Fallible(PhantomData);
        let mut start =
            self.start_batch(CallingFunction::WITH_CONNECTION, keys, |key| Ok(Cow::Borrowed(key)));
        let (fallback, can_be_refused) = start.fallback(shape, make_error);
        let mut batch = start.batch(shape, self.error_hooks(), can_be_refused);
        loop {
            let round = match batch.next(&fallback).await {
                Step::Done(result) | Step::Refused(result) => return result,
                Step::Run(round) => round,
            };
            let body = load(round.keys());
            if let Some(failed) = batch.run(round, body).await {
                return failed;
            }
        }
    }

    /// `key_of` gives the whole key for an id, which may be only one part of it.
    pub(crate) fn start_batch<Id: Hash + Eq + Clone>(
        &self,
        caller: CallingFunction,
        ids: &[Id],
        key_of: impl Fn(&Id) -> Result<Cow<'_, K>, KeyError>,
    ) -> BatchStart<'_, K, Id, T> {
        let function = &self.function;
        let engine = function.definition.engine_for_call();
        let mut lookups = Lookups::default();
        let mut keys = HashMap::new();
        let mut seen = HashSet::new();
        for id in ids.iter().filter(|id| seen.insert(*id)) {
            let key = match key_of(id) {
                Ok(key) => key,
                Err(error) => {
                    lookups.missed.push((id.clone(), CallKey::unusable(error)));
                    continue;
                }
            };
            if !self.hooks.is_valid(&key) {
                function.note_invalid_key();
                continue;
            }
            match function.hit::<Option<T>, K>(&engine, caller, &key) {
                Ok(value) => lookups.found.extend(value.map(|value| (id.clone(), value))),
                Err(encoded) => {
                    let mut call_key = function.call_key::<K>(&engine, &key, encoded, caller);
                    call_key.set_tags(&self.hooks.tags_of(&key), engine.keys);
                    lookups.missed.push((id.clone(), call_key));
                    keys.extend(
                        self.hooks.batch_fallback().map(|_| (id.clone(), key.into_owned())),
                    );
                }
            }
        }
        BatchStart { cache: self, engine, lookups, keys }
    }
}

/// Holds what a batch borrows.
pub struct BatchStart<'c, K, Id, T> {
    pub cache: &'c Cache<K, Option<T>>,
    engine: Cow<'c, Arc<Engine>>,
    lookups: Lookups<Id, T>,
    /// The whole keys, if the cache has a fallback that needs them.
    keys: HashMap<Id, K>,
}

/// What a batch's fallback gives, for a function of the shape `S`.
type Substituted<T, S> = Option<Substitute<T, <S as Shape>::Output>>;

impl<'c, K, Id: Hash + Eq + Clone, T: Cacheable> BatchStart<'c, K, Id, T> {
    /// The cache's fallback as a batch applies it, and whether there is one.
    pub fn fallback<S: Shape>(
        &mut self,
        shape: S,
        make_error: MakeError<S::Error>,
    ) -> (impl Fn(&Id, Refusal) -> Substituted<T, S> + use<'c, K, Id, T, S>, bool) {
        let hook = self.cache.hooks.batch_fallback();
        let keys = std::mem::take(&mut self.keys);
        let fallback = move |id: &Id, refusal| {
            let result = hook?.run(keys.get(id)?, refusal, make_error)?;
            Some(result.map_or_else(|error| Break(shape.join(Err(error))), Continue))
        };
        (fallback, hook.is_some())
    }

    pub fn batch<S, H>(
        &mut self,
        shape: S,
        errors: ErrorHooks<S::Error>,
        can_be_refused: bool,
    ) -> Box<Batch<'_, Id, T, S>>
    where
        S: Shape<Value = HashMap<Id, T, H>>,
        H: BuildHasher + Default,
    {
        let values = &self.cache.function.values;
        Box::new(Batch::new(&self.engine, values, &mut self.lookups, shape, errors, can_be_refused))
    }
}
