//! A cache together with the hooks for its values: what a call starts from.
#![allow(missing_docs)]

use std::borrow::Cow;
use std::hash::Hash;
use std::sync::Arc;

use serde::Serialize;

use super::definition::Definition;
use crate::context::{Observation, Status};
use crate::drive::single::Miss;
use crate::engine::CallKey;
use crate::engine::CallingFunction;
use crate::engine::Engine;
use crate::hooks::{AnyValueHooks, Cacheable};
use crate::key::{Digester, Key};
use crate::{context, read};

#[derive(Clone)]
pub struct Function {
    pub(crate) definition: Arc<Definition>,
    pub(crate) values: Arc<dyn AnyValueHooks>,
    pub(crate) digester: Digester,
}

impl Function {
    /// The fast path.
    #[inline(always)]
    pub fn lookup<V, Q>(&self, key: &Q) -> Result<V, Miss<'_>>
    where
        V: Cacheable,
        Q: Serialize + Hash + ?Sized,
    {
        let Some(engine) = self.definition.running_engine() else {
            return self.start_and_look_up(CallingFunction::default(), key);
        };
        let mut encoded = None;
        read::look_up(engine, &self.digester, key, &mut encoded).ok_or_else(|| {
            self.miss(Cow::Borrowed(engine), key, encoded, CallingFunction::default())
        })
    }

    /// For a call that `valid_if` answers.
    #[inline]
    pub fn note_invalid_key(&self) {
        if let Some(observer) = (!context::is_plain()).then(context::observer).flatten() {
            observer.add(&Observation::new(self.definition.name(), Status::Hit));
        }
    }

    /// [`Function::lookup`] for any caller.
    #[inline]
    pub fn lookup_as<V, Q>(&self, caller: CallingFunction, key: &Q) -> Result<V, Miss<'_>>
    where
        V: Cacheable,
        Q: Serialize + Hash + ?Sized,
    {
        let Some(engine) = self.definition.running_engine() else {
            return self.start_and_look_up(caller, key);
        };
        self.hit(engine, caller, key)
            .map_err(|encoded| self.miss(Cow::Borrowed(engine), key, encoded, caller))
    }

    #[cold]
    fn start_and_look_up<V, Q>(&self, caller: CallingFunction, key: &Q) -> Result<V, Miss<'_>>
    where
        V: Cacheable,
        Q: Serialize + Hash + ?Sized,
    {
        let engine = self.definition.engine();
        self.hit(&engine, caller, key)
            .map_err(|encoded| self.miss(Cow::Owned(engine), key, encoded, caller))
    }

    /// The fast path is for the cache's owner, and for no call that may have to be private. The
    /// error has the key, if that was encoded.
    #[inline]
    pub(crate) fn hit<V, Q>(
        &self,
        engine: &Engine,
        caller: CallingFunction,
        key: &Q,
    ) -> Result<V, Option<Key>>
    where
        V: Cacheable,
        Q: Serialize + Hash + ?Sized,
    {
        let is_usual = engine.scope.signer.is_owned_by(caller.id)
            && !caller.is_private(context::has_private_session)
            && (!caller.has_connection || !engine.process.outbox.has_holds());
        let mut encoded = None;
        let value = is_usual.then(|| read::look_up(engine, &self.digester, key, &mut encoded));
        value.flatten().ok_or(encoded)
    }

    #[inline(never)]
    fn miss<'f, Q>(
        &'f self,
        engine: Cow<'f, Arc<Engine>>,
        key: &Q,
        encoded: Option<Key>,
        caller: CallingFunction,
    ) -> Miss<'f>
    where
        Q: Serialize + Hash + ?Sized,
    {
        Miss {
            call_key: self.call_key(&engine, key, encoded, caller),
            engine,
            values: &self.values,
        }
    }

    #[inline]
    pub(crate) fn call_key<Q: Serialize + Hash + ?Sized>(
        &self,
        engine: &Engine,
        key: &Q,
        encoded: Option<Key>,
        caller: CallingFunction,
    ) -> CallKey {
        let call_key = CallKey::new(engine, key, encoded, &self.digester, caller);
        if call_key.error().is_none() {
            self.definition.key_shape.learn(key, engine.keys);
        }
        call_key
    }
}
