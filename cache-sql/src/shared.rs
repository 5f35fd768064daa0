//! One followed database: what the clones of a `Db` and its transactions share.

use std::sync::Arc;

use cache_core::database::Feed;
use tokio::task::AbortHandle;

use crate::dialect::Dialect;
use crate::polling::Subscription;
use crate::warnings::Warnings;

pub(crate) struct Shared<D: Dialect> {
    pub dialect: D,
    pub subscription: Arc<Subscription<D::Driver>>,
    /// A digest of the pool's session.
    pub identity: u64,
    pub warnings: Warnings,
    pub poller: AbortHandle,
}

impl<D: Dialect> Shared<D> {
    pub fn feed(&self) -> &Feed {
        &self.subscription.feed
    }
}

impl<D: Dialect> Drop for Shared<D> {
    fn drop(&mut self) {
        self.poller.abort();
        // The task has the feed too, and goes only later.
        self.feed().close();
    }
}
