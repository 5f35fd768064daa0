//! What the follower and the statements tell each other.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::{Mutex, RwLock};

use crate::definitions::Definitions;

#[derive(Default)]
pub(crate) struct Latest {
    pub definitions: RwLock<Arc<Definitions>>,
    /// A digest of the database's own epoch.
    pub epoch: AtomicU64,
    /// How far a standby must have replayed to see every change that has been applied.
    pub wal: Mutex<String>,
    /// Why the last poll failed, if it did.
    pub failure: Mutex<Option<String>>,
    pub(super) should_reconnect: AtomicBool,
}

impl Latest {
    /// For a statement that has met another server. It may be the follower that is on the old one.
    pub fn ask_to_reconnect(&self) {
        self.should_reconnect.store(true, Relaxed);
    }
}
