//! What the macros' expansions call. None of it is public API.
#![allow(missing_docs, clippy::new_without_default)]

mod arguments;
mod batch_keys;
mod connection;
mod guest;
mod handed;
mod handle;
mod instance;
mod invalidation;
mod keepers;
mod missing_name;
mod named_cache;
mod probe;
mod site;
mod spawn;

use std::convert::Infallible;

use crate::drive::batch::Substitute;
use crate::error::Refusal;
pub use arguments::*;
pub use batch_keys::*;
pub use connection::has_connection;
pub use guest::{Guest, GuestSource, Secret};
pub use handed::{Handed, Session, total};
pub use handle::*;
pub use instance::*;
pub use invalidation::{Invalidation, Tags};
pub use inventory;
pub use keepers::*;
pub use missing_name::require_name;
pub use named_cache::*;
pub use probe::*;
pub use site::{Handle, Owner, Site, own_type_name};
pub use spawn::Spawned;

pub use cache_policy::Options;

pub use crate::drive::key_check::KeyCheck;
pub use crate::drive::shape::Step;
pub use crate::drive::shape::{Plain, Returns, Shape};
pub use crate::hooks::ValueHooks;
pub use crate::registry::{Declared, Function, KeyDescription, Origin};

/// Imported by every expansion, for the methods that apply where the inherent ones don't.
pub mod fallbacks {
    pub use crate::drive::shape::Shape as _;
    pub use crate::glue::arguments::ByReference as _;
    pub use crate::glue::handed::NotSession as _;
    pub use crate::glue::handle::{NotClonePart as _, NotStatic as _};
    pub use crate::glue::keepers::{NotCopied as _, NotKept as _};
    pub use crate::glue::named_cache::NotHandle as _;
    pub use crate::glue::probe::{
        NotClone as _, NotOption as _, NotPartialEq as _, NotResult as _, NotSend as _,
        NotSerialize as _,
    };
    pub use crate::glue::spawn::NotFuture as _;
}

/// The fallback of a function that has none.
pub const NO_FALLBACK: Option<fn(Refusal) -> Option<Infallible>> = None;

/// The fallback of a function that has one, which it evaluates itself.
pub const OWN_FALLBACK: Option<fn(Refusal) -> Option<Refusal>> = Some(Some);

/// Either of the two, for a batch: a refusal ends the whole call.
pub fn for_batch<K, T, R>(
    fallback: Option<fn(Refusal) -> Option<R>>,
) -> impl Fn(&K, Refusal) -> Option<Substitute<T, R>> {
    move |_, refusal| fallback?(refusal).map(Substitute::Break)
}
