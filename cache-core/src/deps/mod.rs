//! What an entry rests on besides its own key, and how this process learns that any of it changed.
//!
//! A [`Source`] is something that can be invalidated: a tag, a key or a whole cache. Whoever rests
//! on one holds its [`Flag`]. A load that calls cached functions collects their flags in a
//! [`Lineage`], and an entry keeps its tags and its lineage in a [`Basis`].

mod basis;
mod flags;
mod lineage;
mod recent;
mod signal;
mod source;
#[cfg(test)]
pub(crate) mod tests;

pub(crate) use self::basis::{Basis, Usage};
pub(crate) use self::flags::{Flag, Flags, Moment};
pub(crate) use self::lineage::{Dependency, Evidence, Lineage, MOST_DEPENDENCIES, Proof};
pub(crate) use self::signal::Serial;
pub(crate) use self::source::Source;
