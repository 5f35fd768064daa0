//! What a statement reads, from the planner: rows where that is sound, and otherwise tables.
//!
//! ```text
//! prepare ─▶ locked relations ─▶ calls ─▶ generic plan ─▶ scans ─▶ bounds ─▶ probe
//! ```
//!
//! It runs once for each text, in a transaction that is rolled back, on a connection of its own. So
//! it can't fail a user's transaction, or wait for a pool that the user has emptied.

mod analyse;
mod bounds;
mod calls;
mod condition;
mod plan;
mod probe;
mod reads;
mod relation;
mod result;

pub(crate) use self::analyse::{Subject, analyse};
pub(crate) use self::relation::{Class, Relation, describe_relations};
pub(crate) use self::result::{Analysis, Rows};
