//! What the follower tells the statements.

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use crate::definitions::Definitions;

#[derive(Default)]
pub(crate) struct Latest {
    pub definitions: RwLock<Arc<Definitions>>,
    /// How far a standby must have replayed to see every change that has been applied.
    pub wal: Mutex<String>,
}
