//! A cache together with the hooks for its values: what a call starts from.
#![allow(missing_docs)]

use std::hash::Hash;
use std::sync::Arc;

use serde::Serialize;

use super::definition::Definition;
use crate::call::engine::{Engine, EngineRef};
use crate::call::observer::{Observation, Status};
use crate::call::single::Miss;
use crate::call::subject::Subject;
use crate::call::{context, read};
use crate::hooks::{AnyValueHooks, Cacheable};
use crate::key::Digester;

#[derive(Clone)]
pub struct Function {
    pub(crate) definition: Arc<Definition>,
    pub(crate) values: Arc<dyn AnyValueHooks>,
    pub(crate) digester: Digester,
}

impl Function {
    /// The fast path.
    #[inline]
    pub fn lookup<V, Q>(&self, key: &Q) -> Result<V, Miss<'_>>
    where
        V: Cacheable,
        Q: Serialize + Hash + ?Sized,
    {
        match self.definition.running_engine() {
            Some(engine) => read::look_up(engine, &self.digester, key)
                .ok_or_else(|| self.miss(EngineRef::Borrowed(engine), key)),
            None => self.start_and_look_up(key),
        }
    }

    /// For a call that `valid_if` answers.
    #[inline]
    pub fn note_invalid_key(&self) {
        if let Some(observer) = (!context::is_plain()).then(context::observer).flatten() {
            observer.add(&Observation::new(&self.definition.name, Status::Hit));
        }
    }

    #[cold]
    fn start_and_look_up<V, Q>(&self, key: &Q) -> Result<V, Miss<'_>>
    where
        V: Cacheable,
        Q: Serialize + Hash + ?Sized,
    {
        let engine = self.definition.engine();
        read::look_up(&engine, &self.digester, key)
            .ok_or_else(|| self.miss(EngineRef::Owned(engine), key))
    }

    /// Encodes the key again, which keeps owned keys off the fast path.
    #[inline(never)]
    fn miss<'f, Q>(&'f self, engine: EngineRef<'f>, key: &Q) -> Miss<'f>
    where
        Q: Serialize + Hash + ?Sized,
    {
        Miss { subject: self.subject(&engine, key), engine, values: &self.values }
    }

    #[inline]
    pub(crate) fn subject<Q: Serialize + Hash + ?Sized>(
        &self,
        engine: &Engine,
        key: &Q,
    ) -> Subject {
        let subject = Subject::new(key, &self.digester, engine.keys);
        if subject.error().is_none() {
            self.definition.key_shape.learn(key, engine.keys);
        }
        subject
    }
}
