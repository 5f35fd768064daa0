//! The thin typed layer over the engine, which the macros and the builder share.
#![allow(missing_docs)]

pub mod batch;
pub mod outcome;
mod resolve;
pub mod rules;
pub mod shape;
pub mod single;
pub mod task;

use std::hash::Hash;
use std::sync::Arc;

use serde::Serialize;

use crate::catalog::Definition;
use crate::engine::Engine;
use crate::engine::turn::ValueRules;
use crate::key::{Key, KeyError, with_key};

/// What every cached value must be.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't be cached",
    label = "a cached value must be `Clone + Send + Sync + 'static`; an `Arc` makes any type `Clone`"
)]
pub trait Cacheable: Clone + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<V: Clone + Send + Sync + 'static> Cacheable for V {}

/// A cache, and the rules for its values.
#[derive(Clone)]
pub struct Function {
    pub(crate) definition: Arc<Definition>,
    pub(crate) rules: Arc<dyn ValueRules>,
}

/// A call that the fast path could not answer.
pub struct Miss {
    pub(crate) engine: Arc<Engine>,
    pub(crate) rules: Arc<dyn ValueRules>,
    pub(crate) key: Result<Key, KeyError>,
}

impl Function {
    /// The fast path.
    #[inline]
    pub fn lookup<V, Q>(&self, key: &Q) -> Result<V, Miss>
    where
        V: Cacheable,
        Q: Serialize + Hash + ?Sized,
    {
        let started;
        let engine = match self.definition.running_engine() {
            Some(engine) => engine,
            None => {
                started = self.definition.engine();
                &started
            }
        };
        let found =
            with_key(key, engine.max_key_bytes, |key| engine.hit(key).ok_or_else(|| key.to_key()));
        match found {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(key)) => Err(self.miss(engine, Ok(key))),
            Err(error) => Err(self.miss(engine, Err(error))),
        }
    }

    #[cold]
    fn miss(&self, engine: &Arc<Engine>, key: Result<Key, KeyError>) -> Miss {
        Miss { engine: Arc::clone(engine), rules: Arc::clone(&self.rules), key }
    }
}
