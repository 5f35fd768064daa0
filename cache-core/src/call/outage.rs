//! A copy that is past `local_ttl`, while the backend can't say whether it is still current.
//!
//! The origin is asked instead. Such a load is a **recheck**: its caller has the copy to fall back on,
//! so it is paced, and waits for no permit.

use std::sync::Arc;

use super::request::Request;
use crate::clock::Time;
use crate::entry::Entry;

impl Request<'_> {
    /// Whether a copy that meets its want is served without a recheck.
    pub(super) fn may_skip_recheck(&self, Entry { meta, .. }: &Entry, now: Time) -> bool {
        let loaded_at = meta.loaded_at.get().filter(|_| meta.record == 0);
        meta.is_checked(now)
            || meta.is_put()
            || !self.engine.limits.rechecks.is_due(self.key, loaded_at, now)
    }

    /// The copy that its load is to recheck. Any other that meets its want would have answered it.
    #[inline]
    pub(super) fn rechecked_copy(&self) -> Option<Arc<Entry>> {
        self.stale().filter(|copy| self.want.is_met_by(&copy.meta, self.engine.clock().now()))
    }
}
