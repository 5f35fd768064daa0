//! The task-locals that `Config::task_local` has registered. Their values part every cache's entries,
//! and go with each load that moves to another task.

use std::any::type_name;
use std::hash::Hash;
use std::pin::pin;
use std::sync::Arc;

use serde::Serialize;
use sha2::{Digest as _, Sha256};
use tokio::task::LocalKey;

use crate::key::{Key, KeyError, KeyFormat, hash_of, is_standard};

#[derive(Clone, Default)]
#[allow(missing_docs)]
pub struct TaskLocals(Vec<&'static dyn TaskLocal>);

/// Their values in one task.
#[derive(Clone, Default)]
pub(crate) struct Captured(Vec<Arc<dyn Value>>);

trait TaskLocal: Sync {
    /// All that tells its value from others, or `None` if it has none here.
    fn describe(&'static self) -> Option<Result<(Key, u64), KeyError>>;
    fn capture(&'static self) -> Option<Arc<dyn Value>>;
}

trait Value: Send + Sync {
    fn enter(&self, action: &mut dyn FnMut());
}

impl<T: Clone + Serialize + Hash + Send + Sync> TaskLocal for LocalKey<T> {
    fn describe(&'static self) -> Option<Result<(Key, u64), KeyError>> {
        let format = KeyFormat { limit: 0, is_hashed: true };
        let describe = |value: &T| {
            // serde may hide a part of any other type.
            let hidden = if is_standard(type_name::<T>()) { 0 } else { hash_of(value, format) };
            Ok((format.encode_unhashed(value)?, hidden))
        };
        self.try_with(describe).ok()
    }

    fn capture(&'static self) -> Option<Arc<dyn Value>> {
        Some(Arc::new((self, self.try_with(T::clone).ok()?)))
    }
}

impl<T: Clone + Send + Sync> Value for (&'static LocalKey<T>, T) {
    fn enter(&self, action: &mut dyn FnMut()) {
        self.0.sync_scope(self.1.clone(), action);
    }
}

impl TaskLocals {
    #[allow(missing_docs)]
    pub fn add<T: Clone + Serialize + Hash + Send + Sync>(&mut self, key: &'static LocalKey<T>) {
        self.0.push(key);
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Where the entry for `key` is kept in this task. That is `key` itself if none has a value.
    pub(crate) fn partition(&self, key: Key) -> Result<Key, KeyError> {
        let mut digest = None;
        for (place, task_local) in self.0.iter().enumerate() {
            if let Some((value, hidden)) = task_local.describe().transpose()? {
                let text = format!("{place} {} {hidden:x} ", value.as_ref());
                digest.get_or_insert_with(Sha256::new).update(text);
            }
        }
        let Some(digest) = digest else { return Ok(key) };
        let half = digest.finalize().first_chunk().copied().map_or(0, u128::from_be_bytes);
        Ok(key.in_partition(&format!("{half:032x}")))
    }

    pub(crate) fn capture(&self) -> Captured {
        Captured(self.0.iter().filter_map(|task_local| task_local.capture()).collect())
    }
}

impl Captured {
    /// Runs `future` with these values.
    pub async fn scope<F: Future>(self, future: F) -> F::Output {
        fn enter_all(values: &[Arc<dyn Value>], action: &mut dyn FnMut()) {
            match values.split_first() {
                Some((first, rest)) => first.enter(&mut || enter_all(rest, action)),
                None => action(),
            }
        }

        let mut future = pin!(future);
        std::future::poll_fn(|context| {
            let mut polled = std::task::Poll::Pending;
            enter_all(&self.0, &mut || polled = future.as_mut().poll(context));
            polled
        })
        .await
    }
}
