//! A batch's keys. Each is made of one id and the batch's other arguments, in the single function's order.

use std::any::{Any, TypeId};
use std::borrow::Cow;
use std::hash::Hash;

use serde::Serialize;

use super::guest::Guest;
use super::named_cache::BatchValue;
use crate::api::batches::BatchStart;
use crate::api::cache::Cache;
use crate::hooks::Cacheable;
use crate::key::{AsKey, KeyError};

/// What a key and an id must be.
pub trait BatchKey: Serialize + Hash + Eq + Clone + 'static {}

impl<K: Serialize + Hash + Eq + Clone + 'static> BatchKey for K {}

/// For a batch whose ids are whole keys.
pub fn start_batch<'c, K: BatchKey, V: BatchValue<T>, T: Cacheable>(
    cache: &'c Cache<K, V>,
    guest: &Guest,
    keys: &[K],
) -> BatchStart<'c, K, K, T> {
    V::optional(cache).start_batch(guest.enter(&cache.function), keys, |key| Ok(Cow::Borrowed(key)))
}

/// For a batch whose macro has found the single function, and so the order of the parts.
pub fn start_ordered_batch<'c, K: BatchKey, Id: BatchKey, V: BatchValue<T>, T: Cacheable>(
    cache: &'c Cache<K, V>,
    guest: &Guest,
    ids: &[Id],
    key_of: impl Fn(&Id) -> K,
) -> BatchStart<'c, K, Id, T> {
    V::optional(cache)
        .start_batch(guest.enter(&cache.function), ids, |id| Ok(Cow::Owned(key_of(id))))
}

pub fn owned_key<K: Clone, How>(key: &(impl AsKey<K, How> + ?Sized)) -> K {
    key.to_key()
}

pub fn owned_part<K: Clone, How, Q: BatchArgument<K, How>>(argument: &Q) -> K {
    argument.owned()
}

#[diagnostic::on_unimplemented(
    message = "this argument is part of the batch's key, and `{Self}` can't be",
    label = "leave it out, as in `skip(pool)`, if the result does not depend on it"
)]
pub trait BatchArgument<K, How> {
    fn owned(&self) -> K
    where
        K: Clone;
}

#[diagnostic::do_not_recommend]
impl<K, How, Q: AsKey<K, How>> BatchArgument<K, How> for Q {
    fn owned(&self) -> K
    where
        K: Clone,
    {
        self.to_key()
    }
}

/// For any other. `others` are its arguments with their names. They come first, so that the compiler
/// blames a wrong number of them on [`HasPlaces`].
pub fn start_matched_batch<
    'c,
    K,
    Id: BatchKey,
    V: BatchValue<T>,
    T: Cacheable,
    const OTHERS: usize,
>(
    others: [(&str, &dyn Any); OTHERS],
    cache: &'c Cache<K, V>,
    guest: &Guest,
    ids: &[Id],
) -> BatchStart<'c, K, Id, T>
where
    K: BatchKey + HasPlaces<OTHERS>,
{
    let definition = &cache.function.definition;
    let names = definition.keys.names.or(definition.blueprint.signer.learnt_names());
    let misuse =
        |problem: String| KeyError::Misuse(format!("in `{}`, {problem}", guest.source.name).into());
    let places = places(&others, names, &K::types()).map_err(misuse);
    V::optional(cache).start_batch(guest.enter(&cache.function), ids, |id| {
        let part = |place: &Option<usize>| place.map_or(id as &dyn Any, |other| others[other].1);
        let parts: Vec<_> = places.as_ref().map_err(Clone::clone)?.iter().map(part).collect();
        let problem =
            "an argument's type is not that of its part of the key; give the two one type";
        K::from_parts(&parts).map(Cow::Owned).ok_or_else(|| misuse(problem.into()))
    })
}

/// For each part of the key, the argument that takes its place, or `None` for the id.
fn places(
    others: &[(&str, &dyn Any)],
    names: Option<&[&str]>,
    types: &[TypeId],
) -> Result<Vec<Option<usize>>, String> {
    let mut places = vec![None; types.len()];
    for (other, (name, value)) in others.iter().enumerate() {
        // Until a single function has used a cache from the builder, only a type that one part alone has
        // can tell.
        let fits = |place: &usize| match names {
            Some(names) => names.get(*place) == Some(name),
            None => types[*place] == (**value).type_id(),
        };
        match (0..types.len()).filter(fits).collect::<Vec<_>>()[..] {
            [place] if places[place].is_none() => places[place] = Some(other),
            _ if names.is_some() => {
                return Err(format!(
                    "the argument `{name}` has no place in the key; name it as the single function \
                     does, or add `skip({name})` if the result does not depend on it"
                ));
            }
            _ => {
                return Err(format!(
                    "it is unknown which part of the key the argument `{name}` is; put the batch beside \
                     its single function, or have it take whole keys"
                ));
            }
        }
    }
    Ok(places)
}

/// A key with one part for the id, and so many more.
#[diagnostic::on_unimplemented(
    message = "this batch has {OTHERS} more argument(s) in its key, which `{Self}` has no place for",
    label = "a batch's other arguments, `self` too, are part of its key",
    note = "leave out those that don't decide the result, as in `skip(pool)`, or add them to the single function's key"
)]
pub trait HasPlaces<const OTHERS: usize>: Sized {
    fn types() -> Vec<TypeId>;
    fn from_parts(parts: &[&dyn Any]) -> Option<Self>;
}

macro_rules! tuples {
    ($($others:literal: $($part:ident)*,)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($part: Clone + 'static),*> HasPlaces<$others> for ($($part,)*) {
            fn types() -> Vec<TypeId> {
                vec![$(TypeId::of::<$part>()),*]
            }

            fn from_parts(parts: &[&dyn Any]) -> Option<Self> {
                let mut parts = parts.iter();
                Some(($(parts.next()?.downcast_ref::<$part>()?.clone(),)*))
            }
        }
    )*};
}

tuples! {
    1: A B,
    2: A B C,
    3: A B C D,
    4: A B C D E,
    5: A B C D E F,
    6: A B C D E F G,
    7: A B C D E F G H,
}
