//! Walks a query, the views that it names and its subqueries. Each mention of a table becomes a scan,
//! with the bounds that the conditions above it set.

mod groups;
mod joins;
mod queries;
mod tables;
mod walker;

pub(super) use self::walker::Walker;
