//! One connection to one server. Callers only queue requests and await replies. A task on Seawall's
//! own thread moves the bytes, and alone decides that the server has fallen silent.

mod driver;
mod handle;
mod queue;
mod request;
mod silence;
mod wire;

pub(crate) use self::driver::Setup;
pub(crate) use self::handle::{Awaited, Connection};
pub(crate) use self::request::Pipeline;
pub(crate) use self::silence::Pulse;
