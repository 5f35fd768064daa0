//! How values of one type are compared and sized. Neither is asked of a value that stays in memory, so
//! each is learnt where the type is known: from the macro, the builder, or a list of common types.
#![allow(missing_docs)]

use std::any::Any;
use std::sync::{Arc, OnceLock};

use serde::Serialize;

use super::size;
use crate::codec::{Equals, looks_equal};

/// What serde shows of a `V`.
pub struct SerdeView<V> {
    pub(super) heap_bytes: fn(&V) -> usize,
    looks_equal: fn(&V, &V) -> serde_json::Result<bool>,
    #[cfg(feature = "testing")]
    pub(super) to_json: fn(&V) -> serde_json::Result<serde_json::Value>,
}

impl<V: Serialize> SerdeView<V> {
    pub(crate) const OF_TYPE: Self = Self {
        heap_bytes: size::heap_bytes,
        looks_equal,
        #[cfg(feature = "testing")]
        to_json: |value| serde_json::to_value(value),
    };
}

pub(crate) struct Abilities<V> {
    pub(super) equals: OnceLock<Equals<V>>,
    pub(super) serde: OnceLock<SerdeView<V>>,
}

impl<V> Default for Abilities<V> {
    fn default() -> Self {
        Self { equals: OnceLock::new(), serde: OnceLock::new() }
    }
}

impl<V> Abilities<V> {
    /// What it knows already stays.
    #[inline]
    pub fn learn(&self, equals: Option<Equals<V>>, serde: Option<SerdeView<V>>) {
        if let Some(equals) = equals {
            self.equals.get_or_init(|| equals);
        }
        if let Some(serde) = serde {
            self.serde.get_or_init(|| serde);
        }
    }

    pub fn can_compare(&self) -> bool {
        self.equals.get().is_some() || self.serde.get().is_some()
    }

    /// By `PartialEq`, or else by what serde sees. `None` if neither can tell.
    pub fn are_equal(&self, left: &V, right: &V) -> Option<bool> {
        match self.equals.get() {
            Some(equals) if equals(left, right) => Some(true),
            // A value with a NaN in it isn't even equal to itself.
            Some(equals) if equals(left, left) || equals(right, right) => Some(false),
            _ => (self.serde.get()?.looks_equal)(left, right).ok(),
        }
    }

    /// Numbers, text and bytes, also in an `Option`.
    pub fn learn_if_common(&self)
    where
        V: 'static,
    {
        learn_if_common(self);
    }
}

fn learn_if_common(abilities: &dyn Any) {
    fn learn_if<T: PartialEq + Serialize + 'static>(abilities: &dyn Any) {
        if let Some(abilities) = abilities.downcast_ref::<Abilities<T>>() {
            abilities.learn(Some(T::eq), Some(SerdeView::OF_TYPE));
        }
    }
    macro_rules! each {
        ($($type:ty),*) => {$(
            learn_if::<$type>(abilities);
            learn_if::<Option<$type>>(abilities);
        )*};
    }
    each!(bool, i32, i64, u32, u64, usize, f64);
    each!(String, Arc<str>, Arc<String>, Vec<String>, Vec<u8>, Arc<[u8]>, Arc<Vec<u8>>);
}
