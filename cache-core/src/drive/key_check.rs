//! Whether a function's `key` and `tags` come out in a background task as they did for its caller.
//! They don't if they read a task-local, and then neither would its body.

use std::hash::Hash;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::Poll;

use futures_util::FutureExt;
use serde::Serialize;

use crate::engine::{CallKey, Query};
use crate::key::{KeyFormat, hash_of};

/// What a body that may run in the background is given. It calls [`KeyCheck::report`] first.
#[derive(Clone, Default)]
pub struct KeyCheck(Option<Arc<Expected>>);

pub(super) struct Panicked;

struct Expected {
    call_key: CallKey,
    keys: KeyFormat,
    is_met: OnceLock<bool>,
}

impl KeyCheck {
    pub(super) fn against(query: Query<'_>) -> Self {
        let call_key = query.call_key.clone();
        Self(Some(Arc::new(Expected {
            call_key,
            keys: query.engine.keys,
            is_met: OnceLock::new(),
        })))
    }

    /// False in the foreground.
    pub fn is_needed(&self) -> bool {
        self.0.is_some()
    }

    pub fn has_key<Q: Serialize + Hash + ?Sized>(&self, key: &Q) -> bool {
        self.0.as_deref().is_none_or(|Expected { call_key, keys, .. }| {
            keys.encode(key).is_ok_and(|key| key == call_key.key.without_partition())
                && call_key.hash_of_arguments().is_none_or(|hash| hash == hash_of(key, *keys))
        })
    }

    pub fn has_tags(&self, tags: &[String]) -> bool {
        self.0.as_deref().is_none_or(|Expected { call_key, keys, .. }| {
            let mut now = call_key.clone();
            now.set_tags(tags, *keys);
            now.tags() == call_key.tags()
        })
    }

    /// In the background it pauses the body, which goes on only once its reload may load.
    pub async fn report(&self, is_same: bool) {
        // No waker is needed: `passes` stops polling here, and the load polls next.
        let is_first = || self.0.as_ref().is_some_and(|it| it.is_met.set(is_same).is_ok());
        std::future::poll_fn(|_| if is_first() { Poll::Pending } else { Poll::Ready(()) }).await;
    }

    /// Runs `body` up to its report. The error is a panic before that, as from a missing task-local.
    pub(super) async fn passes(&self, body: Pin<&mut impl Future>) -> Result<bool, Panicked> {
        let mut body = AssertUnwindSafe(body).catch_unwind();
        let verdict = || self.0.as_ref().and_then(|it| it.is_met.get().copied());
        std::future::poll_fn(|context| match body.poll_unpin(context) {
            Poll::Ready(ended) => Poll::Ready(ended.map(|_| false).map_err(|_| Panicked)),
            Poll::Pending => verdict().map_or(Poll::Pending, |it| Poll::Ready(Ok(it))),
        })
        .await
    }
}
