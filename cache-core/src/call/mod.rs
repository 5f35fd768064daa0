//! The thin typed layer over the engine, which the macros and the builder share.
#![allow(missing_docs)]

pub mod batch;
pub mod failed;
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
use crate::key::{Key, KeyError, encode, with_key};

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
    pub fn lookup<V: Cacheable, Q: Serialize + Hash + ?Sized>(&self, key: &Q) -> Result<V, Miss> {
        match self.definition.running_engine() {
            Some(engine) => self.lookup_in(engine, key),
            None => self.start_and_look_up(key),
        }
    }

    #[inline]
    fn lookup_in<V: Cacheable, Q>(&self, engine: &Arc<Engine>, key: &Q) -> Result<V, Miss>
    where
        Q: Serialize + Hash + ?Sized,
    {
        hit(engine, key).ok_or_else(|| self.miss(engine, key))
    }

    #[cold]
    fn start_and_look_up<V: Cacheable, Q>(&self, key: &Q) -> Result<V, Miss>
    where
        Q: Serialize + Hash + ?Sized,
    {
        self.lookup_in(&self.definition.engine(), key)
    }

    /// Encodes the key again, which keeps owned keys and reference counts off the fast path.
    #[cold]
    fn miss<Q: Serialize + Hash + ?Sized>(&self, engine: &Arc<Engine>, key: &Q) -> Miss {
        let key = encode(key, engine.max_key_bytes);
        Miss { engine: Arc::clone(engine), rules: Arc::clone(&self.rules), key }
    }
}

/// Kept out of line, so that functions of the same types share it and it has registers of its own.
#[inline(never)]
fn hit<V: Cacheable, Q: Serialize + Hash + ?Sized>(engine: &Engine, key: &Q) -> Option<V> {
    with_key(key, engine.max_key_bytes, |key| engine.hit(key)).ok()?
}
