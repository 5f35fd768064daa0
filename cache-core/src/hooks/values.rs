//! The options that look at a value.
#![allow(missing_docs)]

use std::any::Any;
use std::hash::BuildHasher;
use std::mem::discriminant;
use std::sync::Arc;
use std::time::Duration;

use super::abilities::{Abilities, SerdeView};
use super::size::Sizable;
use crate::codec::{Codec, CodecError, Comparable, Format, Storable, is_option};
use crate::deps::Validity;
use crate::entry::{Entry, Meta, Value};
use crate::key::Key;

/// What every cached value must be.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't be cached",
    label = "a cached value must be `Clone + Send + Sync + 'static`; an `Arc` makes any type `Clone`"
)]
pub trait Cacheable: Clone + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<V: Clone + Send + Sync + 'static> Cacheable for V {}

/// What a cache's hooks say about one value.
#[derive(Default)]
pub(crate) struct Verdict {
    pub absent: bool,
    pub wanted: bool,
    pub own_ttl: Option<Duration>,
    pub weight: u32,
    pub bytes: u32,
}

/// [`ValueHooks`] without their type, so that the engine is compiled once for all functions.
pub(crate) trait AnyValueHooks: Any + Send + Sync {
    fn judge(&self, value: &Value) -> Verdict;
    fn can_compare(&self) -> bool;
    /// `None` if that can't be told.
    fn are_equal(&self, left: &Value, right: &Value) -> Option<bool>;
    /// Lines for the panic of a test.
    fn describe_difference(&self, cached: &Value, fresh: &Value) -> Vec<String>;
    fn codec(&self) -> &'static str;
    /// A digest of the value's fields that its encoding doesn't show.
    fn omissions(&self, value: &Value) -> u64;
    fn encode(&self, value: &Value, absent: bool) -> Result<Vec<u8>, CodecError>;
    fn decode(
        &self,
        key: &Key,
        bytes: &[u8],
        meta: Meta,
        validity: Validity,
    ) -> Result<Arc<Entry>, CodecError>;
}

type Hook<V, R> = Option<Box<dyn Fn(&V) -> R + Send + Sync>>;

/// Makes the `None` of a `V` that is an `Option`. For any other `V` it gives nothing.
pub type MakeNone<V> = fn() -> Option<V>;

pub struct ValueHooks<V> {
    pub(crate) none: Option<MakeNone<V>>,
    null_if: Hook<V, bool>,
    cache_if: Hook<V, bool>,
    pub(crate) ttl_from: Hook<V, Duration>,
    pub(crate) weigher: Hook<V, u32>,
    /// Whether that gives a value's size, as it does under `max_bytes`.
    pub(crate) weighs_bytes: bool,
    pub(crate) abilities: Abilities<V>,
    format: Option<Format<V>>,
    /// Whether `V` is known to be an `Option`, whose `None` is an absence.
    is_option: bool,
}

impl<V> Default for ValueHooks<V> {
    fn default() -> Self {
        Self {
            none: None,
            null_if: None,
            cache_if: None,
            ttl_from: None,
            weigher: None,
            weighs_bytes: false,
            abilities: Abilities::default(),
            format: None,
            is_option: false,
        }
    }
}

impl<V> ValueHooks<V> {
    pub(crate) fn with_none(mut self, none: MakeNone<V>) -> Self {
        if none().is_some() {
            (self.none, self.is_option) = (Some(none), true);
        }
        self
    }

    /// For a value with no serde, whose `None` can be recognised but not made.
    pub(crate) fn detect_option(mut self) -> Self {
        self.is_option = is_option::<V>();
        self
    }

    pub(crate) fn can_be_absent(&self) -> bool {
        self.is_option || self.null_if.is_some()
    }

    pub fn null_if(mut self, hook: impl Fn(&V) -> bool + Send + Sync + 'static) -> Self {
        self.null_if = Some(Box::new(hook));
        self
    }

    pub fn cache_if(mut self, hook: impl Fn(&V) -> bool + Send + Sync + 'static) -> Self {
        self.cache_if = Some(Box::new(hook));
        self
    }

    pub fn ttl_from(mut self, hook: impl Fn(&V) -> Duration + Send + Sync + 'static) -> Self {
        self.ttl_from = Some(Box::new(hook));
        self
    }

    pub fn weigher(mut self, hook: impl Fn(&V) -> u32 + Send + Sync + 'static) -> Self {
        self.weigher = Some(Box::new(hook));
        self
    }

    pub fn sized_by_serde(self) -> Self
    where
        V: Sizable,
    {
        self.abilities.learn(None, Some(SerdeView::OF_TYPE));
        self
    }

    pub fn weighs_bytes(self) -> Self {
        Self { weighs_bytes: true, ..self }
    }

    pub(crate) fn is_sized_by_serde(&self) -> bool {
        self.abilities.serde.get().is_some()
    }

    pub fn json(self) -> Self
    where
        V: Storable + Comparable,
    {
        self.sized_by_serde().format(Format::json())
    }

    #[cfg(feature = "bincode")]
    pub fn bincode(self) -> Self
    where
        V: Storable + Comparable,
    {
        self.sized_by_serde().format(Format::bincode())
    }

    pub fn custom<C: Codec<V>>(self) -> Self
    where
        V: Comparable,
    {
        self.format(Format::custom::<C>())
    }

    fn format(mut self, format: Format<V>) -> Self
    where
        V: Comparable,
    {
        self.abilities.learn(V::EQUALS, None);
        self.format = Some(format);
        self
    }

    /// Its weight, and the bytes that it owns. Where serde can't tell those, a weight is the best guess.
    fn measure(&self, value: &V, absent: bool) -> (u32, u32) {
        let weight = self.weigher.as_ref().filter(|_| !absent).map(|weigh| weigh(value).max(1));
        let serde = self.abilities.serde.get().filter(|_| weight.is_none() || !self.weighs_bytes);
        let bytes = serde.map(|serde| (serde.heap_bytes)(value).try_into().unwrap_or(u32::MAX));
        (weight.unwrap_or(1), bytes.or(weight).unwrap_or(0))
    }

    fn stored_format(&self) -> Result<&Format<V>, CodecError> {
        self.format.as_ref().ok_or_else(|| CodecError::new("the cache is local only"))
    }

    fn is_some(&self, absent: bool) -> bool {
        self.none.is_some() && !absent
    }
}

/// Whether an `Option` of an unknown type is `None`. Every `Option` numbers its variants alike.
fn is_none<V>(option: &V) -> bool {
    let hasher = foldhash::fast::FixedState::default();
    hasher.hash_one(discriminant(option)) == hasher.hash_one(discriminant(&None::<()>))
}

impl<V: Cacheable> AnyValueHooks for ValueHooks<V> {
    fn judge(&self, value: &Value) -> Verdict {
        let Some(value) = value.downcast_ref::<V>() else {
            return Verdict::default();
        };
        let absent = (self.is_option && is_none(value))
            || self.null_if.as_ref().is_some_and(|is_null| is_null(value));
        let ttl_from = self.ttl_from.as_ref().filter(|_| !absent);
        let (weight, bytes) = self.measure(value, absent);
        Verdict {
            absent,
            wanted: self.cache_if.as_ref().is_none_or(|is_wanted| is_wanted(value)),
            own_ttl: ttl_from.map(|ttl_of| ttl_of(value)),
            weight,
            bytes,
        }
    }

    fn can_compare(&self) -> bool {
        self.abilities.can_compare()
    }

    fn are_equal(&self, left: &Value, right: &Value) -> Option<bool> {
        self.abilities.are_equal(left.downcast_ref()?, right.downcast_ref()?)
    }

    #[cfg_attr(not(feature = "testing"), expect(unused_variables))]
    fn describe_difference(&self, cached: &Value, fresh: &Value) -> Vec<String> {
        #[cfg(feature = "testing")]
        {
            let json = |it: &Value| (self.abilities.serde.get()?.to_json)(it.downcast_ref()?).ok();
            let lines = json(cached).zip(json(fresh));
            let lines = lines.map(|(cached, fresh)| super::difference::describe(&cached, &fresh));
            if let Some(lines) = lines.filter(|lines| !lines.is_empty()) {
                return lines;
            }
        }
        vec!["the values differ in something that can't be shown as JSON".into()]
    }

    fn codec(&self) -> &'static str {
        self.format.as_ref().map_or("none", |format| format.name)
    }

    fn omissions(&self, value: &Value) -> u64 {
        self.format
            .as_ref()
            .zip(value.downcast_ref())
            .map_or(0, |(it, value)| (it.omissions)(value))
    }

    fn encode(&self, value: &Value, absent: bool) -> Result<Vec<u8>, CodecError> {
        let value = value.downcast_ref().ok_or(CodecError::Lossy)?;
        self.stored_format()?.encode(
            value,
            self.is_some(absent),
            self.abilities.equals.get().copied(),
        )
    }

    fn decode(
        &self,
        key: &Key,
        bytes: &[u8],
        mut meta: Meta,
        validity: Validity,
    ) -> Result<Arc<Entry>, CodecError> {
        let value = self.stored_format()?.decode(bytes, self.is_some(meta.is_absent()))?;
        let (weight, bytes) = self.measure(&value, meta.is_absent());
        (meta.weight, meta.bytes) = (weight.into(), bytes.into());
        Ok(Entry::new(key, meta, validity, value))
    }
}
