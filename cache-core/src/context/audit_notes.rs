//! What the cached calls inside an audit tell it.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::Poll;

/// With the caches bypassed, a recursion could take for ever, or overflow the stack.
const MOST_CALLS: u32 = 8_192;
const DEEPEST: u32 = 32;

#[derive(Default)]
pub(crate) struct AuditNotes {
    calls: AtomicU32,
    abandoned_since: OnceLock<&'static str>,
}

impl AuditNotes {
    /// For a cached call, so many frames inside the audit. False if it is to take no part.
    pub(super) fn count_call(&self, depth: u32) -> bool {
        if self.calls.fetch_add(1, Relaxed) >= MOST_CALLS || depth > DEEPEST {
            self.abandon("it makes too many cached calls");
        }
        self.reason_to_abandon().is_none()
    }

    /// The run shows nothing, and ends when the body next waits. Call [`yield_to_audit`] for that.
    pub fn abandon(&self, reason: &'static str) {
        self.abandoned_since.get_or_init(|| reason);
    }

    pub fn reason_to_abandon(&self) -> Option<&'static str> {
        self.abandoned_since.get().copied()
    }
}

/// Waits once. Only a task that the body has spawned goes on from here.
pub(crate) async fn yield_to_audit() {
    let mut has_waited = false;
    std::future::poll_fn(|context| match std::mem::replace(&mut has_waited, true) {
        true => Poll::Ready(()),
        false => {
            context.waker().wake_by_ref();
            Poll::Pending
        }
    })
    .await;
}
