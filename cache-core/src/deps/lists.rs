//! The copies of one batch's records have the same dependencies. They share them in memory too, even
//! if they were read one by one, or a batch would take room by the square of its size.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::graph::Dependencies;

/// By the digest of a list's sources and tokens.
#[derive(Default)]
pub(crate) struct SharedLists(Mutex<HashMap<u128, Weak<Dependencies>>>);

impl SharedLists {
    /// The node that earlier copies have for this list, unless that has changed. Otherwise `new`.
    pub fn share(&self, digest: u128, new: &Arc<Dependencies>) -> Arc<Dependencies> {
        let mut lists = self.0.lock();
        let earlier = lists.get(&digest).and_then(Weak::upgrade);
        if let Some(earlier) = earlier.filter(|it| !it.has_changed() && !it.is_provisional()) {
            return earlier;
        }
        if lists.len() == lists.capacity() {
            lists.retain(|_, list| list.strong_count() > 0);
            let alive = lists.len();
            lists.reserve(alive);
        }
        lists.insert(digest, Arc::downgrade(new));
        Arc::clone(new)
    }
}
