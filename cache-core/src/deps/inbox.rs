//! Tells a local tier which of its entries a change has reached, so that it never has to search.

use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct Inbox {
    /// The numbers that the tier gave its entries.
    changed: Mutex<Vec<u64>>,
    /// Wakes the task that drops the tier's ended entries.
    pub wake: Notify,
}

impl Inbox {
    pub(super) fn add(&self, entry: u64) {
        let mut changed = self.changed.lock();
        changed.push(entry);
        if changed.len() == 1 {
            self.wake.notify_one();
        }
    }

    /// In ascending order.
    pub fn take_all(&self) -> Vec<u64> {
        let mut changed = std::mem::take(&mut *self.changed.lock());
        changed.sort_unstable();
        changed
    }
}
