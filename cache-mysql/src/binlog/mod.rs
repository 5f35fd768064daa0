//! The binlog: a connection that streams it, and what its events say.

mod connect;
mod position;
mod rows;
mod statements;
mod stream;

pub(crate) use self::connect::Source;
pub(crate) use self::position::{Bookmark, Files, Position, Status};
pub(crate) use self::rows::{Image, Layout, RowsEvent, Verb};
pub(crate) use self::statements::{Effect, LoggedStatement};
pub(crate) use self::stream::{Binlog, Next};
