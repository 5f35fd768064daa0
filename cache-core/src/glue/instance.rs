//! A call of a function that has `cache = …`, and takes its policy from that cache.

use std::sync::Arc;

use super::guest::Guest;
use crate::api::cache::Cache;
use crate::call::engine::Engine;
use crate::call::request::Request;
use crate::call::shape::{Returns, Shape};
use crate::call::single::{Call, Miss};
use crate::call::subject::Subject;
use crate::error::Refusal;
use crate::hooks::{Cacheable, ErrorHooks, MakeError, MakeNone};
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
    subject: Subject,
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
        let (key, engine) = (key.to_key(), Arc::clone(&miss.engine));
        let mut subject = miss.subject;
        if cache.function.definition.blueprint.signer.owner() == guest.plain_owner {
            // A record may have made it the owner before its first call.
            guest.enter(&cache.function);
        }
        subject.set_tags(&cache.hooks.tags_of(&key), engine.keys);
        Box::new(Self { cache: cache.clone(), key, engine, subject })
    }
}

impl<K, V: Cacheable> InstanceMiss<K, V> {
    pub fn call<S: Shape<Value = V>>(
        &self,
        shape: S,
        (errors, none): (ErrorHooks<S::Error>, Option<MakeNone<V>>),
        (function, can_move): (&str, bool),
    ) -> Call<'_, S> {
        let Self { cache, engine, subject, .. } = self;
        if !can_move
            && (engine.policy.strategy.plan().reloads_in_background
                || engine.policy.soft_timeout.is_some())
        {
            engine.report.body_cannot_move(function);
        }
        let returns = Returns { shape, errors, none: cache.hooks.none.or(none) };
        Call::new(Request::new(engine, &cache.function.values, subject), returns, can_move)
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
