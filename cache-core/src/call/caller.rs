//! What a cache must know of the function that calls it.

use crate::key::FunctionId;

/// The default is the cache's handle.
#[derive(Clone, Copy, Default)]
pub struct Caller {
    pub(crate) function: FunctionId,
    /// Whether it is handed a database connection, and so may be inside a transaction.
    pub(crate) has_connection: bool,
    /// Whether its loads must be private, whatever is held.
    pub(crate) must_not_store: bool,
}

impl Caller {
    /// The cache's owner, with a connection. A handle's loader that borrows may have one too.
    pub(crate) const WITH_CONNECTION: Self =
        Self { function: FunctionId::OWNER, has_connection: true, must_not_store: false };
}
