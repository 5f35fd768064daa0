//! The tables, views and functions of some databases, as the user sees them at one moment.

mod cascades;
mod read;
mod relation;

pub(crate) use self::read::read;
pub(crate) use self::relation::{Body, Catalog, Column, MARKER_TABLE, Relation};
