//! A call of a function that has `cache = …`, and takes its policy from that cache.

use std::any::Any;
use std::sync::Arc;

use super::guest::Guest;
use crate::api::cache::Cache;
use crate::drive::shape::{Returns, Shape};
use crate::drive::single::{Call, Miss};
use crate::engine::CallKey;
use crate::engine::Engine;
use crate::engine::Query;
use crate::error::Refusal;
use crate::hooks::{Cacheable, ErrorHooks, MakeError, MakeNone, SerdeView, ValueHooks};
use crate::key::AsKey;

/// Coerces the option's expression, and checks it against the return type.
#[inline]
pub fn cache_for<K, S: Shape>(_: S, cache: &Cache<K, S::Value>) -> &Cache<K, S::Value> {
    cache
}

/// It owns a handle, so that the body may consume or change what held the cache.
pub struct InstanceMiss<K, V> {
    pub cache: Cache<K, V>,
    key: K,
    engine: Arc<Engine>,
    call_key: CallKey,
}

/// The fast path.
#[inline]
pub fn look_up<K: Clone + 'static, V: Cacheable, How>(
    cache: &Cache<K, V>,
    guest: &Guest,
    key: &(impl AsKey<K, How> + ?Sized),
) -> Result<V, Box<InstanceMiss<K, V>>> {
    let found = match cache.function.definition.blueprint.signer.owner() == guest.plain_owner {
        true => cache.lookup(key),
        false => look_up_as(cache, guest, key),
    };
    found.map_err(|miss| InstanceMiss::new(cache, guest, key, miss))
}

#[inline(never)]
fn look_up_as<'c, K: Clone + 'static, V: Cacheable, How>(
    cache: &'c Cache<K, V>,
    guest: &Guest,
    key: &(impl AsKey<K, How> + ?Sized),
) -> Result<V, Miss<'c>> {
    cache.lookup_as(guest.enter(&cache.function), key)
}

impl<K: Clone, V> InstanceMiss<K, V> {
    #[inline(never)]
    fn new<How>(
        cache: &Cache<K, V>,
        guest: &Guest,
        key: &(impl AsKey<K, How> + ?Sized),
        miss: Miss<'_>,
    ) -> Box<Self> {
        let key = key.to_key();
        let engine = miss.engine.into_owned();
        let mut call_key = miss.call_key;
        if cache.function.definition.blueprint.signer.owner() == guest.plain_owner {
            // A record from the backend may have made this function the cache's owner before it was called.
            guest.enter(&cache.function);
        }
        call_key.set_tags(&cache.hooks.tags_of(&key), engine.keys);
        Box::new(Self { cache: cache.clone(), key, engine, call_key })
    }
}

impl<K, V: Cacheable> InstanceMiss<K, V> {
    /// The function knows its value's traits, which the cache's builder may not have asked for.
    pub fn teach(&self, equals: Option<fn(&V, &V) -> bool>, serde: Option<SerdeView<V>>) {
        let values: &dyn Any = &*self.cache.function.values;
        values.downcast_ref::<ValueHooks<V>>().inspect(|values| values.learn(equals, serde));
    }

    pub fn call<S: Shape<Value = V>>(
        &self,
        shape: S,
        errors: ErrorHooks<S::Error>,
        none: Option<MakeNone<V>>,
        function: &str,
        can_move: bool,
    ) -> Call<'_, S> {
        let Self { cache, engine, call_key, .. } = self;
        if !can_move
            && (engine.policy.strategy.plan().reloads_in_background
                || engine.policy.soft_timeout.is_some())
        {
            engine.report.body_cannot_move(function);
        }
        let returns = Returns { shape, errors, none: cache.hooks.none.or(none) };
        Call::new(Query { engine, values: &cache.function.values, call_key }, returns)
    }

    pub fn fallback<S: Shape<Value = V>>(
        &self,
        shape: S,
        make_error: MakeError<S::Error>,
    ) -> Option<impl FnMut(Refusal) -> Option<S::Output>> {
        let fallback = self.cache.hooks.single_fallback()?;
        Some(move |refusal| Some(shape.join(fallback.run(&self.key, refusal, make_error)?)))
    }
}
