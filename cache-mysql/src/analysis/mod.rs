//! What a statement reads, from its text and the catalog: rows where that is sound, and otherwise tables.
//!
//! ```text
//! once for each text:  parse ─▶ calls ─▶ walk the queries, views and names ─▶ each scan's bounds
//! in each load:        bound values ─▶ choose a bound for each scan ─▶ probe ─▶ hashes
//! ```
//!
//! The server's own plan is of no use, since it names no table where it finds that a key is absent. So
//! the parser may be wrong about a text, and whatever is not on a list of known forms is not followed.

mod analyse;
mod builtins;
mod calls;
mod condition;
mod given;
mod parse;
mod probe;
mod result;
mod scope;
mod walk;

pub(crate) use self::analyse::analyse;
pub(crate) use self::probe::Probe;
pub(crate) use self::result::Analysis;
