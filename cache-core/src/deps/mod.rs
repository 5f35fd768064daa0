//! What an entry depends on, and whether that still holds. It does no I/O.
//!
//! There is one kind of dependency: a [`Source`] that can be invalidated, with a [`Proof`] of which
//! state of it was read. Declared tags, `depends_on`, nested calls, `clear` and rows all make those.
//! An entry has one [`Dependencies`], to which every change is pushed, so a hit reads one number.

mod collect;
mod graph;
mod groups;
mod hearing;
mod inbox;
mod lag;
mod lists;
mod proof;
mod recent;
mod source;
mod sources;
mod table;
#[cfg(test)]
pub(crate) mod tests;
mod validity;

pub(crate) use self::collect::MOST_DEPENDENCIES;
pub(crate) use self::graph::{Dependencies, Dependency, WatchedSource};
pub(crate) use self::groups::DependencyGroups;
pub(crate) use self::hearing::Hearing;
pub(crate) use self::inbox::Inbox;
pub(crate) use self::proof::{Evidence, Moment, Proof, Serial};
pub(crate) use self::source::{Source, SourceKind};
pub(crate) use self::sources::Sources;
pub(crate) use self::validity::{Details, Usage, Validity};
