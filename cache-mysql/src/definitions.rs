//! The catalog as the follower has last read it, and the analyses that hold under it.

use std::collections::BTreeSet;
use std::sync::Arc;

use cache_sql::Memo;
use parking_lot::{Mutex, RwLock};

use crate::analysis::Analysis;
use crate::catalog::Catalog;

/// Statements may name no more databases than this, besides the pool's.
const MOST_DATABASES: usize = 64;

#[derive(Default)]
pub(crate) struct Definitions {
    /// As `Flavor::server_sql` gives it.
    pub server: String,
    pub catalog: Catalog,
    /// By the statement's text.
    pub analyses: Memo<String, Analysis>,
}

/// What the follower and the statements tell each other.
#[derive(Default)]
pub(crate) struct Latest {
    pub definitions: RwLock<Arc<Definitions>>,
    /// The other databases that statements have named. The next poll reads their catalogs.
    pub wanted: Mutex<BTreeSet<String>>,
}

impl Latest {
    pub fn definitions(&self) -> Arc<Definitions> {
        Arc::clone(&self.definitions.read())
    }

    /// False if there is no room for them.
    pub fn want(&self, databases: &BTreeSet<String>) -> bool {
        let mut wanted = self.wanted.lock();
        let fits = wanted.union(databases).count() <= MOST_DATABASES;
        if fits {
            wanted.extend(databases.iter().cloned());
        }
        fits
    }
}
